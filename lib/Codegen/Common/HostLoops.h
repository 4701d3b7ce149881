#ifndef DOWNHAUL_CODEGEN_COMMON_HOSTLOOPS_H
#define DOWNHAUL_CODEGEN_COMMON_HOSTLOOPS_H

#include "mlir/IR/Region.h"

namespace mlir::dh {

/// Moves to the stack the small buffers that only the host's loops touch, and takes the checks out
/// of its innermost loops.
void tidyHostLoops(Region &hostCode);

} // namespace mlir::dh

#endif // DOWNHAUL_CODEGEN_COMMON_HOSTLOOPS_H
