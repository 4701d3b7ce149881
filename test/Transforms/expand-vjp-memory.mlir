// RUN: downhaul-opt %s --dh-graph-pipeline | FileCheck %s

!F = tensor<64xf32>
!E = tensor<1xf32>
!B = tensor<i1>

// The states before 100 stretches, and the tape of one. Only the first run prints.
// CHECK-LABEL: @checkpointed(
// CHECK: dh.empty {{.*}} tensor<100x64xf32>
// CHECK: dh.print
// CHECK: dh.empty {{.*}} tensor<100x64xf32>
// CHECK-NOT: dh.print
// CHECK: return
func.func @checkpointed(%x0: !F, %ct: !F) -> !F {
  %tape = dh.vjp(%x0) : (!F) -> !dh.tape {
  ^bb0(%input: !F):
    %x = dh.watch(%input) : (!F) -> !F
    %n = arith.constant 10000 : index
    %y = dh.for %n(%x) : (!F) -> !F {
    ^bb0(%a: !F):
      %next = dh.checkpoint(%a) : (!F) -> !F {
      ^bb0(%b: !F):
        dh.print to "stdout", "{0}"(%b) as ["array"] : !F
        %c = dh.sin %b : !F
        dh.yield %c : !F
      }
      dh.yield %next : !F
    }
    %recorded = dh.record(%y) wrt (%x) : (!F) -> !F
    dh.yield %recorded : !dh.tape
  }
  %gradient = dh.pullback %tape(%ct) : (!F) -> !F
  return %gradient : !F
}

// CHECK-LABEL: @too_short_for_stretches(
// CHECK: dh.empty f32 [10, 64]
// CHECK-NOT: dh.empty
// CHECK: return
func.func @too_short_for_stretches(%x0: !F, %ct: !F) -> !F {
  %tape = dh.vjp(%x0) : (!F) -> !dh.tape {
  ^bb0(%input: !F):
    %x = dh.watch(%input) : (!F) -> !F
    %y = dh.checkpoint(%x) : (!F) -> !F {
    ^bb0(%start: !F):
      %n = arith.constant 10 : index
      %last = dh.for %n(%start) : (!F) -> !F {
      ^bb0(%a: !F):
        %next = dh.sin %a : !F
        dh.yield %next : !F
      }
      dh.yield %last : !F
    }
    %recorded = dh.record(%y) wrt (%x) : (!F) -> !F
    dh.yield %recorded : !dh.tape
  }
  %gradient = dh.pullback %tape(%ct) : (!F) -> !F
  return %gradient : !F
}

// CHECK-LABEL: @branch_keeps_its_element(
// CHECK: dh.empty f32 [%{{.*}}, 1]
// CHECK-NOT: dh.empty
// CHECK: return
func.func @branch_keeps_its_element(%x0: !F, %ct: !F, %n0: index, %p0: !B) -> !F {
  %tape = dh.vjp(%x0, %n0, %p0) : (!F, index, !B) -> !dh.tape {
  ^bb0(%input: !F, %n: index, %p: !B):
    %x = dh.watch(%input) : (!F) -> !F
    %y = dh.for %n(%p, %x) : (!B, !F) -> !F {
    ^bb0(%q: !B, %a: !F):
      %trip = dh.trip
      %next = dh.if %q(%trip, %a) : !B, (index, !F) -> !F {
      ^bb0(%i: index, %b: !F):
        %old = dh.slice %b [%i] [1] [1] : !F -> !E
        %new = dh.sin %old : !E
        %c = dh.update_slice %b [%i] [1] [1] = %new : !F, !E -> !F
        dh.yield %c : !F
      } else {
      ^bb0(%i: index, %b: !F):
        dh.yield %b : !F
      }
      dh.yield %next : !F
    }
    %recorded = dh.record(%y) wrt (%x) : (!F) -> !F
    dh.yield %recorded : !dh.tape
  }
  %gradient = dh.pullback %tape(%ct) : (!F) -> !F
  return %gradient : !F
}
