// An index that moves by equal steps passes its check on every trip if it does on the first and
// the last. A loop that is found to be like that runs a copy without those checks, which LLVM can
// vectorise. Any other runs as it was, and so fails on the same trip as in Python.

#include "HostLoops.h"

#include "downhaul/Codegen/KernelOps.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/ImplicitLocOpBuilder.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/SetVector.h"

using namespace mlir;
using arith::CmpIPredicate;

namespace {

constexpr int64_t kLargestLocal = 32;
/// A longer body gains too little to be compiled twice.
constexpr size_t kLongestCopied = 1000;
/// Stands for a number of trips that is not known.
constexpr int64_t kFewTrips = 16;
/// The rough cycles of a loop that repay waking threads.
constexpr double kLeastShared = 30000;

bool isWord(Type type) { return type.isIndex() || type.isInteger(64); }

class CheckHoister {
public:
  explicit CheckHoister(scf::ForOp loop) : loop(loop), builder(loop.getLoc(), loop) {
    motions[loop.getInductionVar()] = Steady;
    for (Operation &op : *loop.getBody())
      if (op.getNumResults() == 1)
        if (Motion motion = classify(&op); motion != Unknown)
          motions[op.getResult(0)] = motion;
  }

  void hoist() {
    SmallVector<dhk::CheckOp> checks;
    for (auto check : loop.getOps<dhk::CheckOp>())
      if (Motion motion = motionOf(check.getCondition()); motion == Still || motion == Convex)
        checks.push_back(check);
    llvm::SetVector<Value> needed;
    for (dhk::CheckOp check : checks)
      needed.insert(check.getCondition());
    auto wraps = llvm::to_vector_of<Value>(llvm::make_filter_range(
        loop.getOps<arith::SelectOp>(), [&](Value each) { return isWrap(each); }));
    needed.insert(wraps.begin(), wraps.end());
    for (Operation &op : llvm::reverse(*loop.getBody()))
      if (op.getNumResults() == 1 && needed.contains(op.getResult(0)))
        needed.insert(op.operand_begin(), op.operand_end());
    if (llvm::none_of(needed, [&](Value value) { return motionOf(value) == Steady; }))
      return;

    Value last = builder.create<arith::SubIOp>(loop.getUpperBound(), loop.getStep());
    IRMapping trips[] = {evaluate(needed, loop.getLowerBound()), evaluate(needed, last),
                         evaluate(needed, loop.getStep())};
    requireSmall(last, kStepBits);
    for (Value value : needed)
      if (auto compare = value.getDefiningOp<arith::CmpIOp>(); motionOf(value) == Convex && compare)
        requireConvex(compare, trips[0], trips[2]);
    for (const IRMapping &end : ArrayRef(trips).take_front(2)) {
      for (dhk::CheckOp check : checks)
        require(end.lookupOrDefault(check.getCondition()));
      for (Value wrap : wraps)
        require(builder.create<arith::XOrIOp>(end.lookup(wrap.getDefiningOp()->getOperand(0)),
                                              builder.create<arith::ConstantIntOp>(1, 1)));
    }
    split(checks, wraps);
  }

private:
  /// How a value changes from trip to trip: not at all, by equal steps, as a bool that changes at
  /// most once each way and is true in between, or in some other way.
  enum Motion : uint8_t { Unknown, Still, Steady, Convex };
  /// Values that start below 2^61 and take under 2^30 steps of under 2^30 do not wrap.
  static constexpr int kStartBits = 61, kStepBits = 30;

  Motion motionOf(Value value) {
    return loop.isDefinedOutsideOfLoop(value) ? Still : motions.lookup(value);
  }

  /// Whether this is `select(x < 0, ..., y)`, which the copy takes to be `y`.
  bool isWrap(Value value) {
    return value.getDefiningOp<arith::SelectOp>() && motionOf(value) == Steady;
  }

