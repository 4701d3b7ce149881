#include "Batcher.h"

namespace mlir::dh::rules {

static int64_t countBatchesAround(Operation *op) {
  int64_t count = 0;
  while ((op = op->getParentOfType<VmapOp>()))
    ++count;
  return count;
}

static void markStates(Block &block, Value state) {
  Dependence states(block);
  states.mark(state);
  states.propagate([&](OpOperand &use) {
    Operation *op = use.getOwner();
    if (isa<AddOp>(op) && use.getOperandNumber() == 0) {
      op->setAttr(kNextStateAttr, UnitAttr::get(op->getContext()));
      states.mark(op->getResult(0));
    }
  });
}

void addMarks(FunctionOpInterface function) {
  for (BlockArgument argument : function.getArguments())
    if (function.getArgAttr(argument.getArgNumber(), kRandomStateAttr))
      markStates(function.front(), argument);
  function.walk([](DrawOpInterface draw) {
    draw->setAttr(kBatchDepthAttr, Builder(draw).getI64IntegerAttr(countBatchesAround(draw)));
  });
}

void removeMarks(FunctionOpInterface function) {
  function.walk([](Operation *op) {
    for (StringRef name : {kBatchDepthAttr, kNextStateAttr, kCapacityAttr})
      op->removeDiscardableAttr(name);
  });
}

bool isNextRandomState(Value value) {
  constexpr int64_t kStateShape[] = {2};
  auto result = dyn_cast<OpResult>(value);
  if (!result || value.getType() !=
                     RankedTensorType::get(kStateShape, IntegerType::get(value.getContext(), 64)))
    return false;
  Operation *op = result.getOwner();
  return op->hasAttr(kNextStateAttr) || llvm::any_of(op->getRegions(), [&](Region &region) {
           return isNextRandomState(yieldedBy(region.front())[result.getResultNumber()]);
         });
}

bool wasDrawnIn(Operation *draw, VmapOp vmap) {
  return draw->getAttrOfType<IntegerAttr>(kBatchDepthAttr).getInt() > countBatchesAround(vmap);
}

Batcher::Batcher(VmapOp vmap)
    : RuleBuilder(vmap), vmap(vmap), batchSize(vmap.getSize()), depth(countBatchesAround(vmap) + 1),
      batch(vmap.getBody().front()) {
  if (std::optional<int64_t> size = getConstantIntValue(batchSize); size && *size >= 0)
    batchSize = getIndexAttr(*size);
  values.map(vmap.getBody().getArguments(), vmap.getInputs());
  vmap.walk([&](Operation *op) {
    if (isa<MemberOp>(op) || (isa<DrawOpInterface>(op) && differsByMember(op)))
      markResults(op);
  });
  batch.propagate([&](OpOperand &use) {
    Operation *op = isa<YieldOp>(use.getOwner()) ? use.getOwner()->getParentOp() : use.getOwner();
    if (auto rules = dyn_cast<BatchableOpInterface>(op))
      rules.spreadBatch(use, *this);
    else
      markResults(op);
  });
}

bool Batcher::differsByMember(Operation *draw) const {
  return getVmap().getRandomness() == Randomness::different && wasDrawnIn(draw, vmap);
}

void Batcher::markResults(Operation *op) {
  if (!whollyMarked.insert(op).second)
    return;
  auto regionOp = dyn_cast<RegionOpInterface>(op);
  for (OpResult result : op->getResults()) {
    if (regionOp && isNextRandomState(result))
      continue;
    mark(result);
    if (regionOp && regionOp.isLoop())
      mark(carriedBy(op)[result.getResultNumber()]);
  }
}

Sizes Batcher::withBatch(Sizes sizes) const {
  sizes.insert(sizes.begin(), batchSize);
  return sizes;
}

Type Batcher::getBatchedType(Value value) const {
  Shape shape{isa<Attribute>(batchSize) ? *getConstantIntValue(batchSize) : ShapedType::kDynamic};
  if (!isa<TensorType>(value.getType()))
    return RankedTensorType::get(shape, IntegerType::get(getContext(), 64));
  llvm::append_range(shape, typeOf(value).getShape());
  return typeOf(value).clone(shape);
}

Value Batcher::getBatched(Value value) {
  Value given = get(value);
  if (isBatched(value))
    return given;
  if (given.getType().isIndex())
    given = tensorOf(given);
  return castTo(broadcast(given, withBatch(sizesOf(given))), getBatchedType(value));
}

Sizes Batcher::getSizes(ArrayRef<int64_t> statics, ValueRange operands) {
  auto getSize = [&](Value size) { return get(size); };
  return getMixedValues(statics, mapValues(operands, getSize), *this);
}

// The type decides which axes a broadcast stretches, and so must say what the member's did.
void Batcher::define(Value value, Value replacement) {
  values.map(value, isBatched(value) ? castTo(replacement, getBatchedType(value)) : replacement);
}

bool Batcher::checkLimits(Value value) {
  if (!isa<TensorType>(value.getType()) || findExcess(getBatchedType(value)).empty())
    return true;
  refuse("ShapeError", "vmap: a batch of arrays of shape " + describeShape(value) + " " +
                           findExcess(getBatchedType(value)));
  return false;
}

bool Batcher::checkSizes(OpResult result) {
  auto op = dyn_cast<SizedOpInterface>(result.getOwner());
  auto differs = [&](SizeTerm term) {
    return !term.axis && isa<Value>(term.source) && isBatched(cast<Value>(term.source));
  };
  for (int64_t axis = 0; op && axis < rankOf(result); ++axis) {
    if (llvm::none_of(op.getSizeTerms(result.getResultNumber(), axis), differs))
      continue;
    refuse("ShapeError", "vmap: the size of axis " + Twine(axis) + " of an array of shape " +
                             describeShape(result) +
                             " depends on batched values, but all members need one shape");
    return false;
  }
  return true;
}

/// Whether the rule of `op` can give any of its operands and results an axis for the batch.
bool Batcher::canBatch(Operation &op) {
  if (!isa<StackOp>(op) &&
      llvm::none_of(op.getResults(), [&](Value result) { return isBatched(result); }))
    return true;
  return llvm::all_of(op.getOperands(), [&](Value each) { return checkLimits(each); }) &&
         llvm::all_of(op.getResults(), [&](OpResult each) {
           return !isBatched(each) || (checkLimits(each) && checkSizes(each));
         });
}

void Batcher::run(Block &block) {
  auto hasBatch = [&](Value value) { return isBatched(value); };
  for (Operation &op : block.without_terminator()) {
    if (isa<CotangentOp>(op))
      continue;
    setLoc(op.getLoc());
    auto rules = dyn_cast<BatchableOpInterface>(op);
    bool needsRule = llvm::any_of(op.getOperands(), hasBatch) || op.hasTrait<Report>() ||
                     isa<RegionOpInterface, DrawOpInterface, MemberOp, StackOp, UnbatchedOp>(op);
    if (needsRule && !rules)
      refuseForLackOfRule(&op, "vmap");
    if (failed(getStatus()) || !canBatch(op)) {
      for (Value result : op.getResults()) {
        Type type = isBatched(result) ? getBatchedType(result) : result.getType();
        values.map(result, create<UnrealizedConversionCastOp>(type, ValueRange()).getResult(0));
      }
    } else if (needsRule) {
      rules.batch(*this);
    } else {
      cloneUnbatched(&op);
    }
  }
}

Value Batcher::choose(Value active, Value onTrue, Value onFalse) {
  return select(repeatInner(active, sizesOf(onTrue)), onTrue, onFalse);
}

Value Batcher::standIn(const Mask &mask, Value tensor) {
  if (!mask.first)
    return tensor;
  Value borrowed = create<GatherOp>(create<StopGradientOp>(tensor), mask.first);
  return choose(mask.active, tensor, borrowed);
}

Value applyToBatch(Operation *op, Batcher &batcher) {
  auto getBatched = [&](Value operand) { return batcher.getBatched(operand); };
  return batcher.rebuild(op, mapValues(op->getOperands(), getBatched),
                         batcher.getBatchedType(op->getResult(0)));
}

void checkMembers(Batcher &b, Value condition, StringRef error, StringRef message,
                  ValueRange values) {
  auto report = [&] {
    Sizes sizes{b.getBatchSize()};
    Value position = b.select(condition, b.broadcast(b.tensorOf(b.getBatchSize()), sizes),
                              b.positions(sizes, 0));
    Value first = b.reduce(Combiner::min, position, 0);
    Values reported = mapValues(values, [&](Value value) -> Value {
      return rankOf(value) == 0 ? value : b.create<GatherOp>(value, first);
    });
    b.create<CheckOp>(b.fill(b.getI1Type(), 0, {}), error, message, reported);
    return Values();
  };
  Value holds = b.reduce(Combiner::min, condition, 0);
  if (llvm::all_of(values, [](Value value) { return rankOf(value) == 0; }))
    b.create<CheckOp>(holds, error, message, values);
  else
    b.buildIf(holds, [] { return Values(); }, report);
}

} // namespace mlir::dh::rules
