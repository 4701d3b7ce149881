// RUN: downhaul-opt %s --dh-cpu-pipeline -o %t
// RUN: FileCheck %s < %t
// Translation fails on any op outside the LLVM dialect.
// RUN: mlir-translate --mlir-to-llvmir %t | FileCheck %s --check-prefix=LLVM

// CHECK-DAG: llvm.func @main(%{{.*}}: !llvm.ptr, %{{.*}}: !llvm.ptr, %{{.*}}: !llvm.ptr) -> i32
// CHECK-DAG: llvm.call @dhRaise
// CHECK-DAG: "model.py:7\00"
// LLVM: define i32 @main(

!M = tensor<*xf32>

func.func @main(%a: !dh.array<?x64xf32>, %w: tensor<64x64xf32>, %ok: tensor<i1>) -> !M {
  dh.check %ok else "ValueError", "not ok" : tensor<i1> loc("model.py":7:1)
  %x = dh.read %a : !dh.array<?x64xf32> -> !M
  %y = dh.composite "layer"(%x, %w) : (!M, tensor<64x64xf32>) -> !M {
  ^bb0(%input: !M, %weights: !M):
    %0 = dh.dot %input, %weights : (!M, !M) -> !M
    %1 = dh.sin %0 : !M
    dh.yield %1 : !M
  }
  %sums = dh.reduce add %y over [0] : !M -> !M
  %bits = dh.random_bits [64] : tensor<*xi64>
  %noise = dh.convert %bits to f32 : tensor<*xi64> -> !M
  %angles = dh.atan2 %sums, %noise : !M
  %row = dh.reshape %angles to [1, 64] : !M -> !M
  %first = dh.slice %a [0, 0] [1, 64] [1, 1] : !dh.array<?x64xf32> -> !dh.array<*xf32>
  dh.write %row to %first : !M, !dh.array<*xf32>
  return %y : !M
}
