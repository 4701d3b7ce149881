// RUN: downhaul-opt %s --split-input-file --dh-infer-shapes --verify-diagnostics

func.func @operands(%x: tensor<3xf32>, %y: tensor<4xf32>) {
  %0 = dh.neg %x : (tensor<3xf32>) -> tensor<*xf32>
  // expected-error @+1 {{operands differ in shape: 'tensor<3xf32>' and 'tensor<4xf32>'}}
  %1 = dh.add %0, %y : (tensor<*xf32>, tensor<4xf32>) -> tensor<*xf32>
  return
}

// -----

func.func @written_result(%x: tensor<3xf32>) {
  %0 = dh.neg %x : (tensor<3xf32>) -> tensor<?xf32>
  // expected-error @+1 {{'dh.exp' op gives 'tensor<3xf32>', not 'tensor<4xf32>'}}
  %1 = dh.exp %0 : (tensor<?xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @write(%x: tensor<3xf32>, %a: !dh.array<4xf32>) {
  %0 = dh.neg %x : (tensor<3xf32>) -> tensor<?xf32>
  // expected-error @+1 {{cannot write 'tensor<3xf32>' to '!dh.array<4xf32>'}}
  dh.write %0 to %a : tensor<?xf32>, !dh.array<4xf32>
  return
}

// -----

func.func @computed_size(%x: tensor<2x3xf32>) {
  %n = dh.dim %x, 1 : tensor<2x3xf32>
  // expected-error @+1 {{cannot reshape 'tensor<2x3xf32>' to 'tensor<3x3xf32>'}}
  %0 = dh.reshape %x to [%n, %n] : tensor<2x3xf32> -> tensor<*xf32>
  return
}

// -----

func.func @axis(%x: tensor<3xf32>) {
  %0 = dh.neg %x : (tensor<3xf32>) -> tensor<*xf32>
  // expected-error @+1 {{axis 2 is out of range for 'tensor<3xf32>'}}
  %n = dh.dim %0, 2 : tensor<*xf32>
  return
}

// -----

func.func @region_result(%x: tensor<3xf32>) {
  // expected-error @+1 {{gives 'tensor<3xf32>', not 'tensor<4xf32>'}}
  %0 = dh.composite "f"(%x) : (tensor<3xf32>) -> tensor<4xf32> {
  ^bb0(%y: tensor<?xf32>):
    dh.yield %y : tensor<?xf32>
  }
  return
}
