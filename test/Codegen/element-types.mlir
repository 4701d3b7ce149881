// RUN: downhaul-opt --dh-fuse --split-input-file %s | FileCheck %s
// RUN: downhaul-opt --dh-fuse --dh-cpu-schedule=vector-bytes=32 --split-input-file %s \
// RUN:   | FileCheck %s --check-prefix=CPU

// The buffer says what the bits mean.
// CHECK-LABEL: func.func @unsigned
// CHECK:       dhk.load {{.*}} : memref<?xui8>
// CHECK:       arith.minui {{.*}} : i8
// CHECK:       dhk.store max {{.*}} : memref<?xui8>
func.func @unsigned(%x: tensor<64xui8>, %y: tensor<64xui8>) -> tensor<ui8> {
  %0 = dh.min %x, %y : tensor<64xui8>
  %1 = dh.reduce max %0 over [0] : tensor<64xui8> -> tensor<ui8>
  return %1 : tensor<ui8>
}

// -----

// CHECK-LABEL: func.func @halves_round_after_each_op
// CHECK:       arith.mulf {{.*}} : f32
// CHECK:       arith.truncf {{.*}} : f32 to f16
// CHECK:       arith.addf {{.*}} : f32
// CHECK:       arith.truncf {{.*}} : f32 to f16
func.func @halves_round_after_each_op(%x: tensor<64xf16>) -> tensor<64xf16> {
  %0 = dh.mul %x, %x : tensor<64xf16>
  %1 = dh.add %0, %x : tensor<64xf16>
  return %1 : tensor<64xf16>
}

// -----

// One loop writes both layers, as whole vectors.
// CHECK-LABEL: func.func @stack
// CHECK:       dhk.loop [8]
// CHECK-NOT:   dhk.loop
// CHECK:       math.exp
// CHECK-NOT:   {{dhk.loop|math.exp}}
// CHECK:       dhk.store {{.*}} [1, 2]
// CPU:         vector.shuffle {{.*}} [0, 8, 1, 9, 2, 10, 3, 11, 4, 12, 5, 13, 6, 14, 7, 15]
// CPU-NEXT:    llvm.store
func.func @stack(%x: tensor<8x1xf32>) -> tensor<8x2xf32> {
  %0 = dh.exp %x : tensor<8x1xf32>
  %1 = dh.neg %0 : tensor<8x1xf32>
  %2 = dh.concat %0, %1 axis 1 : (tensor<8x1xf32>, tensor<8x1xf32>) -> tensor<8x2xf32>
  return %2 : tensor<8x2xf32>
}

// -----

// CHECK-LABEL: func.func @unequal_pieces
// CHECK:       dhk.loop [8]
// CHECK:       dhk.loop [8, 3]
// CPU-NOT:     vector.shuffle {{.*}} [0, 8, 1, 9
func.func @unequal_pieces(%x: tensor<8x1xf32>, %y: tensor<8x3xf32>) -> tensor<8x4xf32> {
  %0 = dh.concat %x, %y axis 1 : (tensor<8x1xf32>, tensor<8x3xf32>) -> tensor<8x4xf32>
  return %0 : tensor<8x4xf32>
}
