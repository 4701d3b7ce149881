#ifndef DOWNHAUL_LIB_DIALECT_RULES_BATCHER_H
#define DOWNHAUL_LIB_DIALECT_RULES_BATCHER_H

#include "Dependence.h"

namespace mlir::dh::rules {

/// On a draw: how many of the `dh.vmap`s around it, from the outermost, it was made in.
inline constexpr StringLiteral kBatchDepthAttr = "dh.batch_depth";
/// On an op: it gives the next random state, which all members share.
inline constexpr StringLiteral kNextStateAttr = "dh.next_state";
/// On an op that gives a size: any larger one would do, so members or trips can share the largest.
inline constexpr StringLiteral kCapacityAttr = "dh.capacity";

bool isNextRandomState(Value value);
/// False for an earlier draw that a pullback inside `vmap` repeats.
bool wasDrawnIn(Operation *draw, VmapOp vmap);

/// The members that take a branch, or a trip of a loop. There is at least one.
struct Mask {
  Value active;
  /// For each member, the position of the first active one. Null if no member needs a stand-in.
  Value first;
};

/// Copies the body of a `dh.vmap`, giving each value that depends on the member a first axis for
/// the batch. A size or offset that does becomes a vector.
class Batcher : public RuleBuilder {
public:
  explicit Batcher(VmapOp vmap);

  VmapOp getVmap() const { return vmap; }
  OpFoldResult getBatchSize() const { return batchSize; }
  int64_t getDepth() const { return depth; }
  bool differsByMember(Operation *draw) const;

  bool isBatched(Value value) const { return batch.contains(value); }
  /// Marks the results of `op`, and what it carries, but for the random state.
  void markResults(Operation *op);
  void mark(Value value) { batch.mark(value); }

  Value get(Value value) const { return values.lookup(value); }
  /// With the axis for the batch, even if it is not batched.
  Value getBatched(Value value);
  /// With that axis if `model` is batched.
  Value getLike(Value value, Value model) {
    return isBatched(model) ? getBatched(value) : get(value);
  }
  Sizes getSizes(ArrayRef<int64_t> statics, ValueRange operands);
  Sizes withBatch(Sizes sizes) const;
  Type getBatchedType(Value value) const;

  void define(Value value, Value replacement);
  void cloneUnbatched(Operation *op) { clone(*op, values); }

  /// Does all ops but the terminator.
  void run(Block &block);

  /// `onTrue` for the active members, and `onFalse` for the others.
  Value choose(Value active, Value onTrue, Value onFalse);
  /// Gives the idle members the first active member's part of `tensor`. They then compute what it
  /// does, and so raise, loop and give NaN only if it does.
  Value standIn(const Mask &mask, Value tensor);

  /// The masks of the branches and loops that are being built, from the outermost.
  SmallVector<Mask> masks;
  /// Slices of a tensor that has no stand-ins, and updates that must spare the idle members.
  DenseMap<Operation *, SmallVector<Mask, 1>> maskedAccesses;
  /// Tells apart the draws of branches that run side by side from one state.
  int64_t stream = 0;

private:
  bool checkLimits(Value value);
  bool checkSizes(OpResult result);
  bool canBatch(Operation &op);

  VmapOp vmap;
  OpFoldResult batchSize;
  int64_t depth = 1;
  Dependence batch;
  DenseSet<Operation *> whollyMarked;
  IRMapping values;
};

/// Whether a loop sees its trips only as `count - 1 - trip`, as a transposed one does. Members with
/// fewer trips then start late, so that all have that number in common.
bool runsBackwards(ForOp loop);

/// The rule of an op that treats leading axes alike, whatever their number.
Value applyToBatch(Operation *op, Batcher &batcher);

/// Raises an error unless each member's `condition` holds, with the values of the first that fails.
void checkMembers(Batcher &batcher, Value condition, StringRef error, StringRef message,
                  ValueRange values);

} // namespace mlir::dh::rules

#endif // DOWNHAUL_LIB_DIALECT_RULES_BATCHER_H
