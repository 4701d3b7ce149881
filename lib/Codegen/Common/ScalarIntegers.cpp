// Indices stay polynomials in the loops' counters for as long as they cannot wrap. Most of their
// checks are then decided here, and slices that they start are seen to be apart.

#include "ScalarCode.h"

using namespace mlir;
using namespace mlir::dh;

/// Longer polynomials cost more to evaluate at each use than knowing them saves.
constexpr size_t kMostFactors = 8;

template <typename... Ops>
static bool applies(const Expr &node) {
  return ((node.function == Ops::getOperationName()) || ...);
}

static std::optional<bool> truthOf(const Expr *scalar) {
  if (scalar->kind != Expr::Constant || !scalar->type.isInteger(1))
    return std::nullopt;
  return !cast<IntegerAttr>(scalar->attribute).getValue().isZero();
}

static Comparison comparisonOf(const Expr &node) {
  return static_cast<Comparison>(cast<IntegerAttr>(node.attribute).getInt());
}

std::optional<SizeExpr> ScalarCode::polynomialOf(const Expr *scalar) {
  if (!scalar->type.isSignlessInteger(64))
    return std::nullopt;
  SizeExpr polynomial = scalar->kind == Expr::Constant
                            ? cast<IntegerAttr>(scalar->attribute).getInt()
                            : scalar->layout.offset;
  return Bounds::canMultiply(polynomial) ? std::optional(polynomial) : std::nullopt;
}

const Expr *ScalarCode::integer(const SizeExpr &polynomial) {
  if (std::optional<int64_t> known = polynomial.getStatic())
    return pool.integer(host.getI64Type(), *known);
  return pool.index(host.getI64Type(), {{}, polynomial, {}});
}

const Expr *ScalarCode::fold(const Expr &node, ArrayRef<const Expr *> operands) {
  auto truth = [&](bool holds) { return pool.integer(host.getI1Type(), holds); };
  if (std::optional<bool> first = truthOf(operands.front())) {
    if (applies<SelectOp>(node))
      return operands[*first ? 1 : 2];
    if (applies<NotOp>(node))
      return truth(!*first);
  }
  if (applies<AndOp, OrOp>(node))
    for (unsigned side : {0, 1})
      if (std::optional<bool> known = truthOf(operands[side]))
        return operands[*known == applies<OrOp>(node) ? side : 1 - side];

  std::optional<SizeExpr> x = polynomialOf(operands.front());
  std::optional<SizeExpr> y = polynomialOf(operands.back());
  if (!x || !y)
    return nullptr;
  const Bounds &bounds = host.bounds;
  if (applies<CompareOp>(node)) {
    Consequences outcomes = consequencesOf(node, operands);
    for (bool holds : {false, true})
      for (const SizeExpr &gap : outcomes[holds])
        if (bounds.isAtMost(gap, -1))
          return truth(!holds);
    bool isEquality = llvm::is_contained({Comparison::eq, Comparison::ne}, comparisonOf(node));
    return isEquality && x == y ? truth(comparisonOf(node) == Comparison::eq) : nullptr;
  }
  if (applies<MinOp, MaxOp>(node)) {
    if (bounds.isAtMost(*x, *y))
      return operands[applies<MinOp>(node) ? 0 : 1];
    return bounds.isAtMost(*y, *x) ? operands[applies<MinOp>(node) ? 1 : 0] : nullptr;
  }
  if (applies<ModOp>(node))
    return bounds.isAtMost(0, *x) && bounds.isAtMost(*x + 1, *y) ? operands[0] : nullptr;
  if (applies<FloorDivOp>(node))
    return *y == 1 ? operands[0] : nullptr;
  if (!applies<AddOp, SubOp, NegOp>(node) && !(applies<MulOp>(node) && Bounds::canMultiply(*x, *y)))
    return nullptr;
  SizeExpr result = applies<AddOp>(node)   ? *x + *y
                    : applies<SubOp>(node) ? *x - *y
                    : applies<NegOp>(node) ? *x * -1
                                           : *x * *y;
  size_t factors = 0;
  for (const auto &term : result.getTerms())
    factors += term.first.size();
  return factors <= kMostFactors && bounds.fits(result) ? integer(result) : nullptr;
}

ScalarCode::Consequences ScalarCode::consequencesOf(const Expr &node,
                                                    ArrayRef<const Expr *> operands) {
  Consequences first = consequences.lookup(operands.front());
  if (applies<NotOp>(node))
    return {first[true], first[false]};
  if (applies<AndOp, OrOp>(node)) {
    bool shared = applies<AndOp>(node);
    llvm::append_range(first[shared], consequences[operands.back()][shared]);
    first[shared].resize(std::min(first[shared].size(), kMostFactors));
    first[!shared].clear();
    return first;
  }
  std::optional<SizeExpr> x = polynomialOf(operands.front());
  std::optional<SizeExpr> y = polynomialOf(operands.back());
  if (!applies<CompareOp>(node) || !x || !y)
    return {};
  SizeExpr above = *x - *y, below = *y - *x;
  switch (comparisonOf(node)) {
  case Comparison::eq:
    return {{{}, {above, below}}};
  case Comparison::ne:
    return {{{above, below}, {}}};
  case Comparison::lt:
    return {{{above}, {below - 1}}};
  case Comparison::le:
    return {{{above - 1}, {below}}};
  case Comparison::gt:
    return {{{below}, {above - 1}}};
  case Comparison::ge:
    return {{{below - 1}, {above}}};
  }
  llvm_unreachable("unknown comparison");
}

ScalarCode::Limits ScalarCode::limitsOf(const Expr &node, ArrayRef<const Expr *> operands) {
  if (!node.type.isSignlessInteger(64))
    return {};
  if (auto from = dyn_cast<IntegerType>(operands.front()->type);
      from && from.getWidth() < 64 && applies<ConvertOp>(node)) {
    int64_t count = int64_t{1} << from.getWidth();
    int64_t lowest = from.isUnsigned() || from.getWidth() == 1 ? 0 : -count / 2;
    return {{lowest}, {lowest + count - 1}, {}};
  }
  std::optional<SizeExpr> x = polynomialOf(operands.take_back(2).front());
  std::optional<SizeExpr> y = polynomialOf(operands.back());
  if (!x || !y)
    return {};
  const Bounds &bounds = host.bounds;
  if (applies<MinOp>(node))
    return {{}, {*x, *y}, {*x, *y}};
  if (applies<MaxOp>(node))
    return {{*x, *y}, {}, {*x, *y}};
  if (applies<ModOp>(node) && bounds.isAtMost(1, *y))
    return {{0}, {*y - 1}, {}};
  if (applies<FloorDivOp>(node) && bounds.isAtMost(0, *x) && bounds.isAtMost(0, *y))
    return {{0}, {*x}, {}};
  if (applies<AndOp>(node) && bounds.isAtMost(0, *y))
    return {{0}, {*y}, {}};
  if (!applies<SelectOp>(node))
    return {};
  // A checked index `y`, wrapped by `select(y < 0, y + size, y)`, lies on its axis.
  SizeExpr size = *x - *y;
  if (consequences[operands.front()] == Consequences{{{*y}, {*y * -1 - 1}}} &&
      bounds.isAtMost(0, *x) && bounds.isAtMost(*y + 1, size))
    return {{0}, {size - 1}, {}, /*isWrapped=*/true};
  return {{}, {}, {*x, *y}};
}
