// RUN: not downhaul-opt %s --split-input-file 2>&1 | FileCheck %s

// CHECK: error: 'dh.add' op operands differ in shape: 'tensor<4xf32>' and 'tensor<3xf32>'
func.func @shapes(%x: tensor<4xf32>, %y: tensor<3xf32>) {
  %0 = dh.add %x, %y : (tensor<4xf32>, tensor<3xf32>) -> tensor<*xf32>
  return
}

// -----

// CHECK: error: 'dh.mul' op operands differ in element type: 'tensor<4xf32>' and 'tensor<4xf64>'
func.func @element_types(%x: tensor<4xf32>, %y: tensor<4xf64>) {
  %0 = dh.mul %x, %y : (tensor<4xf32>, tensor<4xf64>) -> tensor<4xf64>
  return
}

// -----

// CHECK: error: 'dh.exp' op inferred type(s) 'tensor<4xf32>' are incompatible with {{.*}} 'tensor<4xf64>'
func.func @result(%x: tensor<4xf32>) {
  %0 = dh.exp %x : (tensor<4xf32>) -> tensor<4xf64>
  return
}

// -----

// CHECK: error: 'dh.exp' op operand #0 must be tensor of float values
func.func @integer_exp(%i: tensor<2xi64>) {
  %0 = dh.exp %i : tensor<2xi64>
  return
}

// -----

