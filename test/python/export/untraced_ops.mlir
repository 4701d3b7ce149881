// What no NumPy code leaves in a program. `untraced_ops` in freeze.py says the same in NumPy.
func.func @main(%x: tensor<4xf64> {dh.name = "x", dh.strides = array<i64: 1>})
    -> (tensor<4xf64>, tensor<2x2xf64>, tensor<4xf64>, tensor<4xi64>) {
  %kept = dh.barrier %x : tensor<4xf64>
  %erf = dh.composite "erf"(%kept) : (tensor<4xf64>) -> tensor<4xf64> {
  ^bb0(%a: tensor<4xf64>):
    %b = dh.erf %a : tensor<4xf64>
    dh.yield %b : tensor<4xf64>
  }
  %odd = dh.strided %x offset 1 sizes [2] strides [2] : tensor<4xf64> -> tensor<2xf64>
  %square = dh.reshape %erf to [2, 2] : tensor<4xf64> -> tensor<2x2xf64>
  %diagonal = dh.update_diagonal %square = %odd : tensor<2x2xf64>, tensor<2xf64> -> tensor<2x2xf64>
  %even = dh.update_strided %x offset 0 sizes [2] strides [2] = %odd
      : tensor<4xf64>, tensor<2xf64> -> tensor<4xf64>
  %head = dh.update_slice %erf [0] [2] [1] = %odd : tensor<4xf64>, tensor<2xf64> -> tensor<4xf64>
  %bits = dh.bitcast %x to i64 : tensor<4xf64> -> tensor<4xi64>
  return %head, %diagonal, %even, %bits
      : tensor<4xf64>, tensor<2x2xf64>, tensor<4xf64>, tensor<4xi64>
}
