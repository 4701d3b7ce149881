// lld's ELF linker, on the package's own LLVM, so that saving a library needs no other tool.

#include "lld/Common/Driver.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/raw_ostream.h"

LLD_HAS_DRIVER(elf)

// lld sets up every target, for link-time optimisation alone. These keep their code out.
#define LLVM_TARGET(Name)                                                                          \
  extern "C" void LLVMInitialize##Name##Target() {}                                                \
  extern "C" void LLVMInitialize##Name##TargetInfo() {}                                            \
  extern "C" void LLVMInitialize##Name##TargetMC() {}                                              \
  extern "C" void LLVMInitialize##Name##AsmPrinter() {}                                            \
  extern "C" void LLVMInitialize##Name##AsmParser() {}
#include "llvm/Config/Targets.def"

int main(int argc, char **argv) {
  llvm::InitLLVM process(argc, argv);
  bool hasLinked = lld::elf::link({argv, argv + argc}, llvm::outs(), llvm::errs(),
                                  /*exitEarly=*/true, /*disableOutput=*/false);
  return hasLinked ? EXIT_SUCCESS : EXIT_FAILURE;
}
