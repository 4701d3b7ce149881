#include "LoopBody.h"
#include "../Common/Accumulators.h"
#include "../Common/Strides.h"
#include "Numbering.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace mlir::dh;
using namespace mlir::dh::nvvm;
using arith::CmpIPredicate;

/// The packets that a thread asks for before it uses any. More would cost registers.
constexpr size_t kPacketsInFlight = 8;

static bool isReadOnly(Value buffer) {
  return isa<BlockArgument>(buffer) &&
         llvm::none_of(buffer.getUsers(), llvm::IsaPred<dhk::StoreOp>);
}

LoopBody::LoopBody(DeviceEmitter &emitter, const Bindings &bindings, const LoopPlan &loopPlan)
    : sizes(bindings.resolve(dhk::LoopOp(loopPlan.loop).getStaticSizes(),
                             dhk::LoopOp(loopPlan.loop).getSizes())),
      emitter(emitter), bindings(bindings), plan(loopPlan) {
  position.resize(sizes.size());
  if (plan.lanes > 1)
    varying = findVaryingOps(plan.loop, *plan.axis);
  for (auto store : plan.loop.getOps<dhk::StoreOp>())
    if (store.getCombiner())
      reductions.append(plan.lanes, store);
  if (plan.usesPackets)
    isAligned = buildAlignmentTest();
}

bool LoopBody::isPacket(Operation *op) const {
  auto store = dyn_cast<dhk::StoreOp>(op);
  return plan.usesPackets && isContiguous(op, *plan.axis) && !(store && store.getCombiner());
}

Value LoopBody::buildAlignmentTest() {
  // Every address is a sum of multiples of these numbers of elements.
  Value bits = emitter.valueOf(0);
  auto add = [&](Int number) {
    if (!isMultipleOf(number, plan.lanes))
      bits = emitter.create<arith::OrIOp>(bits, emitter.valueOf(number));
  };
  auto addAccess = [&](auto access) {
    const Bindings::Buffer &buffer = bindings.buffers.at(access.getBuffer());
    SmallVector<Int> layout = bindings.resolve(access.getStaticLayout(), access.getLayout());
    layout[1 + *plan.axis] = buffer.rowStride;
    if (isa<BlockArgument>(access.getBuffer())) {
      Int bytes(emitter, emitter.create<LLVM::PtrToIntOp>(emitter.getI64Type(), buffer.pointer));
      layout.front() = layout.front() + bytes / dhk::bytesOf(dhk::dtypeOf(access.getBuffer()));
    }
    llvm::for_each(layout, add);
  };
  if (plan.kind == LoopKind::Reduction)
    add(sizes[*plan.axis]);
  for (Operation &op : *plan.loop.getBody())
    if (isPacket(&op))
      TypeSwitch<Operation *>(&op).Case<dhk::LoadOp, dhk::StoreOp>(addAccess);
  return emitter.compare(CmpIPredicate::eq, Int(emitter, bits) % plan.lanes, 0);
}

Values LoopBody::inEachVersion(function_ref<Values()> build) {
  if (!plan.hasTwoVersions)
    return build();
  Value test = std::exchange(isAligned, nullptr);
  auto buildVersion = [&](bool usesPackets) {
    plan.usesPackets = usesPackets;
    return build();
  };
  Values results =
      emitter.choose(test, [&] { return buildVersion(true); }, [&] { return buildVersion(false); });
  plan.usesPackets = true;
  isAligned = test;
  return results;
}

