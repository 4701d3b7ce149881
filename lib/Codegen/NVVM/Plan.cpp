#include "Plan.h"
#include "../Common/ScalarFunctions.h"
#include "../Common/Strides.h"

#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;
using namespace mlir::dh;
using namespace mlir::dh::nvvm;

namespace {

/// About as many threads as keep a large GPU's memory busy.
constexpr double kBusyThreads = 128 * 1024;
/// What a size is taken to be that only the call will tell.
constexpr double kLongAxis = 4096;
/// Memory is read in pieces of this many bytes.
constexpr int64_t kSector = 32;
constexpr int64_t kSmallBlock = 128;
/// A block of this size may use every register that a thread can have.
constexpr int64_t kUsualBlock = 256;
constexpr int64_t kLargeBlock = 512;
/// Loops that cost less than this need too few registers to limit a block.
constexpr int64_t kCheapBody = 100;
/// A loop that costs no more than this waits for memory.
constexpr int64_t kBoundByMemory = 16;
/// Fewer positions than this are quickest with a thread each.
constexpr double kFewPositions = 16384;
constexpr int64_t kMostLanes = 8;
/// A thread's code is repeated for each lane only up to this cost.
constexpr int64_t kLongestBody = 512;
/// The threads that read whole sectors together even where each takes only four bytes.
constexpr int64_t kCoalescingTeam = 8;

int64_t powerOfTwoAtLeast(double number) {
  return llvm::PowerOf2Ceil(static_cast<uint64_t>(std::ceil(std::clamp(number, 1.0, 0x1p40))));
}

double sizeOf(dhk::LoopOp loop, unsigned axis) {
  int64_t size = loop.getStaticSizes()[axis];
  return ShapedType::isDynamic(size) ? kLongAxis : static_cast<double>(size);
}

/// The positions on some axes, where those that a thread takes at once are one.
double countOf(const LoopPlan &plan, ArrayRef<unsigned> axes) {
  double count = 1;
  for (unsigned axis : axes)
    count *= std::ceil(sizeOf(plan.loop, axis) / (axis == plan.axis ? plan.lanes : 1));
  return count;
}

double positionsOf(dhk::LoopOp loop) {
  double count = 1;
  for (unsigned axis = 0; axis < loop.getStaticSizes().size(); ++axis)
    count *= sizeOf(loop, axis);
  return count;
}

/// Rough instructions for one position.
int64_t costOf(dhk::LoopOp loop) {
  int64_t cost = 0;
  for (Operation &op : *loop.getBody()) {
    bool isLong =
        isa<arith::DivFOp, arith::DivSIOp, arith::DivUIOp, arith::RemFOp, dhk::GcdOp>(op) ||
        (isa<math::MathDialect>(op.getDialect()) && !isa<math::FmaOp, math::AbsFOp>(op));
    cost += isa<arith::ConstantOp>(op) ? 0 : isLong ? 25 : 1;
  }
  return cost;
}

struct MemoryAccess {
  Operation *op;
  int64_t bytes;
  Value indirect;
  int64_t offset;
  bool isScratch;
};

/// Those made at each position, which a reduction's stores are not.
SmallVector<MemoryAccess> accessesOf(dhk::LoopOp loop) {
  SmallVector<MemoryAccess> accesses;
  auto add = [&](auto op) {
    accesses.push_back({op, dhk::bytesOf(dhk::dtypeOf(op.getBuffer())), op.getIndirect(),
                        op.getStaticLayout().front(), !isa<BlockArgument>(op.getBuffer())});
  };
  llvm::for_each(loop.getOps<dhk::LoadOp>(), add);
  for (auto store : loop.getOps<dhk::StoreOp>())
    if (!store.getCombiner() || store.isRunning())
      add(store);
  return accesses;
}

/// The bytes of global memory that each thread would fetch, were adjacent threads on this axis.
int64_t trafficAlong(dhk::LoopOp loop, unsigned axis) {
  DenseSet<Operation *> varying = findVaryingOps(loop, axis);
  int64_t bytes = 0;
  for (const MemoryAccess &access : accessesOf(loop)) {
    if (access.isScratch)
      continue;
    int64_t stride = *strideOf(access.op, axis);
    bool jumps = ShapedType::isDynamic(stride) ||
                 (access.indirect && varying.contains(access.indirect.getDefiningOp()));
    bytes +=
        jumps ? kSector : std::min(std::min(std::abs(stride), kSector) * access.bytes, kSector);
  }
  return bytes;
}

/// The positions in a list of costs, with that of the last of the least moved to the end.
template <typename Cost>
SmallVector<unsigned> withLeastLast(ArrayRef<Cost> costs) {
  auto axes = llvm::to_vector(llvm::seq<unsigned>(costs.size()));
  if (!axes.empty()) {
    auto *least =
        axes.end() - 1 - (std::min_element(costs.rbegin(), costs.rend()) - costs.rbegin());
    std::rotate(least, least + 1, axes.end());
  }
  return axes;
}

/// The axes on which the positions of an ordered loop may store to one place.
SmallVector<unsigned> collidingAxesOf(dhk::LoopOp loop) {
  SmallVector<unsigned> axes;
  for (unsigned axis = 0; axis < loop.getStaticSizes().size(); ++axis)
    if (llvm::any_of(loop.getOps<dhk::StoreOp>(),
                     [&](dhk::StoreOp store) { return strideOf(store, axis) == 0; }))
      axes.push_back(axis);
  return axes;
}

LoopKind kindOf(dhk::LoopOp loop) {
  auto stores = llvm::to_vector(loop.getOps<dhk::StoreOp>());
  if (loop.getReduced() != 0)
    return stores.front().isRunning() ? LoopKind::Scan : LoopKind::Reduction;
  if (!loop.getOrdered())
    return LoopKind::Map;
  size_t colliding = collidingAxesOf(loop).size();
  if (stores.size() != 1 || !stores.front().getIndirect() || colliding == 0)
    return LoopKind::Serial;
  if (asAtomicUpdate(stores.front()))
    return LoopKind::Atomic;
  return loop.getSorted() && colliding == 1 ? LoopKind::Runs : LoopKind::Serial;
}

int64_t reductionsOf(dhk::LoopOp loop) {
  return llvm::count_if(loop.getOps<dhk::StoreOp>(),
                        [](dhk::StoreOp store) { return store.getCombiner().has_value(); });
}

bool mayBeAligned(const MemoryAccess &access, const LoopPlan &plan) {
  auto fits = [&](int64_t number) {
    return ShapedType::isDynamic(number) || number % plan.lanes == 0;
  };
  unsigned rank = dhk::LoopOp(plan.loop).getStaticSizes().size();
  return !access.indirect && fits(access.offset) &&
         llvm::all_of(llvm::seq(rank), [&](unsigned axis) {
           return axis == plan.axis || fits(*strideOf(access.op, axis));
         });
}

void chooseLanes(LoopPlan &plan) {
  SmallVector<MemoryAccess> contiguous = accessesOf(plan.loop);
  llvm::erase_if(contiguous, [&](auto &access) { return !isContiguous(access.op, *plan.axis); });
  if (contiguous.empty() ||
      (plan.loop.getSizes().empty() && positionsOf(plan.loop) < kFewPositions))
    return;
  plan.lanes = kMostLanes;
  for (const MemoryAccess &access : contiguous)
    plan.lanes = std::min(plan.lanes, kPacketBytes / access.bytes);
  auto size = static_cast<int64_t>(sizeOf(plan.loop, *plan.axis));
  int64_t cost = costOf(plan.loop);
  int64_t reductions = reductionsOf(plan.loop);
  while (plan.lanes > 1 && (plan.lanes * cost > kLongestBody || plan.lanes * reductions > 16 ||
                            (size % plan.lanes != 0 && size < kWarp * plan.lanes)))
    plan.lanes /= 2;
  plan.usesPackets = plan.lanes > 1 && llvm::all_of(contiguous, [&](const MemoryAccess &access) {
                       return mayBeAligned(access, plan);
                     });
  if (plan.kind == LoopKind::Reduction) {
    plan.usesPackets &= size % plan.lanes == 0;
    plan.hasTwoVersions = plan.usesPackets && cost <= kBoundByMemory;
  }
}

void chooseCrossAxis(LoopPlan &plan) {
  auto isLong = [&](unsigned axis) { return sizeOf(plan.loop, axis) >= kWarp; };
  for (const MemoryAccess &access : accessesOf(plan.loop))
    for (unsigned axis : ArrayRef(plan.itemAxes).drop_back())
      if (!llvm::is_contained({-1, 0, 1}, *strideOf(access.op, *plan.axis)) &&
          strideOf(access.op, axis) == 1 && isLong(axis) && isLong(*plan.axis))
        plan.crossAxis = axis;
}

/// All but the team. The first `rowAxes` axes are rows, of which only `adjacentRows` is eligible.
LoopPlan planLoop(dhk::LoopOp loop, unsigned rowAxes, std::optional<unsigned> adjacentRows) {
  LoopPlan plan{loop, kindOf(loop)};
  SmallVector<int64_t> traffic;
  for (unsigned axis = 0; axis < loop.getStaticSizes().size(); ++axis)
    traffic.push_back(axis < rowAxes && axis != adjacentRows ? INT64_MAX
                                                             : trafficAlong(loop, axis));
  SmallVector<unsigned> axes = withLeastLast<int64_t>(traffic);
  if (plan.kind == LoopKind::Serial)
    plan.stepAxes = collidingAxesOf(loop);
  unsigned firstReduced = axes.size() - loop.getReduced();
  for (unsigned axis : axes) {
    if (llvm::is_contained(plan.stepAxes, axis) || (axis < rowAxes && axis != adjacentRows))
      continue;
    plan.axis = axis;
    if (axis >= rowAxes)
      (axis < firstReduced ? plan.itemAxes : plan.stepAxes).push_back(axis);
  }
  if (!plan.axis || *plan.axis < rowAxes)
    return plan;
  if (plan.kind == LoopKind::Map || plan.kind == LoopKind::Reduction)
    chooseLanes(plan);
  if (plan.kind == LoopKind::Map)
    chooseCrossAxis(plan);
  return plan;
}

bool canShareSteps(const LoopPlan &plan) {
  if (plan.kind != LoopKind::Scan)
    return plan.kind == LoopKind::Reduction;
  dhk::StoreOp store = *dhk::LoopOp(plan.loop).getOps<dhk::StoreOp>().begin();
  return mayScanInAnyGrouping(*store.getCombiner(), dhk::dtypeOf(store.getBuffer()));
}

/// `spare` threads would be idle for each item that had only one.
void chooseTeam(LoopPlan &plan, int64_t spare, int64_t threads) {
  if (!canShareSteps(plan))
    return;
  double steps = countOf(plan, plan.stepAxes);
  if (plan.teamIsAdjacent()) {
    plan.team = std::min({std::max(spare, kCoalescingTeam), powerOfTwoAtLeast(steps), threads});
    return;
  }
  // Enough adjacent items stay in a warp to read whole lines, unless the axis has too few.
  int64_t adjacent = std::min(powerOfTwoAtLeast(countOf(plan, *plan.axis)),
                              plan.lanes > 1 ? kCoalescingTeam : kWarp);
  int64_t wanted = std::max(spare, adjacent < kCoalescingTeam ? kWarp / adjacent : 1);
  plan.team = std::min({wanted, powerOfTwoAtLeast(steps / 8), threads / adjacent});
}

int64_t largestBlockFor(dhk::KernelOp kernel) {
  auto isCheap = [](dhk::LoopOp loop) {
    return costOf(loop) <= kCheapBody && reductionsOf(loop) <= 2;
  };
  return llvm::all_of(kernel.getOps<dhk::LoopOp>(), isCheap) ? kLargeBlock : kUsualBlock;
}

void planGrid(KernelPlan &kernel, dhk::LoopOp loop) {
  LoopPlan &plan = kernel.loops.emplace_back(planLoop(loop, 0, std::nullopt));
  int64_t spare = powerOfTwoAtLeast(kBusyThreads / std::max(countOf(plan, plan.itemAxes), 1.0));
  // Short runs for each thread leave more loads in flight.
  if (plan.teamIsAdjacent())
    spare =
        std::max(spare, std::min(powerOfTwoAtLeast(countOf(plan, plan.stepAxes) / 8), kUsualBlock));
  bool isWide = plan.teamIsAdjacent() && plan.kind == LoopKind::Reduction;
  chooseTeam(plan, spare, isWide ? largestBlockFor(kernel.kernel) : kUsualBlock);
  kernel.threads =
      std::max(plan.team, plan.teamIsAdjacent() || plan.team == 1 ? kSmallBlock : kUsualBlock);
}

/// Orders the rows, and gives their last axis if adjacent threads are best on adjacent rows.
std::optional<unsigned> orderRows(KernelPlan &kernel, ArrayRef<dhk::LoopOp> loops) {
  unsigned shared = kernel.kernel.getShared();
  if (shared == 0)
    return std::nullopt;
  SmallVector<double> alongRows(shared);
  for (dhk::LoopOp loop : loops)
    for (unsigned axis = 0; axis < shared; ++axis)
      alongRows[axis] += positionsOf(loop) * static_cast<double>(trafficAlong(loop, axis));
  kernel.rowAxes = withLeastLast<double>(alongRows);
  unsigned best = kernel.rowAxes.back();

  double withinRows = 0;
  for (dhk::LoopOp loop : loops) {
    unsigned axis = planLoop(loop, shared, std::nullopt).axis.value_or(best);
    withinRows += positionsOf(loop) * static_cast<double>(trafficAlong(loop, axis));
  }
  return alongRows[best] < withinRows ? std::optional(best) : std::nullopt;
}

void planRows(KernelPlan &kernel, ArrayRef<dhk::LoopOp> loops) {
  unsigned shared = kernel.kernel.getShared();
  std::optional<unsigned> adjacentRows = orderRows(kernel, loops);
  double rows = 1;
  for (unsigned axis : kernel.rowAxes)
    rows *= sizeOf(loops.front(), axis);

  double longestRow = 1;
  for (dhk::LoopOp loop : loops) {
    const LoopPlan &plan = kernel.loops.emplace_back(planLoop(loop, shared, adjacentRows));
    longestRow = std::max(longestRow, countOf(plan, plan.itemAxes) *
                                          (canShareSteps(plan) ? countOf(plan, plan.stepAxes) : 1));
  }

  // A thread takes a few steps of a row, and only one if that is needed to fill the GPU.
  double stepsEach = std::clamp(rows * longestRow / (2 * kBusyThreads), 1.0, 4.0);
  int64_t fewestRows = adjacentRows ? std::min(kWarp, powerOfTwoAtLeast(rows)) : 1;
  int64_t threadsInRow = std::min(powerOfTwoAtLeast(longestRow / stepsEach),
                                  largestBlockFor(kernel.kernel) / fewestRows);
  kernel.rows = std::min(std::max(fewestRows, kSmallBlock / threadsInRow), powerOfTwoAtLeast(rows));
  kernel.threads = std::max(kernel.rows * threadsInRow, kWarp);
  for (LoopPlan &plan : kernel.loops) {
    int64_t items = kernel.rows * powerOfTwoAtLeast(countOf(plan, plan.itemAxes));
    chooseTeam(plan, std::max<int64_t>(kernel.threads / items, 1), kernel.threads);
  }
}

} // namespace

