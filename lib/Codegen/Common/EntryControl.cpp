// The host's branches and loops, as blocks. On the CPU an outermost loop is a function of its own.

#include "EntryBuilder.h"
#include "HostLoops.h"
#include "Polling.h"

#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;
using namespace mlir::dh;

/// A loop with more launches than this spends its time in them, and is not worth optimising.
constexpr int64_t kMostLaunchesInLoop = 128;

Block *EntryBuilder::addBlock(TypeRange arguments) {
  OpBuilder::InsertionGuard guard(emitter);
  return emitter.createBlock(unwind, arguments,
                             SmallVector<Location>(arguments.size(), emitter.getLoc()));
}

Block *EntryBuilder::branchOn(Value condition) {
  Block *taken = addBlock();
  Block *other = addBlock();
  emitter.create<cf::CondBranchOp>(condition, taken, other);
  emitter.setInsertionPointToEnd(taken);
  return other;
}

void EntryBuilder::jump(Block *target, ValueRange operands, Block *next) {
  emitter.create<cf::BranchOp>(target, operands);
  emitter.setInsertionPointToEnd(next);
}

void EntryBuilder::when(Value condition, function_ref<void()> then) {
  Block *after = branchOn(condition);
  then();
  jump(after, {}, after);
}

void EntryBuilder::repeat(Int begin, Int end, Int step, function_ref<void(Int)> body) {
  Block *header = addBlock(emitter.getI64Type());
  jump(header, emitter.valueOf(begin), header);
  Int trip(emitter, header->getArgument(0));
  Block *exit = branchOn(emitter.compare(arith::CmpIPredicate::slt, trip, end));
  body(trip);
  jump(header, emitter.valueOf(trip + step), exit);
}

Values EntryBuilder::numbersOf(ValueRange numbers) {
  return llvm::map_to_vector(numbers, [&](Value number) {
    return number.getType().isIndex() ? emitter.valueOf(bindings.sizes.at(number))
                                      : values.lookup(number);
  });
}

SmallVector<Type> EntryBuilder::typesOf(ValueRange numbers) {
  return llvm::map_to_vector(
      numbers.getTypes(), [&](Type type) { return type.isIndex() ? emitter.getI64Type() : type; });
}

void EntryBuilder::bind(ValueRange numbers, ValueRange built) {
  for (auto [number, value] : llvm::zip_equal(numbers, built)) {
    if (number.getType().isIndex())
      bindings.sizes[number] = {emitter, value};
    else
      values.map(number, value);
  }
}

/// Whether memory can stay with its buffer through a loop's swaps: they are between equal sizes.
static bool swapsEquals(Operation *loop) {
  auto countOf = [](Value buffer) {
    return getAsOpFoldResult(buffer.getDefiningOp<dhk::AllocOp>().getCount());
  };
  auto visit = [&](dhk::SwapOp swap) {
    return countOf(swap.getLhs()) == countOf(swap.getRhs()) ? WalkResult::advance()
                                                            : WalkResult::interrupt();
  };
  return !loop->walk(visit).wasInterrupted();
}

static bool areNumbers(TypeRange types) {
  return llvm::all_of(types, [](Type type) { return type.isSignlessIntOrIndexOrFloat(); });
}

static bool isWorthOptimizing(Operation *loop) {
  int64_t launches = 0;
  loop->walk([&](Operation *op) { launches += isa<dhk::LaunchOp, dhk::MatmulOp>(op); });
  return launches <= kMostLaunchesInLoop;
}

LogicalResult EntryBuilder::buildControl(Operation *op) {
  auto counted = dyn_cast<scf::ForOp>(op);
  if (!areNumbers(op->getOperandTypes()) || !areNumbers(op->getResultTypes()) ||
      (counted && !counted.getInductionVar().getType().isIndex()))
    return op->emitOpError("is not host code");
  if (auto branch = dyn_cast<scf::IfOp>(op))
    return buildIf(branch);
  auto work = op->getAttrOfType<IntegerAttr>(kWorkAttr);
  if (work && counted && op->getNumResults() == 0 && sharesMemory())
    return buildOnThreads(counted, work.getInt());
  if (!inLoop && sharesMemory() && isWorthOptimizing(op))
    return buildLoopFunction(op);
  if (!counted)
    return buildWhile(cast<scf::WhileOp>(op));
  return buildFor(counted, bindings.sizes.at(counted.getLowerBound()),
                  bindings.sizes.at(counted.getUpperBound()));
}

