// RUN: downhaul-opt %s --dh-inline | FileCheck %s --implicit-check-not=dh.composite

!F = tensor<4xf32>

// CHECK-LABEL: @nested(
// CHECK-NEXT: %[[E:.*]] = dh.exp %arg0
// CHECK-NEXT: dh.write %[[E]] to %arg1
// CHECK-NEXT: return %[[E]], %arg0
func.func @nested(%x: !F, %a: !dh.array<4xf32>) -> (!F, !F) {
  %r:2 = dh.composite "outer"(%x, %a) : (!F, !dh.array<4xf32>) -> (!F, !F) {
  ^bb0(%y: !F, %b: !dh.array<4xf32>):
    %0 = dh.composite "inner"(%y) : (!F) -> !F {
    ^bb0(%z: !F):
      %e = dh.exp %z : !F
      dh.yield %e : !F
    }
    dh.write %0 to %b : !F, !dh.array<4xf32>
    dh.yield %0, %y : !F, !F
  }
  return %r#0, %r#1 : !F, !F
}

// CHECK-LABEL: @result_keeps_its_type(
// CHECK-NEXT: %[[R:.*]] = dh.convert %arg0 to f32 : tensor<4xf32> -> tensor<?xf32>
// CHECK-NEXT: return %[[R]]
func.func @result_keeps_its_type(%x: !F) -> tensor<?xf32> {
  %r = dh.composite "identity"(%x) : (!F) -> tensor<?xf32> {
  ^bb0(%y: tensor<*xf32>):
    dh.yield %y : tensor<*xf32>
  }
  return %r : tensor<?xf32>
}

// CHECK-LABEL: @calls_stay(
// CHECK-NEXT: call @result_keeps_its_type
func.func @calls_stay(%x: !F) -> tensor<?xf32> {
  %r = call @result_keeps_its_type(%x) : (!F) -> tensor<?xf32>
  return %r : tensor<?xf32>
}
