// RUN: downhaul-opt %s | downhaul-opt | FileCheck %s
// RUN: downhaul-opt %s --mlir-print-op-generic | downhaul-opt | FileCheck %s
// RUN: downhaul-opt %s --emit-bytecode | downhaul-opt | FileCheck %s

// CHECK-LABEL: @types(
// CHECK-SAME: !dh.array<f32>
// CHECK-SAME: !dh.array<4x?xi1>
// CHECK-SAME: !dh.array<*xi64>
// CHECK-SAME: !dh.array<0x0xf64>
func.func @types(%a: !dh.array<f32>, %b: !dh.array<4x?xi1>, %c: !dh.array<*xi64>, %d: !dh.array<0x0xf64>) {
  return
}

// CHECK-LABEL: @creation(
func.func @creation(%n: index, %s: tensor<2xi64>) {
  // CHECK: dh.constant dense<-0.000000e+00> : tensor<f32>
  %0 = dh.constant dense<-0.000000e+00> : tensor<f32>
  // CHECK: dh.constant dense<[1, 2]> : tensor<2xi32>
  %1 = dh.constant dense<[1, 2]> : tensor<2xi32>
  // CHECK: dh.iota [%{{.*}}] : tensor<?xi64>
  %2 = dh.iota [%n] : tensor<?xi64>
  // CHECK: dh.empty f32 [4, %{{.*}}] : tensor<4x?xf32>
  %3 = dh.empty f32 [4, %n] : tensor<4x?xf32>
  // CHECK: dh.random_bits [%{{.*}}, 2] : tensor<?x2xi64>
  %4 = dh.random_bits [%n, 2] : tensor<?x2xi64>
  // CHECK: dh.random_bits [] state(%{{.*}} : tensor<2xi64>) : tensor<i64>
  %5 = dh.random_bits [] state(%s : tensor<2xi64>) : tensor<i64>
  return
}

// CHECK-LABEL: @elementwise(
func.func @elementwise(%x: tensor<4xf32>, %y: tensor<?xf32>, %i: tensor<4xi32>) {
  // CHECK: dh.add %{{.*}}, %{{.*}} : (tensor<4xf32>, tensor<?xf32>) -> tensor<*xf32>
  %0 = dh.add %x, %y : (tensor<4xf32>, tensor<?xf32>) -> tensor<*xf32>
  // CHECK: dh.exp %{{.*}} : (tensor<?xf32>) -> tensor<4xf32>
  %1 = dh.exp %y : (tensor<?xf32>) -> tensor<4xf32>
  // CHECK: dh.compare lt, %{{.*}}, %{{.*}} : (tensor<4xf32>, tensor<?xf32>) -> tensor<4xi1>
  %2 = dh.compare lt, %x, %y : (tensor<4xf32>, tensor<?xf32>) -> tensor<4xi1>
  // CHECK: dh.select %{{.*}}, %{{.*}}, %{{.*}} : (tensor<4xi1>, tensor<4xi32>, tensor<4xi32>) -> tensor<4xi32>
  %3 = dh.select %2, %i, %i : (tensor<4xi1>, tensor<4xi32>, tensor<4xi32>) -> tensor<4xi32>
  // CHECK: dh.convert %{{.*}} to i64 : tensor<4xf32> -> tensor<4xi64>
  %4 = dh.convert %x to i64 : tensor<4xf32> -> tensor<4xi64>
  return
}

