// Views, and the updates that write through them. A view of an array is an alias whenever it is
// taken, so a fold that only composes views holds for arrays too.

#include "Shapes.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "llvm/Support/MathExtras.h"

using namespace mlir;
using namespace mlir::dh;

/// Starts the error for a write at `loc` that cannot go through `view`.
static InFlightDiagnostic refuseWrite(Location loc, Operation *view) {
  InFlightDiagnostic error = emitError(loc, "cannot write through ");
  error.attachNote(view->getLoc()) << "the view is taken here";
  return error;
}

/// The shape function of an update, from that of its view.
template <typename Adaptor>
static LogicalResult inferUpdate(std::optional<Location> loc, StringRef opName, Adaptor op,
                                 SmallVectorImpl<Type> &types,
                                 LogicalResult (*inferView)(Inference, Adaptor)) {
  SmallVector<Type, 1> replaced;
  if (failed(inferView({loc, opName, replaced}, op)))
    return failure();
  return Inference(loc, opName, types)
      .yieldUpdated(typeOf(op.getSource()), replaced.front(), typeOf(op.getUpdate()));
}

//===----------------------------------------------------------------------===//
// broadcast
//===----------------------------------------------------------------------===//

LogicalResult BroadcastOp::inferReturnTypes(MLIRContext *, std::optional<Location> loc, Adaptor op,
                                            SmallVectorImpl<Type> &types) {
  Inference infer(loc, getOperationName(), types);
  ShapedType source = typeOf(op.getSource());
  FailureOr<Shape> sizes = infer.resolveSizes(op.getStaticSizes(), op.getSizes());
  if (failed(sizes))
    return failure();
  Shape from = shapeOr(source, 0), shape = *sizes;
  bool fits = from.size() <= shape.size();
  for (auto [size, given] : llvm::zip(llvm::reverse(shape), llvm::reverse(from)))
    fits = fits && (given == 1 || mergeSize(size, given));
  if (!fits)
    return infer.fail("cannot broadcast ", Type(source), " to ", Type(source.clone(*sizes)));
  return infer.yield(source, shape);
}

/// Whether an axis of `source` is known to have size 1 only once it is broadcast to `middle`.
static bool revealsUnitAxis(ShapedType source, ShapedType middle) {
  if (!source.hasRank() || !middle.hasRank())
    return true;
  for (auto [from, to] :
       llvm::zip(llvm::reverse(source.getShape()), llvm::reverse(middle.getShape())))
    if (to == 1 && from != 1)
      return true;
  return false;
}

// broadcast(x, shape of x) = x, for a tensor: an array would become writable
// broadcast(broadcast(x)) = broadcast(x)
OpFoldResult BroadcastOp::fold(FoldAdaptor) {
  bool changed = absorbConstantSizes(*this);
  if (isa<TensorType>(getType()) && getSource().getType() == getType() &&
      hasSizes(getSource(), getStaticSizes(), getSizes()))
    return getSource();
  auto inner = getSource().getDefiningOp<BroadcastOp>();
  if (inner && !revealsUnitAxis(inner.getSource().getType(), inner.getType())) {
    getSourceMutable().assign(inner.getSource());
    changed = true;
  }
  return foldedInPlace(*this, changed);
}

FailureOr<Value> BroadcastOp::buildUpdatedSource(OpBuilder &, Location loc, Value, Value) {
  return refuseWrite(loc, *this) << "a broadcast";
}

//===----------------------------------------------------------------------===//
// reshape
//===----------------------------------------------------------------------===//

/// The product of the static sizes, which the limit on types keeps from overflowing.
static int64_t multiplyKnown(ArrayRef<int64_t> shape) {
  int64_t product = 1;
  for (int64_t size : llvm::make_filter_range(shape, isKnown))
    product *= size;
  return product;
}

