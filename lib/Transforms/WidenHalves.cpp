#include "downhaul/Dialect/Dialect.h"
#include "downhaul/Transforms/Passes.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/TypeUtilities.h"

namespace mlir::dh {

#define GEN_PASS_DEF_WIDENHALVESPASS
#include "downhaul/Transforms/Passes.h.inc"

namespace {

// op(x, ...) = half(op(single(x), ...))
void widen(Operation *op) {
  Value result = op->getResult(0);
  Type half = getElementTypeOrSelf(result);
  if (!half.isF16() && !half.isBF16())
    return;
  OpBuilder builder(op);
  Type single = builder.getF32Type();
  for (OpOperand &operand : op->getOpOperands())
    operand.set(builder.create<ConvertOp>(op->getLoc(), operand.get(), single));
  result.setType(cast<ShapedType>(result.getType()).clone(single));
  builder.setInsertionPointAfter(op);
  auto rounded = builder.create<ConvertOp>(op->getLoc(), result, half);
  result.replaceAllUsesExcept(rounded, rounded);
}

struct WidenHalvesPass : impl::WidenHalvesPassBase<WidenHalvesPass> {
  void runOnOperation() override {
    getOperation().walk([](Operation *op) {
      if (isa<ReduceOp, DotOp>(op))
        widen(op);
    });
  }
};

} // namespace
} // namespace mlir::dh
