#include "EntryBuilder.h"
#include "HostLoops.h"

#include "downhaul/Runtime/Runtime.h"

#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::dh;

constexpr int64_t kWordsInArray = sizeof(DhArray) / 8;
constexpr int64_t kSizesWord = offsetof(DhArray, sizes) / 8;
constexpr int64_t kStridesWord = offsetof(DhArray, strides) / 8;

/// Up to this size, a loop keeps a buffer's memory for its next trip.
constexpr int64_t kLargestKeptBytes = 1 << 17;

LLVM::LLVMFuncOp HostModule::runtimeFunction(StringRef name, Type result, TypeRange parameters) {
  LLVM::LLVMFuncOp &function = functions[name];
  if (!function)
    function = atEnd().create<LLVM::LLVMFuncOp>(
        ops->getLoc(), name, LLVM::LLVMFunctionType::get(result, llvm::to_vector(parameters)));
  return function;
}

LLVM::GlobalOp HostModule::constant(Attribute contents, Type type) {
  LLVM::GlobalOp &global = constants[contents];
  if (!global)
    global = atEnd().create<LLVM::GlobalOp>(
        ops->getLoc(), type, /*isConstant=*/true, LLVM::Linkage::Private,
        ("dh.constant" + Twine(constants.size())).str(), contents, /*alignment=*/8);
  return global;
}

void HostModule::replace(ModuleOp module) {
  module.getBody()->clear();
  module.getBody()->getOperations().splice(module.end(), ops->getBody()->getOperations());
}

static LLVM::LLVMFuncOp createEntry(func::FuncOp hostCode, HostModule &module) {
  OpBuilder builder = module.atEnd();
  Type pointer = LLVM::LLVMPointerType::get(builder.getContext());
  auto function = builder.create<LLVM::LLVMFuncOp>(
      hostCode.getLoc(), hostCode.getSymName(),
      LLVM::LLVMFunctionType::get(builder.getI32Type(), {pointer, pointer, pointer}));
  // Host code is long and runs once for each call, so it is not worth LLVM's time.
  function.setOptimizeNone(true);
  function.setNoInline(true);
  return function;
}

EntryBuilder::EntryBuilder(func::FuncOp hostCode, HostModule &module, StringRef prefix)
    : emitter(createEntry(hostCode, module)), call(emitter.argument(0)), hostCode(hostCode),
      module(module), prefix(prefix) {
  frame = emitter.create<LLVM::AllocaOp>(emitter.pointerType(), emitter.getI64Type(),
                                         emitter.valueOf(1));
  OpBuilder::InsertionGuard guard(emitter);
  Region *body = emitter.getBlock()->getParent();
  unwind = emitter.createBlock(body, body->end());
  emitter.create<LLVM::ReturnOp>(callRuntime(this->prefix + "Unwind", emitter.getI32Type(), call));
}

LogicalResult EntryBuilder::buildEntry() {
  if (!llvm::hasSingleElement(hostCode.getBody()) || hostCode.getNumArguments() != 0)
    return hostCode.emitOpError("is not host code: run --dh-fuse first");
  return build(hostCode.front());
}

LogicalResult EntryBuilder::build(Block &block) {
  for (Operation &op : block)
    if (!isa<scf::YieldOp, scf::ConditionOp>(op) && failed(build(&op)))
      return failure();
  return success();
}

LogicalResult EntryBuilder::build(Operation *op) {
  emitter.setLoc(op->getLoc());
  // The LLVM ops are those with which `dh.explain` calls its probes.
  if (isa_and_nonnull<arith::ArithDialect, math::MathDialect>(op->getDialect()) ||
      isa<dhk::GcdOp, LLVM::CallOp, LLVM::ConstantOp, LLVM::IntToPtrOp>(op)) {
    buildArithmetic(op);
    return success();
  }
  if (!sharesMemory() && isa<dhk::StoreOp, dhk::LocalOp>(op))
    return op->emitOpError("is for the CPU only");
  return TypeSwitch<Operation *, LogicalResult>(op)
      .Case<dhk::ArgumentOp, dhk::ExtentOp, dhk::LiteralOp, dhk::AllocOp, dhk::FreeOp, dhk::PlaceOp,
            dhk::ResultOp, dhk::LoadOp, dhk::CheckOp, dhk::LaunchOp, dhk::MatmulOp, dhk::SortOp,
            dhk::SwapOp, dhk::LocalOp, dhk::StoreOp, dhk::ReportOp, func::ReturnOp>([&](auto op) {
        buildOp(op);
        return success();
      })
      .Case<scf::ForOp, scf::WhileOp, scf::IfOp>([&](auto op) { return buildControl(op); })
      .Case([&](dhk::ChainOp op) { return chain(op); })
      .Default([](Operation *op) { return op->emitOpError("is not host code"); });
}

