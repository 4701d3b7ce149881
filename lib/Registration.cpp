#include "downhaul/Registration.h"

#include "downhaul/Codegen/CPU/Linker.h"
#include "downhaul/Codegen/Common/ExpandMath.h"
#include "downhaul/Codegen/KernelOps.h"
#include "downhaul/Codegen/Passes.h"
#include "downhaul/Dialect/Bytecode.h"
#include "downhaul/Dialect/Dialect.h"
#include "downhaul/Transforms/Passes.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/GPU/GPUToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/NVVM/NVVMToLLVMIRTranslation.h"
#include "mlir/Transforms/Passes.h"

void mlir::dh::registerDialects(DialectRegistry &registry) {
  registry.insert<DhDialect, dhk::DhkDialect, arith::ArithDialect, cf::ControlFlowDialect,
                  func::FuncDialect, gpu::GPUDialect, LLVM::LLVMDialect, math::MathDialect,
                  NVVM::NVVMDialect, scf::SCFDialect, vector::VectorDialect>();
  registerBytecodeVersioning(registry);
  registerBuiltinDialectTranslation(registry);
  registerGPUDialectTranslation(registry);
  registerLLVMDialectTranslation(registry);
  registerNVVMDialectTranslation(registry);
}

void mlir::dh::registerPasses() {
  registerTransformsPasses();
  registerGraphTransforms();
  registerExpandMathPass();
  registerCodegenPasses();
  cpu::registerCheckMachineCodePass();
  registerPipelines();
}
