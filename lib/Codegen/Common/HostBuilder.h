#ifndef DOWNHAUL_CODEGEN_COMMON_HOSTBUILDER_H
#define DOWNHAUL_CODEGEN_COMMON_HOSTBUILDER_H

#include "Bounds.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/ImplicitLocOpBuilder.h"

#include <unordered_map>
#include <unordered_set>

namespace mlir::dh {

/// Static and dynamic sizes, as ops take them.
struct MixedSizes {
  SmallVector<Value> dynamic;
  SmallVector<int64_t> statics;

  /// `valueOf` gives null for a size that is to be static.
  MixedSizes(ArrayRef<SizeExpr> sizes, function_ref<Value(const SizeExpr &)> valueOf);
};

/// A check that two sizes are equal.
struct SizeEquation {
  SizeExpr lhs, rhs;
  Location loc;
};

/// Builds the host's side of a function: its buffers, its size arithmetic, and checks of what
/// cannot be proved about sizes.
class HostBuilder : public ImplicitLocOpBuilder {
public:
  using ImplicitLocOpBuilder::ImplicitLocOpBuilder;

  /// A new symbol for a host value of type index.
  SizeExpr symbolFor(Value value, bool nonNegative);
  /// A new symbol for the counter of the loop that is being built.
  SizeExpr counterFor(Value counter, const SizeExpr &count);
  unsigned getSymbolCount() const { return symbols.size(); }
  Value valueOf(const SizeExpr &size);
  MixedSizes mixed(ArrayRef<SizeExpr> sizes);
  /// `size / divisor`, rounded down, for a size that is not negative.
  SizeExpr divide(const SizeExpr &size, int64_t divisor);

  /// 0 for a size of 0, and otherwise 1.
  SizeExpr atMostOne(const SizeExpr &size);

  /// Builds at the end of a block that may never run, so that its checks prove nothing outside it.
  void within(Block *block, function_ref<void()> build);

  Value allocate(Type element, const SizeExpr &count);

  /// Checks that two sizes are equal, and returns the better known.
  SizeExpr unify(const SizeExpr &lhs, const SizeExpr &rhs);
  Sizes unify(ArrayRef<SizeExpr> lhs, ArrayRef<SizeExpr> rhs);
  ArrayRef<SizeEquation> getEquations() const { return equations; }
  void requireSize(const SizeExpr &size);
  /// Checks that computing `count` cannot overflow.
  void requireNoOverflow(const SizeExpr &count);
  /// Checks that a size is far from overflowing, as that of any axis in memory is.
  void requireModest(const SizeExpr &size);
  void requireNonZero(const SizeExpr &divisor);
  /// Checks that `index` lies on an axis of `size` elements, unless `users` is 0.
  void requireInRange(const SizeExpr &index, const SizeExpr &size, const SizeExpr &users);

  /// What is known of the symbols where building goes on.
  Bounds bounds;

private:
  bool isAvailable(Value value);
  Value compare(arith::CmpIPredicate predicate, const SizeExpr &lhs, const SizeExpr &rhs);

  SmallVector<Value> symbols;
  std::vector<SizeEquation> equations;
  std::unordered_map<SizeExpr, Value, SizeExpr::Hash> computed;
  std::unordered_set<SizeExpr, SizeExpr::Hash> knownZero, knownSmall;
};

} // namespace mlir::dh

#endif // DOWNHAUL_CODEGEN_COMMON_HOSTBUILDER_H
