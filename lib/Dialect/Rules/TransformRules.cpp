// How each transform is expanded, and the rules of the ops that mark what enters and leaves it.

#include "Models.h"

#include "mlir/Interfaces/FunctionInterfaces.h"
#include "llvm/ADT/SetVector.h"

namespace mlir::dh::rules {

static void replaceOp(Operation *op, ValueRange replacements) {
  OpBuilder builder(op);
  for (auto [result, value] : llvm::zip(op->getResults(), replacements))
    if (!result.use_empty())
      result.replaceAllUsesWith(castTo(builder, op->getLoc(), value, result.getType()));
  op->erase();
}

void forwardOperands(Operation *op) { replaceOp(op, Values(op->getOperands())); }

namespace {

//===----------------------------------------------------------------------===//
// vmap
//===----------------------------------------------------------------------===//

Value batchMember(MemberOp op, Batcher &b) {
  Value batch = b.get(op.getInput());
  if (!b.isBatched(op.getInput()) && meet(batch.getType(), b.getBatchedType(op)))
    return batch;
  b.refuse("ShapeError", "vmap: an array of shape " + describeShape(op.getInput()) +
                             " does not hold one part for each member of the batch");
  return b.create<UnrealizedConversionCastOp>(b.getBatchedType(op), ValueRange()).getResult(0);
}

Value batchStack(StackOp op, Batcher &b) {
  Value batch = b.getBatched(op.getInput());
  if (meet(batch.getType(), op.getType()))
    return b.castTo(batch, op.getType());
  b.refuse("ShapeError", "vmap: the members' results have the shape " + describeShape(batch) +
                             ", not " + describeShape(op));
  return b.create<UnrealizedConversionCastOp>(op.getType(), ValueRange()).getResult(0);
}

void batchUnbatched(UnbatchedOp op, Batcher &b) {
  if (b.isBatched(op.getInput()))
    b.refuse(op.getError(), op.getMessage());
}

/// The name of the argument that a value is a version of, if that is plain.
std::string describeOrigin(Value value) {
  while (true) {
    auto argument = dyn_cast<BlockArgument>(value);
    Operation *op = argument ? argument.getOwner()->getParentOp() : value.getDefiningOp();
    if (auto function = dyn_cast<FunctionOpInterface>(op)) {
      auto name = function.getArgAttrOfType<StringAttr>(argument.getArgNumber(), kNameAttr);
      return name ? "`" + name.str() + "`" : "an array";
    }
    if (argument && isa<RegionOpInterface>(op))
      value = inputsOf(op)[argument.getArgNumber()];
    else if (isa<UpdateSliceOp, UpdateDiagonalOp, UpdateStridedOp, ScatterOp, AddOp>(op))
      value = op->getOperand(0);
    else
      return "an array";
  }
}

LogicalResult checkRandomness(VmapOp op) {
  WalkResult outcome = op.walk([&](DrawOpInterface draw) -> WalkResult {
    if (op.getRandomness() != Randomness::error || !wasDrawnIn(draw, op))
      return WalkResult::advance();
    return emitError(draw.getLoc(), "ValueError: vmap: cannot draw random numbers with "
                                    "randomness='error'; pass 'same' or 'different'");
  });
  return failure(outcome.wasInterrupted());
}

LogicalResult expandVmap(VmapOp op) {
  if (failed(checkRandomness(op)))
    return failure();
  // What is unused may have a size that differs by member.
  Block &body = op.getBody().front();
  removeUnused(body);
  selectByUnitVectors(op);
  Batcher batcher(op);
  batcher.run(body);
  for (Value value : yieldedBy(body)) {
    if (!batcher.isBatched(value))
      continue;
    batcher.setLoc(value.getLoc());
    batcher.refuse("ShapeError", "vmap: cannot write batched values of shape " +
                                     describeShape(batcher.get(value)) + " to " +
                                     describeOrigin(value) + " of shape " + describeShape(value) +
                                     ", which is from outside the vmap and not batched");
  }
  if (failed(batcher.getStatus()))
    return failure();
  replaceOp(op, mapValues(yieldedBy(body), [&](Value value) { return batcher.get(value); }));
  return success();
}

//===----------------------------------------------------------------------===//
// jvp
//===----------------------------------------------------------------------===//

void differentiateDual(DualOp op, ForwardMode &m) {
  Value tangent = m.primal(op.getRhs());
  m.define(op, m.castTo(m.primal(op.getLhs()), op.getType()),
           findNumber(tangent) == 0.0 ? Value() : tangent);
}

void differentiateTangent(TangentOp op, ForwardMode &m) {
  m.define(op, m.castTo(m.tangentOrZeros(op.getInput()), op.getType()), Value());
}

LogicalResult expandJvp(JvpOp op) {
  Block &body = op.getBody().front();
  Values duals = mapValues(body.getOps<DualOp>(), [](DualOp dual) { return dual.getResult(); });
  ForwardMode mode(op, duals, /*willTranspose=*/false);
  mode.run(body);
  if (failed(mode.getStatus()))
    return failure();
  replaceOp(op, mode.primalsOf(yieldedBy(body)));
  return success();
}

//===----------------------------------------------------------------------===//
// vjp
//===----------------------------------------------------------------------===//

/// The tangents of a `dh.vjp` as a function of their own. It has an argument for each variable,
/// yields a tangent for each recorded value, and uses residuals from around the op.
class LinearFunction {
public:
  explicit LinearFunction(VjpOp vjp) : vjp(vjp) {
    OperationState state(vjp.getLoc(), CompositeOp::getOperationName());
    state.addRegion()->emplaceBlock();
    holder = Operation::create(state);
  }

