#include "LoopBody.h"
#include "../Common/Accumulators.h"
#include "../Common/Strides.h"
#include "Vectorizing.h"

#include "llvm/ADT/SetOperations.h"

using namespace mlir;
using namespace mlir::dh;
using namespace mlir::dh::cpu;

/// Whether a load reads new memory at each position.
static bool isStreamed(dhk::LoadOp load) {
  return isa<BlockArgument>(load.getBuffer()) &&
         !llvm::is_contained(load.getStaticLayout().drop_front(), 0);
}

LoopBody::LoopBody(VectorEmitter &emitter, const Bindings &bindings, LoopPlan plan)
    : position(plan.rank()), streamOffsets(plan.streams), emitter(emitter), bindings(bindings),
      plan(plan) {
  if (plan.axis)
    varying = findVaryingOps(plan.loop, *plan.axis);
  if (plan.foldedAxis)
    llvm::set_union(varying, findVaryingOps(plan.loop, *plan.foldedAxis));
  for (int64_t number = 0; number < plan.streams; ++number)
    for (auto store : plan.loop.getOps<dhk::StoreOp>())
      if (store.getCombiner())
        reductions.push_back(store);
}

template <typename Op>
LoopBody::Place<Int> LoopBody::locate(Op op, Int rowStride, int64_t ahead) {
  SmallVector<Int> layout = bindings.resolve(op.getStaticLayout(), op.getLayout());
  MutableArrayRef<Int> strides = MutableArrayRef(layout).drop_front();
  if (!rowStride.is(0))
    strides[bindings.shared - 1] = rowStride;
  Int element = 0;
  for (auto [coordinate, stride] : llvm::zip_equal(position, strides))
    element = element + coordinate * stride;
  if (plan.streams > 1)
    element = element + streamOffsets[stream] * strides[plan.streamAxis];
  if (ahead != 0)
    element = element + strides[bindings.shared - 1] * ahead;
  return {element + layout.front(), plan.axis ? strides[*plan.axis] : 0,
          plan.foldedAxis ? strides[*plan.foldedAxis] : 0};
}

template <typename Op>
LoopBody::Place<Value> LoopBody::address(Op op, int64_t ahead) {
  const Bindings::Buffer &buffer = bindings.buffers.at(op.getBuffer());
  auto [element, stride, foldStride] = locate(op, buffer.rowStride, ahead);
  if (Value indirect = op.getIndirect(); indirect && !varying.contains(indirect.getDefiningOp()))
    element = element + Int(emitter, scalarOf(indirect));
  return {emitter.advance(buffer.pointer, dhk::elementTypeOf(op.getBuffer()), element), stride,
          foldStride};
}

LoopBody::Place<Value> LoopBody::targetOf(size_t reduction) {
  stream = static_cast<int64_t>(reduction * plan.streams / reductions.size());
  return address(reductions[reduction]);
}

void LoopBody::buildUniform() {
  for (int64_t number = 0; number < plan.streams; ++number) {
    stream = number;
    buildStreamUniform();
  }
}

void LoopBody::buildStreamUniform() {
  for (Operation &op : *plan.loop.getBody()) {
    emitter.setLoc(op.getLoc());
    auto load = dyn_cast<dhk::LoadOp>(op);
    if (varying.contains(&op)) {
      if (load && plan.foldedAxis && strideOf(&op, *plan.axis) == 0) {
        Place<Value> place = address(load);
        scalarOf(load) =
            emitter.loadFolded(place.element, load.getType(), 0, 1, place.foldStride, plan.fold);
      }
    } else if (auto store = dyn_cast<dhk::StoreOp>(op)) {
      if (!store.getCombiner())
        emitter.store(address(store).element, scalarOf(store.getValue()));
    } else if (load) {
      scalarOf(load) = emitter.load(address(load).element, load.getType());
    } else if (auto index = dyn_cast<dhk::IndexOp>(op)) {
      scalarOf(index) = emitter.narrowTo(index.getType(), emitter.valueOf(locate(index).element));
    } else {
      Values operands;
      for (Value operand : op.getOperands())
        operands.push_back(scalarOf(operand));
      scalarOf(op.getResult(0)) = emitter.rebuild(op, operands, op.getResult(0).getType());
    }
  }
}

Value LoopBody::vectorOf(Value scalar, const Lanes &lanes) {
  Value &vector = vectors[scalar];
  if (!vector)
    vector = emitter.splat(scalarOf(scalar), lanes.count * plan.fold);
  return vector;
}

Value LoopBody::accumulate(dhk::StoreOp reduction, Value accumulator, const Lanes &lanes) {
  Value combined = dh::accumulate(emitter, reduction, accumulator,
                                  [&](Value scalar) { return vectorOf(scalar, lanes); });
  return lanes.mask ? emitter.create<arith::SelectOp>(lanes.mask, combined, accumulator) : combined;
}

