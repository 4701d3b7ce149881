// RUN: split-file %s %t
// RUN: downhaul-opt %t/good.mlir --dh-cpu-pipeline=arch=x86-64-v4 \
// RUN:   --dh-check-machine-code=arch=x86-64-v4 | FileCheck %s --check-prefix=WIDE
// RUN: downhaul-opt %t/good.mlir --dh-cpu-pipeline=arch=znver3:0 \
// RUN:   --dh-check-machine-code=arch=znver3:0 | FileCheck %s --check-prefix=NARROW
// RUN: not downhaul-opt %t/good.mlir --dh-cpu-pipeline=arch=abacus 2>&1 \
// RUN:   | FileCheck %s --check-prefix=ARCH
// RUN: not downhaul-opt %t/absent.mlir --dh-check-machine-code=arch=abacus 2>&1 \
// RUN:   | FileCheck %s --check-prefix=ARCH
// RUN: not downhaul-opt %t/good.mlir --dh-check-machine-code 2>&1 | FileCheck %s --check-prefix=EARLY
// RUN: not downhaul-opt %t/absent.mlir --dh-check-machine-code 2>&1 \
// RUN:   | FileCheck %s --check-prefix=ABSENT

// WIDE: llvm.fadd {{.*}} vector<16xf32>
// NARROW: llvm.fadd {{.*}} vector<4xf32>
// ARCH: unknown arch 'abacus'
// EARLY: cannot translate to LLVM IR
// ABSENT: Symbols not found: [ dhAbsent ]

//--- good.mlir
func.func @main(%x: tensor<1024xf32>) -> tensor<1024xf32> {
  %y = dh.add %x, %x : tensor<1024xf32>
  return %y : tensor<1024xf32>
}

//--- absent.mlir
llvm.func @dhAbsent()
llvm.func @dhUnwind()
llvm.func @main() {
  llvm.call @dhUnwind() : () -> ()
  llvm.call @dhAbsent() : () -> ()
  llvm.return
}
