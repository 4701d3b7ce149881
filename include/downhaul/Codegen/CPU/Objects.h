#ifndef DOWNHAUL_CODEGEN_CPU_OBJECTS_H
#define DOWNHAUL_CODEGEN_CPU_OBJECTS_H

#include "mlir/IR/BuiltinOps.h"
#include "llvm/Support/Error.h"
#include "llvm/Support/MemoryBuffer.h"

namespace mlir::dh::cpu {

using Objects = std::vector<std::unique_ptr<llvm::MemoryBuffer>>;

struct Listings {
  std::string llvm, assembly;
};

void initializeHostTarget();

/// Compiles a module in the LLVM dialect, which it takes apart, to relocatable objects for this
/// machine. Kernels are compiled on several threads.
llvm::Expected<Objects> compileToObjects(ModuleOp module, Listings *listings);

} // namespace mlir::dh::cpu

#endif // DOWNHAUL_CODEGEN_CPU_OBJECTS_H
