#ifndef DOWNHAUL_CODEGEN_CPU_LOOPBODY_H
#define DOWNHAUL_CODEGEN_CPU_LOOPBODY_H

#include "Plan.h"
#include "VectorEmitter.h"

namespace mlir::dh::cpu {

struct Bindings : KernelBindings {
  /// How many axes make up a row.
  unsigned shared = 0;
};

/// Builds a loop's scalar code at one position, as vectors along the planned axis.
class LoopBody {
public:
  LoopBody(VectorEmitter &emitter, const Bindings &bindings, LoopPlan plan);

  /// The position on each axis, which the schedule sets.
  SmallVector<Int> position;
  /// How far each stream is from that position, on the plan's stream axis.
  SmallVector<Int> streamOffsets;
  /// The stores that combine, in the order of the accumulators: stream by stream.
  SmallVector<dhk::StoreOp> reductions;

  /// Builds what does not change along the vector axis. With no such axis, that is everything.
  void buildUniform();
  Value &scalarOf(Value value) { return scalars[{stream, value}]; }
  /// Builds the rest, and returns the accumulators with this position's values combined in.
  /// Where the plan folds an axis, each of `lanes` stands for the whole of that.
  Values buildVarying(const Lanes &lanes, ValueRange accumulators);

  /// An element, and the distances to the next on the vector axis and on the folded one.
  template <typename Element>
  struct Place {
    Element element;
    Int stride, foldStride;
  };

  /// Where a reduction's result for the current position goes.
  Place<Value> targetOf(size_t reduction);

private:
  void buildStreamUniform();
  void buildStreamVarying(const Lanes &lanes, ValueRange accumulators, Values &combined);
  /// At the current position, or `ahead` rows after it.
  template <typename Op>
  Place<Int> locate(Op op, Int rowStride = 0, int64_t ahead = 0);
  template <typename Op>
  Place<Value> address(Op op, int64_t ahead = 0);
  Value vectorOf(Value scalar, const Lanes &lanes);
  Value loadVector(dhk::LoadOp load, const Lanes &lanes);
  Value indexVector(dhk::IndexOp index, const Lanes &lanes);
  void storeVector(dhk::StoreOp store, const Lanes &lanes);
  void prefetchForOthers(const Lanes &lanes);
  Value accumulate(dhk::StoreOp reduction, Value accumulator, const Lanes &lanes);

  VectorEmitter &emitter;
  const Bindings &bindings;
  LoopPlan plan;
  DenseSet<Operation *> varying;
  int64_t stream = 0;
  /// For a load that moves only along the folded axis, this is a vector of all that it reads.
  DenseMap<std::pair<int64_t, Value>, Value> scalars;
  DenseMap<Value, Value> vectors;
  /// What the first stream has loaded for each of them.
  DenseMap<Value, Values> transposed;
};

} // namespace mlir::dh::cpu

#endif // DOWNHAUL_CODEGEN_CPU_LOOPBODY_H
