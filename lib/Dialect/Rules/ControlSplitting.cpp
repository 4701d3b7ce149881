// Splits an op with regions into one for the values and a linear one for the tangents.

#include "LoopSplitter.h"
#include "Models.h"

namespace mlir::dh::rules {
namespace {

/// A branch keeps what it computes from a tensor with this many times the elements.
constexpr double kMuchLarger = 4;

/// What `others` and the results of one kind need, and the effects beside those that are not
/// linear. Copying the tapes of inner loops too would double the code at each level of nesting.
DenseSet<Operation *> findNeededOps(Block &body, Splitter &s, bool areLinear, ValueRange others,
                                    function_ref<bool(Value)> isGiven) {
  DenseSet<Operation *> needed;
  auto need = [&](Value value) {
    if (!isGiven(value))
      needed.insert(value.getDefiningOp());
  };
  llvm::for_each(s.pickYielded(body, areLinear), need);
  llvm::for_each(others, need);
  for (Operation &op : llvm::reverse(body.without_terminator())) {
    if (!areLinear && !s.isLinear(&op) && !wouldOpBeTriviallyDead(&op))
      needed.insert(&op);
    if (needed.contains(&op))
      llvm::for_each(op.getOperands(), need);
  }
  return needed;
}

/// Gives what the copy yields for the results of one kind. What is mapped already is not copied.
Values copyNeededOps(Block &body, IRMapping &copies, Splitter &s, bool areLinear,
                     ValueRange others = {}) {
  DenseSet<Operation *> needed = findNeededOps(body, s, areLinear, others,
                                               [&](Value value) { return copies.contains(value); });
  for (Operation &op : body.without_terminator()) {
    if (needed.contains(&op) && areLinear)
      s.cloneWithoutEffects(op, copies);
    else if (needed.contains(&op))
      s.clone(op, copies);
  }
  return lookUp(s.pickYielded(body, areLinear), copies);
}

bool isInLoop(Operation *op) {
  return op->getParentOfType<ForOp>() || op->getParentOfType<WhileOp>();
}

/// Whether a value of a branch plainly is the same in all trips of the nearest loop.
bool isInvariant(Value value) {
  while (auto argument = dyn_cast<BlockArgument>(value)) {
    Operation *op = argument.getOwner()->getParentOp();
    if (cast<RegionOpInterface>(op).isLoop())
      return !llvm::is_contained(carriedBy(op), argument);
    value = inputsOf(op)[argument.getArgNumber()];
  }
  return isa<ConstantOp>(value.getDefiningOp());
}

bool isSmallRead(Value value) {
  Operation *op = value.getDefiningOp();
  if (!op || !isa<TensorType>(value.getType()) || !typeOf(value).hasStaticShape())
    return false;
  return llvm::any_of(op->getOperands(), [&](Value operand) {
    return isa<TensorType>(operand.getType()) && !isInvariant(operand) &&
           estimateElements(operand) >= kMuchLarger * estimateElements(value);
  });
}

/// What the linear ops of a region get from outside it, besides its inputs.
struct Given {
  /// The op for the values yields these too.
  SetVector<Value> kept;
  IRMapping outside;
};

/// A loop tapes what its linear ops take. That should not be an array of which they need only a
/// size, or a few elements.
Given chooseGiven(Block &body, Splitter &s) {
  Given given;
  findNeededOps(body, s, true, {}, [&](Value value) {
    if (s.isLinear(value))
      return false;
    if (std::optional<SizeTerm> size =
            value.getDefiningOp<DimOp>() ? findOuterSize({value}) : std::nullopt) {
      given.outside.map(
          value,
          s.indexOf(size->axis ? s.sizeOf(cast<Value>(size->source), *size->axis) : size->source));
      return true;
    }
    if (isa<IfOp>(body.getParentOp()) && isSmallRead(value))
      given.kept.insert(value);
    return given.kept.contains(value);
  });
  return given;
}

/// For a branch and a checkpoint. The linear op computes again what it is not given.
void splitByRecomputing(Operation *op, Splitter &s) {
  SmallVector<Given, 2> givens;
  for (Region &region : op->getRegions())
    givens.push_back(isInLoop(op) ? chooseGiven(region.front(), s) : Given());

  Values primals = s.buildLike(op, leadingOperandsOf(op), {}, [&](unsigned region, ValueRange) {
    Block &body = bodyOf(op, region);
    IRMapping copies;
    copies.map(body.getArguments(), inputsOf(op));
    Values yielded = copyNeededOps(body, copies, s, false, givens[region].kept.getArrayRef());
    for (auto [owner, given] : llvm::enumerate(givens))
      for (Value value : given.kept)
        yielded.push_back(owner == region ? copies.lookup(value) : s.fillLike(value, 0));
    return yielded;
  });
  for (Given &given : llvm::reverse(givens))
    for (Value value : llvm::reverse(given.kept))
      given.outside.map(value, primals.pop_back_val());

  Values tangents = s.buildLike(op, leadingOperandsOf(op), {}, [&](unsigned region, ValueRange) {
    IRMapping &copies = givens[region].outside;
    copies.map(bodyOf(op, region).getArguments(), inputsOf(op));
    return copyNeededOps(bodyOf(op, region), copies, s, true);
  });
  s.replace(op, primals, tangents);
}

void splitFor(ForOp op, Splitter &s) {
  auto [primals, tangents] = splitTrips(op, op.getCount(), s);
  s.replace(op, primals, tangents);
}

/// A first run counts the trips, and a second fills tapes of just that length. Where nothing is
/// taped, the second is unused.
void splitWhile(WhileOp op, Splitter &s) {
  Values initial = s.pick(initialValuesOf(op), op.getResults(), false);
  initial.push_back(s.integer(0));
  Values primals = s.buildLike(op, {}, initial, [&](unsigned, ValueRange carried) {
    IRMapping copies = mapTrip(op, carried.drop_back(), s, false);
    Values next = copyNeededOps(bodyOf(op), copies, s, false);
    next.push_back(s.add(carried.back(), s.integer(1)));
    return next;
  });
  Value count = s.create<ToSizeOp>(s.getIndexType(), primals.pop_back_val());
  eraseEffects(op);
  s.replace(op, primals, splitTrips(op, count, s).second);
}

} // namespace

void attachControlSplitting(MLIRContext &context) {
  IfOp::attachInterface<Split<splitByRecomputing>>(context);
  CheckpointOp::attachInterface<Split<splitByRecomputing>>(context);
  ForOp::attachInterface<Split<splitFor>>(context);
  WhileOp::attachInterface<Split<splitWhile>>(context);
}

} // namespace mlir::dh::rules
