// Ops whose result is a formula: literals, elementwise ops, views and gathers.

#include "Lowering.h"
#include "ScalarFunctions.h"

#include "downhaul/Codegen/KernelOps.h"

#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::dh;

/// Past this exponent, the rounding errors of repeated multiplication would show.
constexpr int kLargestExpandedPower = 6;

static const Expr *multiplyOut(ExprPool &pool, const Expr *base, int exponent) {
  if (exponent <= 1)
    return exponent == 0 ? pool.integer(base->type, 1) : base;
  const Expr *half = multiplyOut(pool, base, exponent / 2);
  const Expr *square = pool.apply<MulOp>(half, half);
  return exponent % 2 == 0 ? square : pool.apply<MulOp>(square, base);
}

/// A small whole or half power, as products and a square root. Null for any other.
static const Expr *expandPower(ExprPool &pool, const Expr *base, const Expr *exponent) {
  if (exponent->kind != Expr::Constant)
    return nullptr;
  auto real = dyn_cast<FloatAttr>(exponent->attribute);
  // The highest unsigned exponents read as negative, and so are not expanded either.
  double power = real ? real.getValueAsDouble()
                      : cast<IntegerAttr>(exponent->attribute).getValue().signedRoundToDouble();
  double halves = 2 * std::abs(power);
  if (halves != std::floor(halves) || halves > 2 * kLargestExpandedPower || (!real && power < 0))
    return nullptr;

  int whole = static_cast<int>(halves) / 2;
  const Expr *result = multiplyOut(pool, base, whole);
  if (halves != 2 * whole) {
    // A half power of -0 is +0, and of -infinity is +infinity.
    const Expr *root = pool.apply<SqrtOp>(base);
    result = pool.apply<AbsOp>(whole == 0 ? root : pool.apply<MulOp>(result, root));
    MLIRContext *context = base->type.getContext();
    const Expr *lowest = pool.constant(FloatAttr::get(base->type, -HUGE_VAL));
    const Expr *isLowest = pool.apply(CompareOp::getOperationName(), IntegerType::get(context, 1),
                                      {base, lowest}, ComparisonAttr::get(context, Comparison::eq));
    result =
        pool.apply<SelectOp>(isLowest, pool.constant(FloatAttr::get(base->type, HUGE_VAL)), result);
  }
  return power < 0 ? pool.apply<DivOp>(pool.integer(base->type, 1), result) : result;
}

LazyTensor Lowering::lowerConstant(ConstantOp op) {
  ElementsAttr value = op.getValue();
  ArrayRef<int64_t> statics = value.getShapedType().getShape();
  Sizes shape(statics.begin(), statics.end());
  if (value.empty())
    return {shape, pool.integer(value.getElementType(), 0)};
  if (value.isSplat())
    return {shape, pool.constant(cast<TypedAttr>(value.getSplatValue<Attribute>()))};
  Value buffer = host.create<dhk::LiteralOp>(
      MemRefType::get({ShapedType::kDynamic}, value.getElementType()), value);
  return {shape, pool.load(Layout::rowMajor(buffer, shape))};
}

LazyTensor Lowering::lowerRandomBits(RandomBitsOp op) {
  Sizes shape = shapeOf(op.getStaticSizes(), op.getSizes());
  LazyTensor state = stored(op.getState());
  host.unify(state.shape.front(), 2);
  auto word = [&](int64_t position) {
    View view = View::broadcast({}, shape, 0);
    view.starts = {position};
    return pool.view(state.expr, view);
  };
  const Expr *position = pool.index(host.getI64Type(), Layout::rowMajor({}, shape));
  return {shape, pool.apply(kRandomHash, position->type, {word(0), word(1), position})};
}

LazyTensor Lowering::lowerPointwise(Operation *op) {
  Sizes shape = tensors.at(op->getOperand(0)).shape;
  for (Value operand : op->getOperands())
    shape = host.unify(shape, tensors.at(operand).shape);
  SmallVector<const Expr *, 3> operands;
  for (Value operand : op->getOperands())
    operands.push_back(tensors.at(operand).expr);
  Type type = getElementTypeOrSelf(op->getResult(0));

  // A product of halves has done its own rounding.
  if (isa<ConvertOp>(op) && operands[0]->type == type)
    return tensors.at(op->getOperand(0));

  // Narrow positions take fewer registers, and wrap as the conversion would.
  if (isa<ConvertOp>(op) && operands[0]->kind == Expr::Index && type.isInteger(32))
    return {shape, pool.index(type, operands[0]->layout)};

  if (isa<PowOp>(op) && !type.isF16() && !type.isBF16())
    if (const Expr *expanded = expandPower(pool, operands[0], operands[1]))
      return {shape, expanded, expanded == operands[0] && tensors.at(op->getOperand(0)).repeats};

  // Only a product that nothing else sees is fused, and here rather than in each kernel. Every
  // copy of a formula then rounds alike, on which `x - max(x)` and `x == max(x)` rely.
  if (isa<AddOp>(op) && isa<Float32Type, Float64Type>(type)) {
    for (unsigned side : {0, 1}) {
      Value operand = op->getOperand(side);
      const Expr *product = operands[side];
      if (operand.hasOneUse() && operand.getDefiningOp<MulOp>() &&
          product->function == MulOp::getOperationName())
        return {shape,
                pool.apply(kMultiplyAdd, type,
                           {product->operands[0], product->operands[1], operands[1 - side]})};
    }
  }

  auto compare = dyn_cast<CompareOp>(op);
  return {shape, pool.apply(op->getName().getStringRef(), type, operands,
                            compare ? compare.getPredicateAttr() : Attribute())};
}

