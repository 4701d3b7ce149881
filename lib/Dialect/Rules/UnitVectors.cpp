// A Jacobian maps its function over the unit vectors, and would multiply by an identity matrix.

#include "Models.h"

namespace mlir::dh::rules {
namespace {

/// Shorter sums cost less than looking for their one term.
constexpr int64_t kShortestSum = 16;

template <typename... Ops>
Value skip(Value value) {
  while (isa_and_nonnull<Ops...>(value.getDefiningOp()))
    value = value.getDefiningOp()->getOperand(0);
  return value;
}

/// Whether at most one element is 1, and all others are 0: `iota == position`, in any shape.
bool isUnitVector(Value tensor) {
  auto equal = skip<ConvertOp, ReshapeOp, SliceOp, TransposeOp>(tensor).getDefiningOp<CompareOp>();
  if (!equal || equal.getPredicate() != Comparison::eq)
    return false;
  auto counts = [](Value side) { return skip<ReshapeOp>(side).getDefiningOp<IotaOp>(); };
  auto isUniform = [](Value side) { return rankOf(skip<BroadcastOp>(side)) == 0; };
  return (counts(equal.getLhs()) && isUniform(equal.getRhs())) ||
         (counts(equal.getRhs()) && isUniform(equal.getLhs()));
}

/// The product of two matrices, of which the first has at most one 1 in each row.
Value selectRows(RuleBuilder &b, Value units, Value matrix) {
  Type element = elementOf(matrix), counter = counterFor(element);
  Sizes unitSizes = b.sizesOf(units), sizes{unitSizes[0], b.sizeOf(matrix, 1)};
  Value isOne = b.compare(Comparison::ne, units, b.fillLike(units, 0));
  Value places = b.select(isOne, b.positions(unitSizes, 1), b.fill(b.getI64Type(), -1, unitSizes));
  Value place = b.reduce(Combiner::max, places, 1);
  Value exists = b.repeatInner(b.compare(Comparison::ge, place, b.fillLike(place, 0)), sizes);
  Value rows = b.keepWhere(exists, b.create<GatherOp>(matrix, place));

  // The terms that are left out are zeros, unless their factor is infinite or NaN.
  auto isNotFinite = [&](Value x) {
    Value zeros = b.fillLike(x, 0);
    return b.convert(b.compare(Comparison::ne, b.create<MulOp>(x, zeros), zeros), counter);
  };
  Value inColumn = b.broadcast(b.reduce(Combiner::add, isNotFinite(matrix), 0), sizes);
  Value nan = b.fill(element, std::numeric_limits<double>::quiet_NaN(), sizes);
  return b.add(rows, b.keepWhere(b.compare(Comparison::gt, inColumn, isNotFinite(rows)), nan));
}

Value selectProduct(RuleBuilder &b, Value lhs, Value rhs) {
  if (isUnitVector(lhs))
    return selectRows(b, lhs, rhs);
  return b.swapLastAxes(selectRows(b, b.swapLastAxes(rhs), b.swapLastAxes(lhs)));
}

} // namespace

void selectByUnitVectors(Block &block) {
  for (DotOp op : llvm::make_early_inc_range(block.getOps<DotOp>())) {
    Value lhs = op.getLhs(), rhs = op.getRhs();
    int64_t terms = typeOf(lhs).getShape().back();
    if (rankOf(op) != 2 || !isa<FloatType>(elementOf(op)) ||
        (isKnown(terms) && terms < kShortestSum) || !(isUnitVector(lhs) || isUnitVector(rhs)))
      continue;
    RuleBuilder b(op);
    Value product;
    if (isKnown(terms)) {
      product = selectProduct(b, lhs, rhs);
    } else {
      // An empty matrix has no row to gather.
      Sizes sizes{b.sizeOf(lhs, 0), b.sizeOf(rhs, 1)};
      product = b.buildIf(
          b.compare(Comparison::gt, b.tensorOf(b.sizeOf(lhs, 1)), b.integer(0)),
          [&] { return Values{selectProduct(b, lhs, rhs)}; },
          [&] { return Values{b.fill(elementOf(op), 0, sizes)}; })[0];
    }
    op.replaceAllUsesWith(b.castTo(product, op.getType()));
    op.erase();
  }
}

} // namespace mlir::dh::rules
