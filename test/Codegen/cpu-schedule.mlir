// DEFINE: %{schedule} = downhaul-opt %s --split-input-file --dh-cpu-schedule
// RUN: %{schedule}=vector-bytes=16 | FileCheck %s --implicit-check-not=dhk. -DLANES=4
// RUN: %{schedule}=vector-bytes=32 | FileCheck %s --implicit-check-not=dhk. -DLANES=8
// RUN: %{schedule}=vector-bytes=64 | FileCheck %s --implicit-check-not=dhk. -DLANES=16

// RUN: not %{schedule}=vector-bytes=24 2>&1 | FileCheck %s --check-prefix=BAD-WIDTH
// BAD-WIDTH: error: vector-bytes must be 16, 32 or 64

!B = memref<?xf32>

// Whatever the unrolling, what is left over goes one masked register at a time.
// CHECK-LABEL: llvm.func {{.*}}@elementwise(
// CHECK: masked{{.?}}load{{.*}}vector<[[LANES]]xf32>
// CHECK: math.exp {{.*}} : vector<[[LANES]]xf32>
// CHECK: llvm.store {{.*}}vector<[[LANES]]xf32>
dhk.kernel @elementwise shared 1 {
^bb0(%x: !B, %y: !B, %n: index):
  dhk.loop [%n] reduced 0 {
    %0 = dhk.load %x [0, 1] : !B
    %1 = math.exp %0 : f32
    dhk.store %1 to %y [0, 1] : !B
  }
}

// CHECK-LABEL: llvm.func @main(
// CHECK-SAME: -> i32
// CHECK: llvm.call @dhAllocate
// CHECK: llvm.mlir.addressof @elementwise
// CHECK: llvm.call @dhParallelFor
// CHECK: llvm.call @dhUnwind
func.func @main() {
  %x = dhk.argument 0 : !B
  %n = dhk.extent 0 axis 0
  %y = dhk.alloc %n : !B
  dhk.launch @elementwise(%x, %y) from [0, 0] sizes(%n) : !B, !B
  dhk.result 0 = %y [%n] : !B
  return
}

// -----

!B = memref<?xf32>

// Positions that may store to one place are not put in one vector.
// CHECK-LABEL: llvm.func {{.*}}@scatter(
// CHECK-NOT: vector<
// CHECK: arith.addf {{.*}} : f32
// CHECK-NOT: vector<
// CHECK: llvm.return
dhk.kernel @scatter shared 0 {
^bb0(%indices: memref<?xi64>, %sums: !B):
  dhk.loop [4096] reduced 0 ordered {
    %i = dhk.load %indices [0, 1] : memref<?xi64>
    %0 = dhk.load %sums [0, 0] + %i : !B
    %1 = arith.addf %0, %0 : f32
    dhk.store %1 to %sums [0, 0] + %i : !B
  }
}

// -----

!B = memref<?xf32>

// One generated function serves products of all sizes.
// CHECK-LABEL: llvm.func @products(
// CHECK-COUNT-2: llvm.call @dhMultiply
// CHECK: llvm.func {{.*}}@dh.matmul.f32(
// CHECK: .fma {{.*}} : vector<[[LANES]]xf32>
// CHECK-NOT: llvm.func {{.*}}@dh.matmul.f32(
func.func @products() {
  %a = dhk.argument 0 : !B
  %c = dhk.argument 1 : !B
  dhk.matmul [64, 64, 64] %c = %a [0, 64, 1], %a [0, 1, 64] : !B, !B, !B
  dhk.matmul [9, 17, 33] %c = %a [0, 33, 1], %a [0, 17, 1] : !B, !B, !B
  return
}
