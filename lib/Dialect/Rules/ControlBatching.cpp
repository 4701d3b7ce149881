// Checks, reports, branches and loops for a batch. Where members go different ways, all do every
// step that any does, and the idle ones keep what they had.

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

/// `values`, of which each is batched if the result of `op` in its place is.
Values getLikeResults(ValueRange values, Operation *op, Batcher &b) {
  Values batched;
  for (auto [value, result] : llvm::zip(values, op->getResults()))
    batched.push_back(b.getLike(value, result));
  return batched;
}

void defineAll(ValueRange values, ValueRange replacements, Batcher &b) {
  for (auto [value, replacement] : llvm::zip(values, replacements))
    b.define(value, replacement);
}

Values getInitialValues(Operation *op, Batcher &b) {
  bool isLoop = cast<RegionOpInterface>(op).isLoop();
  return getLikeResults(inputsOf(op).take_back(isLoop ? op->getNumResults() : 0), op, b);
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
  Values leading = mapValues(op->getOperands().drop_back(inputsOf(op).size()),
                             [&](Value operand) { return b.get(operand); });
  auto buildBody = [&](unsigned region, ValueRange carried) {
    return batchBody(op->getRegion(region).front(), carried, b);
  };
  defineAll(op->getResults(), b.buildLike(op, leading, getInitialValues(op, b), buildBody), b);
}

/// What decides whether regions run makes all results batched.
void spreadFromControl(Operation *op, OpOperand &use, Batcher &b) {
  if (!isForwarded(use) || (isa<WhileOp>(op) && b.isBatched(op->getResult(0))))
    b.markResults(op);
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

/// If the body only slices an argument, or else carries it and updates slices of it, gives those
/// ops. They are masked one by one, so that a trip need not touch the whole tensor.
std::optional<SmallVector<Operation *>> findAccesses(BlockArgument argument, Value yielded) {
  SmallVector<Operation *> accesses;
  Value version = argument;
  while (true) {
    Value next;
    for (OpOperand &use : version.getUses()) {
      Operation *user = use.getOwner();
      bool isUpdate = isa<UpdateSliceOp>(user) && use.getOperandNumber() == 0 && yielded && !next;
      if (isUpdate || isa<SliceOp>(user))
        accesses.push_back(user);
      else if (!isa<DimOp>(user) && !(isa<YieldOp>(user) && version == yielded))
        return std::nullopt;
      next = isUpdate ? user->getResult(0) : next;
    }
    if (!next)
      return !yielded || version == yielded ? std::optional(accesses) : std::nullopt;
    version = next;
  }
}

/// Runs a region for the active members. The idle ones keep what a loop carries.
Values batchMasked(Block &body, Value active, ValueRange carried, Batcher &b) {
  Mask mask = buildMask(active, body, b);
  defineArguments(body, carried, b);
  size_t firstCarried = body.getNumArguments() - carried.size();
  SmallVector<bool> isKept(carried.size());
  for (BlockArgument argument : body.getArguments()) {
    if (!b.isBatched(argument))
      continue;
    bool isCarried = argument.getArgNumber() >= firstCarried;
    size_t position = argument.getArgNumber() - firstCarried;
    Value yielded = isCarried ? yieldedBy(body)[position] : Value();
    auto accesses = findAccesses(argument, yielded);
    if (!accesses || !isa<TensorType>(argument.getType()) ||
        (yielded && llvm::count(yieldedBy(body), yielded) != 1)) {
      b.define(argument, b.standIn(mask, b.get(argument)));
      continue;
    }
    for (Operation *access : *accesses)
      b.maskedAccesses[access] = mask;
    if (isCarried)
      isKept[position] = true;
  }

  b.masks.push_back(mask);
  b.run(body);
  b.masks.pop_back();
  Operation *op = body.getParentOp();
  Values next = getLikeResults(yieldedBy(body), op, b);
  for (auto [position, before] : llvm::enumerate(carried))
    if (!isKept[position] && b.isBatched(op->getResult(position)))
      next[position] = b.choose(active, next[position], before);
  return next;
}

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
  Value taken = b.get(op.getCondition()), skipped = b.create<NotOp>(taken);
  Value isTaken = b.reduce(Combiner::max, taken, 0);
  Values first = b.buildIf(
      isTaken, [&] { return batchMasked(op.getThenRegion().front(), taken, {}, b); },
      [&] {
        return mapValues(op.getResults(), [&](Value each) { return buildPlaceholder(each, b); });
      });

  auto runSecond = [&] {
    constexpr uint64_t kOddMultiplier = 0x9e3779b97f4a7c15;
    int64_t stream = std::exchange(b.stream, (b.stream + b.getDepth()) * kOddMultiplier);
    Values second = batchMasked(op.getElseRegion().front(), skipped, {}, b);
    b.stream = stream;
    auto merge = [&] {
      Values merged;
      for (auto [result, x, y] : llvm::zip_equal(op.getResults(), first, second))
        merged.push_back(b.isBatched(result) ? b.choose(taken, x, y) : buildLaterState(x, y, b));
      return merged;
    };
    if (llvm::all_of(op.getResults(), [](Value each) { return typeOf(each).hasStaticShape(); }))
      return merge();
    return b.buildIf(isTaken, merge, [&] { return second; });
  };
  Values results = b.buildIf(b.reduce(Combiner::max, skipped, 0), runSecond, [&] { return first; });
  defineAll(op.getResults(), results, b);
}

void batchFor(ForOp op, Batcher &b) {
  if (!b.isBatched(op.getCount()))
    return batchRegions(op, b);
  Value counts = b.get(op.getCount());
  Value most = b.create<ToSizeOp>(b.getIndexType(), b.reduce(Combiner::max, counts, 0));
  auto buildTrip = [&](Value trip, ValueRange carried) {
    Value trips = b.broadcast(b.tensorOf(trip), {b.getBatchSize()});
    return batchMasked(op.getBody().front(), b.compare(Comparison::lt, trips, counts), carried, b);
  };
  defineAll(op.getResults(), b.buildFor(most, getInitialValues(op, b), buildTrip), b);
}

void batchWhile(WhileOp op, Batcher &b) {
  if (!b.isBatched(op.getResult(0)))
    return batchRegions(op, b);
  auto withAny = [&](Values values) {
    values.insert(values.begin(), b.reduce(Combiner::max, values.front(), 0));
    return values;
  };
  auto buildTrip = [&](unsigned, ValueRange carried) {
    return withAny(batchMasked(op.getBody().front(), carried[1], carried.drop_front(), b));
  };
  Values results = b.buildLike(op, {}, withAny(getInitialValues(op, b)), buildTrip);
  defineAll(op.getResults(), ArrayRef(results).drop_front(), b);
}

} // namespace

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
