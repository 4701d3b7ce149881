#include "Shapes.h"

#include "mlir/IR/Matchers.h"
#include "llvm/ADT/APSInt.h"

using namespace mlir;
using namespace mlir::dh;

LogicalResult dh::inferUniformType(std::optional<Location> loc, StringRef opName,
                                   ValueRange operands, SmallVectorImpl<Type> &types) {
  Inference infer(loc, opName, types);
  if (failed(infer.checkSameElements(typeOf(operands.front()), typeOf(operands.back()))))
    return failure();
  FailureOr<ShapedType> type = infer.commonShape("operands", operands);
  return failed(type) ? failure() : infer.yield(*type);
}

/// The one element that fills a constant or a broadcast of one, or null.
static Attribute findFill(Value value) {
  if (auto broadcast = value.getDefiningOp<BroadcastOp>())
    value = broadcast.getSource();
  SplatElementsAttr splat;
  return matchPattern(value, m_Constant(&splat)) ? splat.getSplatValue<Attribute>() : Attribute();
}

/// Whether every element is exactly `number`, with its sign if that is a floating-point zero.
static bool isFilledWith(Value value, double number) {
  Attribute fill = findFill(value);
  if (auto real = dyn_cast_if_present<FloatAttr>(fill))
    return real.getValue().isExactlyValue(number);
  auto integer = dyn_cast_if_present<IntegerAttr>(fill);
  return integer && integer.getValue() == static_cast<uint64_t>(number);
}

/// Folds `x op identity` to x, and computes an op on two splat literals.
template <typename Op, typename Compute>
static OpFoldResult foldArithmetic(Op op, typename Op::FoldAdaptor constants, double identity,
                                   Compute compute) {
  if (isFilledWith(op.getRhs(), identity))
    return foldTo(op, op.getLhs());
  if (Op::template hasTrait<OpTrait::IsCommutative>() && isFilledWith(op.getLhs(), identity))
    return foldTo(op, op.getRhs());

  auto lhs = dyn_cast_if_present<SplatElementsAttr>(constants.getLhs());
  auto rhs = dyn_cast_if_present<SplatElementsAttr>(constants.getRhs());
  if (!lhs || !rhs || lhs.getType() != op.getType() || isa<ComplexType>(lhs.getElementType()))
    return {};
  if constexpr (std::is_invocable_v<Compute, APInt, APInt>)
    if (isa<IntegerType>(lhs.getElementType()))
      return DenseElementsAttr::get(lhs.getType(), compute(lhs.template getSplatValue<APInt>(),
                                                           rhs.template getSplatValue<APInt>()));
  APFloat result =
      compute(lhs.template getSplatValue<APFloat>(), rhs.template getSplatValue<APFloat>());
  // The sign of a new NaN is the processor's choice, and copysign would show it.
  return result.isNaN() ? OpFoldResult() : DenseElementsAttr::get(lhs.getType(), result);
}

// x + -0.0 = x, but -0.0 + 0.0 = 0.0
OpFoldResult AddOp::fold(FoldAdaptor constants) {
  return foldArithmetic(*this, constants, -0.0, std::plus<>());
}

// x - 0.0 = x
OpFoldResult SubOp::fold(FoldAdaptor constants) {
  return foldArithmetic(*this, constants, 0.0, std::minus<>());
}

// x * 1 = x
OpFoldResult MulOp::fold(FoldAdaptor constants) {
  return foldArithmetic(*this, constants, 1.0, std::multiplies<>());
}

// x / 1 = x
OpFoldResult DivOp::fold(FoldAdaptor constants) {
  return foldArithmetic(*this, constants, 1.0, std::divides<>());
}

