// Kernels as functions of the type `DhKernel`, and how to launch each.

#ifndef DOWNHAUL_CODEGEN_CPU_KERNEL_H
#define DOWNHAUL_CODEGEN_CPU_KERNEL_H

#include "../Common/EntryBuilder.h"
#include "LoopBody.h"

namespace mlir::dh::cpu {

/// The arguments of `dhParallelFor`.
struct Launch {
  /// Pointers and integers, one word each.
  Values words;
  Int tasks, work, scratchBytes;
  Int grain = 1;
};

void buildKernel(const KernelPlan &plan, LLVM::LLVMFuncOp function);
Launch prepareKernelLaunch(Emitter &host, const KernelPlan &plan, ValueRange buffers,
                           ArrayRef<Int> sizes);

} // namespace mlir::dh::cpu

#endif // DOWNHAUL_CODEGEN_CPU_KERNEL_H
