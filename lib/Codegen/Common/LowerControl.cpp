// Branches and loops, which the host runs. Each result has a home: memory from outside the op, in
// which a region leaves it by writing in place, by copying, or by swapping buffers. In loops on
// the CPU, a result of one element is in a register instead.

#include "Lowering.h"
#include "ScalarCode.h"

#include "downhaul/Codegen/KernelOps.h"

#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;
using namespace mlir::dh;

/// Up to this many elements, a copy is cheaper than a swap, whose buffers are not in the arena.
constexpr int64_t kLargestCopied = 256;

static Value bufferOf(const LazyTensor &stored) { return stored.expr->layout.buffer; }

static bool readsBuffer(const LazyTensor &tensor, Value buffer) {
  return llvm::any_of(nodesOf(tensor.expr),
                      [&](const Expr *node) { return node->layout.buffer == buffer; });
}

static MutableArrayRef<OpOperand> forwardedBy(Operation *op) {
  return cast<RegionOpInterface>(op).getForwardedOperands();
}

/// The argument of its block of which `value` is a changed version, if there is one.
static BlockArgument originOf(Value value) {
  while (Operation *op = value.getDefiningOp()) {
    unsigned result = cast<OpResult>(value).getResultNumber();
    if (op->getNumRegions() != 0) {
      // What is carried or written comes last among operands and results alike.
      unsigned fromEnd = op->getNumResults() - result;
      if (fromEnd > forwardedBy(op).size())
        return {};
      value = forwardedBy(op).take_back(fromEnd).front().get();
    } else if (isUpdate(op) || isa<ScatterOp, ReshapeOp, TransposeOp>(op) ||
               op->hasTrait<Pointwise>()) {
      value = op->getOperand(0);
    } else {
      return {};
    }
  }
  return cast<BlockArgument>(value);
}

bool Lowering::regionReads(OpOperand &use) {
  auto op = cast<RegionOpInterface>(use.getOwner());
  unsigned fromEnd = op->getNumOperands() - use.getOperandNumber();
  if (fromEnd > forwardedBy(op).size() || (op.isLoop() && fromEnd <= op->getNumResults()))
    return true;
  return llvm::any_of(op->getRegions(), [&](Region &region) {
    return llvm::any_of(region.getArguments().take_back(fromEnd).front().getUses(),
                        [&](OpOperand &inner) { return readsElements(inner); });
  });
}

bool Lowering::isReadTensor(OpOperand &use) {
  return isa<TensorType>(use.get().getType()) && readsElements(use);
}

bool Lowering::isInRegister(OpResult result) {
  auto isSingle = [](Value value) {
    return llvm::all_of(cast<ShapedType>(value.getType()).getShape(),
                        [](int64_t size) { return size == 1; });
  };
  auto op = cast<RegionOpInterface>(result.getOwner());
  unsigned index = result.getResultNumber();
  return scalars && isSingle(result) &&
         (!op.isLoop() || isSingle(forwardedBy(op).take_back(op->getNumResults())[index].get())) &&
         llvm::all_of(op->getRegions(), [&](Region &region) {
           return isSingle(region.front().getTerminator()->getOperand(index));
         });
}

void Lowering::computeScalarInputs() {
  for (OpOperand &use : current->getOpOperands())
    if (scalars && isReadTensor(use) && ScalarCode::isSingle(tensors.at(use.get())))
      define(use.get(), scalars->compute(tensors.at(use.get())));
}

bool Lowering::claim(OpOperand &use, ArrayRef<LazyTensor> homes) {
  LazyTensor tensor = tensors.at(use.get());
  if (!tensor.isStored())
    return false;
  auto shares = [&](const LazyTensor &other) {
    return other.expr && readsBuffer(other, bufferOf(tensor));
  };
  // Smaller inputs that share its memory are copied instead.
  for (OpOperand &other : forwardedBy(current))
    if (&other != &use && isReadTensor(other) && shares(tensors.at(other.get())) &&
        !isLikelySmaller(productOf(tensors.at(other.get()).shape), productOf(tensor.shape)))
      return false;
  return llvm::none_of(homes, shares) && prepareInPlace(tensor, tensor.footprint());
}

void Lowering::prepareInputs(MutableArrayRef<LazyTensor> inputs) {
  DenseSet<Value> homes;
  for (const LazyTensor &input : inputs)
    if (input.expr)
      homes.insert(bufferOf(input));
  for (auto [use, input] : llvm::zip_equal(forwardedBy(current), inputs)) {
    if (input.expr || !isa<TensorType>(use.get().getType()))
      continue;
    input = tensors.at(use.get());
    if (!readsElements(use) || input.expr->kind == Expr::Constant ||
        input.expr->kind == Expr::Index || (scalars && ScalarCode::isSingle(input)))
      continue;
    input = stored(use.get());
    if (homes.contains(bufferOf(input)))
      input = copy(input);
  }
}