  Motion classify(Operation *op) {
    SmallVector<Motion> operands;
    for (Value operand : op->getOperands())
      operands.push_back(motionOf(operand));
    // Only what cannot trap is evaluated ahead of the loop.
    if (llvm::is_contained(operands, Unknown) ||
        !isa<arith::ConstantOp, arith::AddIOp, arith::SubIOp, arith::MulIOp, arith::IndexCastOp,
             arith::CmpIOp, arith::SelectOp, arith::AndIOp, arith::OrIOp, arith::MinSIOp,
             arith::MaxSIOp>(op))
      return Unknown;
    if (llvm::all_of(operands, [](Motion motion) { return motion == Still; }))
      return Still;
    Value result = op->getResult(0);
    if (auto select = dyn_cast<arith::SelectOp>(op)) {
      auto test = select.getCondition().getDefiningOp<arith::CmpIOp>();
      bool wraps = test && operands.front() == Convex && isWord(result.getType()) &&
                   test.getPredicate() == CmpIPredicate::slt &&
                   matchPattern(test.getRhs(), m_Zero());
      return wraps ? Steady : Unknown;
    }
    if (isa<arith::AndIOp>(op) && result.getType().isInteger(1))
      return Convex;
    if (!llvm::all_of(op->getOperandTypes(), isWord))
      return Unknown;
    if (auto compare = dyn_cast<arith::CmpIOp>(op))
      return llvm::is_contained({CmpIPredicate::slt, CmpIPredicate::sle, CmpIPredicate::sgt,
                                 CmpIPredicate::sge, CmpIPredicate::ult},
                                compare.getPredicate())
                 ? Convex
                 : Unknown;
    bool isLinear = isa<arith::AddIOp, arith::SubIOp, arith::IndexCastOp>(op) ||
                    (isa<arith::MulIOp>(op) && llvm::is_contained(operands, Still));
    return isLinear && isWord(result.getType()) ? Steady : Unknown;
  }

  /// Computes values as the copy would on one trip.
  IRMapping evaluate(const llvm::SetVector<Value> &needed, Value trip) {
    IRMapping values;
    values.map(loop.getInductionVar(), trip);
    for (Operation &op : *loop.getBody()) {
      if (op.getNumResults() != 1 || !needed.contains(op.getResult(0)))
        continue;
      if (isWrap(op.getResult(0)))
        values.map(op.getResult(0), values.lookupOrDefault(op.getOperand(2)));
      else
        builder.clone(op, values);
    }
    return values;
  }

  void require(Value condition) {
    isSafe = isSafe ? builder.create<arith::AndIOp>(isSafe, condition) : condition;
  }

  Value number(int64_t value, Value like) {
    return builder.create<arith::ConstantOp>(builder.getIntegerAttr(like.getType(), value));
  }

  void requireSmall(Value value, int bits) {
    Value shifted = builder.create<arith::AddIOp>(value, number(int64_t{1} << bits, value));
    require(builder.create<arith::CmpIOp>(CmpIPredicate::ult, shifted,
                                          number(int64_t{2} << bits, value)));
  }

  void requireConvex(arith::CmpIOp compare, const IRMapping &first, const IRMapping &second) {
    for (Value operand : compare->getOperands()) {
      if (motionOf(operand) != Steady || !steady.insert(operand).second)
        continue;
      requireSmall(first.lookup(operand), kStartBits);
      requireSmall(builder.create<arith::SubIOp>(second.lookup(operand), first.lookup(operand)),
                   kStepBits);
    }
    if (compare.getPredicate() != CmpIPredicate::ult)
      return;
    // With a limit that stays put and is not negative, this is `0 <= x && x < limit`.
    Value limit = first.lookupOrDefault(compare.getRhs());
    require(motionOf(compare.getRhs()) == Still
                ? builder.create<arith::CmpIOp>(CmpIPredicate::sge, limit, number(0, limit))
                : builder.create<arith::ConstantIntOp>(0, 1).getResult());
  }

  void split(ArrayRef<dhk::CheckOp> checks, ArrayRef<Value> wraps) {
    auto branch = builder.create<scf::IfOp>(loop.getResultTypes(), isSafe, /*addThenBlock=*/true,
                                            /*addElseBlock=*/true);
    loop->replaceAllUsesWith(branch);
    builder.setInsertionPointToEnd(branch.thenBlock());
    IRMapping copies;
    builder.create<scf::YieldOp>(builder.clone(*loop, copies)->getResults());
    for (Operation *check : checks)
      copies.lookup(check)->erase();
    for (Value wrap : wraps)
      copies.lookup(wrap).replaceAllUsesWith(copies.lookup(wrap).getDefiningOp()->getOperand(2));
    builder.setInsertionPointToEnd(branch.elseBlock());
    loop->moveBefore(builder.create<scf::YieldOp>(loop.getResults()));
  }

