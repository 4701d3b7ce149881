// Upstream's conversions, applied together so that each function is walked once.

#include "downhaul/Codegen/Common/ExpandMath.h"
#include "downhaul/Codegen/Passes.h"

#include "mlir/Conversion/ArithToLLVM/ArithToLLVM.h"
#include "mlir/Conversion/ControlFlowToLLVM/ControlFlowToLLVM.h"
#include "mlir/Conversion/FuncToLLVM/ConvertFuncToLLVM.h"
#include "mlir/Conversion/LLVMCommon/ConversionTarget.h"
#include "mlir/Conversion/LLVMCommon/TypeConverter.h"
#include "mlir/Conversion/MathToLLVM/MathToLLVM.h"
#include "mlir/Conversion/MathToLibm/MathToLibm.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Conversion/VectorToLLVM/ConvertVectorToLLVM.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Arith/Transforms/Passes.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/Dialect/Vector/Transforms/LoweringPatterns.h"

namespace mlir::dh {
#define GEN_PASS_DEF_CPUTOLLVM
#include "downhaul/Codegen/Passes.h.inc"
} // namespace mlir::dh

using namespace mlir;

namespace {

/// Functions for which LLVM has no intrinsic, or only an inexact formula, go to the C library.
LogicalResult callMathLibrary(ModuleOp module) {
  SmallVector<Operation *> calls;
  module.walk([&](Operation *op) {
    if (isa<math::AcosOp, math::AcoshOp, math::AsinOp, math::AsinhOp, math::AtanOp, math::Atan2Op,
            math::AtanhOp, math::CbrtOp, math::CoshOp, math::ErfOp, math::ExpM1Op, math::Log1pOp,
            math::SinhOp, math::TanOp, math::TanhOp>(op))
      calls.push_back(op);
  });
  if (calls.empty())
    return success();
  ConversionTarget target(*module.getContext());
  target.addLegalDialect<arith::ArithDialect, func::FuncDialect, vector::VectorDialect>();
  RewritePatternSet patterns(module.getContext());
  populateMathToLibmConversionPatterns(patterns);
  return applyFullConversion(calls, target, std::move(patterns));
}

struct CpuToLLVMPass : dh::impl::CpuToLLVMBase<CpuToLLVMPass> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    dh::expandMath(module);
    if (failed(callMathLibrary(module)))
      return signalPassFailure();

    LLVMTypeConverter types(&getContext());
    RewritePatternSet patterns(&getContext());
    populateSCFToControlFlowConversionPatterns(patterns);
    cf::populateControlFlowToLLVMConversionPatterns(types, patterns);
    arith::populateCeilFloorDivExpandOpsPatterns(patterns);
    arith::populateArithToLLVMConversionPatterns(types, patterns);
    populateMathToLLVMConversionPatterns(types, patterns);
    vector::populateVectorBroadcastLoweringPatterns(patterns);
    populateVectorToLLVMConversionPatterns(types, patterns);
    populateFuncToLLVMConversionPatterns(types, patterns);
    LLVMConversionTarget target(getContext());
    target.addLegalOp<ModuleOp>();
    if (failed(applyFullConversion(module, target, std::move(patterns))))
      signalPassFailure();
  }
};

} // namespace
