#ifndef DOWNHAUL_CODEGEN_COMMON_INDEPENDENCE_H
#define DOWNHAUL_CODEGEN_COMMON_INDEPENDENCE_H

#include "Bounds.h"

#include "mlir/IR/Value.h"

namespace mlir::dh {

/// Finds whether each trip of a loop keeps to its own row of every buffer that the host stores to.
class Independence {
public:
  /// `trip` is the loop's counter. The symbols before it do not change in the loop.
  explicit Independence(SizeSymbol trip) : trip(trip) {}

  /// Takes an access to a buffer from outside the loop, with the bounds that hold there.
  void add(Value buffer, const SizeExpr &offset, bool isStore, const Bounds &bounds);
  bool holds() const;

private:
  /// Trip `t` stays within `abs(step)` elements from `start + t * step`.
  struct Rows {
    SizeExpr start, step;

    bool operator==(const Rows &other) const { return start == other.start && step == other.step; }
  };
  struct Uses {
    /// What all accesses agree on.
    std::optional<Rows> rows;
    bool stores = false;
  };

  std::optional<Rows> rowsOf(const SizeExpr &offset, const Bounds &bounds) const;

  SizeSymbol trip;
  DenseMap<Value, Uses> buffers;
};

} // namespace mlir::dh

#endif // DOWNHAUL_CODEGEN_COMMON_INDEPENDENCE_H
