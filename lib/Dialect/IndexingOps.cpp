#include "Shapes.h"

#include "llvm/Support/MathExtras.h"

using namespace mlir;
using namespace mlir::dh;

LogicalResult ConcatOp::inferReturnTypes(MLIRContext *, std::optional<Location> loc, Adaptor op,
                                         SmallVectorImpl<Type> &types) {
  Inference infer(loc, getOperationName(), types);
  if (op.getInputs().empty())
    return infer.fail("needs at least one input");
  auto axis = static_cast<int64_t>(op.getAxis());
  if (axis < 0)
    return infer.fail("has the negative axis ", axis);

  ShapedType model = typeOf(op.getInputs().front());
  Shape shape;
  int64_t total = 0;
  bool totalIsKnown = true;
  for (Value input : op.getInputs()) {
    ShapedType type = typeOf(input);
    if (failed(infer.checkSameElements(model, type)))
      return failure();
    if (!type.hasRank()) {
      totalIsKnown = false;
      continue;
    }
    if (axis >= type.getRank())
      return infer.fail("axis ", axis, " is out of range for ", Type(type));
    if (shape.empty()) {
      model = type;
      shape = Shape(type.getShape());
    }
    bool fits = type.getRank() == model.getRank();
    for (int64_t other = 0; fits && other < type.getRank(); ++other)
      fits = other == axis || mergeSize(shape[other], type.getDimSize(other));
    if (!fits)
      return infer.fail("cannot join ", Type(model.clone(shape)), " and ", Type(type),
                        " along axis ", axis);
    if (type.isDynamicDim(axis))
      totalIsKnown = false;
    else if (llvm::AddOverflow(total, type.getDimSize(axis), total))
      return infer.fail("result is too large to address");
  }
  if (shape.empty())
    return infer.yieldUnranked(model);
  shape[axis] = totalIsKnown ? total : ShapedType::kDynamic;
  return infer.yield(model, shape);
}

// concat(x) = x
OpFoldResult ConcatOp::fold(FoldAdaptor) {
  return getInputs().size() == 1 ? foldTo(*this, getInputs().front()) : OpFoldResult();
}

static LogicalResult inferGathered(Inference infer, ShapedType source, ValueRange indices) {
  if (indices.empty())
    return infer.fail("needs at least one index");
  if (source.hasRank() && indices.size() > source.getShape().size())
    return infer.fail("has ", indices.size(), " indices for ", Type(source));
  FailureOr<ShapedType> index = infer.commonShape("indices", indices);
  if (failed(index))
    return failure();
  if (!source.hasRank() || !index->hasRank())
    return infer.yieldUnranked(source);
  Shape shape(index->getShape());
  llvm::append_range(shape, source.getShape().drop_front(indices.size()));
  return infer.yield(source, shape);
}

LogicalResult GatherOp::inferReturnTypes(MLIRContext *, std::optional<Location> loc, Adaptor op,
                                         SmallVectorImpl<Type> &types) {
  return inferGathered({loc, getOperationName(), types}, typeOf(op.getSource()), op.getIndices());
}

LogicalResult ScatterOp::inferReturnTypes(MLIRContext *, std::optional<Location> loc, Adaptor op,
                                          SmallVectorImpl<Type> &types) {
  Inference infer(loc, getOperationName(), types);
  ShapedType source = typeOf(op.getSource());
  if (op.getCombiner() && failed(infer.checkCombiner(*op.getCombiner(), source)))
    return failure();
  SmallVector<Type, 1> replaced;
  if (failed(inferGathered({loc, getOperationName(), replaced}, source, op.getIndices())))
    return failure();
  return infer.yieldUpdated(source, replaced.front(), typeOf(op.getUpdate()));
}
