#include "Residuals.h"
#include "Models.h"

#include "llvm/ADT/EquivalenceClasses.h"

namespace mlir::dh::rules {

/// What a dynamic size is taken to be when tapes are compared.
constexpr double kLikelySize = 1000;
/// The same for the trips of an inner loop, which tend to be fewer than an array has elements.
constexpr double kLikelyTrips = 16;

double estimateElements(Value tensor) {
  double elements = 1;
  for (int64_t size : typeOf(tensor).getShape())
    elements *= isKnown(size) ? static_cast<double>(size) : kLikelySize;
  return elements;
}

double Residuals::estimateBits(Value value) const {
  double bits = std::max(bitWidthOf(elementOf(value)), 8U);
  for (OpFoldResult size : getSizes(value)) {
    std::optional<int64_t> known = size ? getConstantIntValue(size) : std::nullopt;
    bits *= known ? static_cast<double>(*known) : kLikelySize;
  }
  return bits;
}

/// Whether doing the op again costs less than a tape does. A comparison is taped, since operands
/// that were computed again might round differently and miss a tie.
static bool isCheap(Operation *op) {
  return op && !isa<CompareOp>(op) && (op->hasTrait<Pointwise>() || isa<ViewOpInterface>(op));
}

Residuals::Residuals(Operation *loop, Value count, Splitter &splitter)
    : splitter(splitter), body(bodyOf(loop)), count(count) {
  size_t invariants = body.getNumArguments() - loop->getNumResults();
  for (auto [argument, input] : llvm::zip_equal(body.getArguments(), inputsOf(loop))) {
    if (splitter.isLinear(argument))
      continue;
    if (isa<TensorType>(input.getType()))
      shapes[argument] = splitter.sizesOf(input);
    if (argument.getArgNumber() >= invariants)
      continue;
    hoisted.map(argument, input);
    invariant.insert(argument);
    free.insert(argument);
  }
  for (Operation &op : body.without_terminator())
    if (!splitter.isLinear(&op))
      survey(op);

  SetVector<Value> needed = findNeeded();
  DenseSet<Value> fromInputs = chooseInputsToTape(needed);
  for (size_t next = 0; next < needed.size(); ++next) {
    Value value = needed[next];
    Operation *op = value.getDefiningOp();
    if (hoisted.contains(value))
      continue;
    if (!mustRecompute(value) && !(isCheap(op) && fromInputs.contains(value))) {
      taped.insert(value);
      if (auto slice = dyn_cast_if_present<SliceOp>(op))
        needed.insert(slice.getSizes().begin(), slice.getSizes().end());
    } else if (recomputed.insert(op).second) {
      needed.insert(op->operand_begin(), op->operand_end());
    }
  }
}

void Residuals::survey(Operation &op) {
  auto allAreIn = [&](auto &set) {
    return llvm::all_of(op.getOperands(), [&](Value operand) { return set.contains(operand); });
  };
  auto lookup = [&](SizeTerm term) -> OpFoldResult {
    auto source = cast<Value>(term.source);
    return term.axis ? shapes.at(source)[*term.axis] : hoisted.lookupOrNull(source);
  };
  if (op.getNumResults() == 0)
    return;
  Value first = op.getResult(0);
  bool isScalar =
      !isa<TensorType>(first.getType()) ||
      (rankOf(first) == 0 && (op.hasTrait<Pointwise>() || isa<ConstantOp, FromSizeOp>(op)));
  if (auto dim = dyn_cast<DimOp>(op)) {
    if (OpFoldResult size = lookup({dim.getSource(), dim.getAxis()}))
      hoisted.map(first, splitter.indexOf(size));
  } else if (isScalar && !isa<TripOp>(op) && allAreIn(hoisted)) {
    splitter.clone(op, hoisted);
  }

  bool isInvariant = hoisted.contains(first) || (!isa<TripOp>(op) && allAreIn(invariant));
  bool isFormula = isScalar || op.hasTrait<Pointwise>() ||
                   isa<ViewOpInterface, IotaOp, GatherOp>(op) || op.hasAttr(kCapacityAttr);
  for (OpResult result : op.getResults()) {
    if (isInvariant)
      invariant.insert(result);
    if (isInvariant || (isFormula && allAreIn(free)))
      free.insert(result);
    if (isa<TensorType>(result.getType())) {
      Sizes sizes = splitter.deriveSizes(result, lookup);
      shapes[result] = std::move(sizes);
    }
  }
  if (auto slice = dyn_cast<SliceOp>(op))
    boundSlice(slice);
  else if (auto inner = dyn_cast<ForOp>(op))
    boundTapes(inner);
}

/// A slice is no larger than its source.
void Residuals::boundSlice(SliceOp op) {
  if (hasFixedShape(op) || !hasFixedShape(op.getSource()))
    return;
  Sizes sizes = shapes.at(op);
  for (auto [size, most] : llvm::zip_equal(sizes, shapes.at(op.getSource())))
    size = size ? size : most;
  bounds[op] = std::move(sizes);
}

/// An inner loop whose length changes has tapes of changing lengths. They are padded to the
/// longest, if that takes less room than what it would need to fill them again.
void Residuals::boundTapes(ForOp op) {
  auto isBounded = [&](Value size) {
    Operation *source = size.getDefiningOp();
    return hoisted.contains(size) ||
           (free.contains(size) && source && source->hasAttr(kCapacityAttr));
  };
  SmallVector<std::pair<Value, EmptyOp>> tapes;
  double savedBits = 0;
  for (auto [result, initial] : llvm::zip_equal(op.getResults(), initialValuesOf(op))) {
    if (hasFixedShape(result))
      continue;
    auto tape = initial.getDefiningOp<EmptyOp>();
    if (!tape || !llvm::all_of(tape.getSizes(), isBounded) ||
        !llvm::all_of(result.getUsers(), llvm::IsaPred<ForOp>))
      return;
    tapes.emplace_back(result, tape);
    savedBits -= estimateBits(result) / kLikelySize * kLikelyTrips;
  }
  for (Value input : op.getInputs())
    if (isa<TensorType>(input.getType()) && !free.contains(input) && hasFixedShape(input))
      savedBits += estimateBits(input);
  if (tapes.empty() || savedBits <= 0)
    return;

  paddedLoops.insert(op);
  IRMapping largest = hoisted;
  for (auto [result, tape] : tapes) {
    for (Value size : tape.getSizes())
      if (!largest.contains(size))
        largest.map(size, buildLargest(size));
    bounds[result] =
        getMixedValues(tape.getStaticSizes(), lookUp(tape.getSizes(), largest), splitter);
  }
}

/// The largest value of a size that is free, from a loop that computes nothing else.
Value Residuals::buildLargest(Value size) {
  SetVector<Value> reached;
  reached.insert(size);
  for (size_t next = 0; next < reached.size(); ++next)
    if (Operation *op = reached[next].getDefiningOp(); !hoisted.contains(reached[next]))
      reached.insert(op->operand_begin(), op->operand_end());

  Splitter &s = splitter;
  Value largest = s.buildFor(count, s.integer(0), [&](Value, ValueRange carried) {
    IRMapping copies = hoisted;
    for (Operation &op : body.without_terminator())
      if (llvm::any_of(op.getResults(), [&](Value result) {
            return reached.contains(result) && !hoisted.contains(result);
          }))
        s.cloneWithoutEffects(op, copies);
    return Values{s.create<MaxOp>(carried.front(), s.tensorOf(copies.lookup(size)))};
  })[0];
  largest.getDefiningOp()->setAttr(kCapacityAttr, s.getUnitAttr());
  return buildCapacity(s, s.create<ToSizeOp>(s.getIndexType(), largest));
}

bool Residuals::hasFixedShape(Value value) const {
  return !isa<TensorType>(value.getType()) ||
         llvm::all_of(shapes.at(value), [](OpFoldResult size) { return bool(size); });
}

bool Residuals::mustRecompute(Value value) const {
  Operation *op = value.getDefiningOp();
  if (!op)
    return false;
  if (free.contains(value) || !isa<TensorType>(value.getType()) ||
      (!hasFixedShape(value) && !isPadded(value)) || rankOf(value) == kMaxRank ||
      isa<BroadcastOp, ReshapeOp, TransposeOp, FromSizeOp>(op))
    return true;
  // What is computed again is compared only with what is: x == max(x) must hold somewhere.
  return !paddedLoops.contains(op) &&
         !llvm::all_of(op->getOperands(), [&](Value operand) { return hasFixedShape(operand); });
}

SetVector<Value> Residuals::findNeeded() {
  SetVector<Value> needed;
  auto need = [&](Value value) {
    if (!splitter.isLinear(value))
      needed.insert(value);
  };
  for (Operation &op : body.without_terminator())
    if (splitter.isLinear(&op))
      llvm::for_each(op.getOperands(), need);
  Operation *loop = body.getParentOp();
  llvm::for_each(splitter.pick(yieldedBy(body), loop->getResults(), true), need);
  for (size_t next = 0; next < needed.size(); ++next)
    if (!hoisted.contains(needed[next]) && mustRecompute(needed[next]))
      llvm::for_each(needed[next].getDefiningOp()->getOperands(), need);
  return needed;
}

/// Needed values that are formulas of common inputs form a group, for which either they or those
/// inputs are taped. Gives the values of the groups whose inputs take less room, as a stencil's do.
DenseSet<Value> Residuals::chooseInputsToTape(const SetVector<Value> &needed) {
  llvm::EquivalenceClasses<void *> groups;
  SetVector<Value> reached;
  for (Value value : needed)
    if (!free.contains(value) && !mustRecompute(value))
      reached.insert(value);
  size_t outputs = reached.size();

  SmallVector<double> savings;
  for (size_t next = 0; next < reached.size(); ++next) {
    Value value = reached[next];
    groups.insert(value.getAsOpaquePointer());
    bool isInput = !mustRecompute(value) && !isCheap(value.getDefiningOp());
    int saved = int(next < outputs) - int(isInput);
    savings.push_back(saved == 0 ? 0 : saved * estimateBits(value));
    if (isInput)
      continue;
    for (Value operand : value.getDefiningOp()->getOperands()) {
      if (free.contains(operand))
        continue;
      reached.insert(operand);
      groups.unionSets(value.getAsOpaquePointer(), operand.getAsOpaquePointer());
    }
  }

  DenseMap<void *, double> totals;
  auto totalOf = [&](Value value) -> double & {
    return totals[groups.getLeaderValue(value.getAsOpaquePointer())];
  };
  for (auto [value, saving] : llvm::zip_equal(reached, savings))
    totalOf(value) += saving;
  DenseSet<Value> chosen;
  for (Value value : reached)
    if (totalOf(value) > 0)
      chosen.insert(value);
  return chosen;
}

} // namespace mlir::dh::rules
