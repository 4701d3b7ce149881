// Inside a loop on the CPU, the host itself computes single elements and short vectors.
//
// What it has computed is a scalar: a formula that reads no memory. That is a constant, a
// polynomial in the host's symbols, or the bits of one symbol. A kernel takes it as it takes a
// size.

#ifndef DOWNHAUL_CODEGEN_COMMON_SCALARCODE_H
#define DOWNHAUL_CODEGEN_COMMON_SCALARCODE_H

#include "HostBuilder.h"
#include "Independence.h"
#include "Stage.h"

namespace mlir::dh {

class ScalarCode {
public:
  ScalarCode(HostBuilder &host, ExprPool &pool, std::vector<Segment> &segments)
      : host(host), pool(pool), segments(segments), outerSymbols(host.getSymbolCount()) {}

  static bool isSingle(const LazyTensor &tensor) { return productOf(tensor.shape) == 1; }
  /// Whether a reduction that is not launched yet gives part of a formula. Others may still join
  /// it.
  bool awaitsReduction(const LazyTensor &tensor);

  /// Whether a size may differ from trip to trip.
  bool varies(const SizeExpr &size) const;

  /// Runs `build`, which lowers the body of a loop with this counter, and notes on the loop whether
  /// the trips are independent.
  void watchTrips(Operation *loop, const SizeExpr &counter, function_ref<void()> build);

  // These take tensors of a single element.
  LazyTensor compute(const LazyTensor &single);
  Value valueOf(const LazyTensor &single);
  SizeExpr sizeOf(const LazyTensor &single);
  /// The tensor of a type that has one element, which is `value`.
  LazyTensor holding(Value value, Type type);
  /// Notes what follows, until the end of the host's block, from a bool having this value.
  void assume(const LazyTensor &condition, bool holds);
  /// Whether a bool is known to be true.
  bool isTrue(const LazyTensor &condition);

  /// Writes out a loop of a few positions, and does nothing for any other.
  bool unroll(const Loop &loop);

private:
  /// What is not negative when a bool is false, and when it is true.
  using Consequences = std::array<std::vector<SizeExpr>, 2>;
  /// What an integer is at least, at most, and one of.
  struct Limits {
    std::vector<SizeExpr> lower, upper, choices;
    /// Whether it is an index, wrapped if that is negative.
    bool isWrapped = false;
  };

  // ScalarCode.cpp
  /// The scalar that a formula gives at one position.
  const Expr *compute(const Expr *formula, ArrayRef<SizeExpr> position = {});
  const Expr *computeNode(const Expr &node, ArrayRef<const Expr *> operands);
  const Expr *scalarFor(Value value, Type dtype, const Limits &limits);
  const Expr *scalarFor(Value value, Type dtype) { return scalarFor(value, dtype, {}); }
  Value valueOf(const Expr *scalar);
  MixedSizes addressOf(const Layout &layout, const Expr *indirect, bool isStore);
  /// Whether a stage that is not launched yet has an access to `buffer` that passes `test`.
  bool isAwaited(Value buffer, function_ref<bool(const Store *)> test);
  /// Has those stages run before a load or store, if their order matters.
  void order(Operation *access, Value buffer);

  // ScalarIntegers.cpp
  std::optional<SizeExpr> polynomialOf(const Expr *scalar);
  const Expr *integer(const SizeExpr &polynomial);
  /// The result of a scalar function, if that needs no code.
  const Expr *fold(const Expr &node, ArrayRef<const Expr *> operands);
  Consequences consequencesOf(const Expr &node, ArrayRef<const Expr *> operands);
  Limits limitsOf(const Expr &node, ArrayRef<const Expr *> operands);

  HostBuilder &host;
  ExprPool &pool;
  std::vector<Segment> &segments;
  unsigned outerSymbols;
  /// The counted loops that are being lowered.
  std::vector<std::pair<Operation *, Independence>> loops;
  /// The scalars that are the bits of a symbol.
  DenseMap<const Expr *, Value> values;
  DenseMap<const Expr *, Consequences> consequences;
};

} // namespace mlir::dh

#endif // DOWNHAUL_CODEGEN_COMMON_SCALARCODE_H