Lowering::Body Lowering::lowerBody(Region &region, ArrayRef<LazyTensor> inputs,
                                   ArrayRef<LazyTensor> homes) {
  Operation *op = current;
  auto outerReaders = std::exchange(readers, decltype(readers)());
  auto outerWritable = std::exchange(writableBuffers, DenseSet<Value>());
  for (const LazyTensor &home : homes)
    if (home.expr)
      writableBuffers.insert(bufferOf(home));
  for (auto [use, argument, input] :
       llvm::zip_equal(forwardedBy(op), region.getArguments(), inputs)) {
    if (input.expr)
      define(argument, input);
    else
      sizes[argument] = SizeExpr(sizes.at(use.get()));
  }
  lowerBlock(region.front());
  computeScalarInputs();

  Body body{{},
            std::exchange(writableBuffers, std::move(outerWritable)),
            std::exchange(segments.back(), {})};
  for (Value value : region.front().getTerminator()->getOperands())
    body.yielded.push_back(tensors.at(value));
  readers = std::move(outerReaders);
  current = op;
  host.setLoc(op->getLoc());
  return body;
}

bool Lowering::canSwap(const LazyTensor &tensor) {
  return tensor.isStored() && !tensor.repeats && isWholeBuffer(tensor.expr->layout, tensor.shape) &&
         productOf(tensor.shape).estimate() > kLargestCopied;
}

void Lowering::leaveBody(Body body, ArrayRef<LazyTensor> homes, ValueRange yielded) {
  segments.back() = std::move(body.unfinished);
  SmallVector<unsigned> changed;
  for (auto [index, home] : llvm::enumerate(homes)) {
    if (home.expr && home.expr != body.yielded[index].expr)
      changed.push_back(index);
    else if (home.expr)
      body.owned.erase(bufferOf(home));
  }

  // A buffer that the body owns, and that holds a result whole, is given away: once.
  DenseSet<Value> given;
  SmallVector<bool> isGiven(homes.size());
  for (unsigned index : changed) {
    const LazyTensor &value = body.yielded[index];
    isGiven[index] = canSwap(homes[index]) && canSwap(value) &&
                     body.owned.contains(bufferOf(value)) && given.insert(bufferOf(value)).second;
  }

  // Copies come first, then writes to homes, then swaps, so that each reads what the body left.
  DenseSet<Value> overwritten;
  SmallVector<unsigned> assigned, swapped;
  for (unsigned index : changed) {
    const LazyTensor &home = homes[index];
    LazyTensor &value = body.yielded[index];
    bool needsOwnBuffer = given.contains(bufferOf(home)) || unsizedHomes.contains(bufferOf(home));
    bool isStale =
        overlapsItself(home, value) || llvm::any_of(nodesOf(value.expr), [&](const Expr *node) {
          return overwritten.contains(node->layout.buffer);
        });
    if (!isGiven[index] && (needsOwnBuffer || isStale))
      value = copy(value);
    if (isGiven[index] || needsOwnBuffer || (isStale && canSwap(home))) {
      swapped.push_back(index);
    } else {
      assigned.push_back(index);
      overwritten.insert(bufferOf(home));
    }
  }
  for (unsigned index : assigned)
    assign(homes[index], body.yielded[index]);

  for (auto [position, index] : llvm::enumerate(swapped)) {
    Value home = bufferOf(homes[index]);
    Value source = bufferOf(body.yielded[index]);
    if (home == source)
      continue;
    endSegment(host.create<dhk::SwapOp>(home, source));
    for (unsigned later : llvm::drop_begin(swapped, position + 1))
      if (LazyTensor &value = body.yielded[later]; bufferOf(value) == home)
        value.expr = pool.load(Layout::rowMajor(source, value.shape));
  }
  endSegment(host.create<scf::YieldOp>(yielded));
}

