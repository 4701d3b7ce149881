#include "HostBuilder.h"

#include "downhaul/Codegen/KernelOps.h"

using namespace mlir;
using namespace mlir::dh;
using arith::CmpIPredicate;

/// No memory has this many bytes, and a loop would take years over this many trips.
constexpr int64_t kImmense = int64_t{1} << 56;

MixedSizes::MixedSizes(ArrayRef<SizeExpr> sizes, function_ref<Value(const SizeExpr &)> valueOf) {
  for (const SizeExpr &size : sizes) {
    Value value = valueOf(size);
    statics.push_back(value ? ShapedType::kDynamic : *size.getStatic());
    if (value)
      dynamic.push_back(value);
  }
}

SizeExpr HostBuilder::symbolFor(Value value, bool nonNegative) {
  symbols.push_back(value);
  bounds.addSymbol(nonNegative);
  return SizeExpr(SizeSymbol{static_cast<unsigned>(symbols.size() - 1), nonNegative});
}

SizeExpr HostBuilder::counterFor(Value counter, const SizeExpr &count) {
  SizeExpr number = symbolFor(counter, /*nonNegative=*/true);
  if (bounds.fits(count)) {
    bounds.assumeAtMost(1, count);
    bounds.assumeAtMost(number + 1, count);
  }
  bounds.assumeAtMost(number, kImmense);
  return number;
}

bool HostBuilder::isAvailable(Value value) {
  Block *block = getBlock();
  Operation *point = getInsertionPoint() == block->end() ? nullptr : &*getInsertionPoint();
  for (; block != value.getParentBlock(); block = point->getBlock())
    if (point = block->getParentOp(); !point)
      return false;
  return !point || !value.getDefiningOp() || value.getDefiningOp()->isBeforeInBlock(point);
}

void HostBuilder::within(Block *block, function_ref<void()> build) {
  InsertionGuard guard(*this);
  setInsertionPointToEnd(block);
  auto outer = std::tuple(std::exchange(equations, {}), std::exchange(knownZero, {}),
                          std::exchange(knownSmall, {}));
  bounds.scoped(build);
  std::tie(equations, knownZero, knownSmall) = std::move(outer);
}

Value HostBuilder::valueOf(const SizeExpr &size) {
  // Launches are inserted among earlier ops, so a value may have been computed too late.
  auto known = computed.find(size);
  if (known != computed.end() && isAvailable(known->second))
    return known->second;

  Value sum;
  auto add = [&](Value term) { sum = sum ? create<arith::AddIOp>(sum, term) : term; };
  for (const auto &[factors, coefficient] : size.getTerms()) {
    Value term = coefficient == 1 ? Value() : valueOf(coefficient);
    for (SizeSymbol factor : factors)
      term = term ? create<arith::MulIOp>(term, symbols[factor.id]) : symbols[factor.id];
    add(term);
  }
  if (!sum || size.getConstantTerm() != 0)
    add(create<arith::ConstantIndexOp>(size.getConstantTerm()));
  computed[size] = sum;
  return sum;
}

MixedSizes HostBuilder::mixed(ArrayRef<SizeExpr> sizes) {
  return {sizes, [&](const SizeExpr &size) { return size.isStatic() ? Value() : valueOf(size); }};
}

SizeExpr HostBuilder::divide(const SizeExpr &size, int64_t divisor) {
  if (std::optional<int64_t> known = size.getStatic())
    return *known / divisor;
  Value dividend = valueOf(size);
  return symbolFor(create<arith::DivUIOp>(dividend, valueOf(divisor)), /*nonNegative=*/true);
}

SizeExpr HostBuilder::atMostOne(const SizeExpr &size) {
  if (std::optional<int64_t> known = size.getStatic())
    return std::min<int64_t>(*known, 1);
  Value value = valueOf(size);
  return symbolFor(create<arith::MinUIOp>(value, valueOf(1)), /*nonNegative=*/true);
}

Value HostBuilder::allocate(Type element, const SizeExpr &count) {
  requireNoOverflow(count);
  return create<dhk::AllocOp>(MemRefType::get({ShapedType::kDynamic}, element), valueOf(count));
}

