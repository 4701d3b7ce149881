// RUN: not downhaul-opt %s --split-input-file 2>&1 | FileCheck %s

// CHECK: error: 'dh.broadcast' op cannot broadcast 'tensor<4xf32>' to 'tensor<5xf32>'
func.func @broadcast(%x: tensor<4xf32>) {
  %0 = dh.broadcast %x to [5] : tensor<4xf32> -> tensor<5xf32>
  return
}

// -----

// CHECK: error: 'dh.broadcast' op cannot broadcast 'tensor<4xf32>' to 'tensor<f32>'
func.func @broadcast_rank(%x: tensor<4xf32>) {
  %0 = dh.broadcast %x to [] : tensor<4xf32> -> tensor<f32>
  return
}

// -----

// CHECK: error: 'dh.reshape' op cannot reshape 'tensor<4xf32>' to 'tensor<5xf32>'
func.func @reshape(%x: tensor<4xf32>) {
  %0 = dh.reshape %x to [5] : tensor<4xf32> -> tensor<5xf32>
  return
}

// -----

// CHECK: error: 'dh.reshape' op cannot reshape 'tensor<4xf32>' to 'tensor<?x3xf32>'
func.func @reshape_dynamic(%x: tensor<4xf32>, %n: index) {
  %0 = dh.reshape %x to [%n, 3] : tensor<4xf32> -> tensor<*xf32>
  return
}

// -----

// CHECK: error: 'dh.reshape' op has the negative size -1
func.func @negative_size(%x: tensor<4xf32>) {
  %0 = dh.reshape %x to [-1] : tensor<4xf32> -> tensor<*xf32>
  return
}

// -----

// CHECK: error: 'dh.reshape' op type 'tensor<4611686018427387904x4x0xf32>' is too large to address
func.func @overflow(%x: tensor<4xf32>) {
  %0 = dh.reshape %x to [4611686018427387904, 4, 0] : tensor<4xf32> -> tensor<*xf32>
  return
}

// -----

// CHECK: error: 'dh.reshape' op has 1 dynamic sizes but 0 operands for them
func.func @missing_operand(%x: tensor<4xf32>) {
  %0 = "dh.reshape"(%x) <{static_sizes = array<i64: -9223372036854775808>}>
      : (tensor<4xf32>) -> tensor<*xf32>
  return
}

// -----

// CHECK: error: 'dh.reshape' op inferred type(s) 'tensor<4xf32>' are incompatible with {{.*}} '!dh.array<4xf32>'
func.func @tensor_to_array(%x: tensor<4xf32>) {
  %0 = dh.reshape %x to [4] : tensor<4xf32> -> !dh.array<4xf32>
  return
}

// -----

// CHECK: error: 'dh.transpose' op [0, 0] is not a permutation of the axes of 'tensor<2x2xf32>'
func.func @repeated_axis(%x: tensor<2x2xf32>) {
  %0 = dh.transpose %x [0, 0] : tensor<2x2xf32> -> tensor<2x2xf32>
  return
}

// -----

// CHECK: error: 'dh.transpose' op [-1, 0] is not a permutation
func.func @negative_axis(%x: tensor<*xf32>) {
  %0 = dh.transpose %x [-1, 0] : tensor<*xf32> -> tensor<*xf32>
  return
}

// -----

// CHECK: error: 'dh.transpose' op [1, 0] is not a permutation of the axes of 'tensor<4xf32>'
func.func @permutation_length(%x: tensor<4xf32>) {
  %0 = dh.transpose %x [1, 0] : tensor<4xf32> -> tensor<*xf32>
  return
}

// -----

// CHECK: error: 'dh.slice' op has 2 starts, 1 sizes and 1 steps for 'tensor<4xf32>'
func.func @slice_lists(%x: tensor<4xf32>) {
  %0 = dh.slice %x [0, 0] [1] [1] : tensor<4xf32> -> tensor<*xf32>
  return
}

// -----