Block *Lowering::createLoop(RegionOpInterface op, const LazyTensor &condition,
                            ValueRange registers) {
  if (auto counted = dyn_cast<ForOp>(*op)) {
    Value count = host.valueOf(sizes.at(counted.getCount()));
    Value zero = host.valueOf(0);
    auto loop = host.create<scf::ForOp>(zero, count, host.valueOf(1), registers,
                                        [](OpBuilder &, Location, Value, ValueRange) {});
    endSegment(loop);
    return loop.getBody();
  }
  LazyTensor inMemory = scalars || condition.isStored() ? condition : copy(condition);
  auto loop = host.create<scf::WhileOp>(registers.getTypes(), registers, nullptr, nullptr);
  endSegment(loop);
  host.within(loop.getBeforeBody(), [&] {
    ValueRange carried = loop.getBeforeArguments();
    host.create<scf::ConditionOp>(
        isInRegister(op->getResult(0)) ? carried.front() : readOnHost(inMemory), carried);
  });
  return loop.getAfterBody();
}

void Lowering::lowerLoop(RegionOpInterface op) {
  ScalarCode outermost(host, pool, segments);
  llvm::SaveAndRestore around(scalars, scalars || machine != Target::Cpu ? scalars : &outermost);
  computeScalarInputs();
  Block &block = op->getRegion(0).front();
  size_t first = forwardedBy(op).size() - op->getNumResults();
  SmallVector<LazyTensor> inputs(forwardedBy(op).size());
  SmallVector<OpResult> inRegisters;
  SmallVector<Value> registers;
  for (auto [index, yielded] : llvm::enumerate(block.getTerminator()->getOperands())) {
    BlockArgument argument = block.getArgument(first + index);
    OpOperand &use = forwardedBy(op)[first + index];
    bool decides = index == 0 && isa<WhileOp>(*op);
    bool isIdle = yielded == argument || (argument.use_empty() && op->getResult(index).use_empty());
    if (isInRegister(op->getResult(index)) && (decides || !isIdle)) {
      inRegisters.push_back(op->getResult(index));
      registers.push_back(scalars->valueOf(tensors.at(use.get())));
      continue;
    }
    if (yielded == argument || (isIdle && !decides))
      continue;
    bool isClaimed = !relocated.contains(argument) && claim(use, inputs);
    inputs[first + index] = isClaimed ? tensors.at(use.get()) : copy(tensors.at(use.get()));
  }
  SmallVector<LazyTensor> homes(inputs.begin() + first, inputs.end());
  prepareInputs(inputs);

  auto bindRegisters = [&](ValueRange values) {
    for (auto [result, value] : llvm::zip_equal(inRegisters, values))
      inputs[first + result.getResultNumber()] = scalars->holding(value, result.getType());
  };

  // Indices near the end of an axis then cannot wrap.
  if (scalars == &outermost)
    for (const LazyTensor &input : inputs)
      for (const SizeExpr &size : input.shape)
        host.requireModest(size);

  Block *trip = createLoop(op, isa<WhileOp>(*op) ? inputs[first] : LazyTensor(), registers);
  auto lowerTrip = [&] {
    bindRegisters(trip->getArguments().take_back(registers.size()));
    Body body = lowerBody(op->getRegion(0), inputs, homes);
    for (auto [index, home] : llvm::enumerate(homes)) {
      const LazyTensor &value = body.yielded[index];
      if (!home.expr || value.expr == home.expr)
        continue;
      // Copying in and out once beats copying on each trip.
      bool isSecondBuffer = canSwap(value) && body.owned.contains(bufferOf(value));
      if (!canSwap(home) && productOf(home.shape).estimate() > kLargestCopied &&
          (isSecondBuffer || overlapsItself(home, value)))
        relocated.insert(block.getArgument(first + index));
    }
    for (auto [home, value] : llvm::zip_equal(homes, body.yielded))
      if (home.expr && home.shape != value.shape)
        value = pool.view(value, View::slice({}, host.unify(home.shape, value.shape)));
    for (auto [result, next] : llvm::zip_equal(inRegisters, registers))
      next = scalars->valueOf(body.yielded[result.getResultNumber()]);
    leaveBody(std::move(body), homes, registers);
  };
  host.within(trip, [&] {
    auto counted = dyn_cast<ForOp>(*op);
    if (!counted)
      return lowerTrip();
    SizeExpr number = host.counterFor(trip->getArgument(0), sizes.at(counted.getCount()));
    for (TripOp each : block.getOps<TripOp>())
      sizes[each] = number;
    if (scalars)
      scalars->watchTrips(trip->getParentOp(), number, lowerTrip);
    else
      lowerTrip();
  });
  bindRegisters(trip->getParentOp()->getResults());
  for (auto [result, input] : llvm::zip_equal(op->getResults(), ArrayRef(inputs).drop_front(first)))
    define(result, input);
}

