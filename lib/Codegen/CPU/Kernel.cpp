#include "Kernel.h"
#include "LoopNest.h"

#include "downhaul/Runtime/Products.h"

#include <numeric>

using namespace mlir;
using namespace mlir::dh;
using namespace mlir::dh::cpu;

static SmallVector<Int> sizesOf(dhk::LoopOp loop, const Bindings &bindings) {
  return bindings.resolve(loop.getStaticSizes(), loop.getSizes());
}

/// Gives each scratch buffer its row length and byte offset, and returns the total bytes.
static Int layOutScratch(KernelPlan plan, const Bindings &bindings,
                         function_ref<void(Value, Int, Int)> place) {
  Int bytes = 0;
  for (auto scratch : plan.kernel.getOps<dhk::ScratchOp>()) {
    Int row = bindings.resolve(scratch.getStaticCount(), scratch.getCount()).front();
    place(scratch, row, bytes);
    Int size = row * (plan.block * dhk::bytesOf(dhk::elementTypeOf(scratch)));
    bytes = bytes + ceilDiv(size, dhk::kAlignment) * dhk::kAlignment;
  }
  return bytes;
}

static void buildLoops(VectorEmitter &emitter, const KernelPlan &plan, const Bindings &bindings,
                       ArrayRef<Interval> rows) {
  for (const LoopPlan &loop : plan.loops) {
    SmallVector<Interval> ranges(rows);
    SmallVector<Int> sizes = sizesOf(loop.loop, bindings);
    for (Int size : llvm::drop_begin(sizes, rows.size()))
      ranges.push_back(Interval::whole(size));
    buildLoopNest(emitter, bindings, loop, ranges);
  }
}

/// Runs an epilogue on the columns that its product has finished, from the row `task` on.
static void buildEpilogue(VectorEmitter &emitter, const KernelPlan &plan, Bindings &bindings,
                          SmallVector<Interval> ranges, Int task) {
  Value block = emitter.argument(3);
  Int pitch = emitter.integerAt(block, offsetof(DhFinishedBlock, pitch) / 8);
  Int first = emitter.integerAt(block, offsetof(DhFinishedBlock, firstColumn) / 8);
  Int count = emitter.integerAt(block, offsetof(DhFinishedBlock, columns) / 8);
  dhk::KernelOp kernel = plan.kernel;
  Value scratch = *kernel.getOps<dhk::ScratchOp>().begin();
  Int rowsBefore = task - Int(emitter, emitter.argument(1)) - ranges.back().begin;
  bindings.buffers[scratch] = {
      emitter.advance(emitter.pointerAt(block, offsetof(DhFinishedBlock, product) / 8),
                      dhk::elementTypeOf(scratch), rowsBefore * pitch - first),
      pitch};

  Interval row = Interval::whole(sizesOf(plan.loops.front().loop, bindings).back());
  int64_t line = kDhLineBytes / dhk::bytesOf(dhk::elementTypeOf(scratch));
  ranges.push_back({first, count, std::gcd(row.multipleOf, line), row.atMost});
  buildLoopNest(emitter, bindings, plan.loops.front(), ranges);
}

/// Runs as many adjacent tasks from `task` as lie on one line and fit a block, and counts them.
static Int buildBlock(VectorEmitter &emitter, const KernelPlan &plan, Bindings &bindings,
                      Int task) {
  unsigned last = bindings.shared - 1;
  SmallVector<Int> sizes = sizesOf(plan.loops.front().loop, bindings);
  Int tasksInLine = ceilDiv(sizes[last], plan.granule);
  Int first = last == 0 ? task : task % tasksInLine;
  Int count = min(Int(emitter, emitter.argument(2)) - task, tasksInLine - first);
  if (plan.block != 0)
    count = plan.block == plan.granule ? 1 : min(count, plan.block / plan.granule);

  SmallVector<Interval> rows(bindings.shared);
  Interval line = Interval::whole(sizes[last]);
  Int begin = first * plan.granule;
  Int length = count * plan.granule;
  rows[last] = {begin,
                line.multipleOf % plan.granule == 0 ? length : min(length, line.count - begin),
                std::gcd(line.multipleOf, plan.granule),
                plan.block != 0 ? std::min(plan.block, line.atMost) : line.atMost};
  Int rest = last == 0 ? 0 : task / tasksInLine;
  for (unsigned axis = last; axis-- > 0;) {
    rows[axis] = {axis == 0 ? rest : rest % sizes[axis], 1};
    rest = axis == 0 ? 0 : rest / sizes[axis];
  }

  if (dhk::KernelOp(plan.kernel).getEpilogue()) {
    buildEpilogue(emitter, plan, bindings, rows, task);
    return count;
  }
  layOutScratch(plan, bindings, [&](Value scratch, Int row, Int offset) {
    Value start = emitter.advance(emitter.argument(3), emitter.getI8Type(), offset);
    bindings.buffers[scratch] = {
        emitter.advance(start, dhk::elementTypeOf(scratch), Int(0) - begin * row), row};
  });
  buildLoops(emitter, plan, bindings, rows);
  return count;
}

void dh::cpu::buildKernel(const KernelPlan &plan, LLVM::LLVMFuncOp function) {
  dhk::KernelOp kernel = plan.kernel;
  VectorEmitter emitter(function);
  Bindings bindings;
  bindings.shared = kernel.getShared();
  for (BlockArgument parameter : kernel.getBody()->getArguments()) {
    if (parameter.getType().isIndex())
      bindings.sizes[parameter] = emitter.integerAt(emitter.argument(0), parameter.getArgNumber());
    else
      bindings.buffers[parameter] = {
          emitter.pointerAt(emitter.argument(0), parameter.getArgNumber())};
  }

  if (bindings.shared == 0)
    buildLoops(emitter, plan, bindings, {});
  else
    emitter.stride({emitter, emitter.argument(1)}, {emitter, emitter.argument(2)},
                   [&](Int task) { return buildBlock(emitter, plan, bindings, task); });
  emitter.create<LLVM::ReturnOp>(ValueRange());
}

Launch dh::cpu::prepareKernelLaunch(Emitter &host, const KernelPlan &plan, ValueRange buffers,
                                    ArrayRef<Int> sizes) {
  dhk::KernelOp kernel = plan.kernel;
  Launch launch{buffers, 1, 0, 0, plan.grain};
  Bindings bindings;
  for (Int size : sizes) {
    bindings.sizes[kernel.getBody()->getArgument(launch.words.size())] = size;
    launch.words.push_back(host.valueOf(size));
  }
  unsigned shared = kernel.getShared();
  if (shared == 0)
    return launch;

  SmallVector<Int> rows = sizesOf(plan.loops.front().loop, bindings);
  launch.tasks =
      productOf(ArrayRef(rows).take_front(shared - 1)) * ceilDiv(rows[shared - 1], plan.granule);
  constexpr int64_t precision = 16;
  for (const LoopPlan &loop : plan.loops)
    launch.work = launch.work + productOf(sizesOf(loop.loop, bindings)) *
                                    static_cast<int64_t>(std::ceil(loop.cost * precision));
  launch.work = launch.work / precision;
  launch.scratchBytes = layOutScratch(plan, bindings, [](Value, Int, Int) {});
  return launch;
}
