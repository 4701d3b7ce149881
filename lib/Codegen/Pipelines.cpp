#include "downhaul/Codegen/CPU/Objects.h"
#include "downhaul/Codegen/Passes.h"
#include "downhaul/Transforms/Passes.h"

#include "mlir/Conversion/ReconcileUnrealizedCasts/ReconcileUnrealizedCasts.h"

using namespace mlir;
using namespace mlir::dh;

static PipelineStage kernelsFor(StringRef target) {
  return {"kernels", [target](OpPassManager &passes) {
            passes.addPass(createFuse({target.str()}));
            passes.addNestedPass<func::FuncOp>(createPlanMemory());
          }};
}

static void buildLLVMDialect(OpPassManager &passes) {
  passes.addPass(createCpuToLLVM());
  passes.addPass(createReconcileUnrealizedCastsPass());
}

std::vector<PipelineStage> dh::getCpuPipeline(const CpuScheduleOptions &options) {
  return {
      {"graph", buildGraphPipeline},
      kernelsFor("cpu"),
      {"vector", [options](OpPassManager &passes) { passes.addPass(createCpuSchedule(options)); }},
      {"llvm-dialect", buildLLVMDialect},
  };
}

std::vector<PipelineStage> dh::getNvvmPipeline(StringRef chip) {
  return {
      {"graph", buildGraphPipeline},
      kernelsFor("cuda"),
      {"gpu", [](OpPassManager &passes) { passes.addPass(createNvvmSchedule()); }},
      {"nvvm",
       [](OpPassManager &passes) {
         passes.addPass(createGpuToNvvm());
         passes.addPass(createReconcileUnrealizedCastsPass());
       }},
      {"llvm-dialect",
       [chip = chip.str()](OpPassManager &passes) {
         passes.addPass(createNvvmToPtx({chip}));
         buildLLVMDialect(passes);
       }},
  };
}

namespace {

struct CpuPipelineOptions : PassPipelineOptions<CpuPipelineOptions> {
  Option<std::string> arch{*this, "arch", llvm::cl::desc(cpu::Processor::kHelp)};
};

struct NvvmPipelineOptions : PassPipelineOptions<NvvmPipelineOptions> {
  Option<std::string> chip{*this, "chip", llvm::cl::desc("The oldest chip to run on"),
                           llvm::cl::init(NvvmToPtxOptions().chip)};
};

void buildStages(OpPassManager &passes, ArrayRef<PipelineStage> stages) {
  for (const PipelineStage &stage : stages)
    stage.build(passes);
}

LogicalResult buildCpuPipeline(OpPassManager &passes, StringRef text,
                               function_ref<LogicalResult(const Twine &)> fail) {
  CpuPipelineOptions options;
  if (failed(options.parseFromString(text)))
    return failure();
  std::optional<cpu::Processor> processor = cpu::Processor::parse(options.arch);
  if (!processor)
    return fail("unknown arch '" + options.arch + "'");
  buildStages(passes, getCpuPipeline({processor->vectorBytes(), processor->vectorRegisters()}));
  return success();
}

} // namespace

void dh::registerPipelines() {
  registerPassPipeline("dh-cpu-pipeline", "Compile traced functions to the LLVM dialect",
                       buildCpuPipeline, [](auto describe) { describe(CpuPipelineOptions()); });
  PassPipelineRegistration<NvvmPipelineOptions>(
      "dh-nvvm-pipeline", "Compile traced functions to PTX, and host code that launches it",
      [](OpPassManager &passes, const NvvmPipelineOptions &options) {
        buildStages(passes, getNvvmPipeline(options.chip));
      });
}
