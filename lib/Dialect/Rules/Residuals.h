#ifndef DOWNHAUL_LIB_DIALECT_RULES_RESIDUALS_H
#define DOWNHAUL_LIB_DIALECT_RULES_RESIDUALS_H

#include "Splitter.h"

#include "llvm/ADT/SetVector.h"

namespace mlir::dh::rules {

/// A guess, where sizes are dynamic.
double estimateElements(Value tensor);

/// Decides how the linear ops of a loop's body get the other values that they use: from outside
/// the loop, from a tape with a row for each trip, or by computing them again.
class Residuals {
public:
  /// Builds what is the same in all trips in front of `loop`, whose body is split.
  Residuals(Operation *loop, Value count, Splitter &splitter);

  /// The values of the body that have a counterpart outside it.
  const IRMapping &getHoisted() const { return hoisted; }
  ArrayRef<Value> getTaped() const { return taped.getArrayRef(); }
  /// Whether a value's shape changes from trip to trip, within bounds.
  bool isPadded(Value value) const { return bounds.contains(value); }
  /// The sizes of a row of a value's tape, outside the loop.
  const Sizes &getSizes(Value value) const { return (isPadded(value) ? bounds : shapes).at(value); }
  double estimateBits(Value value) const;
  bool isRecomputed(Operation *op) const { return recomputed.contains(op); }

private:
  void survey(Operation &op);
  void boundSlice(SliceOp op);
  void boundTapes(ForOp op);
  Value buildLargest(Value size);
  bool hasFixedShape(Value value) const;
  bool mustRecompute(Value value) const;
  SetVector<Value> findNeeded();
  DenseSet<Value> chooseInputsToTape(const SetVector<Value> &needed);

  Splitter &splitter;
  Block &body;
  Value count;
  IRMapping hoisted;
  /// A size is null if it may change from trip to trip.
  DenseMap<Value, Sizes> shapes;
  DenseMap<Value, Sizes> bounds;
  /// The inner loops whose tapes are padded.
  DenseSet<Operation *> paddedLoops;
  /// What depends neither on the trip nor on a carried value.
  DenseSet<Value> invariant;
  /// What is invariant, or a cheap function of that and the trip's number.
  DenseSet<Value> free;
  SetVector<Value> taped;
  DenseSet<Operation *> recomputed;
};

} // namespace mlir::dh::rules

#endif // DOWNHAUL_LIB_DIALECT_RULES_RESIDUALS_H