  /// Builds the values in front of the op, and gives what its region yields. A tape is null.
  FailureOr<Values> build(RecordOp record);

  /// Replaces each pullback that `tape` reaches, given what the residuals are where it is.
  LogicalResult pullBackUses(Value tape, ValueRange local);

  ValueRange getResiduals() const { return residuals.getArrayRef(); }

private:
  Block &getBody() { return holder->getRegion(0).front(); }
  LogicalResult pullBack(PullbackOp op, ValueRange local);

  VjpOp vjp;
  OwningOpRef<Operation *> holder;
  SetVector<Value> residuals;
  /// The value of each variable, which is a residual for the sake of its sizes.
  Values variables;
};

FailureOr<Values> LinearFunction::build(RecordOp record) {
  Block &source = vjp.getBody().front(), &body = getBody();
  Values watched = record ? Values(record.getVariables()) : Values();
  ForwardMode mode(vjp, watched, /*willTranspose=*/true);
  mode.setInsertionPointToEnd(&body);
  for (Value variable : watched) {
    Value seed = body.addArgument(variable.getType(), variable.getLoc());
    mode.seeds[variable] = mode.add(mode.seeds.lookup(variable), seed);
  }
  mode.run(source);
  if (failed(mode.getStatus()))
    return failure();

  // The terminator holds what must outlast the splitter: tangents, variables, and then results.
  Values held = mapValues(record ? record.getValues() : ValueRange(),
                          [&](Value value) { return mode.tangentOrZeros(value); });
  size_t tangentCount = held.size();
  held.append(mode.primalsOf(watched));
  auto isTensor = [](Value value) { return isa<TensorType>(value.getType()); };
  for (Value value : llvm::make_filter_range(yieldedBy(source), isTensor))
    held.push_back(mode.primal(value));
  Operation *yield = mode.create<YieldOp>(held);
  removeUnused(body);
  Splitter splitter(body);
  splitter.run(body);
  for (Operation &op : llvm::make_early_inc_range(body.without_terminator()))
    if (!splitter.isLinear(&op))
      op.moveBefore(vjp);

  variables = yield->getOperands().slice(tangentCount, watched.size());
  auto next = yield->getOperands().drop_front(tangentCount + watched.size()).begin();
  Values results = mapValues(yieldedBy(source),
                             [&](Value value) { return isTensor(value) ? *next++ : Value(); });
  yield->eraseOperands(tangentCount, held.size() - tangentCount);
  residuals.insert(variables.begin(), variables.end());
  for (Operation &op : body)
    for (Value operand : op.getOperands())
      if (operand.getParentBlock() != &body)
        residuals.insert(operand);
  return results;
}

LogicalResult LinearFunction::pullBack(PullbackOp op, ValueRange local) {
  Block &body = getBody();
  if (!areCompatible(op.getCotangents().getTypes(), yieldedBy(body).getTypes()) ||
      !areCompatible(op.getResultTypes(), body.getArgumentTypes()))
    return op.emitOpError() << "needs the type (" << yieldedBy(body).getTypes() << ") -> ("
                            << TypeRange(body.getArgumentTypes()) << ") for this tape";
  Transposer transposer(op);
  for (auto [residual, value] : llvm::zip_equal(residuals, local))
    transposer.defineKnown(residual, value);
  for (auto [argument, variable] : llvm::zip_equal(body.getArguments(), variables))
    transposer.defineLinear(argument, transposer.shapeOf(variable));
  transposer.run(body, op.getCotangents());
  replaceOp(
      op, mapValues(body.getArguments(), [&](Value each) { return transposer.takeOrZeros(each); }));
  return transposer.getStatus();
}

LogicalResult LinearFunction::pullBackUses(Value tape, ValueRange local) {
  while (!tape.use_empty()) {
    OpOperand &use = *tape.use_begin();
    if (auto pullback = dyn_cast<PullbackOp>(use.getOwner())) {
      if (failed(pullBack(pullback, local)))
        return failure();
      continue;
    }
    auto op = dyn_cast<RegionOpInterface>(use.getOwner());
    if (!op)
      return use.getOwner()->emitOpError("cannot take a tape");
    unsigned position = use.getOperandNumber() - inputsOf(op).getBeginOperandIndex();
    Values inputs(inputsOf(op));
    inputs.insert(inputs.erase(inputs.begin() + position), local.begin(), local.end());
    op.getForwardedOperands().assign(inputs);
    for (Region &region : op->getRegions()) {
      Values inner;
      for (Value value : local)
        inner.push_back(
            region.insertArgument(position + 1 + inner.size(), value.getType(), value.getLoc()));
      if (failed(pullBackUses(region.getArgument(position), inner)))
        return failure();
      region.eraseArgument(position);
    }
  }
  return success();
}

void differentiateWatch(WatchOp op, ForwardMode &m) {
  for (auto [variable, input] : llvm::zip_equal(op.getVariables(), op.getInputs()))
    m.define(variable, m.castTo(m.primal(input), variable.getType()), m.seeds.lookup(variable));
}

LogicalResult expandVjp(VjpOp op) {
  auto records = op.getBody().getOps<RecordOp>();
  LinearFunction linear(op);
  FailureOr<Values> results = linear.build(records.empty() ? RecordOp() : *records.begin());
  if (failed(results))
    return failure();
  for (Value result : op.getResults())
    if (isa<TapeType>(result.getType()) &&
        failed(linear.pullBackUses(result, linear.getResiduals())))
      return failure();
  replaceOp(op, *results);
  return success();
}

} // namespace

void attachTransformRules(MLIRContext &context) {
  VmapOp::attachInterface<Expand<expandVmap>>(context);
  MemberOp::attachInterface<Batch<batchMember>>(context);
  StackOp::attachInterface<Batch<batchStack, spreadNowhere>>(context);
  UnbatchedOp::attachInterface<Batch<batchUnbatched>>(context);
  JvpOp::attachInterface<Expand<expandJvp>>(context);
  DualOp::attachInterface<Derivative<differentiateDual>>(context);
  TangentOp::attachInterface<Derivative<differentiateTangent, true>>(context);
  VjpOp::attachInterface<Expand<expandVjp>>(context);
  WatchOp::attachInterface<Derivative<differentiateWatch>>(context);
  CheckpointOp::attachInterface<Expand<inlineRegionOp, true>>(context);
  StopGradientOp::attachInterface<ZeroDerivative, Expand<forwardOperands, true>>(context);
  FunctionalizeOp::attachInterface<Expand<inlineRegionOp>>(context);
}

void attachRules(MLIRContext *context) {
  for (auto attach :
       {attachControlBatching, attachControlRules, attachControlSplitting, attachCreationRules,
        attachCustomRules, attachElementwiseRules, attachIndexingRules, attachReductionRules,
        attachTransformRules, attachViewRules})
    attach(*context);
}

} // namespace mlir::dh::rules

#include "downhaul/Dialect/Rules.cpp.inc"
