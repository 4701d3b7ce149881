// RUN: downhaul-opt %s --split-input-file --verify-diagnostics --dh-infer-shapes --dh-functionalize --dh-cse | FileCheck %s

// A loop's result has the type of what it carries in, since there may be no trips.
// CHECK-LABEL: func.func @carried_types
// CHECK-SAME: -> (tensor<?xi64>, tensor<4xi64>)
func.func @carried_types(%n: index, %x: tensor<?xi64>, %y: tensor<4xi64>) -> (tensor<*xi64>, tensor<*xi64>) {
  %0:2 = dh.for %n(%x, %y) : (tensor<?xi64>, tensor<4xi64>) -> (tensor<*xi64>, tensor<*xi64>) {
  ^bb0(%a: tensor<*xi64>, %b: tensor<*xi64>):
    dh.yield %b, %a : tensor<*xi64>, tensor<*xi64>
  }
  return %0#0, %0#1 : tensor<*xi64>, tensor<*xi64>
}

// -----

// The storage of two views is carried after what was, and an array that is only read is not.
// CHECK-LABEL: func.func @written_arrays
// CHECK-SAME: %[[A:[^:]*]]: tensor<4xf32>, %[[B:[^:]*]]: tensor<2xf32>, %[[X:[^:]*]]: tensor<2xf32>
// CHECK: %[[R:.*]]:2 = dh.for %{{.*}}(%[[B]], %[[X]], %[[A]])
// CHECK: dh.update_slice
// CHECK: return %[[R]]#0, %[[R]]#1
func.func @written_arrays(%n: index, %a: !dh.array<4xf32>, %b: !dh.array<2xf32>, %x: tensor<2xf32>) -> tensor<2xf32> {
  %head = dh.slice %a [0] [2] [1] : !dh.array<4xf32> -> !dh.array<2xf32>
  %tail = dh.slice %a [1] [2] [1] : !dh.array<4xf32> -> !dh.array<2xf32>
  %0 = dh.for %n(%head, %tail, %b, %x) : (!dh.array<2xf32>, !dh.array<2xf32>, !dh.array<2xf32>, tensor<2xf32>) -> tensor<2xf32> {
  ^bb0(%h: !dh.array<2xf32>, %t: !dh.array<2xf32>, %c: !dh.array<2xf32>, %y: tensor<2xf32>):
    dh.write %y to %h : tensor<2xf32>, !dh.array<2xf32>
    %1 = dh.read %t : !dh.array<2xf32> -> tensor<2xf32>
    %2 = dh.read %c : !dh.array<2xf32> -> tensor<2xf32>
    %3 = dh.add %1, %2 : tensor<2xf32>
    dh.yield %3 : tensor<2xf32>
  }
  return %0 : tensor<2xf32>
}

// -----

// The branch that does not draw hands the random state on.
// CHECK-LABEL: func.func @draw_in_branch
// CHECK: dh.if {{.*}} -> (tensor<2xi64>, tensor<2xi64>)
// CHECK: } else {
// CHECK-NEXT: ^bb0(%[[STATE:.*]]: tensor<2xi64>)
// CHECK: dh.yield %{{.*}}, %[[STATE]]
func.func @draw_in_branch(%p: tensor<i1>) -> tensor<2xi64> {
  %0 = dh.if %p() : tensor<i1>, () -> tensor<2xi64> {
    %1 = dh.random_bits [2] : tensor<2xi64>
    dh.yield %1 : tensor<2xi64>
  } else {
    %1 = dh.iota [2] : tensor<2xi64>
    dh.yield %1 : tensor<2xi64>
  }
  return %0 : tensor<2xi64>
}

// -----

func.func @shape_changes(%n: index, %x: tensor<4xi64>) {
  // expected-error @+1 {{carries ('tensor<4xi64>') in, but ('tensor<2xi64>') out}}
  %0 = dh.for %n(%x) : (tensor<4xi64>) -> tensor<?xi64> {
  ^bb0(%a: tensor<?xi64>):
    %i = dh.iota [2] : tensor<?xi64>
    dh.yield %i : tensor<?xi64>
  }
  return
}

// -----

func.func @writes_carried_array(%n: index, %x: !dh.array<2xi64>) {
  // expected-error @+1 {{cannot write to an array that it carries}}
  %0 = dh.for %n(%x) : (!dh.array<2xi64>) -> tensor<2xi64> {
  ^bb0(%a: !dh.array<2xi64>):
    %i = dh.iota [2] : tensor<2xi64>
    dh.write %i to %a : tensor<2xi64>, !dh.array<2xi64>
    dh.yield %i : tensor<2xi64>
  }
  return
}
