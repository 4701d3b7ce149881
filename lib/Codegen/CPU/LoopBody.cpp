#include "LoopBody.h"
#include "../Common/ScalarFunctions.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::dh::cpu;

/// Square and multiply, over every bit of the exponent.
static Value buildIntegerPower(Emitter &emitter, Value base, Value exponent) {
  Type element = getElementTypeOrSelf(base);
  Value one = emitter.create<arith::ConstantOp>(IntegerAttr::get(element, 1));
  if (auto vector = dyn_cast<VectorType>(base.getType()))
    one = emitter.splat(one, vector.getDimSize(0));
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

/// Whether a load reads new memory at each position.
static bool isStreamed(dhk::LoadOp load) {
  return isa<BlockArgument>(load.getBuffer()) &&
         !llvm::is_contained(load.getStaticLayout().drop_front(), 0);
}

SmallVector<Int> Bindings::resolve(ArrayRef<int64_t> statics, ValueRange dynamic) const {
  SmallVector<Int> numbers;
  auto next = dynamic.begin();
  for (int64_t number : statics)
    numbers.push_back(ShapedType::isDynamic(number) ? sizes.at(*next++) : number);
  return numbers;
}

LoopBody::LoopBody(Emitter &emitter, const Bindings &bindings, LoopPlan plan)
    : position(plan.rank()), emitter(emitter), bindings(bindings), plan(plan) {
  if (plan.axis)
    varying = findVaryingOps(plan.loop, *plan.axis);
  for (int64_t number = 0; number < plan.streams; ++number)
    for (auto store : plan.loop.getOps<dhk::StoreOp>())
      if (store.getCombiner())
        reductions.push_back(store);
}

void LoopBody::enterStream(int64_t number) {
  stream = number;
  if (plan.streams > 1)
    position[bindings.shared - 1] = streamRows[number];
}

template <typename Op>
std::pair<Int, Int> LoopBody::locate(Op op, Int rowStride) {
  SmallVector<Int> layout = bindings.resolve(op.getStaticLayout(), op.getLayout());
  MutableArrayRef<Int> strides = MutableArrayRef(layout).drop_front();
  if (!rowStride.is(0))
    strides[bindings.shared - 1] = rowStride;
  Int element = 0;
  for (auto [coordinate, stride] : llvm::zip_equal(position, strides))
    element = element + coordinate * stride;
  return {element + layout.front(), plan.axis ? strides[*plan.axis] : 0};
}

template <typename Op>
std::pair<Value, Int> LoopBody::address(Op op) {
  const Bindings::Buffer &buffer = bindings.buffers.at(op.getBuffer());
  auto [element, stride] = locate(op, buffer.rowStride);
  if (Value indirect = op.getIndirect(); indirect && !varying.contains(indirect.getDefiningOp()))
    element = element + Int(emitter, scalarOf(indirect));
  return {emitter.advance(buffer.pointer, dhk::elementTypeOf(op.getBuffer()), element), stride};
}

std::pair<Value, Int> LoopBody::targetOf(size_t reduction) {
  enterStream(reduction * plan.streams / reductions.size());
  return address(reductions[reduction]);
}

Value LoopBody::buildArithmetic(Operation &op, ValueRange operands, Type type) {
  if (isa<math::IPowIOp>(op))
    return buildIntegerPower(emitter, operands[0], operands[1]);
  if (isa<dhk::GcdOp>(op))
    return buildGcd(emitter, operands);
  Operation *copy = emitter.clone(op);
  copy->setOperands(operands);
  copy->getResult(0).setType(type);
  return copy->getResult(0);
}

void LoopBody::buildUniform() {
  for (int64_t number = 0; number < plan.streams; ++number) {
    enterStream(number);
    buildStreamUniform();
  }
}

void LoopBody::buildStreamUniform() {
  for (Operation &op : *plan.loop.getBody()) {
    if (varying.contains(&op))
      continue;
    if (auto store = dyn_cast<dhk::StoreOp>(op)) {
      if (!store.getCombiner())
        emitter.store(address(store).first, scalarOf(store.getValue()));
    } else if (auto load = dyn_cast<dhk::LoadOp>(op)) {
      scalarOf(load) = emitter.load(address(load).first, load.getType());
    } else if (auto index = dyn_cast<dhk::IndexOp>(op)) {
      scalarOf(index) = emitter.narrowTo(index.getType(), emitter.valueOf(locate(index).first));
    } else {
      Values operands;
      for (Value operand : op.getOperands())
        operands.push_back(scalarOf(operand));
      scalarOf(op.getResult(0)) = buildArithmetic(op, operands, op.getResult(0).getType());
    }
  }
}

Value LoopBody::vectorOf(Value scalar, int64_t lanes) {
  Value &vector = vectors[scalar];
  if (!vector)
    vector = emitter.splat(scalarOf(scalar), lanes);
  return vector;
}

Value LoopBody::accumulate(dhk::StoreOp reduction, Value accumulator, const Lanes &lanes) {
  Value term = reduction.getValue();
  Value combined;
  auto product = term.getDefiningOp<arith::MulFOp>();
  if (product && term.hasOneUse() && reduction.getCombiner() == Combiner::add) {
    Value lhs = vectorOf(product.getLhs(), lanes.count);
    combined =
        emitter.create<math::FmaOp>(lhs, vectorOf(product.getRhs(), lanes.count), accumulator);
  } else {
    combined = emitCombiner(emitter, *reduction.getCombiner(), dhk::dtypeOf(reduction.getBuffer()),
                            vectorOf(term, lanes.count), accumulator);
  }
  return lanes.mask ? emitter.create<arith::SelectOp>(lanes.mask, combined, accumulator) : combined;
}

/// If `store` writes every other element along `axis`, the store that writes those between. Null
/// unless nothing else in the loop touches the buffer.
static dhk::StoreOp findTwin(dhk::StoreOp store, unsigned axis) {
  ArrayRef<int64_t> own = store.getStaticLayout();
  if (own[axis + 1] != 2)
    return {};
  dhk::StoreOp twin;
  for (Operation *user : store.getBuffer().getUsers()) {
    if (user == store || user->getBlock() != store->getBlock())
      continue;
    if (twin || !isa<dhk::StoreOp>(user))
      return {};
    twin = cast<dhk::StoreOp>(user);
  }
  auto isPlain = [](dhk::StoreOp op) {
    return !op.getCombiner() && !op.getIndirect() &&
           !ShapedType::isDynamic(op.getStaticLayout().front());
  };
  if (!twin || !isPlain(store) || !isPlain(twin))
    return {};
  ArrayRef<int64_t> other = twin.getStaticLayout();
  bool isBeside = std::abs(own.front() - other.front()) == 1 &&
                  own.drop_front() == other.drop_front() &&
                  llvm::equal(store.getLayout(), twin.getLayout());
  return isBeside ? twin : dhk::StoreOp();
}

void LoopBody::storeVector(dhk::StoreOp store, const Lanes &lanes) {
  dhk::StoreOp twin = lanes.mask ? dhk::StoreOp() : findTwin(store, *plan.axis);
  if (!twin) {
    auto [pointer, stride] = address(store);
    return emitter.store(pointer, vectorOf(store.getValue(), lanes.count), stride, lanes);
  }
  // The later of the two writes both, interleaved.
  if (store->isBeforeInBlock(twin))
    return;
  if (twin.getStaticLayout().front() < store.getStaticLayout().front())
    std::swap(store, twin);
  Value even = vectorOf(store.getValue(), lanes.count);
  Value both = emitter.interleave(even, vectorOf(twin.getValue(), lanes.count));
  emitter.store(address(store).first, both, 1, emitter.allLanes(2 * lanes.count));
}

Values LoopBody::buildVarying(const Lanes &lanes, ValueRange accumulators) {
  Values combined;
  for (int64_t number = 0; number < plan.streams; ++number) {
    enterStream(number);
    buildStreamVarying(lanes, accumulators, combined);
  }
  return combined;
}

void LoopBody::buildStreamVarying(const Lanes &lanes, ValueRange accumulators, Values &combined) {
  vectors.clear();
  for (Operation &op : *plan.loop.getBody()) {
    if (!varying.contains(&op))
      continue;
    if (auto store = dyn_cast<dhk::StoreOp>(op)) {
      if (store.getCombiner()) {
        combined.push_back(accumulate(store, accumulators[combined.size()], lanes));
        continue;
      }
      storeVector(store, lanes);
      continue;
    }

    Value vector;
    if (auto load = dyn_cast<dhk::LoadOp>(op)) {
      auto [pointer, stride] = address(load);
      Value indirect = load.getIndirect();
      if (indirect && varying.contains(indirect.getDefiningOp())) {
        Value offsets =
            emitter.create<arith::AddIOp>(vectors.at(indirect), emitter.steps(stride, lanes.count));
        vector = emitter.gather(pointer, load.getType(), offsets, lanes);
      } else {
        vector = emitter.load(pointer, load.getType(), stride, lanes);
        if (plan.prefetchBytes != 0 && stride.is(1) && !lanes.mask && isStreamed(load))
          emitter.prefetch(emitter.advance(pointer, emitter.getI8Type(), plan.prefetchBytes),
                           lanes.count * dhk::bytesOf(load.getType()));
      }
    } else if (auto index = dyn_cast<dhk::IndexOp>(op)) {
      auto [first, stride] = locate(index);
      Type type = index.getType();
      Value start = emitter.splat(emitter.narrowTo(type, emitter.valueOf(first)), lanes.count);
      vector = emitter.create<arith::AddIOp>(
          start, emitter.narrowTo(type, emitter.steps(stride, lanes.count)));
    } else {
      Values operands;
      for (Value operand : op.getOperands())
        operands.push_back(vectorOf(operand, lanes.count));
      vector =
          buildArithmetic(op, operands, VectorType::get(lanes.count, op.getResult(0).getType()));
    }
    vectors[op.getResult(0)] = vector;
  }
}