// CHECK: error: custom op 'dh.add' expected 2 operand types and one result type
func.func @type_count(%x: tensor<4xf32>) {
  %0 = dh.add %x, %x : (tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

// CHECK: error: 'dh.select' op operands differ in shape: 'tensor<4xf32>' and 'tensor<i1>'
func.func @condition(%x: tensor<4xf32>, %c: tensor<i1>) {
  %0 = dh.select %c, %x, %x : (tensor<i1>, tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

// CHECK: error: 'dh.neg' op type {{.*}} has an encoding
func.func @encoding(%x: tensor<4xf32, "sparse">) {
  %0 = dh.neg %x : tensor<4xf32, "sparse">
  return
}

// -----

// CHECK: error: 'dh.empty' op type {{.*}} has more than 64 axes
func.func @rank() {
  %0 = dh.empty f32 [1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1,
                     1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1,
                     1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1]
      : tensor<*xf32>
  return
}

// -----

// CHECK: error: an array holds numbers, not 'tensor<f32>'
func.func @array_elements(%a: !dh.array<4xtensor<f32>>) {
  return
}

// -----

// CHECK: error: 'dh.constant' op needs a dense<...> literal
func.func @sparse_literal() {
  %0 = dh.constant sparse<[[0]], [1.0]> : tensor<4xf32>
  return
}

// -----

// CHECK: error: 'dh.iota' op takes one size, not 2
func.func @iota() {
  %0 = dh.iota [2, 2] : tensor<*xi64>
  return
}

// -----

// CHECK: error: 'dh.random_bits' op needs a state of 'tensor<2xi64>', not 'tensor<3xi64>'
func.func @random_state(%s: tensor<3xi64>) {
  %0 = dh.random_bits [] state(%s : tensor<3xi64>) : tensor<i64>
  return
}

// -----

// CHECK: error: 'dh.write' op cannot write 'tensor<4xf32>' to '!dh.array<4xf64>'
func.func @write(%x: tensor<4xf32>, %a: !dh.array<4xf64>) {
  dh.write %x to %a : tensor<4xf32>, !dh.array<4xf64>
  return
}

// -----

// CHECK: error: 'dh.concat' op needs at least one input
func.func @concat_nothing() {
  %0 = dh.concat axis 0 : () -> tensor<0xf32>
  return
}

// -----

// CHECK: error: 'dh.concat' op axis 1 is out of range for 'tensor<4xf32>'
func.func @concat_axis(%x: tensor<4xf32>) {
  %0 = dh.concat %x axis 1 : (tensor<4xf32>) -> tensor<*xf32>
  return
}

// -----

// CHECK: error: 'dh.concat' op has the negative axis -1
func.func @concat_negative_axis(%x: tensor<4xf32>) {
  %0 = dh.concat %x axis -1 : (tensor<4xf32>) -> tensor<*xf32>
  return
}

// -----

// CHECK: error: 'dh.concat' op cannot join 'tensor<2x3xf32>' and 'tensor<2x4xf32>' along axis 0
func.func @concat_shapes(%x: tensor<2x3xf32>, %y: tensor<2x4xf32>) {
  %0 = dh.concat %x, %y axis 0 : (tensor<2x3xf32>, tensor<2x4xf32>) -> tensor<*xf32>
  return
}

// -----

// CHECK: error: 'dh.gather' op needs at least one index
func.func @gather_nothing(%x: tensor<4xf32>) {
  %0 = dh.gather %x[] : (tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

// CHECK: error: 'dh.gather' op has 2 indices for 'tensor<4xf32>'
func.func @gather_rank(%x: tensor<4xf32>, %i: tensor<2xi64>) {
  %0 = dh.gather %x[%i, %i] : (tensor<4xf32>, tensor<2xi64>, tensor<2xi64>) -> tensor<*xf32>
  return
}

// -----

// CHECK: error: 'dh.gather' op indices differ in shape: 'tensor<2xi64>' and 'tensor<i64>'
func.func @gather_indices(%x: tensor<2x3xf32>, %i: tensor<2xi64>, %j: tensor<i64>) {
  %0 = dh.gather %x[%i, %j] : (tensor<2x3xf32>, tensor<2xi64>, tensor<i64>) -> tensor<*xf32>
  return
}

// -----

// CHECK: error: 'dh.scatter' op cannot replace 'tensor<2xf32>' with 'tensor<4xf32>'
func.func @scatter_update(%x: tensor<4xf32>, %i: tensor<2xi64>) {
  %0 = dh.scatter %x[%i] = %x : (tensor<4xf32>, tensor<4xf32>, tensor<2xi64>) -> tensor<4xf32>
  return
}

// -----

// CHECK: error: 'dh.reduce' op axis 1 is out of range for 'tensor<4xf32>'
func.func @reduce_axis(%x: tensor<4xf32>) {
  %0 = dh.reduce add %x over [1] : tensor<4xf32> -> tensor<*xf32>
  return
}

// -----

// CHECK: error: 'dh.cumulative' op axis 1 is out of range for 'tensor<4xf32>'
func.func @cumulative_axis(%x: tensor<4xf32>) {
  %0 = dh.cumulative add %x axis 1 : tensor<4xf32> -> tensor<*xf32>
  return
}

// -----

// CHECK: error: 'dh.argsort' op 'tensor<f32>' has no axis to sort
func.func @argsort_of_scalar(%x: tensor<f32>) {
  %0 = dh.argsort %x : tensor<f32> -> tensor<*xi64>
  return
}

// -----

// CHECK: error: 'dh.reduce' op axes must ascend
func.func @reduce_order(%x: tensor<2x3xf32>) {
  %0 = dh.reduce add %x over [1, 1] : tensor<2x3xf32> -> tensor<*xf32>
  return
}

// -----

// CHECK: error: 'dh.reduce' op combines 'tensor<4xi1>' only with max or min
func.func @sum_of_bools(%b: tensor<4xi1>) {
  %0 = dh.reduce add %b over [0] : tensor<4xi1> -> tensor<i1>
  return
}

// -----

// CHECK: error: 'dh.dot' op cannot contract 'tensor<2x3xf32>' with 'tensor<2x3xf32>': 3 != 2
func.func @dot_sizes(%x: tensor<2x3xf32>) {
  %0 = dh.dot %x, %x : (tensor<2x3xf32>, tensor<2x3xf32>) -> tensor<*xf32>
  return
}

// -----

// CHECK: error: 'dh.dot' op {{.*}}: they need one rank, of 2 or more
func.func @dot_rank(%x: tensor<4xf32>) {
  %0 = dh.dot %x, %x : (tensor<4xf32>, tensor<4xf32>) -> tensor<f32>
  return
}

// -----

// CHECK: error: 'dh.dot' op {{.*}}: batch sizes 2 != 1
func.func @dot_batch(%x: tensor<2x1x1xf32>, %y: tensor<1x1x1xf32>) {
  %0 = dh.dot %x, %y : (tensor<2x1x1xf32>, tensor<1x1x1xf32>) -> tensor<*xf32>
  return
}

// -----

// CHECK: error: 'dh.dim' op axis -1 is out of range for 'tensor<4xf32>'
func.func @dim(%x: tensor<4xf32>) {
  %0 = dh.dim %x, -1 : tensor<4xf32>
  return
}

// -----

// CHECK: error: 'dh.to_size' op needs a tensor of rank 0, not 'tensor<1xi64>'
func.func @to_size(%i: tensor<1xi64>) {
  %0 = dh.to_size %i : tensor<1xi64>
  return
}

// -----

// CHECK: error: 'dh.check' op needs operands of rank 0, not 'tensor<1xi1>'
func.func @check_rank(%c: tensor<1xi1>) {
  dh.check %c else "ValueError", "" : tensor<1xi1>
  return
}

// -----

// CHECK: error: 'dh.check' op has 0 values for 1 {} in its message
func.func @check_message(%c: tensor<i1>) {
  dh.check %c else "ValueError", "{}" : tensor<i1>
  return
}

// -----

// CHECK: error: 'dh.check' op has 4 values; at most 3 are allowed
func.func @check_values(%c: tensor<i1>, %i: tensor<i64>) {
  dh.check %c else "ValueError", "{}{}{}{}"(%i, %i, %i, %i)
      : tensor<i1>, tensor<i64>, tensor<i64>, tensor<i64>, tensor<i64>
  return
}

// -----

// CHECK: error: 'dh.check' op needs the name of an exception
func.func @check_error(%c: tensor<i1>) {
  dh.check %c else "", "" : tensor<i1>
  return
}

// -----

// CHECK: error: 'dh.composite' op forwards 1 operands to a region with 0 arguments
func.func @region_arguments(%x: tensor<?xf32>) {
  dh.composite "f"(%x) : (tensor<?xf32>) -> () {
  ^bb0():
    dh.yield
  }
  return
}

// -----

// CHECK: error: 'dh.composite' op cannot pass 'tensor<?xf32>' as 'tensor<4xf32>'
func.func @region_argument_says_more(%x: tensor<?xf32>) {
  dh.composite "f"(%x) : (tensor<?xf32>) -> () {
  ^bb0(%y: tensor<4xf32>):
    dh.yield
  }
  return
}

// -----

// CHECK: error: 'dh.composite' op yields ('tensor<?xf32>') but returns ('tensor<f32>')
func.func @region_results(%x: tensor<?xf32>) {
  %0 = dh.composite "f"(%x) : (tensor<?xf32>) -> tensor<f32> {
  ^bb0(%y: tensor<?xf32>):
    dh.yield %y : tensor<?xf32>
  }
  return
}

// -----

// CHECK: error: 'dh.yield' op using value defined outside the region
func.func @region_is_isolated(%x: tensor<?xf32>) {
  %0 = dh.composite "f"(%x) : (tensor<?xf32>) -> tensor<?xf32> {
  ^bb0(%y: tensor<?xf32>):
    dh.yield %x : tensor<?xf32>
  }
  return
}

// -----

// CHECK: error: 'dh.yield' op must end a region of a dh op
func.func @stray_yield() {
  dh.yield
}

// -----

// CHECK: error: 'dh.reshape' op must be in the first block of a function or of a region
%0 = dh.reshape %0 to [2] : tensor<2xf32> -> tensor<2xf32>

// -----

// CHECK: error: 'dh.neg' op must be in the first block of a function or of a region
func.func @unreachable_cycle() {
  return
^unreachable:
  %0 = dh.neg %0 : tensor<2xf32>
  return
}
