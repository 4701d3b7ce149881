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

/// If a tensor is `iota == position` in any shape, so that it has at most one 1, that position.
Value findPosition(Value tensor) {
  auto equal = skip<ConvertOp, ReshapeOp, SliceOp, TransposeOp>(tensor).getDefiningOp<CompareOp>();
  if (!equal || equal.getPredicate() != Comparison::eq)
    return {};
  for (unsigned side : {0, 1}) {
    Value position = skip<BroadcastOp>(equal->getOperand(side));
    if (rankOf(position) == 0 &&
        skip<ReshapeOp>(equal->getOperand(1 - side)).getDefiningOp<IotaOp>())
      return position;
  }
  return {};
}

/// Whether a vector is the member's own row of an identity matrix.
bool isOwnRow(Value vector, int64_t length) {
  auto equal = skip<ConvertOp, ReshapeOp>(vector).getDefiningOp<CompareOp>();
  auto member = equal ? findPosition(vector).getDefiningOp<MemberOp>() : MemberOp();
  auto batch = member ? dyn_cast<BlockArgument>(member.getInput()) : BlockArgument();
  auto all = batch ? inputsOf(member->getParentOp())[batch.getArgNumber()].getDefiningOp<IotaOp>()
                   : IotaOp();
  return all && isKnown(length) && all.getType().getShape().front() == length &&
         typeOf(vector).hasStaticShape() && typeOf(vector).getNumElements() == length;
}

/// For each row of `units`, the row of `matrix` in the place of its 1, or else zeros.
Value gatherRows(RuleBuilder &b, Value units, Value matrix) {
  Sizes unitSizes = b.sizesOf(units), sizes{unitSizes[0], b.sizeOf(matrix, 1)};
  Value isOne = b.compare(Comparison::ne, units, b.fillLike(units, 0));
  Value places = b.select(isOne, b.positions(unitSizes, 1), b.fill(b.getI64Type(), -1, unitSizes));
  Value place = b.reduce(Combiner::max, places, 1);
  Value exists = b.repeatInner(b.compare(Comparison::ge, place, b.fillLike(place, 0)), sizes);
  return b.keepWhere(exists, b.create<GatherOp>(matrix, place));
}

/// The product of which these rows of `matrix` are the only terms that count.
Value completeProduct(RuleBuilder &b, Value rows, Value matrix) {
  Type element = elementOf(matrix), counter = counterFor(element);
  Sizes sizes = b.sizesOf(rows);
  // The terms that are left out are zeros, unless their factor is infinite or NaN.
  auto isNotFinite = [&](Value x) {
    Value zeros = b.fillLike(x, 0);
    return b.convert(b.compare(Comparison::ne, b.create<MulOp>(x, zeros), zeros), counter);
  };
  Value inColumn = b.broadcast(b.reduce(Combiner::add, isNotFinite(matrix), 0), sizes);
  Value nan = b.fill(element, std::numeric_limits<double>::quiet_NaN(), sizes);
  return b.add(rows, b.keepWhere(b.compare(Comparison::gt, inColumn, isNotFinite(rows)), nan));
}

/// A shared matrix times the identity needs no gather: each member takes its part.
Value selectProduct(RuleBuilder &b, DotOp op, const Batcher &batch) {
  unsigned side = findPosition(op.getLhs()) ? 0 : 1;
  auto orient = [&](Value tensor) { return side == 0 ? tensor : b.swapLastAxes(tensor); };
  Value units = op->getOperand(side), other = op->getOperand(1 - side), matrix = orient(other);
  Value rows = isOwnRow(units, typeOf(op.getLhs()).getShape().back()) && !batch.isBatched(other)
                   ? b.reshape(b.create<MemberOp>(matrix), {b.getIndexAttr(1), b.sizeOf(matrix, 1)})
                   : gatherRows(b, orient(units), matrix);
  return orient(completeProduct(b, rows, matrix));
}

} // namespace

void selectByUnitVectors(VmapOp vmap) {
  SmallVector<DotOp> products;
  for (DotOp op : vmap.getBody().getOps<DotOp>()) {
    int64_t terms = typeOf(op.getLhs()).getShape().back();
    if (rankOf(op) == 2 && isa<FloatType>(elementOf(op)) &&
        (!isKnown(terms) || terms >= kShortestSum) && llvm::any_of(op->getOperands(), findPosition))
      products.push_back(op);
  }
  if (products.empty())
    return;
  // Last first, so that no operand is new to this analysis.
  Batcher batch(vmap);
  for (DotOp op : llvm::reverse(products)) {
    Value lhs = op.getLhs(), rhs = op.getRhs();
    RuleBuilder b(op);
    Value product;
    if (isKnown(typeOf(lhs).getShape().back())) {
      product = selectProduct(b, op, batch);
    } else {
      // An empty matrix has no row to gather.
      Sizes sizes{b.sizeOf(lhs, 0), b.sizeOf(rhs, 1)};
      product = b.buildIf(
          b.compare(Comparison::gt, b.tensorOf(b.sizeOf(lhs, 1)), b.integer(0)),
          [&] { return Values{selectProduct(b, op, batch)}; },
          [&] { return Values{b.fill(elementOf(op), 0, sizes)}; })[0];
    }
    op.replaceAllUsesWith(b.castTo(product, op.getType()));
    op.erase();
  }
}

} // namespace mlir::dh::rules
