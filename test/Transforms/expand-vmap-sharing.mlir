// RUN: downhaul-opt %s --dh-expand-transforms --dh-cse | FileCheck %s

!I = tensor<i64>
!Row = tensor<1x32xf32>
!M = tensor<32x8xf32>
!Out = tensor<3x1x8xf32>

// CHECK-LABEL: @unit_vector(
// CHECK-NOT: dh.dot
// CHECK: dh.gather %arg1
// CHECK-NOT: dh.dot
// CHECK: return
func.func @unit_vector(%places0: tensor<3xi64>, %m0: !M) -> !Out {
  %n = arith.constant 3 : index
  %out = dh.vmap error %n(%places0, %m0) : (tensor<3xi64>, !M) -> !Out {
  ^bb0(%places: tensor<3xi64>, %m: !M):
    %place = dh.member %places : tensor<3xi64> -> !I
    %spread = dh.broadcast %place to [32] : !I -> tensor<32xi64>
    %all = dh.iota [32] : tensor<32xi64>
    %is = dh.compare eq, %all, %spread : (tensor<32xi64>, tensor<32xi64>) -> tensor<32xi1>
    %ones = dh.convert %is to f32 : tensor<32xi1> -> tensor<32xf32>
    %row = dh.reshape %ones to [1, 32] : tensor<32xf32> -> !Row
    %product = dh.dot %row, %m : (!Row, !M) -> tensor<1x8xf32>
    %stack = dh.stack %product : tensor<1x8xf32> -> !Out
    dh.yield %stack : !Out
  }
  return %out : !Out
}

// CHECK-LABEL: @several_ones(
// CHECK: dh.dot
func.func @several_ones(%places0: tensor<3xi64>, %m0: !M) -> !Out {
  %n = arith.constant 3 : index
  %out = dh.vmap error %n(%places0, %m0) : (tensor<3xi64>, !M) -> !Out {
  ^bb0(%places: tensor<3xi64>, %m: !M):
    %place = dh.member %places : tensor<3xi64> -> !I
    %spread = dh.broadcast %place to [32] : !I -> tensor<32xi64>
    %all = dh.iota [32] : tensor<32xi64>
    %is = dh.compare lt, %all, %spread : (tensor<32xi64>, tensor<32xi64>) -> tensor<32xi1>
    %ones = dh.convert %is to f32 : tensor<32xi1> -> tensor<32xf32>
    %row = dh.reshape %ones to [1, 32] : tensor<32xf32> -> !Row
    %product = dh.dot %row, %m : (!Row, !M) -> tensor<1x8xf32>
    %stack = dh.stack %product : tensor<1x8xf32> -> !Out
    dh.yield %stack : !Out
  }
  return %out : !Out
}

// CHECK-LABEL: @prints(
// CHECK: dh.print to "stdout", "once"
// CHECK: dh.for
// CHECK: %[[OWN:.*]] = dh.gather
// CHECK: dh.print to "stdout", "{0}"(%[[OWN]])
func.func @prints(%xs0: tensor<3xi64>) {
  %n = arith.constant 3 : index
  dh.vmap error %n(%xs0) : (tensor<3xi64>) -> () {
  ^bb0(%xs: tensor<3xi64>):
    %x = dh.member %xs : tensor<3xi64> -> !I
    dh.print to "stdout", "once"() as []
    dh.print to "stdout", "{0}"(%x) as ["scalar"] : !I
    dh.yield
  }
  return
}

// The counter is one for all. Beside it goes each member's last value of it.
// CHECK-LABEL: @shared_counter(
// CHECK: %[[LOOP:.*]]:2 = dh.for {{.*}} -> (tensor<i64>, tensor<3xi64>)
// CHECK: return %[[LOOP]]#1
func.func @shared_counter(%counts0: tensor<3xi64>, %start0: !I) -> tensor<3xi64> {
  %n = arith.constant 3 : index
  %out = dh.vmap error %n(%counts0, %start0) : (tensor<3xi64>, !I) -> tensor<3xi64> {
  ^bb0(%counts: tensor<3xi64>, %start: !I):
    %own = dh.member %counts : tensor<3xi64> -> !I
    %count = dh.to_size %own : !I
    %last = dh.for %count(%start) : (!I) -> !I {
    ^bb0(%counter: !I):
      %next = dh.add %counter, %counter : !I
      dh.yield %next : !I
    }
    %stack = dh.stack %last : !I -> tensor<3xi64>
    dh.yield %stack : tensor<3xi64>
  }
  return %out : tensor<3xi64>
}
