// RUN: downhaul-opt %s --dh-functionalize | FileCheck %s --implicit-check-not=dh.array
// RUN: downhaul-opt %s --dh-functionalize=remove=mutations | FileCheck %s --check-prefix=NO-WRITE
// RUN: downhaul-opt %s --dh-functionalize > %t.once
// RUN: downhaul-opt %t.once --dh-functionalize | diff %t.once -

// NO-WRITE-NOT: dh.write

// a[1:] = a[:-1] reads its source from the old version.
// CHECK-LABEL: @shift(
// CHECK-SAME: %[[A:.*]]: tensor<6xf32> {dh.name = "a"}) -> (tensor<6xf32> {dh.tied = 0 : i64})
// CHECK-NEXT: %[[HEAD:.*]] = dh.slice %[[A]] [0] [5] [1]
// CHECK-NEXT: %[[NEW:.*]] = dh.update_slice %[[A]] [1] [5] [1] = %[[HEAD]]
// CHECK-NEXT: return %[[NEW]]
func.func @shift(%a: !dh.array<6xf32> {dh.name = "a"}) {
  %tail = dh.slice %a [1] [5] [1] : !dh.array<6xf32> -> !dh.array<5xf32>
  %head = dh.slice %a [0] [5] [1] : !dh.array<6xf32> -> !dh.array<5xf32>
  %v = dh.read %head : !dh.array<5xf32> -> tensor<5xf32>
  dh.write %v to %tail : tensor<5xf32>, !dh.array<5xf32>
  return
}

// CHECK-LABEL: @earlier_view_sees_write(
// CHECK-SAME: %[[A:.*]]: tensor<3x3xf32>, %[[X:.*]]: tensor<1x1xf32>)
// CHECK-NEXT: %[[BEFORE:.*]] = dh.transpose %[[A]]
// CHECK-NEXT: %[[NEW:.*]] = dh.update_slice %[[A]] [0, 0] [1, 1] [1, 1] = %[[X]]
// CHECK-NEXT: %[[AFTER:.*]] = dh.transpose %[[NEW]]
// CHECK-NEXT: return %[[BEFORE]], %[[AFTER]], %[[NEW]]
func.func @earlier_view_sees_write(%a: !dh.array<3x3xf32>, %x: tensor<1x1xf32>)
    -> (tensor<3x3xf32>, tensor<3x3xf32>) {
  %t = dh.transpose %a [1, 0] : !dh.array<3x3xf32> -> !dh.array<3x3xf32>
  %before = dh.read %t : !dh.array<3x3xf32> -> tensor<3x3xf32>
  %corner = dh.slice %a [0, 0] [1, 1] [1, 1] : !dh.array<3x3xf32> -> !dh.array<1x1xf32>
  dh.write %x to %corner : tensor<1x1xf32>, !dh.array<1x1xf32>
  %after = dh.read %t : !dh.array<3x3xf32> -> tensor<3x3xf32>
  return %before, %after : tensor<3x3xf32>, tensor<3x3xf32>
}