/// Whether some choice of the dynamic sizes gives both shapes one number of elements.
static bool mayHaveSameCount(ArrayRef<int64_t> lhs, ArrayRef<int64_t> rhs) {
  int64_t left = multiplyKnown(lhs), right = multiplyKnown(rhs);
  bool leftIsExact = left == 0 || llvm::all_of(lhs, isKnown);
  bool rightIsExact = right == 0 || llvm::all_of(rhs, isKnown);
  if (leftIsExact)
    return rightIsExact ? left == right : left % right == 0;
  return !rightIsExact || right % left == 0;
}

LogicalResult ReshapeOp::inferReturnTypes(MLIRContext *, std::optional<Location> loc, Adaptor op,
                                          SmallVectorImpl<Type> &types) {
  Inference infer(loc, getOperationName(), types);
  ShapedType source = typeOf(op.getSource());
  FailureOr<Shape> shape = infer.resolveSizes(op.getStaticSizes(), op.getSizes());
  if (failed(shape) || failed(infer.yield(source, *shape)))
    return failure();
  if (!mayHaveSameCount(shapeOr(source, 1), *shape))
    return infer.fail("cannot reshape ", Type(source), " to ", types.back());
  return success();
}

// reshape(x, shape of x) = x
// reshape(reshape(x)) = reshape(x)
OpFoldResult ReshapeOp::fold(FoldAdaptor) {
  bool changed = absorbConstantSizes(*this);
  ShapedType type = getType();
  auto keeps = [&](Value value) {
    if (value.getType() != type || !type.hasRank())
      return false;
    // The number of elements settles a single dynamic size.
    return (type.getNumDynamicDims() <= 1 && multiplyKnown(type.getShape()) != 0) ||
           hasSizes(value, getStaticSizes(), getSizes());
  };
  if (keeps(getSource()))
    return getSource();
  if (auto inner = getSource().getDefiningOp<ReshapeOp>()) {
    getSourceMutable().assign(inner.getSource());
    changed = true;
  }
  return foldedInPlace(*this, changed);
}

FailureOr<Value> ReshapeOp::buildUpdatedSource(OpBuilder &builder, Location loc, Value source,
                                               Value updated) {
  ShapedType type = typeOf(source);
  if (!type.hasRank())
    return refuseWrite(loc, *this) << "a reshape of an unranked array: infer shapes first";
  SmallVector<Value> sizes;
  for (int64_t axis = 0; axis < type.getRank(); ++axis)
    if (type.isDynamicDim(axis))
      sizes.push_back(builder.createOrFold<DimOp>(loc, source, axis));
  return Value(builder.create<ReshapeOp>(loc, type, updated, sizes, type.getShape()));
}

//===----------------------------------------------------------------------===//
// transpose
//===----------------------------------------------------------------------===//

static bool isPermutation(ArrayRef<int64_t> axes) {
  Shape sorted(axes);
  llvm::sort(sorted);
  return llvm::equal(sorted, llvm::seq<int64_t>(0, axes.size()));
}

LogicalResult TransposeOp::inferReturnTypes(MLIRContext *, std::optional<Location> loc, Adaptor op,
                                            SmallVectorImpl<Type> &types) {
  Inference infer(loc, getOperationName(), types);
  ShapedType source = typeOf(op.getSource());
  ArrayRef<int64_t> permutation = op.getPermutation();
  Shape shape = shapeOr(source, permutation.size());
  if (shape.size() != permutation.size() || !isPermutation(permutation))
    return infer.fail("[", permutation, "] is not a permutation of the axes of ", Type(source));
  return infer.yield(source, applyPermutation(ArrayRef<int64_t>(shape), permutation));
}

// transpose(x, [0, 1, ...]) = x
// transpose(transpose(x, p), q) = transpose(x, p[q])
OpFoldResult TransposeOp::fold(FoldAdaptor) {
  if (isIdentityPermutation(getPermutation()) && getSource().getType() == getType())
    return getSource();
  auto inner = getSource().getDefiningOp<TransposeOp>();
  if (!inner || inner.getPermutation().size() != getPermutation().size())
    return {};
  setPermutation(applyPermutation(inner.getPermutation(), getPermutation()));
  getSourceMutable().assign(inner.getSource());
  return getResult();
}