Value EntryBuilder::onStack(Type element, int64_t count) {
  return OpBuilder(frame).create<LLVM::AllocaOp>(frame.getLoc(), emitter.pointerType(), element,
                                                 emitter.valueOf(count));
}

Value EntryBuilder::stackScratch(int64_t bytes) {
  if (!scratch) {
    scratch = onStack(emitter.getI8Type(), bytes).getDefiningOp<LLVM::AllocaOp>();
    scratch.setAlignment(dhk::kAlignment);
  }
  if (bytes > getConstantIntValue(scratch.getArraySize()))
    scratch.getArraySizeMutable().assign(emitter.valueOf(bytes));
  return scratch;
}

Value EntryBuilder::pointerOf(Value buffer) {
  if (buffer.getDefiningOp<dhk::ScratchOp>())
    return emitter.create<LLVM::ZeroOp>(emitter.pointerType());
  Value slot = slots.lookup(buffer);
  return slot ? emitter.pointerAt(slot, 0) : values.lookup(buffer);
}

Value EntryBuilder::callRuntime(StringRef name, Type result, ValueRange arguments) {
  if (allowance)
    storeWord(allowance, 0, emitter.valueOf(0));
  return emitter
      .create<LLVM::CallOp>(module.runtimeFunction(name, result, arguments.getTypes()), arguments)
      .getResult();
}

Value EntryBuilder::text(StringRef contents) {
  auto type = LLVM::LLVMArrayType::get(emitter.getI8Type(), contents.size() + 1);
  return emitter.create<LLVM::AddressOfOp>(
      module.constant(emitter.getStringAttr(contents.str() + '\0'), type));
}

void EntryBuilder::require(Value condition, function_ref<void()> report) {
  Block *test = emitter.getBlock();
  Block *failure = emitter.createBlock(unwind);
  report();
  emitter.create<cf::BranchOp>(unwind);
  Block *next = emitter.createBlock(unwind);
  OpBuilder::atBlockEnd(test).create<cf::CondBranchOp>(emitter.getLoc(), condition, next, failure);
}

void EntryBuilder::requireSuccess(Value status) {
  require(emitter.create<arith::CmpIOp>(arith::CmpIPredicate::eq, status,
                                        emitter.create<arith::ConstantIntOp>(0, 32)));
}

Value EntryBuilder::requireNotNull(Value pointer) {
  Value null = emitter.create<LLVM::ZeroOp>(emitter.pointerType());
  require(emitter.create<LLVM::ICmpOp>(LLVM::ICmpPredicate::ne, pointer, null));
  return pointer;
}

Value EntryBuilder::allocate(Int count, int64_t elementBytes) {
  return requireNotNull(callRuntime(prefix + "Allocate", emitter.pointerType(),
                                    {call, emitter.valueOf(count), emitter.valueOf(elementBytes)}));
}

void EntryBuilder::free(Value block) { callRuntime(prefix + "Free", voidType(), {call, block}); }

Value EntryBuilder::inFrame(ValueRange words) {
  frameWords = std::max<int64_t>(frameWords, words.size());
  for (auto [position, word] : llvm::enumerate(words))
    storeWord(frame, position, word);
  return frame;
}

Value EntryBuilder::bufferAt(Value buffer, Int offset) {
  return emitter.advance(pointerOf(buffer), dhk::elementTypeOf(buffer), offset);
}

void EntryBuilder::storeWord(Value block, int64_t position, Value word) {
  emitter.store(emitter.advance(block, emitter.getI64Type(), position), word);
}

void EntryBuilder::buildArithmetic(Operation *op) {
  if (auto constant = dyn_cast<arith::ConstantIndexOp>(op)) {
    bindings.sizes[constant] = constant.value();
    return;
  }
  if (isa<math::IPowIOp, dhk::GcdOp>(op))
    return bind(op->getResults(),
                emitter.rebuild(*op, numbersOf(op->getOperands()), op->getResult(0).getType()));
  if (isa<arith::IndexCastOp>(op) && typesOf(op->getOperands()) == typesOf(op->getResults()))
    return bind(op->getResults(), numbersOf(op->getOperands()));
  for (Value operand : op->getOperands())
    if (operand.getType().isIndex())
      values.map(operand, emitter.create<arith::IndexCastOp>(
                              operand.getType(), emitter.valueOf(bindings.sizes.at(operand))));
  Operation *copy = emitter.clone(*op, values);
  // A branch that is never taken costs less than waiting for the select.
  if (copy->removeAttr(kWrapAttr) && isa<arith::SelectOp>(copy)) {
    ImplicitLocOpBuilder before(op->getLoc(), copy);
    Value never = before.create<arith::ConstantIntOp>(0, 1);
    copy->setOperand(0, before.create<LLVM::ExpectOp>(copy->getOperand(0), never));
  }
  for (Value result : op->getResults())
    if (result.getType().isIndex())
      bindings.sizes[result] = {
          emitter, emitter.create<arith::IndexCastOp>(emitter.getI64Type(), values.lookup(result))};
}

