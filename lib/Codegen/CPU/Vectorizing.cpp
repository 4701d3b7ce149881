#include "Vectorizing.h"
#include "../Common/Strides.h"
#include "VectorEmitter.h"

#include "mlir/Dialect/Math/IR/Math.h"

#include <numeric>

using namespace mlir;
using namespace mlir::dh;
using namespace mlir::dh::cpu;

namespace {

/// Stands for a size that is not known.
constexpr int64_t kDynamicGuess = 1000;
/// The rough cycles of a body that is repeated for a folded axis or a transposition. Beyond them
/// there is little to gain, and much to compile.
constexpr double kLargestRepeatedBody = 100;

/// Rough cycles for one instance of a scalar op on a whole register.
double arithmeticCost(Operation *op, int64_t lanes) {
  if (isa<arith::ConstantOp>(op))
    return 0;
  if (isa<arith::DivFOp, math::SqrtOp>(op))
    return 4;
  if (isa<arith::DivSIOp, arith::DivUIOp, arith::RemFOp, dhk::GcdOp>(op))
    return 10.0 * static_cast<double>(lanes);
  bool isSimple = isa<math::FmaOp, math::AbsFOp, math::AbsIOp, math::CopySignOp, math::FloorOp,
                      math::CeilOp, math::TruncOp, math::RoundEvenOp>(op);
  return isa<math::MathDialect>(op->getDialect()) && !isSimple ? 10 : 0.4;
}

/// Rough cycles along the longest chain of dependent ops in one step.
double latencyOf(dhk::LoopOp loop, const DenseSet<Operation *> &varying) {
  DenseMap<Value, double> ready;
  double longest = 0;
  for (Operation &op : *loop.getBody()) {
    if (!varying.contains(&op) || op.getNumResults() == 0)
      continue;
    double start = 0;
    for (Value operand : op.getOperands())
      start = std::max(start, ready.lookup(operand));
    ready[op.getResult(0)] = start + 1 + 4 * arithmeticCost(&op, 1);
    longest = std::max(longest, ready[op.getResult(0)]);
  }
  return longest;
}

/// The widest type sets the lanes. Integers that only compute addresses and masks do not count.
int64_t lanesOf(dhk::LoopOp loop, const Machine &machine) {
  int64_t floatBytes = 0;
  int64_t anyBytes = 4;
  for (Operation &op : *loop.getBody()) {
    Type type = isa<dhk::StoreOp>(op) ? op.getOperand(0).getType() : op.getResult(0).getType();
    int64_t &widest = isa<FloatType>(type) ? floatBytes : anyBytes;
    widest = std::max(widest, dhk::bytesOf(type));
  }
  return machine.vectorBytes / (floatBytes != 0 ? floatBytes : anyBytes);
}

/// Whether a stride is short enough for whole vectors to be read and shuffled.
bool isShort(int64_t stride) {
  return !ShapedType::isDynamic(stride) && std::abs(stride) <= kLongestShuffledStride;
}

/// Rough cycles to read one register with a stride.
double loadCost(int64_t stride, int64_t lanes) {
  if (stride == 0 || stride == 1)
    return 1;
  return isShort(stride) ? 1 + static_cast<double>(std::abs(stride))
                         : 1.5 * static_cast<double>(lanes);
}

std::optional<LoopPlan> planAlong(dhk::LoopOp loop, unsigned axis, const Machine &machine) {
  LoopPlan plan{loop, axis, lanesOf(loop, machine)};
  int64_t length = estimate(loop.getStaticSizes()[axis]);
  plan.lanes = std::clamp<int64_t>(llvm::PowerOf2Ceil(length), 2, plan.lanes);
  auto lanes = static_cast<double>(plan.lanes);
  bool isReduced = axis >= plan.firstReduced();

  DenseSet<Operation *> varying = findVaryingOps(loop, axis);
  double perVector = 0;
  double perRow = 2;
  double perTail = 4;
  bool isScattered = false;
  int64_t accumulators = 0;
  for (Operation &op : *loop.getBody()) {
    auto store = dyn_cast<dhk::StoreOp>(op);
    auto load = dyn_cast<dhk::LoadOp>(op);
    // A running result is sequential along its own axis, and not worth gathering across others.
    if (store && store.isRunning() && (isReduced || strideOf(&op, axis) != 1))
      return std::nullopt;
    if (store && store.getCombiner()) {
      ++accumulators;
      perVector += 0.5;
      perRow += isReduced ? 10 : 0;
      continue;
    }
    Value indirect = store ? store.getIndirect() : load ? load.getIndirect() : Value();
    bool isGathered = indirect && varying.contains(indirect.getDefiningOp());
    if (store && (isGathered || strideOf(&op, axis) == 0))
      return std::nullopt;
    if (!varying.contains(&op)) {
      perRow += arithmeticCost(&op, 1);
    } else if (!store && !load) {
      perVector += arithmeticCost(&op, plan.lanes);
    } else if (int64_t stride = *strideOf(&op, axis); stride == 1 && !isGathered) {
      perVector += 1;
      perTail += store ? 3 : 0;
    } else {
      bool isShuffled = !isGathered && (load || !findInterleavedStores(store, axis).empty());
      perVector += isShuffled ? loadCost(stride, plan.lanes) : (load ? 1.5 : 2) * lanes;
      perTail += lanes;
      isScattered = true;
    }
  }

  auto vectors = static_cast<double>(llvm::divideCeil(length, plan.lanes));
  plan.cost = (vectors * perVector + perRow + (length % plan.lanes != 0 ? perTail : 0)) /
              static_cast<double>(std::max<int64_t>(length, 1));
  if (!isScattered && countOf(loop.getStaticSizes()) >= kFewPositions) {
    plan.unroll = perVector > 60 ? 1 : perVector > 24 || accumulators > 2 ? 2 : 4;
    // The processor cannot see past a long body to overlap its steps, so that is done here.
    if (perVector > 24 && latencyOf(loop, varying) > 2 * perVector)
      plan.unroll = 4;
  }

  while (plan.unroll > 1 && plan.unroll * plan.lanes > length)
    plan.unroll /= 2;
  return plan;
}

/// Vectors that run over a short axis and then along `axis`, as the elements of points do.
std::optional<LoopPlan> planFolded(dhk::LoopOp loop, unsigned axis, unsigned folded,
                                   const Machine &machine) {
  LoopPlan plan{loop, axis, 1, 1, folded, loop.getStaticSizes()[folded]};
  if (plan.fold < 2 || loop.getOrdered() || (loop.getReduced() != 0 && axis < plan.firstReduced()))
    return std::nullopt;
  int64_t full = lanesOf(loop, machine);
  plan.lanes = full / std::gcd(plan.fold, full);
  int64_t registers = plan.fold * plan.lanes / full;

  DenseSet<Operation *> varying = findVaryingOps(loop, axis);
  double perRegister = 0;
  int64_t accumulators = 0;
  for (Operation &op : *loop.getBody()) {
    auto store = dyn_cast<dhk::StoreOp>(op);
    auto load = dyn_cast<dhk::LoadOp>(op);
    if ((store && store.isRunning()) || (load && load.getIndirect()))
      return std::nullopt;
    // These branch, and LLVM takes a vector of an odd length apart to get it past a branch.
    if (isa<math::SinOp, math::CosOp, math::TanOp, math::PowFOp, math::IPowIOp, arith::RemFOp,
            dhk::GcdOp>(op))
      return std::nullopt;
    if (!varying.contains(&op))
      continue;
    if (store && store.getCombiner()) {
      ++accumulators;
      perRegister += 0.5;
    } else if (!store && !load) {
      perRegister += arithmeticCost(&op, full);
    } else if (strideOf(&op, folded) == 1 && strideOf(&op, axis) == plan.fold) {
      perRegister += 1;
    } else if (store) {
      return std::nullopt;
    } else if (isOneRun(*strideOf(&op, axis), *strideOf(&op, folded), plan.fold)) {
      perRegister += 2.5;
    } else {
      perRegister += loadCost(*strideOf(&op, axis), full) + static_cast<double>(registers);
    }
  }

  double perStep = perRegister * static_cast<double>(registers);
  if (registers > machine.vectorRegisters || perStep > kLargestRepeatedBody ||
      registers * accumulators > machine.vectorRegisters * 3 / 4)
    return std::nullopt;
  int64_t length = estimate(loop.getStaticSizes()[axis]);
  while (2 * plan.unroll * registers <= (accumulators > 2 ? 2 : 4) &&
         2 * plan.unroll * plan.lanes <= length && perStep < 24)
    plan.unroll *= 2;
  // What is left over goes one position at a time.
  int64_t steps = length / plan.lanes + length % plan.lanes;
  plan.cost = (static_cast<double>(steps) * perStep + 2 +
               static_cast<double>(10 * accumulators * registers)) /
              static_cast<double>(std::max<int64_t>(length, 1) * plan.fold);
  return plan;
}

std::optional<unsigned> findCrossAxis(LoopPlan plan, unsigned firstAxis) {
  ArrayRef<int64_t> sizes = plan.loop.getStaticSizes();
  if (plan.loop.getReduced() != 0 || plan.loop.getOrdered() || plan.foldedAxis)
    return std::nullopt;
  for (Operation &op : *plan.loop.getBody()) {
    int64_t stride = isa<dhk::LoadOp, dhk::StoreOp>(op) ? *strideOf(&op, *plan.axis) : 0;
    if (!ShapedType::isDynamic(stride) && std::abs(stride) < kTile)
      continue;
    for (unsigned axis = firstAxis; axis < sizes.size(); ++axis)
      if (strideOf(&op, axis) == 1)
        return axis;
  }
  return std::nullopt;
}

/// Has a tiled loop read short runs along its cross axis, and transpose them.
void planTransposition(LoopPlan &plan) {
  // Shuffles are cheapest within 16 bytes.
  int64_t run = 4;
  int64_t transposed = 0;
  for (auto load : plan.loop.getOps<dhk::LoadOp>()) {
    if (!isTransposed(load, plan))
      continue;
    run = std::min(run, 16 / dhk::bytesOf(load.getType()));
    ++transposed;
  }
  double cost = plan.cost - static_cast<double>(transposed);
  ArrayRef<int64_t> sizes = plan.loop.getStaticSizes();
  if (transposed == 0 || plan.lanes < run || estimate(sizes[*plan.crossAxis]) < kTile ||
      estimate(sizes[*plan.axis]) < kTile ||
      cost * static_cast<double>(plan.lanes * run) > kLargestRepeatedBody)
    return;
  plan.streams = run;
  plan.streamAxis = *plan.crossAxis;
  plan.cost = cost;
}

} // namespace

