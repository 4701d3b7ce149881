#ifndef DOWNHAUL_TRANSFORMS_PACKWEIGHTS_H
#define DOWNHAUL_TRANSFORMS_PACKWEIGHTS_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::dh {

/// Has large products read weights that are their right operands from copies in the order that
/// the CPU's kernel wants. The graph means what it did, and the copies depend on weights alone.
void packWeights(func::FuncOp function, function_ref<bool(Value)> isWeight);

} // namespace mlir::dh

#endif // DOWNHAUL_TRANSFORMS_PACKWEIGHTS_H
