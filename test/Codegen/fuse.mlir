// RUN: downhaul-opt %s --split-input-file --dh-fuse | downhaul-opt --split-input-file | FileCheck %s

// Elementwise ops, views and broadcasts are one loop over strided loads.
// CHECK-LABEL: func.func @elementwise()
// CHECK: dhk.alloc
// CHECK-NOT: dhk.alloc
// CHECK: dhk.launch
// CHECK-NEXT: dhk.result 0 = %{{.*}} [64, 128]
// CHECK: dhk.loop [64, 128] reduced 0
// CHECK-DAG: dhk.load %{{.*}} [0, 1, 64]
// CHECK-DAG: dhk.load %{{.*}} [0, 0, 1]
// CHECK: arith.addf
// CHECK-NEXT: math.tanh
// CHECK-NEXT: dhk.store %{{.*}} [0, 128, 1]
// CHECK-NOT: dhk.loop
func.func @elementwise(%x: tensor<128x64xf32>, %bias: tensor<128xf32>) -> tensor<64x128xf32> {
  %0 = dh.transpose %x [1, 0] : tensor<128x64xf32> -> tensor<64x128xf32>
  %1 = dh.broadcast %bias to [64, 128] : tensor<128xf32> -> tensor<64x128xf32>
  %2 = dh.add %0, %1 : tensor<64x128xf32>
  %3 = dh.tanh %2 : tensor<64x128xf32>
  return %3 : tensor<64x128xf32>
}

// -----

// CHECK-LABEL: func.func @strided_argument()
// CHECK: dhk.load %{{.*}} [0, -3]
func.func @strided_argument(%x: tensor<8xf32> {dh.strides = array<i64: -3>}) -> tensor<8xf32> {
  %0 = dh.neg %x : tensor<8xf32>
  return %0 : tensor<8xf32>
}

// -----

// Costly work is done before it is repeated.
// CHECK-LABEL: func.func @costly_broadcast()
// CHECK: dhk.loop [512]
// CHECK: math.exp
// CHECK: dhk.loop [64, 512]
// CHECK-NOT: math.exp
func.func @costly_broadcast(%x: tensor<512xf32>) -> tensor<64x512xf32> {
  %0 = dh.exp %x : tensor<512xf32>
  %1 = dh.broadcast %0 to [64, 512] : tensor<512xf32> -> tensor<64x512xf32>
  return %1 : tensor<64x512xf32>
}

// -----

!M = tensor<64x512xf32>

// A reduction, its producer and its consumer run row by row. What they pass on is one row.
// CHECK-LABEL: func.func @rows()
// CHECK: dhk.alloc
// CHECK-NOT: dhk.alloc
// CHECK: dhk.launch
// CHECK-NEXT: dhk.result
// CHECK: dhk.kernel @kernel0 shared 1
// CHECK-DAG: %[[ROW:.*]] = dhk.scratch [512]
// CHECK-DAG: %[[SUM:.*]] = dhk.scratch [1]
// CHECK: dhk.loop [64, 512] reduced 1
// CHECK: %[[E:.*]] = math.exp
// CHECK-DAG: dhk.store %[[E]] to %[[ROW]]
// CHECK-DAG: dhk.store add %[[E]] to %[[SUM]]
// CHECK: dhk.loop [64, 512] reduced 0
// CHECK-NOT: math.exp
func.func @rows(%x: !M) -> !M {
  %e = dh.exp %x : !M
  %sum = dh.reduce add %e over [1] : !M -> tensor<64xf32>
  %column = dh.reshape %sum to [64, 1] : tensor<64xf32> -> tensor<64x1xf32>
  %sums = dh.broadcast %column to [64, 512] : tensor<64x1xf32> -> !M
  %result = dh.div %e, %sums : !M
  return %result : !M
}

// -----

!M = tensor<256x256xf32>

// Each row needs the sums of all rows.
// CHECK-LABEL: func.func @across_rows()
// CHECK-COUNT-2: dhk.launch
// CHECK-NOT: dhk.scratch
func.func @across_rows(%x: !M) -> !M {
  %sum = dh.reduce add %x over [1] : !M -> tensor<256xf32>
  %sums = dh.broadcast %sum to [256, 256] : tensor<256xf32> -> !M
  %result = dh.div %x, %sums : !M
  return %result : !M
}

// -----

!M = tensor<64x512xf32>