LazyTensor Lowering::lowerBroadcast(BroadcastOp op) {
  Sizes from = tensors.at(op.getSource()).shape;
  Sizes to = shapeOf(op.getStaticSizes(), op.getSizes());
  unsigned first = to.size() - from.size();
  for (auto [axis, size] : llvm::enumerate(op.getSource().getType().getShape()))
    if (size != 1)
      to[first + axis] = host.unify(from[axis], to[first + axis]);
  return repeat(op.getSource(), View::broadcast(from, to, first));
}

LazyTensor Lowering::lowerReshape(ReshapeOp op) {
  LazyTensor source = tensors.at(op.getSource());
  Sizes shape = shapeOf(op.getStaticSizes(), op.getSizes());
  host.unify(productOf(source.shape), productOf(shape));
  if (std::optional<LazyTensor> reshaped = pool.reshape(source, shape))
    return *reshaped;
  if (std::optional<LazyTensor> operand = putOffReshape(op, shape))
    return *operand;
  return *pool.reshape(source.isStored() ? copy(source) : stored(op.getSource()), shape);
}

View Lowering::selectionOf(Operation *op, ArrayRef<SizeExpr> shape) {
  View view;
  TypeSwitch<Operation *>(op)
      .Case<SliceOp, UpdateSliceOp>([&](auto op) {
        view = View::slice(sizesOf(op.getStaticStarts(), op.getStarts()),
                           sizesOf(op.getStaticSizes(), op.getSizes()), op.getSteps());
      })
      .Case<DiagonalOp, UpdateDiagonalOp>([&](auto) {
        unsigned row = shape.size() - 2;
        view = View::slice({}, shape.take_front(row));
        view.addAxis(host.unify(shape[row], shape[row + 1]), {{row, 1}, {row + 1, 1}});
      })
      .Case<StridedOp, UpdateStridedOp>([&](auto op) {
        view.starts = {static_cast<int64_t>(op.getOffset())};
        for (auto [size, stride] : llvm::zip_equal(op.getSizes(), op.getStrides()))
          view.addAxis(size, {{0, stride}});
      });
  return view;
}

void Lowering::checkSelection(const View &view, ArrayRef<SizeExpr> shape) {
  for (const SizeExpr &size : view.shape)
    host.requireSize(size);
  for (unsigned axis = 0; axis < view.starts.size(); ++axis) {
    Layout coordinate{{}, 0, Sizes(shape.size())};
    coordinate.strides[axis] = 1;
    coordinate = view.apply(coordinate);
    Span span = *spanOf(coordinate, view.shape);
    if (span.low == 0 && span.high + 1 == shape[axis])
      continue;
    host.requireInRange(span.low, shape[axis], productOf(view.shape));
    if (span.high != span.low)
      host.requireInRange(span.high, shape[axis], productOf(view.shape));
  }
}

LazyTensor Lowering::lowerSelection(Operation *op) {
  LazyTensor source = tensors.at(op->getOperand(0));
  View view = selectionOf(op, source.shape);
  checkSelection(view, source.shape);
  if (isa<StridedOp>(op) && !Footprint{view.apply({{}, 0, {1}}), view.shape}.reachesEachOnce()) {
    source = stored(op->getOperand(0));
    source.repeats = true;
  }
  return pool.view(source, view);
}

LazyTensor Lowering::indexInto(const LazyTensor &source, ValueRange indices) {
  Sizes indexShape = tensors.at(indices.front()).shape;
  for (Value index : indices)
    indexShape = host.unify(indexShape, tensors.at(index).shape);
  View window = View::broadcast({}, indexShape, 0);
  for (unsigned axis = indices.size(); axis < source.shape.size(); ++axis)
    window.addAxis(source.shape[axis], {{axis, 1}});

  Type i64 = host.getI64Type();
  auto number = [&](const SizeExpr &size) {
    return size.isStatic() ? pool.integer(i64, *size.getStatic())
                           : pool.index(i64, {{}, size, Sizes(window.shape.size())});
  };
  const Layout &layout = source.expr->layout;
  const Expr *offset = nullptr;
  for (auto [axis, index] : llvm::enumerate(indices)) {
    host.requireInRange(0, source.shape[axis], productOf(window.shape));
    const Expr *term = repeat(index, View::broadcast(indexShape, window.shape, 0)).expr;
    term = pool.apply<MinOp>(pool.apply<MaxOp>(term, number(0)), number(source.shape[axis] - 1));
    if (layout.strides[axis] != 1)
      term = pool.apply<MulOp>(term, number(layout.strides[axis]));
    offset = offset ? pool.apply<AddOp>(offset, term) : term;
  }
  return {window.shape, pool.load(window.apply(layout), offset)};
}

LazyTensor Lowering::lowerGather(GatherOp op) {
  return indexInto(stored(op.getSource()), op.getIndices());
}
