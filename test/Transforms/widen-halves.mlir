// RUN: downhaul-opt --dh-widen-halves %s | FileCheck %s

// CHECK-LABEL: func @sum
// CHECK-NEXT:  %[[WIDE:.*]] = dh.convert %arg0 to f32
// CHECK-NEXT:  %[[SUM:.*]] = dh.reduce add %[[WIDE]] over [0] : tensor<8xf32> -> tensor<f32>
// CHECK-NEXT:  %[[HALF:.*]] = dh.convert %[[SUM]] to f16
// CHECK-NEXT:  return %[[HALF]]
func.func @sum(%x: tensor<8xf16>) -> tensor<f16> {
  %0 = dh.reduce add %x over [0] : tensor<8xf16> -> tensor<f16>
  return %0 : tensor<f16>
}

// CHECK-LABEL: func @product
// CHECK:       %[[DOT:.*]] = dh.dot {{.*}} : (tensor<8x8xf32>, tensor<8x8xf32>) -> tensor<8x8xf32>
// CHECK-NEXT:  dh.convert %[[DOT]] to bf16
func.func @product(%x: tensor<8x8xbf16>) -> tensor<8x8xbf16> {
  %0 = dh.dot %x, %x : (tensor<8x8xbf16>, tensor<8x8xbf16>) -> tensor<8x8xbf16>
  return %0 : tensor<8x8xbf16>
}

// CHECK-LABEL: func @left_alone
// CHECK-NOT:   dh.convert
func.func @left_alone(%x: tensor<8xf16>, %i: tensor<8xi16>) -> (tensor<8xf16>, tensor<i16>) {
  %0 = dh.add %x, %x : tensor<8xf16>
  %1 = dh.reduce add %i over [0] : tensor<8xi16> -> tensor<i16>
  return %0, %1 : tensor<8xf16>, tensor<i16>
}
