#include "Host.h"
#include "Kernel.h"

#include "downhaul/Runtime/Products.h"

using namespace mlir;
using namespace mlir::dh;
using namespace mlir::dh::cpu;

void CompiledModule::addKernel(dhk::KernelOp kernel) {
  const KernelPlan &plan = plans[kernel.getSymName()] = planKernel(kernel, machine);
  OpBuilder builder = atEnd();
  buildKernel(plan, createKernelFunction(builder, kernel.getLoc(), kernel.getSymName()));
}

ProductKernels CompiledModule::productKernelsFor(Type element) {
  std::string name = ("dh.matmul.f" + Twine(element.getIntOrFloatBitWidth())).str();
  ProductKernels kernels{name, name + ".move", ""};
  if (matmuls.insert(name).second) {
    OpBuilder builder = atEnd();
    Location loc = builder.getUnknownLoc();
    buildStripKernel(element, machine, createKernelFunction(builder, loc, kernels.strip));
    buildMoveKernel(element, machine, createKernelFunction(builder, loc, kernels.move));
  }
  return kernels;
}

namespace {

/// No second thread would be woken for less work than this.
constexpr int64_t kShortKernel = 12000;
constexpr int64_t kLargestStackScratch = 1 << 16;

class CpuEntryBuilder : public EntryBuilder {
public:
  CpuEntryBuilder(func::FuncOp hostCode, CompiledModule &module)
      : EntryBuilder(hostCode, module, "dh"), module(module) {}

private:
  void launch(StringRef kernel, ValueRange buffers, ArrayRef<Int> sizes) override {
    run(kernel, prepareKernelLaunch(emitter, module.planOf(kernel), buffers, sizes));
  }

  void multiply(const MatmulCall &matmul) override {
    runProduct(
        wordsOfProduct(emitter, matmul, module.machine, module.productKernelsFor(matmul.dtype)));
  }

  void runProduct(ValueRange words) {
    requireSuccess(callRuntime("dhMultiply", emitter.getI32Type(), {call, inFrame(words)}));
  }

  /// A `DhChainStep`, and the buffer that each of its words points into, if that is one's.
  struct ChainStep {
    Value kernel;
    Launch launch;
    SmallVector<std::pair<int64_t, Value>> buffers;

    void addArguments(dhk::LaunchOp op, const Launch &arguments) {
      for (auto [index, buffer] : llvm::enumerate(op.getBuffers()))
        buffers.emplace_back(launch.words.size() + index, buffer);
      launch.words.append(arguments.words);
    }
  };

  Launch launchOf(dhk::LaunchOp op) {
    LaunchCall arguments = callOf(op);
    return prepareKernelLaunch(emitter, module.planOf(op.getKernel()), arguments.buffers,
                               arguments.sizes);
  }

  bool isEpilogue(Operation *op) {
    auto launch = dyn_cast_or_null<dhk::LaunchOp>(op);
    return launch && dhk::KernelOp(module.planOf(launch.getKernel()).kernel).getEpilogue();
  }

  ChainStep stepOf(dhk::LaunchOp op) {
    emitter.setLoc(op.getLoc());
    Launch launch = launchOf(op);
    ChainStep step{emitter.create<LLVM::AddressOfOp>(emitter.pointerType(), op.getKernel()),
                   {{}, launch.tasks, launch.work, launch.scratchBytes},
                   {}};
    step.addArguments(op, launch);
    return step;
  }

  ChainStep stepOf(dhk::MatmulOp op) {
    emitter.setLoc(op.getLoc());
    MatmulCall matmul = callOf(op);
    ProductKernels kernels = module.productKernelsFor(matmul.dtype);
    auto epilogue =
        isEpilogue(op->getNextNode()) ? cast<dhk::LaunchOp>(op->getNextNode()) : nullptr;
    kernels.epilogue = epilogue ? epilogue.getKernel() : "";
    ChainStep step{emitter.valueOf(0),
                   {wordsOfProduct(emitter, matmul, module.machine, kernels), 0, 0, 0},
                   {{offsetof(DhProduct, lhs) / 8, op.getLhs()}}};
    if (epilogue)
      step.addArguments(epilogue, launchOf(epilogue));
    else
      step.buffers.emplace_back(offsetof(DhProduct, product) / 8, op.getProduct());
    return step;
  }