void EntryBuilder::buildOp(dhk::ArgumentOp op) {
  values.map(op.getResult(),
             emitter.pointerAt(emitter.argument(1), op.getPosition() * kWordsInArray));
}

void EntryBuilder::buildOp(dhk::ExtentOp op) {
  int64_t word = op.getPosition() * kWordsInArray + (op.getStride() ? kStridesWord : kSizesWord);
  bindings.sizes[op] =
      emitter.integerAt(emitter.pointerAt(emitter.argument(1), word), op.getAxis());
}

void EntryBuilder::buildOp(dhk::LiteralOp op) {
  auto elements = cast<DenseElementsAttr>(op.getValue());
  int64_t count = elements.getNumElements();
  elements = elements.reshape(RankedTensorType::get(count, elements.getElementType()));
  elements = elements.bitcast(dhk::elementTypeOf(op));
  if (elements.getElementType().isInteger(1))
    elements =
        elements.mapValues(emitter.getI8Type(), [](const APInt &bit) { return bit.zext(8); });
  auto type = LLVM::LLVMArrayType::get(elements.getElementType(), count);
  Value constant = emitter.create<LLVM::AddressOfOp>(module.constant(elements, type));
  values.map(op.getResult(), bufferOf(constant, count * dhk::bytesOf(dhk::elementTypeOf(op))));
}

void EntryBuilder::buildOp(dhk::AllocOp op) {
  Int count = bindings.sizes.at(op.getCount());
  int64_t elementBytes = dhk::bytesOf(dhk::elementTypeOf(op));
  if (Value capacity = capacities.lookup(op)) {
    // A negative count is left for the allocator to refuse.
    Int held = emitter.integerAt(capacity, 0);
    Value isShort = emitter.compare(arith::CmpIPredicate::uge, count, held + 1);
    when(isShort, [&] {
      release(op, 0);
      storeWord(slots.at(op), 0, allocate(count, elementBytes));
      storeWord(capacity, 0, emitter.valueOf(count));
    });
    // What it gets in a swap need be no longer than this.
    if (llvm::any_of(op->getUsers(), llvm::IsaPred<dhk::SwapOp>))
      storeWord(capacity, 0, emitter.valueOf(count));
    return;
  }
  Value block = allocate(count, elementBytes);
  values.map(op.getResult(), block);
  if (llvm::none_of(op->getUsers(), llvm::IsaPred<dhk::SwapOp>))
    return;
  storeWord(slots[op] = onStack(emitter.pointerType(), 1), 0, block);
}

void EntryBuilder::buildOp(dhk::LocalOp op) {
  Type array = LLVM::LLVMArrayType::get(emitter.storageType(dhk::elementTypeOf(op)), op.getCount());
  values.map(op.getResult(), onStack(array, 1));
  emitter.create<LLVM::StoreOp>(emitter.create<LLVM::ZeroOp>(array), pointerOf(op));
}

void EntryBuilder::release(Value buffer, int64_t least) {
  Value capacity = capacities.at(buffer);
  when(emitter.compare(arith::CmpIPredicate::sge, emitter.integerAt(capacity, 0), least), [&] {
    free(pointerOf(buffer));
    storeWord(capacity, 0, emitter.valueOf(-1));
  });
}

void EntryBuilder::buildOp(dhk::SwapOp op) {
  Value first = pointerOf(op.getLhs());
  storeWord(slots.at(op.getLhs()), 0, pointerOf(op.getRhs()));
  storeWord(slots.at(op.getRhs()), 0, first);
}

void EntryBuilder::buildOp(dhk::FreeOp op) {
  Value buffer = op.getBuffer();
  if (capacities.contains(buffer))
    release(buffer, kLargestKeptBytes / dhk::bytesOf(dhk::elementTypeOf(buffer)));
  else
    free(pointerOf(buffer));
}

void EntryBuilder::buildOp(dhk::PlaceOp op) {
  values.map(op.getResult(),
             emitter.advance(pointerOf(op.getArena()), emitter.getI8Type(), op.getOffset()));
}

void EntryBuilder::buildOp(dhk::ResultOp op) {
  int64_t array = op.getPosition() * kWordsInArray;
  storeWord(emitter.argument(2), array, pointerOf(op.getBuffer()));
  for (auto [axis, size] : llvm::enumerate(bindings.resolve(op.getStaticSizes(), op.getSizes())))
    storeWord(emitter.pointerAt(emitter.argument(2), array + kSizesWord), axis,
              emitter.valueOf(size));
}

