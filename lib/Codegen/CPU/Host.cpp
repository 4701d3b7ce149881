#include "Host.h"
#include "Kernel.h"

#include "downhaul/Runtime/Runtime.h"

#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::dh::cpu;

void CompiledModule::addKernel(dhk::KernelOp kernel) {
  const KernelPlan &plan = plans[kernel.getSymName()] = planKernel(kernel, machine);
  OpBuilder builder = atEnd();
  buildKernel(plan, createKernelFunction(builder, kernel.getLoc(), kernel.getSymName()));
}

std::string CompiledModule::matmulFor(Type element) {
  std::string name = ("dh.matmul.f" + Twine(element.getIntOrFloatBitWidth())).str();
  LLVM::LLVMFuncOp &function = functions[name];
  if (!function) {
    OpBuilder builder = atEnd();
    function = createKernelFunction(builder, builder.getUnknownLoc(), name);
    buildMatmul(element, machine, function);
  }
  return name;
}

LLVM::LLVMFuncOp CompiledModule::runtimeFunction(StringRef name, Type result,
                                                 TypeRange parameters) {
  LLVM::LLVMFuncOp &function = functions[name];
  if (!function)
    function = atEnd().create<LLVM::LLVMFuncOp>(
        ops->getLoc(), name, LLVM::LLVMFunctionType::get(result, llvm::to_vector(parameters)));
  return function;
}

LLVM::GlobalOp CompiledModule::constant(Attribute contents, Type type) {
  LLVM::GlobalOp &global = constants[contents];
  if (!global)
    global = atEnd().create<LLVM::GlobalOp>(
        ops->getLoc(), type, /*isConstant=*/true, LLVM::Linkage::Private,
        ("dh.constant" + Twine(constants.size())).str(), contents, /*alignment=*/8);
  return global;
}

namespace {

constexpr int64_t kWordsInArray = sizeof(DhArray) / 8;
constexpr int64_t kSizesWord = offsetof(DhArray, sizes) / 8;
constexpr int64_t kStridesWord = offsetof(DhArray, strides) / 8;

class EntryBuilder {
public:
  EntryBuilder(LLVM::LLVMFuncOp function, CompiledModule &module)
      : emitter(function), module(module), call(emitter.argument(0)) {
    frame = emitter.create<LLVM::AllocaOp>(emitter.pointerType(), emitter.getI64Type(),
                                           emitter.valueOf(1));
    OpBuilder::InsertionGuard guard(emitter);
    unwind = emitter.createBlock(&function.getBody(), function.getBody().end());
    emitter.create<LLVM::ReturnOp>(callRuntime("dhUnwind", emitter.getI32Type(), call));
  }

  LogicalResult build(Block &block) {
    for (Operation &op : block)
      if (!isa<scf::YieldOp, scf::ConditionOp>(op) && failed(build(&op)))
        return failure();
    return success();
  }

private:
  LogicalResult build(Operation *op) {
    emitter.setLoc(op->getLoc());
    if (isa_and_nonnull<arith::ArithDialect>(op->getDialect())) {
      buildArithmetic(op);
      return success();
    }
    return TypeSwitch<Operation *, LogicalResult>(op)
        .Case<dhk::ArgumentOp, dhk::ExtentOp, dhk::LiteralOp, dhk::AllocOp, dhk::FreeOp,
              dhk::PlaceOp, dhk::ResultOp, dhk::LoadOp, dhk::CheckOp, dhk::LaunchOp, dhk::MatmulOp,
              dhk::SortOp, dhk::SwapOp, func::ReturnOp>([&](auto op) {
          buildOp(op);
          return success();
        })
        .Case<scf::ForOp, scf::WhileOp, scf::IfOp>([&](auto op) { return buildControl(op); })
        .Default([](Operation *op) { return op->emitOpError("is not host code"); });
  }

  /// A block in which building does not go on yet.
  Block *addBlock(size_t integers = 0) {
    OpBuilder::InsertionGuard guard(emitter);
    return emitter.createBlock(unwind, SmallVector<Type>(integers, emitter.getI64Type()),
                               SmallVector<Location>(integers, emitter.getLoc()));
  }

  /// Goes on in a block that runs if `condition` holds, and gives the block that runs otherwise.
  Block *branchOn(Value condition) {
    Block *taken = addBlock();
    Block *other = addBlock();
    emitter.create<cf::CondBranchOp>(condition, taken, other);
    emitter.setInsertionPointToEnd(taken);
    return other;
  }

