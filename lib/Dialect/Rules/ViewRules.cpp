#include "Models.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

namespace mlir::dh::rules {
namespace {

//===----------------------------------------------------------------------===//
// broadcast, reshape, transpose
//===----------------------------------------------------------------------===//

Value transposeBroadcast(BroadcastOp op, Transposer &t, Value cotangent) {
  ArrayRef<int64_t> from = op.getSource().getType().getShape(), to = op.getType().getShape();
  int64_t added = to.size() - from.size();
  Shape axes = axesFrom(0, added);
  for (auto [axis, size] : llvm::enumerate(from))
    if (size == 1 && to[added + axis] != 1)
      axes.push_back(added + axis);
  Value sum = t.reduce(Combiner::add, cotangent, axes);
  return rankOf(sum) == rankOf(op.getSource()) ? sum : t.reshape(sum, t.shapeOf(op.getSource()));
}

Value batchBroadcast(BroadcastOp op, Batcher &b) {
  Value source = b.getBatched(op.getSource());
  Sizes sizes = b.withBatch(b.getSizes(op.getStaticSizes(), op.getSizes()));
  Sizes thin = b.sizesOf(source);
  thin.insert(thin.begin() + 1, sizes.size() - thin.size(), b.getIndexAttr(1));
  return b.broadcast(b.reshape(source, thin), sizes);
}

Value transposeReshape(ReshapeOp op, Transposer &t, Value cotangent) {
  return t.reshape(cotangent, t.shapeOf(op.getSource()));
}

Value batchReshape(ReshapeOp op, Batcher &b) {
  return b.reshape(b.getBatched(op.getSource()),
                   b.withBatch(b.getSizes(op.getStaticSizes(), op.getSizes())));
}

SizeTerms sizeOfTranspose(TransposeOp op, int64_t axis) {
  return {{op.getSource(), op.getPermutation()[axis]}};
}

Value transposeTranspose(TransposeOp op, Transposer &t, Value cotangent) {
  return t.permute(cotangent, invertPermutationVector(op.getPermutation()));
}

Value batchTranspose(TransposeOp op, Batcher &b) {
  Shape order{0};
  for (int64_t axis : op.getPermutation())
    order.push_back(axis + 1);
  return b.permute(b.get(op.getSource()), order);
}

//===----------------------------------------------------------------------===//
// slice, update_slice
//===----------------------------------------------------------------------===//

template <typename Op>
Box boxOf(Op op, Transposer &t) {
  return {t.knownSizes(op.getStaticStarts(), op.getStarts()),
          t.knownSizes(op.getStaticSizes(), op.getSizes()), Shape(op.getSteps())};
}

void transposeSlice(SliceOp op, Transposer &t, Value cotangent) {
  t.cotangentOf(op.getSource()).addToSlice(cotangent, boxOf(op, t));
}

void transposeUpdateSlice(UpdateSliceOp op, Transposer &t, Value cotangent) {
  Box box = boxOf(op, t);
  t.accumulate(op.getUpdate(), t.slice(cotangent, box));
  if (t.isLinear(op.getSource()))
    t.cotangentOf(op.getSource()).addExcept(t, cotangent, box);
}

/// What a slice selects from a batch. Axes whose start differs by member are gathered from, or
/// scattered to. The others are sliced first.
class BatchedSlice {
public:
  template <typename Op>
  BatchedSlice(Op op, Batcher &b, Value source)
      : b(b), box{b.getSizes(op.getStaticStarts(), op.getStarts()),
                  b.getSizes(op.getStaticSizes(), op.getSizes()), Shape(op.getSteps())} {
    box.starts.insert(box.starts.begin(), b.getIndexAttr(0));
    box.sizes = b.withBatch(box.sizes);
    box.steps.insert(box.steps.begin(), 1);
    Sizes window;
    for (auto [axis, start] : llvm::enumerate(box.starts)) {
      if (axis == 0 || (isa<Value>(start) && isa<TensorType>(cast<Value>(start).getType()))) {
        order.push_back(axis);
        window.push_back(box.sizes[axis]);
      }
    }
    if (order.size() == 1)
      return;
    for (auto [position, axis] : llvm::enumerate(order))
      indices.push_back(axis == 0 ? b.positions(window, 0)
                                  : takeIndex(axis, b.sizeOf(source, axis), window, position));
    for (int64_t axis : axesFrom(0, box.sizes.size()))
      if (!llvm::is_contained(order, axis))
        order.push_back(axis);
  }

