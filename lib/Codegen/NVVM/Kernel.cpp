// A fused kernel: its grid, its scratch, and its loops with a barrier between each two.

#include "Host.h"
#include "Loop.h"
#include "Numbering.h"

using namespace mlir;
using namespace mlir::dh;
using namespace mlir::dh::nvvm;

namespace {

/// Where the scratch of one block lies. What is known to fit is in shared memory. The rest follows
/// it there if it turns out to fit, and is otherwise in global memory.
struct ScratchLayout {
  struct Place {
    Value scratch;
    Int rowStride, offset;
    bool isFixed;
  };

  ScratchLayout(const KernelPlan &plan, const SizeBindings &bindings)
      : fixedBytes(plan.exchangeBytes) {
    for (auto scratch : dhk::KernelOp(plan.kernel).getOps<dhk::ScratchOp>()) {
      Int row = bindings.resolve(scratch.getStaticCount(), scratch.getCount()).front();
      Int bytes = row * (plan.rows * dhk::bytesOf(dhk::elementTypeOf(scratch)));
      bytes = ceilDiv(bytes, kPacketBytes) * kPacketBytes;
      // The host may know a size that the kernel does not, and the two must agree.
      bool isFixed =
          scratch.getCount().empty() && fixedBytes + *bytes.getStatic() <= kMostSharedBytes;
      places.push_back({scratch, row, isFixed ? fixedBytes : otherBytes, isFixed});
      if (isFixed)
        fixedBytes += *bytes.getStatic();
      else
        otherBytes = otherBytes + bytes;
    }
  }

  bool isAllFixed() const {
    return llvm::all_of(places, [](const Place &place) { return place.isFixed; });
  }

  Value buildFitTest(Emitter &emitter) const {
    return emitter.compare(arith::CmpIPredicate::sle, otherBytes, kMostSharedBytes - fixedBytes);
  }

  std::vector<Place> places;
  int64_t fixedBytes;
  Int otherBytes = 0;
};

void bindScratch(DeviceEmitter &emitter, const KernelPlan &plan, Value overflow,
                 Bindings &bindings) {
  ScratchLayout layout(plan, bindings);
  Type byte = emitter.getI8Type();
  Value other;
  if (overflow) {
    auto anywhere = [&](Value pointer) -> Value {
      return emitter.create<LLVM::AddrSpaceCastOp>(emitter.pointerType(), pointer);
    };
    Value shared = anywhere(emitter.sharedMemory(layout.fixedBytes));
    Value global = anywhere(emitter.advance(overflow, byte, emitter.block() * layout.otherBytes));
    other = emitter.create<LLVM::SelectOp>(layout.buildFitTest(emitter), shared, global);
  }
  for (const ScratchLayout::Place &place : layout.places)
    bindings.buffers[place.scratch] = {place.isFixed ? emitter.sharedMemory(place.offset)
                                                     : emitter.advance(other, byte, place.offset),
                                       place.rowStride};
}

/// Global memory for scratch, if the kernel takes it, is the parameter after its buffers.
void buildKernel(DeviceEmitter &emitter, const KernelPlan &plan, size_t buffers, bool overflows) {
  Bindings bindings;
  for (BlockArgument parameter : dhk::KernelOp(plan.kernel).getBody()->getArguments()) {
    unsigned position = parameter.getArgNumber();
    if (position < buffers)
      bindings.buffers[parameter] = {emitter.argument(position)};
    else
      bindings.sizes[parameter] = emitter.integerArgument(position + (overflows ? 1 : 0));
  }
  bindScratch(emitter, plan, overflows ? emitter.argument(buffers) : Value(), bindings);
  llvm::interleave(
      plan.loops, [&](const LoopPlan &loop) { buildLoop(emitter, bindings, plan, loop); },
      [&] { emitter.barrier(); });
}

Int blocksOf(const KernelPlan &plan, const SizeBindings &bindings) {
  LoopPlan first = plan.loops.front();
  SmallVector<Int> sizes = bindings.resolve(first.loop.getStaticSizes(), first.loop.getSizes());
  if (plan.rows != 0)
    return ceilDiv(Numbering(first, sizes, plan.rowAxes).count(), plan.rows);
  return ceilDiv(Numbering(first, sizes, first.itemAxes).count(), plan.threads / first.team);
}

} // namespace

void nvvm::launchKernel(Host &host, const KernelPlan &plan, ValueRange buffers,
                        ArrayRef<Int> sizes) {
  dhk::KernelOp kernel = plan.kernel;
  SizeBindings bindings;
  for (auto [position, size] : llvm::enumerate(sizes))
    bindings.sizes[kernel.getBody()->getArgument(buffers.size() + position)] = size;
  ScratchLayout scratch(plan, bindings);
  Launch launch{kernel.getSymName().str(), plan.threads, blocksOf(plan, bindings),
                scratch.fixedBytes,        buffers,      SmallVector<Int>(sizes)};

  Value overflow;
  if (!scratch.isAllFixed()) {
    Value fits = scratch.buildFitTest(host.emitter);
    launch.sharedBytes = launch.sharedBytes + host.emitter.select(fits, scratch.otherBytes, 0);
    overflow = host.allocate(host.emitter.select(fits, 0, launch.blocks * scratch.otherBytes), 1);
    launch.pointers.push_back(overflow);
  }
  host.run(launch, [&](DeviceEmitter &emitter) {
    buildKernel(emitter, plan, buffers.size(), static_cast<bool>(overflow));
  });
  if (overflow)
    host.free(overflow);
}
