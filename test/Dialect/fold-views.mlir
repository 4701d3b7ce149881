// RUN: downhaul-opt %s --canonicalize | FileCheck %s

!V = tensor<4xf32>
!H = tensor<2xf32>
!D = tensor<?x?xf32>
!A = !dh.array<4xf32>

// CHECK-LABEL: @identity_views(
// CHECK-NEXT: return %arg0
func.func @identity_views(%x: !D) -> !D {
  %m = dh.dim %x, 0 : !D
  %n = dh.dim %x, 1 : !D
  %0 = dh.broadcast %x to [%m, %n] : !D -> !D
  %1 = dh.reshape %0 to [%m, %n] : !D -> !D
  %2 = dh.transpose %1 [0, 1] : !D -> !D
  %3 = dh.slice %2 [0, 0] [%m, %n] [1, 1] : !D -> !D
  %4 = dh.concat %3 axis 0 : (!D) -> !D
  return %4 : !D
}

// CHECK-LABEL: @same_type_other_elements(
// CHECK: dh.reshape
// CHECK-NEXT: dh.transpose
// CHECK-NEXT: dh.slice
// CHECK-NEXT: dh.slice
// CHECK-NEXT: dh.broadcast
func.func @same_type_other_elements(%x: !D, %v: !V, %a: !A) -> (!D, !V, !A) {
  %m = dh.dim %x, 0 : !D
  %n = dh.dim %x, 1 : !D
  %0 = dh.reshape %x to [%n, %m] : !D -> !D
  %1 = dh.transpose %0 [1, 0] : !D -> !D
  %2 = dh.slice %1 [0, 0] [%m, %m] [1, 1] : !D -> !D
  %reversed = dh.slice %v [3] [4] [-1] : !V -> !V
  %read_only = dh.broadcast %a to [4] : !A -> !A
  return %2, %reversed, %read_only : !D, !V, !A
}

// CHECK-LABEL: @composed_views(
// CHECK-NEXT: %[[T:.*]] = dh.transpose %arg0 [1, 0, 2]
// CHECK-NEXT: %[[R:.*]] = dh.reshape %[[T]] to [24, 1]
// CHECK-NEXT: dh.broadcast %[[R]] to [2, 24, 5]
// CHECK-NEXT: return
func.func @composed_views(%x: tensor<2x3x4xf32>) -> tensor<2x24x5xf32> {
  %0 = dh.transpose %x [1, 2, 0] : tensor<2x3x4xf32> -> tensor<3x4x2xf32>
  %1 = dh.transpose %0 [0, 2, 1] : tensor<3x4x2xf32> -> tensor<3x2x4xf32>
  %2 = dh.reshape %1 to [6, 4] : tensor<3x2x4xf32> -> tensor<6x4xf32>
  %3 = dh.reshape %2 to [24, 1] : tensor<6x4xf32> -> tensor<24x1xf32>
  %4 = dh.broadcast %3 to [1, 24, 1] : tensor<24x1xf32> -> tensor<1x24x1xf32>
  %5 = dh.broadcast %4 to [2, 24, 5] : tensor<1x24x1xf32> -> tensor<2x24x5xf32>
  return %5 : tensor<2x24x5xf32>
}

// A dynamic axis cannot be stretched directly.
// CHECK-LABEL: @broadcast_through_unit_axis(
// CHECK-COUNT-2: dh.broadcast
func.func @broadcast_through_unit_axis(%x: tensor<?xf32>) -> !V {
  %0 = dh.broadcast %x to [1] : tensor<?xf32> -> tensor<1xf32>
  %1 = dh.broadcast %0 to [4] : tensor<1xf32> -> !V
  return %1 : !V
}

