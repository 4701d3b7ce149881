// RUN: downhaul-opt %s --dh-hoist-frozen='arguments=1 pack=true' | FileCheck %s

// Columns are padded to 256 bytes, and cut into lines of 64.
// CHECK-LABEL: @layer(
// CHECK-SAME: %arg2: tensor<8x20x16xf32>)
// CHECK: dh.transpose %arg2 [1, 0, 2]
// CHECK: dh.dot {{.*}} -> tensor<9x128xf32>
// CHECK-NEXT: dh.slice {{.*}} -> tensor<9x70xf32>
// CHECK: @layer.once(
func.func @layer(%x: tensor<9x20xf32>, %w: tensor<20x70xf32>) -> tensor<9x70xf32> {
  %0 = dh.dot %x, %w : (tensor<9x20xf32>, tensor<20x70xf32>) -> tensor<9x70xf32>
  return %0 : tensor<9x70xf32>
}

// CHECK-LABEL: @one_row(
// CHECK-NEXT: dh.dot %arg0, %arg1
func.func @one_row(%x: tensor<1x20xf32>, %w: tensor<20x70xf32>) -> tensor<1x70xf32> {
  %0 = dh.dot %x, %w : (tensor<1x20xf32>, tensor<20x70xf32>) -> tensor<1x70xf32>
  return %0 : tensor<1x70xf32>
}

// CHECK-LABEL: @weight_on_the_left(
// CHECK-NEXT: dh.dot %arg1, %arg0
func.func @weight_on_the_left(%x: tensor<20x70xf32>, %w: tensor<9x20xf32>) -> tensor<9x70xf32> {
  %0 = dh.dot %w, %x : (tensor<9x20xf32>, tensor<20x70xf32>) -> tensor<9x70xf32>
  return %0 : tensor<9x70xf32>
}

// CHECK-LABEL: @integers(
// CHECK-NEXT: dh.dot %arg0, %arg1
func.func @integers(%x: tensor<9x20xi32>, %w: tensor<20x70xi32>) -> tensor<9x70xi32> {
  %0 = dh.dot %x, %w : (tensor<9x20xi32>, tensor<20x70xi32>) -> tensor<9x70xi32>
  return %0 : tensor<9x70xi32>
}
