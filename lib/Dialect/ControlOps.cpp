#include "Shapes.h"

#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace mlir::dh;

namespace {

/// What failed checks and reports write. It is no memory, so they do not separate equal reads.
struct CallStatus : SideEffects::Resource::Base<CallStatus> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(CallStatus)
  StringRef getName() final { return "CallStatus"; }
};

} // namespace

void CheckOp::getEffects(SmallVectorImpl<MemoryEffects::EffectInstance> &effects) {
  effects.emplace_back(MemoryEffects::Write::get(), CallStatus::get());
}

void PrintOp::getEffects(SmallVectorImpl<MemoryEffects::EffectInstance> &effects) {
  effects.emplace_back(MemoryEffects::Write::get(), CallStatus::get());
}

void RaiseOp::getEffects(SmallVectorImpl<MemoryEffects::EffectInstance> &effects) {
  effects.emplace_back(MemoryEffects::Write::get(), CallStatus::get());
}

static LogicalResult verifyErrorName(Operation *op, StringAttr name) {
  if (name.empty() || !llvm::all_of(name.getValue(), llvm::isAlnum))
    return op->emitOpError() << "needs the name of an exception, not " << name;
  return success();
}

static bool hasForm(ShapedType type, StringRef form) {
  bool isComplex = form.consume_front("complex ");
  if (!llvm::is_contained({"array", "scalar", "number"}, form) ||
      (isComplex && !isa<Float32Type, Float64Type>(type.getElementType())))
    return false;
  if (!type.hasRank())
    return true;
  if (isComplex && (type.getRank() == 0 || type.getShape().back() != 2))
    return false;
  return form == "array" || type.getRank() == (isComplex ? 1 : 0);
}

static LogicalResult verifyForms(Operation *op, ArrayAttr forms) {
  if (forms.size() != op->getNumOperands())
    return op->emitOpError() << "has " << op->getNumOperands() << " values for " << forms.size()
                             << " forms";
  for (auto [value, form] : llvm::zip_equal(op->getOperands(), forms.getAsRange<StringAttr>()))
    if (!hasForm(typeOf(value), form))
      return op->emitOpError() << "cannot show " << value.getType() << " as " << form;
  return success();
}

LogicalResult PrintOp::verify() { return verifyForms(*this, getForms()); }

LogicalResult RaiseOp::verify() {
  return success(succeeded(verifyErrorName(*this, getErrorAttr())) &&
                 succeeded(verifyForms(*this, getForms())));
}

LogicalResult CheckOp::verify() {
  constexpr size_t kMaxValues = 3;
  for (Value operand : getOperands())
    if (!shapeOr(typeOf(operand), 0).empty())
      return emitOpError() << "needs operands of rank 0, not " << operand.getType();
  size_t count = getValues().size();
  if (count > kMaxValues)
    return emitOpError() << "has " << count << " values; at most " << kMaxValues << " are allowed";
  if (size_t places = getMessage().count("{}"); places != count)
    return emitOpError() << "has " << count << " values for " << places << " {} in its message";
  return verifyErrorName(*this, getErrorAttr());
}

// check(true) does nothing
LogicalResult CheckOp::canonicalize(CheckOp op, PatternRewriter &rewriter) {
  if (!matchPattern(op.getCondition(), m_One()))
    return failure();
  rewriter.eraseOp(op);
  return success();
}

MutableOperandRange CompositeOp::getForwardedOperands() { return getInputsMutable(); }

MutableOperandRange IfOp::getForwardedOperands() { return getInputsMutable(); }
MutableOperandRange ForOp::getForwardedOperands() { return getInputsMutable(); }
MutableOperandRange WhileOp::getForwardedOperands() { return getInputsMutable(); }

bool ForOp::isLoop() { return true; }
bool WhileOp::isLoop() { return true; }

static bool isCondition(Value value) {
  return typeOf(value).getElementType().isInteger(1) && shapeOr(typeOf(value), 0).empty();
}

LogicalResult IfOp::verify() {
  if (!isCondition(getCondition()))
    return emitOpError() << "needs a condition of rank 0, not " << getCondition().getType();
  return success();
}

LogicalResult WhileOp::verify() {
  if (getNumResults() == 0 || !isCondition(getResult(0)))
    return emitOpError() << "must carry a bool of rank 0 first";
  return success();
}

SmallVector<Type> dh::getCarriedTypes(Operation *loop) {
  OperandRange forwarded = cast<RegionOpInterface>(loop).getForwardedOperands();
  SmallVector<Type> types(forwarded.take_back(loop->getNumResults()).getTypes());
  for (Type &type : types)
    if (auto array = dyn_cast<ArrayType>(type))
      type = array.getContents();
  return types;
}

LogicalResult YieldOp::verify() {
  if (!isa_and_nonnull<RegionOpInterface>((*this)->getParentOp()))
    return emitOpError() << "must end a region of a dh op";
  return success();
}

LogicalResult dh::verifyRegionOp(Operation *op) {
  OperandRange forwarded = cast<RegionOpInterface>(op).getForwardedOperands();
  for (Region &region : op->getRegions()) {
    Block &body = region.front();
    if (body.getNumArguments() != forwarded.size())
      return op->emitOpError() << "forwards " << forwarded.size() << " operands to a region with "
                               << body.getNumArguments() << " arguments";
    // An argument may say less than its operand, but not more: inlining would lose that.
    for (auto [operand, argument] : llvm::zip_equal(forwarded.getTypes(), body.getArgumentTypes()))
      if (meet(operand, argument) != operand)
        return op->emitOpError() << "cannot pass " << operand << " as " << argument;

    auto yield = body.empty() ? YieldOp() : dyn_cast<YieldOp>(body.back());
    if (!yield)
      return op->emitOpError() << "needs its regions to end with dh.yield";
    if (cast<RegionOpInterface>(op).yieldsResults() &&
        !areCompatible(yield.getOperandTypes(), op->getResultTypes()))
      return op->emitOpError() << "yields (" << yield.getOperandTypes() << ") but returns ("
                               << op->getResultTypes() << ")";
    if (!cast<RegionOpInterface>(op).isLoop())
      continue;
    SmallVector<Type> carried = getCarriedTypes(op);
    for (TypeRange next : {TypeRange(yield.getOperands()), TypeRange(op->getResults())})
      if (!areCompatible(carried, next))
        return op->emitOpError() << "carries (" << carried << ") in, but (" << next << ") out";
  }
  return success();
}
