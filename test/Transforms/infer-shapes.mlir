// RUN: downhaul-opt %s --dh-infer-shapes | FileCheck %s --implicit-check-not='<*x'
// RUN: downhaul-opt %s --dh-infer-shapes > %t.once
// RUN: downhaul-opt %t.once --dh-infer-shapes | diff %t.once -

!F = tensor<*xf32>
!I = tensor<*xi64>
!A = !dh.array<*xf32>

// CHECK-LABEL: @every_family(
// CHECK-SAME: -> (tensor<5x?xf32>, tensor<3xi64>)
// CHECK-NEXT: dh.dot {{.*}} -> tensor<?x3xf32>
// CHECK-NEXT: dh.tanh %{{.*}} : tensor<?x3xf32>
// CHECK-NEXT: dh.compare {{.*}} -> tensor<?x3xi1>
// CHECK-NEXT: dh.select {{.*}} -> tensor<?x3xf32>
// CHECK-NEXT: dh.transpose {{.*}} -> tensor<3x?xf32>
// CHECK-NEXT: dh.concat {{.*}} -> tensor<6x?xf32>
// CHECK-NEXT: dh.gather {{.*}} -> tensor<5x?xf32>
// CHECK-NEXT: dh.scatter {{.*}} -> tensor<3x?xf32>
// CHECK-NEXT: dh.reduce {{.*}} -> tensor<3xf32>
// CHECK-NEXT: dh.convert {{.*}} -> tensor<3xi64>
func.func @every_family(%x: tensor<?x4xf32>, %w: tensor<4x3xf32>, %i: tensor<5xi64>) -> (!F, !I) {
  %0 = dh.dot %x, %w : (tensor<?x4xf32>, tensor<4x3xf32>) -> !F
  %1 = dh.tanh %0 : !F
  %2 = dh.compare lt, %0, %1 : (!F, !F) -> tensor<*xi1>
  %3 = dh.select %2, %0, %1 : (tensor<*xi1>, !F, !F) -> !F
  %4 = dh.transpose %3 [1, 0] : !F -> !F
  %5 = dh.concat %4, %4 axis 0 : (!F, !F) -> !F
  %6 = dh.gather %5[%i] : (!F, tensor<5xi64>) -> !F
  %7 = dh.scatter %4[%i] = %6 : (!F, !F, tensor<5xi64>) -> !F
  %8 = dh.reduce add %7 over [1] : !F -> !F
  %9 = dh.convert %8 to i64 : !F -> !I
  return %6, %9 : !F, !I
}

// CHECK-LABEL: @sizes_feed_shapes(
// CHECK-SAME: -> tensor<12xi64>
func.func @sizes_feed_shapes(%x: tensor<2x3xf32>) -> !I {
  %y = dh.neg %x : (tensor<2x3xf32>) -> !F
  %m = dh.dim %y, 0 : !F
  %n = dh.dim %y, 1 : !F
  %count = arith.muli %m, %n : index
  %flat = dh.reshape %y to [%count] : !F -> !F
  %length = dh.dim %flat, 0 : !F
  %twice = arith.addi %length, %length : index
  %i = dh.iota [%twice] : !I
  return %i : !I
}

// CHECK-LABEL: @arrays(
// CHECK-SAME: -> tensor<3xf32>
// CHECK: dh.write %{{.*}} : tensor<3xf32>, !dh.array<3xf32>
func.func @arrays(%x: tensor<3x3xf32>) -> !F {
  %a = dh.alloc %x : tensor<3x3xf32> -> !A
  %d = dh.diagonal %a : !A -> !A
  %v = dh.read %d : !A -> !F
  dh.write %v to %d : !F, !A
  return %v : !F
}

// CHECK-LABEL: @regions(
// CHECK-SAME: -> tensor<3x3xf32>
// CHECK: ^bb0(%{{.*}}: tensor<3xf32>, %{{.*}}: index)
func.func @regions(%x: tensor<3xf32>) -> !F {
  %n = dh.dim %x, 0 : tensor<3xf32>
  %r = dh.composite "f"(%x, %n) : (tensor<3xf32>, index) -> !F {
  ^bb0(%y: !F, %m: index):
    %wide = dh.broadcast %y to [%m, %m] : !F -> !F
    dh.yield %wide : !F
  }
  return %r : !F
}

// Operands and the written type each add what they know, and the rest stays unknown.
// CHECK-LABEL: @partial(
// CHECK-SAME: -> tensor<2x3x4x?xf32>
func.func @partial(%x: tensor<2x?x?x?xf32>, %y: tensor<?x3x?x?xf32>) -> tensor<?x?x4x?xf32> {
  %0 = dh.add %x, %y : (tensor<2x?x?x?xf32>, tensor<?x3x?x?xf32>) -> tensor<?x?x4x?xf32>
  return %0 : tensor<?x?x4x?xf32>
}

func.func private @external(tensor<?xf32>)

// CHECK-LABEL: @foreign_user(
// CHECK: dh.neg {{.*}} -> tensor<?xf32>
func.func @foreign_user(%x: tensor<3xf32>) {
  %0 = dh.neg %x : (tensor<3xf32>) -> tensor<?xf32>
  call @external(%0) : (tensor<?xf32>) -> ()
  return
}
