// RUN: downhaul-opt %s --split-input-file --dh-fuse --mlir-print-debuginfo --mlir-print-local-scope \
// RUN:   | FileCheck %s
// RUN: downhaul-opt %s --split-input-file --dh-fuse --dh-plan-memory --dh-cpu-schedule \
// RUN:   --mlir-print-debuginfo --mlir-print-local-scope | FileCheck %s --check-prefix=VECTOR

// Each op of a kernel has the line of the op that it computes, and a load that of its user.
// CHECK-LABEL: func.func @fused()
// CHECK: dhk.load {{.*}} loc("f.py":1:0)
// CHECK-NEXT: math.sqrt {{.*}} loc("f.py":1:0)
// CHECK-NEXT: arith.negf {{.*}} loc("f.py":2:0)
// CHECK-NEXT: dhk.store {{.*}} loc("f.py":3:0)
// VECTOR: math.sqrt {{.*}} : vector<{{.*}}> loc("f.py":1:0)
// VECTOR: arith.negf {{.*}} : vector<{{.*}}> loc("f.py":2:0)
func.func @fused(%x: tensor<512xf32>) -> tensor<f32> {
  %0 = dh.sqrt %x : tensor<512xf32> loc("f.py":1:0)
  %1 = dh.neg %0 : tensor<512xf32> loc("f.py":2:0)
  %2 = dh.reduce add %1 over [0] : tensor<512xf32> -> tensor<f32> loc("f.py":3:0)
  return %2 : tensor<f32> loc("f.py":4:0)
}

// -----

// Kernels that differ only in their lines are kept once. Nothing is added for `dh.explain`.
// CHECK-LABEL: func.func @merged()
// CHECK-NOT: dhk.origins
// CHECK: dhk.launch @[[KERNEL:[a-z_0-9]+]]
// CHECK-NOT: dhk.origins
// CHECK: dhk.launch @[[KERNEL]]
// CHECK-NOT: dhk.origins
// CHECK: dhk.kernel @[[KERNEL]]
// CHECK-NOT: dhk.kernel
func.func @merged(%x: tensor<512xf32>, %w: tensor<512x512xf32>) -> tensor<512xf32> {
  %0 = dh.broadcast %x to [512, 512] : tensor<512xf32> -> tensor<512x512xf32>
  %1 = dh.mul %0, %w : tensor<512x512xf32> loc("f.py":1:0)
  %2 = dh.reduce add %1 over [1] : tensor<512x512xf32> -> tensor<512xf32> loc("f.py":2:0)
  %3 = dh.broadcast %2 to [512, 512] : tensor<512xf32> -> tensor<512x512xf32>
  %4 = dh.mul %3, %w : tensor<512x512xf32> loc("f.py":3:0)
  %5 = dh.reduce add %4 over [1] : tensor<512x512xf32> -> tensor<512xf32> loc("f.py":4:0)
  return %5 : tensor<512xf32>
}