  LogicalResult chain(dhk::ChainOp op) override {
    std::vector<ChainStep> steps;
    for (Operation &inner : *op.getBody()) {
      if (auto matmul = dyn_cast<dhk::MatmulOp>(inner))
        steps.push_back(stepOf(matmul));
      else if (isa<dhk::LaunchOp>(inner) && !isEpilogue(&inner))
        steps.push_back(stepOf(cast<dhk::LaunchOp>(inner)));
    }
    if (steps.size() == 1)
      runProduct(steps.front().launch.words);
    else
      runChain(steps);
    return success();
  }

  void runChain(ArrayRef<ChainStep> steps) {
    Values words;
    Int rowBytes = 0;
    DenseMap<Value, std::pair<Int, Int>> places;
    for (const ChainStep &step : steps) {
      SmallVector<Int> uses;
      for (auto [word, buffer] : step.buffers) {
        auto scratch = buffer.getDefiningOp<dhk::ScratchOp>();
        if (!scratch)
          continue;
        Int bytes = rowLengthOf(scratch) * dhk::bytesOf(dhk::elementTypeOf(buffer));
        auto [place, isNew] = places.try_emplace(buffer, rowBytes, bytes);
        rowBytes = isNew ? rowBytes + bytes : rowBytes;
        uses.append({word, place->second.first, bytes});
      }
      words.push_back(step.kernel);
      for (Int number : {step.launch.work, step.launch.scratchBytes,
                         Int(static_cast<int64_t>(step.launch.words.size())),
                         Int(static_cast<int64_t>(uses.size() / 3))})
        words.push_back(emitter.valueOf(number));
      words.append(step.launch.words);
      for (Int number : uses)
        words.push_back(emitter.valueOf(number));
    }
    requireSuccess(
        callRuntime("dhRunChain", emitter.getI32Type(),
                    {call, inFrame(words), emitter.valueOf(static_cast<int64_t>(steps.size())),
                     emitter.valueOf(rowBytes)}));
  }

  void sort(const SortCall &sort) override {
    constexpr int64_t cyclesPerKey = 20;
    Type pointer = emitter.pointerType();
    Type i64 = emitter.getI64Type();
    run(module.runtimeFunction("dhSortRows", voidType(), {pointer, i64, i64, pointer}).getName(),
        {{sort.keys, sort.order, emitter.valueOf(sort.length), emitter.valueOf(sort.skipFirst),
          emitter.valueOf(sort.skipLast)},
         sort.rows,
         sort.rows * sort.length * cyclesPerKey,
         sort.length * kDhSortScratchBytes});
  }

  void spread(StringRef kernel, ValueRange words, Int tasks, Int work) override {
    Value address = emitter.create<LLVM::AddressOfOp>(emitter.pointerType(), kernel);
    requireSuccess(callRuntime(
        "dhRunNest", emitter.getI32Type(),
        {call, address, inFrame(words), emitter.valueOf(tasks), emitter.valueOf(work)}));
  }

  void run(StringRef kernel, const Launch &launch) {
    Value words = inFrame(launch.words);
    int64_t scratchBytes = launch.scratchBytes.getStatic().value_or(INT64_MAX);
    if (!isInLoop() || scratchBytes > kLargestStackScratch)
      return handOver(kernel, launch, words);

    // Between a loop's scalar code, a short kernel is an ordinary call.
    Value isShort = emitter.compare(arith::CmpIPredicate::slt, launch.work, kShortKernel);
    Value hasTasks = emitter.compare(arith::CmpIPredicate::sgt, launch.tasks, 0);
    when(emitter.create<arith::AndIOp>(isShort, hasTasks), [&] {
      emitter.create<LLVM::CallOp>(TypeRange(), kernel,
                                   ValueRange{words, emitter.valueOf(0),
                                              emitter.valueOf(launch.tasks),
                                              stackScratch(scratchBytes)});
    });
    when(emitter.compare(arith::CmpIPredicate::sge, launch.work, kShortKernel),
         [&] { handOver(kernel, launch, words); });
  }

  void handOver(StringRef kernel, const Launch &launch, Value words) {
    Value address = emitter.create<LLVM::AddressOfOp>(emitter.pointerType(), kernel);
    Value status = callRuntime("dhParallelFor", emitter.getI32Type(),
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