void EntryBuilder::buildOp(dhk::LoadOp op) {
  Int offset = bindings.resolve(op.getStaticLayout(), op.getLayout()).front();
  values.map(op.getResult(), read(bufferAt(op.getBuffer(), offset), op.getType()));
}

void EntryBuilder::buildOp(dhk::StoreOp op) {
  Int offset = bindings.resolve(op.getStaticLayout(), op.getLayout()).front();
  emitter.store(bufferAt(op.getBuffer(), offset), values.lookup(op.getValue()));
}

void EntryBuilder::buildOp(dhk::CheckOp op) {
  require(values.lookup(op.getCondition()), [&] {
    std::string line;
    if (auto source = op.getLoc()->findInstanceOf<FileLineColLoc>())
      line = (source.getFilename().getValue() + ":" + Twine(source.getLine())).str();
    Values arguments{call, text(op.getError()), text(op.getMessage()), text(line)};
    for (size_t i = 0; i < std::extent_v<decltype(DhCall::values)>; ++i)
      arguments.push_back(emitter.valueOf(
          i < op.getValues().size() ? bindings.sizes.at(op.getValues()[i]) : Int(0)));
    callRuntime("dhRaise", voidType(), arguments);
    module.runtimeFunction("dhRaise", {}, {}).setPassthroughAttr(emitter.getStrArrayAttr({"cold"}));
  });
}

LaunchCall EntryBuilder::callOf(dhk::LaunchOp op) {
  Values buffers;
  SmallVector<Int> offsets = bindings.resolve(op.getStaticOffsets(), op.getOffsets());
  for (auto [buffer, offset] : llvm::zip_equal(op.getBuffers(), offsets))
    buffers.push_back(bufferAt(buffer, offset));
  SmallVector<Int> sizes;
  for (Value size : op.getSizes())
    sizes.push_back(bindings.sizes.at(size));
  return {buffers, sizes};
}

void EntryBuilder::buildOp(dhk::ReportOp op) {
  Values words;
  for (Value buffer : op.getBuffers())
    words.push_back(pointerOf(buffer));
  for (Value number : op->getOperands().drop_front(words.size()))
    words.push_back(emitter.valueOf(bindings.sizes.at(number)));
  requireSuccess(callRuntime(prefix + "Report", emitter.getI32Type(),
                             {call, text(op.getReport()), inFrame(words),
                              emitter.valueOf(static_cast<int64_t>(op.getBuffers().size())),
                              emitter.valueOf(static_cast<int64_t>(op.getSizes().size()))}));
}

void EntryBuilder::buildOp(dhk::LaunchOp op) {
  LaunchCall arguments = callOf(op);
  launch(op.getKernel(), arguments.buffers, arguments.sizes);
}

MatmulCall EntryBuilder::callOf(dhk::MatmulOp op) {
  auto operand = [&](Value buffer, ArrayRef<int64_t> statics, ValueRange dynamic) {
    SmallVector<Int> layout = bindings.resolve(statics, dynamic);
    return MatmulOperand{bufferAt(buffer, layout.front()), {layout.begin() + 1, layout.end()}};
  };
  MatmulOperand lhs = operand(op.getLhs(), op.getStaticLhsLayout(), op.getLhsLayout());
  MatmulOperand rhs = operand(op.getRhs(), op.getStaticRhsLayout(), op.getRhsLayout());
  auto numbers = [&](ValueRange sizes) {
    return llvm::map_to_vector(sizes, [&](Value size) { return bindings.sizes.at(size); });
  };
  return {dhk::dtypeOf(op.getProduct()),
          bindings.resolve(op.getStaticSizes(), op.getSizes()),
          lhs,
          rhs,
          pointerOf(op.getProduct()),
          dhk::dtypeOf(op.getLhs()),
          numbers(op.getRowFolds()),
          numbers(op.getDepthFolds()),
          op.getPacked()};
}

void EntryBuilder::buildOp(dhk::MatmulOp op) { multiply(callOf(op)); }

Int EntryBuilder::rowLengthOf(dhk::ScratchOp op) {
  return bindings.resolve(op.getStaticCount(), op.getCount()).front();
}

void EntryBuilder::buildOp(dhk::SortOp op) {
  sort({pointerOf(op.getKeys()), pointerOf(op.getOrder()), bindings.sizes.at(op.getRows()),
        bindings.sizes.at(op.getLength()), static_cast<int64_t>(op.getSkipFirst()),
        static_cast<int64_t>(op.getSkipLast())});
}

void EntryBuilder::buildOp(func::ReturnOp) {
  frame.getArraySizeMutable().assign(emitter.valueOf(frameWords));
  emitter.create<LLVM::ReturnOp>(
      emitter.create<LLVM::ConstantOp>(emitter.getI32IntegerAttr(0)).getResult());
}
