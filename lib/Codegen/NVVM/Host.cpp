#include "Host.h"

#include "downhaul/Codegen/Passes.h"

#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "llvm/ADT/StringSet.h"

namespace mlir::dh {
#define GEN_PASS_DEF_NVVMSCHEDULE
#include "downhaul/Codegen/Passes.h.inc"
} // namespace mlir::dh

using namespace mlir;
using namespace mlir::dh;
using namespace mlir::dh::nvvm;

/// The module being built: host code round one `gpu.module`.
class dh::nvvm::CompiledModule : public HostModule {
public:
  explicit CompiledModule(ModuleOp source) : HostModule(source.getLoc()) {
    ImplicitLocOpBuilder builder(source.getLoc(), atEnd());
    // The `DhCudaModule` is only declared until there is PTX for it to point to.
    auto pointer = LLVM::LLVMPointerType::get(builder.getContext());
    builder.create<LLVM::GlobalOp>(LLVM::LLVMArrayType::get(pointer, 2), /*isConstant=*/false,
                                   LLVM::Linkage::External, kModuleSymbol, Attribute());
    device = builder.create<gpu::GPUModuleOp>("dh.kernels");
    builder.setInsertionPointToStart(device.getBody());
    builder.create<LLVM::GlobalOp>(LLVM::LLVMArrayType::get(builder.getI8Type(), 0),
                                   /*isConstant=*/false, LLVM::Linkage::External,
                                   kSharedMemorySymbol, Attribute(), kPacketBytes, kSharedSpace);
    for (auto kernel : source.getOps<dhk::KernelOp>())
      plans[kernel.getSymName()] = planKernel(kernel);
  }

  const KernelPlan &planOf(StringRef kernel) const { return plans.at(kernel); }

  void define(Location loc, const Launch &launch, function_ref<void(DeviceEmitter &)> build) {
    if (!names.insert(launch.kernel).second)
      return;
    auto builder = OpBuilder::atBlockTerminator(device.getBody());
    SmallVector<Type> parameters(launch.pointers.size(),
                                 LLVM::LLVMPointerType::get(builder.getContext(), kGlobalSpace));
    parameters.append(launch.integers.size(), builder.getI64Type());
    auto function =
        builder.create<gpu::GPUFuncOp>(loc, launch.kernel, builder.getFunctionType(parameters, {}));
    function->setAttr(gpu::GPUDialect::getKernelFuncAttrName(), builder.getUnitAttr());
    function.setKnownBlockSize(ArrayRef<int32_t>{static_cast<int32_t>(launch.threads), 1, 1});
    DeviceEmitter emitter(loc, &function.front());
    build(emitter);
    emitter.create<gpu::ReturnOp>();
  }

private:
  llvm::StringMap<KernelPlan> plans;
  gpu::GPUModuleOp device;
  llvm::StringSet<> names;
};

Host::Host(func::FuncOp hostCode, CompiledModule &module)
    : EntryBuilder(hostCode, module, "dhCuda"), module(module) {}

Value Host::moduleAddress() {
  return emitter.create<LLVM::AddressOfOp>(emitter.pointerType(), kModuleSymbol);
}

void Host::run(const Launch &launch, function_ref<void(DeviceEmitter &)> build) {
  module.define(emitter.getLoc(), launch, build);
  Values words = launch.pointers;
  for (Int integer : launch.integers)
    words.push_back(emitter.valueOf(integer));
  requireSuccess(
      callRuntime("dhCudaLaunch", emitter.getI32Type(),
                  {call, moduleAddress(), text(launch.kernel), emitter.valueOf(launch.blocks),
                   emitter.valueOf(launch.threads), emitter.valueOf(launch.sharedBytes),
                   inFrame(words), emitter.valueOf(static_cast<int64_t>(words.size()))}));
}

void Host::launch(StringRef kernel, ValueRange buffers, ArrayRef<Int> sizes) {
  launchKernel(*this, module.planOf(kernel), buffers, sizes);
}

void Host::multiply(const MatmulCall &matmul) { launchMatmul(*this, matmul); }

void Host::sort(const SortCall &sort) { launchSort(*this, sort); }

Value Host::bufferOf(Value constant, int64_t bytes) {
  return requireNotNull(callRuntime("dhCudaLiteral", emitter.pointerType(),
                                    {call, moduleAddress(), constant, emitter.valueOf(bytes)}));
}

Value Host::read(Value pointer, Type element) {
  Value word = inFrame({});
  requireSuccess(callRuntime("dhCudaRead", emitter.getI32Type(),
                             {call, word, pointer, emitter.valueOf(dhk::bytesOf(element))}));
  return emitter.load(word, element);
}

namespace {

struct NvvmSchedulePass : dh::impl::NvvmScheduleBase<NvvmSchedulePass> {
  void runOnOperation() override {
    CompiledModule compiled(getOperation());
    for (auto function : getOperation().getOps<func::FuncOp>())
      if (failed(Host(function, compiled).buildEntry()))
        return signalPassFailure();
    compiled.replace(getOperation());
  }
};

} // namespace