// CHECK-LABEL: @every_view(
// CHECK-SAME: %[[A:.*]]: tensor<60xf32>, %[[X:.*]]: tensor<2x3xf32>)
// CHECK-NEXT: %[[V1:.*]] = dh.strided %[[A]] offset 1 sizes [24] strides [2]
// CHECK-NEXT: %[[V2:.*]] = dh.reshape %[[V1]] to [3, 4, 2]
// CHECK-NEXT: %[[V3:.*]] = dh.transpose %[[V2]] [2, 0, 1]
// CHECK-NEXT: %[[V4:.*]] = dh.slice %[[V3]] [0, 0, 3] [2, 3, 3] [1, 1, -1]
// CHECK-NEXT: %[[U4:.*]] = dh.update_diagonal %[[V4]] = %[[X]]
// CHECK-NEXT: %[[U3:.*]] = dh.update_slice %[[V3]] [0, 0, 3] [2, 3, 3] [1, 1, -1] = %[[U4]]
// CHECK-NEXT: %[[U2:.*]] = dh.transpose %[[U3]] [1, 2, 0]
// CHECK-NEXT: %[[U1:.*]] = dh.reshape %[[U2]] to [24]
// CHECK-NEXT: %[[U0:.*]] = dh.update_strided %[[A]] offset 1 sizes [24] strides [2] = %[[U1]]
// CHECK-NEXT: return %[[U0]]
func.func @every_view(%a: !dh.array<60xf32>, %x: tensor<2x3xf32>) {
  %1 = dh.strided %a offset 1 sizes [24] strides [2] : !dh.array<60xf32> -> !dh.array<24xf32>
  %2 = dh.reshape %1 to [3, 4, 2] : !dh.array<24xf32> -> !dh.array<3x4x2xf32>
  %3 = dh.transpose %2 [2, 0, 1] : !dh.array<3x4x2xf32> -> !dh.array<2x3x4xf32>
  %4 = dh.slice %3 [0, 0, 3] [2, 3, 3] [1, 1, -1] : !dh.array<2x3x4xf32> -> !dh.array<2x3x3xf32>
  %5 = dh.diagonal %4 : !dh.array<2x3x3xf32> -> !dh.array<2x3xf32>
  dh.write %x to %5 : tensor<2x3xf32>, !dh.array<2x3xf32>
  return
}

// CHECK-LABEL: @dynamic_sizes(
// CHECK-SAME: %[[A:.*]]: tensor<?x4xf32>, %[[X:.*]]: tensor<?xf32>, %[[I:.*]]: index)
// CHECK-NEXT: %[[N:.*]] = dh.dim %[[A]], 0
// CHECK: %[[FLAT:.*]] = dh.reshape %[[A]] to [%{{.*}}]
// CHECK-NEXT: %[[U:.*]] = dh.update_slice %[[FLAT]] [%[[I]]] [%[[N]]] [1] = %[[X]]
// CHECK-NEXT: %[[ROWS:.*]] = dh.dim %[[A]], 0
// CHECK-NEXT: %[[NEW:.*]] = dh.reshape %[[U]] to [%[[ROWS]], 4]
// CHECK-NEXT: return %[[NEW]]
func.func @dynamic_sizes(%a: !dh.array<?x4xf32>, %x: tensor<?xf32>, %i: index) {
  %n = dh.dim %a, 0 : !dh.array<?x4xf32>
  %four = arith.constant 4 : index
  %count = arith.muli %n, %four : index
  %flat = dh.reshape %a to [%count] : !dh.array<?x4xf32> -> !dh.array<?xf32>
  %part = dh.slice %flat [%i] [%n] [1] : !dh.array<?xf32> -> !dh.array<?xf32>
  dh.write %x to %part : tensor<?xf32>, !dh.array<?xf32>
  return
}

// Two arrays made from one tensor are separate, and neither is tied to anything.
// CHECK-LABEL: @local_arrays(
// CHECK-SAME: %[[Z:.*]]: tensor<3xf32>, %[[X:.*]]: tensor<3xf32>) -> (tensor<3xf32>, tensor<3xf32>) {
// CHECK-NEXT: return %[[X]], %[[Z]]
func.func @local_arrays(%zeros: tensor<3xf32>, %x: tensor<3xf32>)
    -> (!dh.array<3xf32>, !dh.array<3xf32>) {
  %a = dh.alloc %zeros : tensor<3xf32> -> !dh.array<3xf32>
  %b = dh.alloc %zeros : tensor<3xf32> -> !dh.array<3xf32>
  dh.write %x to %a : tensor<3xf32>, !dh.array<3xf32>
  return %a, %b : !dh.array<3xf32>, !dh.array<3xf32>
}

