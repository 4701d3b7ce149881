#include "Host.h"
#include "Kernel.h"

#include "downhaul/Runtime/Runtime.h"

using namespace mlir;
using namespace mlir::dh;
using namespace mlir::dh::cpu;

void CompiledModule::addKernel(dhk::KernelOp kernel) {
  const KernelPlan &plan = plans[kernel.getSymName()] = planKernel(kernel, machine);
  OpBuilder builder = atEnd();
  buildKernel(plan, createKernelFunction(builder, kernel.getLoc(), kernel.getSymName()));
}

std::string CompiledModule::matmulFor(Type element) {
  std::string name = ("dh.matmul.f" + Twine(element.getIntOrFloatBitWidth())).str();
  if (matmuls.insert(name).second) {
    OpBuilder builder = atEnd();
    buildMatmul(element, machine, createKernelFunction(builder, builder.getUnknownLoc(), name));
  }
  return name;
}

namespace {

class CpuEntryBuilder : public EntryBuilder {
public:
  CpuEntryBuilder(func::FuncOp hostCode, CompiledModule &module)
      : EntryBuilder(hostCode, module, "dh"), module(module) {}

private:
  void launch(StringRef kernel, ValueRange buffers, ArrayRef<Int> sizes) override {
    run(kernel, prepareKernelLaunch(emitter, module.planOf(kernel), buffers, sizes));
  }

  void multiply(const MatmulCall &matmul) override {
    Int threads(emitter, callRuntime("dhThreadCount", emitter.getI64Type(), {}));
    run(module.matmulFor(matmul.dtype),
        prepareMatmulLaunch(emitter, matmul.dtype, module.machine, matmul.sizes, matmul.lhs,
                            matmul.rhs, matmul.product, threads));
  }

  void sort(const SortCall &sort) override {
    constexpr int64_t cyclesPerKey = 20;
    Type pointer = emitter.pointerType();
    Type i64 = emitter.getI64Type();
    run(module.runtimeFunction("dhSortRows", voidType(), {pointer, i64, i64, pointer}).getName(),
        {{sort.keys, sort.order, emitter.valueOf(sort.length)},
         sort.rows,
         sort.rows * sort.length * cyclesPerKey,
         sort.length * kDhSortScratchBytes});
  }

  void run(StringRef kernel, const Launch &launch) {
    Value words = inFrame(launch.words);
    Value address = emitter.create<LLVM::AddressOfOp>(emitter.pointerType(), kernel);
    Value status =
        callRuntime("dhParallelFor", emitter.getI32Type(),
                    {call, address, words, emitter.valueOf(launch.tasks),
                     emitter.valueOf(launch.work), emitter.valueOf(launch.scratchBytes),
                     emitter.valueOf(launch.grain)});
    // Only the allocation of scratch can fail.
    if (!launch.scratchBytes.is(0))
      requireSuccess(status);
  }

  CompiledModule &module;
};

} // namespace

LogicalResult dh::cpu::buildEntry(func::FuncOp hostCode, CompiledModule &module) {
  return CpuEntryBuilder(hostCode, module).buildEntry();
}