FailureOr<Value> TransposeOp::buildUpdatedSource(OpBuilder &builder, Location loc, Value source,
                                                 Value updated) {
  return Value(builder.create<TransposeOp>(loc, source.getType(), updated,
                                           invertPermutationVector(getPermutation())));
}

//===----------------------------------------------------------------------===//
// slice, update_slice
//===----------------------------------------------------------------------===//

/// Whether a slice of one axis may lie inside it, by what is known.
static bool mayLieInside(int64_t start, int64_t size, int64_t step, int64_t extent) {
  if (size == 0 || !isKnown(size))
    return true;
  int64_t limit = isKnown(extent) ? extent : std::numeric_limits<int64_t>::max();
  int64_t span = 0, last = 0;
  if (llvm::MulOverflow(size - 1, step, span))
    return false;
  // Even one that cannot fit may stand in a loop that makes no trips.
  if (!isKnown(start))
    return true;
  return !llvm::AddOverflow(start, span, last) && std::min(start, last) >= 0 &&
         std::max(start, last) < limit;
}

// A start that is an operand is not checked even if it is constant: a `dh.check` reports it.
template <typename Adaptor>
static LogicalResult inferSlice(Inference infer, Adaptor op) {
  ShapedType source = typeOf(op.getSource());
  ArrayRef<int64_t> starts = op.getStaticStarts(), steps = op.getSteps();
  FailureOr<Shape> sizes = infer.resolveSizes(op.getStaticSizes(), op.getSizes());
  if (failed(sizes) || failed(infer.checkList("starts", starts, op.getStarts())))
    return failure();
  Shape extents = shapeOr(source, steps.size());
  if (!llvm::all_equal({starts.size(), sizes->size(), steps.size(), extents.size()}))
    return infer.fail("has ", starts.size(), " starts, ", sizes->size(), " sizes and ",
                      steps.size(), " steps for ", Type(source));
  for (auto [axis, size] : llvm::enumerate(*sizes)) {
    if (steps[axis] == 0)
      return infer.fail("has a step of 0 on axis ", axis);
    if (!mayLieInside(starts[axis], size, steps[axis], extents[axis]))
      return infer.fail("selects ", Type(source.clone(*sizes)), " outside ", Type(source),
                        " on axis ", axis);
  }
  return infer.yield(source, *sizes);
}

template <typename Op>
static bool absorbSliceConstants(Op op) {
  bool changed = absorbConstantSizes(op);
  Shape starts(op.getStaticStarts());
  Shape extents = shapeOr(typeOf(op.getSource()), starts.size());
  auto staysValid = [&](size_t axis, int64_t start) {
    int64_t size = op.getStaticSizes()[axis];
    return mayLieInside(start, isKnown(size) ? size : 1, op.getSteps()[axis], extents[axis]);
  };
  if (!absorbConstants(starts, op.getStartsMutable(), staysValid))
    return changed;
  op.setStaticStarts(starts);
  return true;
}

template <typename Op>
static bool selectsAll(Op op) {
  return llvm::all_of(op.getStaticStarts(), [](int64_t start) { return start == 0; }) &&
         llvm::all_of(op.getSteps(), [](int64_t step) { return step == 1; }) &&
         hasSizes(op.getSource(), op.getStaticSizes(), op.getSizes());
}

template <typename Lhs, typename Rhs>
static bool selectSame(Lhs lhs, Rhs rhs) {
  return lhs.getStaticStartsAttr() == rhs.getStaticStartsAttr() &&
         lhs.getStaticSizesAttr() == rhs.getStaticSizesAttr() &&
         lhs.getStepsAttr() == rhs.getStepsAttr() &&
         llvm::equal(lhs.getStarts(), rhs.getStarts()) &&
         llvm::equal(lhs.getSizes(), rhs.getSizes());
}

