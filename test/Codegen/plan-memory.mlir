// RUN: downhaul-opt %s --dh-plan-memory | FileCheck %s

!B = memref<?xf32>

dhk.kernel @copy shared 0 {
^bb0(%from: !B, %to: !B):
  dhk.loop [10] reduced 0 {
    %0 = dhk.load %from [0, 1] : !B
    dhk.store %0 to %to [0, 1] : !B
  }
}

// Buffers that are live together have their own cache lines. A dead one's place is used again.
// CHECK-LABEL: func.func @static_temporaries()
// CHECK-NEXT: %[[WORDS:.*]] = arith.constant 16 : index
// CHECK-NEXT: %[[ARENA:.*]] = dhk.alloc %[[WORDS]] : memref<?xi64>
// CHECK-NOT: dhk.alloc
// CHECK: dhk.place %[[ARENA]] at 0 :
// CHECK: dhk.place %[[ARENA]] at 64 :
// CHECK: dhk.place %[[ARENA]] at 0 :
// CHECK: dhk.free %[[ARENA]]
// CHECK-NEXT: return
func.func @static_temporaries() {
  %x = dhk.argument 0 : !B
  %count = arith.constant 10 : index
  %a = dhk.alloc %count : !B
  %b = dhk.alloc %count : !B
  %c = dhk.alloc %count : !B
  dhk.launch @copy(%x, %a) from [0, 0] : !B, !B
  dhk.launch @copy(%a, %b) from [0, 0] : !B, !B
  dhk.launch @copy(%b, %c) from [0, 0] : !B, !B
  dhk.launch @copy(%c, %x) from [0, 0] : !B, !B
  return
}

// CHECK-LABEL: func.func @dynamic_temporary()
// CHECK: dhk.launch
// CHECK-NEXT: %[[A:.*]] = dhk.alloc
// CHECK-NEXT: dhk.launch
// CHECK-NEXT: dhk.launch
// CHECK-NEXT: dhk.free %[[A]]
// CHECK-NEXT: dhk.launch
func.func @dynamic_temporary() {
  %x = dhk.argument 0 : !B
  %count = dhk.extent 0 axis 0
  %a = dhk.alloc %count : !B
  dhk.launch @copy(%x, %x) from [0, 10] : !B, !B
  dhk.launch @copy(%x, %a) from [0, 0] : !B, !B
  dhk.launch @copy(%a, %x) from [0, 0] : !B, !B
  dhk.launch @copy(%x, %x) from [10, 0] : !B, !B
  return
}

// A result outlives the call.
// CHECK-LABEL: func.func @result()
// CHECK-NOT: dhk.place
// CHECK: %[[A:.*]] = dhk.alloc
// CHECK-NEXT: dhk.launch
// CHECK-NEXT: dhk.result 0 = %[[A]]
// CHECK-NEXT: return
func.func @result() {
  %x = dhk.argument 0 : !B
  %count = arith.constant 10 : index
  %a = dhk.alloc %count : !B
  dhk.launch @copy(%x, %a) from [0, 0] : !B, !B
  dhk.result 0 = %a [10] : !B
  return
}
