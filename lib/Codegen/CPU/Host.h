#ifndef DOWNHAUL_CODEGEN_CPU_HOST_H
#define DOWNHAUL_CODEGEN_CPU_HOST_H

#include "Plan.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

namespace mlir::dh::cpu {

/// The module being built: its kernels, and what host code adds on first use.
class CompiledModule {
public:
  CompiledModule(Location loc, const Machine &machine)
      : machine(machine), ops(ModuleOp::create(loc)) {}

  void addKernel(dhk::KernelOp kernel);
  const KernelPlan &planOf(StringRef kernel) const { return plans.at(kernel); }
  /// The name of the kernel for matrix products of an element type.
  std::string matmulFor(Type element);
  LLVM::LLVMFuncOp runtimeFunction(StringRef name, Type result, TypeRange parameters);
  LLVM::GlobalOp constant(Attribute contents, Type type);
  OpBuilder atEnd() { return OpBuilder::atBlockEnd(ops->getBody()); }

  const Machine machine;
  OwningOpRef<ModuleOp> ops;

private:
  llvm::StringMap<KernelPlan> plans;
  llvm::StringMap<LLVM::LLVMFuncOp> functions;
  DenseMap<Attribute, LLVM::GlobalOp> constants;
};

/// Adds a function of the type `DhEntry` that does what the host code does.
LogicalResult buildEntry(func::FuncOp hostCode, CompiledModule &module);

} // namespace mlir::dh::cpu

#endif // DOWNHAUL_CODEGEN_CPU_HOST_H
