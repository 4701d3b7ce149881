// The plug-in is examples/extending/plugin.
// RUN: downhaul-opt %s --load-pass-plugin=%{build}/test/libCancelExp.so \
// RUN:   --pass-pipeline='builtin.module(cancel-exp,dh-cse)' | FileCheck %s
// RUN: not downhaul-opt %s --pass-pipeline='builtin.module(cancel-exp)' 2>&1 \
// RUN:   | FileCheck %s --check-prefix=UNLOADED

// UNLOADED: 'cancel-exp' does not refer to a registered pass

// CHECK-LABEL: func @cancels(
// CHECK-SAME: %[[X:.*]]: tensor<4xf32>)
// CHECK-NEXT: return %[[X]]
func.func @cancels(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = dh.exp %x : tensor<4xf32>
  %1 = dh.log %0 : tensor<4xf32>
  return %1 : tensor<4xf32>
}

// CHECK-LABEL: func @other_order(
// CHECK-NEXT: dh.log
// CHECK-NEXT: dh.exp
func.func @other_order(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = dh.log %x : tensor<4xf32>
  %1 = dh.exp %0 : tensor<4xf32>
  return %1 : tensor<4xf32>
}