/// Whether `value` may be the outcome of a write further down a chain of views.
static bool mayBeNestedUpdate(Value value) {
  constexpr int kMaxSteps = 4;
  for (int step = 0; step < kMaxSteps; ++step) {
    Operation *producer = value.getDefiningOp();
    if (!isa_and_nonnull<ReshapeOp, TransposeOp>(producer))
      return isa_and_nonnull<UpdateSliceOp, UpdateDiagonalOp, UpdateStridedOp>(producer);
    value = producer->getOperand(0);
  }
  return true;
}

LogicalResult SliceOp::inferReturnTypes(MLIRContext *, std::optional<Location> loc, Adaptor op,
                                        SmallVectorImpl<Type> &types) {
  return inferSlice({loc, getOperationName(), types}, op);
}

// slice(x, all) = x
// slice(update_slice(a, v, S), S) = v, unless v is itself an update: the next write to it must
// start from this slice if it is to happen in place
OpFoldResult SliceOp::fold(FoldAdaptor) {
  if (absorbSliceConstants(*this))
    return getResult();
  if (selectsAll(*this))
    return foldTo(*this, getSource());
  auto update = getSource().getDefiningOp<UpdateSliceOp>();
  if (update && selectSame(*this, update) && !mayBeNestedUpdate(update.getUpdate()))
    return foldTo(*this, update.getUpdate());
  return {};
}

FailureOr<Value> SliceOp::buildUpdatedSource(OpBuilder &builder, Location loc, Value source,
                                             Value updated) {
  return Value(builder.create<UpdateSliceOp>(loc, source.getType(), source, updated, getStarts(),
                                             getSizes(), getStaticStartsAttr(),
                                             getStaticSizesAttr(), getStepsAttr()));
}

LogicalResult UpdateSliceOp::inferReturnTypes(MLIRContext *, std::optional<Location> loc,
                                              Adaptor op, SmallVectorImpl<Type> &types) {
  return inferUpdate(loc, getOperationName(), op, types, inferSlice<Adaptor>);
}

// update_slice(a, v, all) = v
// update_slice(a, v, S) = a, if S is empty or a already holds v there
OpFoldResult UpdateSliceOp::fold(FoldAdaptor) {
  if (absorbSliceConstants(*this))
    return getResult();
  if (selectsAll(*this))
    return foldTo(*this, getUpdate());
  auto slice = getUpdate().getDefiningOp<SliceOp>();
  auto earlier = getSource().getDefiningOp<UpdateSliceOp>();
  if (llvm::is_contained(getStaticSizes(), 0) ||
      (slice && slice.getSource() == Value(getSource()) && selectSame(*this, slice)) ||
      (earlier && earlier.getUpdate() == getUpdate() && selectSame(*this, earlier)))
    return foldTo(*this, getSource());
  return {};
}

//===----------------------------------------------------------------------===//
// diagonal, update_diagonal
//===----------------------------------------------------------------------===//

template <typename Adaptor>
static LogicalResult inferDiagonal(Inference infer, Adaptor op) {
  ShapedType source = typeOf(op.getSource());
  if (!source.hasRank())
    return infer.yieldUnranked(source);
  Shape shape(source.getShape());
  if (shape.size() < 2 || !mergeSize(shape[shape.size() - 2], shape.back()))
    return infer.fail("needs two last axes of one size, not ", Type(source));
  shape.pop_back();
  return infer.yield(source, shape);
}

LogicalResult DiagonalOp::inferReturnTypes(MLIRContext *, std::optional<Location> loc, Adaptor op,
                                           SmallVectorImpl<Type> &types) {
  return inferDiagonal({loc, getOperationName(), types}, op);
}