// CHECK-LABEL: @views(
func.func @views(%t: tensor<4x4xf32>, %v: tensor<16xf32>, %n: index) {
  // CHECK: dh.broadcast %{{.*}} to [%{{.*}}, 4, 4] : tensor<4x4xf32> -> tensor<?x4x4xf32>
  %0 = dh.broadcast %t to [%n, 4, 4] : tensor<4x4xf32> -> tensor<?x4x4xf32>
  // CHECK: dh.reshape %{{.*}} to [2, %{{.*}}] : tensor<4x4xf32> -> tensor<2x?xf32>
  %1 = dh.reshape %t to [2, %n] : tensor<4x4xf32> -> tensor<2x?xf32>
  // CHECK: dh.transpose %{{.*}} [1, 0] : tensor<4x4xf32> -> tensor<4x4xf32>
  %2 = dh.transpose %t [1, 0] : tensor<4x4xf32> -> tensor<4x4xf32>
  // CHECK: dh.slice %{{.*}} [%{{.*}}, 3] [%{{.*}}, 2] [1, -2] : tensor<4x4xf32> -> tensor<?x2xf32>
  %3 = dh.slice %t [%n, 3] [%n, 2] [1, -2] : tensor<4x4xf32> -> tensor<?x2xf32>
  // CHECK: dh.update_slice %{{.*}} [%{{.*}}, 3] [%{{.*}}, 2] [1, -2] = %{{.*}} : tensor<4x4xf32>, tensor<?x2xf32> -> tensor<4x4xf32>
  %4 = dh.update_slice %t [%n, 3] [%n, 2] [1, -2] = %3 : tensor<4x4xf32>, tensor<?x2xf32> -> tensor<4x4xf32>
  // CHECK: dh.diagonal %{{.*}} : tensor<4x4xf32> -> tensor<4xf32>
  %5 = dh.diagonal %t : tensor<4x4xf32> -> tensor<4xf32>
  // CHECK: dh.update_diagonal %{{.*}} = %{{.*}} : tensor<4x4xf32>, tensor<4xf32> -> tensor<4x4xf32>
  %6 = dh.update_diagonal %t = %5 : tensor<4x4xf32>, tensor<4xf32> -> tensor<4x4xf32>
  // CHECK: dh.strided %{{.*}} offset 12 sizes [4] strides [-4] : tensor<16xf32> -> tensor<4xf32>
  %7 = dh.strided %v offset 12 sizes [4] strides [-4] : tensor<16xf32> -> tensor<4xf32>
  // CHECK: dh.update_strided %{{.*}} offset 12 sizes [4] strides [-4] = %{{.*}} : tensor<16xf32>, tensor<4xf32> -> tensor<16xf32>
  %8 = dh.update_strided %v offset 12 sizes [4] strides [-4] = %7 : tensor<16xf32>, tensor<4xf32> -> tensor<16xf32>
  return
}

// CHECK-LABEL: @arrays(
func.func @arrays(%t: tensor<2x3xf32>) {
  // CHECK: dh.alloc %{{.*}} : tensor<2x3xf32> -> !dh.array<2x3xf32>
  %0 = dh.alloc %t : tensor<2x3xf32> -> !dh.array<2x3xf32>
  // CHECK: dh.transpose %{{.*}} [1, 0] : !dh.array<2x3xf32> -> !dh.array<3x2xf32>
  %1 = dh.transpose %0 [1, 0] : !dh.array<2x3xf32> -> !dh.array<3x2xf32>
  // CHECK: dh.read %{{.*}} : !dh.array<3x2xf32> -> tensor<3x2xf32>
  %2 = dh.read %1 : !dh.array<3x2xf32> -> tensor<3x2xf32>
  // CHECK: dh.write %{{.*}} to %{{.*}} : tensor<3x2xf32>, !dh.array<3x2xf32>
  dh.write %2 to %1 : tensor<3x2xf32>, !dh.array<3x2xf32>
  return
}

// CHECK-LABEL: @indexing(
func.func @indexing(%t: tensor<4x3xf32>, %i: tensor<5xi64>) {
  // CHECK: dh.concat %{{.*}}, %{{.*}} axis 1 : (tensor<4x3xf32>, tensor<4x3xf32>) -> tensor<4x6xf32>
  %0 = dh.concat %t, %t axis 1 : (tensor<4x3xf32>, tensor<4x3xf32>) -> tensor<4x6xf32>
  // CHECK: dh.gather %{{.*}}[%{{.*}}] : (tensor<4x3xf32>, tensor<5xi64>) -> tensor<5x3xf32>
  %1 = dh.gather %t[%i] : (tensor<4x3xf32>, tensor<5xi64>) -> tensor<5x3xf32>
  // CHECK: dh.scatter %{{.*}}[%{{.*}}] = %{{.*}} : (tensor<4x3xf32>, tensor<5x3xf32>, tensor<5xi64>) -> tensor<4x3xf32>
  %2 = dh.scatter %t[%i] = %1 : (tensor<4x3xf32>, tensor<5x3xf32>, tensor<5xi64>) -> tensor<4x3xf32>
  // CHECK: dh.scatter add %{{.*}}[%{{.*}}] = %{{.*}} : (tensor<4x3xf32>, tensor<5x3xf32>, tensor<5xi64>) -> tensor<4x3xf32>
  %3 = dh.scatter add %t[%i] = %1 : (tensor<4x3xf32>, tensor<5x3xf32>, tensor<5xi64>) -> tensor<4x3xf32>
  return
}

