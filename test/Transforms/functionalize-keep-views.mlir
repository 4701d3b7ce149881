// RUN: downhaul-opt %s --dh-functionalize=remove=mutations | FileCheck %s
// RUN: downhaul-opt %s --dh-functionalize=remove=mutations --dh-functionalize \
// RUN:   | FileCheck %s --check-prefix=THEN-ALL --implicit-check-not=dh.array

// CHECK: @main(%[[A:.*]]: !dh.array<2x3xf32>, %[[X:.*]]: tensor<1x3xf32>)
// CHECK-SAME: -> (tensor<3x2xf32>, tensor<3x2xf32>, tensor<2x3xf32> {dh.tied = 0 : i64})
// CHECK-NEXT: %[[T0:.*]] = dh.transpose %[[A]] [1, 0] : !dh.array
// CHECK-NEXT: %[[BEFORE:.*]] = dh.read %[[T0]]
// CHECK-NEXT: %[[OLD:.*]] = dh.read %[[A]]
// CHECK-NEXT: %[[NEW:.*]] = dh.update_slice %[[OLD]] [1, 0] [1, 3] [1, 1] = %[[X]]
// CHECK-NEXT: %[[A1:.*]] = dh.alloc %[[NEW]]
// CHECK-NEXT: %[[T1:.*]] = dh.transpose %[[A1]] [1, 0] : !dh.array
// CHECK-NEXT: %[[AFTER:.*]] = dh.read %[[T1]]
// CHECK-NEXT: return %[[BEFORE]], %[[AFTER]], %[[NEW]]

// THEN-ALL: -> (tensor<3x2xf32>, tensor<3x2xf32>, tensor<2x3xf32> {dh.tied = 0 : i64})
func.func @main(%a: !dh.array<2x3xf32>, %x: tensor<1x3xf32>) -> (tensor<3x2xf32>, tensor<3x2xf32>) {
  %t = dh.transpose %a [1, 0] : !dh.array<2x3xf32> -> !dh.array<3x2xf32>
  %before = dh.read %t : !dh.array<3x2xf32> -> tensor<3x2xf32>
  %row = dh.slice %a [1, 0] [1, 3] [1, 1] : !dh.array<2x3xf32> -> !dh.array<1x3xf32>
  dh.write %x to %row : tensor<1x3xf32>, !dh.array<1x3xf32>
  %after = dh.read %t : !dh.array<3x2xf32> -> tensor<3x2xf32>
  return %before, %after : tensor<3x2xf32>, tensor<3x2xf32>
}
