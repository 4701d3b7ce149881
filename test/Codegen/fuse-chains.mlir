// RUN: downhaul-opt %s --split-input-file --dh-fuse | downhaul-opt --split-input-file | FileCheck %s
// RUN: downhaul-opt %s --split-input-file --dh-fuse=target=cuda | FileCheck %s --check-prefix=GPU
// GPU-NOT: {{dhk.chain|] packed|depth\(}}

!M = tensor<64x64xf32>

// An elementwise loop is a product's epilogue, and the product has no buffer.
// CHECK-LABEL: func.func @epilogue()
// CHECK: dhk.chain
// CHECK-NEXT: %[[SUMS:.*]] = dhk.scratch [64]
// CHECK-NEXT: dhk.matmul [64, 64, 64] %[[SUMS]] =
// CHECK-NEXT: dhk.launch
// CHECK: shared 1 epilogue
// CHECK: dhk.loop [64, 64]
func.func @epilogue(%a: !M, %b: !M) -> !M {
  %0 = dh.dot %a, %b : (!M, !M) -> !M
  %1 = dh.tanh %0 : !M
  return %1 : !M
}

// -----

!M = tensor<64x64xf32>

// CHECK-LABEL: func.func @no_epilogues()
// CHECK-NOT: dhk.chain
// CHECK: return
func.func @no_epilogues(%a: !M, %b: !M) -> (!M, !M, !M) {
  // The product is a result too.
  %0 = dh.dot %a, %b : (!M, !M) -> !M
  %1 = dh.tanh %0 : !M
  // Two of its elements meet.
  %2 = dh.dot %b, %a : (!M, !M) -> !M
  %3 = dh.transpose %2 [1, 0] : !M -> !M
  %4 = dh.add %2, %3 : !M
  return %0, %1, %4 : !M, !M, !M
}

// -----

!Q = tensor<4x256x16xf32>
!K = tensor<4x16x256xf32>
!S = tensor<4x256x256xf32>

// CHECK-LABEL: func.func @wide_between()
// CHECK: dhk.chain
// CHECK-COUNT-2: dhk.scratch [256]
// CHECK-NEXT: dhk.matmul [4, 256, 256, 16]
// CHECK-NEXT: dhk.launch
// CHECK-NEXT: dhk.matmul [4, 256, 16, 256]
// CHECK-NEXT: }
func.func @wide_between(%q: !Q, %k: !K, %v: !Q) -> !Q {
  %0 = dh.dot %q, %k : (!Q, !K) -> !S
  %1 = dh.exp %0 : !S
  %2 = dh.dot %1, %v : (!S, !Q) -> !Q
  return %2 : !Q
}

// -----

!Q = tensor<4x256x16xf32>
!K = tensor<4x16x256xf32>
!S = tensor<4x256x256xf32>

// A row of the second product needs every row of the first.
// CHECK-LABEL: func.func @transposed_between()
// CHECK-NOT: dhk.chain
// CHECK: return
func.func @transposed_between(%q: !Q, %k: !K, %v: !Q) -> !Q {
  %0 = dh.dot %q, %k : (!Q, !K) -> !S
  %1 = dh.transpose %0 [0, 2, 1] : !S -> !S
  %both = dh.add %0, %1 : !S
  %2 = dh.dot %both, %v : (!S, !Q) -> !Q
  return %2 : !Q
}

// -----

// CHECK-LABEL: func.func @folded_and_packed()
// CHECK-NOT: dhk.launch
// CHECK: dhk.matmul [32, 64, 48] {{.*}} [0, 16, 1] depth({{.*}} packed
func.func @folded_and_packed(%x: tensor<3x32x16xf32>, %lines: tensor<4x48x16xf32>) -> tensor<32x64xf32> {
  %0 = dh.transpose %x [1, 0, 2] : tensor<3x32x16xf32> -> tensor<32x3x16xf32>
  %1 = dh.reshape %0 to [32, 48] : tensor<32x3x16xf32> -> tensor<32x48xf32>
  %2 = dh.transpose %lines [1, 0, 2] : tensor<4x48x16xf32> -> tensor<48x4x16xf32>
  %3 = dh.reshape %2 to [48, 64] : tensor<48x4x16xf32> -> tensor<48x64xf32>
  %4 = dh.dot %1, %3 : (tensor<32x48xf32>, tensor<48x64xf32>) -> tensor<32x64xf32>
  return %4 : tensor<32x64xf32>
}

// -----

// Lines of another width are copied.
// CHECK-LABEL: func.func @not_packed()
// CHECK: dhk.launch
// CHECK-NOT: ] packed
// CHECK: return
func.func @not_packed(%x: tensor<32x48xf32>, %lines: tensor<8x48x8xf32>) -> tensor<32x64xf32> {
  %0 = dh.transpose %lines [1, 0, 2] : tensor<8x48x8xf32> -> tensor<48x8x8xf32>
  %1 = dh.reshape %0 to [48, 64] : tensor<48x8x8xf32> -> tensor<48x64xf32>
  %2 = dh.dot %x, %1 : (tensor<32x48xf32>, tensor<48x64xf32>) -> tensor<32x64xf32>
  return %2 : tensor<32x64xf32>
}

// -----

// A product that is only transposed is computed so.
// CHECK-LABEL: func.func @transposed_result()
// CHECK: dhk.matmul [48, 64, 32] %{{.*}} = %{{.*}} [0, 1, 48], %{{.*}} [0, 1, 32]
// CHECK-NEXT: dhk.result
func.func @transposed_result(%a: tensor<64x32xf32>, %b: tensor<32x48xf32>) -> tensor<48x64xf32> {
  %0 = dh.dot %a, %b : (tensor<64x32xf32>, tensor<32x48xf32>) -> tensor<64x48xf32>
  %1 = dh.transpose %0 [1, 0] : tensor<64x48xf32> -> tensor<48x64xf32>
  return %1 : tensor<48x64xf32>
}

// -----

// Loops whose rows differ only by a reshape are one kernel.
// CHECK-LABEL: func.func @reshaped_rows()
// CHECK: dhk.launch
// CHECK-NOT: dhk.launch
// CHECK: return
func.func @reshaped_rows(%x: tensor<4x128x64xf32>) -> tensor<512xf32> {
  %0 = dh.reduce max %x over [2] : tensor<4x128x64xf32> -> tensor<4x128xf32>
  %1 = dh.reshape %0 to [512] : tensor<4x128xf32> -> tensor<512xf32>
  %2 = dh.exp %1 : tensor<512xf32>
  return %2 : tensor<512xf32>
}
