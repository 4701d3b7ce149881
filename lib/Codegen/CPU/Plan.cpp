// Decides in what order a kernel's loops walk memory, and what a task is.

#include "Plan.h"
#include "../Common/Strides.h"
#include "Vectorizing.h"

#include "downhaul/Codegen/CPU/Objects.h"

using namespace mlir;
using namespace mlir::dh;
using namespace mlir::dh::cpu;

namespace {

/// The elements that one loop handles before the next takes them from the nearest cache.
constexpr int64_t kBlockElements = 2048;
/// From this many positions on, a loop's data is unlikely to be in a core's own caches.
constexpr int64_t kStreamedPositions = 1 << 17;
/// From this many on, a reduction repays compiling its body for several rows.
constexpr int64_t kManyPositions = 1 << 15;
constexpr int64_t kPrefetchBytes = 2048;
/// The elements of a row that can be fetched whole, beside those in use.
constexpr int64_t kLongestFetchedRow = 16384;
/// One core reads memory fastest from about this many places at once.
constexpr int64_t kStreams = 4;
/// The rough cycles for each register under which a loop waits for memory, not arithmetic.
constexpr double kLightBody = 10;
/// How many rows in the cache a reduction down columns reads for each update of its results.
constexpr int64_t kRowsAtOnce = 8;

double positionsOf(LoopPlan plan) { return countOf(plan.loop.getStaticSizes()); }

int64_t countAccumulators(LoopPlan plan) {
  return llvm::count_if(plan.loop.getOps<dhk::StoreOp>(),
                        [](dhk::StoreOp store) { return store.getCombiner().has_value(); });
}

bool reducesAcrossVectors(LoopPlan plan) {
  return plan.axis && plan.loop.getReduced() != 0 && *plan.axis < plan.firstReduced();
}

/// The accesses that reach new memory at each position, outside scratch. Those of one buffer
/// count as one if they are within a few elements of each other.
SmallVector<Operation *> findStreamedAccesses(LoopPlan plan) {
  SmallVector<Operation *> accesses;
  DenseSet<std::pair<Value, int64_t>> places;
  auto add = [&](auto access) {
    int64_t offset = access.getStaticLayout().front();
    int64_t place = ShapedType::isDynamic(offset) ? places.size() : (offset + kTile / 2) / kTile;
    if (isa<BlockArgument>(access.getBuffer()) && !access.getIndirect() &&
        !llvm::is_contained(access.getStaticLayout().drop_front(), 0) &&
        places.insert({access.getBuffer(), place}).second)
      accesses.push_back(access);
  };
  llvm::for_each(plan.loop.getOps<dhk::LoadOp>(), add);
  llvm::for_each(plan.loop.getOps<dhk::StoreOp>(), add);
  return accesses;
}

void planRowsOfColumnReduction(LoopPlan &plan) {
  plan.rowsTogether = kRowsAtOnce;
  if (positionsOf(plan) < kStreamedPositions)
    return;
  auto arrays = static_cast<int64_t>(findStreamedAccesses(plan).size());
  int64_t columns = estimate(plan.loop.getStaticSizes()[*plan.axis]);
  plan.rowsApart = arrays <= 2 ? kStreams : kStreams / 2;
  // Short rows make one stream, and several results for each term repay more rows.
  if (columns > kRowsAtOnce * plan.lanes)
    plan.rowsTogether = countAccumulators(plan) > arrays ? kRowsAtOnce / kStreams : 1;
}

/// The most rows that a reduction along vectors can take side by side. They share the loads that
/// they have in common, and hide each other's latency.
int64_t fitReducingStreams(LoopPlan &plan, int64_t wanted, unsigned shared,
                           const Machine &machine) {
  // Rows that are left over are done twice, which a plain store might not bear.
  auto combines = [](dhk::StoreOp store) { return store.getCombiner(); };
  int64_t row = estimate(plan.loop.getStaticSizes()[*plan.axis]) * plan.fold;
  if (!llvm::all_of(plan.loop.getOps<dhk::StoreOp>(), combines) ||
      plan.firstReduced() != shared + (plan.foldedAxis ? 1 : 0) ||
      positionsOf(plan) < kManyPositions || row < machine.vectorBytes / 2 ||
      (plan.foldedAxis && plan.lanes == 1))
    return 1;
  // A folded vector takes as many registers as the odd part of its fold.
  int64_t accumulators = countAccumulators(plan);
  int64_t registers = accumulators * (plan.fold >> llvm::countr_zero<uint64_t>(plan.fold));
  int64_t room = (machine.vectorRegisters - accumulators - 2) / registers;
  int64_t streams = std::min(wanted, room);
  while (streams > 1 && plan.unroll > 1 && plan.unroll * streams > std::min(room, 2 * kStreams))
    plan.unroll /= 2;
  return streams;
}

/// Has a light loop take distant rows side by side.
void planStreams(LoopPlan &plan, unsigned shared, const Machine &machine) {
  size_t arrays = findStreamedAccesses(plan).size();
  double cost = plan.cost * static_cast<double>(plan.lanes * plan.fold);
  if (!plan.axis || plan.crossAxis || reducesAcrossVectors(plan) || cost > kLightBody ||
      arrays == 0 || arrays > kStreams ||
      estimate(plan.loop.getStaticSizes()[shared - 1]) < 2 * kStreams)
    return;

  // More lines than this at once would evict each other from the nearest cache.
  int64_t streams = arrays <= 2 ? kStreams : kStreams / 2;
  if (plan.loop.getReduced() != 0)
    streams = fitReducingStreams(plan, streams, shared, machine);
  else if (positionsOf(plan) >= 4 * kStreamedPositions && !plan.foldedAxis)
    plan.unroll = std::min<int64_t>(plan.unroll, 2);
  else
    return;
  plan.streams = std::max<int64_t>(streams, 1);
  plan.streamAxis = shared - 1;
}

/// Where loops pass rows on, only the first reads new memory and only the last writes it. The
/// costliest fetches for them all, so that memory and arithmetic overlap.
bool planFetchingAhead(KernelPlan &kernel, unsigned shared) {
  LoopPlan &costliest = *llvm::max_element(kernel.loops, [](LoopPlan &a, LoopPlan &b) {
    return a.cost * positionsOf(a) < b.cost * positionsOf(b);
  });
  dhk::LoopOp loop = costliest.loop;
  if (costliest.rank() != shared + 1 || costliest.axis != shared ||
      positionsOf(costliest) < kStreamedPositions ||
      estimate(loop.getStaticSizes().back()) > kLongestFetchedRow)
    return false;
  DenseSet<Value> buffers;
  for (LoopPlan &other : kernel.loops) {
    if (other.loop.getStaticSizes() != loop.getStaticSizes() ||
        !llvm::equal(other.loop.getSizes(), loop.getSizes()))
      continue;
    for (Operation *access : findStreamedAccesses(other)) {
      Value buffer = access->getOperand(isa<dhk::StoreOp>(access) ? 1 : 0);
      if (strideOf(access, shared) == 1 && buffers.insert(buffer).second)
        costliest.prefetched.emplace_back(access, &other > &costliest ? 0 : kernel.block);
    }
  }
  return true;
}

/// Sets how many rows make a task and a block. Returns whether loops pass long rows on.
bool planTasks(KernelPlan &plan, unsigned shared) {
  SmallVector<double> rows{1, 1};
  int64_t columnAccumulators = 0;
  for (LoopPlan &loop : plan.loops) {
    // Only the accumulators of a reduction across rows need stay in the cache.
    int64_t streamed = loop.axis == shared - 1 ? loop.loop.getReduced() : 0;
    columnAccumulators += streamed != 0 ? countAccumulators(loop) : 0;
    rows.push_back(countOf(loop.loop.getStaticSizes().drop_front(shared).drop_back(streamed)));
  }
  llvm::sort(rows, std::greater());
  auto rowsThatFit = [](double row) {
    return static_cast<int64_t>(std::max(1.0, kBlockElements / std::max(row, 1.0)));
  };

  // A loop of one number for each row is too cheap to set the granule for loops of long rows.
  int64_t fitting = rowsThatFit(rows[0]);
  int64_t size = estimate(plan.loops.front().loop.getStaticSizes()[shared - 1]);
  for (LoopPlan &loop : plan.loops) {
    if (loop.transposes() && loop.crossAxis == shared - 1 && size >= 4 * kTile)
      plan.granule = std::max(plan.granule, kTile);
    if (loop.axis != shared - 1)
      continue;
    while (loop.unroll > 1 && loop.unroll * loop.lanes > fitting)
      loop.unroll /= 2;
    if (loop.rank() > shared || loop.lanes <= fitting)
      plan.granule = std::max(plan.granule, loop.lanes * loop.unroll);
  }

  // One loop of long rows has nothing to pass on but its scratch.
  double passedOn = rows[1];
  for (auto scratch : plan.kernel.getOps<dhk::ScratchOp>())
    passedOn = std::max(passedOn, countOf(scratch.getStaticCount()));
  if (columnAccumulators != 0) {
    // A lone accumulator gains more from long runs of memory than it loses by leaving the cache.
    bool isLone = columnAccumulators == 1 && plan.loops.size() == 1;
    int64_t fits = columnAccumulators > 2 ? 1 : 2;
    int64_t most = std::max<int64_t>(fitting * (isLone ? 8 : fits), plan.granule);
    int64_t blocks = llvm::divideCeil(std::max(size, most), most);
    plan.block = llvm::alignTo(blocks == 1 ? most : llvm::divideCeil(size, blocks), plan.granule);
    // Fewer columns would be read in shorter runs.
    plan.grain = llvm::divideCeil(std::clamp<int64_t>(size, 1, plan.block), plan.granule);
  } else if (plan.loops.size() > 1 || !plan.kernel.getOps<dhk::ScratchOp>().empty()) {
    plan.block = llvm::alignTo(rowsThatFit(passedOn), plan.granule);
  }
  return plan.loops.size() > 1 && (passedOn == rows[0] || passedOn > kStreams);
}

} // namespace

