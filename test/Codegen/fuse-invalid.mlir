// RUN: downhaul-opt %s --split-input-file --dh-fuse --verify-diagnostics

// expected-error @+1 {{cannot compile an argument or result of type 'tensor<*xf32>'}}
func.func @unranked(%x: tensor<*xf32>) {
  return
}

// -----

// expected-error @+1 {{cannot compile an argument or result of type '!dh.array<4xf32>'}}
func.func @array(%a: !dh.array<4xf32>) {
  return
}

// -----

func.func @draw_without_state() {
  // expected-error @+1 {{'dh.random_bits' op cannot be compiled here}}
  %0 = dh.random_bits [4] : tensor<4xi64>
  return
}

// -----

func.func @other_dialect(%x: tensor<4xf32>) {
  // expected-error @+1 {{'math.exp' op cannot be compiled here}}
  %0 = math.exp %x : tensor<4xf32>
  return
}

// -----

// expected-error @+1 {{cannot compile a function that has not exactly one block}}
func.func private @declaration()