// CHECK-LABEL: @reductions(
func.func @reductions(%a: tensor<2x4x3xf32>, %b: tensor<2x3x5xf32>) {
  // CHECK: dh.reduce max %{{.*}} over [0, 2] : tensor<2x4x3xf32> -> tensor<4xf32>
  %0 = dh.reduce max %a over [0, 2] : tensor<2x4x3xf32> -> tensor<4xf32>
  // CHECK: dh.dot %{{.*}}, %{{.*}} : (tensor<2x4x3xf32>, tensor<2x3x5xf32>) -> tensor<2x4x5xf32>
  %1 = dh.dot %a, %b : (tensor<2x4x3xf32>, tensor<2x3x5xf32>) -> tensor<2x4x5xf32>
  // CHECK: dh.cumulative add %{{.*}} axis 1 : tensor<2x4x3xf32> -> tensor<2x4x3xf32>
  %2 = dh.cumulative add %a axis 1 : tensor<2x4x3xf32> -> tensor<2x4x3xf32>
  // CHECK: dh.argsort %{{.*}} : tensor<2x4x3xf32> -> tensor<2x4x3xi64>
  %3 = dh.argsort %a : tensor<2x4x3xf32> -> tensor<2x4x3xi64>
  return
}

// CHECK-LABEL: @sizes(
func.func @sizes(%a: !dh.array<?xf32>) {
  // CHECK: dh.dim %{{.*}}, 0 : !dh.array<?xf32>
  %0 = dh.dim %a, 0 : !dh.array<?xf32>
  // CHECK: dh.from_size %{{.*}} : tensor<i64>
  %1 = dh.from_size %0 : tensor<i64>
  // CHECK: dh.to_size %{{.*}} : tensor<i64>
  %2 = dh.to_size %1 : tensor<i64>
  return
}

// CHECK-LABEL: @control(
func.func @control(%ok: tensor<i1>, %i: tensor<i64>) {
  // CHECK: dh.check %{{.*}} else "ValueError", "empty" : tensor<i1>
  dh.check %ok else "ValueError", "empty" : tensor<i1>
  // CHECK: dh.check %{{.*}} else "IndexError", "index {} is out of bounds"(%{{.*}}) : tensor<i1>, tensor<i64>
  dh.check %ok else "IndexError", "index {} is out of bounds"(%i) : tensor<i1>, tensor<i64>
  // CHECK: dh.composite "identity"(%{{.*}}) : (tensor<i64>) -> tensor<i64> {
  %0 = dh.composite "identity"(%i) : (tensor<i64>) -> tensor<i64> {
  ^bb0(%j: tensor<i64>):
    // CHECK: dh.yield %{{.*}} : tensor<i64>
    dh.yield %j : tensor<i64>
  }
  return
}

// CHECK-LABEL: @signature(
// CHECK-SAME: {dh.name = "a", dh.strides = array<i64: -1, 2>}
// CHECK-SAME: {dh.random_state}
// CHECK-SAME: {dh.view}
// CHECK-SAME: {dh.tied = 0 : i64}
func.func @signature(%a: tensor<2x3xf32> {dh.name = "a", dh.strides = array<i64: -1, 2>}, %s: tensor<2xi64> {dh.random_state}) -> (tensor<2x3xf32> {dh.view}, tensor<2x3xf32> {dh.tied = 0 : i64}) {
  return %a, %a : tensor<2x3xf32>, tensor<2x3xf32>
}

// A loop of no trips may hold such a slice, once its source's size is known.
// CHECK-LABEL: func.func @too_long_for_any_start
// CHECK: dh.slice %{{.*}} [%{{.*}}] [1] [1] : tensor<0xf32> -> tensor<1xf32>
func.func @too_long_for_any_start(%x: tensor<0xf32>, %i: index) {
  %0 = dh.slice %x [%i] [1] [1] : tensor<0xf32> -> tensor<1xf32>
  return
}
