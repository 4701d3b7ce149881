// RUN: downhaul-opt %s --split-input-file --dh-cpu-pipeline | FileCheck %s

// A loop of scalars that may be long runs in strips, and polls between them.
// CHECK-LABEL: llvm.func {{.*}}@any_count.loop0
// CHECK: llvm.intr.umin
// CHECK: llvm.call @dhPoll
func.func @any_count(%count: tensor<i64>, %x: tensor<f64>) -> tensor<f64> {
  %n = dh.to_size %count : tensor<i64>
  %end = dh.for %n(%x) : (tensor<f64>) -> tensor<f64> {
  ^bb0(%y: tensor<f64>):
    %next = dh.mul %y, %y : tensor<f64>
    dh.yield %next : tensor<f64>
  }
  return %end : tensor<f64>
}

// -----

// One that launches a kernel may poll after each trip.
// CHECK-LABEL: llvm.func {{.*}}@kernels.loop0
// CHECK-NOT: llvm.intr.umin
// CHECK: llvm.call @dhPoll
func.func @kernels(%x: tensor<100000xf64>) -> tensor<100000xf64> {
  %n = arith.constant 50 : index
  %end = dh.for %n(%x) : (tensor<100000xf64>) -> tensor<100000xf64> {
  ^bb0(%y: tensor<100000xf64>):
    %next = dh.mul %y, %y : tensor<100000xf64>
    dh.yield %next : tensor<100000xf64>
  }
  return %end : tensor<100000xf64>
}

// -----

// A brief one never does.
// CHECK-LABEL: llvm.func {{.*}}@brief.loop0
// CHECK-NOT: dhPoll
func.func @brief(%x: tensor<f64>) -> tensor<f64> {
  %n = arith.constant 1000 : index
  %end = dh.for %n(%x) : (tensor<f64>) -> tensor<f64> {
  ^bb0(%y: tensor<f64>):
    %next = dh.mul %y, %y : tensor<f64>
    dh.yield %next : tensor<f64>
  }
  return %end : tensor<f64>
}
