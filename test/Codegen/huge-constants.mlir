// RUN: downhaul-opt %s --dh-graph-pipeline --dh-fuse | FileCheck %s
// RUN: downhaul-opt %s --dh-cpu-pipeline -o /dev/null
// RUN: downhaul-opt %s --dh-nvvm-pipeline -o /dev/null

// Arithmetic on these would overflow in the compiler. They are refused at run time.

// CHECK-LABEL: func @size(
// CHECK: dhk.check
func.func @size() -> tensor<?xi64> {
  %n = arith.constant -9223372036854775806 : index
  %0 = dh.iota [%n] : tensor<?xi64>
  return %0 : tensor<?xi64>
}

// CHECK-LABEL: func @index(
// CHECK: dhk.check {{.*}}IndexError
func.func @index(%x: tensor<?xf32>) -> tensor<1xf32> {
  %at = arith.constant 9223372036854775807 : index
  %0 = dh.slice %x[%at] [1] [1] : tensor<?xf32> -> tensor<1xf32>
  return %0 : tensor<1xf32>
}
