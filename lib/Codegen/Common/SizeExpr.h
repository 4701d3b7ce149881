#ifndef DOWNHAUL_CODEGEN_COMMON_SIZEEXPR_H
#define DOWNHAUL_CODEGEN_COMMON_SIZEEXPR_H

#include "mlir/Support/LLVM.h"
#include "llvm/ADT/Hashing.h"
#include "llvm/ADT/SmallVector.h"

#include <optional>
#include <vector>

namespace mlir::dh {

/// A number that is known only at run time.
struct SizeSymbol {
  unsigned id;
  bool nonNegative;

  bool operator==(SizeSymbol other) const { return id == other.id; }
  bool operator<(SizeSymbol other) const { return id < other.id; }
};

/// A size, stride or offset: a polynomial in canonical form, so that equal ones compare equal.
class SizeExpr {
public:
  /// Products of symbols, ascending, each with its coefficient.
  using Terms = std::vector<std::pair<std::vector<SizeSymbol>, int64_t>>;

  SizeExpr(int64_t constant = 0) : constant(constant) {}
  explicit SizeExpr(SizeSymbol symbol) : terms{{{symbol}, 1}} {}

  std::optional<int64_t> getStatic() const {
    return terms.empty() ? std::optional(constant) : std::nullopt;
  }
  bool isStatic() const { return terms.empty(); }
  /// The value if it is static, and otherwise a guess that it is large.
  int64_t estimate() const { return terms.empty() ? constant : kDynamicGuess; }
  int64_t getConstantTerm() const { return constant; }
  const Terms &getTerms() const { return terms; }

  friend SizeExpr operator+(const SizeExpr &lhs, const SizeExpr &rhs);
  friend SizeExpr operator*(const SizeExpr &lhs, const SizeExpr &rhs);
  friend SizeExpr operator-(const SizeExpr &lhs, const SizeExpr &rhs) { return lhs + rhs * -1; }
  friend bool operator==(const SizeExpr &lhs, const SizeExpr &rhs) {
    return lhs.constant == rhs.constant && lhs.terms == rhs.terms;
  }
  friend bool operator!=(const SizeExpr &lhs, const SizeExpr &rhs) { return !(lhs == rhs); }
  friend llvm::hash_code hash_value(const SizeExpr &size);

  struct Hash {
    size_t operator()(const SizeExpr &size) const { return hash_value(size); }
  };

private:
  static constexpr int64_t kDynamicGuess = 1 << 20;

  void addTerm(const std::vector<SizeSymbol> &symbols, int64_t coefficient);

  int64_t constant = 0;
  Terms terms;
};

using Sizes = SmallVector<SizeExpr, 4>;

SizeExpr productOf(ArrayRef<SizeExpr> sizes);

/// True only if it is so for all values of the symbols.
bool isAtMost(const SizeExpr &lhs, const SizeExpr &rhs);

/// A guess, which is right when all symbols are large.
bool isLikelySmaller(const SizeExpr &lhs, const SizeExpr &rhs);

} // namespace mlir::dh

#endif // DOWNHAUL_CODEGEN_COMMON_SIZEEXPR_H