bool nvvm::isContiguous(Operation *op, unsigned axis) {
  return isa<dhk::LoadOp, dhk::StoreOp>(op) && strideOf(op, axis) == 1;
}

std::optional<AtomicUpdate> nvvm::asAtomicUpdate(dhk::StoreOp store) {
  Operation *update = store.getValue().getDefiningOp();
  Type type = store.getValue().getType();
  if ((!type.isInteger(32) && !type.isInteger(64)) || update->getNumOperands() != 2)
    return std::nullopt;
  auto old = update->getOperand(0).getDefiningOp<dhk::LoadOp>();
  if (!old || !old->hasOneUse() || old.getBuffer() != store.getBuffer() ||
      old.getIndirect() != store.getIndirect() ||
      old.getStaticLayout() != store.getStaticLayout() ||
      !llvm::equal(old.getLayout(), store.getLayout()))
    return std::nullopt;
  auto as = [&](LLVM::AtomicBinOp operation) {
    return [=](Operation *) { return AtomicUpdate{operation, update->getOperand(1)}; };
  };
  return TypeSwitch<Operation *, std::optional<AtomicUpdate>>(update)
      .Case<arith::AddIOp>(as(LLVM::AtomicBinOp::add))
      .Case<arith::MaxSIOp>(as(LLVM::AtomicBinOp::max))
      .Case<arith::MinSIOp>(as(LLVM::AtomicBinOp::min))
      .Case<arith::MaxUIOp>(as(LLVM::AtomicBinOp::umax))
      .Case<arith::MinUIOp>(as(LLVM::AtomicBinOp::umin))
      .Default([](Operation *) { return std::nullopt; });
}

KernelPlan nvvm::planKernel(dhk::KernelOp kernel) {
  KernelPlan plan{kernel};
  auto loops = llvm::to_vector(kernel.getOps<dhk::LoopOp>());
  if (loops.size() == 1 && kernel.getOps<dhk::ScratchOp>().empty())
    planGrid(plan, loops.front());
  else
    planRows(plan, loops);
  for (const LoopPlan &loop : plan.loops) {
    int64_t accumulators = reductionsOf(loop.loop) * (loop.teamIsAdjacent() ? 1 : loop.lanes);
    plan.exchangeBytes =
        std::max(plan.exchangeBytes, accumulators * loop.exchangeBytes(plan.threads));
  }
  return plan;
}
