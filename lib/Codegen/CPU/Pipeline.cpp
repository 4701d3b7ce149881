#include "downhaul/Codegen/Passes.h"
#include "downhaul/Transforms/Passes.h"

#include "mlir/Conversion/ReconcileUnrealizedCasts/ReconcileUnrealizedCasts.h"

using namespace mlir;

ArrayRef<dh::PipelineStage> dh::getCpuPipeline() {
  static constexpr PipelineStage stages[] = {
      {"graph", buildGraphPipeline},
      {"kernels",
       [](OpPassManager &passes) {
         passes.addPass(createFuse());
         passes.addNestedPass<func::FuncOp>(createPlanMemory());
       }},
      {"vector", [](OpPassManager &passes) { passes.addPass(createCpuSchedule()); }},
      {"llvm-dialect",
       [](OpPassManager &passes) {
         passes.addPass(createCpuToLLVM());
         passes.addPass(createReconcileUnrealizedCastsPass());
       }},
  };
  return stages;
}

void dh::registerCpuPipeline() {
  PassPipelineRegistration<>("dh-cpu-pipeline", "Compile traced functions to the LLVM dialect",
                             [](OpPassManager &passes) {
                               for (const PipelineStage &stage : getCpuPipeline())
                                 stage.build(passes);
                             });
}