// -(-x) = x
OpFoldResult NegOp::fold(FoldAdaptor constants) {
  if (auto inner = getInput().getDefiningOp<NegOp>())
    return foldTo(*this, inner.getInput());
  auto splat = dyn_cast_if_present<SplatElementsAttr>(constants.getInput());
  if (!splat || splat.getType() != getType() || isa<ComplexType>(splat.getElementType()))
    return {};
  if (isa<IntegerType>(splat.getElementType()))
    return DenseElementsAttr::get(splat.getType(), -splat.getSplatValue<APInt>());
  return DenseElementsAttr::get(splat.getType(), -splat.getSplatValue<APFloat>());
}

// ~(~x) = x
OpFoldResult NotOp::fold(FoldAdaptor) {
  auto inner = getInput().getDefiningOp<NotOp>();
  return inner ? foldTo(*this, inner.getInput()) : OpFoldResult();
}

// Of 0.0 and -0.0, the result is the second.
bool MaxOp::commutes() { return isa<IntegerType>(getType().getElementType()); }
bool MinOp::commutes() { return isa<IntegerType>(getType().getElementType()); }

LogicalResult CompareOp::inferReturnTypes(MLIRContext *context, std::optional<Location> loc,
                                          Adaptor op, SmallVectorImpl<Type> &types) {
  if (failed(inferUniformType(loc, getOperationName(), op.getOperands(), types)))
    return failure();
  types.back() = cast<ShapedType>(types.back()).clone(IntegerType::get(context, 1));
  return success();
}

bool CompareOp::commutes() {
  return getPredicate() == Comparison::eq || getPredicate() == Comparison::ne;
}

LogicalResult SelectOp::inferReturnTypes(MLIRContext *, std::optional<Location> loc, Adaptor op,
                                         SmallVectorImpl<Type> &types) {
  Inference infer(loc, getOperationName(), types);
  if (failed(infer.checkSameElements(typeOf(op.getOnTrue()), typeOf(op.getOnFalse()))))
    return failure();
  FailureOr<ShapedType> type =
      infer.commonShape("operands", {op.getOnTrue(), op.getOnFalse(), op.getCondition()});
  return failed(type) ? failure() : infer.yield(*type);
}

// select(c, x, x) = select(true, x, y) = select(false, y, x) = x
OpFoldResult SelectOp::fold(FoldAdaptor) {
  if (getOnTrue() == getOnFalse() || isFilledWith(getCondition(), 1))
    return foldTo(*this, getOnTrue());
  if (isFilledWith(getCondition(), 0))
    return foldTo(*this, getOnFalse());
  return {};
}

LogicalResult ConvertOp::inferReturnTypes(MLIRContext *, std::optional<Location> loc, Adaptor op,
                                          SmallVectorImpl<Type> &types) {
  Inference infer(loc, getOperationName(), types);
  ShapedType input = typeOf(op.getInput());
  if (isa<ComplexType>(input.getElementType()) != isa<ComplexType>(op.getDtype()))
    return infer.fail("cannot convert ", Type(input), " to ", op.getDtype(),
                      ": only one is complex");
  return infer.yield(input.clone(op.getDtype()));
}

/// Null if the float does not fit the integer type, which is left to the back end.
static Attribute convertElement(FloatAttr element, Type type) {
  APFloat value = element.getValue();
  bool ignored = false;
  if (auto real = dyn_cast<FloatType>(type)) {
    value.convert(real.getFloatSemantics(), APFloat::rmNearestTiesToEven, &ignored);
    return FloatAttr::get(type, value);
  }
  unsigned width = type.getIntOrFloatBitWidth();
  if (width == 1)
    return BoolAttr::get(type.getContext(), !value.isZero());
  APSInt result(width, type.isUnsignedInteger());
  if (value.convertToInteger(result, APFloat::rmTowardZero, &ignored) != APFloat::opInvalidOp)
    return IntegerAttr::get(type, result);
  if (type.isSignlessInteger() && width >= 32)
    return IntegerAttr::get(type, APInt::getSignedMinValue(width));
  return {};
}

