// RUN: downhaul-opt %s --dh-fuse | FileCheck %s
// RUN: downhaul-opt %s --dh-cpu-pipeline | FileCheck %s --check-prefix=CPU
// RUN: downhaul-opt %s --dh-nvvm-pipeline=chip=sm_90 | FileCheck %s --check-prefix=GPU

// CHECK: dhk.launch
// CHECK: dhk.report "{{.*}}stream{{.*}}"(%{{.*}}) bytes(%c16) sizes(%c4) : memref<?xf32>
// CHECK: dhk.report "{{.*}}ValueError
// CHECK: dhk.check %false else "ValueError", "? is { } ?"
// CPU: llvm.call @dhReport
// GPU: llvm.call @dhCudaReport
func.func @main(%x: tensor<4xf32>) {
  %y = dh.exp %x : tensor<4xf32>
  dh.print to "stdout", "{0}"(%y) as ["array"] : tensor<4xf32>
  dh.raise "ValueError", "{0!r} is {{}} {0!s:{0}}"(%x) as ["array"] : tensor<4xf32>
  return
}
