#ifndef DOWNHAUL_CODEGEN_NVVM_LOOPBODY_H
#define DOWNHAUL_CODEGEN_NVVM_LOOPBODY_H

#include "Plan.h"

namespace mlir::dh::nvvm {

using Bindings = KernelBindings;

/// Builds what one thread does at one position, for each of its lanes.
///
/// Where all packets are aligned, a thread's lanes are adjacent. Otherwise they lie far apart, and
/// it is each lane of adjacent threads that is adjacent. Memory is read in whole lines either way.
class LoopBody {
public:
  LoopBody(DeviceEmitter &emitter, const Bindings &bindings, const LoopPlan &plan);

  /// The schedule sets these: a coordinate for each axis, and the row within the block.
  SmallVector<Int> position;
  Int row = 0;
  const SmallVector<Int> sizes;
  /// The store of each accumulator: for each that combines, one for each lane.
  SmallVector<dhk::StoreOp> reductions;

  /// Builds the whole body, and returns the accumulators with this position's values combined in.
  Values build(ValueRange accumulators = {});
  /// Runs `build` once, or once for each version of the steps.
  Values inEachVersion(function_ref<Values()> build);
  /// Stores results, each of which is a lane's if there are as many as accumulators.
  void storeResults(ValueRange results);

  // For a loop of one lane.
  /// Builds only what one scalar needs.
  Value evaluate(Value scalar);
  void updateAtomically(dhk::StoreOp store);

private:
  struct Lane {
    /// From the first lane. It is 0 past the end, so that such a lane may still load.
    Int distance;
    /// Null if the lane is always within the axis.
    Value exists;
  };

  Value buildAlignmentTest();
  void enterPosition();
  bool isPacket(Operation *op) const;
  Value valueOf(Value scalar, size_t lane);
  Value scalarAt(Value scalar);
  template <typename Op>
  Int locate(Op op, size_t lane);
  template <typename Op>
  Value address(Op op, size_t lane);
  Value load(dhk::LoadOp op, size_t lane, Type type);
  void buildValue(Operation &op);
  void loadPackets(dhk::LoadOp first);
  void storeLanes(dhk::StoreOp store, function_ref<Value(size_t)> valueAt);
  void buildStore(dhk::StoreOp store);

  DeviceEmitter &emitter;
  const Bindings &bindings;
  LoopPlan plan;
  DenseSet<Operation *> varying;
  /// Null where that is known, and `plan` tells.
  Value isAligned;

  // At the current position.
  SmallVector<Int> first;
  SmallVector<Lane, 8> lanes;
  /// Whether the lanes are a whole, aligned packet. Null likewise.
  Value isWhole;
  /// One value for each lane, or one for all.
  DenseMap<Value, Values> values;
};

} // namespace mlir::dh::nvvm

#endif // DOWNHAUL_CODEGEN_NVVM_LOOPBODY_H
