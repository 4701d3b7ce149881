// RUN: downhaul-opt --canonicalize --split-input-file --verify-diagnostics %s | FileCheck %s

// CHECK-LABEL: func @unsigned_literals_fold_as_unsigned
// CHECK-DAG:   dense<200> : tensor<i32>
// CHECK-DAG:   dense<2.000000e+02> : tensor<f16>
// CHECK-DAG:   dense<144> : tensor<ui8>
func.func @unsigned_literals_fold_as_unsigned() -> (tensor<i32>, tensor<f16>, tensor<ui8>) {
  %x = dh.constant dense<200> : tensor<ui8>
  %0 = dh.convert %x to i32 : tensor<ui8> -> tensor<i32>
  %1 = dh.convert %x to f16 : tensor<ui8> -> tensor<f16>
  %2 = dh.add %x, %x : tensor<ui8>
  return %0, %1, %2 : tensor<i32>, tensor<f16>, tensor<ui8>
}

// -----

// CHECK-LABEL: func @must_not_fold
// CHECK:       dh.convert
// CHECK:       dh.neg
// CHECK:       dh.add
func.func @must_not_fold() -> (tensor<ui8>, tensor<complex<f32>>, tensor<complex<f32>>) {
  %x = dh.constant dense<-3.0> : tensor<f32>
  %z = dh.constant dense<(1.0, 2.0)> : tensor<complex<f32>>
  %0 = dh.convert %x to ui8 : tensor<f32> -> tensor<ui8>
  %1 = dh.neg %z : tensor<complex<f32>>
  %2 = dh.add %z, %z : tensor<complex<f32>>
  return %0, %1, %2 : tensor<ui8>, tensor<complex<f32>>, tensor<complex<f32>>
}

// -----

func.func @explicit_sign(%x: tensor<si8>) {
  // expected-error @+1 {{must be tensor of integer, float or complex values}}
  %0 = dh.neg %x : tensor<si8>
  return
}

// -----

func.func @complex_product(%z: tensor<complex<f32>>) {
  // expected-error @+1 {{must be tensor of integer or float values}}
  %0 = dh.mul %z, %z : tensor<complex<f32>>
  return
}

// -----

func.func @complex_maximum(%z: tensor<4xcomplex<f32>>) {
  // expected-error @+2 {{only with add}}
  // expected-error @+1 {{failed to infer}}
  %0 = dh.reduce max %z over [0] : tensor<4xcomplex<f32>> -> tensor<complex<f32>>
  return
}

// -----

func.func @complex_to_real(%z: tensor<complex<f32>>) {
  // expected-error @+2 {{only one is complex}}
  // expected-error @+1 {{failed to infer}}
  %0 = dh.convert %z to f32 : tensor<complex<f32>> -> tensor<f32>
  return
}

// -----

func.func @part_of_a_real(%x: tensor<f32>) {
  // expected-error @+2 {{needs complex elements}}
  // expected-error @+1 {{failed to infer}}
  %0 = dh.real %x : tensor<f32> -> tensor<f32>
  return
}

// -----

func.func @bitcast_to_another_width(%x: tensor<f32>) {
  // expected-error @+2 {{their widths differ}}
  // expected-error @+1 {{failed to infer}}
  %0 = dh.bitcast %x to i64 : tensor<f32> -> tensor<i64>
  return
}
