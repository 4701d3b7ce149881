// Checks, reports, branches and loops for a batch. Where members go different ways, all do every
// step that any does, and the idle ones keep what they had.

#include "Accesses.h"
#include "Models.h"

namespace mlir::dh::rules {
namespace {

void batchCheck(CheckOp op, Batcher &b) {
  checkMembers(b, b.getBatched(op.getCondition()), op.getError(), op.getMessage(),
               mapValues(op.getValues(), [&](Value value) { return b.get(value); }));
}

/// Each member that gets here reports in turn, unless all get here with the same values.
void batchReport(Operation *op, Batcher &b) {
  if (b.masks.empty() && llvm::none_of(op->getOperands(), [&](Value x) { return b.isBatched(x); }))
    return b.cloneUnbatched(op);
  Value active;
  for (const Mask &mask : b.masks)
    active = active ? b.create<AndOp>(active, mask.active) : mask.active;
  b.buildFor(b.getBatchSize(), {}, [&](Value trip, ValueRange) {
    auto partOf = [&](Value batch) -> Value { return b.create<GatherOp>(batch, b.tensorOf(trip)); };
    auto report = [&] {
      Values own = mapValues(op->getOperands(), [&](Value value) {
        return b.isBatched(value) ? partOf(b.get(value)) : b.get(value);
      });
      b.clone(*op)->setOperands(own);
      return Values();
    };
    return active ? b.buildIf(partOf(active), report, [] { return Values(); }) : report();
  });
}

/// `values`, of which each is batched if what `op` carries, or else gives, in its place is.
Values getLikeResults(ValueRange values, Operation *op, Batcher &b) {
  bool isLoop = cast<RegionOpInterface>(op).isLoop();
  Values batched;
  for (auto [position, value] : llvm::enumerate(values))
    batched.push_back(
        b.getLike(value, isLoop ? Value(carriedBy(op)[position]) : op->getResult(position)));
  return batched;
}

void defineAll(ValueRange values, ValueRange replacements, Batcher &b) {
  for (auto [value, replacement] : llvm::zip(values, replacements))
    b.define(value, replacement);
}

Values getInitialValues(Operation *op, Batcher &b) {
  return getLikeResults(initialValuesOf(op), op, b);
}

void defineArguments(Block &body, ValueRange carried, Batcher &b) {
  for (auto [argument, input] :
       llvm::zip(body.getArguments().drop_back(carried.size()), inputsOf(body.getParentOp())))
    b.define(argument, b.get(input));
  defineAll(body.getArguments().take_back(carried.size()), carried, b);
}

Values batchBody(Block &body, ValueRange carried, Batcher &b) {
  defineArguments(body, carried, b);
  b.run(body);
  return getLikeResults(yieldedBy(body), body.getParentOp(), b);
}

void batchComposite(CompositeOp op, Batcher &b) {
  defineAll(op.getResults(), batchBody(op.getBody().front(), {}, b), b);
}

/// For an op that takes all members the same way.
void batchRegions(Operation *op, Batcher &b) {
  Values leading = mapValues(leadingOperandsOf(op), [&](Value operand) { return b.get(operand); });
  auto buildBody = [&](unsigned region, ValueRange carried) {
    return batchBody(op->getRegion(region).front(), carried, b);
  };
  defineAll(op->getResults(), b.buildLike(op, leading, getInitialValues(op, b), buildBody), b);
}

/// Any member may fill a row of a tape, since each reads only those of its own trips.
bool isTape(Value initial) {
  auto empty = initial.getDefiningOp<EmptyOp>();
  Operation *rows =
      empty && !empty.getSizes().empty() ? empty.getSizes().front().getDefiningOp() : nullptr;
  return rows && rows->hasAttr(kCapacityAttr);
}

/// What decides whether regions run makes their results batched. Inside a loop, a counter stays one
/// for all: the members that are still going have made the same trips.
void spreadFromControl(Operation *op, OpOperand &use, Batcher &b) {
  if (isForwarded(use) && !(isa<WhileOp>(op) && b.isBatched(op->getResult(0))))
    return;
  auto counted = dyn_cast<ForOp>(op);
  if (isa<IfOp>(op) || (counted && runsBackwards(counted)))
    return b.markResults(op);
  for (auto [result, argument, initial] :
       llvm::zip_equal(op->getResults(), carriedBy(op), initialValuesOf(op))) {
    if (b.isBatched(result) || isNextRandomState(result) || isTape(initial))
      continue;
    b.mark(result);
    if (rankOf(result) != 0)
      b.mark(argument);
  }
}

/// Whether an idle member, left with its own values, could raise, loop, or put NaN in a gradient.
bool needsStandIns(Block &body, Batcher &b) {
  return b.getVmap()->getParentOfType<VjpOp>() || llvm::any_of(body, [](Operation &op) {
           return isa<CheckOp, RegionOpInterface>(op) ||
                  llvm::any_of(op.getOperandTypes(), llvm::IsaPred<IndexType>);
         });
}

Mask buildMask(Value active, Block &body, Batcher &b) {
  if (!needsStandIns(body, b))
    return {active, nullptr};
  Sizes members{b.getBatchSize()};
  Value beyond = b.broadcast(b.tensorOf(b.getBatchSize()), members);
  Value first = b.reduce(Combiner::min, b.select(active, b.positions(members, 0), beyond), 0);
  return {active, b.broadcast(first, members)};
}

/// Gives the idle members stand-ins for a region's arguments, which are defined. Those that it only
/// slices and updates are masked op by op, so that it need not touch all of them. Gives, for each
/// result that is such an argument's last version, true.
SmallVector<bool> maskArguments(Block &body, const Mask &mask, Batcher &b) {
  Operation *op = body.getParentOp();
  SmallVector<bool> isKept(op->getNumResults());
  for (BlockArgument argument : body.getArguments()) {
    if (!b.isBatched(argument))
      continue;
    std::optional<Accesses> accesses = findAccesses(op, argument.getArgNumber());
    if (!accesses || !isa<TensorType>(argument.getType())) {
      b.define(argument, b.standIn(mask, b.get(argument)));
      continue;
    }
    for (Operation *access : accesses->ops)
      if (body.findAncestorOpInBlock(*access))
        b.maskedAccesses[access].push_back(mask);
    if (accesses->result)
      isKept[*accesses->result] = true;
  }
  return isKept;
}

Values runMasked(Block &body, const Mask &mask, Batcher &b) {
  b.masks.push_back(mask);
  b.run(body);
  b.masks.pop_back();
  return getLikeResults(yieldedBy(body), body.getParentOp(), b);
}

/// A loop whose length differs by member. After its own values it carries each member's last value
/// of each counter.
class MaskedLoop {
public:
  MaskedLoop(Operation *op, Batcher &b) : op(op), b(b) {
    for (auto [position, argument] : llvm::enumerate(carriedBy(op)))
      if (b.isBatched(op->getResult(position)) && !b.isBatched(argument))
        counters.push_back(position);
  }