  void jump(Block *target, ValueRange operands, Block *next) {
    emitter.create<cf::BranchOp>(target, operands);
    emitter.setInsertionPointToEnd(next);
  }

  LogicalResult buildControl(scf::ForOp op) {
    if (op.getNumResults() != 0 || !op.getInductionVar().getType().isIndex())
      return op.emitOpError("is not host code");
    Block *header = addBlock(1);
    jump(header, emitter.valueOf(bindings.sizes.at(op.getLowerBound())), header);
    Int trip(emitter, header->getArgument(0));
    bindings.sizes[op.getInductionVar()] = trip;
    Block *exit = branchOn(
        emitter.compare(arith::CmpIPredicate::slt, trip, bindings.sizes.at(op.getUpperBound())));
    if (failed(build(*op.getBody())))
      return failure();
    jump(header, emitter.valueOf(trip + bindings.sizes.at(op.getStep())), exit);
    return success();
  }

  LogicalResult buildControl(scf::WhileOp op) {
    if (op.getNumResults() != 0 || op.getNumOperands() != 0)
      return op.emitOpError("is not host code");
    Block *header = addBlock();
    jump(header, {}, header);
    if (failed(build(*op.getBeforeBody())))
      return failure();
    Block *exit = branchOn(values.lookup(op.getConditionOp().getCondition()));
    if (failed(build(*op.getAfterBody())))
      return failure();
    jump(header, {}, exit);
    return success();
  }

  LogicalResult buildControl(scf::IfOp op) {
    if (op.getElseRegion().empty() ||
        !llvm::all_of(op.getResultTypes(), [](Type type) { return type.isIndex(); }))
      return op.emitOpError("is not host code");
    Block *other = branchOn(values.lookup(op.getCondition()));
    Block *after = addBlock(op.getNumResults());
    for (auto [block, next] : {std::pair(op.thenBlock(), other), {op.elseBlock(), after}}) {
      if (failed(build(*block)))
        return failure();
      Values sizes;
      for (Value size : block->getTerminator()->getOperands())
        sizes.push_back(emitter.valueOf(bindings.sizes.at(size)));
      jump(after, sizes, next);
    }
    for (auto [result, size] : llvm::zip_equal(op.getResults(), after->getArguments()))
      bindings.sizes[result] = {emitter, size};
    return success();
  }

  Value pointerOf(Value buffer) {
    Value slot = slots.lookup(buffer);
    return slot ? emitter.pointerAt(slot, 0) : values.lookup(buffer);
  }

  Type voidType() { return LLVM::LLVMVoidType::get(emitter.getContext()); }

  Value callRuntime(StringRef name, Type result, ValueRange arguments) {
    return emitter
        .create<LLVM::CallOp>(module.runtimeFunction(name, result, arguments.getTypes()), arguments)
        .getResult();
  }

  Value text(StringRef contents) {
    auto type = LLVM::LLVMArrayType::get(emitter.getI8Type(), contents.size() + 1);
    return emitter.create<LLVM::AddressOfOp>(
        module.constant(emitter.getStringAttr(contents.str() + '\0'), type));
  }

  /// Goes on only if `condition` holds, and otherwise runs `report` and unwinds.
  void require(Value condition, function_ref<void()> report = [] {}) {
    Block *test = emitter.getBlock();
    Block *failure = emitter.createBlock(unwind);
    report();
    emitter.create<cf::BranchOp>(unwind);
    Block *next = emitter.createBlock(unwind);
    OpBuilder::atBlockEnd(test).create<cf::CondBranchOp>(emitter.getLoc(), condition, next,
                                                         failure);
  }

  Value bufferAt(Value buffer, Int offset) {
    return emitter.advance(pointerOf(buffer), dhk::elementTypeOf(buffer), offset);
  }

  void storeWord(Value block, int64_t position, Value word) {
    emitter.store(emitter.advance(block, emitter.getI64Type(), position), word);
  }

  void buildArithmetic(Operation *op) {
    if (auto constant = dyn_cast<arith::ConstantIndexOp>(op)) {
      bindings.sizes[constant] = constant.value();
      return;
    }
    for (Value operand : op->getOperands())
      if (operand.getType().isIndex())
        values.map(operand, emitter.create<arith::IndexCastOp>(
                                operand.getType(), emitter.valueOf(bindings.sizes.at(operand))));
    emitter.clone(*op, values);
    for (Value result : op->getResults())
      if (result.getType().isIndex())
        bindings.sizes[result] = {emitter, emitter.create<arith::IndexCastOp>(
                                               emitter.getI64Type(), values.lookup(result))};
  }