static Attribute convertElement(IntegerAttr element, Type type) {
  APInt value = element.getValue();
  bool isSigned = value.getBitWidth() > 1 && !element.getType().isUnsignedInteger();
  if (auto real = dyn_cast<FloatType>(type)) {
    APFloat result(real.getFloatSemantics());
    result.convertFromAPInt(value, isSigned, APFloat::rmNearestTiesToEven);
    return FloatAttr::get(type, result);
  }
  unsigned width = type.getIntOrFloatBitWidth();
  if (width == 1)
    return BoolAttr::get(type.getContext(), !value.isZero());
  return IntegerAttr::get(type, isSigned ? value.sextOrTrunc(width) : value.zextOrTrunc(width));
}

// A conversion to the same type does nothing, and one of a small literal is a literal.
OpFoldResult ConvertOp::fold(FoldAdaptor constants) {
  constexpr int64_t kMaxFoldedElements = 64;
  if (getInput().getType() == getType())
    return getInput();
  auto literal = dyn_cast_if_present<DenseIntOrFPElementsAttr>(constants.getInput());
  if (!literal || !getType().hasStaticShape() || isa<ComplexType>(getDtype()))
    return {};
  int64_t count = literal.isSplat() ? 1 : literal.getNumElements();
  if (count > kMaxFoldedElements || literal.empty())
    return {};
  SmallVector<Attribute> converted;
  for (int64_t index = 0; index < count; ++index) {
    Attribute element = literal.getValues<Attribute>()[index];
    converted.push_back(isa<FloatAttr>(element)
                            ? convertElement(cast<FloatAttr>(element), getDtype())
                            : convertElement(cast<IntegerAttr>(element), getDtype()));
    if (!converted.back())
      return {};
  }
  return DenseElementsAttr::get(getType(), converted);
}

LogicalResult BitcastOp::inferReturnTypes(MLIRContext *, std::optional<Location> loc, Adaptor op,
                                          SmallVectorImpl<Type> &types) {
  Inference infer(loc, getOperationName(), types);
  ShapedType input = typeOf(op.getInput());
  if (bitWidthOf(input.getElementType()) != bitWidthOf(op.getDtype()))
    return infer.fail("cannot read ", Type(input), " as ", op.getDtype(), ": their widths differ");
  return infer.yield(input.clone(op.getDtype()));
}

LogicalResult ComplexOp::inferReturnTypes(MLIRContext *, std::optional<Location> loc, Adaptor op,
                                          SmallVectorImpl<Type> &types) {
  if (failed(inferUniformType(loc, getOperationName(), op.getOperands(), types)))
    return failure();
  auto parts = cast<ShapedType>(types.pop_back_val());
  return Inference(loc, getOperationName(), types)
      .yield(parts.clone(ComplexType::get(parts.getElementType())));
}

static LogicalResult inferPart(Inference infer, Value source) {
  auto complex = dyn_cast<ComplexType>(typeOf(source).getElementType());
  if (!complex)
    return infer.fail("needs complex elements, not ", source.getType());
  return infer.yield(typeOf(source).clone(complex.getElementType()));
}

LogicalResult RealOp::inferReturnTypes(MLIRContext *, std::optional<Location> loc, Adaptor op,
                                       SmallVectorImpl<Type> &types) {
  return inferPart({loc, getOperationName(), types}, op.getSource());
}

LogicalResult ImagOp::inferReturnTypes(MLIRContext *, std::optional<Location> loc, Adaptor op,
                                       SmallVectorImpl<Type> &types) {
  return inferPart({loc, getOperationName(), types}, op.getSource());
}

FailureOr<Value> RealOp::buildUpdatedSource(OpBuilder &builder, Location loc, Value source,
                                            Value updated) {
  Value kept = builder.create<ImagOp>(loc, source);
  return builder.create<ComplexOp>(loc, source.getType(), updated, kept).getResult();
}

FailureOr<Value> ImagOp::buildUpdatedSource(OpBuilder &builder, Location loc, Value source,
                                            Value updated) {
  Value kept = builder.create<RealOp>(loc, source);
  return builder.create<ComplexOp>(loc, source.getType(), kept, updated).getResult();
}
