#include "Jit.h"

#include "downhaul/Codegen/CPU/Objects.h"
#include "downhaul/Codegen/Passes.h"
#include "downhaul/Runtime/CudaCaller.h"
#include "downhaul/Runtime/Products.h"
#include "downhaul/Runtime/Report.h"

#include "mlir/IR/Verifier.h"
#include "llvm/ExecutionEngine/Orc/LLJIT.h"

#include <chrono>

using namespace downhaul;
using mlir::dh::cpu::Processor;
namespace orc = llvm::orc;

// The C++ compiler's conversions of halves, which LLVM calls where a processor lacks F16C.
extern "C" void __extendhfsf2(), __truncdfhf2(), __truncsfhf2();

namespace {

/// What went wrong while this thread loaded code. A lookup succeeds even if what the symbol calls
/// could not be linked.
thread_local std::string linkErrors;

llvm::Expected<std::unique_ptr<orc::LLJIT>> createSession() {
  mlir::dh::cpu::initializeHostTarget();
  llvm::Expected<std::unique_ptr<orc::LLJIT>> jit =
      orc::LLJITBuilder().setPlatformSetUp(orc::setUpInactivePlatform).create();
  if (!jit)
    return jit.takeError();

  (*jit)->getExecutionSession().setErrorReporter(
      [](llvm::Error error) { linkErrors += llvm::toString(std::move(error)) + "\n"; });

  orc::SymbolMap runtime;
  auto add = [&](llvm::StringRef name, auto *function) {
    runtime[(*jit)->mangleAndIntern(name)] = {orc::ExecutorAddr::fromPtr(function),
                                              llvm::JITSymbolFlags::Exported};
  };
  add("__extendhfsf2", __extendhfsf2);
  add("__truncdfhf2", __truncdfhf2);
  add("__truncsfhf2", __truncsfhf2);
  add("dhAllocate", dhAllocate);
  add("dhCudaAllocate", dhCudaAllocate);
  add("dhCudaFree", dhCudaFree);
  add("dhCudaLaunch", dhCudaLaunch);
  add("dhCudaLiteral", dhCudaLiteral);
  add("dhCudaRead", dhCudaRead);
  add("dhCudaReport", dhCudaReport);
  add("dhCudaUnwind", dhCudaUnwind);
  add("dhFree", dhFree);
  add("dhMultiply", dhMultiply);
  add("dhParallelFor", dhParallelFor);
  add("dhRaise", dhRaise);
  add("dhRunChain", dhRunChain);
  add("dhReport", dhReport);
  add("dhSortRows", dhSortRows);
  add("dhUnwind", dhUnwind);
  if (llvm::Error error =
          (*jit)->getProcessSymbolsJITDylib()->define(orc::absoluteSymbols(runtime)))
    return error;
  return jit;
}

/// One compiled module, in a library of its own so that its memory can be returned.
class JitCode : public LoadedCode {
public:
  JitCode(orc::LLJIT &jit, orc::JITDylib &library, mlir::dh::cpu::Objects buffers)
      : jit(jit), library(library), buffers(std::move(buffers)) {
    for (const std::unique_ptr<llvm::MemoryBuffer> &buffer : this->buffers)
      objects.push_back(buffer->getBuffer());
  }
  ~JitCode() override {
    if (cudaModule)
      dhCudaUnload(cudaModule);
    llvm::consumeError(jit.getExecutionSession().removeJITDylib(library));
  }

