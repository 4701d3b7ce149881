#ifndef DOWNHAUL_CODEGEN_KERNELOPS_H
#define DOWNHAUL_CODEGEN_KERNELOPS_H

#include "downhaul/Dialect/Dialect.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/SymbolTable.h"

#include "downhaul/Codegen/KernelDialect.h.inc"

#define GET_OP_CLASSES
#include "downhaul/Codegen/KernelOps.h.inc"

namespace mlir::dhk {

/// Buffers, scratch blocks and arena places start on a cache line.
inline constexpr int64_t kAlignment = 64;

inline Type elementTypeOf(Value buffer) {
  return cast<MemRefType>(buffer.getType()).getElementType();
}

/// The bytes that an element takes in memory.
inline int64_t bytesOf(Type element) { return (element.getIntOrFloatBitWidth() + 7) / 8; }

} // namespace mlir::dhk

#endif // DOWNHAUL_CODEGEN_KERNELOPS_H
