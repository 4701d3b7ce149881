// What is known of the numbers that the host computes: that a loop's counter is below its count,
// or that an index has passed its check. Facts are about whole numbers, which do not wrap.

#ifndef DOWNHAUL_CODEGEN_COMMON_BOUNDS_H
#define DOWNHAUL_CODEGEN_COMMON_BOUNDS_H

#include "SizeExpr.h"

namespace mlir::dh {

class Bounds {
public:
  /// A long double holds any i64 exactly, and the product of two without wrapping.
  struct Range {
    long double low, high;
  };

  /// Symbols come in the order of their ids.
  void addSymbol(bool nonNegative);
  /// Notes that a symbol equals one of `choices`, which have older symbols only.
  void choose(const SizeExpr &symbol, ArrayRef<SizeExpr> choices);
  void assumeAtMost(const SizeExpr &lhs, const SizeExpr &rhs);
  /// Runs `build`, and then forgets what it assumed.
  void scoped(function_ref<void()> build);

  /// True only if it is so for all values that the symbols may have here.
  bool isAtMost(const SizeExpr &lhs, const SizeExpr &rhs) const;
  Range rangeOf(const SizeExpr &size) const;
  /// Whether an i64 holds a polynomial's value without wrapping.
  bool fits(const SizeExpr &size) const;
  /// Whether the coefficients of `lhs * rhs` are far from wrapping.
  static bool canMultiply(const SizeExpr &lhs, const SizeExpr &rhs = 1);

private:
  /// The bounds of a symbol have older symbols only, so that replacing it by one makes progress.
  struct Symbol {
    Range range;
    std::vector<SizeExpr> lower, upper, choices;
  };

  bool isNonNegative(const SizeExpr &gap, int &effort) const;

  std::vector<Symbol> symbols;
  /// What symbols were before each assumption.
  std::vector<std::pair<unsigned, Symbol>> history;
};

} // namespace mlir::dh

#endif // DOWNHAUL_CODEGEN_COMMON_BOUNDS_H
