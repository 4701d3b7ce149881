#include "downhaul/Registration.h"

#include "downhaul/Codegen/Common/ExpandMath.h"
#include "downhaul/Codegen/KernelOps.h"
#include "downhaul/Codegen/Passes.h"
#include "downhaul/Dialect/Dialect.h"
#include "downhaul/Transforms/Passes.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Transforms/Passes.h"

void mlir::dh::registerDialects(DialectRegistry &registry) {
  registry.insert<DhDialect, dhk::DhkDialect, arith::ArithDialect, cf::ControlFlowDialect,
                  func::FuncDialect, LLVM::LLVMDialect, math::MathDialect, scf::SCFDialect,
                  vector::VectorDialect>();
  registerBuiltinDialectTranslation(registry);
  registerLLVMDialectTranslation(registry);
}

void mlir::dh::registerPasses() {
  registerCanonicalizerPass();
  registerCSEPass();
  registerGraphTransforms();
  registerExpandMathPass();
  registerCodegenPasses();
  registerCpuPipeline();
}