int64_t dh::cpu::estimate(int64_t size) {
  return ShapedType::isDynamic(size) ? kDynamicGuess : size;
}

double dh::cpu::countOf(ArrayRef<int64_t> sizes) {
  double count = 1;
  for (int64_t size : sizes)
    count *= static_cast<double>(estimate(size));
  return count;
}

SmallVector<dhk::StoreOp> dh::cpu::findInterleavedStores(dhk::StoreOp store, unsigned axis) {
  ArrayRef<int64_t> strides = store.getStaticLayout().drop_front();
  if (strides[axis] < 2 || strides[axis] > kLongestShuffledStride)
    return {};
  SmallVector<dhk::StoreOp> stores;
  for (Operation *user : store.getBuffer().getUsers()) {
    if (user->getBlock() != store->getBlock())
      continue;
    auto other = dyn_cast<dhk::StoreOp>(user);
    if (!other || other.getCombiner() || other.getIndirect() ||
        ShapedType::isDynamic(other.getStaticLayout().front()) ||
        other.getStaticLayout().drop_front() != strides ||
        !llvm::equal(other.getLayout(), store.getLayout()))
      return {};
    stores.push_back(other);
  }
  auto offsetOf = [](dhk::StoreOp op) { return op.getStaticLayout().front(); };
  llvm::sort(stores, [&](dhk::StoreOp a, dhk::StoreOp b) { return offsetOf(a) < offsetOf(b); });
  auto hasGap = [&](dhk::StoreOp a, dhk::StoreOp b) { return offsetOf(a) + 1 != offsetOf(b); };
  if (static_cast<int64_t>(stores.size()) != strides[axis] ||
      strideOf(store, axis) != strides[axis] ||
      std::adjacent_find(stores.begin(), stores.end(), hasGap) != stores.end())
    return {};
  return stores;
}

