#include "Independence.h"

#include <cmath>

using namespace mlir;
using namespace mlir::dh;

std::optional<Independence::Rows> Independence::rowsOf(const SizeExpr &offset,
                                                       const Bounds &bounds) const {
  Rows rows;
  SizeExpr within = offset.getConstantTerm();
  for (const auto &[factors, coefficient] : offset.getTerms()) {
    bool steps = factors.back() == trip && llvm::count(factors, trip) == 1;
    SizeExpr term = coefficient;
    for (SizeSymbol factor : llvm::drop_end(factors, steps ? 1 : 0))
      term = term * SizeExpr(factor);
    SizeExpr &part = steps ? rows.step : factors.back() < trip ? rows.start : within;
    part = part + term;
  }
  SizeExpr length = isAtMost(rows.step, 0) ? rows.step * -1 : rows.step;
  if (length == 0 || !bounds.fits(within))
    return std::nullopt;
  // A constant may hold whole rows, as it does in `a[i + 1, j]`.
  if (std::optional<int64_t> known = length.getStatic()) {
    long double skipped = std::floor(bounds.rangeOf(within).low / *known) * *known;
    if (std::abs(skipped) > 0x1p60)
      return std::nullopt;
    rows.start = rows.start + static_cast<int64_t>(skipped);
    within = within - static_cast<int64_t>(skipped);
  }
  if (!bounds.isAtMost(0, within) || !bounds.isAtMost(within + 1, length))
    return std::nullopt;
  return rows;
}

void Independence::add(Value buffer, const SizeExpr &offset, bool isStore, const Bounds &bounds) {
  auto [uses, isFirst] = buffers.try_emplace(buffer);
  std::optional<Rows> &agreed = uses->second.rows;
  uses->second.stores |= isStore;
  if (isFirst)
    agreed = rowsOf(offset, bounds);
  else if (agreed && !(agreed == rowsOf(offset, bounds)))
    agreed.reset();
}

bool Independence::holds() const {
  return llvm::all_of(buffers,
                      [](const auto &entry) { return !entry.second.stores || entry.second.rows; });
}
