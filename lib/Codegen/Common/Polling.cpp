#include "Polling.h"
#include "HostLoops.h"

#include "downhaul/Codegen/KernelOps.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"

using namespace mlir;
using namespace mlir::dh;

namespace {

/// What a kernel counts as, if it is short enough to be called without the runtime.
constexpr int64_t kOpsInLaunch = 256;
/// A pass with longer trips would keep a signal waiting for longer than most kernels do.
constexpr int64_t kLongestTripOfPass = 256;

struct Tally {
  int64_t ops = 0;
  /// Whether `ops` is all of the work.
  bool isWhole = true;
};

std::optional<int64_t> staticTrips(Operation *loop) {
  auto counted = dyn_cast<scf::ForOp>(loop);
  if (!counted || !isConstantIntValue(counted.getLowerBound(), 0))
    return std::nullopt;
  std::optional<int64_t> count = getConstantIntValue(counted.getUpperBound());
  return count ? std::optional(std::max<int64_t>(*count, 0)) : std::nullopt;
}

void addUp(Operation *parent, Tally &tally) {
  for (Region &region : parent->getRegions()) {
    for (Operation &op : region.getOps()) {
      tally.ops += isa<dhk::LaunchOp>(op) ? kOpsInLaunch : 1;
      if (isa<dhk::LaunchOp, dhk::MatmulOp, dhk::ChainOp, dhk::SortOp, dhk::ReportOp>(op))
        tally.isWhole = false;
      else if (!isa<scf::ForOp, scf::WhileOp>(op))
        addUp(&op, tally);
      else if (Pace inner = paceOf(&op); inner.kind == Pace::Brief)
        tally.ops += inner.ops * *staticTrips(&op);
      else
        tally.isWhole = false;
    }
  }
}

/// Whether each trip reaches further into an array, which then bounds their number.
bool movesAlongArray(scf::ForOp loop) {
  DenseSet<Value> moving{loop.getInductionVar()};
  auto moves = [&](Value value) { return moving.contains(value); };
  for (Operation &op : *loop.getBody()) {
    if (auto load = dyn_cast<dhk::LoadOp>(op); load && llvm::any_of(load.getLayout(), moves))
      return true;
    if (auto store = dyn_cast<dhk::StoreOp>(op); store && llvm::any_of(store.getLayout(), moves))
      return true;
    bool isSteady = isa<arith::AddIOp, arith::SubIOp, arith::MulIOp, arith::IndexCastOp>(op) ||
                    (isa<arith::SelectOp>(op) && op.hasAttr(kWrapAttr));
    if (isSteady && llvm::any_of(op.getOperands(), moves))
      moving.insert(op.getResult(0));
  }
  return false;
}

} // namespace

Pace dh::paceOf(Operation *loop) {
  Tally tally;
  addUp(loop, tally);
  int64_t ops = std::max<int64_t>(tally.ops, 1);
  auto counted = dyn_cast<scf::ForOp>(loop);
  if (!counted || !tally.isWhole || !isConstantIntValue(counted.getStep(), 1))
    return {Pace::Trips, ops};
  if (staticTrips(loop).value_or(INT64_MAX) <= kOpsPerPoll / ops)
    return {Pace::Brief, ops};
  return {ops <= kLongestTripOfPass && movesAlongArray(counted) ? Pace::Pass : Pace::Strips, ops};
}
