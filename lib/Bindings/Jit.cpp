#include "Jit.h"

#include "downhaul/Codegen/CPU/Objects.h"
#include "downhaul/Codegen/Passes.h"

#include "mlir/IR/Verifier.h"
#include "llvm/ExecutionEngine/Orc/LLJIT.h"

using namespace downhaul;
namespace orc = llvm::orc;

namespace {

llvm::Expected<std::unique_ptr<orc::LLJIT>> createSession() {
  mlir::dh::cpu::initializeHostTarget();
  llvm::Expected<std::unique_ptr<orc::LLJIT>> jit =
      orc::LLJITBuilder().setPlatformSetUp(orc::setUpInactivePlatform).create();
  if (!jit)
    return jit.takeError();

  orc::SymbolMap runtime;
  auto add = [&](llvm::StringRef name, auto *function) {
    runtime[(*jit)->mangleAndIntern(name)] = {orc::ExecutorAddr::fromPtr(function),
                                              llvm::JITSymbolFlags::Exported};
  };
  add("dhAllocate", dhAllocate);
  add("dhFree", dhFree);
  add("dhParallelFor", dhParallelFor);
  add("dhRaise", dhRaise);
  add("dhSortRows", dhSortRows);
  add("dhThreadCount", dhThreadCount);
  add("dhUnwind", dhUnwind);
  if (llvm::Error error =
          (*jit)->getProcessSymbolsJITDylib()->define(orc::absoluteSymbols(runtime)))
    return error;
  return jit;
}

/// One compiled module, in a library of its own so that its memory can be returned.
class JitCode : public LoadedCode {
public:
  JitCode(orc::LLJIT &jit, orc::JITDylib &library) : jit(jit), library(library) {}
  ~JitCode() override { llvm::consumeError(jit.getExecutionSession().removeJITDylib(library)); }

private:
  orc::LLJIT &jit;
  orc::JITDylib &library;
};

llvm::Expected<std::shared_ptr<LoadedCode>> load(mlir::dh::cpu::Objects objects) {
  // Never destroyed: compiled code may be dropped at any point of the process's exit.
  static orc::LLJIT &jit = *llvm::cantFail(createSession()).release();
  static std::atomic<uint64_t> count;
  llvm::Expected<orc::JITDylib &> library = jit.createJITDylib("dh" + std::to_string(count++));
  if (!library)
    return library.takeError();
  auto code = std::make_shared<JitCode>(jit, *library);
  for (std::unique_ptr<llvm::MemoryBuffer> &object : objects)
    if (llvm::Error error = jit.addObjectFile(*library, std::move(object)))
      return error;
  llvm::Expected<orc::ExecutorAddr> entry = jit.lookup(*library, "main");
  if (!entry)
    return entry.takeError();
  code->entry = entry->toPtr<DhEntry>();
  return code;
}

} // namespace

std::shared_ptr<LoadedCode> downhaul::compileForHost(mlir::Operation *module,
                                                     const StageListener &listener,
                                                     std::string &errors) {
  llvm::raw_string_ostream errorStream(errors);
  mlir::ScopedDiagnosticHandler collect(module->getContext(), [&](mlir::Diagnostic &diagnostic) {
    errorStream << diagnostic.getLocation() << ": " << diagnostic << "\n";
  });
  if (mlir::failed(mlir::verify(module)))
    return nullptr;

  for (const mlir::dh::PipelineStage &stage : mlir::dh::getCpuPipeline()) {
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
  }

  mlir::dh::cpu::Listings listings;
  llvm::Expected<mlir::dh::cpu::Objects> objects = mlir::dh::cpu::compileToObjects(
      mlir::cast<mlir::ModuleOp>(module), listener ? &listings : nullptr);
  llvm::Expected<std::shared_ptr<LoadedCode>> code =
      objects ? load(std::move(*objects)) : objects.takeError();
  if (!code) {
    errorStream << llvm::toString(code.takeError());
    return nullptr;
  }
  if (listener) {
    listener("llvm", listings.llvm);
    listener("asm", listings.assembly);
  }
  return *code;
}
