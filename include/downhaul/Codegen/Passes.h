#ifndef DOWNHAUL_CODEGEN_PASSES_H
#define DOWNHAUL_CODEGEN_PASSES_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"
#include "mlir/Pass/PassManager.h"

namespace mlir::dh {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "downhaul/Codegen/Passes.h.inc"

/// A named run of passes, after which the IR is worth looking at.
struct PipelineStage {
  StringLiteral name;
  void (*build)(OpPassManager &modulePasses);
};

/// The stages of `--dh-cpu-pipeline`, from the tracer's output to the LLVM dialect.
ArrayRef<PipelineStage> getCpuPipeline();

void registerCpuPipeline();

} // namespace mlir::dh

#endif // DOWNHAUL_CODEGEN_PASSES_H
