#include "downhaul/Codegen/CPU/Objects.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "llvm/ExecutionEngine/Orc/JITTargetMachineBuilder.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IR/Module.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Support/Threading.h"
#include "llvm/Target/TargetMachine.h"
#include "llvm/Transforms/Utils/Cloning.h"

#include <future>

using namespace mlir;
using namespace mlir::dh::cpu;

namespace {

/// Kernels arrive vectorised and tiled, so that little is left to do before code generation.
constexpr llvm::StringLiteral kKernelPasses =
    "function(instsimplify,simplifycfg,early-cse,loop-mssa(loop-rotate,licm),dce)";

/// Functions that become one object.
struct Part {
  OwningOpRef<ModuleOp> module;
  bool isHostCode = false;
  size_t opCount = 0;
  llvm::LLVMContext context;
  std::unique_ptr<llvm::Module> translated;
  SmallString<0> object;
  Listings listings;
};

llvm::Expected<std::unique_ptr<llvm::TargetMachine>> createMachine(bool optimize) {
  llvm::Expected<llvm::orc::JITTargetMachineBuilder> builder =
      llvm::orc::JITTargetMachineBuilder::detectHost();
  if (!builder)
    return builder.takeError();
  // Lowering has already chosen which products to fuse.
  builder->getOptions().AllowFPOpFusion = llvm::FPOpFusion::Strict;
  return builder
      ->setCodeGenOptLevel(optimize ? llvm::CodeGenOptLevel::Less : llvm::CodeGenOptLevel::None)
      .setRelocationModel(llvm::Reloc::PIC_)
      .setCodeModel(llvm::CodeModel::Small)
      .createTargetMachine();
}

void optimize(llvm::Module &module, llvm::TargetMachine &machine) {
  llvm::LoopAnalysisManager loops;
  llvm::FunctionAnalysisManager functions;
  llvm::CGSCCAnalysisManager cycles;
  llvm::ModuleAnalysisManager modules;
  llvm::PassBuilder builder(&machine);
  builder.registerModuleAnalyses(modules);
  builder.registerFunctionAnalyses(functions);
  builder.registerLoopAnalyses(loops);
  builder.crossRegisterProxies(loops, functions, cycles, modules);
  llvm::ModulePassManager passes;
  llvm::cantFail(builder.parsePassPipeline(passes, kKernelPasses));
  passes.run(module, modules);
}

SmallString<0> generate(llvm::Module &module, llvm::TargetMachine &machine,
                        llvm::CodeGenFileType type) {
  SmallString<0> output;
  llvm::raw_svector_ostream stream(output);
  llvm::legacy::PassManager passes;
  machine.addPassesToEmitFile(passes, stream, nullptr, type);
  passes.run(module);
  return output;
}

llvm::Error compile(Part &part, bool wantListings) {
  llvm::Expected<std::unique_ptr<llvm::TargetMachine>> machine = createMachine(!part.isHostCode);
  if (!machine)
    return machine.takeError();
  std::unique_ptr<llvm::Module> module = std::move(part.translated);
  if (!module)
    return llvm::createStringError("cannot translate to LLVM IR");
  module->setDataLayout((*machine)->createDataLayout());
  module->setTargetTriple((*machine)->getTargetTriple().str());
  for (llvm::Function &function : *module)
    function.setDoesNotThrow();
  if (!part.isHostCode)
    optimize(*module, **machine);

  if (wantListings) {
    llvm::raw_string_ostream(part.listings.llvm) << *module;
    part.listings.assembly =
        generate(*llvm::CloneModule(*module), **machine, llvm::CodeGenFileType::AssemblyFile).str();
  }
  part.object = generate(*module, **machine, llvm::CodeGenFileType::ObjectFile);
  return llvm::Error::success();
}

/// Deals the kernels into parts of about equal size. The first part is the host code.
std::vector<Part> split(ModuleOp module) {
  SmallVector<std::pair<size_t, LLVM::LLVMFuncOp>> kernels;
  SmallVector<LLVM::LLVMFuncOp> declarations;
  for (auto function : module.getOps<LLVM::LLVMFuncOp>()) {
    size_t opCount = 0;
    for (Block &block : function.getBody())
      opCount += block.getOperations().size();
    if (function.isExternal())
      declarations.push_back(function);
    else if (!function.getOptimizeNone())
      kernels.emplace_back(opCount, function);
  }
  llvm::stable_sort(kernels, [](auto &a, auto &b) { return a.first > b.first; });

  size_t threads = llvm::hardware_concurrency().compute_thread_count();
  std::vector<Part> parts(1 + std::min(threads, kernels.size()));
  for (Part &part : parts)
    part.module = ModuleOp::create(module.getLoc());
  for (Part &part : llvm::drop_begin(parts))
    for (LLVM::LLVMFuncOp declaration : declarations)
      part.module->push_back(declaration.clone());
  for (auto [opCount, kernel] : kernels) {
    Part &lightest = *std::min_element(parts.begin() + 1, parts.end(),
                                       [](auto &a, auto &b) { return a.opCount < b.opCount; });
    lightest.opCount += opCount;
    module.push_back(kernel.cloneWithoutRegions());
    kernel->moveBefore(lightest.module->getBody(), lightest.module->end());
  }
  parts.front().isHostCode = true;
  parts.front().module->getBodyRegion().takeBody(module.getBodyRegion());
  module.getBodyRegion().emplaceBlock();
  return parts;
}

} // namespace

void dh::cpu::initializeHostTarget() {
  [[maybe_unused]] static const bool once = [] {
    llvm::InitializeNativeTarget();
    return llvm::InitializeNativeTargetAsmPrinter();
  }();
}

llvm::Expected<Objects> dh::cpu::compileToObjects(ModuleOp module, Listings *listings) {
  initializeHostTarget();
  std::vector<Part> parts = split(module);
  // Threads of their own, since a pool would not survive a fork. They do not touch MLIR.
  std::vector<std::future<llvm::Error>> jobs;
  for (Part &part : llvm::reverse(parts)) {
    part.translated = translateModuleToLLVMIR(*part.module, part.context, "downhaul");
    jobs.push_back(std::async(std::launch::async, compile, std::ref(part), listings != nullptr));
  }
  llvm::Error errors = llvm::Error::success();
  for (std::future<llvm::Error> &job : jobs)
    errors = llvm::joinErrors(std::move(errors), job.get());
  if (errors)
    return errors;

  Objects objects;
  for (const Part &part : parts) {
    objects.push_back(llvm::MemoryBuffer::getMemBufferCopy(part.object));
    if (listings) {
      listings->llvm += part.listings.llvm;
      listings->assembly += part.listings.assembly;
    }
  }
  return objects;
}
