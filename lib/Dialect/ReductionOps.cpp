#include "Shapes.h"

using namespace mlir;
using namespace mlir::dh;

LogicalResult ReduceOp::inferReturnTypes(MLIRContext *, std::optional<Location> loc, Adaptor op,
                                         SmallVectorImpl<Type> &types) {
  Inference infer(loc, getOperationName(), types);
  ShapedType input = typeOf(op.getInput());
  if (failed(infer.checkCombiner(op.getCombiner(), input)))
    return failure();
  int64_t previous = -1;
  for (int64_t axis : op.getAxes()) {
    if (axis < 0 || axis >= (input.hasRank() ? input.getRank() : kMaxRank))
      return infer.fail("axis ", axis, " is out of range for ", Type(input));
    if (axis <= std::exchange(previous, axis))
      return infer.fail("axes must ascend");
  }
  if (!input.hasRank())
    return infer.yieldUnranked(input);
  Shape shape(input.getShape());
  for (int64_t axis : llvm::reverse(op.getAxes()))
    shape.erase(shape.begin() + axis);
  return infer.yield(input, shape);
}

LogicalResult CumulativeOp::inferReturnTypes(MLIRContext *, std::optional<Location> loc, Adaptor op,
                                             SmallVectorImpl<Type> &types) {
  Inference infer(loc, getOperationName(), types);
  ShapedType input = typeOf(op.getInput());
  if (failed(infer.checkCombiner(op.getCombiner(), input)))
    return failure();
  auto axis = static_cast<int64_t>(op.getAxis());
  if (axis < 0 || axis >= (input.hasRank() ? input.getRank() : kMaxRank))
    return infer.fail("axis ", axis, " is out of range for ", Type(input));
  return infer.yield(input);
}

LogicalResult ArgsortOp::inferReturnTypes(MLIRContext *context, std::optional<Location> loc,
                                          Adaptor op, SmallVectorImpl<Type> &types) {
  Inference infer(loc, getOperationName(), types);
  ShapedType input = typeOf(op.getInput());
  if (input.hasRank() && input.getRank() == 0)
    return infer.fail(Type(input), " has no axis to sort");
  return infer.yield(input.cloneWith(std::nullopt, IntegerType::get(context, 64)));
}

LogicalResult DotOp::inferReturnTypes(MLIRContext *, std::optional<Location> loc, Adaptor op,
                                      SmallVectorImpl<Type> &types) {
  Inference infer(loc, getOperationName(), types);
  ShapedType lhs = typeOf(op.getLhs()), rhs = typeOf(op.getRhs());
  if (failed(infer.checkSameElements(lhs, rhs)))
    return failure();
  if (!lhs.hasRank() && !rhs.hasRank())
    return infer.yieldUnranked(lhs);

  auto refuse = [&](const Twine &reason) {
    return infer.fail("cannot contract ", Type(lhs), " with ", Type(rhs), ": ", reason);
  };
  size_t rank = (lhs.hasRank() ? lhs : rhs).getRank();
  Shape left = shapeOr(lhs, rank), right = shapeOr(rhs, rank);
  if (left.size() != right.size() || rank < 2)
    return refuse("they need one rank, of 2 or more");
  for (size_t axis = 0; axis < rank - 2; ++axis)
    if (!mergeSize(left[axis], right[axis]))
      return refuse("batch sizes " + Twine(left[axis]) + " != " + Twine(right[axis]));
  if (!mergeSize(left.back(), right[rank - 2]))
    return refuse(Twine(left.back()) + " != " + Twine(right[rank - 2]));
  left.back() = right.back();
  return infer.yield(lhs, left);
}
