#include "Shapes.h"

using namespace mlir;
using namespace mlir::dh;

/// The shape function of an op that makes a tensor from a list of sizes.
template <typename Adaptor>
static LogicalResult inferCreated(Inference infer, Adaptor op, Type element) {
  FailureOr<Shape> shape = infer.resolveSizes(op.getStaticSizes(), op.getSizes());
  if (failed(shape))
    return failure();
  return infer.yield(RankedTensorType::get(*shape, element));
}

LogicalResult ConstantOp::verify() {
  auto literal = dyn_cast<DenseIntOrFPElementsAttr>(getValue());
  if (!literal)
    return emitOpError() << "needs a dense<...> literal";
  // An op's own error would print the literal, and so read past its end.
  if (bool isSplat = false;
      !literal.getType().hasStaticShape() ||
      !DenseElementsAttr::isValidRawBuffer(literal.getType(), literal.getRawData(), isSplat))
    return mlir::emitError(getLoc()) << "a literal's data do not fit " << Type(literal.getType());
  return success();
}

OpFoldResult ConstantOp::fold(FoldAdaptor) { return getValue(); }

LogicalResult IotaOp::inferReturnTypes(MLIRContext *context, std::optional<Location> loc,
                                       Adaptor op, SmallVectorImpl<Type> &types) {
  Inference infer(loc, getOperationName(), types);
  if (op.getStaticSizes().size() != 1)
    return infer.fail("takes one size, not ", op.getStaticSizes().size());
  return inferCreated(infer, op, IntegerType::get(context, 64));
}

OpFoldResult IotaOp::fold(FoldAdaptor) { return foldedInPlace(*this, absorbConstantSizes(*this)); }

LogicalResult EmptyOp::inferReturnTypes(MLIRContext *, std::optional<Location> loc, Adaptor op,
                                        SmallVectorImpl<Type> &types) {
  return inferCreated({loc, getOperationName(), types}, op, op.getDtype());
}

OpFoldResult EmptyOp::fold(FoldAdaptor) { return foldedInPlace(*this, absorbConstantSizes(*this)); }

namespace {

/// What a draw without a state advances. It is no memory, so draws do not separate equal reads.
struct HiddenGenerator : SideEffects::Resource::Base<HiddenGenerator> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(HiddenGenerator)
  StringRef getName() final { return "HiddenGenerator"; }
};

} // namespace

LogicalResult RandomBitsOp::inferReturnTypes(MLIRContext *context, std::optional<Location> loc,
                                             Adaptor op, SmallVectorImpl<Type> &types) {
  Inference infer(loc, getOperationName(), types);
  Type i64 = IntegerType::get(context, 64);
  Type stateType = RankedTensorType::get({2}, i64);
  if (Value state = op.getState(); state && !meet(state.getType(), stateType))
    return infer.fail("needs a state of ", stateType, ", not ", state.getType());
  return inferCreated(infer, op, i64);
}

OpFoldResult RandomBitsOp::fold(FoldAdaptor) {
  return foldedInPlace(*this, absorbConstantSizes(*this));
}

void RandomBitsOp::getEffects(SmallVectorImpl<MemoryEffects::EffectInstance> &effects) {
  if (!hasRandomState())
    effects.emplace_back(MemoryEffects::Write::get(), HiddenGenerator::get());
}

bool RandomBitsOp::hasRandomState() { return bool(getState()); }

// (seed, counter) + (0, 1)
Value RandomBitsOp::bindRandomState(OpBuilder &builder, Value state) {
  getStateMutable().assign(state);
  Value step = builder.create<IotaOp>(getLoc(), ValueRange(), ArrayRef<int64_t>{2});
  return builder.create<AddOp>(getLoc(), state, step);
}
