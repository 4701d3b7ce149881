// How one loop is vectorised, by a model of what each way costs.

#ifndef DOWNHAUL_CODEGEN_CPU_VECTORIZING_H
#define DOWNHAUL_CODEGEN_CPU_VECTORIZING_H

#include "Plan.h"

namespace mlir::dh::cpu {

/// Below this many positions, unrolling costs more time to compile than it will ever save.
inline constexpr int64_t kFewPositions = 2048;

/// A size, or a guess at one that is not known.
int64_t estimate(int64_t size);
double countOf(ArrayRef<int64_t> sizes);

/// The cheapest axis for a loop's vectors, and their shape, in a kernel that shares some axes.
LoopPlan vectorize(dhk::LoopOp loop, unsigned shared, const Machine &machine);

/// If `store` writes every second, third or fourth element along `axis`, it and the stores that
/// write those between, in memory order. Empty unless nothing else in the loop touches the buffer.
SmallVector<dhk::StoreOp> findInterleavedStores(dhk::StoreOp store, unsigned axis);

/// Whether a load is contiguous on the cross axis of a plan, and scattered along its vectors.
bool isTransposed(dhk::LoadOp load, const LoopPlan &plan);

} // namespace mlir::dh::cpu

#endif // DOWNHAUL_CODEGEN_CPU_VECTORIZING_H
