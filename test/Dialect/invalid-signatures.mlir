// RUN: not downhaul-opt %s --split-input-file 2>&1 | FileCheck %s

// CHECK: error: 'dh.strides' on argument 0 has 2 entries for 'tensor<4xf32>'
func.func @strides_count(%x: tensor<4xf32> {dh.strides = array<i64: 1, 1>}) {
  return
}

// -----

// CHECK: error: 'dh.strides' on argument 0 must be an array<i64>
func.func @strides_kind(%x: tensor<4xf32> {dh.strides = [1]}) {
  return
}

// -----

// CHECK: error: 'dh.strides' on argument 0 needs a tensor or an array, not 'index'
func.func @strides_of_size(%n: index {dh.strides = array<i64>}) {
  return
}

// -----

// CHECK: error: 'dh.name' on argument 0 must be a string
func.func @name(%x: tensor<4xf32> {dh.name = 1}) {
  return
}

// -----

// CHECK: error: 'dh.random_state' on argument 0 needs 'tensor<2xi64>', not 'tensor<4xf32>'
func.func @random_state(%x: tensor<4xf32> {dh.random_state}) {
  return
}

// -----

// CHECK: error: 'dh.view' on argument 0 is not an attribute of arguments
func.func @misplaced(%x: tensor<4xf32> {dh.view}) {
  return
}

// -----

// CHECK: error: 'dh.typo' on result 0 is not an attribute of results
func.func @unknown(%x: tensor<4xf32>) -> (tensor<4xf32> {dh.typo}) {
  return %x : tensor<4xf32>
}

// -----

// CHECK: error: 'dh.view' on result 0 must be a unit attribute
func.func @view(%x: tensor<4xf32>) -> (tensor<4xf32> {dh.view = 0}) {
  return %x : tensor<4xf32>
}

// -----

// CHECK: error: 'dh.tied' on result 0 must be the index of an argument
func.func @tied_index(%x: tensor<4xf32>) -> (tensor<4xf32> {dh.tied = 1}) {
  return %x : tensor<4xf32>
}

// -----

// CHECK: error: 'dh.tied' on result 0 cannot be combined with 'dh.view'
func.func @tied_view(%x: tensor<4xf32>) -> (tensor<4xf32> {dh.tied = 0, dh.view}) {
  return %x : tensor<4xf32>
}

// -----

// CHECK: error: 'dh.tied' on result 0 cannot write 'tensor<4xf32>' into 'tensor<3xf32>'
func.func @tied_type(%y: tensor<3xf32>, %x: tensor<4xf32>) -> (tensor<4xf32> {dh.tied = 0}) {
  return %x : tensor<4xf32>
}

// -----

// CHECK: error: 'dh.tied' on result 1 names an argument that an earlier result is tied to
func.func @tied_twice(%x: tensor<f32>) -> (tensor<f32> {dh.tied = 0}, tensor<f32> {dh.tied = 0}) {
  return %x, %x : tensor<f32>, tensor<f32>
}