// CHECK-LABEL: @only_written_arguments_are_tied(
// CHECK-SAME: -> (tensor<2x3xf32> {dh.name = "r"}, tensor<3xf32> {dh.tied = 1 : i64})
func.func @only_written_arguments_are_tied(%a: !dh.array<3xf32>, %b: !dh.array<3xf32>)
    -> (tensor<2x3xf32> {dh.name = "r"}) {
  %v = dh.read %a : !dh.array<3xf32> -> tensor<3xf32>
  dh.write %v to %b : tensor<3xf32>, !dh.array<3xf32>
  %wide = dh.broadcast %b to [2, 3] : !dh.array<3xf32> -> !dh.array<2x3xf32>
  %r = dh.read %wide : !dh.array<2x3xf32> -> tensor<2x3xf32>
  return %r : tensor<2x3xf32>
}

// CHECK-LABEL: @types_are_kept(
// CHECK-NEXT: %[[X:.*]] = dh.convert %{{.*}} to f32 : tensor<?xf32> -> tensor<1xf32>
// CHECK-NEXT: return %[[X]], %[[X]]
func.func @types_are_kept(%a: !dh.array<1xf32>, %x: tensor<?xf32>) -> tensor<1xf32> {
  dh.write %x to %a : tensor<?xf32>, !dh.array<1xf32>
  %v = dh.read %a : !dh.array<1xf32> -> tensor<1xf32>
  return %v : tensor<1xf32>
}

// CHECK-LABEL: @draws(
// CHECK-SAME: %[[S0:.*]]: tensor<2xi64> {dh.random_state})
// CHECK-SAME: -> (tensor<4xi64>, tensor<4xi64>, tensor<2xi64> {dh.tied = 0 : i64})
// CHECK: %[[A:.*]] = dh.random_bits [4] state(%[[S0]] :
// CHECK: %[[STEP:.*]] = dh.iota [2]
// CHECK: %[[S1:.*]] = dh.add %[[S0]], %[[STEP]]
// CHECK: %[[B:.*]] = dh.random_bits [4] state(%[[S1]] :
// CHECK: %[[S2:.*]] = dh.add %[[S1]],
// CHECK: return %[[A]], %[[B]], %[[S2]]
func.func @draws() -> (tensor<4xi64>, tensor<4xi64>) {
  %a = dh.random_bits [4] : tensor<4xi64>
  %b = dh.random_bits [4] : tensor<4xi64>
  return %a, %b : tensor<4xi64>, tensor<4xi64>
}

// CHECK-LABEL: @region_writes_and_draws(
// CHECK-SAME: %[[A:.*]]: tensor<4xi64>, %[[B:.*]]: tensor<2xi64>, %[[S:.*]]: tensor<2xi64> {dh.random_state})
// CHECK-NEXT: %[[HALF:.*]] = dh.slice %[[A]] [2] [2] [1]
// CHECK-NEXT: %[[R:.*]]:3 = dh.composite "outer"(%[[B]], %[[HALF]], %[[S]])
// CHECK-NEXT: ^bb0(%[[Y:.*]]: tensor<2xi64>, %[[X:.*]]: tensor<2xi64>, %[[T:.*]]: tensor<2xi64>):
// CHECK-NEXT:   %[[Q:.*]]:2 = dh.composite "inner"(%[[X]], %[[T]])
// CHECK:          %[[BITS:.*]] = dh.random_bits [2] state(
// CHECK:          %[[NEXT:.*]] = dh.add
// CHECK-NEXT:     dh.yield %[[BITS]], %[[NEXT]] :
// CHECK:        dh.yield %[[Y]], %[[Q]]#0, %[[Q]]#1 :
// CHECK: %[[NEW:.*]] = dh.update_slice %[[A]] [2] [2] [1] = %[[R]]#1
// CHECK-NEXT: return %[[R]]#0, %[[NEW]], %[[R]]#2
func.func @region_writes_and_draws(%a: !dh.array<4xi64>, %b: !dh.array<2xi64>) -> tensor<2xi64> {
  %half = dh.slice %a [2] [2] [1] : !dh.array<4xi64> -> !dh.array<2xi64>
  %r = dh.composite "outer"(%half, %b) : (!dh.array<2xi64>, !dh.array<2xi64>) -> tensor<2xi64> {
  ^bb0(%x: !dh.array<2xi64>, %y: !dh.array<2xi64>):
    dh.composite "inner"(%x) : (!dh.array<2xi64>) -> () {
    ^bb0(%z: !dh.array<2xi64>):
      %bits = dh.random_bits [2] : tensor<2xi64>
      dh.write %bits to %z : tensor<2xi64>, !dh.array<2xi64>
      dh.yield
    }
    %v = dh.read %y : !dh.array<2xi64> -> tensor<2xi64>
    dh.yield %v : tensor<2xi64>
  }
  return %r : tensor<2xi64>
}

