// RUN: downhaul-opt %s --split-input-file --verify-diagnostics

func.func @main() {
  // expected-error @+1 {{non-negative}}
  %0 = dhk.argument -1 : memref<?xf32>
  return
}

// -----

func.func @main() {
  // expected-error @+1 {{needs a dense literal of one or more 'f32'}}
  %0 = dhk.literal dense<[1, 2]> : tensor<2xi32> -> memref<?xf32>
  return
}

// -----

func.func @main() {
  %x = dhk.argument 0 : memref<?xf32>
  // expected-error @+1 {{needs sizes of at least 0, not -2}}
  dhk.result 0 = %x [-2] : memref<?xf32>
  return
}

// -----

func.func @main() {
  %x = dhk.argument 0 : memref<?xf32>
  // expected-error @+1 {{needs an operand for each dynamic entry of its sizes}}
  "dhk.result"(%x) <{position = 0, static_sizes = array<i64: -9223372036854775808>}>
      : (memref<?xf32>) -> ()
  return
}

// -----

func.func @main() {
  %ok = arith.constant true
  // expected-error @+1 {{needs one value for each}}
  dhk.check %ok else "ValueError", "{}"
  return
}

// -----

func.func @main() {
  %x = dhk.argument 0 : memref<?xf32>
  // expected-error @+1 {{needs 1 entries in its layout, not 0}}
  %0 = dhk.load %x [] : memref<?xf32>
  return
}

// -----

func.func @main() {
  %x = dhk.argument 0 : memref<?xf32>
  %i = arith.constant 0 : i64
  // expected-error @+1 {{can be indirect only in a loop}}
  %0 = dhk.load %x [0] + %i : memref<?xf32>
  return
}

// -----

func.func @main() {
  // expected-error @+1 {{expects parent op 'dhk.loop'}}
  %0 = dhk.index [0] : i64
  return
}

// -----

func.func @main() {
  %x = dhk.argument 0 : memref<?xf32>
  // expected-error @+1 {{@main is not a kernel}}
  dhk.launch @main(%x) from [0] : memref<?xf32>
  return
}

// -----

func.func @main() {
  %x = dhk.argument 0 : memref<?xf32>
  // expected-error @+1 {{needs 1 entries in its offsets, not 2}}
  dhk.launch @k(%x) from [0, 0] : memref<?xf32>
  return
}

// -----

dhk.kernel @k shared 0 {
^bb0(%x: memref<?xf32>, %n: index):
  dhk.loop [%n] reduced 0 {
  ^bb0:
  }
}
func.func @main() {
  %x = dhk.argument 0 : memref<?xf32>
  // expected-error @+1 {{passes ('memref<?xf32>') to a kernel of ('memref<?xf32>', 'index')}}
  dhk.launch @k(%x) from [0] : memref<?xf32>
  return
}

// -----

func.func @main() {
  %x = dhk.argument 0 : memref<?xf32>
  // expected-error @+1 {{needs the sizes m, n and k}}
  dhk.matmul [2] %x = %x [0], %x [0] : memref<?xf32>, memref<?xf32>, memref<?xf32>
  return
}

// -----

func.func @main() {
  %x = dhk.argument 0 : memref<?xf32>
  // expected-error @+1 {{needs 3 entries in its right layout, not 2}}
  dhk.matmul [2, 2, 2] %x = %x [0, 2, 1], %x [0, 1] : memref<?xf32>, memref<?xf32>, memref<?xf32>
  return
}

// -----

func.func @main() {
  %i = dhk.argument 0 : memref<?xi32>
  // expected-error @+1 {{needs buffers of one floating-point type}}
  dhk.matmul [2, 2, 2] %i = %i [0, 2, 1], %i [0, 2, 1] : memref<?xi32>, memref<?xi32>, memref<?xi32>
  return
}

// -----

// expected-error @+1 {{needs a loop}}
dhk.kernel @k shared 0 {
^bb0(%x: memref<?xf32>):
}

// -----

// expected-error @+1 {{takes buffers, then sizes}}
dhk.kernel @k shared 0 {
^bb0(%n: index, %x: memref<?xf32>):
}

// -----

dhk.kernel @k shared 0 {
^bb0(%x: memref<?xf32>):
  // expected-error @+1 {{cannot be directly in a kernel}}
  %n = arith.constant 4 : index
}

// -----

dhk.kernel @k shared 0 {
^bb0(%x: memref<?xf32>):
  // expected-error @+1 {{expects parent op to be one of 'func.func, }}
  dhk.free %x : memref<?xf32>
}

// -----

dhk.kernel @k shared 0 {
^bb0(%x: memref<?xf32>):
  // expected-error @+1 {{needs a kernel with rows}}
  %0 = dhk.scratch [4] : memref<?xf32>
}

// -----

dhk.kernel @k shared 1 {
^bb0(%x: memref<?xf32>):
  // expected-error @+1 {{takes one size}}
  %0 = dhk.scratch [] : memref<?xf32>
}