Value EntryBuilder::allowanceForLoop() {
  if (allowance)
    return allowance;
  Value place = onStack(emitter.getI64Type(), 1);
  storeWord(place, 0, emitter.valueOf(kOpsPerPoll));
  return place;
}

void EntryBuilder::pollAfter(Int ops) {
  Int left = emitter.integerAt(allowance, 0) - ops;
  storeWord(allowance, 0, emitter.valueOf(left));
  when(emitter.compare(arith::CmpIPredicate::slt, left, 0), [&] {
    requireSuccess(callRuntime("dhPoll", emitter.getI32Type(), call));
    module.runtimeFunction("dhPoll", {}, {}).setPassthroughAttr(emitter.getStrArrayAttr({"cold"}));
    storeWord(allowance, 0, emitter.valueOf(kOpsPerPoll));
  });
}

FailureOr<Values> EntryBuilder::buildTrips(scf::ForOp op, Int begin, Int end, ValueRange carried,
                                           int64_t ops) {
  ValueRange arguments = op.getBody()->getArguments();
  Block *header = addBlock(typesOf(arguments));
  Values next(carried);
  next.insert(next.begin(), emitter.valueOf(begin));
  jump(header, next, header);
  bind(arguments, header->getArguments());
  Int trip = bindings.sizes.at(op.getInductionVar());
  Block *exit = branchOn(emitter.compare(arith::CmpIPredicate::slt, trip, end));
  if (failed(build(*op.getBody())))
    return failure();
  if (ops != 0)
    pollAfter(ops);
  next = numbersOf(op.getYieldedValues());
  next.insert(next.begin(), emitter.valueOf(trip + bindings.sizes.at(op.getStep())));
  jump(header, next, exit);
  return Values(header->getArguments());
}

FailureOr<Values> EntryBuilder::buildStrips(scf::ForOp op, Int begin, Int end, int64_t ops) {
  Block *header = addBlock(typesOf(op.getBody()->getArguments()));
  Values initial = numbersOf(op.getInitArgs());
  initial.insert(initial.begin(), emitter.valueOf(begin));
  jump(header, initial, header);
  Int first(emitter, header->getArgument(0));
  Block *exit = branchOn(emitter.compare(arith::CmpIPredicate::slt, first, end));
  // The difference is positive, though it may not fit in a signed word.
  Int length(emitter, emitter.create<arith::MinUIOp>(emitter.valueOf(end - first),
                                                     emitter.valueOf(kOpsPerPoll / ops + 1)));
  FailureOr<Values> after =
      buildTrips(op, first, first + length, header->getArguments().drop_front(), 0);
  if (failed(after))
    return failure();
  pollAfter(length * ops);
  jump(header, *after, exit);
  return Values(header->getArguments());
}

LogicalResult EntryBuilder::buildFor(scf::ForOp op, Int begin, Int end) {
  auto [kind, ops] = paceOf(op);
  bool polls = kind != Pace::Brief;
  llvm::SaveAndRestore counted(allowance, polls ? allowanceForLoop() : allowance);
  FailureOr<Values> after =
      kind == Pace::Strips
          ? buildStrips(op, begin, end, ops)
          : buildTrips(op, begin, end, numbersOf(op.getInitArgs()), polls ? ops : 0);
  if (failed(after))
    return failure();
  bind(op.getResults(), ValueRange(*after).drop_front());
  return success();
}

LogicalResult EntryBuilder::buildWhile(scf::WhileOp op) {
  llvm::SaveAndRestore counted(allowance, allowanceForLoop());
  Block *header = addBlock(typesOf(op.getInits()));
  jump(header, numbersOf(op.getInits()), header);
  bind(op.getBeforeArguments(), header->getArguments());
  if (failed(build(*op.getBeforeBody())))
    return failure();
  Values passed = numbersOf(op.getConditionOp().getArgs());
  bind(op.getAfterArguments(), passed);
  bind(op.getResults(), passed);
  Block *exit = branchOn(values.lookup(op.getConditionOp().getCondition()));
  if (failed(build(*op.getAfterBody())))
    return failure();
  pollAfter(paceOf(op).ops);
  jump(header, numbersOf(op.getYieldOp().getResults()), exit);
  return success();
}