// Inside, the read of one alias sees the write to the other.
// CHECK-LABEL: @region_with_aliases(
// CHECK-SAME: %[[A:.*]]: tensor<4xf32>, %[[V:.*]]: tensor<3xf32>, %[[I:.*]]: index)
// CHECK-NEXT: %[[R:.*]]:2 = dh.composite "f"(%[[I]], %[[V]], %[[A]])
// CHECK-NEXT: ^bb0(%[[J:.*]]: index, %[[W:.*]]: tensor<3xf32>, %[[BASE:.*]]: tensor<4xf32>):
// CHECK-NEXT:   %[[NEW:.*]] = dh.update_slice %[[BASE]] [0] [3] [1] = %[[W]]
// CHECK-NEXT:   %[[Y:.*]] = dh.slice %[[NEW]] [%[[J]]] [3] [1]
// CHECK-NEXT:   dh.yield %[[Y]], %[[NEW]]
// CHECK: return %[[R]]#0, %[[R]]#1
func.func @region_with_aliases(%a: !dh.array<4xf32>, %v: tensor<3xf32>, %i: index) -> tensor<3xf32> {
  %0 = dh.slice %a [0] [3] [1] : !dh.array<4xf32> -> !dh.array<3xf32>
  %1 = dh.slice %a [%i] [3] [1] : !dh.array<4xf32> -> !dh.array<3xf32>
  %r = dh.composite "f"(%0, %v, %1)
      : (!dh.array<3xf32>, tensor<3xf32>, !dh.array<3xf32>) -> tensor<3xf32> {
  ^bb0(%x: !dh.array<3xf32>, %w: tensor<3xf32>, %y: !dh.array<3xf32>):
    dh.write %w to %x : tensor<3xf32>, !dh.array<3xf32>
    %seen = dh.read %y : !dh.array<3xf32> -> tensor<3xf32>
    dh.yield %seen : tensor<3xf32>
  }
  return %r : tensor<3xf32>
}

// CHECK-LABEL: @region_with_one_array_twice(
// CHECK: ^bb0(%[[W:.*]]: tensor<3xf32>, %{{.*}}: tensor<3xf32>):
// CHECK-NEXT: dh.yield %[[W]], %[[W]]
func.func @region_with_one_array_twice(%a: !dh.array<3xf32>, %v: tensor<3xf32>) -> tensor<3xf32> {
  %r = dh.composite "f"(%a, %a, %v)
      : (!dh.array<3xf32>, !dh.array<3xf32>, tensor<3xf32>) -> tensor<3xf32> {
  ^bb0(%x: !dh.array<3xf32>, %y: !dh.array<3xf32>, %w: tensor<3xf32>):
    dh.write %w to %x : tensor<3xf32>, !dh.array<3xf32>
    %seen = dh.read %y : !dh.array<3xf32> -> tensor<3xf32>
    dh.yield %seen : tensor<3xf32>
  }
  return %r : tensor<3xf32>
}

// CHECK-LABEL: @already_pure(
// CHECK-SAME: %[[X:.*]]: tensor<2x3xf32>) -> tensor<3x2xf32> {
// CHECK-NEXT: %[[T:.*]] = dh.transpose %[[X]]
// CHECK-NEXT: return %[[T]]
func.func @already_pure(%x: tensor<2x3xf32>) -> tensor<3x2xf32> {
  %t = dh.transpose %x [1, 0] : tensor<2x3xf32> -> tensor<3x2xf32>
  return %t : tensor<3x2xf32>
}
