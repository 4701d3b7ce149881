// RUN: downhaul-opt %s --split-input-file --dh-graph-pipeline --dh-fuse --dh-plan-memory | FileCheck %s
// RUN: downhaul-opt %s --split-input-file --dh-graph-pipeline --dh-fuse=target=cuda | FileCheck %s --check-prefix=GPU
// RUN: downhaul-opt %s --split-input-file --dh-cpu-pipeline | FileCheck %s --check-prefix=LLVM

// The host cannot touch a GPU's memory.
// GPU-NOT: {{dhk.local|iter_args}}

// A running sum in place: a register, a load and a store. The counter needs no check.
// CHECK-LABEL: func.func @elements()
// CHECK-NOT: {{dhk.alloc|dhk.launch|IndexError|scf.if}}
// CHECK: scf.for {{.*}} iter_args(%[[SUM:.*]] = %{{.*}}) -> (f64)
// CHECK-NOT: dhk.check
// CHECK: %[[X:.*]] = dhk.load
// CHECK-NEXT: %[[NEXT:.*]] = arith.addf %[[SUM]], %[[X]]
// CHECK-NEXT: dhk.store %[[NEXT]]
// CHECK-NEXT: scf.yield %[[NEXT]]
// CHECK-NOT: dhk.launch
// LLVM: llvm.func hidden @elements.loop0({{.*}}llvm.noalias{{.*}}passthrough = ["hot"]
// LLVM: llvm.func @elements({{.*}}optimize_none
// LLVM: llvm.call @elements.loop0
func.func @elements(%a: !dh.array<?xf64>) {
  %n = dh.dim %a, 0 : !dh.array<?xf64>
  %zero = dh.constant dense<0.0> : tensor<1xf64>
  %sum = dh.for %n(%a, %zero) : (!dh.array<?xf64>, tensor<1xf64>) -> tensor<1xf64> {
  ^bb0(%b: !dh.array<?xf64>, %s: tensor<1xf64>):
    %i = dh.trip
    %at = dh.slice %b [%i] [1] [1] : !dh.array<?xf64> -> !dh.array<1xf64>
    %x = dh.read %at : !dh.array<1xf64> -> tensor<1xf64>
    %next = dh.add %s, %x : tensor<1xf64>
    dh.write %next to %at : tensor<1xf64>, !dh.array<1xf64>
    dh.yield %next : tensor<1xf64>
  }
  return
}

// -----

// One trip too many cannot be proved safe. The check stays in one copy of the loop.
// CHECK-LABEL: func.func @hoisted_check()
// CHECK: scf.if
// CHECK-NEXT: scf.for
// CHECK-NOT: dhk.check
// CHECK: } else {
// CHECK-NEXT: scf.for
// CHECK: dhk.check
func.func @hoisted_check(%a: !dh.array<100xf64>) {
  %n = arith.constant 101 : index
  dh.for %n(%a) : (!dh.array<100xf64>) -> () {
  ^bb0(%b: !dh.array<100xf64>):
    %i = dh.trip
    %at = dh.slice %b [%i] [1] [1] : !dh.array<100xf64> -> !dh.array<1xf64>
    %one = dh.constant dense<1.0> : tensor<1xf64>
    dh.write %one to %at : tensor<1xf64>, !dh.array<1xf64>
    dh.yield
  }
  return
}

// -----

// An index that comes from data is checked on each trip.
// CHECK-LABEL: func.func @index_from_data()
// CHECK-NOT: scf.if
// CHECK: scf.for
// CHECK: dhk.check
// CHECK-NEXT: dhk.load
func.func @index_from_data(%links: tensor<100xi64>, %start: tensor<i64>) -> tensor<i64> {
  %n = arith.constant 50 : index
  %end = dh.for %n(%links, %start) : (tensor<100xi64>, tensor<i64>) -> tensor<i64> {
  ^bb0(%l: tensor<100xi64>, %p: tensor<i64>):
    %i = dh.to_size %p : tensor<i64>
    %at = dh.slice %l [%i] [1] [1] : tensor<100xi64> -> tensor<1xi64>
    %next = dh.reshape %at to [] : tensor<1xi64> -> tensor<i64>
    dh.yield %next : tensor<i64>
  }
  return %end : tensor<i64>
}

// -----