Value LoopBody::loadVector(dhk::LoadOp load, const Lanes &lanes) {
  if (plan.foldedAxis && strideOf(load, *plan.axis) == 0)
    return emitter.pickFolded(scalarOf(load), lanes.count, plan.fold,
                              [](int64_t, int64_t inner) { return inner; });
  Type type = load.getType();
  bool isShared = plan.transposes() && isTransposed(load, plan);
  if (isShared && stream != 0)
    return transposed.at(load)[stream];

  auto [pointer, stride, foldStride] = address(load);
  if (isShared) {
    transposed[load] = emitter.loadTransposed(pointer, type, stride, lanes.count, plan.streams);
    return transposed.at(load).front();
  }
  if (Value indirect = load.getIndirect(); indirect && varying.contains(indirect.getDefiningOp())) {
    Value offsets =
        emitter.create<arith::AddIOp>(vectors.at(indirect), emitter.steps(stride, lanes.count));
    return emitter.gather(pointer, type, offsets, lanes);
  }
  if (plan.foldedAxis)
    return emitter.loadFolded(pointer, type, stride, lanes.count, foldStride, plan.fold);
  if (plan.prefetchBytes != 0 && stride.is(1) && !lanes.mask && isStreamed(load))
    emitter.prefetch(emitter.advance(pointer, emitter.getI8Type(), plan.prefetchBytes),
                     lanes.count * dhk::bytesOf(type));
  return emitter.load(pointer, type, stride, lanes);
}

Value LoopBody::indexVector(dhk::IndexOp index, const Lanes &lanes) {
  auto [first, stride, foldStride] = locate(index);
  Value steps = emitter.steps(stride, lanes.count);
  if (plan.foldedAxis) {
    Value outer = emitter.pickFolded(steps, lanes.count, plan.fold,
                                     [](int64_t outer, int64_t) { return outer; });
    Value inner = emitter.pickFolded(emitter.steps(foldStride, plan.fold), lanes.count, plan.fold,
                                     [](int64_t, int64_t inner) { return inner; });
    steps = emitter.create<arith::AddIOp>(outer, inner);
  }
  Type type = index.getType();
  Value start =
      emitter.splat(emitter.narrowTo(type, emitter.valueOf(first)), lanes.count * plan.fold);
  return emitter.create<arith::AddIOp>(start, emitter.narrowTo(type, steps));
}

void LoopBody::storeVector(dhk::StoreOp store, const Lanes &lanes) {
  if (plan.foldedAxis)
    return emitter.store(address(store).element, vectorOf(store.getValue(), lanes), 1,
                         emitter.allLanes(lanes.count * plan.fold));
  SmallVector<dhk::StoreOp> together = findInterleavedStores(store, *plan.axis);
  if (lanes.mask || together.empty()) {
    Place<Value> place = address(store);
    return emitter.store(place.element, vectorOf(store.getValue(), lanes), place.stride, lanes);
  }
  // The last of them writes all.
  if (llvm::any_of(together, [&](Operation *other) { return store->isBeforeInBlock(other); }))
    return;
  Values layers;
  for (dhk::StoreOp each : together)
    layers.push_back(vectorOf(each.getValue(), lanes));
  Value all = emitter.interleave(layers);
  emitter.store(address(together.front()).element, all, 1,
                emitter.allLanes(lanes.count * static_cast<int64_t>(together.size())));
}

void LoopBody::prefetchForOthers(const Lanes &lanes) {
  for (const std::pair<Operation *, int64_t> &each : plan.prefetched)
    TypeSwitch<Operation *>(each.first).Case<dhk::LoadOp, dhk::StoreOp>([&](auto access) {
      emitter.prefetch(address(access, each.second).element,
                       lanes.count * dhk::bytesOf(dhk::elementTypeOf(access.getBuffer())));
    });
}

Values LoopBody::buildVarying(const Lanes &lanes, ValueRange accumulators) {
  Values combined;
  for (int64_t number = 0; number < plan.streams; ++number) {
    stream = number;
    buildStreamVarying(lanes, accumulators, combined);
  }
  if (!lanes.mask)
    prefetchForOthers(lanes);
  return combined;
}

void LoopBody::buildStreamVarying(const Lanes &lanes, ValueRange accumulators, Values &combined) {
  vectors.clear();
  for (Operation &op : *plan.loop.getBody()) {
    if (!varying.contains(&op))
      continue;
    emitter.setLoc(op.getLoc());
    if (auto store = dyn_cast<dhk::StoreOp>(op)) {
      if (store.getCombiner())
        combined.push_back(accumulate(store, accumulators[combined.size()], lanes));
      else
        storeVector(store, lanes);
      continue;
    }

    Value vector;
    if (auto load = dyn_cast<dhk::LoadOp>(op)) {
      vector = loadVector(load, lanes);
    } else if (auto index = dyn_cast<dhk::IndexOp>(op)) {
      vector = indexVector(index, lanes);
    } else {
      Values operands;
      for (Value operand : op.getOperands())
        operands.push_back(vectorOf(operand, lanes));
      Type type = VectorType::get(lanes.count * plan.fold, op.getResult(0).getType());
      vector = emitter.rebuild(op, operands, type);
    }
    vectors[op.getResult(0)] = vector;
  }
}
