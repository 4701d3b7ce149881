#ifndef DOWNHAUL_CODEGEN_COMMON_LOOPFUNCTIONS_H
#define DOWNHAUL_CODEGEN_COMMON_LOOPFUNCTIONS_H

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

namespace mlir::dh {

/// Host code runs once and is not optimised, but its loops are worth LLVM's best. Each becomes a
/// function of its own, and equal ones are kept once.
class LoopFunctions {
public:
  /// Moves the blocks in [first, end), which return a status, to a function, and calls that at
  /// `caller`. No pointer that they take from outside may reach what is written through another.
  LLVM::CallOp extract(Block *first, Block *end, OpBuilder &caller, Location loc);
  /// A `DhKernel` that makes a call, with its range of tasks for `begin` and `end`. Its words are
  /// the call's operands.
  LLVM::LLVMFuncOp kernelFor(LLVM::CallOp call, Value begin, Value end);

private:
  size_t count = 0;
  /// By their number of ops.
  DenseMap<size_t, SmallVector<LLVM::LLVMFuncOp, 1>> functions;
};

} // namespace mlir::dh

#endif // DOWNHAUL_CODEGEN_COMMON_LOOPFUNCTIONS_H