// -----

dhk.kernel @k shared 2 {
^bb0(%x: memref<?xf32>):
  // expected-error @+1 {{has 1 parallel axes, but its kernel shares 2}}
  dhk.loop [4] reduced 0 {
  ^bb0:
  }
}

// -----

dhk.kernel @k shared 1 {
^bb0(%x: memref<?xf32>):
  // expected-error @+1 {{has 0 parallel axes, but its kernel shares 1}}
  dhk.loop [4] reduced 0 ordered {
  ^bb0:
  }
}

// -----

dhk.kernel @k shared 1 {
^bb0(%x: memref<?xf32>):
  dhk.loop [4] reduced 0 {
  ^bb0:
  }
  // expected-error @+1 {{differs from the kernel's first loop on a shared axis}}
  dhk.loop [5] reduced 0 {
  ^bb0:
  }
}

// -----

dhk.kernel @k shared 0 {
^bb0(%x: memref<?xf32>):
  // expected-error @+1 {{needs sizes of at least 1, not 0}}
  dhk.loop [0] reduced 0 {
  ^bb0:
  }
}

// -----

dhk.kernel @k shared 0 {
^bb0(%x: memref<?xf32>):
  // expected-error @+1 {{cannot reduce 2 of 1 axes}}
  dhk.loop [4] reduced 2 {
  ^bb0:
  }
}

// -----

dhk.kernel @k shared 0 {
^bb0(%x: memref<?xf32>):
  // expected-error @+1 {{cannot be both ordered and reduced}}
  dhk.loop [4] reduced 1 ordered {
  ^bb0:
  }
}

// -----

dhk.kernel @k shared 0 {
^bb0(%x: memref<?xf32>):
  // expected-error @+1 {{can be sorted only if it is ordered}}
  dhk.loop [4] reduced 0 sorted {
  ^bb0:
  }
}

// -----

dhk.kernel @k shared 0 {
^bb0(%x: memref<?xf32>):
  // expected-error @+1 {{takes no block arguments}}
  dhk.loop [4] reduced 0 {
  ^bb0(%i: i64):
  }
}

// -----

dhk.kernel @k shared 0 {
^bb0(%x: memref<?xf32>):
  dhk.loop [4] reduced 0 {
    // expected-error @+1 {{is not scalar code}}
    %0 = arith.constant 0 : index
  }
}

// -----

dhk.kernel @k shared 0 {
^bb0(%x: memref<?xf32>):
  // expected-error @+1 {{must have both reduced axes and a combining store}}
  dhk.loop [4] reduced 0 {
    %v = arith.constant 1.0 : f32
    dhk.store add %v to %x [0, 1] : memref<?xf32>
  }
}

// -----

dhk.kernel @k shared 0 {
^bb0(%x: memref<?xf32>):
  dhk.loop [4] reduced 0 {
    // expected-error @+1 {{needs 2 entries in its layout, not 1}}
    %0 = dhk.load %x [0] : memref<?xf32>
  }
}

// -----

dhk.kernel @k shared 0 {
^bb0(%x: memref<?xf32>):
  dhk.loop [4] reduced 0 {
    %v = arith.constant 1.0 : f32
    %i = dhk.index [0, 1] : i64
    // expected-error @+1 {{can be indirect only in an ordered loop}}
    dhk.store %v to %x [0, 0] + %i : memref<?xf32>
  }
}

// -----

dhk.kernel @k shared 0 {
^bb0(%x: memref<?xf32>):
  dhk.loop [4] reduced 1 {
    %v = arith.constant 1.0 : f32
    // expected-error @+1 {{must combine, since its reduced axes have stride 0}}
    dhk.store %v to %x [0, 0] : memref<?xf32>
  }
}

// -----

dhk.kernel @k shared 0 {
^bb0(%x: memref<?xf32>):
  dhk.loop [4, 4] reduced 2 {
    %v = arith.constant 1.0 : f32
    // expected-error @+1 {{is running, and so needs a loop of its own with one reduced axis}}
    dhk.store add %v to %x [0, 4, 1] : memref<?xf32>
  }
}

// -----

func.func @main() {
  // expected-error @+1 {{needs from 1 to 8 steps}}
  dhk.chain {
    %0 = dhk.scratch [4] : memref<?xf32>
  }
  return
}

// -----

func.func @main() {
  %0 = dhk.argument 0 : memref<?xf32>
  // expected-error @+1 {{must be in a chain if and only if its kernel is made for one}}
  dhk.launch @rows(%0) from [0] : memref<?xf32>
  return
}
dhk.kernel @rows shared 1 chained {
^bb0(%x: memref<?xf32>):
  dhk.loop [8] reduced 0 {
  ^bb0:
  }
}

// -----

// expected-error @+1 {{needs one scratch and one loop over rows and columns}}
dhk.kernel @no_product shared 1 epilogue {
  dhk.loop [8, 8] reduced 0 {
  ^bb0:
  }
}
