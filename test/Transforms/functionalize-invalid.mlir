// RUN: downhaul-opt %s --split-input-file --dh-functionalize --verify-diagnostics

func.func @broadcast(%a: !dh.array<3xf32>, %x: tensor<1x3xf32>) {
  // expected-note @+1 {{the view is taken here}}
  %wide = dh.broadcast %a to [2, 3] : !dh.array<3xf32> -> !dh.array<2x3xf32>
  %row = dh.slice %wide [0, 0] [1, 3] [1, 1] : !dh.array<2x3xf32> -> !dh.array<1x3xf32>
  // expected-error @+1 {{cannot write through a broadcast}}
  dh.write %x to %row : tensor<1x3xf32>, !dh.array<1x3xf32>
  return
}

// -----

func.func @broadcast_in_region(%a: !dh.array<f32>, %x: tensor<3xf32>) {
  // expected-note @+1 {{the view is taken here}}
  %wide = dh.broadcast %a to [3] : !dh.array<f32> -> !dh.array<3xf32>
  // expected-error @+1 {{cannot write through a broadcast}}
  dh.composite "f"(%wide, %x) : (!dh.array<3xf32>, tensor<3xf32>) -> () {
  ^bb0(%b: !dh.array<3xf32>, %y: tensor<3xf32>):
    dh.write %y to %b : tensor<3xf32>, !dh.array<3xf32>
    dh.yield
  }
  return
}

// -----

func.func @sliding_window(%a: !dh.array<4xf32>, %x: tensor<3x2xf32>) {
  // expected-note @+1 {{the view is taken here}}
  %w = dh.strided %a offset 0 sizes [3, 2] strides [1, 1] : !dh.array<4xf32> -> !dh.array<3x2xf32>
  // expected-error @+1 {{cannot write through a strided view that may select an element twice}}
  dh.write %x to %w : tensor<3x2xf32>, !dh.array<3x2xf32>
  return
}

// -----

func.func @unranked(%a: !dh.array<*xf32>, %x: tensor<4xf32>) {
  // expected-note @+1 {{the view is taken here}}
  %flat = dh.reshape %a to [4] : !dh.array<*xf32> -> !dh.array<4xf32>
  // expected-error @+1 {{cannot write through a reshape of an unranked array}}
  dh.write %x to %flat : tensor<4xf32>, !dh.array<4xf32>
  return
}

// -----

func.func @foreign_op(%c: i1, %a: !dh.array<4xf32>, %x: tensor<4xf32>) {
  // expected-error @+1 {{'scf.if' op cannot be functionalized}}
  scf.if %c {
    dh.write %x to %a : tensor<4xf32>, !dh.array<4xf32>
  }
  return
}

// -----

// expected-error @+1 {{has a random state, but also draws without it}}
func.func @mixed_draws(%s: tensor<2xi64> {dh.random_state}) {
  %0 = dh.random_bits [4] : tensor<4xi64>
  return
}
