// RUN: downhaul-opt %s --dh-cse | FileCheck %s

!F = tensor<4xf32>
!I = tensor<4xi64>
!B = tensor<4xi1>
!A = !dh.array<4xf32>
!Half = !dh.array<2xf32>

// CHECK-LABEL: @chains(
// CHECK-NEXT: dh.add
// CHECK-NEXT: %[[E:.*]] = dh.exp
// CHECK-NEXT: return %[[E]], %[[E]]
func.func @chains(%x: !F, %y: !F) -> (!F, !F) {
  %0 = dh.add %x, %y : !F
  %1 = dh.add %y, %x : !F
  %2 = dh.exp %0 : !F
  %3 = dh.exp %1 : !F
  return %2, %3 : !F, !F
}

// CHECK-LABEL: @sometimes_commutative(
// CHECK: return %0, %0, %1, %1 :
func.func @sometimes_commutative(%i: !I, %j: !I) -> (!I, !I, !B, !B) {
  %0 = dh.max %i, %j : !I
  %1 = dh.max %j, %i : !I
  %2 = dh.compare eq, %i, %j : (!I, !I) -> !B
  %3 = dh.compare eq, %j, %i : (!I, !I) -> !B
  return %0, %1, %2, %3 : !I, !I, !B, !B
}

// CHECK-LABEL: @order_and_attributes_matter(
// CHECK: return %0, %1, %2, %3, %4, %5, %6 :
func.func @order_and_attributes_matter(%x: !F, %y: !F) -> (!F, !F, !F, !F, !B, !B, !B) {
  %0 = dh.sub %x, %y : !F
  %1 = dh.sub %y, %x : !F
  %2 = dh.max %x, %y : !F
  %3 = dh.max %y, %x : !F
  %4 = dh.compare lt, %x, %y : (!F, !F) -> !B
  %5 = dh.compare lt, %y, %x : (!F, !F) -> !B
  %6 = dh.compare le, %x, %y : (!F, !F) -> !B
  return %0, %1, %2, %3, %4, %5, %6 : !F, !F, !F, !F, !B, !B, !B
}

// CHECK-LABEL: @constants(
// CHECK: return %0, %1, %2, %3, %4, %4 :
func.func @constants()
    -> (tensor<i64>, tensor<f64>, tensor<i1>, tensor<f64>, tensor<f64>, tensor<f64>) {
  %0 = dh.constant dense<1> : tensor<i64>
  %1 = dh.constant dense<1.0> : tensor<f64>
  %2 = dh.constant dense<true> : tensor<i1>
  %3 = dh.constant dense<0.0> : tensor<f64>
  %4 = dh.constant dense<-0.0> : tensor<f64>
  %5 = dh.constant dense<-0.0> : tensor<f64>
  return %0, %1, %2, %3, %4, %5
      : tensor<i64>, tensor<f64>, tensor<i1>, tensor<f64>, tensor<f64>, tensor<f64>
}

// CHECK-LABEL: @never_merged(
// CHECK: return %0, %1, %2, %3, %4, %5 :
func.func @never_merged(%x: !F) -> (!A, !A, !F, !F, !I, !I) {
  %0 = dh.alloc %x : !F -> !A
  %1 = dh.alloc %x : !F -> !A
  %2 = dh.empty f32 [4] : !F
  %3 = dh.empty f32 [4] : !F
  %4 = dh.random_bits [4] : !I
  %5 = dh.random_bits [4] : !I
  return %0, %1, %2, %3, %4, %5 : !A, !A, !F, !F, !I, !I
}

// CHECK-LABEL: @draws_of_one_state(
// CHECK: return %0, %0, %1 :
func.func @draws_of_one_state(%s: tensor<2xi64>, %t: tensor<2xi64>) -> (!I, !I, !I) {
  %0 = dh.random_bits [4] state(%s : tensor<2xi64>) : !I
  %1 = dh.random_bits [4] state(%s : tensor<2xi64>) : !I
  %2 = dh.random_bits [4] state(%t : tensor<2xi64>) : !I
  return %0, %1, %2 : !I, !I, !I
}

// Writes to other storage, draws and checks do not separate reads.
// CHECK-LABEL: @reads_merge(
// CHECK: return %0, %0 :
func.func @reads_merge(%a: !A, %b: !A, %x: !F, %ok: tensor<i1>) -> (!F, !F) {
  %0 = dh.read %a : !A -> !F
  %local = dh.alloc %0 : !F -> !A
  dh.write %x to %b : !F, !A
  dh.write %x to %local : !F, !A
  %bits = dh.random_bits [4] : !I
  dh.check %ok else "ValueError", "no" : tensor<i1>
  %1 = dh.read %a : !A -> !F
  return %0, %1 : !F, !F
}

