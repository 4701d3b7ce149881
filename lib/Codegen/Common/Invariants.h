#ifndef DOWNHAUL_CODEGEN_COMMON_INVARIANTS_H
#define DOWNHAUL_CODEGEN_COMMON_INVARIANTS_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::dh {

/// Computes before each loop the tensors that are the same on every trip, where reading them back
/// is cheaper than computing them again. Upstream's pass cannot move ops out of isolated regions.
void hoistInvariants(func::FuncOp graph);

} // namespace mlir::dh

#endif // DOWNHAUL_CODEGEN_COMMON_INVARIANTS_H