void LoopBody::enterPosition() {
  values.clear();
  first = position;
  lanes = {Lane{0, {}}};
  if (plan.lanes == 1)
    return;
  Int size = sizes[*plan.axis];
  Int &start = first[*plan.axis];
  Int step = ceilDiv(size, plan.lanes);
  if (isAligned) {
    start = emitter.select(isAligned, start * plan.lanes, start);
    step = emitter.select(isAligned, 1, step);
  } else if (plan.usesPackets) {
    start = start * plan.lanes;
    step = 1;
  }
  for (int64_t number = 1; number < plan.lanes; ++number) {
    Lane &lane = lanes.emplace_back(Lane{step * number, {}});
    if (isMultipleOf(size, plan.lanes) || (plan.usesPackets && !isAligned))
      continue;
    lane.exists = emitter.compare(CmpIPredicate::ult, start + lane.distance, size);
    lane.distance = emitter.select(lane.exists, lane.distance, 0);
  }
  isWhole = isAligned;
  if (isAligned && lanes.back().exists)
    isWhole = emitter.create<arith::AndIOp>(isAligned, lanes.back().exists);
}

Value LoopBody::valueOf(Value scalar, size_t lane) {
  const Values &known = values.at(scalar);
  return known[known.size() == 1 ? 0 : lane];
}

template <typename Op>
Int LoopBody::locate(Op op, size_t lane) {
  SmallVector<Int> layout = bindings.resolve(op.getStaticLayout(), op.getLayout());
  Int element = 0;
  for (auto [coordinate, stride] : llvm::zip_equal(first, llvm::drop_begin(layout)))
    element = element + coordinate * stride;
  if (lane != 0)
    element = element + lanes[lane].distance * layout[1 + *plan.axis];
  return element + layout.front();
}

template <typename Op>
Value LoopBody::address(Op op, size_t lane) {
  const Bindings::Buffer &buffer = bindings.buffers.at(op.getBuffer());
  Int element = row * buffer.rowStride + locate(op, lane);
  if (Value indirect = op.getIndirect())
    element = element + Int(emitter, valueOf(indirect, lane));
  return emitter.advance(buffer.pointer, dhk::elementTypeOf(op.getBuffer()), element);
}

/// A scalar or a packet, as memory holds it.
Value LoopBody::load(dhk::LoadOp op, size_t lane, Type type) {
  auto load = emitter.create<LLVM::LoadOp>(emitter.storageType(type), address(op, lane));
  // This takes the path through the read-only cache, and lets the load pass any store.
  load.setInvariant(isReadOnly(op.getBuffer()));
  return load;
}

void LoopBody::buildValue(Operation &op) {
  Type type = op.getResult(0).getType();
  Values results;
  for (size_t lane = 0; lane < (varying.contains(&op) ? lanes.size() : 1); ++lane) {
    if (auto access = dyn_cast<dhk::LoadOp>(op)) {
      results.push_back(emitter.fromStorage(load(access, lane, type), type));
    } else if (auto index = dyn_cast<dhk::IndexOp>(op)) {
      results.push_back(emitter.narrowTo(type, emitter.valueOf(locate(index, lane))));
    } else {
      Values operands = llvm::map_to_vector(op.getOperands(),
                                            [&](Value operand) { return valueOf(operand, lane); });
      results.push_back(emitter.rebuild(op, operands, type));
    }
  }
  values[op.getResult(0)] = std::move(results);
}

/// Loads this packet and the next few together, so that their latencies overlap.
void LoopBody::loadPackets(dhk::LoadOp first) {
  SmallVector<dhk::LoadOp> loads;
  DenseSet<Value> written;
  for (Operation *op = first; op && loads.size() < kPacketsInFlight; op = op->getNextNode()) {
    if (auto store = dyn_cast<dhk::StoreOp>(op))
      written.insert(store.getBuffer());
    auto load = dyn_cast<dhk::LoadOp>(op);
    if (load && isPacket(load) && !values.contains(load) && !written.contains(load.getBuffer()))
      loads.push_back(load);
  }

  auto loadAll = [&](bool asPackets) {
    Values scalars;
    for (dhk::LoadOp op : loads) {
      Value packet = asPackets ? load(op, 0, VectorType::get(plan.lanes, op.getType())) : Value();
      for (int64_t lane = 0; lane < plan.lanes; ++lane)
        scalars.push_back(packet ? emitter.create<vector::ExtractOp>(packet, lane)
                                 : load(op, lane, op.getType()));
    }
    return scalars;
  };
  auto asPackets = [&] { return loadAll(true); };
  Values scalars =
      isWhole ? emitter.choose(isWhole, asPackets, [&] { return loadAll(false); }) : asPackets();
  for (auto [number, scalar] : llvm::enumerate(scalars)) {
    dhk::LoadOp op = loads[number / plan.lanes];
    values[op].push_back(emitter.fromStorage(scalar, op.getType()));
  }
}