  Value read(Value source) {
    Value part = b.slice(source, box);
    return indices.empty() ? part : restore(b.create<GatherOp>(b.permute(part, order), indices));
  }

  Value write(Value source, Value update) {
    if (!indices.empty())
      update = restore(b.scatter(b.permute(b.slice(source, box), order), b.permute(update, order),
                                 indices, std::nullopt));
    return b.updateSlice(source, update, box);
  }

private:
  Value restore(Value tensor) { return b.permute(tensor, invertPermutationVector(order)); }

  /// Widens the box to all of an axis, and gives the positions that it selected there.
  Value takeIndex(int64_t axis, OpFoldResult extent, const Sizes &window, int64_t position) {
    auto start = cast<Value>(std::exchange(box.starts[axis], b.getIndexAttr(0)));
    OpFoldResult size = std::exchange(box.sizes[axis], extent);
    Value step = b.integer(std::exchange(box.steps[axis], 1));
    checkRange(start, size, step, extent);
    Value offsets = b.create<MulOp>(b.positions(window, position), b.broadcast(step, window));
    return b.create<AddOp>(b.repeatInner(start, window), offsets);
  }

  // A gather would clamp.
  void checkRange(Value start, OpFoldResult size, Value step, OpFoldResult extent) {
    auto spread = [&](Value scalar) { return b.broadcast(scalar, {b.getBatchSize()}); };
    Value span = b.create<MulOp>(b.create<SubOp>(b.tensorOf(size), b.integer(1)), step);
    Value last = b.create<AddOp>(start, spread(span));
    Value fits = b.create<AndOp>(
        b.compare(Comparison::ge, b.create<MinOp>(start, last), spread(b.integer(0))),
        b.compare(Comparison::lt, b.create<MaxOp>(start, last), spread(b.tensorOf(extent))));
    Value isEmpty = spread(b.compare(Comparison::eq, b.tensorOf(size), b.integer(0)));
    checkMembers(b, b.create<OrOp>(fits, isEmpty), "IndexError",
                 "a slice is out of bounds for an axis of size {}", b.tensorOf(extent));
  }

