// RUN: downhaul-opt %s --split-input-file --verify-diagnostics | downhaul-opt --split-input-file | FileCheck %s

// CHECK-LABEL: func.func @roundtrip
// CHECK: dh.if %{{.*}}(%{{.*}}) : tensor<i1>, (tensor<4xf32>) -> tensor<4xf32> {
// CHECK: } else {
// CHECK: dh.for %{{.*}}(%{{.*}}, %{{.*}}) : (index, tensor<4xf32>) -> tensor<4xf32> {
// CHECK: dh.trip
// CHECK: dh.while(%{{.*}}) : (tensor<i1>) -> tensor<i1> {
func.func @roundtrip(%p: tensor<i1>, %x: tensor<4xf32>) {
  %0 = dh.if %p(%x) : tensor<i1>, (tensor<4xf32>) -> tensor<4xf32> {
  ^bb0(%a: tensor<4xf32>):
    dh.yield %a : tensor<4xf32>
  } else {
  ^bb0(%a: tensor<4xf32>):
    dh.yield %a : tensor<4xf32>
  }
  %n = arith.constant 3 : index
  %1 = dh.for %n(%n, %0) : (index, tensor<4xf32>) -> tensor<4xf32> {
  ^bb0(%m: index, %a: tensor<4xf32>):
    %i = dh.trip
    dh.yield %a : tensor<4xf32>
  }
  %2 = dh.while(%p) : (tensor<i1>) -> tensor<i1> {
  ^bb0(%q: tensor<i1>):
    dh.yield %q : tensor<i1>
  }
  return
}

// -----

func.func @vector_condition(%p: tensor<2xi1>) {
  // expected-error @+1 {{needs a condition of rank 0}}
  dh.if %p() : tensor<2xi1>, () -> () { dh.yield } else { dh.yield }
  return
}

// -----

func.func @no_condition() {
  // expected-error @+1 {{must carry a bool of rank 0 first}}
  dh.while() : () -> () { dh.yield }
  return
}

// -----

func.func @carry_changes(%n: index, %x: tensor<4xf32>) {
  // expected-error @+1 {{carries ('tensor<4xf32>') in, but ('tensor<2xi64>') out}}
  %0 = dh.for %n(%x) : (tensor<4xf32>) -> tensor<2xi64> {
  ^bb0(%a: tensor<4xf32>):
    %i = dh.iota [2] : tensor<2xi64>
    dh.yield %i : tensor<2xi64>
  }
  return
}

// -----

func.func @too_few_inputs(%n: index) {
  // expected-error @+1 {{carries () in, but ('tensor<2xi64>') out}}
  %0 = dh.for %n() : () -> tensor<2xi64> {
    %i = dh.iota [2] : tensor<2xi64>
    dh.yield %i : tensor<2xi64>
  }
  return
}

// -----

func.func @trip_outside() {
  // expected-error @+1 {{expects parent op 'dh.for'}}
  %0 = dh.trip
  return
}