  Values getInitial() {
    Values initial = getInitialValues(op, b);
    for (unsigned position : counters)
      initial.push_back(b.getBatched(initialValuesOf(op)[position]));
    return initial;
  }

  /// The idle members keep what they carry.
  Values buildTrip(Value active, ValueRange carried) {
    Block &body = bodyOf(op);
    Mask mask = buildMask(active, body, b);
    ValueRange own = carried.drop_back(counters.size());
    defineArguments(body, own, b);
    SmallVector<bool> isKept = maskArguments(body, mask, b);
    Values next = runMasked(body, mask, b);
    for (auto [position, before] : llvm::enumerate(own))
      if (!isKept[position] && b.isBatched(carriedBy(op)[position]))
        next[position] = b.choose(active, next[position], before);
    for (auto [position, before] : llvm::zip_equal(counters, carried.drop_front(own.size())))
      next.push_back(b.choose(active, b.getBatched(yieldedBy(body)[position]), before));
    return next;
  }

  void defineResults(Values finals) {
    for (unsigned position : llvm::reverse(counters))
      finals[position] = finals.pop_back_val();
    defineAll(op->getResults(), finals, b);
  }

private:
  Operation *op;
  Batcher &b;
  SmallVector<unsigned> counters;
};

/// What stands for a result of a branch that no member takes.
Value buildPlaceholder(Value result, Batcher &b) {
  Sizes sizes;
  for (int64_t size : typeOf(result).getShape())
    sizes.push_back(b.getIndexAttr(isKnown(size) ? size : 0));
  if (b.isBatched(result))
    return b.empty(elementOf(result), b.withBatch(sizes));
  return b.broadcast(b.integer(std::numeric_limits<int64_t>::min()), sizes);
}

/// The one result that is not batched is the random state, whose counter only grows.
Value buildLaterState(Value first, Value second, Batcher &b) {
  auto later = b.create<MaxOp>(first, second);
  later->setAttr(kNextStateAttr, b.getUnitAttr());
  return later;
}

void batchIf(IfOp op, Batcher &b) {
  if (!b.isBatched(op.getCondition()))
    return batchRegions(op, b);
  // An input that both branches update in place goes through one and then the other.
  SmallVector<std::optional<unsigned>> updated(op.getNumResults());
  for (auto [position, input] : llvm::enumerate(op.getInputs()))
    if (std::optional<Accesses> accesses = findAccesses(op, position);
        accesses && accesses->result && b.isBatched(input))
      updated[*accesses->result] = position;
  auto runBranch = [&](Block &body, Value active, ValueRange earlier) {
    Mask mask = buildMask(active, body, b);
    defineArguments(body, {}, b);
    for (auto [input, version] : llvm::zip(updated, earlier))
      if (input)
        b.define(body.getArgument(*input), version);
    maskArguments(body, mask, b);
    return runMasked(body, mask, b);
  };

  Value taken = b.get(op.getCondition()), skipped = b.create<NotOp>(taken);
  Value isTaken = b.reduce(Combiner::max, taken, 0);
  auto skipFirst = [&] {
    Values results;
    for (auto [result, input] : llvm::zip_equal(op.getResults(), updated))
      results.push_back(input ? b.get(op.getInputs()[*input]) : buildPlaceholder(result, b));
    return results;
  };
  Values first = b.buildIf(isTaken, [&] { return runBranch(bodyOf(op, 0), taken, {}); }, skipFirst);

  auto runSecond = [&] {
    constexpr uint64_t kOddMultiplier = 0x9e3779b97f4a7c15;
    int64_t stream = std::exchange(b.stream, (b.stream + b.getDepth()) * kOddMultiplier);
    Values second = runBranch(bodyOf(op, 1), skipped, first);
    b.stream = stream;
    SmallVector<unsigned> apart;
    for (auto [position, input] : llvm::enumerate(updated))
      if (!input)
        apart.push_back(position);
    auto merge = [&] {
      return mapValues(apart, [&](unsigned each) {
        return b.isBatched(op.getResult(each)) ? b.choose(taken, first[each], second[each])
                                               : buildLaterState(first[each], second[each], b);
      });
    };
    auto keepSecond = [&] { return mapValues(apart, [&](unsigned each) { return second[each]; }); };
    auto isStatic = [&](unsigned each) { return typeOf(op.getResult(each)).hasStaticShape(); };
    Values merged = llvm::all_of(apart, isStatic) ? merge() : b.buildIf(isTaken, merge, keepSecond);
    for (auto [position, value] : llvm::zip_equal(apart, merged))
      second[position] = value;
    return second;
  };
  Values results = b.buildIf(b.reduce(Combiner::max, skipped, 0), runSecond, [&] { return first; });
  defineAll(op.getResults(), results, b);
}

void batchFor(ForOp op, Batcher &b) {
  if (!b.isBatched(op.getCount()))
    return batchRegions(op, b);
  MaskedLoop loop(op, b);
  Value counts = b.get(op.getCount()), most = b.reduce(Combiner::max, counts, 0);
  auto buildTrip = [&](Value trip, ValueRange carried) {
    Value number = b.tensorOf(trip);
    if (runsBackwards(op))
      number = b.create<SubOp>(b.create<SubOp>(most, b.integer(1)), number);
    Value numbers = b.broadcast(number, {b.getBatchSize()});
    return loop.buildTrip(b.compare(Comparison::lt, numbers, counts), carried);
  };
  Value count = b.create<ToSizeOp>(b.getIndexType(), most);
  loop.defineResults(b.buildFor(count, loop.getInitial(), buildTrip));
}

void batchWhile(WhileOp op, Batcher &b) {
  if (!b.isBatched(op.getResult(0)))
    return batchRegions(op, b);
  MaskedLoop loop(op, b);
  auto withAny = [&](Values values) {
    values.insert(values.begin(), b.reduce(Combiner::max, values.front(), 0));
    return values;
  };
  auto buildTrip = [&](unsigned, ValueRange carried) {
    return withAny(loop.buildTrip(carried[1], carried.drop_front()));
  };
  Values finals = b.buildLike(op, {}, withAny(loop.getInitial()), buildTrip);
  finals.erase(finals.begin());
  loop.defineResults(std::move(finals));
}

} // namespace

bool runsBackwards(ForOp loop) {
  auto countsDown = [&](Operation *user) {
    auto lhs = isa<arith::SubIOp>(user) ? dyn_cast<BlockArgument>(user->getOperand(0)) : nullptr;
    auto last = lhs ? loop.getInputs()[lhs.getArgNumber()].getDefiningOp<arith::SubIOp>() : nullptr;
    return last && last.getLhs() == loop.getCount() && getConstantIntValue(last.getRhs()) == 1;
  };
  bool isUsed = false;
  for (TripOp trip : loop.getBody().getOps<TripOp>()) {
    if (!llvm::all_of(trip->getUsers(), countsDown))
      return false;
    isUsed |= !trip.use_empty();
  }
  return isUsed && llvm::none_of(loop.getResults(), isNextRandomState);
}

void attachControlBatching(MLIRContext &context) {
  CheckOp::attachInterface<Batch<batchCheck>>(context);
  PrintOp::attachInterface<Batch<batchReport>>(context);
  RaiseOp::attachInterface<Batch<batchReport>>(context);
  CompositeOp::attachInterface<Batch<batchComposite, spreadNowhere>>(context);
  CheckpointOp::attachInterface<Batch<batchRegions, spreadNowhere>>(context);
  IfOp::attachInterface<Batch<batchIf, spreadFromControl>>(context);
  ForOp::attachInterface<Batch<batchFor, spreadFromControl>>(context);
  WhileOp::attachInterface<Batch<batchWhile, spreadFromControl>>(context);
}

} // namespace mlir::dh::rules
