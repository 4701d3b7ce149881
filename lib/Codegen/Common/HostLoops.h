#ifndef DOWNHAUL_CODEGEN_COMMON_HOSTLOOPS_H
#define DOWNHAUL_CODEGEN_COMMON_HOSTLOOPS_H

#include "mlir/IR/Region.h"

namespace mlir::dh {

/// On an `scf.for` whose loads and stores never meet those of another trip.
inline constexpr StringLiteral kIndependentAttr = "dhk.independent";
/// On one that threads may share: the rough cycles of a trip.
inline constexpr StringLiteral kWorkAttr = "dhk.work";
/// On the `arith.select` that makes a negative index count from the end.
inline constexpr StringLiteral kWrapAttr = "dhk.wrap";

/// Moves to the stack the small buffers that only the host's loops touch, takes the checks out of
/// its innermost loops, and chooses the loops for threads.
void tidyHostLoops(Region &hostCode);

} // namespace mlir::dh

#endif // DOWNHAUL_CODEGEN_COMMON_HOSTLOOPS_H