void LoopBody::storeLanes(dhk::StoreOp store, function_ref<Value(size_t)> valueAt) {
  for (size_t lane = 0; lane < lanes.size(); ++lane) {
    auto storeOne = [&] { emitter.store(address(store, lane), valueAt(lane)); };
    if (lanes[lane].exists)
      emitter.when(lanes[lane].exists, storeOne);
    else
      storeOne();
  }
}

void LoopBody::buildStore(dhk::StoreOp store) {
  auto valueAt = [&](size_t lane) { return valueOf(store.getValue(), lane); };
  if (!isPacket(store))
    return storeLanes(store, valueAt);
  auto storePacket = [&] {
    Type type = emitter.storageType(VectorType::get(plan.lanes, store.getValue().getType()));
    Value packet = emitter.create<LLVM::UndefOp>(type);
    for (int64_t lane = 0; lane < plan.lanes; ++lane)
      packet = emitter.create<vector::InsertOp>(emitter.toStorage(valueAt(lane)), packet, lane);
    emitter.store(address(store, 0), packet);
  };
  if (!isWhole)
    return storePacket();
  emitter.when(isWhole, storePacket, [&] { storeLanes(store, valueAt); });
}

Values LoopBody::build(ValueRange accumulators) {
  enterPosition();
  Values combined;
  for (Operation &op : *plan.loop.getBody()) {
    emitter.setLoc(op.getLoc());
    auto store = dyn_cast<dhk::StoreOp>(op);
    if (store && store.getCombiner()) {
      for (size_t lane = 0; lane < lanes.size(); ++lane) {
        Value before = accumulators[combined.size()];
        Value after =
            accumulate(emitter, store, before, [&](Value term) { return valueOf(term, lane); });
        Value exists = lanes[lane].exists;
        combined.push_back(exists ? emitter.create<arith::SelectOp>(exists, after, before) : after);
      }
    } else if (store) {
      buildStore(store);
    } else if (!isPacket(&op)) {
      buildValue(op);
    } else if (!values.contains(op.getResult(0))) {
      loadPackets(cast<dhk::LoadOp>(op));
    }
  }
  return combined;
}

void LoopBody::storeResults(ValueRange results) {
  bool areLanes = results.size() == reductions.size();
  enterPosition();
  lanes.truncate(areLanes ? plan.lanes : 1);
  for (size_t number = 0; number < results.size(); number += lanes.size())
    storeLanes(reductions[areLanes ? number : number * plan.lanes],
               [&](size_t lane) { return results[number + lane]; });
}

Value LoopBody::scalarAt(Value scalar) {
  if (!values.contains(scalar)) {
    Operation *op = scalar.getDefiningOp();
    for (Value operand : op->getOperands())
      if (operand.getParentBlock() == op->getBlock())
        scalarAt(operand);
    buildValue(*op);
  }
  return valueOf(scalar, 0);
}

Value LoopBody::evaluate(Value scalar) {
  enterPosition();
  return scalarAt(scalar);
}

void LoopBody::updateAtomically(dhk::StoreOp store) {
  auto [operation, term] = *asAtomicUpdate(store);
  evaluate(store.getIndirect());
  Value amount = scalarAt(term);
  emitter.create<LLVM::AtomicRMWOp>(operation, address(store, 0), amount,
                                    LLVM::AtomicOrdering::monotonic);
}
