#ifndef DOWNHAUL_CODEGEN_CPU_HOST_H
#define DOWNHAUL_CODEGEN_CPU_HOST_H

#include "Matmul.h"

#include "llvm/ADT/StringSet.h"

namespace mlir::dh::cpu {

/// The module being built, with its kernels.
class CompiledModule : public HostModule {
public:
  CompiledModule(Location loc, const Machine &machine) : HostModule(loc), machine(machine) {}

  void addKernel(dhk::KernelOp kernel);
  const KernelPlan &planOf(StringRef kernel) const { return plans.at(kernel); }
  ProductKernels productKernelsFor(Type element);

  const Machine machine;

private:
  llvm::StringMap<KernelPlan> plans;
  llvm::StringSet<> matmuls;
};

/// Adds a function of the type `DhEntry` that does what the host code does.
LogicalResult buildEntry(func::FuncOp hostCode, CompiledModule &module);

} // namespace mlir::dh::cpu

#endif // DOWNHAUL_CODEGEN_CPU_HOST_H