void Lowering::lowerIf(IfOp op) {
  computeScalarInputs();
  SmallVector<LazyTensor> inputs(op.getInputs().size());
  SmallVector<LazyTensor> homes(op.getNumResults());
  for (Region &region : op->getRegions()) {
    for (auto [result, home, yielded] :
         llvm::zip_equal(op.getResults(), homes, region.front().getTerminator()->getOperands())) {
      BlockArgument origin =
          home.expr || isInRegister(result) ? BlockArgument() : originOf(yielded);
      if (!origin || origin.getType() != yielded.getType())
        continue;
      OpOperand &use = forwardedBy(op)[origin.getArgNumber()];
      if (claim(use, inputs))
        home = inputs[origin.getArgNumber()] = tensors.at(use.get());
    }
  }
  prepareInputs(inputs);

  // The host's branch gives each result's register, or else its dynamic sizes.
  SmallVector<Type> givenTypes;
  for (OpResult result : op.getResults()) {
    auto type = cast<ShapedType>(result.getType());
    if (isInRegister(result))
      givenTypes.push_back(dhk::scalarTypeOf(type.getElementType()));
    givenTypes.append(type.getNumDynamicDims(), host.getIndexType());
  }
  auto branch = host.create<scf::IfOp>(givenTypes, valueOnHost(op.getCondition()),
                                       /*addThenBlock=*/true, /*addElseBlock=*/true);
  endSegment(branch);
  unsigned outerSymbols = host.getSymbolCount();
  SmallVector<Body, 2> bodies;
  for (auto [region, code] : llvm::zip_equal(op->getRegions(), branch->getRegions())) {
    host.within(&code.front(), [&] {
      if (scalars)
        scalars->assume(tensors.at(op.getCondition()), bodies.empty());
      bodies.push_back(lowerBody(region, inputs, homes));
    });
  }

  // A size that the branches do not plainly agree on comes out of the branch that ran.
  auto nextGiven = branch.getResults().begin();
  for (auto [index, home] : llvm::enumerate(homes)) {
    auto type = cast<ShapedType>(op.getResult(index).getType());
    if (isInRegister(op->getResult(index))) {
      define(op.getResult(index), scalars->holding(*nextGiven++, type));
      continue;
    }
    Sizes shape;
    for (auto [axis, written] : llvm::enumerate(type.getShape())) {
      const SizeExpr &size = bodies[0].yielded[index].shape[axis];
      if (!ShapedType::isDynamic(written)) {
        shape.push_back(written);
        continue;
      }
      Value chosen = *nextGiven++;
      bool isPlain = size == bodies[1].yielded[index].shape[axis] &&
                     llvm::all_of(size.getTerms(), [&](const auto &term) {
                       return term.first.back().id < outerSymbols;
                     });
      shape.push_back(isPlain ? size : host.symbolFor(chosen, /*nonNegative=*/true));
    }
    if (home.expr && home.shape == shape)
      continue;
    // That input's buffer may be an outer op's home, so it must not be swapped for a smaller one.
    if (home.expr)
      for (Body &body : bodies)
        body.owned.erase(bufferOf(home));
    home = {};
    if (op.getResult(index).use_empty())
      continue;
    OpBuilder::InsertionGuard guard(host);
    host.setInsertionPoint(branch);
    bool isStatic = llvm::all_of(shape, [](const SizeExpr &size) { return size.isStatic(); });
    Value buffer = bufferOf(allocate(type.getElementType(), isStatic ? shape : Sizes{0}));
    temporaries[buffer] = productOf(shape);
    if (!isStatic)
      unsizedHomes.insert(buffer);
    home = {shape, pool.load(Layout::rowMajor(buffer, shape))};
  }

  for (auto [body, code] : llvm::zip_equal(bodies, branch->getRegions())) {
    host.within(&code.front(), [&] {
      SmallVector<Value> given;
      for (auto [result, value] : llvm::zip_equal(op.getResults(), body.yielded)) {
        if (isInRegister(result))
          given.push_back(scalars->valueOf(value));
        Type type = result.getType();
        Sizes shape = value.shape;
        for (auto [size, written] : llvm::zip_equal(shape, cast<ShapedType>(type).getShape())) {
          if (ShapedType::isDynamic(written))
            given.push_back(host.valueOf(size));
          else
            size = host.unify(written, size);
        }
        if (shape != value.shape)
          value = pool.view(value, View::slice({}, shape));
      }
      leaveBody(std::move(body), homes, given);
    });
  }
  for (auto [result, home] : llvm::zip_equal(op.getResults(), homes)) {
    if (!home.expr)
      continue;
    unsizedHomes.erase(bufferOf(home));
    define(result, home);
  }
}
