// What the CPU's lowering does to read and write less memory.
// RUN: downhaul-opt %s --split-input-file --dh-fuse | FileCheck %s

// Threads take whole rows of a large matrix, though its columns are the results.
// CHECK-LABEL: func.func @column_sums()
// CHECK: dhk.loop [4, 1024, 128] reduced 1
// CHECK: dhk.loop [1024, 4] reduced 1
func.func @column_sums(%x: tensor<512x1024xf32>) -> tensor<1024xf32> {
  %0 = dh.reduce add %x over [0] : tensor<512x1024xf32> -> tensor<1024xf32>
  return %0 : tensor<1024xf32>
}

// -----

// CHECK-LABEL: func.func @few_rows()
// CHECK: dhk.loop [4096, 128] reduced 1
// CHECK-NOT: dhk.loop
func.func @few_rows(%x: tensor<128x4096xf32>) -> tensor<4096xf32> {
  %0 = dh.reduce add %x over [0] : tensor<128x4096xf32> -> tensor<4096xf32>
  return %0 : tensor<4096xf32>
}

// -----

// CHECK-LABEL: func.func @count()
// CHECK: dhk.store add {{.*}} : memref<?xi32>
func.func @count(%x: tensor<1000xi1>) -> tensor<i64> {
  %0 = dh.convert %x to i64 : tensor<1000xi1> -> tensor<1000xi64>
  %1 = dh.reduce add %0 over [0] : tensor<1000xi64> -> tensor<i64>
  return %1 : tensor<i64>
}

// -----

// CHECK-LABEL: func.func @count_past_32_bits()
// CHECK-NOT: memref<?xi32>
func.func @count_past_32_bits(%x: tensor<2147483648xi1>) -> tensor<i64> {
  %0 = dh.convert %x to i64 : tensor<2147483648xi1> -> tensor<2147483648xi64>
  %1 = dh.reduce add %0 over [0] : tensor<2147483648xi64> -> tensor<i64>
  return %1 : tensor<i64>
}

// -----

// CHECK-LABEL: func.func @largest_three()
// CHECK: dhk.sort {{.*}} {skip_first = 97 : i64}
func.func @largest_three(%x: tensor<100xf32>) -> tensor<3xf32> {
  %0 = dh.argsort %x : tensor<100xf32> -> tensor<100xi64>
  %1 = dh.gather %x[%0] : (tensor<100xf32>, tensor<100xi64>) -> tensor<100xf32>
  %2 = dh.slice %1 [99] [3] [-1] : tensor<100xf32> -> tensor<3xf32>
  return %2 : tensor<3xf32>
}

// CHECK-LABEL: func.func @whole_order_too()
// CHECK: dhk.sort
// CHECK-NOT: skip
// CHECK: return
func.func @whole_order_too(%x: tensor<100xf32>) -> (tensor<3xi64>, tensor<100xi64>) {
  %0 = dh.argsort %x : tensor<100xf32> -> tensor<100xi64>
  %1 = dh.slice %0 [0] [3] [1] : tensor<100xi64> -> tensor<3xi64>
  return %1, %0 : tensor<3xi64>, tensor<100xi64>
}

// -----

!T = tensor<100000xf32>

// A roll is not stored.
// CHECK-LABEL: func.func @roll()
// CHECK: dhk.alloc
// CHECK-NOT: dhk.alloc
// CHECK: return
func.func @roll(%x: !T) -> !T {
  %0 = dh.slice %x [99999] [1] [1] : !T -> tensor<1xf32>
  %1 = dh.slice %x [0] [99999] [1] : !T -> tensor<99999xf32>
  %2 = dh.concat %0, %1 axis 0 : (tensor<1xf32>, tensor<99999xf32>) -> !T
  %3 = dh.sub %2, %x : !T
  return %3 : !T
}

// CHECK-LABEL: func.func @roll_into_its_source()
// CHECK: dhk.alloc
// CHECK: return
func.func @roll_into_its_source(%x: !T) -> (!T {dh.tied = 0}) {
  %0 = dh.slice %x [99999] [1] [1] : !T -> tensor<1xf32>
  %1 = dh.slice %x [0] [99999] [1] : !T -> tensor<99999xf32>
  %2 = dh.concat %0, %1 axis 0 : (tensor<1xf32>, tensor<99999xf32>) -> !T
  %3 = dh.sub %2, %x : !T
  return %3 : !T
}
