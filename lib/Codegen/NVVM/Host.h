#ifndef DOWNHAUL_CODEGEN_NVVM_HOST_H
#define DOWNHAUL_CODEGEN_NVVM_HOST_H

#include "../Common/EntryBuilder.h"
#include "Plan.h"

namespace mlir::dh::nvvm {

class CompiledModule;

/// One launch of a kernel, whose parameters are the pointers and then the integers.
struct Launch {
  /// A PTX identifier. All launches under one name share the kernel that the first one builds.
  std::string kernel;
  int64_t threads;
  /// Nothing runs if this is 0.
  Int blocks;
  Int sharedBytes;
  Values pointers;
  SmallVector<Int> integers;
};

/// Builds host code whose buffers are in device memory.
class Host : public EntryBuilder {
public:
  Host(func::FuncOp hostCode, CompiledModule &module);

  /// Launches a kernel, whose body `build` makes unless the module already has it.
  void run(const Launch &launch, function_ref<void(DeviceEmitter &)> build);

private:
  void launch(StringRef kernel, ValueRange buffers, ArrayRef<Int> sizes) override;
  void multiply(const MatmulCall &matmul) override;
  void sort(const SortCall &sort) override;
  Value bufferOf(Value constant, int64_t bytes) override;
  bool sharesMemory() const override { return false; }
  Value read(Value pointer, Type element) override;
  Value moduleAddress();

  CompiledModule &module;
};

// Each builds the launches, and with them the kernels, of one host op.
void launchKernel(Host &host, const KernelPlan &plan, ValueRange buffers, ArrayRef<Int> sizes);
void launchMatmul(Host &host, const MatmulCall &matmul);
void launchSort(Host &host, const SortCall &sort);

} // namespace mlir::dh::nvvm

#endif // DOWNHAUL_CODEGEN_NVVM_HOST_H