Value HostBuilder::compare(CmpIPredicate predicate, const SizeExpr &lhs, const SizeExpr &rhs) {
  Value left = valueOf(lhs);
  return create<arith::CmpIOp>(predicate, left, valueOf(rhs));
}

SizeExpr HostBuilder::unify(const SizeExpr &lhs, const SizeExpr &rhs) {
  if (lhs != rhs && knownZero.insert(lhs - rhs).second) {
    equations.push_back({lhs, rhs, getLoc()});
    Value equal = compare(CmpIPredicate::eq, lhs, rhs);
    create<dhk::CheckOp>(equal, "ValueError", "sizes that must be equal differ: {} != {}",
                         ValueRange{valueOf(lhs), valueOf(rhs)});
  }
  return rhs.isStatic() && !lhs.isStatic() ? rhs : lhs;
}

Sizes HostBuilder::unify(ArrayRef<SizeExpr> lhs, ArrayRef<SizeExpr> rhs) {
  Sizes unified;
  for (auto [left, right] : llvm::zip_equal(lhs, rhs))
    unified.push_back(unify(left, right));
  return unified;
}

void HostBuilder::requireSize(const SizeExpr &size) {
  if (bounds.isAtMost(0, size))
    return;
  Value valid = compare(CmpIPredicate::sge, size, 0);
  create<dhk::CheckOp>(valid, "ValueError", "a size cannot be negative: {}", valueOf(size));
}

void HostBuilder::requireNoOverflow(const SizeExpr &count) {
  auto isProduct = [](const auto &term) {
    return term.first.size() > 1 || std::abs(term.second) > 1;
  };
  constexpr double limit = 0x1p60;
  Bounds::Range range = bounds.rangeOf(count);
  if (llvm::none_of(count.getTerms(), isProduct) || (range.low > -limit && range.high < limit) ||
      !knownSmall.insert(count).second)
    return;
  // Floats do not wrap, and squares neither cancel nor have a sign.
  auto real = [&](double number) -> Value {
    return create<arith::ConstantOp>(getF64FloatAttr(number));
  };
  Value sum = real(0);
  for (const auto &[factors, coefficient] : count.getTerms()) {
    Value term = real(static_cast<double>(coefficient));
    for (SizeSymbol factor : factors) {
      Value integer = create<arith::IndexCastOp>(getI64Type(), symbols[factor.id]);
      term = create<arith::MulFOp>(term, create<arith::SIToFPOp>(getF64Type(), integer));
    }
    sum = create<arith::AddFOp>(sum, create<arith::MulFOp>(term, term));
  }
  Value fits = create<arith::CmpFOp>(arith::CmpFPredicate::OLT, sum, real(limit * limit));
  create<dhk::CheckOp>(fits, "ValueError", "array is too big", ValueRange());
}

void HostBuilder::requireModest(const SizeExpr &size) {
  if (size.isStatic() || !bounds.fits(size) || bounds.isAtMost(size, kImmense))
    return;
  Value valid = compare(CmpIPredicate::sle, size, kImmense);
  create<dhk::CheckOp>(valid, "ValueError", "array is too big", ValueRange());
  bounds.assumeAtMost(size, kImmense);
}

void HostBuilder::requireNonZero(const SizeExpr &divisor) {
  if (bounds.isAtMost(1, divisor))
    return;
  Value valid = compare(CmpIPredicate::ne, divisor, 0);
  create<dhk::CheckOp>(valid, "ZeroDivisionError", "a size is divided by zero", ValueRange());
}

void HostBuilder::requireInRange(const SizeExpr &index, const SizeExpr &size,
                                 const SizeExpr &users) {
  bool inRange = bounds.isAtMost(0, index) && bounds.isAtMost(index + 1, size);
  bool isWhole = users == size && (index == 0 || index + 1 == size);
  if (inRange || isWhole || users == 0)
    return;
  requireNoOverflow(index);
  requireNoOverflow(users);
  Value valid = compare(CmpIPredicate::ult, index, size);
  if (!users.isStatic())
    valid = create<arith::OrIOp>(valid, compare(CmpIPredicate::eq, users, 0));
  create<dhk::CheckOp>(valid, "IndexError", "index {} is out of bounds for an axis of size {}",
                       ValueRange{valueOf(index), valueOf(size)});
}
