#include "Jit.h"

#include "downhaul/Codegen/CPU/Linker.h"
#include "downhaul/Codegen/Passes.h"
#include "downhaul/Runtime/CudaCaller.h"
#include "downhaul/Runtime/Products.h"
#include "downhaul/Runtime/Report.h"

#include "mlir/IR/Verifier.h"

#include <chrono>

using namespace downhaul;
namespace cpu = mlir::dh::cpu;
using cpu::Processor;

extern "C" void __extendhfsf2(), __truncdfhf2(), __truncsfhf2();

namespace {

class JitCode : public LoadedCode {
public:
  JitCode(std::unique_ptr<cpu::Library> library, cpu::Objects buffers)
      : library(std::move(library)), buffers(std::move(buffers)) {
    for (const std::unique_ptr<llvm::MemoryBuffer> &buffer : this->buffers)
      objects.push_back(buffer->getBuffer());
  }
  ~JitCode() override {
    if (cudaModule)
      dhCudaUnload(cudaModule);
  }

  std::unique_ptr<cpu::Library> library;
  DhCudaModule *cudaModule = nullptr;

private:
  cpu::Objects buffers;
};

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

llvm::Expected<std::shared_ptr<LoadedCode>> load(cpu::Objects objects, const Target &target) {
  // Never destroyed: compiled code may be dropped at any point of the process's exit.
  static cpu::Linker &linker = *new cpu::Linker({
#define DH_SYMBOL(name) {#name, reinterpret_cast<void *>(name)},
#include "downhaul/Runtime/Symbols.def"
  });
  llvm::Expected<std::unique_ptr<cpu::Library>> library = linker.add(objects);
  if (!library)
    return library.takeError();
  auto code = std::make_shared<JitCode>(std::move(*library), std::move(objects));
  llvm::Expected<void *> entry = code->library->find("main");
  if (!entry)
    return entry.takeError();
  code->entry = reinterpret_cast<DhEntry>(*entry);
  code->isCuda = target.isCuda;
  code->cpuFeatures = getProcessor(target)->features;
  if (target.isCuda) {
    llvm::Expected<void *> module = code->library->find("dh.cuda_module");
    if (!module)
      return module.takeError();
    code->cudaModule = static_cast<DhCudaModule *>(*module);
  }
  return code;
}

} // namespace

bool Target::isSupported() const {
  return isCuda ? mlir::dh::isSupportedChip(arch) : getProcessor(*this).has_value();
}

std::string Target::processorName() const { return getProcessor(*this)->name(); }

std::shared_ptr<LoadedCode> downhaul::loadObjects(llvm::ArrayRef<std::string_view> objects,
                                                  const Target &target) {
  cpu::Objects buffers;
  for (std::string_view object : objects)
    buffers.push_back(llvm::MemoryBuffer::getMemBufferCopy(object));
  return llvm::expectedToOptional(load(std::move(buffers), target)).value_or(nullptr);
}

std::shared_ptr<LoadedCode> downhaul::compileAndLoad(mlir::Operation *module, const Target &target,
                                                     const StageListener &listener,
                                                     std::string &errors,
                                                     const StageHook &afterStage) {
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
  if (afterStage)
    afterStage("input", module);

  Processor processor = *getProcessor(target);
  for (const mlir::dh::PipelineStage &stage : getPipeline(target, processor)) {
    mlir::PassManager passes(module->getContext());
    // Verifying after each pass would double the time. `downhaul-opt` does verify.
    passes.enableVerifier(false);
    stage.build(passes);
    if (mlir::failed(passes.run(module)))
      return nullptr;
    if (afterStage)
      afterStage(stage.name, module);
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
  cpu::Listings listings;
  llvm::Expected<cpu::Objects> objects = cpu::compileToObjects(
      mlir::cast<mlir::ModuleOp>(module), processor, listener ? &listings : nullptr);
  endStage("llvm");
  llvm::Expected<std::shared_ptr<LoadedCode>> code =
      objects ? load(std::move(*objects), target) : objects.takeError();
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
  return *code;
}
