#include "Polling.h"

#include "downhaul/Codegen/KernelOps.h"

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"

using namespace mlir;
using namespace mlir::dh;

namespace {

/// What a kernel counts as, if it is short enough to be called without the runtime.
constexpr int64_t kOpsInLaunch = 256;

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

} // namespace

Pace dh::paceOf(Operation *loop) {
  Tally tally;
  addUp(loop, tally);
  int64_t ops = std::max<int64_t>(tally.ops, 1);
  auto counted = dyn_cast<scf::ForOp>(loop);
  if (!counted || !tally.isWhole || !isConstantIntValue(counted.getStep(), 1))
    return {Pace::Trips, ops};
  bool isBrief = staticTrips(loop).value_or(INT64_MAX) <= kOpsPerPoll / ops;
  return {isBrief ? Pace::Brief : Pace::Strips, ops};
}
