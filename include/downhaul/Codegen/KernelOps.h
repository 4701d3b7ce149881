#ifndef DOWNHAUL_CODEGEN_KERNELOPS_H
#define DOWNHAUL_CODEGEN_KERNELOPS_H

#include "downhaul/Dialect/Dialect.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/SymbolTable.h"
#include "mlir/IR/TypeUtilities.h"

#include "downhaul/Codegen/KernelDialect.h.inc"

#define GET_OP_CLASSES
#include "downhaul/Codegen/KernelOps.h.inc"

namespace mlir::dhk {

/// Buffers, scratch blocks and arena places start on a cache line.
inline constexpr int64_t kAlignment = 64;

/// The type of an element in a kernel. Integers are signless there, and a half is its bits.
inline Type scalarTypeOf(Type element) {
  if (!element.isUnsignedInteger() && !element.isF16() && !element.isBF16())
    return element;
  return IntegerType::get(element.getContext(), element.getIntOrFloatBitWidth());
}

/// What a buffer's elements mean.
inline Type dtypeOf(Value buffer) { return getElementTypeOrSelf(buffer); }

/// What loading from a buffer gives.
inline Type elementTypeOf(Value buffer) { return scalarTypeOf(dtypeOf(buffer)); }

/// The bytes that an element takes in memory.
inline int64_t bytesOf(Type element) { return (element.getIntOrFloatBitWidth() + 7) / 8; }

} // namespace mlir::dhk

#endif // DOWNHAUL_CODEGEN_KERNELOPS_H