  void buildOp(dhk::ArgumentOp op) {
    values.map(op.getResult(),
               emitter.pointerAt(emitter.argument(1), op.getPosition() * kWordsInArray));
  }

  void buildOp(dhk::ExtentOp op) {
    int64_t word = op.getPosition() * kWordsInArray + (op.getStride() ? kStridesWord : kSizesWord);
    bindings.sizes[op] =
        emitter.integerAt(emitter.pointerAt(emitter.argument(1), word), op.getAxis());
  }

  void buildOp(dhk::LiteralOp op) {
    auto elements = cast<DenseElementsAttr>(op.getValue());
    int64_t count = elements.getNumElements();
    elements = elements.reshape(RankedTensorType::get(count, elements.getElementType()));
    elements = elements.bitcast(dhk::elementTypeOf(op));
    if (elements.getElementType().isInteger(1))
      elements =
          elements.mapValues(emitter.getI8Type(), [](const APInt &bit) { return bit.zext(8); });
    auto type = LLVM::LLVMArrayType::get(elements.getElementType(), count);
    values.map(op.getResult(),
               emitter.create<LLVM::AddressOfOp>(module.constant(elements, type)).getRes());
  }

  void buildOp(dhk::AllocOp op) {
    Value block = callRuntime("dhAllocate", emitter.pointerType(),
                              {call, emitter.valueOf(bindings.sizes.at(op.getCount())),
                               emitter.valueOf(dhk::bytesOf(dhk::elementTypeOf(op)))});
    Value null = emitter.create<LLVM::ZeroOp>(emitter.pointerType());
    require(emitter.create<LLVM::ICmpOp>(LLVM::ICmpPredicate::ne, block, null));
    values.map(op.getResult(), block);
    if (llvm::none_of(op->getUsers(), llvm::IsaPred<dhk::SwapOp>))
      return;
    Value slot = OpBuilder(frame).clone(*frame)->getResult(0);
    storeWord(slots[op] = slot, 0, block);
  }

  void buildOp(dhk::SwapOp op) {
    Value first = pointerOf(op.getLhs());
    storeWord(slots.at(op.getLhs()), 0, pointerOf(op.getRhs()));
    storeWord(slots.at(op.getRhs()), 0, first);
  }

  void buildOp(dhk::FreeOp op) {
    callRuntime("dhFree", voidType(), {call, pointerOf(op.getBuffer())});
  }

  void buildOp(dhk::PlaceOp op) {
    values.map(op.getResult(),
               emitter.advance(pointerOf(op.getArena()), emitter.getI8Type(), op.getOffset()));
  }

  void buildOp(dhk::ResultOp op) {
    int64_t array = op.getPosition() * kWordsInArray;
    storeWord(emitter.argument(2), array, pointerOf(op.getBuffer()));
    for (auto [axis, size] : llvm::enumerate(bindings.resolve(op.getStaticSizes(), op.getSizes())))
      storeWord(emitter.pointerAt(emitter.argument(2), array + kSizesWord), axis,
                emitter.valueOf(size));
  }

  void buildOp(dhk::LoadOp op) {
    Int offset = bindings.resolve(op.getStaticLayout(), op.getLayout()).front();
    values.map(op.getResult(), emitter.load(bufferAt(op.getBuffer(), offset), op.getType()));
  }

  void buildOp(dhk::CheckOp op) {
    require(values.lookup(op.getCondition()), [&] {
      std::string line;
      if (auto source = op.getLoc()->findInstanceOf<FileLineColLoc>())
        line = (source.getFilename().getValue() + ":" + Twine(source.getLine())).str();
      Values arguments{call, text(op.getError()), text(op.getMessage()), text(line)};
      for (size_t i = 0; i < std::extent_v<decltype(DhCall::values)>; ++i)
        arguments.push_back(emitter.valueOf(
            i < op.getValues().size() ? bindings.sizes.at(op.getValues()[i]) : Int(0)));
      callRuntime("dhRaise", voidType(), arguments);
    });
  }

