// RUN: downhaul-opt %s --dh-infer-shapes='argument-types=tensor<2x4xf32>,tensor<4x3xf32>' | FileCheck %s
// CHECK: @main(%{{.*}}: !dh.array<2x4xf32>, %{{.*}}: tensor<4x3xf32>) -> tensor<2x3xf32>

// RUN: not downhaul-opt %s --dh-infer-shapes='argument-types=tensor<2x4xf32>,tensor<5x3xf32>' 2>&1 \
// RUN:   | FileCheck %s --check-prefix=CONFLICT
// CONFLICT: model.py:14:11: error: 'dh.dot' op cannot contract 'tensor<2x4xf32>' with 'tensor<5x3xf32>': 4 != 5

// RUN: not downhaul-opt %s --dh-infer-shapes='argument-types=tensor<2x4xf32>' 2>&1 \
// RUN:   | FileCheck %s --check-prefix=COUNT
// COUNT: got 1 types for 2 arguments

// RUN: not downhaul-opt %s --dh-infer-shapes='argument-types=tensor<2x4xf32>,tensor<4x3xf64>' 2>&1 \
// RUN:   | FileCheck %s --check-prefix=DTYPE
// DTYPE: argument 1 is 'tensor<?x?xf32>', not 'tensor<4x3xf64>'

// RUN: not downhaul-opt %s --dh-infer-shapes='argument-types=tensor<2x4xf32>,matrix' 2>&1 \
// RUN:   | FileCheck %s --check-prefix=SYNTAX
// SYNTAX: 'matrix' is not a type

func.func @main(%a: !dh.array<*xf32>, %w: tensor<?x?xf32>) -> tensor<*xf32> {
  %x = dh.read %a : !dh.array<*xf32> -> tensor<*xf32>
  %y = dh.dot %x, %w : (tensor<*xf32>, tensor<?x?xf32>) -> tensor<*xf32> loc("model.py":14:11)
  return %y : tensor<*xf32>
}
