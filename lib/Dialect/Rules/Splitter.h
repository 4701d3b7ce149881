#ifndef DOWNHAUL_LIB_DIALECT_RULES_SPLITTER_H
#define DOWNHAUL_LIB_DIALECT_RULES_SPLITTER_H

#include "Dependence.h"

namespace mlir::dh::rules {

/// Rewrites what forward mode built until each op is linear in all its results, or in none. The
/// regions of a linear op may still compute, from its other inputs, what their linear ops need.
class Splitter : public RuleBuilder {
public:
  /// The arguments of `root` are the linear values.
  explicit Splitter(Block &root);

  bool isLinear(Value value) const { return linear.contains(value); }
  bool isLinear(Operation *op) const;

  void run(Block &block);

  /// Those of `values` for which the value of `model` in the same place is linear, or is not.
  Values pick(ValueRange values, ValueRange model, bool areLinear) const;

  /// What a region yields for the results that are linear, or that are not.
  Values pickYielded(Block &body, bool areLinear) const {
    return pick(yieldedBy(body), body.getParentOp()->getResults(), areLinear);
  }

  /// Replaces the results of `op`, each kind in order.
  void replace(Operation *op, ValueRange primals, ValueRange tangents);

private:
  Dependence linear;
  /// Replaced ops are kept, so that no new value takes the address of a marked one.
  Block replaced;
};

} // namespace mlir::dh::rules

#endif // DOWNHAUL_LIB_DIALECT_RULES_SPLITTER_H