  DhCudaModule *cudaModule = nullptr;

private:
  orc::LLJIT &jit;
  orc::JITDylib &library;
  mlir::dh::cpu::Objects buffers;
};

llvm::Expected<std::shared_ptr<LoadedCode>> load(mlir::dh::cpu::Objects objects, bool isCuda) {
  // Never destroyed: compiled code may be dropped at any point of the process's exit.
  static orc::LLJIT &jit = *llvm::cantFail(createSession()).release();
  static std::atomic<uint64_t> count;
  llvm::Expected<orc::JITDylib &> library = jit.createJITDylib("dh" + std::to_string(count++));
  if (!library)
    return library.takeError();
  auto code = std::make_shared<JitCode>(jit, *library, std::move(objects));
  for (std::string_view object : code->objects)
    if (llvm::Error error =
            jit.addObjectFile(*library, llvm::MemoryBuffer::getMemBufferCopy(object)))
      return error;
  llvm::Expected<orc::ExecutorAddr> entry = jit.lookup(*library, "main");
  llvm::Error error = entry.takeError();
  if (!linkErrors.empty())
    error =
        llvm::joinErrors(llvm::createStringError(std::exchange(linkErrors, "")), std::move(error));
  if (error)
    return error;
  code->entry = entry->toPtr<DhEntry>();
  if (isCuda) {
    llvm::Expected<orc::ExecutorAddr> module = jit.lookup(*library, "dh.cuda_module");
    if (!module)
      return module.takeError();
    code->cudaModule = module->toPtr<DhCudaModule *>();
  }
  return code;
}

/// Host code for a GPU does little, so it is made to run on any machine.
std::optional<Processor> getProcessor(const Target &target) {
  if (target.isCuda)
    return Processor::ofLevel("x86-64");
  return target.arch.empty() ? Processor::host() : Processor::ofLevel(target.arch);
}

std::vector<mlir::dh::PipelineStage> getPipeline(const Target &target, const Processor &processor) {
  if (target.isCuda)
    return mlir::dh::getNvvmPipeline(target.arch);
  return mlir::dh::getCpuPipeline({processor.vectorBytes(), processor.vectorRegisters()});
}

} // namespace

bool Target::isSupported() const {
  return isCuda ? mlir::dh::isSupportedChip(arch) : getProcessor(*this).has_value();
}

std::shared_ptr<LoadedCode> downhaul::compileAndLoad(mlir::Operation *module, const Target &target,
                                                     const StageListener &listener,
                                                     std::string &errors) {
  llvm::raw_string_ostream errorStream(errors);
  mlir::ScopedDiagnosticHandler collect(module->getContext(), [&](mlir::Diagnostic &diagnostic) {
    errorStream << diagnostic.getLocation() << ": " << diagnostic << "\n";
  });
  decltype(LoadedCode::stageSeconds) stageSeconds;
  auto endStage = [&, last = std::chrono::steady_clock::now()](llvm::StringRef name) mutable {
    auto start = std::exchange(last, std::chrono::steady_clock::now());
    stageSeconds.emplace_back(name, std::chrono::duration<double>(last - start).count());
  };
  if (mlir::failed(mlir::verify(module)))
    return nullptr;

  Processor processor = *getProcessor(target);
  for (const mlir::dh::PipelineStage &stage : getPipeline(target, processor)) {
    mlir::PassManager passes(module->getContext());
    // Verifying after each pass would double the time. `downhaul-opt` does verify.
    passes.enableVerifier(false);
    stage.build(passes);
    if (mlir::failed(passes.run(module)))
      return nullptr;
    if (listener) {
      std::string text;
      llvm::raw_string_ostream stream(text);
      module->print(stream);
      listener(stage.name.str(), text);
    }
    endStage(stage.name);
  }

  std::string ptx;
  if (listener && target.isCuda)
    ptx = mlir::dh::findPtx(mlir::cast<mlir::ModuleOp>(module));
  mlir::dh::cpu::Listings listings;
  llvm::Expected<mlir::dh::cpu::Objects> objects = mlir::dh::cpu::compileToObjects(
      mlir::cast<mlir::ModuleOp>(module), processor, listener ? &listings : nullptr);
  endStage("llvm");
  llvm::Expected<std::shared_ptr<LoadedCode>> code =
      objects ? load(std::move(*objects), target.isCuda) : objects.takeError();
  if (!code) {
    errorStream << llvm::toString(code.takeError());
    return nullptr;
  }
  if (listener) {
    listener("llvm", listings.llvm);
    listener(target.isCuda ? "ptx" : "asm", target.isCuda ? ptx : listings.assembly);
  }
  endStage("load");
  (*code)->stageSeconds = std::move(stageSeconds);
  (*code)->isCuda = target.isCuda;
  (*code)->cpuFeatures = processor.features;
  return *code;
}