Machine Machine::host() {
  Processor processor = Processor::host();
  return {processor.vectorBytes(), processor.vectorRegisters()};
}

KernelPlan dh::cpu::planKernel(dhk::KernelOp kernel, const Machine &machine) {
  KernelPlan plan{kernel, {}};
  unsigned shared = kernel.getShared();
  for (auto loop : kernel.getOps<dhk::LoopOp>()) {
    plan.loops.push_back(vectorize(loop, shared, machine));
    if (reducesAcrossVectors(plan.loops.back()))
      planRowsOfColumnReduction(plan.loops.back());
  }
  if (kernel.getEpilogue())
    return plan;
  bool passesRowsOn = shared != 0 && planTasks(plan, shared);
  // A chain starts and stops a kernel at any row, and has its rows in the cache.
  if (kernel.getChained()) {
    plan.granule = 1;
    return plan;
  }
  if (passesRowsOn && planFetchingAhead(plan, shared))
    return plan;

  for (LoopPlan &loop : plan.loops) {
    if (shared != 0 && !passesRowsOn)
      planStreams(loop, shared, machine);
    // The hardware follows several streams well enough.
    if (loop.streams > 1 && !loop.transposes())
      plan.grain = std::max<int64_t>(plan.grain, llvm::divideCeil(2 * kStreams, plan.granule));
    else if (positionsOf(loop) >= kStreamedPositions && !reducesAcrossVectors(loop))
      loop.prefetchBytes = kPrefetchBytes;
  }
  return plan;
}
