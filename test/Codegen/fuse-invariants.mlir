// RUN: downhaul-opt %s --split-input-file --dh-fuse | FileCheck %s

!V = tensor<1000xf32>

// CHECK-LABEL: func.func @costly()
// CHECK: dhk.launch @[[EXP:kernel[0-9]+]]
// CHECK: scf.for
// CHECK: dhk.kernel @[[EXP]]
// CHECK: math.exp
// CHECK: dhk.kernel
// CHECK-NOT: math.exp
func.func @costly(%x: !V, %y: !V) -> !V {
  %n = arith.constant 40 : index
  %0 = dh.for %n(%x, %y) : (!V, !V) -> !V {
  ^bb0(%same: !V, %carried: !V):
    %1 = dh.exp %same : !V
    %2 = dh.mul %1, %carried : !V
    dh.yield %2 : !V
  }
  return %0 : !V
}

// -----

!V = tensor<1000xf32>

// One formula is cheaper than its memory, and the other changes.
// CHECK-LABEL: func.func @cheap_or_carried()
// CHECK: scf.for
// CHECK: dhk.kernel
// CHECK-DAG: arith.negf
// CHECK-DAG: math.exp
// CHECK-DAG: arith.mulf
// CHECK: dhk.store
func.func @cheap_or_carried(%x: !V, %y: !V) -> !V {
  %n = arith.constant 40 : index
  %0 = dh.for %n(%x, %y) : (!V, !V) -> !V {
  ^bb0(%same: !V, %carried: !V):
    %1 = dh.neg %same : !V
    %2 = dh.exp %carried : !V
    %3 = dh.mul %1, %2 : !V
    dh.yield %3 : !V
  }
  return %0 : !V
}