// CHECK: error: 'dh.slice' op has a step of 0 on axis 0
func.func @zero_step(%x: tensor<4xf32>) {
  %0 = dh.slice %x [0] [2] [0] : tensor<4xf32> -> tensor<*xf32>
  return
}

// -----

// CHECK: error: 'dh.slice' op selects 'tensor<3xf32>' outside 'tensor<4xf32>' on axis 0
func.func @past_the_end(%x: tensor<4xf32>) {
  %0 = dh.slice %x [0] [3] [2] : tensor<4xf32> -> tensor<*xf32>
  return
}

// -----

// CHECK: error: 'dh.slice' op selects 'tensor<2xf32>' outside
func.func @before_the_start(%x: tensor<4xf32>) {
  %0 = dh.slice %x [0] [2] [-1] : tensor<4xf32> -> tensor<*xf32>
  return
}

// -----

// CHECK: error: 'dh.slice' op selects 'tensor<9xf32>' outside
func.func @step_overflow(%x: tensor<4xf32>) {
  %0 = dh.slice %x [0] [9] [4611686018427387904] : tensor<4xf32> -> tensor<*xf32>
  return
}

// -----

// CHECK: error: 'dh.update_slice' op cannot replace 'tensor<2xf32>' with 'tensor<4xf32>'
func.func @update_shape(%x: tensor<4xf32>) {
  %0 = dh.update_slice %x [0] [2] [1] = %x : tensor<4xf32>, tensor<4xf32> -> tensor<4xf32>
  return
}

// -----

// CHECK: error: 'dh.diagonal' op needs two last axes of one size, not 'tensor<4xf32>'
func.func @diagonal_rank(%x: tensor<4xf32>) {
  %0 = dh.diagonal %x : tensor<4xf32> -> tensor<*xf32>
  return
}

// -----

// CHECK: error: 'dh.diagonal' op needs two last axes of one size, not 'tensor<2x3xf32>'
func.func @diagonal_sizes(%x: tensor<2x3xf32>) {
  %0 = dh.diagonal %x : tensor<2x3xf32> -> tensor<*xf32>
  return
}

// -----

// CHECK: error: 'dh.strided' op needs a source of rank 1
func.func @strided_rank(%x: tensor<f32>) {
  %0 = dh.strided %x offset 0 sizes [] strides [] : tensor<f32> -> tensor<f32>
  return
}

// -----

// CHECK: error: 'dh.strided' op has 1 sizes but 0 strides
func.func @strided_lists(%x: tensor<4xf32>) {
  %0 = dh.strided %x offset 0 sizes [2] strides [] : tensor<4xf32> -> tensor<*xf32>
  return
}

// -----

// CHECK: error: 'dh.strided' op selects 'tensor<2x2xf32>' outside 'tensor<4xf32>'
func.func @strided_past_the_end(%x: tensor<4xf32>) {
  %0 = dh.strided %x offset 1 sizes [2, 2] strides [2, 1] : tensor<4xf32> -> tensor<*xf32>
  return
}

// -----

// CHECK: error: 'dh.strided' op selects 'tensor<3xf32>' outside
func.func @strided_before_the_start(%x: tensor<4xf32>) {
  %0 = dh.strided %x offset 1 sizes [3] strides [-1] : tensor<4xf32> -> tensor<*xf32>
  return
}

// -----

// CHECK: error: 'dh.strided' op selects 'tensor<5xf32>' outside
func.func @strided_overflow(%x: tensor<4xf32>) {
  %0 = dh.strided %x offset 0 sizes [5] strides [4611686018427387904] : tensor<4xf32> -> tensor<*xf32>
  return
}

// -----

// CHECK: error: 'dh.update_strided' op may select an element twice
func.func @update_overlaps(%x: tensor<4xf32>) {
  %0 = dh.update_strided %x offset 0 sizes [4] strides [0] = %x
      : tensor<4xf32>, tensor<4xf32> -> tensor<4xf32>
  return
}
