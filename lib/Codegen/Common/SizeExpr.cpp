#include "SizeExpr.h"

#include "llvm/ADT/STLExtras.h"

namespace mlir::dh {

// These wrap, as compiled code does. It checks the sizes that matter before it uses them.
static int64_t add(uint64_t lhs, uint64_t rhs) { return static_cast<int64_t>(lhs + rhs); }
static int64_t multiply(uint64_t lhs, uint64_t rhs) { return static_cast<int64_t>(lhs * rhs); }

void SizeExpr::addTerm(const std::vector<SizeSymbol> &symbols, int64_t coefficient) {
  if (coefficient == 0)
    return;
  auto term = llvm::partition_point(terms, [&](const auto &term) { return term.first < symbols; });
  if (term == terms.end() || term->first != symbols) {
    terms.emplace(term, symbols, coefficient);
    return;
  }
  term->second = add(term->second, coefficient);
  if (term->second == 0)
    terms.erase(term);
}

SizeExpr operator+(const SizeExpr &lhs, const SizeExpr &rhs) {
  SizeExpr sum = lhs;
  sum.constant = add(lhs.constant, rhs.constant);
  for (const auto &[symbols, coefficient] : rhs.terms)
    sum.addTerm(symbols, coefficient);
  return sum;
}

SizeExpr operator*(const SizeExpr &lhs, const SizeExpr &rhs) {
  SizeExpr product = multiply(lhs.constant, rhs.constant);
  for (const auto &[symbols, coefficient] : rhs.terms)
    product.addTerm(symbols, multiply(coefficient, lhs.constant));
  for (const auto &[left, leftCoefficient] : lhs.terms) {
    product.addTerm(left, multiply(leftCoefficient, rhs.constant));
    for (const auto &[right, rightCoefficient] : rhs.terms) {
      std::vector<SizeSymbol> symbols;
      std::merge(left.begin(), left.end(), right.begin(), right.end(), std::back_inserter(symbols));
      product.addTerm(symbols, multiply(leftCoefficient, rightCoefficient));
    }
  }
  return product;
}

llvm::hash_code hash_value(const SizeExpr &size) {
  llvm::hash_code hash = llvm::hash_value(size.constant);
  for (const auto &[symbols, coefficient] : size.terms)
    hash = llvm::hash_combine(hash, symbols.front().id, symbols.back().id, coefficient);
  return hash;
}

SizeExpr productOf(ArrayRef<SizeExpr> sizes) {
  SizeExpr product = 1;
  for (const SizeExpr &size : sizes)
    product = product * size;
  return product;
}

bool isAtMost(const SizeExpr &lhs, const SizeExpr &rhs) {
  SizeExpr gap = rhs - lhs;
  return gap.getConstantTerm() >= 0 && llvm::all_of(gap.getTerms(), [](const auto &term) {
           return term.second > 0 &&
                  llvm::all_of(term.first, [](SizeSymbol symbol) { return symbol.nonNegative; });
         });
}

bool isLikelySmaller(const SizeExpr &lhs, const SizeExpr &rhs) {
  auto leadingTerm = [](const SizeExpr &size) {
    std::pair<size_t, int64_t> leading{0, size.getConstantTerm()};
    for (const auto &[symbols, coefficient] : size.getTerms())
      leading = std::max(leading, {symbols.size(), coefficient});
    return leading;
  };
  return leadingTerm(lhs) < leadingTerm(rhs);
}

} // namespace mlir::dh
