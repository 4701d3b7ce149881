// RUN: downhaul-opt %s --dh-graph-pipeline | FileCheck %s

// Python runs `u[1:3] += x` as an in-place add, then an assignment of the view to itself.
// CHECK-LABEL: @augmented_assignment(
// CHECK-NEXT: %[[OLD:.*]] = dh.slice %arg0 [1] [2] [1]
// CHECK-NEXT: %[[SUM:.*]] = dh.add %[[OLD]], %arg1
// CHECK-NEXT: %[[NEW:.*]] = dh.update_slice %arg0 [1] [2] [1] = %[[SUM]]
// CHECK-NEXT: return %[[NEW]]
func.func @augmented_assignment(%u: !dh.array<4xf32>, %x: tensor<2xf32>) {
  %part = dh.slice %u [1] [2] [1] : !dh.array<4xf32> -> !dh.array<*xf32>
  %old = dh.read %part : !dh.array<*xf32> -> tensor<*xf32>
  %sum = dh.add %old, %x : (tensor<*xf32>, tensor<2xf32>) -> tensor<*xf32>
  dh.write %sum to %part : tensor<*xf32>, !dh.array<*xf32>
  %target = dh.slice %u [1] [2] [1] : !dh.array<4xf32> -> !dh.array<*xf32>
  %same = dh.read %part : !dh.array<*xf32> -> tensor<*xf32>
  dh.write %same to %target : tensor<*xf32>, !dh.array<*xf32>
  return
}

// Each write through two views stays update(a, update(view(a), x)), which can run in place.
// CHECK-LABEL: @two_nested_writes(
// CHECK-NEXT: %[[V0:.*]] = dh.slice %arg0 [2] [4] [1]
// CHECK-NEXT: %[[U0:.*]] = dh.update_slice %[[V0]] [0] [1] [1]
// CHECK-NEXT: %[[A1:.*]] = dh.update_slice %arg0 [2] [4] [1] = %[[U0]]
// CHECK-NEXT: %[[V1:.*]] = dh.slice %[[A1]] [2] [4] [1]
// CHECK-NEXT: %[[U1:.*]] = dh.update_slice %[[V1]] [3] [1] [1]
// CHECK-NEXT: %[[A2:.*]] = dh.update_slice %[[A1]] [2] [4] [1] = %[[U1]]
// CHECK-NEXT: return %[[A2]]
func.func @two_nested_writes(%a: !dh.array<8xf32>, %x: tensor<1xf32>) {
  %v = dh.slice %a [2] [4] [1] : !dh.array<8xf32> -> !dh.array<4xf32>
  %first = dh.slice %v [0] [1] [1] : !dh.array<4xf32> -> !dh.array<1xf32>
  %last = dh.slice %v [3] [1] [1] : !dh.array<4xf32> -> !dh.array<1xf32>
  dh.write %x to %first : tensor<1xf32>, !dh.array<1xf32>
  dh.write %x to %last : tensor<1xf32>, !dh.array<1xf32>
  return
}

// CHECK-LABEL: @sizes_become_static(
// CHECK-SAME: -> tensor<4xi64>
// CHECK-NEXT: dh.iota [4] : tensor<4xi64>
// CHECK-NEXT: return
func.func @sizes_become_static(%x: tensor<3xf32>) -> tensor<?xi64> {
  %n = dh.dim %x, 0 : tensor<3xf32>
  %count = dh.from_size %n : tensor<i64>
  %one = dh.constant dense<1> : tensor<i64>
  %more = dh.add %count, %one : tensor<i64>
  %size = dh.to_size %more : tensor<i64>
  %i = dh.iota [%size] : tensor<?xi64>
  return %i : tensor<?xi64>
}

// CHECK-LABEL: @draws_stay_apart(
// CHECK: %[[A:.*]] = dh.random_bits [4] state(%arg0
// CHECK: %[[NEXT:.*]] = dh.add %arg0
// CHECK: %[[B:.*]] = dh.random_bits [4] state(%[[NEXT]]
// CHECK: dh.sub %[[A]], %[[B]]
func.func @draws_stay_apart() -> tensor<4xi64> {
  %a = dh.random_bits [4] : tensor<4xi64>
  %b = dh.random_bits [4] : tensor<4xi64>
  %difference = dh.sub %a, %b : tensor<4xi64>
  return %difference : tensor<4xi64>
}
