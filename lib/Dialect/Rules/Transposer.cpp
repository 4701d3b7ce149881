#include "Transposer.h"

namespace mlir::dh::rules {

/// Through how many views an addition to a part may reach a cotangent in place.
constexpr int kMaxNestedViews = 4;

Values Transposer::knownsOf(ValueRange values) const {
  return mapValues(values, [&](Value value) { return known(value); });
}

Sizes Transposer::knownSizes(ArrayRef<int64_t> statics, ValueRange operands) {
  return getMixedValues(statics, knownsOf(operands), *this);
}

Sizes Transposer::shapeOf(Value value) {
  return isLinear(value) ? shapes.at(value) : sizesOf(known(value));
}

void Transposer::accumulate(Value value, Value cotangent) {
  if (cotangent && isLinear(value) && findNumber(cotangent) != 0.0)
    cotangents[value].add(*this, castTo(cotangent, value.getType()));
}

Value Transposer::take(Value value) {
  auto found = cotangents.find(value);
  if (found == cotangents.end())
    return {};
  Cotangent cotangent = std::move(found->second);
  cotangents.erase(found);
  return castTo(cotangent.build(*this, elementOf(value), shapeOf(value)), value.getType());
}

Value Transposer::takeOrZeros(Value value) {
  Value cotangent = take(value);
  return cotangent ? cotangent : castTo(fill(elementOf(value), 0, shapeOf(value)), value.getType());
}

void Transposer::defineResults(Operation &op) {
  if (op.getNumResults() != 0 && knowns.contains(op.getResult(0)))
    return;
  if (llvm::none_of(op.getOperands(), [&](Value operand) { return isLinear(operand); }))
    return cloneWithoutEffects(op, knowns);
  for (OpResult result : op.getResults()) {
    defineLinear(result, deriveSizes(result, [&](SizeTerm term) -> OpFoldResult {
                   auto source = cast<Value>(term.source);
                   if (!term.axis)
                     return known(source);
                   return isLinear(source) ? shapes.at(source)[*term.axis]
                                           : sizeOf(known(source), *term.axis);
                 }));
  }
}

/// If only parts of a view's cotangent were added to, adds them to its source's in place. Reading
/// `x[i][j]` in a loop then costs one element on the way back too, and not a row.
bool Transposer::deferThroughView(Operation *view) {
  Value result = view->getResult(0), source = view->getOperand(0);
  Cotangent &parts = cotangents[result];
  if (!isa<SliceOp, ReshapeOp, TransposeOp>(view) || parts.hasWhole() ||
      parts.getDepth() >= kMaxNestedViews)
    return false;
  int depth = parts.getDepth() + 1;
  auto update = [this, view, result, parts = std::move(parts)](Value sum) mutable {
    Values operands{sum};
    llvm::append_range(operands, knownsOf(view->getOperands().drop_front()));
    Value part = rebuild(view, operands, result.getType());
    parts.add(*this, part);
    Value updated = parts.build(*this, elementOf(result), shapeOf(result));
    return *part.getDefiningOp<ViewOpInterface>().buildUpdatedSource(*this, getLoc(), sum, updated);
  };
  cotangents.erase(result);
  cotangents[source].addInPlace(std::move(update), depth);
  return true;
}

void Transposer::run(Block &block, ValueRange yielded) {
  for (Operation &op : block.without_terminator()) {
    setLoc(op.getLoc());
    defineResults(op);
  }
  for (auto [value, cotangent] : llvm::zip_equal(yieldedBy(block), yielded))
    accumulate(value, cotangent);
  for (Operation &op : llvm::reverse(block.without_terminator())) {
    if (llvm::none_of(op.getResults(), [&](Value result) { return cotangents.contains(result); }))
      continue;
    setLoc(op.getLoc());
    if (isa<ViewOpInterface>(op) && deferThroughView(&op))
      continue;
    if (auto rules = dyn_cast<LinearOpInterface>(op))
      rules.transpose(*this);
    else
      refuseForLackOfRule(&op, "transposition");
  }
}

} // namespace mlir::dh::rules
