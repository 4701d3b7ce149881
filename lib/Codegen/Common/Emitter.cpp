#include "Emitter.h"

#include "downhaul/Codegen/KernelOps.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

#include <numeric>

namespace mlir::dh {

using arith::CmpIPredicate;

template <typename Op, typename Fold>
Int Int::binary(Int lhs, Int rhs, Fold fold) {
  Emitter *emitter = lhs.emitter ? lhs.emitter : rhs.emitter;
  if (!emitter)
    return static_cast<int64_t>(fold(lhs.constant, rhs.constant));
  Value left = emitter->valueOf(lhs);
  return {*emitter, emitter->create<Op>(left, emitter->valueOf(rhs))};
}

// Constants wrap, as the ops do.
Int operator+(Int lhs, Int rhs) {
  if (lhs.is(0) || rhs.is(0))
    return lhs.is(0) ? rhs : lhs;
  return Int::binary<arith::AddIOp>(lhs, rhs, std::plus<uint64_t>());
}

Int operator-(Int lhs, Int rhs) {
  return rhs.is(0) ? lhs : Int::binary<arith::SubIOp>(lhs, rhs, std::minus<uint64_t>());
}

Int operator*(Int lhs, Int rhs) {
  if (lhs.is(0) || rhs.is(1))
    return lhs;
  if (rhs.is(0) || lhs.is(1))
    return rhs;
  return Int::binary<arith::MulIOp>(lhs, rhs, std::multiplies<uint64_t>());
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

Int productOf(ArrayRef<Int> numbers) {
  return std::accumulate(numbers.begin(), numbers.end(), Int(1), std::multiplies());
}

SmallVector<Int> SizeBindings::resolve(ArrayRef<int64_t> statics, ValueRange dynamic) const {
  SmallVector<Int> numbers;
  auto next = dynamic.begin();
  for (int64_t number : statics)
    numbers.push_back(ShapedType::isDynamic(number) ? sizes.at(*next++) : number);
  return numbers;
}

Emitter::Emitter(Location loc, Block *entry)
    : ImplicitLocOpBuilder(loc, entry, entry->end()), entry(entry) {}

static Block *addEntryBlock(LLVM::LLVMFuncOp function) {
  OpBuilder builder(function.getContext());
  return function.addEntryBlock(builder);
}

Emitter::Emitter(LLVM::LLVMFuncOp function) : Emitter(function.getLoc(), addEntryBlock(function)) {}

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

Value Emitter::narrowTo(Type element, Value integers) {
  if (element.isInteger(64))
    return integers;
  auto vector = dyn_cast<VectorType>(integers.getType());
  return create<arith::TruncIOp>(vector ? Type(vector.clone(element)) : element, integers);
}

/// Square and multiply, over every bit of the exponent.
static Value buildIntegerPower(Emitter &emitter, Value base, Value exponent) {
  Type element = getElementTypeOrSelf(base);
  Value one = emitter.create<arith::ConstantOp>(emitter.getOneAttr(base.getType()));
  auto step = [&](Int, ValueRange state) -> Values {
    Value bit = emitter.create<arith::AndIOp>(state[2], one);
    Value isSet = emitter.create<arith::CmpIOp>(arith::CmpIPredicate::eq, bit, one);
    Value factor = emitter.create<arith::SelectOp>(isSet, state[1], one);
    return {emitter.create<arith::MulIOp>(state[0], factor),
            emitter.create<arith::MulIOp>(state[1], state[1]),
            emitter.create<arith::ShRUIOp>(state[2], one)};
  };
  return emitter.loop(0, element.getIntOrFloatBitWidth(), 1, {one, base, exponent}, step).front();
}

/// Euclid's algorithm, until every lane has finished.
static Value buildGcd(Emitter &emitter, ValueRange operands) {
  Type type = operands.front().getType();
  Value zero = emitter.create<arith::ConstantOp>(emitter.getZeroAttr(type));
  auto isOpen = [&](ValueRange pair) -> Value {
    return emitter.create<arith::CmpIOp>(arith::CmpIPredicate::ne, pair[1], zero);
  };
  auto test = [&](ValueRange pair) -> Value {
    if (!isa<VectorType>(type))
      return isOpen(pair);
    return emitter.create<vector::ReductionOp>(vector::CombiningKind::OR, isOpen(pair));
  };
  Value one = emitter.create<arith::ConstantOp>(emitter.getOneAttr(type));
  auto step = [&](ValueRange pair) -> Values {
    Value open = isOpen(pair);
    Value divisor = emitter.create<arith::SelectOp>(open, pair[1], one);
    return {emitter.create<arith::SelectOp>(open, pair[1], pair[0]),
            emitter.create<arith::RemUIOp>(pair[0], divisor)};
  };
  return emitter.loopWhile(operands, test, step).front();
}

Value Emitter::rebuild(Operation &op, ValueRange operands, Type type) {
  if (isa<math::IPowIOp>(op))
    return buildIntegerPower(*this, operands[0], operands[1]);
  if (isa<dhk::GcdOp>(op))
    return buildGcd(*this, operands);
  Operation *copy = clone(op);
  copy->setOperands(operands);
  copy->getResult(0).setType(type);
  return copy->getResult(0);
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
  return create<LLVM::GEPOp>(pointer.getType(), storageType(element), pointer,
                             ValueRange{valueOf(offset)});
}

Value Emitter::load(Value pointer, Type element) {
  return fromStorage(create<LLVM::LoadOp>(storageType(element), pointer), element);
}

void Emitter::store(Value pointer, Value scalar) {
  create<LLVM::StoreOp>(toStorage(scalar), pointer);
}

Value Emitter::pointerAt(Value block, Int position) {
  return load(advance(block, getI64Type(), position), pointerType());
}

Int Emitter::integerAt(Value block, Int position) {
  return {*this, load(advance(block, getI64Type(), position), getI64Type())};
}

} // namespace mlir::dh
