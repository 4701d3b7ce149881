// RUN: downhaul-opt %s --split-input-file --dh-graph-pipeline --dh-fuse --dh-plan-memory | FileCheck %s
// RUN: downhaul-opt %s --split-input-file --dh-cpu-pipeline -o /dev/null

// A row is written where the argument lies, and an input that stays the same is not copied.
// CHECK-LABEL: func.func @rows_in_place()
// CHECK-NOT: {{dhk.alloc|dhk.launch}}
// CHECK: scf.for
// CHECK-NOT: dhk.alloc
// CHECK: dhk.launch
// CHECK-NEXT: }
// CHECK-NEXT: return
func.func @rows_in_place(%a: !dh.array<1000x1000xf32>, %x: tensor<1x1000xf32>) {
  %n = arith.constant 1000 : index
  dh.for %n(%a, %x) : (!dh.array<1000x1000xf32>, tensor<1x1000xf32>) -> () {
  ^bb0(%b: !dh.array<1000x1000xf32>, %y: tensor<1x1000xf32>):
    %i = dh.trip
    %row = dh.slice %b [%i, 0] [1, 1000] [1, 1] : !dh.array<1000x1000xf32> -> !dh.array<1x1000xf32>
    dh.write %y to %row : tensor<1x1000xf32>, !dh.array<1x1000xf32>
    dh.yield
  }
  return
}

// -----

// What cannot be done in place alternates between two buffers, which are not in the arena.
// CHECK-LABEL: func.func @swapped()
// CHECK-NOT: dhk.place
// CHECK: %[[HOME:.*]] = dhk.alloc
// CHECK: scf.for
// CHECK: %[[NEXT:.*]] = dhk.alloc
// CHECK-NEXT: dhk.launch
// CHECK-NEXT: dhk.swap %[[HOME]], %[[NEXT]]
// CHECK-NEXT: dhk.free %[[NEXT]]
// CHECK-NEXT: }
// CHECK-NEXT: dhk.launch
func.func @swapped(%a: !dh.array<100x100xf32>) {
  %n = arith.constant 9 : index
  dh.for %n(%a) : (!dh.array<100x100xf32>) -> () {
  ^bb0(%b: !dh.array<100x100xf32>):
    %0 = dh.read %b : !dh.array<100x100xf32> -> tensor<100x100xf32>
    %1 = dh.transpose %0 [1, 0] : tensor<100x100xf32> -> tensor<100x100xf32>
    dh.write %1 to %b : tensor<100x100xf32>, !dh.array<100x100xf32>
    dh.yield
  }
  return
}

// -----

// An input is computed once, and keeps its place while the body's own temporaries come and go.
// CHECK-LABEL: func.func @lives_across_trips()
// CHECK: dhk.place %{{.*}} at 0
// CHECK: scf.for
// CHECK-NOT: dhk.place %{{.*}} at 0
// CHECK-NOT: dhk.swap
// CHECK: dhk.result
func.func @lives_across_trips(%x: tensor<16x16xf32>) -> tensor<16x16xf32> {
  %n = arith.constant 9 : index
  %w = dh.exp %x : tensor<16x16xf32>
  %0 = dh.for %n(%w, %x) : (tensor<16x16xf32>, tensor<16x16xf32>) -> tensor<16x16xf32> {
  ^bb0(%v: tensor<16x16xf32>, %y: tensor<16x16xf32>):
    %1 = dh.dot %v, %y : (tensor<16x16xf32>, tensor<16x16xf32>) -> tensor<16x16xf32>
    %2 = dh.dot %1, %1 : (tensor<16x16xf32>, tensor<16x16xf32>) -> tensor<16x16xf32>
    dh.yield %2 : tensor<16x16xf32>
  }
  return %0 : tensor<16x16xf32>
}

// -----

// The branch that runs gives the result its size and its memory.
// CHECK-LABEL: func.func @sizes_differ()
// CHECK: %[[SIZE:.*]] = scf.if
// CHECK: dhk.swap
// CHECK: } else {
// CHECK: dhk.swap
// CHECK: dhk.result 0 = %{{.*}} [%[[SIZE]]]
func.func @sizes_differ(%p: tensor<i1>) -> tensor<?xi64> {
  %0 = dh.if %p() : tensor<i1>, () -> tensor<?xi64> {
    %1 = dh.iota [2] : tensor<2xi64>
    dh.yield %1 : tensor<2xi64>
  } else {
    %1 = dh.iota [3] : tensor<3xi64>
    dh.yield %1 : tensor<3xi64>
  }
  return %0 : tensor<?xi64>
}

// -----

// Subtracting a multiple of one of its rows from a matrix copies only that row.
// CHECK-LABEL: func.func @repeated_read()
// CHECK: arith.constant 56 : index
// CHECK-NEXT: dhk.alloc
// CHECK-NOT: dhk.alloc
// CHECK: return
func.func @repeated_read(%a: !dh.array<100x100xf32>) {
  %0 = dh.read %a : !dh.array<100x100xf32> -> tensor<100x100xf32>
  %row = dh.slice %0 [7, 0] [1, 100] [1, 1] : tensor<100x100xf32> -> tensor<1x100xf32>
  %1 = dh.broadcast %row to [50, 100] : tensor<1x100xf32> -> tensor<50x100xf32>
  %top = dh.slice %a [0, 0] [50, 100] [1, 1] : !dh.array<100x100xf32> -> !dh.array<50x100xf32>
  %2 = dh.read %top : !dh.array<50x100xf32> -> tensor<50x100xf32>
  %3 = dh.sub %2, %1 : tensor<50x100xf32>
  dh.write %3 to %top : tensor<50x100xf32>, !dh.array<50x100xf32>
  return
}

// -----

// A loop's home keeps its memory, though a branch gives its contents to a result of another size.
// CHECK-LABEL: func.func @home_is_kept()
// CHECK: %[[HOME:.*]] = dhk.alloc
// CHECK: scf.if
// CHECK-NOT: dhk.swap {{.*}}%[[HOME]]
// CHECK: } else {
func.func @home_is_kept(%p: tensor<i1>, %x: tensor<?xi64>) -> tensor<?xi64> {
  %n = arith.constant 9 : index
  %0 = dh.for %n(%p, %x) : (tensor<i1>, tensor<?xi64>) -> tensor<?xi64> {
  ^bb0(%q: tensor<i1>, %y: tensor<?xi64>):
    %1 = dh.if %q(%y) : tensor<i1>, (tensor<?xi64>) -> tensor<?xi64> {
    ^bb0(%z: tensor<?xi64>):
      dh.yield %z : tensor<?xi64>
    } else {
    ^bb0(%z: tensor<?xi64>):
      %2 = dh.iota [3] : tensor<3xi64>
      dh.yield %2 : tensor<3xi64>
    }
    %3 = dh.neg %1 : tensor<?xi64>
    dh.yield %3 : tensor<?xi64>
  }
  return %0 : tensor<?xi64>
}