// CHECK-LABEL: @write_to_alias(
// CHECK: %[[BEFORE:.*]] = dh.read
// CHECK: dh.write
// CHECK-NEXT: %[[AFTER:.*]] = dh.read
// CHECK-NEXT: return %[[BEFORE]], %[[AFTER]], %[[AFTER]] :
func.func @write_to_alias(%a: !A, %x: tensor<2xf32>) -> (!F, !F, !F) {
  %reversed = dh.slice %a [3] [4] [-1] : !A -> !A
  %0 = dh.read %reversed : !A -> !F
  %square = dh.reshape %a to [2, 2] : !A -> !dh.array<2x2xf32>
  %diagonal = dh.diagonal %square : !dh.array<2x2xf32> -> !Half
  dh.write %x to %diagonal : tensor<2xf32>, !Half
  %again = dh.slice %a [3] [4] [-1] : !A -> !A
  %1 = dh.read %again : !A -> !F
  %2 = dh.read %reversed : !A -> !F
  return %0, %1, %2 : !F, !F, !F
}

// CHECK-LABEL: @write_in_region(
// CHECK: %[[A0:.*]] = dh.read %arg0
// CHECK: %[[B:.*]] = dh.read %arg1
// CHECK: dh.yield
// CHECK: %[[A1:.*]] = dh.read %arg0
// CHECK-NEXT: return %[[A0]], %[[A1]], %[[B]], %[[B]] :
func.func @write_in_region(%a: !A, %b: !A, %x: !F) -> (!F, !F, !F, !F) {
  %a0 = dh.read %a : !A -> !F
  %b0 = dh.read %b : !A -> !F
  dh.composite "fill"(%a, %x) : (!A, !F) -> () {
  ^bb0(%c: !A, %y: !F):
    dh.write %y to %c : !F, !A
    dh.yield
  }
  %a1 = dh.read %a : !A -> !F
  %b1 = dh.read %b : !A -> !F
  return %a0, %a1, %b0, %b1 : !F, !F, !F, !F
}

// CHECK-LABEL: @region_arguments_may_alias(
// CHECK: %[[BEFORE:.*]] = dh.read
// CHECK: %[[AFTER:.*]] = dh.read
// CHECK: dh.yield %[[BEFORE]], %[[AFTER]]
func.func @region_arguments_may_alias(%a: !A, %x: !F) -> (!F, !F) {
  %r:2 = dh.composite "f"(%a, %a, %x) : (!A, !A, !F) -> (!F, !F) {
  ^bb0(%p: !A, %q: !A, %y: !F):
    %0 = dh.read %p : !A -> !F
    dh.write %y to %q : !F, !A
    %1 = dh.read %p : !A -> !F
    dh.yield %0, %1 : !F, !F
  }
  return %r#0, %r#1 : !F, !F
}

func.func private @unknown(!A)

// CHECK-LABEL: @foreign_ops(
// CHECK-COUNT-4: dh.read
func.func @foreign_ops(%a: !A, %b: !A, %c: i1, %x: !F) -> (!F, !F, !F, !F) {
  %0 = dh.read %a : !A -> !F
  call @unknown(%a) : (!A) -> ()
  %1 = dh.read %a : !A -> !F
  scf.if %c {
    dh.write %x to %a : !F, !A
  }
  %2 = dh.read %a : !A -> !F
  %either = arith.select %c, %a, %b : !A
  dh.write %x to %either : !F, !A
  %3 = dh.read %a : !A -> !F
  return %0, %1, %2, %3 : !F, !F, !F, !F
}

// CHECK-LABEL: @composites(
// CHECK: return %0, %0, %1 :
func.func @composites(%x: !F, %y: !F) -> (!F, !F, !F) {
  %0 = dh.composite "f"(%x, %y) : (!F, !F) -> !F {
  ^bb0(%p: !F, %q: !F):
    %r = dh.sub %p, %q : !F
    dh.yield %r : !F
  }
  %1 = dh.composite "f"(%x, %y) : (!F, !F) -> !F {
  ^bb0(%p: !F, %q: !F):
    %r = dh.sub %p, %q : !F
    dh.yield %r : !F
  }
  %2 = dh.composite "f"(%x, %y) : (!F, !F) -> !F {
  ^bb0(%p: !F, %q: !F):
    %r = dh.sub %q, %p : !F
    dh.yield %r : !F
  }
  return %0, %1, %2 : !F, !F, !F
}

// CHECK-LABEL: @checks(
// CHECK-NEXT: dh.check %arg0 else "ValueError", "first"
// CHECK-NEXT: dh.check %arg1 else "ValueError", "first"
// CHECK-NEXT: return
func.func @checks(%ok: tensor<i1>, %other: tensor<i1>) {
  dh.check %ok else "ValueError", "first" : tensor<i1>
  dh.check %other else "ValueError", "first" : tensor<i1>
  dh.check %ok else "ValueError", "first" : tensor<i1>
  return
}

// An unused draw stays, since later ones depend on it.
// CHECK-LABEL: @dead_ops(
// CHECK-NEXT: dh.random_bits
// CHECK-NEXT: return
func.func @dead_ops(%a: !A) {
  %0 = dh.read %a : !A -> !F
  %1 = dh.empty f32 [4] : !F
  %2 = dh.add %0, %1 : !F
  %3 = dh.alloc %2 : !F -> !A
  %4 = dh.random_bits [4] : !I
  return
}