  Batcher &b;
  Box box;
  /// The axes that are indexed, and then the rest.
  Shape order;
  Values indices;
};

Value batchSlice(SliceOp op, Batcher &b) {
  Value source = b.getBatched(op.getSource());
  Value part = BatchedSlice(op, b, source).read(source);
  for (const Mask &mask : b.maskedAccesses.lookup(op))
    part = b.standIn(mask, part);
  return part;
}

Value batchUpdateSlice(UpdateSliceOp op, Batcher &b) {
  Value source = b.getBatched(op.getSource()), update = b.getBatched(op.getUpdate());
  BatchedSlice slice(op, b, source);
  for (const Mask &mask : b.maskedAccesses.lookup(op))
    update = b.choose(mask.active, update, slice.read(source));
  return slice.write(source, update);
}

//===----------------------------------------------------------------------===//
// diagonal, update_diagonal
//===----------------------------------------------------------------------===//

SizeTerms sizeOfDiagonal(DiagonalOp op, int64_t axis) { return {{op.getSource(), axis}}; }

void transposeDiagonal(DiagonalOp op, Transposer &t, Value cotangent) {
  t.cotangentOf(op.getSource()).addInPlace([&t, cotangent](Value sum) -> Value {
    return t.create<UpdateDiagonalOp>(sum, t.add(t.create<DiagonalOp>(sum), cotangent));
  });
}

Value transposeUpdateDiagonal(UpdateDiagonalOp op, Transposer &t, Value cotangent) {
  Value part = t.create<DiagonalOp>(cotangent);
  t.accumulate(op.getUpdate(), part);
  return t.create<UpdateDiagonalOp>(cotangent, t.fillLike(part, 0));
}

//===----------------------------------------------------------------------===//
// strided, update_strided
//===----------------------------------------------------------------------===//

/// The position in the source of each element that is selected.
template <typename Op>
Value indexOfStrided(Op op, RuleBuilder &b) {
  Sizes sizes = getAsIndexOpFoldResult(b.getContext(), op.getSizes());
  Value index = b.broadcast(b.integer(op.getOffset()), sizes);
  for (auto [axis, stride] : llvm::enumerate(op.getStrides()))
    index = b.add(index,
                  b.create<MulOp>(b.positions(sizes, axis), b.broadcast(b.integer(stride), sizes)));
  return index;
}

// An element may be selected twice.
void transposeStrided(StridedOp op, Transposer &t, Value cotangent) {
  t.cotangentOf(op.getSource()).addInPlace([&t, op, cotangent](Value sum) {
    return t.scatter(sum, cotangent, indexOfStrided(op, t), Combiner::add);
  });
}

Value transposeUpdateStrided(UpdateStridedOp op, Transposer &t, Value cotangent) {
  Value part = t.create<StridedOp>(cotangent, op.getOffset(), op.getSizes(), op.getStrides());
  t.accumulate(op.getUpdate(), part);
  return t.rebuild(op, {cotangent, t.fillLike(part, 0)}, op.getType());
}

Value batchStrided(StridedOp op, Batcher &b) {
  Value columns = b.swapLastAxes(b.get(op.getSource()));
  return b.moveAxis(b.create<GatherOp>(columns, indexOfStrided(op, b)), op.getSizes().size(), 0);
}

Value batchUpdateStrided(UpdateStridedOp op, Batcher &b) {
  Value columns = b.swapLastAxes(b.getBatched(op.getSource()));
  Value update = b.moveAxis(b.getBatched(op.getUpdate()), 0, op.getSizes().size());
  return b.swapLastAxes(b.scatter(columns, update, indexOfStrided(op, b), std::nullopt));
}

template <typename Op, auto transposeRule, auto batchRule, auto sizeRule>
void attach(MLIRContext &context) {
  Op::template attachInterface<LinearDerivative, Transpose<transposeRule>, Batch<batchRule>,
                               Size<sizeRule>>(context);
}

SizeTerms sizeOfStrided(StridedOp op, int64_t axis) {
  return {{Builder(op).getIndexAttr(op.getSizes()[axis])}};
}

} // namespace

void attachViewRules(MLIRContext &context) {
  attach<BroadcastOp, transposeBroadcast, batchBroadcast, sizeInList<BroadcastOp>>(context);
  attach<ReshapeOp, transposeReshape, batchReshape, sizeInList<ReshapeOp>>(context);
  attach<TransposeOp, transposeTranspose, batchTranspose, sizeOfTranspose>(context);
  attach<SliceOp, transposeSlice, batchSlice, sizeInList<SliceOp>>(context);
  attach<UpdateSliceOp, transposeUpdateSlice, batchUpdateSlice, sizeOfOperand>(context);
  attach<DiagonalOp, transposeDiagonal, applyToBatch, sizeOfDiagonal>(context);
  attach<UpdateDiagonalOp, transposeUpdateDiagonal, applyToBatch, sizeOfOperand>(context);
  attach<StridedOp, transposeStrided, batchStrided, sizeOfStrided>(context);
  attach<UpdateStridedOp, transposeUpdateStrided, batchUpdateStrided, sizeOfOperand>(context);
}

} // namespace mlir::dh::rules
