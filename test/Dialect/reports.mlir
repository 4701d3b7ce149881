// RUN: downhaul-opt %s --split-input-file --verify-diagnostics --dh-graph-pipeline | FileCheck %s

// Equal prints are not merged, and a write between them shows.
// CHECK-LABEL: @prints(
// CHECK-NEXT: dh.print to "stdout", "{0}\0A"(%arg0) as ["array"] : tensor<4xf32>
// CHECK-NEXT: dh.print to "stdout", "{0}\0A"(%arg0) as ["array"]
// CHECK-NEXT: dh.print flush to "stderr", "{0}"(%arg1) as ["array"]
// CHECK-NEXT: dh.print to "stdout", "done"() as []
func.func @prints(%a: !dh.array<4xf32>, %x: tensor<4xf32>) {
  %old = dh.read %a : !dh.array<4xf32> -> tensor<4xf32>
  dh.print to "stdout", "{0}\n"(%old) as ["array"] : tensor<4xf32>
  dh.print to "stdout", "{0}\n"(%old) as ["array"] : tensor<4xf32>
  dh.write %x to %a : tensor<4xf32>, !dh.array<4xf32>
  %new = dh.read %a : !dh.array<4xf32> -> tensor<4xf32>
  dh.print flush to "stderr", "{0}"(%new) as ["array"] : tensor<4xf32>
  dh.print to "stdout", "done"() as []
  return
}

// CHECK-LABEL: @raises(
// CHECK: dh.if
// CHECK: dh.raise "ValueError", "{0:.2f}"(%{{.*}}) as ["complex number"] {details = "{}"}
func.func @raises(%p: tensor<i1>, %z: tensor<2xf64>) {
  dh.if %p(%z) : tensor<i1>, (tensor<2xf64>) -> () {
  ^bb0(%y: tensor<2xf64>):
    dh.raise "ValueError", "{0:.2f}"(%y) as ["complex number"] {details = "{}"} : tensor<2xf64>
    dh.yield
  } else {
  ^bb0(%y: tensor<2xf64>):
    dh.yield
  }
  return
}

// -----

func.func @too_few_forms(%x: tensor<f32>) {
  // expected-error @+1 {{has 1 values for 0 forms}}
  dh.print to "stdout", "{0}"(%x) as [] : tensor<f32>
  return
}

// -----

func.func @vector_as_number(%x: tensor<2xf32>) {
  // expected-error @+1 {{cannot show 'tensor<2xf32>' as "number"}}
  dh.print to "stdout", "{0}"(%x) as ["number"] : tensor<2xf32>
  return
}

// -----

func.func @three_parts(%x: tensor<3xf32>) {
  // expected-error @+1 {{cannot show 'tensor<3xf32>' as "complex array"}}
  dh.print to "stdout", "{0}"(%x) as ["complex array"] : tensor<3xf32>
  return
}

// -----

func.func @no_name() {
  // expected-error @+1 {{needs the name of an exception}}
  dh.raise "a.b", ""() as []
  return
}
