#include "Emitter.h"

#include "downhaul/Codegen/KernelOps.h"

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/TypeUtilities.h"

namespace mlir::dh::cpu {

using arith::CmpIPredicate;

template <typename Op, typename Fold>
Int Int::binary(Int lhs, Int rhs, Fold fold) {
  Emitter *emitter = lhs.emitter ? lhs.emitter : rhs.emitter;
  if (!emitter)
    return fold(lhs.constant, rhs.constant);
  Value left = emitter->valueOf(lhs);
  return {*emitter, emitter->create<Op>(left, emitter->valueOf(rhs))};
}

Int operator+(Int lhs, Int rhs) {
  if (lhs.is(0) || rhs.is(0))
    return lhs.is(0) ? rhs : lhs;
  return Int::binary<arith::AddIOp>(lhs, rhs, std::plus());
}

Int operator-(Int lhs, Int rhs) {
  return rhs.is(0) ? lhs : Int::binary<arith::SubIOp>(lhs, rhs, std::minus());
}

Int operator*(Int lhs, Int rhs) {
  if (lhs.is(0) || rhs.is(1))
    return lhs;
  if (rhs.is(0) || lhs.is(1))
    return rhs;
  return Int::binary<arith::MulIOp>(lhs, rhs, std::multiplies());
}

Int operator/(Int lhs, Int rhs) {
  return rhs.is(1) ? lhs : Int::binary<arith::DivUIOp>(lhs, rhs, std::divides());
}

Int operator%(Int lhs, Int rhs) {
  return rhs.is(1) ? 0 : Int::binary<arith::RemUIOp>(lhs, rhs, std::modulus());
}

Int min(Int lhs, Int rhs) {
  return Int::binary<arith::MinSIOp>(lhs, rhs, [](int64_t a, int64_t b) { return std::min(a, b); });
}

Int max(Int lhs, Int rhs) {
  return Int::binary<arith::MaxSIOp>(lhs, rhs, [](int64_t a, int64_t b) { return std::max(a, b); });
}

Emitter::Emitter(LLVM::LLVMFuncOp function)
    : ImplicitLocOpBuilder(function.getLoc(), function.getContext()),
      entry(function.addEntryBlock(*this)) {
  setInsertionPointToEnd(entry);
}

Value Emitter::valueOf(Int number) {
  if (number.value)
    return number.value;
  Value &constant = constants[number.constant];
  if (!constant)
    constant = OpBuilder::atBlockBegin(entry).create<LLVM::ConstantOp>(
        getLoc(), getI64IntegerAttr(number.constant));
  return constant;
}

Value Emitter::compare(CmpIPredicate predicate, Int lhs, Int rhs) {
  Value left = valueOf(lhs);
  return create<arith::CmpIOp>(predicate, left, valueOf(rhs));
}

Int Emitter::select(Value condition, Int onTrue, Int onFalse) {
  Value first = valueOf(onTrue);
  return {*this, create<arith::SelectOp>(condition, first, valueOf(onFalse))};
}

Values Emitter::loop(Int begin, Int end, Int step, ValueRange initial,
                     function_ref<Values(Int, ValueRange)> body) {
  if (!begin.value && !end.value && !step.value && end.constant - begin.constant <= step.constant)
    return end.constant <= begin.constant ? Values(initial) : body(begin, initial);
  Value bounds[] = {valueOf(begin), valueOf(end), valueOf(step)};
  auto op = create<scf::ForOp>(bounds[0], bounds[1], bounds[2], initial,
                               [](OpBuilder &, Location, Value, ValueRange) {});
  InsertionGuard guard(*this);
  setInsertionPointToEnd(op.getBody());
  create<scf::YieldOp>(body({*this, op.getInductionVar()}, op.getRegionIterArgs()));
  return op.getResults();
}

void Emitter::loop(Int begin, Int end, Int step, function_ref<void(Int)> body) {
  loop(begin, end, step, {}, [&](Int position, ValueRange) {
    body(position);
    return Values();
  });
}

Values Emitter::loopWhile(ValueRange initial, function_ref<Value(ValueRange)> test,
                          function_ref<Values(ValueRange)> body) {
  auto op = create<scf::WhileOp>(initial.getTypes(), initial);
  InsertionGuard guard(*this);
  SmallVector<Location> locations(initial.size(), getLoc());
  ValueRange tested = createBlock(&op.getBefore(), {}, initial, locations)->getArguments();
  create<scf::ConditionOp>(test(tested), tested);
  create<scf::YieldOp>(body(createBlock(&op.getAfter(), {}, initial, locations)->getArguments()));
  return op.getResults();
}

void Emitter::stride(Int begin, Int end, function_ref<Int(Int)> body) {
  auto position = [&](ValueRange state) { return Int(*this, state.front()); };
  loopWhile(
      valueOf(begin),
      [&](ValueRange state) { return compare(CmpIPredicate::slt, position(state), end); },
      [&](ValueRange state) { return Values{valueOf(position(state) + body(position(state)))}; });
}

void Emitter::when(Value condition, function_ref<void()> then, function_ref<void()> otherwise) {
  auto op = create<scf::IfOp>(condition, static_cast<bool>(otherwise));
  InsertionGuard guard(*this);
  setInsertionPointToStart(op.thenBlock());
  then();
  if (otherwise) {
    setInsertionPointToStart(op.elseBlock());
    otherwise();
  }
}

Lanes Emitter::firstLanes(int64_t count, Int active) {
  if (!active.value && active.constant >= count)
    return allLanes(count);
  SmallVector<int32_t> positions = llvm::to_vector(llvm::seq<int32_t>(count));
  Value limit = create<arith::TruncIOp>(getI32Type(), valueOf(min(active, count)));
  Value lanes = create<arith::ConstantOp>(getI32VectorAttr(positions));
  return {count, active, create<arith::CmpIOp>(CmpIPredicate::slt, lanes, splat(limit, count))};
}

Value Emitter::splat(Value scalar, int64_t lanes) {
  if (auto constant = scalar.getDefiningOp<arith::ConstantOp>())
    return splat(constant.getValue(), lanes);
  return create<vector::SplatOp>(scalar, VectorType::get(lanes, scalar.getType()));
}

Value Emitter::splat(TypedAttr scalar, int64_t lanes) {
  return create<arith::ConstantOp>(
      DenseElementsAttr::get(VectorType::get(lanes, scalar.getType()), Attribute(scalar)));
}

Value Emitter::narrowTo(Type element, Value integers) {
  if (element.isInteger(64))
    return integers;
  auto vector = dyn_cast<VectorType>(integers.getType());
  return create<arith::TruncIOp>(vector ? Type(vector.clone(element)) : element, integers);
}

Value Emitter::steps(Int step, int64_t lanes) {
  SmallVector<int64_t> multiples;
  for (int64_t lane = 0; lane < lanes; ++lane)
    multiples.push_back(lane * step.getStatic().value_or(1));
  Value known = create<arith::ConstantOp>(getI64VectorAttr(multiples));
  return step.value ? create<arith::MulIOp>(known, splat(step.value, lanes)) : known;
}

Value Emitter::pickLanes(Value vector, int64_t first, int64_t count, int64_t step) {
  SmallVector<int64_t> picked;
  for (int64_t lane = 0; lane < count; ++lane)
    picked.push_back(first + lane * step);
  return create<vector::ShuffleOp>(vector, vector, picked);
}

Value Emitter::interleave(Value even, Value odd) {
  int64_t count = cast<VectorType>(even.getType()).getDimSize(0);
  SmallVector<int64_t> picked;
  for (int64_t lane = 0; lane < count; ++lane)
    picked.append({lane, count + lane});
  return create<vector::ShuffleOp>(even, odd, picked);
}

Type Emitter::storageType(Type type) {
  if (!getElementTypeOrSelf(type).isInteger(1))
    return type;
  auto vector = dyn_cast<VectorType>(type);
  return vector ? Type(vector.clone(getI8Type())) : getI8Type();
}

Value Emitter::fromStorage(Value stored, Type element) {
  if (!element.isInteger(1))
    return stored;
  return create<arith::CmpIOp>(CmpIPredicate::ne, stored,
                               create<arith::ConstantOp>(getZeroAttr(stored.getType())));
}

Value Emitter::toStorage(Value value) {
  Type type = storageType(value.getType());
  return type == value.getType() ? value : create<arith::ExtUIOp>(type, value);
}

Value Emitter::advance(Value pointer, Type element, Int offset) {
  if (offset.is(0))
    return pointer;
  return create<LLVM::GEPOp>(pointerType(), storageType(element), pointer,
                             ValueRange{valueOf(offset)});
}

Value Emitter::addresses(Value pointer, Type element, Value offsets) {
  Type type =
      LLVM::getFixedVectorType(pointerType(), cast<VectorType>(offsets.getType()).getDimSize(0));
  return create<LLVM::GEPOp>(type, storageType(element), pointer, ValueRange{offsets});
}

Value Emitter::load(Value pointer, Type element) {
  return fromStorage(create<LLVM::LoadOp>(storageType(element), pointer), element);
}

void Emitter::store(Value pointer, Value scalar) {
  create<LLVM::StoreOp>(toStorage(scalar), pointer);
}

Value Emitter::load(Value pointer, Type element, Int stride, const Lanes &lanes) {
  int64_t count = lanes.count;
  auto type = VectorType::get(count, storageType(element));
  unsigned alignment = dhk::bytesOf(element);
  auto zeros = [&]() -> Value { return create<arith::ConstantOp>(getZeroAttr(type)); };
  auto loadRun = [&](Int first, int64_t length) -> Value {
    return create<LLVM::LoadOp>(VectorType::get(length, type.getElementType()),
                                advance(pointer, element, first), alignment);
  };

  if (lanes.mask && !stride.is(1))
    return gather(pointer, element, steps(stride, count), lanes);
  Value stored;
  if (lanes.mask) {
    stored = create<LLVM::MaskedLoadOp>(type, pointer, lanes.mask, zeros(), alignment);
  } else if (stride.is(1)) {
    stored = loadRun(0, count);
  } else if (!stride.value && std::abs(stride.constant) <= kLongestShuffledStride) {
    int64_t reach = (count - 1) * stride.constant;
    int64_t lowest = std::min<int64_t>(reach, 0);
    stored = pickLanes(loadRun(lowest, std::abs(reach) + 1), -lowest, count, stride.constant);
  } else {
    stored = zeros();
    for (int64_t lane = 0; lane < count; ++lane) {
      Value scalar =
          create<LLVM::LoadOp>(type.getElementType(), advance(pointer, element, stride * lane));
      stored = create<vector::InsertOp>(scalar, stored, lane);
    }
  }
  return fromStorage(stored, element);
}

void Emitter::store(Value pointer, Value vector, Int stride, const Lanes &lanes) {
  Type element = getElementTypeOrSelf(vector);
  unsigned alignment = dhk::bytesOf(element);
  Value stored = toStorage(vector);
  auto storeWhole = [&] { create<LLVM::StoreOp>(stored, pointer, alignment); };
  auto storeMasked = [&] { create<LLVM::MaskedStoreOp>(stored, pointer, lanes.mask, alignment); };

  if (stride.is(1) && !lanes.mask)
    return storeWhole();
  // A masked store is many times slower than a plain one on some processors.
  if (stride.is(1) && lanes.active.value)
    return when(compare(CmpIPredicate::sge, lanes.active, lanes.count), storeWhole, storeMasked);
  if (stride.is(1))
    return storeMasked();
  if (lanes.active.value) {
    create<LLVM::masked_scatter>(stored, addresses(pointer, element, steps(stride, lanes.count)),
                                 lanes.mask, alignment);
    return;
  }
  for (int64_t lane = 0; lane < lanes.active.constant; ++lane) {
    Value scalar = create<vector::ExtractOp>(stored, lane);
    create<LLVM::StoreOp>(scalar, advance(pointer, element, stride * lane));
  }
}

Value Emitter::gather(Value pointer, Type element, Value offsets, const Lanes &lanes) {
  auto type = VectorType::get(lanes.count, storageType(element));
  Value mask = lanes.mask ? lanes.mask : splat(cast<TypedAttr>(getBoolAttr(true)), lanes.count);
  Value zeros = create<arith::ConstantOp>(getZeroAttr(type));
  return fromStorage(create<LLVM::masked_gather>(type, addresses(pointer, element, offsets), mask,
                                                 zeros, dhk::bytesOf(element)),
                     element);
}

void Emitter::prefetch(Value pointer, int64_t bytes) {
  for (int64_t offset = 0; offset < bytes; offset += dhk::kAlignment)
    create<LLVM::Prefetch>(advance(pointer, getI8Type(), offset), /*rw=*/0, /*hint=*/3,
                           /*cache=*/1);
}

Value Emitter::pointerAt(Value block, Int position) {
  return load(advance(block, getI64Type(), position), pointerType());
}

Int Emitter::integerAt(Value block, Int position) {
  return {*this, load(advance(block, getI64Type(), position), getI64Type())};
}

LLVM::LLVMFuncOp createKernelFunction(OpBuilder &builder, Location loc, StringRef name) {
  Type pointer = LLVM::LLVMPointerType::get(builder.getContext());
  Type i64 = builder.getI64Type();
  auto type = LLVM::LLVMFunctionType::get(LLVM::LLVMVoidType::get(builder.getContext()),
                                          {pointer, i64, i64, pointer});
  auto function = builder.create<LLVM::LLVMFuncOp>(loc, name, type);
  function.setVisibility_(LLVM::Visibility::Hidden);
  return function;
}

} // namespace mlir::dh::cpu
