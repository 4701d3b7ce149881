// RUN: downhaul-opt %s --dh-plan-memory | FileCheck %s --implicit-check-not=dhk.place

!B = memref<?xf32>

// CHECK-LABEL: func.func @static_temporary()
// CHECK: %[[A:.*]] = dhk.alloc %{{.*}} : memref<?xf32>
// CHECK-NEXT: dhk.launch
// CHECK-NEXT: dhk.launch
// CHECK-NEXT: dhk.free %[[A]]
module attributes {dhk.separate_buffers} {
  dhk.kernel @copy shared 0 {
  ^bb0(%from: !B, %to: !B):
    dhk.loop [10] reduced 0 {
      %0 = dhk.load %from [0, 1] : !B
      dhk.store %0 to %to [0, 1] : !B
    }
  }

  func.func @static_temporary() {
    %x = dhk.argument 0 : !B
    %count = arith.constant 10 : index
    %a = dhk.alloc %count : !B
    dhk.launch @copy(%x, %a) from [0, 0] : !B, !B
    dhk.launch @copy(%a, %x) from [0, 0] : !B, !B
    return
  }
}
