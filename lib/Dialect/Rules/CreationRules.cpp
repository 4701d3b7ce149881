// Rules of the ops that make tensors and sizes. None has an operand with a tangent.

#include "Models.h"

namespace mlir::dh::rules {
namespace {

// Such an op has batched operands only if a size is, which the batcher refuses.
void batchCreation(Operation *op, Batcher &b) { b.cloneUnbatched(op); }

Value batchDraw(RandomBitsOp op, Batcher &b) {
  bool differs = b.differsByMember(op);
  Value state = b.get(op.getState());
  if (b.isBatched(op.getState())) {
    b.refuse("UnsupportedError", "vmap: cannot repeat this draw for a gradient, inside a loop "
                                 "whose length differs between members");
    return b.empty(b.getI64Type(), b.withBatch(b.getSizes(op.getStaticSizes(), op.getSizes())));
  }

  Shape statics(op.getStaticSizes());
  Values sizes = mapValues(op.getSizes(), [&](Value size) { return b.get(size); });
  if (differs) {
    statics.insert(statics.begin(), ShapedType::kDynamic);
    sizes.insert(sizes.begin(), b.indexOf(b.getBatchSize()));
    int64_t salt[] = {b.stream, 0};
    if (b.stream != 0)
      state = b.create<XorOp>(state, b.create<ConstantOp>(b.getI64TensorAttr(salt)));
  }
  auto draw = b.create<RandomBitsOp>(sizes, statics, state);
  int64_t depth = op->getAttrOfType<IntegerAttr>(kBatchDepthAttr).getInt();
  draw->setAttr(kBatchDepthAttr, b.getI64IntegerAttr(std::min(depth, b.getDepth() - 1)));
  Value bits = draw;
  if (differs)
    for (const Mask &mask : b.masks)
      bits = b.standIn(mask, bits);
  return bits;
}

Value batchDim(DimOp op, Batcher &b) {
  return b.indexOf(b.sizeOf(b.get(op.getSource()), op.getAxis() + 1));
}

Value batchConversion(Operation *op, Batcher &b) { return b.get(op->getOperand(0)); }

bool isCountdown(Operation *op) {
  return op->getOperand(1).getDefiningOp<TripOp>() && runsBackwards(cast<ForOp>(op->getParentOp()));
}

void spreadUnlessShared(Operation *op, OpOperand &, Batcher &b) {
  if (!op->hasAttr(kCapacityAttr) && !isCountdown(op))
    b.markResults(op);
}

template <typename TensorOp>
Value batchArithmetic(Operation *op, Batcher &b) {
  Value sizes =
      b.create<TensorOp>(b.getBatched(op->getOperand(0)), b.getBatched(op->getOperand(1)));
  if (b.isBatched(op->getResult(0)))
    return sizes;
  Value largest = b.create<ToSizeOp>(b.getIndexType(), b.reduce(Combiner::max, sizes, 0));
  return op->hasAttr(kCapacityAttr) ? buildCapacity(b, largest) : largest;
}

template <typename SizeOp, typename TensorOp>
void attachArithmetic(MLIRContext &context) {
  SizeOp::template attachInterface<Batch<batchArithmetic<TensorOp>, spreadUnlessShared>>(context);
}

} // namespace

// Even a loop that never runs needs a row, for its slices to lie inside the tape.
Value buildCapacity(RuleBuilder &b, Value count) {
  auto capacity = b.create<arith::MaxSIOp>(count, b.indexOf(b.getIndexAttr(1)));
  capacity->setAttr(kCapacityAttr, b.getUnitAttr());
  return capacity;
}

void attachCreationRules(MLIRContext &context) {
  IotaOp::attachInterface<Batch<batchCreation>, Size<sizeInList<IotaOp>>>(context);
  EmptyOp::attachInterface<Batch<batchCreation>, Size<sizeInList<EmptyOp>>>(context);
  RandomBitsOp::attachInterface<Batch<batchDraw>, Size<sizeInList<RandomBitsOp>>>(context);
  DimOp::attachInterface<Batch<batchDim, spreadNowhere>>(context);
  ToSizeOp::attachInterface<Batch<batchConversion>>(context);
  FromSizeOp::attachInterface<Batch<batchConversion>>(context);
  attachArithmetic<arith::AddIOp, AddOp>(context);
  attachArithmetic<arith::SubIOp, SubOp>(context);
  attachArithmetic<arith::MulIOp, MulOp>(context);
  attachArithmetic<arith::MaxSIOp, MaxOp>(context);
  attachArithmetic<arith::MinSIOp, MinOp>(context);
  attachArithmetic<arith::FloorDivSIOp, FloorDivOp>(context);
  attachArithmetic<arith::DivUIOp, FloorDivOp>(context);
  attachArithmetic<arith::RemUIOp, ModOp>(context);
}

} // namespace mlir::dh::rules
