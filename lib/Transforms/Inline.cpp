#include "downhaul/Dialect/Dialect.h"
#include "downhaul/Transforms/Passes.h"

#include "mlir/IR/BuiltinOps.h"

namespace mlir::dh {

#define GEN_PASS_DEF_INLINEPASS
#include "downhaul/Transforms/Passes.h.inc"

namespace {

void inlineBody(CompositeOp composite) {
  IRRewriter rewriter(composite);
  Block &body = composite.getBody().front();
  Operation *yield = body.getTerminator();
  rewriter.inlineBlockBefore(&body, composite, composite.getInputs());
  SmallVector<Value> results;
  for (auto [value, type] : llvm::zip_equal(yield->getOperands(), composite.getResultTypes()))
    results.push_back(castTo(rewriter, composite.getLoc(), value, type));
  yield->erase();
  rewriter.replaceOp(composite, results);
}

struct InlinePass : impl::InlinePassBase<InlinePass> {
  void runOnOperation() override {
    // Outermost first, so that each op moves once.
    SmallVector<CompositeOp> composites;
    getOperation().walk<WalkOrder::PreOrder>([&](CompositeOp op) { composites.push_back(op); });
    llvm::for_each(composites, inlineBody);
  }
};

} // namespace
} // namespace mlir::dh