// What the caller receives cannot shrink to a row.
// CHECK-LABEL: func.func @returned_intermediate()
// CHECK: dhk.launch
// CHECK-NEXT: dhk.result 0
// CHECK-NOT: dhk.scratch
func.func @returned_intermediate(%x: !M) -> (!M, tensor<64xf32>) {
  %e = dh.exp %x : !M
  %sum = dh.reduce add %e over [1] : !M -> tensor<64xf32>
  return %e, %sum : !M, tensor<64xf32>
}

// -----

// Kernels that differ only in buffers and offsets are one. Other differences keep them apart.
// CHECK-LABEL: func.func @equal_kernels()
// CHECK: dhk.launch @kernel0({{.*}}) from [0, 0]
// CHECK: dhk.launch @kernel0({{.*}}) from [7, 0]
// CHECK: dhk.launch @kernel1
// CHECK-COUNT-2: dhk.kernel
// CHECK-NOT: dhk.kernel
func.func @equal_kernels(%x: tensor<4096xf32>, %y: tensor<5000xf32>, %z: tensor<4096xf32>)
    -> (tensor<4096xf32>, tensor<4096xf32>, tensor<4096xf32>) {
  %part = dh.slice %y [7] [4096] [1] : tensor<5000xf32> -> tensor<4096xf32>
  %0 = dh.exp %x : tensor<4096xf32>
  %1 = dh.exp %part : tensor<4096xf32>
  %2 = dh.log %z : tensor<4096xf32>
  return %0, %1, %2 : tensor<4096xf32>, tensor<4096xf32>, tensor<4096xf32>
}

// -----

// CHECK-LABEL: func.func @results_are_separate()
// CHECK: %[[FIRST:.*]] = dhk.alloc
// CHECK: %[[SECOND:.*]] = dhk.alloc
// CHECK: dhk.result 0 = %[[FIRST]]
// CHECK-NEXT: dhk.result 1 = %[[SECOND]]
// CHECK-NEXT: return
func.func @results_are_separate(%x: tensor<8xf32>)
    -> (tensor<8xf32>, tensor<8xf32> {dh.view}, tensor<8xf32>) {
  %0 = dh.exp %x : tensor<8xf32>
  return %0, %x, %0 : tensor<8xf32>, tensor<8xf32>, tensor<8xf32>
}

// -----

// CHECK-LABEL: func.func @matmul()
// CHECK-NOT: dhk.launch
// CHECK: dhk.matmul [64, 48, 32] %{{.*}} = %{{.*}} [0, 32, 1], %{{.*}} [0, 1, 32]
// CHECK-NEXT: dhk.result
func.func @matmul(%a: tensor<64x32xf32>, %b: tensor<48x32xf32>) -> tensor<64x48xf32> {
  %t = dh.transpose %b [1, 0] : tensor<48x32xf32> -> tensor<32x48xf32>
  %0 = dh.dot %a, %t : (tensor<64x32xf32>, tensor<32x48xf32>) -> tensor<64x48xf32>
  return %0 : tensor<64x48xf32>
}

// -----

// Sizes are checked where they cannot be proved equal, and only there.
// CHECK-LABEL: func.func @dynamic_sizes()
// CHECK: dhk.check {{.*}} "ValueError"
// CHECK-NOT: dhk.check
// CHECK: dhk.launch {{.*}} sizes(
func.func @dynamic_sizes(%x: tensor<?xf32>, %y: tensor<?xf32>) -> tensor<?xf32> {
  %0 = dh.add %x, %y : tensor<?xf32>
  %1 = dh.mul %0, %y : tensor<?xf32>
  return %1 : tensor<?xf32>
}

// -----

// A value that is stored for several users lies in the order of what it reads.
// CHECK-LABEL: func.func @stored_in_memory_order()
// CHECK: dhk.loop [8192] reduced 0
// CHECK-NEXT: dhk.load %{{.*}} [0, 1]
// CHECK-NEXT: math.exp
// CHECK-NOT: math.exp
func.func @stored_in_memory_order(%x: tensor<128x64xf32>) -> (tensor<64xf32>, tensor<64xf32>) {
  %0 = dh.transpose %x [1, 0] : tensor<128x64xf32> -> tensor<64x128xf32>
  %1 = dh.exp %0 : tensor<64x128xf32>
  %2 = dh.reduce add %1 over [1] : tensor<64x128xf32> -> tensor<64xf32>
  %3 = dh.reduce max %1 over [1] : tensor<64x128xf32> -> tensor<64xf32>
  return %2, %3 : tensor<64xf32>, tensor<64xf32>
}