  void buildOp(dhk::LaunchOp op) {
    Values buffers;
    SmallVector<Int> offsets = bindings.resolve(op.getStaticOffsets(), op.getOffsets());
    for (auto [buffer, offset] : llvm::zip_equal(op.getBuffers(), offsets))
      buffers.push_back(bufferAt(buffer, offset));
    SmallVector<Int> sizes;
    for (Value size : op.getSizes())
      sizes.push_back(bindings.sizes.at(size));
    run(op.getKernel(),
        prepareKernelLaunch(emitter, module.planOf(op.getKernel()), buffers, sizes));
  }

  void buildOp(dhk::MatmulOp op) {
    auto operand = [&](Value buffer, ArrayRef<int64_t> statics, ValueRange dynamic) {
      SmallVector<Int> layout = bindings.resolve(statics, dynamic);
      return MatmulOperand{bufferAt(buffer, layout.front()), {layout.begin() + 1, layout.end()}};
    };
    MatmulOperand lhs = operand(op.getLhs(), op.getStaticLhsLayout(), op.getLhsLayout());
    MatmulOperand rhs = operand(op.getRhs(), op.getStaticRhsLayout(), op.getRhsLayout());
    Type element = dhk::elementTypeOf(op.getProduct());
    Int threads(emitter, callRuntime("dhThreadCount", emitter.getI64Type(), {}));
    run(module.matmulFor(element),
        prepareMatmulLaunch(emitter, element, module.machine,
                            bindings.resolve(op.getStaticSizes(), op.getSizes()), lhs, rhs,
                            pointerOf(op.getProduct()), threads));
  }

  void buildOp(dhk::SortOp op) {
    constexpr int64_t cyclesPerKey = 20;
    Type pointer = emitter.pointerType();
    Type i64 = emitter.getI64Type();
    Int rows = bindings.sizes.at(op.getRows());
    Int length = bindings.sizes.at(op.getLength());
    run(module.runtimeFunction("dhSortRows", voidType(), {pointer, i64, i64, pointer}).getName(),
        {{pointerOf(op.getKeys()), pointerOf(op.getOrder()), emitter.valueOf(length)},
         rows,
         rows * length * cyclesPerKey,
         length * kDhSortScratchBytes});
  }

  void buildOp(func::ReturnOp) {
    frame.getArraySizeMutable().assign(emitter.valueOf(frameWords));
    emitter.create<LLVM::ReturnOp>(
        emitter.create<LLVM::ConstantOp>(emitter.getI32IntegerAttr(0)).getResult());
  }

  void run(StringRef kernel, const Launch &launch) {
    frameWords = std::max<int64_t>(frameWords, launch.words.size());
    for (auto [position, word] : llvm::enumerate(launch.words))
      storeWord(frame, position, word);
    Value address = emitter.create<LLVM::AddressOfOp>(emitter.pointerType(), kernel);
    Value status =
        callRuntime("dhParallelFor", emitter.getI32Type(),
                    {call, address, frame, emitter.valueOf(launch.tasks),
                     emitter.valueOf(launch.work), emitter.valueOf(launch.scratchBytes)});
    // Only the allocation of scratch can fail.
    if (!launch.scratchBytes.is(0))
      require(emitter.create<arith::CmpIOp>(arith::CmpIPredicate::eq, status,
                                            emitter.create<arith::ConstantIntOp>(0, 32)));
  }

  Emitter emitter;
  CompiledModule &module;
  Value call;
  /// The words that each launch in turn passes to its kernel.
  LLVM::AllocaOp frame;
  int64_t frameWords = 1;
  Block *unwind;
  Bindings bindings;
  IRMapping values;
  /// Where the pointer of each buffer that is swapped is kept.
  DenseMap<Value, Value> slots;
};

} // namespace

LogicalResult dh::cpu::buildEntry(func::FuncOp hostCode, CompiledModule &module) {
  if (!llvm::hasSingleElement(hostCode.getBody()) || hostCode.getNumArguments() != 0)
    return hostCode.emitOpError("is not host code: run --dh-fuse first");
  OpBuilder builder = module.atEnd();
  Type pointer = LLVM::LLVMPointerType::get(builder.getContext());
  auto function = builder.create<LLVM::LLVMFuncOp>(
      hostCode.getLoc(), hostCode.getSymName(),
      LLVM::LLVMFunctionType::get(builder.getI32Type(), {pointer, pointer, pointer}));
  // Host code is long and runs once for each call, so it is not worth LLVM's time.
  function.setOptimizeNone(true);
  function.setNoInline(true);

  return EntryBuilder(function, module).build(hostCode.front());
}