// `i + 1 > i` is decided. `x + 1 > x` is not, since x may be the largest integer.
// CHECK-LABEL: func.func @wrapping()
// CHECK-NOT: "counter"
// CHECK: dhk.check {{.*}} "data"
func.func @wrapping(%x: tensor<i64>) {
  %n = arith.constant 50 : index
  dh.for %n(%x) : (tensor<i64>) -> () {
  ^bb0(%y: tensor<i64>):
    %one = dh.constant dense<1> : tensor<i64>
    %trip = dh.trip
    %i = dh.from_size %trip : tensor<i64>
    %0 = dh.add %i, %one : tensor<i64>
    %1 = dh.compare gt, %0, %i : (tensor<i64>, tensor<i64>) -> tensor<i1>
    dh.check %1 else "ValueError", "counter" : tensor<i1>
    %2 = dh.add %y, %one : tensor<i64>
    %3 = dh.compare gt, %2, %y : (tensor<i64>, tensor<i64>) -> tensor<i1>
    dh.check %3 else "ValueError", "data" : tensor<i1>
    dh.yield
  }
  return
}

// -----

// A short vector is written out, on the stack. A long one keeps its kernel, which is called
// directly.
// CHECK-LABEL: func.func @vectors()
// CHECK: scf.for
// CHECK: dhk.local 3
// CHECK: dhk.launch
// CHECK-NOT: dhk.launch
// CHECK: return
// LLVM: llvm.func hidden @vectors.loop0
// LLVM: llvm.call @kernel0
func.func @vectors(%short: !dh.array<3xf64>, %long: !dh.array<300xf64>) {
  %n = arith.constant 50 : index
  dh.for %n(%short, %long) : (!dh.array<3xf64>, !dh.array<300xf64>) -> () {
  ^bb0(%s: !dh.array<3xf64>, %l: !dh.array<300xf64>):
    %0 = dh.read %s : !dh.array<3xf64> -> tensor<3xf64>
    %1 = dh.slice %0 [2] [3] [-1] : tensor<3xf64> -> tensor<3xf64>
    dh.write %1 to %s : tensor<3xf64>, !dh.array<3xf64>
    %2 = dh.read %l : !dh.array<300xf64> -> tensor<300xf64>
    %3 = dh.neg %2 : tensor<300xf64>
    dh.write %3 to %l : tensor<300xf64>, !dh.array<300xf64>
    dh.yield
  }
  return
}

// -----

// Outside a loop, a single element is a kernel's work, and fuses as such.
// CHECK-LABEL: func.func @no_loop()
// CHECK-NOT: {{dhk.load|dhk.store}}
// CHECK: dhk.launch
// CHECK: return
func.func @no_loop(%x: tensor<f64>) -> tensor<f64> {
  %0 = dh.exp %x : tensor<f64>
  return %0 : tensor<f64>
}

// -----

// Threads share trips that keep to their own elements, and no others.
// CHECK-LABEL: func.func @threads()
// CHECK: scf.for
// CHECK: } {dhk.work = {{[0-9]+}} : i64}
// CHECK: scf.for
// CHECK-NOT: dhk.work
// CHECK: return
// LLVM: llvm.func hidden @threads.loop{{[0-9]+}}.share
func.func @threads(%a: !dh.array<1000001xf64>) {
  %n = arith.constant 1000000 : index
  dh.for %n(%a) : (!dh.array<1000001xf64>) -> () {
  ^bb0(%b: !dh.array<1000001xf64>):
    %i = dh.trip
    %at = dh.slice %b [%i] [1] [1] : !dh.array<1000001xf64> -> !dh.array<1xf64>
    %0 = dh.read %at : !dh.array<1xf64> -> tensor<1xf64>
    %1 = dh.exp %0 : tensor<1xf64>
    dh.write %1 to %at : tensor<1xf64>, !dh.array<1xf64>
    dh.yield
  }
  dh.for %n(%a) : (!dh.array<1000001xf64>) -> () {
  ^bb0(%b: !dh.array<1000001xf64>):
    %i = dh.trip
    %one = arith.constant 1 : index
    %j = arith.addi %i, %one : index
    %at = dh.slice %b [%i] [1] [1] : !dh.array<1000001xf64> -> !dh.array<1xf64>
    %next = dh.slice %b [%j] [1] [1] : !dh.array<1000001xf64> -> !dh.array<1xf64>
    %0 = dh.read %at : !dh.array<1xf64> -> tensor<1xf64>
    %1 = dh.exp %0 : tensor<1xf64>
    dh.write %1 to %next : tensor<1xf64>, !dh.array<1xf64>
    dh.yield
  }
  return
}
