// RUN: downhaul-opt %s --canonicalize | FileCheck %s

!F = tensor<f32>
!V = tensor<4xf32>
!I = tensor<i32>

// CHECK-LABEL: @identities(
// CHECK-NEXT: return %arg0, %arg1
func.func @identities(%x: !V, %i: !I) -> (!V, !I) {
  %minus_zero = dh.constant dense<-0.0> : !V
  %zero = dh.constant dense<0.0> : !V
  %scalar_one = dh.constant dense<1.0> : !F
  %one = dh.broadcast %scalar_one to [4] : !F -> !V
  %0 = dh.add %x, %minus_zero : !V
  %1 = dh.sub %0, %zero : !V
  %2 = dh.mul %one, %1 : !V
  %3 = dh.div %2, %one : !V
  %4 = dh.neg %3 : !V
  %5 = dh.neg %4 : !V
  %6 = dh.convert %5 to f32 : !V -> !V
  %int_zero = dh.constant dense<0> : !I
  %7 = dh.add %int_zero, %i : !I
  %8 = dh.not %7 : !I
  %9 = dh.not %8 : !I
  return %6, %9 : !V, !I
}

// Each would be wrong for a zero, an infinity or NaN.
// CHECK-LABEL: @inexact_identities(
// CHECK-DAG: %[[ZERO:.*]] = dh.constant dense<0.0
// CHECK-DAG: %[[MINUS_ZERO:.*]] = dh.constant dense<-0.0
// CHECK: dh.add %arg0, %[[ZERO]]
// CHECK-NEXT: dh.sub %arg0, %[[MINUS_ZERO]]
// CHECK-NEXT: dh.sub %[[ZERO]], %arg0
// CHECK-NEXT: dh.mul %arg0, %[[ZERO]]
// CHECK-NEXT: dh.sub %arg0, %arg0
// CHECK-NEXT: dh.div %[[ZERO]], %[[ZERO]]
func.func @inexact_identities(%x: !F) -> (!F, !F, !F, !F, !F, !F) {
  %zero = dh.constant dense<0.0> : !F
  %minus_zero = dh.neg %zero : !F
  %0 = dh.add %x, %zero : !F
  %1 = dh.sub %x, %minus_zero : !F
  %2 = dh.sub %zero, %x : !F
  %3 = dh.mul %x, %zero : !F
  %4 = dh.sub %x, %x : !F
  %5 = dh.div %zero, %zero : !F
  return %0, %1, %2, %3, %4, %5 : !F, !F, !F, !F, !F, !F
}

// CHECK-LABEL: @literals(
// CHECK-DAG: %[[MINUS_INFINITY:.*]] = dh.constant dense<0xFF800000>
// CHECK-DAG: %[[WRAPPED:.*]] = dh.constant dense<-2>
// CHECK: return %[[MINUS_INFINITY]], %[[WRAPPED]]
func.func @literals() -> (!F, !I) {
  %two = dh.constant dense<2.0> : !F
  %minus_zero = dh.constant dense<-0.0> : !F
  %0 = dh.div %two, %minus_zero : !F
  %largest = dh.constant dense<2147483647> : !I
  %1 = dh.add %largest, %largest : !I
  return %0, %1 : !F, !I
}

// CHECK-LABEL: @convert_literals(
// CHECK-DAG: dense<[-1, 0, -2147483648, -2147483648]> : tensor<4xi32>
// CHECK-DAG: dense<[true, false, true, true]> : tensor<4xi1>
// CHECK-DAG: dense<[1.000000e+00, 0.000000e+00, 1.000000e+00, 1.000000e+00]> : tensor<4xf64>
// CHECK-DAG: dense<[1, 0, 1, 1]> : tensor<4xi64>
// CHECK-DAG: dense<[-1, 0, -2147483648, -2147483648]> : tensor<4xi64>
// CHECK-NOT: dh.convert
func.func @convert_literals()
    -> (tensor<4xi32>, tensor<4xi1>, tensor<4xf64>, tensor<4xi64>, tensor<4xi64>) {
  %x = dh.constant dense<[-1.9, -0.0, 0x7FC00000, 1.0e10]> : !V
  %0 = dh.convert %x to i32 : !V -> tensor<4xi32>
  %1 = dh.convert %x to i1 : !V -> tensor<4xi1>
  %2 = dh.convert %1 to f64 : tensor<4xi1> -> tensor<4xf64>
  %3 = dh.convert %1 to i64 : tensor<4xi1> -> tensor<4xi64>
  %4 = dh.convert %0 to i64 : tensor<4xi32> -> tensor<4xi64>
  return %0, %1, %2, %3, %4
      : tensor<4xi32>, tensor<4xi1>, tensor<4xf64>, tensor<4xi64>, tensor<4xi64>
}

// CHECK-LABEL: @rounding_stays(
// CHECK-COUNT-2: dh.convert
func.func @rounding_stays(%x: tensor<f64>) -> tensor<f64> {
  %0 = dh.convert %x to f32 : tensor<f64> -> !F
  %1 = dh.convert %0 to f64 : !F -> tensor<f64>
  return %1 : tensor<f64>
}

// CHECK-LABEL: @no_large_literals(
// CHECK-NEXT: dh.constant {{.*}} : tensor<f32>
// CHECK-NEXT: dh.broadcast
// CHECK-NEXT: dh.add
func.func @no_large_literals() -> tensor<1000000xf32> {
  %two = dh.constant dense<2.0> : !F
  %0 = dh.broadcast %two to [1000000] : !F -> tensor<1000000xf32>
  %1 = dh.add %0, %0 : tensor<1000000xf32>
  return %1 : tensor<1000000xf32>
}

// CHECK-LABEL: @select(
// CHECK-NEXT: return %arg1, %arg2, %arg1
func.func @select(%c: tensor<i1>, %x: !F, %y: !F) -> (!F, !F, !F) {
  %true = dh.constant dense<true> : tensor<i1>
  %false = dh.constant dense<false> : tensor<i1>
  %0 = dh.select %true, %x, %y : (tensor<i1>, !F, !F) -> !F
  %1 = dh.select %false, %x, %y : (tensor<i1>, !F, !F) -> !F
  %2 = dh.select %c, %x, %x : (tensor<i1>, !F, !F) -> !F
  return %0, %1, %2 : !F, !F, !F
}

// CHECK-LABEL: @checks(
// CHECK-NOT: "passes"
// CHECK: "fails"
func.func @checks() {
  %true = dh.constant dense<true> : tensor<i1>
  %false = dh.constant dense<false> : tensor<i1>
  dh.check %true else "ValueError", "passes" : tensor<i1>
  dh.check %false else "ValueError", "fails" : tensor<i1>
  return
}
