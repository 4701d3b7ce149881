// Lets `downhaul-opt` replay a failure in the steps that follow the last pass of a pipeline.

#include "downhaul/Codegen/CPU/Linker.h"

#include "mlir/Pass/Pass.h"

using namespace mlir;
using namespace mlir::dh::cpu;

namespace {

llvm::Error compileAndLink(ModuleOp module, const Processor &processor) {
  llvm::Expected<Objects> objects = compileToObjects(module, processor, nullptr);
  if (!objects)
    return objects.takeError();
  // Nothing is run, so any address will do.
  static char placeholder;
  Linker linker({
#define DH_SYMBOL(name) {#name, &placeholder},
#include "downhaul/Runtime/Symbols.def"
  });
  llvm::Expected<std::unique_ptr<Library>> library = linker.add(*objects);
  return library ? (*library)->find("main").takeError() : library.takeError();
}

struct CheckMachineCodePass : PassWrapper<CheckMachineCodePass, OperationPass<ModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(CheckMachineCodePass)

  CheckMachineCodePass() = default;
  CheckMachineCodePass(const CheckMachineCodePass &other) : PassWrapper(other) {}

  StringRef getArgument() const override { return "dh-check-machine-code"; }
  StringRef getDescription() const override {
    return "Compile and link a module in the LLVM dialect as the JIT does, and keep nothing";
  }

  void runOnOperation() override {
    markAllAnalysesPreserved();
    std::optional<Processor> processor = Processor::parse(arch);
    OwningOpRef<ModuleOp> copy = getOperation().clone();
    if (llvm::Error error = processor ? compileAndLink(*copy, *processor)
                                      : llvm::createStringError("unknown arch '" + arch + "'")) {
      emitError(getOperation().getLoc(), llvm::toString(std::move(error)));
      signalPassFailure();
    }
  }

  Option<std::string> arch{*this, "arch", llvm::cl::desc(Processor::kHelp)};
};

} // namespace

void dh::cpu::registerCheckMachineCodePass() { PassRegistration<CheckMachineCodePass>(); }
