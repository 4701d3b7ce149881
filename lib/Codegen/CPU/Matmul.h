#ifndef DOWNHAUL_CODEGEN_CPU_MATMUL_H
#define DOWNHAUL_CODEGEN_CPU_MATMUL_H

#include "../Common/EntryBuilder.h"
#include "Plan.h"
#include "VectorEmitter.h"

namespace mlir::dh::cpu {

// These two serve all products of an element type. They take a `DhStrip` and a `DhMove`.
void buildStripKernel(Type element, const Machine &machine, LLVM::LLVMFuncOp function);
void buildMoveKernel(Type element, const Machine &machine, LLVM::LLVMFuncOp function);

/// The names of the functions that a product calls. There need be no epilogue.
struct ProductKernels {
  std::string strip, move, epilogue;
};

/// A `DhProduct` and what follows it, up to the epilogue's arguments.
Values wordsOfProduct(Emitter &host, const MatmulCall &matmul, const Machine &machine,
                      const ProductKernels &kernels);

} // namespace mlir::dh::cpu

#endif // DOWNHAUL_CODEGEN_CPU_MATMUL_H