bool dh::cpu::isTransposed(dhk::LoadOp load, const LoopPlan &plan) {
  // Reading ahead of the loop's own stores could miss one.
  auto isStoreBeside = [&](Operation *user) {
    return isa<dhk::StoreOp>(user) && user->getBlock() == load->getBlock();
  };
  return !load.getIndirect() && strideOf(load, *plan.crossAxis) == 1 &&
         !isShort(*strideOf(load, *plan.axis)) &&
         llvm::none_of(load.getBuffer().getUsers(), isStoreBeside);
}

LoopPlan dh::cpu::vectorize(dhk::LoopOp loop, unsigned shared, const Machine &machine) {
  std::optional<LoopPlan> best;
  auto consider = [&](std::optional<LoopPlan> plan) {
    if (plan && (!best || plan->cost <= best->cost))
      best = plan;
  };
  // Of the shared axes, a task has more than one position only on the last.
  unsigned firstAxis = shared == 0 ? 0 : shared - 1;
  unsigned rank = loop.getStaticSizes().size();
  unsigned kept = rank - loop.getReduced();
  bool isLarge = countOf(loop.getStaticSizes()) >= kFewPositions;
  // An epilogue gets only a piece of each row, so its columns cannot be folded.
  bool isEpilogue = loop->getParentOfType<dhk::KernelOp>().getEpilogue();
  for (unsigned axis = isEpilogue ? shared : firstAxis; axis < rank; ++axis) {
    if (isLarge && kept > shared && axis != kept - 1)
      consider(planFolded(loop, axis, kept - 1, machine));
    consider(planAlong(loop, axis, machine));
  }
  if (!best)
    return {loop, std::nullopt};
  best->hasMaskRegisters = machine.hasMaskRegisters();
  if (isLarge && (best->crossAxis = findCrossAxis(*best, firstAxis)))
    planTransposition(*best);
  return *best;
}
