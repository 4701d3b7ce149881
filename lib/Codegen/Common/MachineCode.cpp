#include "MachineCode.h"

#include "llvm/IR/DiagnosticInfo.h"
#include "llvm/IR/DiagnosticPrinter.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/Passes/PassBuilder.h"

using namespace llvm;

void mlir::dh::optimize(Module &module, TargetMachine &machine, StringRef passes) {
  LoopAnalysisManager loops;
  FunctionAnalysisManager functions;
  CGSCCAnalysisManager cycles;
  llvm::ModuleAnalysisManager modules;
  PassBuilder builder(&machine);
  builder.registerModuleAnalyses(modules);
  builder.registerCGSCCAnalyses(cycles);
  builder.registerFunctionAnalyses(functions);
  builder.registerLoopAnalyses(loops);
  builder.crossRegisterProxies(loops, functions, cycles, modules);
  ModulePassManager manager;
  cantFail(builder.parsePassPipeline(manager, passes));
  manager.run(module, modules);
}

/// By default LLVM calls `exit`, which would leave no crash report.
static void onDiagnostic(const DiagnosticInfo *diagnostic, void *) {
  if (diagnostic->getSeverity() != DS_Error)
    return;
  std::string text;
  raw_string_ostream stream(text);
  DiagnosticPrinterRawOStream printer(stream);
  diagnostic->print(printer);
  report_fatal_error(StringRef(text));
}

SmallString<0> mlir::dh::generate(Module &module, TargetMachine &machine, CodeGenFileType type) {
  module.getContext().setDiagnosticHandlerCallBack(onDiagnostic);
  SmallString<0> output;
  raw_svector_ostream stream(output);
  legacy::PassManager passes;
  machine.addPassesToEmitFile(passes, stream, nullptr, type);
  passes.run(module);
  return output;
}
