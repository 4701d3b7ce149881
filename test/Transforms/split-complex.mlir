// RUN: downhaul-opt --dh-split-complex --split-input-file --verify-diagnostics %s | FileCheck %s

// CHECK-LABEL: func @interleaved_at_the_boundary(
// CHECK-SAME:    %[[RE:.*]]: tensor<2x3xf32> {dh.strides = array<i64: 6, 2>},
// CHECK-SAME:    %[[IM:.*]]: tensor<2x3xf32> {dh.strides = array<i64: 6, 2>}) -> tensor<2x3x2xf32>
// CHECK-NEXT:  %[[X:.*]] = dh.neg %[[RE]]
// CHECK-NEXT:  %[[Y:.*]] = dh.neg %[[IM]]
// CHECK-NEXT:  %[[A:.*]] = dh.reshape %[[X]] to [2, 3, 1]
// CHECK-NEXT:  %[[B:.*]] = dh.reshape %[[Y]] to [2, 3, 1]
// CHECK-NEXT:  dh.concat %[[A]], %[[B]] axis 2
func.func @interleaved_at_the_boundary(%z: tensor<2x3xcomplex<f32>>) -> tensor<2x3xcomplex<f32>> {
  %0 = dh.neg %z : tensor<2x3xcomplex<f32>>
  return %0 : tensor<2x3xcomplex<f32>>
}

// -----

// CHECK-LABEL: func @ties_follow_their_arguments(
// CHECK-SAME:    %[[RE:arg0]]: tensor<4xf64> {dh.strides = array<i64: -6>},
// CHECK-SAME:    %[[IM:arg1]]: tensor<4xf64> {dh.strides = array<i64: -6>}, %[[X:arg2]]: tensor<4xf64>)
// CHECK-SAME:    {dh.tied = 0 : i64}, tensor<4xf64> {dh.tied = 1 : i64}, tensor<4xf64> {dh.tied = 2 : i64}
// CHECK-NEXT:  return %[[RE]], %[[X]], %[[IM]]
func.func @ties_follow_their_arguments(%z: tensor<4xcomplex<f64>> {dh.strides = array<i64: -3>},
                                       %x: tensor<4xf64>)
    -> (tensor<4xcomplex<f64>> {dh.tied = 0}, tensor<4xf64> {dh.tied = 1}) {
  %re = dh.real %z : tensor<4xcomplex<f64>> -> tensor<4xf64>
  %im = dh.imag %z : tensor<4xcomplex<f64>> -> tensor<4xf64>
  %0 = dh.complex %re, %x : (tensor<4xf64>, tensor<4xf64>) -> tensor<4xcomplex<f64>>
  return %0, %im : tensor<4xcomplex<f64>>, tensor<4xf64>
}

// -----

// CHECK-LABEL: func @loop(
// CHECK-NEXT:  %[[RE:.*]] = dh.constant dense<1.000000e+00> : tensor<f32>
// CHECK-NEXT:  %[[IM:.*]] = dh.constant dense<2.000000e+00> : tensor<f32>
// CHECK-NEXT:  %[[LAST:.*]]:2 = dh.for %{{.*}}(%[[RE]], %[[IM]])
// CHECK-NEXT:  ^bb0(%[[X:.*]]: tensor<f32>, %[[Y:.*]]: tensor<f32>):
// CHECK-NEXT:    %[[A:.*]] = dh.add %[[X]], %[[X]]
// CHECK-NEXT:    %[[B:.*]] = dh.add %[[Y]], %[[Y]]
// CHECK-NEXT:    dh.yield %[[A]], %[[B]]
// CHECK:       return %[[LAST]]#1
func.func @loop(%n: index) -> tensor<f32> {
  %first = dh.constant dense<(1.0, 2.0)> : tensor<complex<f32>>
  %last = dh.for %n(%first) : (tensor<complex<f32>>) -> tensor<complex<f32>> {
  ^bb0(%z: tensor<complex<f32>>):
    %0 = dh.add %z, %z : tensor<complex<f32>>
    dh.yield %0 : tensor<complex<f32>>
  }
  %im = dh.imag %last : tensor<complex<f32>> -> tensor<f32>
  return %im : tensor<f32>
}

// -----

// CHECK-LABEL: func @real_is_left_alone(%arg0: tensor<4xf32>) -> tensor<4xf32>
// CHECK-NEXT:  dh.neg
// CHECK-NEXT:  return
func.func @real_is_left_alone(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = dh.neg %x : tensor<4xf32>
  return %0 : tensor<4xf32>
}

// -----

// expected-error @+1 {{it must be a tensor of known rank}}
func.func @not_functionalized(%z: !dh.array<4xcomplex<f32>>) {
  return
}

// -----

func.func private @elsewhere(tensor<complex<f32>>)

func.func @foreign_op(%z: tensor<complex<f32>>) {
  // expected-error @+1 {{cannot be split}}
  call @elsewhere(%z) : (tensor<complex<f32>>) -> ()
  return
}