LogicalResult EntryBuilder::buildIf(scf::IfOp op) {
  if (op.getElseRegion().empty())
    return op.emitOpError("is not host code");
  Block *other = branchOn(values.lookup(op.getCondition()));
  Block *after = addBlock(typesOf(op.getResults()));
  for (auto [block, next] : {std::pair(op.thenBlock(), other), {op.elseBlock(), after}}) {
    if (failed(build(*block)))
      return failure();
    jump(after, numbersOf(block->getTerminator()->getOperands()), next);
  }
  bind(op.getResults(), after->getArguments());
  return success();
}

LLVM::CallOp EntryBuilder::buildFunction(function_ref<LogicalResult()> buildBody) {
  OpBuilder::InsertPoint caller = emitter.saveInsertionPoint();
  Block *first = addBlock();
  emitter.setInsertionPointToEnd(first);
  llvm::SaveAndRestore ownFrame(frame, cast<LLVM::AllocaOp>(emitter.clone(*frame)));
  llvm::SaveAndRestore ownScratch(scratch, LLVM::AllocaOp());
  llvm::SaveAndRestore ownAllowance(allowance, Value());
  llvm::SaveAndRestore isInside(inLoop, true);
  if (failed(buildBody()))
    return nullptr;
  frame.getArraySizeMutable().assign(emitter.valueOf(frameWords));

  auto leave = [&](int32_t status) {
    emitter.create<LLVM::ReturnOp>(
        emitter.create<LLVM::ConstantOp>(emitter.getI32IntegerAttr(status)).getResult());
  };
  leave(0);
  Block *failure = emitter.createBlock(unwind);
  leave(1);
  for (Block &block : llvm::make_range(first->getIterator(), failure->getIterator()))
    for (BlockOperand &successor : block.back().getBlockOperands())
      if (successor.get() == unwind)
        successor.set(failure);
  emitter.restoreInsertionPoint(caller);
  return module.loops.extract(first, unwind, emitter, emitter.getLoc());
}

LogicalResult EntryBuilder::buildLoopFunction(Operation *loop) {
  Value results = frame;
  frameWords = std::max<int64_t>(frameWords, loop->getNumResults());
  LLVM::CallOp called = buildFunction([&] {
    SmallVector<Value> kept;
    bool keepsSwapped = swapsEquals(loop);
    loop->walk([&](dhk::AllocOp alloc) {
      if (llvm::none_of(alloc->getUsers(), llvm::IsaPred<dhk::FreeOp>) ||
          (!keepsSwapped && llvm::any_of(alloc->getUsers(), llvm::IsaPred<dhk::SwapOp>)))
        return;
      kept.push_back(alloc);
      slots[alloc] = onStack(emitter.pointerType(), 1);
      storeWord(capacities[alloc] = onStack(emitter.getI64Type(), 1), 0, emitter.valueOf(-1));
    });
    if (failed(buildControl(loop)))
      return failure();
    for (Value buffer : kept)
      release(buffer, 0);
    for (auto [position, value] : llvm::enumerate(numbersOf(loop->getResults())))
      storeWord(results, position, value);
    return success();
  });
  if (!called)
    return failure();
  requireSuccess(called.getResult());
  for (auto [position, type] : llvm::enumerate(typesOf(loop->getResults())))
    bind(loop->getResult(position),
         emitter.load(emitter.advance(results, emitter.getI64Type(), position), type));
  return success();
}

LogicalResult EntryBuilder::buildOnThreads(scf::ForOp loop, int64_t tripWork) {
  // These stand for a thread's share, and so must not be taken for constants.
  Int count = bindings.sizes.at(loop.getUpperBound());
  Value begin = emitter.create<LLVM::FreezeOp>(emitter.valueOf(0));
  Value end = emitter.create<LLVM::FreezeOp>(emitter.valueOf(count));
  LLVM::CallOp called =
      buildFunction([&] { return buildFor(loop, {emitter, begin}, {emitter, end}); });
  if (!called)
    return failure();
  StringRef kernel = module.loops.kernelFor(called, begin, end).getName();
  Values words = called.getOperands();
  called.erase();
  spread(kernel, words, count, count * tripWork);
  return success();
}
