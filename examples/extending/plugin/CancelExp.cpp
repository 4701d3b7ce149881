// A pass for `downhaul-opt --load-pass-plugin`.

#include "downhaul/Dialect/Dialect.h"

#include "mlir/IR/PatternMatch.h"
#include "mlir/Pass/Pass.h"
#include "mlir/Tools/Plugins/PassPlugin.h"

using namespace mlir;

namespace {

struct CancelExp : PassWrapper<CancelExp, OperationPass<>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(CancelExp)

  StringRef getArgument() const override { return "cancel-exp"; }
  StringRef getDescription() const override { return "Replaces log(exp(x)) with x"; }

  void runOnOperation() override {
    IRRewriter rewriter(&getContext());
    getOperation()->walk([&](dh::LogOp log) {
      auto exp = log->getOperand(0).getDefiningOp<dh::ExpOp>();
      if (exp && exp->getOperand(0).getType() == log.getType())
        rewriter.replaceOp(log, exp->getOperand(0));
    });
  }
};

} // namespace

extern "C" PassPluginLibraryInfo mlirGetPassPluginInfo() {
  return {MLIR_PLUGIN_API_VERSION, "CancelExp", "1", [] { PassRegistration<CancelExp>(); }};
}
