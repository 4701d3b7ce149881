#include "Shapes.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::dh;

// Looks at the producer only: following a chain from each of its links would take quadratic time.
OpFoldResult dh::findSize(Value value, int64_t axis) {
  ShapedType type = typeOf(value);
  if (type.hasRank() && !type.isDynamicDim(axis))
    return Builder(value.getContext()).getIndexAttr(type.getDimSize(axis));
  if (!value.getDefiningOp())
    return {};
  return TypeSwitch<Operation *, OpFoldResult>(value.getDefiningOp())
      .Case<BroadcastOp, EmptyOp, IotaOp, RandomBitsOp, ReshapeOp, SliceOp>(
          [&](auto op) -> OpFoldResult {
            ArrayRef<int64_t> sizes = op.getStaticSizes();
            if (static_cast<size_t>(axis) >= sizes.size())
              return {};
            if (isKnown(sizes[axis]))
              return Builder(op.getContext()).getIndexAttr(sizes[axis]);
            return op.getSizes()[llvm::count(sizes.take_front(axis), ShapedType::kDynamic)];
          })
      .Default(OpFoldResult());
}

LogicalResult DimOp::verify() {
  ShapedType type = getSource().getType();
  auto axis = static_cast<int64_t>(getAxis());
  if (axis < 0 || axis >= (type.hasRank() ? type.getRank() : kMaxRank))
    return emitOpError() << "axis " << axis << " is out of range for " << Type(type);
  return success();
}

OpFoldResult DimOp::fold(FoldAdaptor) { return findSize(getSource(), getAxis()); }

LogicalResult ToSizeOp::verify() {
  if (!shapeOr(typeOf(getInput()), 0).empty())
    return emitOpError() << "needs a tensor of rank 0, not " << getInput().getType();
  return success();
}

// to_size(from_size(n)) = n
OpFoldResult ToSizeOp::fold(FoldAdaptor constants) {
  if (auto literal = dyn_cast_if_present<DenseIntElementsAttr>(constants.getInput()))
    return Builder(getContext()).getIndexAttr(*literal.value_begin<int64_t>());
  auto inner = getInput().getDefiningOp<FromSizeOp>();
  return inner ? inner.getInput() : OpFoldResult();
}

LogicalResult FromSizeOp::inferReturnTypes(MLIRContext *context, std::optional<Location>, Adaptor,
                                           SmallVectorImpl<Type> &types) {
  types.push_back(RankedTensorType::get({}, IntegerType::get(context, 64)));
  return success();
}

// from_size(to_size(x)) = x
OpFoldResult FromSizeOp::fold(FoldAdaptor constants) {
  if (auto size = dyn_cast_if_present<IntegerAttr>(constants.getInput());
      size && getType().hasRank())
    return DenseElementsAttr::get(getType(), size.getInt());
  auto inner = getInput().getDefiningOp<ToSizeOp>();
  return inner ? foldTo(*this, inner.getInput()) : OpFoldResult();
}
