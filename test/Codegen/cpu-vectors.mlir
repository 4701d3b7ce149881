// One schedule serves every vector width. Those that the host may lack are checked as assembly.

// DEFINE: %{vectors} = downhaul-opt %s --dh-cpu-schedule
// DEFINE: %{assemble} = downhaul-opt --dh-cpu-to-llvm \
// DEFINE:   | mlir-translate --mlir-to-llvmir | llc -O1
// RUN: %{vectors}="vector-bytes=32 vector-registers=16" | FileCheck %s
// RUN: %{vectors}="vector-bytes=64 vector-registers=32" | %{assemble} -mtriple=x86_64 \
// RUN:   -mcpu=x86-64-v4 | FileCheck %s --check-prefix=AVX512
// RUN: %{vectors}="vector-bytes=16 vector-registers=32" | %{assemble} -mtriple=aarch64 \
// RUN:   | FileCheck %s --check-prefix=NEON

!B = memref<?xf32>

// Only mask registers make a masked store quick. Elsewhere, 3 elements are stored as 2 and 1.
// CHECK-LABEL: @tail(
// CHECK-NOT: masked{{.?}}store
// CHECK: llvm.store {{.*}} : vector<2xf32>
// CHECK: llvm.store {{.*}} : vector<1xf32>
// CHECK-NOT: masked{{.?}}store
// AVX512-LABEL: tail:
// AVX512: vsqrtps {{.*}}%zmm
// AVX512: vmovups %zmm{{.*}} {%k
// NEON-LABEL: tail:
// NEON: fsqrt v{{[0-9]+}}.4s
// NEON: str d
dhk.kernel @tail shared 0 {
^bb0(%x: !B, %y: !B):
  dhk.loop [19] reduced 0 {
    %0 = dhk.load %x [0, 1] : !B
    %1 = math.sqrt %0 : f32
    dhk.store %1 to %y [0, 1] : !B
  }
}

// A short last axis is folded into the vectors, which then read and write whole runs.
// CHECK-LABEL: @points(
// CHECK: llvm.load {{.*}} -> vector<3xf32>
// CHECK: llvm.load {{.*}} -> vector<24xf32>
// CHECK: arith.subf {{.*}} : vector<24xf32>
// CHECK: llvm.store {{.*}} : vector<24xf32>
// AVX512-LABEL: points:
// AVX512-COUNT-3: vsubps {{.*}}%zmm
// NEON-LABEL: points:
// NEON-COUNT-3: fsub v{{[0-9]+}}.4s
dhk.kernel @points shared 1 {
^bb0(%x: !B, %centre: !B, %y: !B):
  dhk.loop [1024, 3] reduced 0 {
    %0 = dhk.load %x [0, 3, 1] : !B
    %1 = dhk.load %centre [0, 0, 1] : !B
    %2 = arith.subf %0, %1 : f32
    dhk.store %2 to %y [0, 3, 1] : !B
  }
}

// Not where that would write between the elements.
// CHECK-LABEL: @padded_points(
// CHECK-NOT: vector<24xf32>
dhk.kernel @padded_points shared 1 {
^bb0(%x: !B, %y: !B):
  dhk.loop [1024, 3] reduced 0 {
    %0 = dhk.load %x [0, 3, 1] : !B
    dhk.store %0 to %y [0, 4, 1] : !B
  }
}

// CHECK-LABEL: @stack(
// CHECK: llvm.store {{.*}} : vector<24xf32>
// CHECK-NOT: llvm.store
dhk.kernel @stack shared 1 {
^bb0(%x: !B, %y: !B):
  dhk.loop [1024] reduced 0 {
    %0 = dhk.load %x [0, 1] : !B
    %1 = dhk.load %x [1024, 1] : !B
    dhk.store %0 to %y [0, 3] : !B
    dhk.store %1 to %y [2, 3] : !B
    dhk.store %0 to %y [1, 3] : !B
  }
}

// CHECK-LABEL: @transpose(
// CHECK-NOT: -> f32
// CHECK-COUNT-8: llvm.load {{.*}} -> vector<4xf32>
// CHECK-COUNT-4: llvm.store {{.*}} : vector<8xf32>
// AVX512-LABEL: transpose:
// AVX512-COUNT-4: vmovups %zmm{{[0-9]+}}, {{.*}}(
// NEON-LABEL: transpose:
// NEON: zip1 v{{[0-9]+}}.4s
dhk.kernel @transpose shared 1 {
^bb0(%x: !B, %y: !B):
  dhk.loop [128, 128] reduced 0 {
    %0 = dhk.load %x [0, 1, 128] : !B
    dhk.store %0 to %y [0, 128, 1] : !B
  }
}

// Four distant rows are summed side by side, and share the vector's loads.
// CHECK-LABEL: @matrix_by_vector(
// CHECK-NOT: prefetch
// CHECK-COUNT-4: math.fma {{.*}} : vector<16xf32>
// CHECK-NOT: prefetch
// AVX512-LABEL: matrix_by_vector:
// AVX512-COUNT-8: vfmadd{{[0-9]+}}ps {{.*}}%zmm
// NEON-LABEL: matrix_by_vector:
// NEON-COUNT-8: fmla v{{[0-9]+}}.4s
dhk.kernel @matrix_by_vector shared 1 {
^bb0(%a: !B, %x: !B, %y: !B):
  dhk.loop [1024, 256] reduced 1 {
    %0 = dhk.load %a [0, 256, 1] : !B
    %1 = dhk.load %x [0, 0, 1] : !B
    %2 = arith.mulf %0, %1 : f32
    dhk.store add %2 to %y [0, 1, 0] : !B
  }
}

// The costliest loop fetches the next rows for the first, and the result's for the last.
// CHECK-LABEL: @rows(
// CHECK-NOT: prefetch
// CHECK: math.exp
// CHECK-COUNT-4: prefetch
// CHECK-NOT: prefetch
// AVX512-LABEL: rows:
// AVX512: prefetcht0
// AVX512: vdivps {{.*}}%zmm
// NEON-LABEL: rows:
// NEON: prfm
// NEON: fdiv v{{[0-9]+}}.4s
dhk.kernel @rows shared 1 {
^bb0(%x: !B, %y: !B):
  %terms = dhk.scratch [256] : !B
  %total = dhk.scratch [1] : !B
  dhk.loop [1024, 256] reduced 1 {
    %0 = dhk.load %x [0, 256, 1] : !B
    %1 = math.exp %0 : f32
    dhk.store %1 to %terms [0, 0, 1] : !B
    dhk.store add %1 to %total [0, 0, 0] : !B
  }
  dhk.loop [1024, 256] reduced 0 {
    %0 = dhk.load %terms [0, 0, 1] : !B
    %1 = dhk.load %total [0, 0, 0] : !B
    %2 = arith.divf %0, %1 : f32
    dhk.store %2 to %y [0, 256, 1] : !B
  }
}