// CHECK-LABEL: @updates(
// CHECK-NEXT: %[[U:.*]] = dh.update_slice %arg0 [%arg3] [2] [1] = %arg2
// CHECK-NEXT: return %arg1, %arg0, %arg2, %[[U]], %arg0 :
func.func @updates(%a: !V, %b: !V, %v: !H, %i: index, %none: tensor<0xf32>)
    -> (!V, !V, !H, !V, !V) {
  %whole = dh.update_slice %a [0] [4] [1] = %b : !V, !V -> !V
  %part = dh.slice %a [%i] [2] [1] : !V -> !H
  %unchanged = dh.update_slice %a [%i] [2] [1] = %part : !V, !H -> !V
  %updated = dh.update_slice %a [%i] [2] [1] = %v : !V, !H -> !V
  %read_back = dh.slice %updated [%i] [2] [1] : !V -> !H
  %twice = dh.update_slice %updated [%i] [2] [1] = %v : !V, !H -> !V
  %nothing = dh.update_slice %a [0] [0] [1] = %none : !V, tensor<0xf32> -> !V
  return %whole, %unchanged, %read_back, %twice, %nothing : !V, !V, !H, !V, !V
}

// CHECK-LABEL: @updates_that_differ(
// CHECK: return %0, %2, %3, %4 :
func.func @updates_that_differ(%a: !V, %b: !V, %i: index, %j: index) -> (!V, !V, !V, !H) {
  %reversed = dh.update_slice %a [3] [4] [-1] = %b : !V, !V -> !V
  %part = dh.slice %a [%i] [2] [1] : !V -> !H
  %moved = dh.update_slice %a [%j] [2] [1] = %part : !V, !H -> !V
  %copied = dh.update_slice %b [%i] [2] [1] = %part : !V, !H -> !V
  %stepped = dh.slice %moved [%j] [2] [2] : !V -> !H
  return %reversed, %moved, %copied, %stepped : !V, !V, !V, !H
}

// CHECK-LABEL: @constant_operands(
// CHECK-NEXT: dh.empty f32 [2, %arg0]
// CHECK-NEXT: dh.slice %{{.*}} [%arg0, 2] [2, 2] [1, 1]
// CHECK-NEXT: dh.random_bits [2] state(%arg1
func.func @constant_operands(%n: index, %s: tensor<2xi64>) -> (!D, tensor<?xi64>) {
  %literal = dh.constant dense<2> : tensor<i64>
  %two = dh.to_size %literal : tensor<i64>
  %0 = dh.empty f32 [%two, %n] : !D
  %rows = dh.dim %0, 0 : !D
  %1 = dh.slice %0 [%n, %two] [%rows, %two] [1, 1] : !D -> !D
  %2 = dh.random_bits [%two] state(%s : tensor<2xi64>) : tensor<?xi64>
  return %1, %2 : !D, tensor<?xi64>
}

// A check ahead of these must get to report them at run time.
// CHECK-LABEL: @bad_constant_operands(
// CHECK: dh.slice %arg0 [%c7] [2] [1]
// CHECK: dh.iota [%c-1]
func.func @bad_constant_operands(%x: !V) -> (!H, tensor<?xi64>) {
  %seven = arith.constant 7 : index
  %negative = arith.constant -1 : index
  %0 = dh.slice %x [%seven] [2] [1] : !V -> !H
  %1 = dh.iota [%negative] : tensor<?xi64>
  return %0, %1 : !H, tensor<?xi64>
}

// CHECK-LABEL: @sizes(
// CHECK-NEXT: return %arg1, %arg2
func.func @sizes(%m: index, %n: index, %i: tensor<i64>) -> (index, tensor<i64>) {
  %0 = dh.empty f32 [%m, 3, %n] : tensor<?x3x?xf32>
  %1 = dh.dim %0, 2 : tensor<?x3x?xf32>
  %2 = dh.from_size %1 : tensor<i64>
  %3 = dh.to_size %2 : tensor<i64>
  %4 = dh.to_size %i : tensor<i64>
  %5 = dh.from_size %4 : tensor<i64>
  return %3, %5 : index, tensor<i64>
}