  scf::ForOp loop;
  ImplicitLocOpBuilder builder;
  DenseMap<Value, Motion> motions;
  DenseSet<Value> steady;
  Value isSafe;
};

/// Whether an op neither fails nor calls anything.
bool isPlain(Operation *op) {
  return isa<arith::ArithDialect, math::MathDialect>(op->getDialect()) ||
         isa<scf::IfOp, scf::YieldOp, dhk::GcdOp, dhk::LoadOp, dhk::StoreOp, dhk::LocalOp>(op);
}

bool isShortAndScalar(scf::ForOp loop) {
  size_t length = 0;
  auto visit = [&](Operation *op) {
    bool isScalar = isPlain(op) || isa<dhk::CheckOp>(op);
    return isScalar && ++length <= kLongestCopied ? WalkResult::advance() : WalkResult::interrupt();
  };
  return !loop.getBody()->walk<WalkOrder::PreOrder>(visit).wasInterrupted();
}

double tripsOf(Operation *loop) {
  auto counted = dyn_cast<scf::ForOp>(loop);
  std::optional<int64_t> count = counted ? getConstantIntValue(counted.getUpperBound()) : kFewTrips;
  return static_cast<double>(std::max<int64_t>(count.value_or(kFewTrips), 0));
}

/// The rough cycles of one pass through an op's regions, if they are only loops of plain ops. The
/// guess is low, as suits code that LLVM vectorises.
std::optional<double> workIn(Operation *parent) {
  double work = 0;
  for (Region &region : parent->getRegions()) {
    for (Operation &op : region.getOps()) {
      bool isLoop = isa<scf::ForOp, scf::WhileOp>(op);
      std::optional<double> inner = workIn(&op);
      if (!inner || !(isLoop || isPlain(&op) || isa<scf::ConditionOp>(op)))
        return std::nullopt;
      bool isFree = llvm::any_of(op.getResultTypes(), llvm::IsaPred<IndexType>) ||
                    isa<arith::ConstantOp, arith::IndexCastOp>(op);
      bool isSlow = isa<math::MathDialect>(op.getDialect()) || isa<arith::DivFOp>(op);
      work += *inner * (isLoop ? tripsOf(&op) : 1) + (isSlow ? 2 : isFree ? 0 : 0.2);
    }
  }
  return work;
}

/// A loop that may fail stays on one thread, so that it fails where Python's does.
void chooseForThreads(scf::ForOp loop) {
  if (!loop->removeAttr(dh::kIndependentAttr) || loop.getNumResults() != 0)
    return;
  for (Operation *outer = loop->getParentOp(); outer; outer = outer->getParentOp())
    if (outer->hasAttr(dh::kWorkAttr))
      return;
  std::optional<double> work = workIn(loop);
  if (!work)
    return;
  bool isLong = getConstantIntValue(loop.getUpperBound()) ? *work * tripsOf(loop) >= kLeastShared
                                                          : *work >= kFewTrips;
  if (isLong)
    loop->setAttr(dh::kWorkAttr, Builder(loop).getI64IntegerAttr(
                                     static_cast<int64_t>(std::clamp(*work, 1.0, kLeastShared))));
}

void moveToStack(dhk::AllocOp alloc) {
  int64_t count = getConstantIntValue(alloc.getCount()).value_or(0);
  if (count <= 0 || count > kLargestLocal ||
      !llvm::all_of(alloc->getUsers(), llvm::IsaPred<dhk::LoadOp, dhk::StoreOp>))
    return;
  alloc->replaceAllUsesWith(
      OpBuilder(alloc).create<dhk::LocalOp>(alloc.getLoc(), alloc.getType(), count));
  alloc.erase();
}

} // namespace

void dh::tidyHostLoops(Region &hostCode) {
  hostCode.walk(moveToStack);
  hostCode.walk([](scf::ForOp loop) {
    if (isShortAndScalar(loop))
      CheckHoister(loop).hoist();
  });
  hostCode.walk<WalkOrder::PreOrder>(chooseForThreads);
}
