#include "Bounds.h"

#include "llvm/ADT/STLExtras.h"

#include <cmath>

using namespace mlir;
using namespace mlir::dh;

/// A proof gives up after this many substitutions.
constexpr int kEffort = 64;
/// The bounds that a symbol keeps on each side.
constexpr size_t kMostBounds = 4;

namespace {

/// A polynomial as `slope * symbol + rest`, in its newest symbol. `rest` does not have the symbol.
struct Line {
  SizeSymbol symbol{0, false};
  SizeExpr slope, rest;

  explicit Line(const SizeExpr &size) {
    for (const auto &term : size.getTerms())
      symbol = term.first.back() < symbol ? symbol : term.first.back();
    for (const auto &[factors, coefficient] : size.getTerms()) {
      if (!(factors.back() == symbol))
        continue;
      SizeExpr term = coefficient;
      for (SizeSymbol factor : llvm::drop_end(factors))
        term = term * SizeExpr(factor);
      slope = slope + term;
    }
    rest = size - slope * SizeExpr(symbol);
  }
};

} // namespace

void Bounds::addSymbol(bool nonNegative) {
  symbols.push_back({{nonNegative ? 0.0L : INT64_MIN, INT64_MAX}, {}, {}, {}});
  if (nonNegative)
    symbols.back().lower.emplace_back(0);
}

void Bounds::choose(const SizeExpr &symbol, ArrayRef<SizeExpr> choices) {
  Symbol &known = symbols[Line(symbol).symbol.id];
  known.choices = choices;
  Range hull = rangeOf(choices.front());
  for (const SizeExpr &choice : choices)
    hull = {std::min(hull.low, rangeOf(choice).low), std::max(hull.high, rangeOf(choice).high)};
  known.range = {std::max(known.range.low, hull.low), std::min(known.range.high, hull.high)};
}

void Bounds::assumeAtMost(const SizeExpr &lhs, const SizeExpr &rhs) {
  if (!canMultiply(lhs) || !canMultiply(rhs) || (rhs - lhs).isStatic() || isAtMost(lhs, rhs))
    return;
  Line gap(rhs - lhs);
  if (gap.slope != 1 && gap.slope != -1)
    return;
  Symbol &known = symbols[gap.symbol.id];
  history.emplace_back(gap.symbol.id, known);
  if (gap.slope == 1)
    known.range.low = std::max(known.range.low, -rangeOf(gap.rest).high);
  else
    known.range.high = std::min(known.range.high, rangeOf(gap.rest).high);
  std::vector<SizeExpr> &side = gap.slope == 1 ? known.lower : known.upper;
  side.insert(side.begin(), gap.slope == 1 ? gap.rest * -1 : gap.rest);
  if (side.size() > kMostBounds)
    side.pop_back();
}

void Bounds::scoped(function_ref<void()> build) {
  size_t before = history.size();
  build();
  for (; history.size() > before; history.pop_back())
    symbols[history.back().first] = std::move(history.back().second);
}

bool Bounds::isAtMost(const SizeExpr &lhs, const SizeExpr &rhs) const {
  int effort = kEffort;
  return dh::isAtMost(lhs, rhs) ||
         (canMultiply(lhs) && canMultiply(rhs) && isNonNegative(rhs - lhs, effort));
}

bool Bounds::isNonNegative(const SizeExpr &gap, int &effort) const {
  if (dh::isAtMost(0, gap))
    return true;
  if (gap.isStatic() || --effort < 0 || !canMultiply(gap))
    return false;
  Line line(gap);
  if (!line.slope.isStatic() && Line(line.slope).symbol == line.symbol)
    return false;
  auto holdsAt = [&](const SizeExpr &value) {
    return canMultiply(line.slope, value) && isNonNegative(line.slope * value + line.rest, effort);
  };
  const Symbol &known = symbols[line.symbol.id];
  return (dh::isAtMost(0, line.slope) && llvm::any_of(known.lower, holdsAt)) ||
         (dh::isAtMost(line.slope, 0) && llvm::any_of(known.upper, holdsAt)) ||
         (!known.choices.empty() && llvm::all_of(known.choices, holdsAt));
}

Bounds::Range Bounds::rangeOf(const SizeExpr &size) const {
  auto point = [](int64_t number) { return Range{1.0L * number, 1.0L * number}; };
  Range sum = point(size.getConstantTerm());
  for (const auto &[factors, coefficient] : size.getTerms()) {
    Range term = point(coefficient);
    for (SizeSymbol factor : factors) {
      const Range &by = symbols[factor.id].range;
      std::tie(term.low, term.high) = std::minmax(
          {term.low * by.low, term.low * by.high, term.high * by.low, term.high * by.high});
    }
    sum = {sum.low + term.low, sum.high + term.high};
  }
  return sum;
}

bool Bounds::fits(const SizeExpr &size) const {
  Range range = rangeOf(size);
  return range.low >= INT64_MIN && range.high <= INT64_MAX;
}

bool Bounds::canMultiply(const SizeExpr &lhs, const SizeExpr &rhs) {
  auto weightOf = [](const SizeExpr &size) {
    double weight = std::abs(static_cast<double>(size.getConstantTerm()));
    for (const auto &term : size.getTerms())
      weight += std::abs(static_cast<double>(term.second));
    return weight;
  };
  return weightOf(lhs) * weightOf(rhs) < 0x1p60;
}