FailureOr<Value> DiagonalOp::buildUpdatedSource(OpBuilder &builder, Location loc, Value source,
                                                Value updated) {
  return Value(builder.create<UpdateDiagonalOp>(loc, source.getType(), source, updated));
}

LogicalResult UpdateDiagonalOp::inferReturnTypes(MLIRContext *, std::optional<Location> loc,
                                                 Adaptor op, SmallVectorImpl<Type> &types) {
  return inferUpdate(loc, getOperationName(), op, types, inferDiagonal<Adaptor>);
}

//===----------------------------------------------------------------------===//
// strided, update_strided
//===----------------------------------------------------------------------===//

static bool liesInside(int64_t offset, ArrayRef<int64_t> sizes, ArrayRef<int64_t> strides,
                       int64_t extent) {
  if (llvm::is_contained(sizes, 0))
    return true;
  int64_t lowest = offset, highest = offset;
  for (auto [size, stride] : llvm::zip_equal(sizes, strides)) {
    int64_t span = 0;
    int64_t &end = stride < 0 ? lowest : highest;
    if (llvm::MulOverflow(size - 1, stride, span) || llvm::AddOverflow(end, span, end))
      return false;
  }
  return lowest >= 0 && (!isKnown(extent) || highest < extent);
}

/// False if each axis steps over all the finer ones, as in any layout made by slicing and
/// transposing. The view must lie inside its source.
static bool mayOverlapItself(ArrayRef<int64_t> sizes, ArrayRef<int64_t> strides) {
  if (llvm::is_contained(sizes, 0))
    return false;
  SmallVector<std::pair<int64_t, int64_t>> axes;
  for (auto [size, stride] : llvm::zip_equal(sizes, strides))
    if (size > 1)
      axes.emplace_back(std::abs(stride), size);
  llvm::sort(axes);
  int64_t reach = 0;
  for (auto [stride, size] : axes) {
    if (stride <= reach)
      return true;
    reach += stride * (size - 1);
  }
  return false;
}

template <typename Adaptor>
static LogicalResult inferStrided(Inference infer, Adaptor op) {
  ShapedType source = typeOf(op.getSource());
  ArrayRef<int64_t> sizes = op.getSizes(), strides = op.getStrides();
  Shape extents = shapeOr(source, 1);
  if (extents.size() != 1)
    return infer.fail("needs a source of rank 1, not ", Type(source));
  if (sizes.size() != strides.size())
    return infer.fail("has ", sizes.size(), " sizes but ", strides.size(), " strides");
  if (failed(infer.resolveSizes(sizes, {})))
    return failure();
  if (!liesInside(static_cast<int64_t>(op.getOffset()), sizes, strides, extents.front()))
    return infer.fail("selects ", Type(source.clone(sizes)), " outside ", Type(source));
  return infer.yield(source, sizes);
}

LogicalResult StridedOp::inferReturnTypes(MLIRContext *, std::optional<Location> loc, Adaptor op,
                                          SmallVectorImpl<Type> &types) {
  return inferStrided({loc, getOperationName(), types}, op);
}

FailureOr<Value> StridedOp::buildUpdatedSource(OpBuilder &builder, Location loc, Value source,
                                               Value updated) {
  if (mayOverlapItself(getSizes(), getStrides()))
    return refuseWrite(loc, *this) << "a strided view that may select an element twice";
  return Value(builder.create<UpdateStridedOp>(loc, source.getType(), source, updated,
                                               getOffsetAttr(), getSizesAttr(), getStridesAttr()));
}

LogicalResult UpdateStridedOp::inferReturnTypes(MLIRContext *, std::optional<Location> loc,
                                                Adaptor op, SmallVectorImpl<Type> &types) {
  if (failed(inferUpdate(loc, getOperationName(), op, types, inferStrided<Adaptor>)))
    return failure();
  if (mayOverlapItself(op.getSizes(), op.getStrides()))
    return Inference(loc, getOperationName(), types).fail("may select an element twice");
  return success();
}
