// Reductions, running ones, sorts, and matrix products, of which the thin ones are reductions too.

#include "Lowering.h"
#include "ScalarFunctions.h"

#include "downhaul/Codegen/KernelOps.h"
#include "downhaul/Runtime/Products.h"

using namespace mlir;
using namespace mlir::dh;

/// A reduction this short is written out, and so stays a formula.
constexpr int64_t kLongestUnrolled = 4;
/// Below this many multiplications for each matrix, packing costs more than it saves.
constexpr int64_t kSmallProduct = 512;
/// On a GPU, a matrix with fewer elements leaves most of a tile empty, unless its sum is long.
constexpr int64_t kSmallMatrix = 512;
constexpr int64_t kLongSum = 256;

void Lowering::addReduction(const LazyTensor &target, const LazyTensor &input, Combiner combiner,
                            std::optional<unsigned> sideBySide) {
  Layout layout = target.expr->layout;
  layout.strides.resize(input.shape.size());
  unsigned reduced = input.shape.size() - target.shape.size();
  if (!sideBySide)
    return addLoop(
        {host.getLoc(), input.shape, {{layout, input.expr, nullptr, combiner}}, reduced});
  Loop loop{host.getLoc(), input.shape, {}, reduced};
  loop.shape[*sideBySide] = 1;
  for (int64_t position = 0; position < input.shape[*sideBySide].estimate(); ++position) {
    View line = View::narrow(input.shape, *sideBySide, position, 1);
    loop.stores.push_back({line.apply(layout), pool.view(input.expr, line), nullptr, combiner});
  }
  addLoop(std::move(loop));
}

LazyTensor Lowering::reduce(LazyTensor input, unsigned count, Combiner combiner,
                            bool keepsInnermost) {
  Sizes shape(ArrayRef(input.shape).drop_back(count));
  SizeExpr length = productOf(ArrayRef(input.shape).take_back(count));
  Type type = input.expr->type;
  if (length == 0)
    return {shape, pool.constant(identityOf(combiner, type))};

  Sizes flat = shape;
  flat.push_back(length);
  if (std::optional<LazyTensor> flattened = pool.reshape(input, flat)) {
    input = *flattened;
    count = 1;
  }

  if (count == 1 && length.estimate() <= kLongestUnrolled &&
      (length == 1 || length.estimate() * nodesOf(input.expr).size() <= kLargestFormula)) {
    // A sum starts from +0, which shows when all its terms are -0.
    bool fromZero = combiner == Combiner::add && isa<FloatType>(type);
    const Expr *total = fromZero ? pool.integer(type, 0) : nullptr;
    for (int64_t position = 0; position < length.estimate(); ++position) {
      View view = View::slice(Sizes(shape.size()), shape);
      view.starts.push_back(position);
      const Expr *term = pool.view(input.expr, view);
      total = total ? pool.apply(functionOf(combiner), type, {total, term}) : term;
    }
    return {shape, total, input.repeats && total->isDirectLoad()};
  }

  // A vector holds twice as many 32-bit counters.
  if (combiner == Combiner::add && type.isSignlessInteger(64) && length.isStatic() &&
      length.estimate() <= INT32_MAX && input.expr->function == ConvertOp::getOperationName() &&
      input.expr->operands.front()->type.isInteger(1)) {
    input.expr = pool.apply(input.expr->function, host.getI32Type(), input.expr->operands);
    LazyTensor total = reduce(input, count, combiner, keepsInnermost);
    return {shape, pool.apply(ConvertOp::getOperationName(), type, total.expr)};
  }

  if (std::optional<LazyTensor> result = reduceInParts(input, count, combiner, keepsInnermost))
    return *result;

  LazyTensor result = allocate(type, shape);
  addReduction(result, input, combiner);
  return result;
}

LazyTensor Lowering::lowerReduce(ReduceOp op) {
  LazyTensor input = tensors.at(op.getInput());
  ArrayRef<int64_t> axes = op.getAxes();
  int64_t rank = input.shape.size();
  SmallVector<int64_t> order;
  for (int64_t axis = 0; axis < rank; ++axis)
    if (!llvm::is_contained(axes, axis))
      order.push_back(axis);
  order.append(axes.begin(), axes.end());
  return reduce(pool.view(input, View::transpose(input.shape, order)), axes.size(),
                op.getCombiner(), !llvm::is_contained(axes, rank - 1));
}

void Lowering::addScan(const LazyTensor &target, const LazyTensor &input, Combiner combiner) {
  Store store{target.expr->layout, input.expr, nullptr, combiner};
  addLoop({host.getLoc(), input.shape, {store}, /*reduced=*/1});
}

LazyTensor Lowering::lowerCumulative(CumulativeOp op) {
  LazyTensor input = tensors.at(op.getInput());
  LazyTensor result = allocate(input.expr->type, input.shape);
  if (productOf(input.shape) == 0)
    return result;
  SmallVector<int64_t> order = llvm::to_vector(llvm::seq<int64_t>(input.shape.size()));
  std::rotate(order.begin() + op.getAxis(), order.begin() + op.getAxis() + 1, order.end());
  View view = View::transpose(input.shape, order);
  if (!scanInParts(pool.view(result, view), pool.view(input, view), op.getCombiner()))
    addScan(pool.view(result, view), pool.view(input, view), op.getCombiner());
  return result;
}

/// How many places at the start and at the end of a value's last axis nothing reads. It looks only
/// a few ops ahead.
static std::pair<int64_t, int64_t> countUnreadEnds(Value value, int depth = 4) {
  auto type = cast<ShapedType>(value.getType());
  int64_t length = type.getShape().back();
  if (ShapedType::isDynamic(length) || depth == 0)
    return {0, 0};
  int64_t first = length, last = length;
  for (OpOperand &use : value.getUses()) {
    Operation *user = use.getOwner();
    std::pair<int64_t, int64_t> unread{0, 0};
    if (auto slice = dyn_cast<SliceOp>(user)) {
      int64_t start = slice.getStaticStarts().back(), size = slice.getStaticSizes().back();
      int64_t step = slice.getSteps().back();
      if (start >= 0 && size == length && std::abs(step) == 1) {
        unread = countUnreadEnds(slice, depth - 1);
        if (step < 0)
          std::swap(unread.first, unread.second);
      } else if (start >= 0 && size > 0) {
        int64_t end = start + (size - 1) * step;
        unread = {std::min(start, end), length - 1 - std::max(start, end)};
      }
    } else if (user->hasTrait<Pointwise>() || (isa<GatherOp>(user) && use.getOperandNumber() > 0)) {
      // A gather clamps whatever the other places hold.
      if (cast<ShapedType>(user->getResult(0).getType()).getShape() == type.getShape())
        unread = countUnreadEnds(user->getResult(0), depth - 1);
    }
    first = std::min(first, unread.first);
    last = std::min(last, unread.second);
  }
  return {std::max<int64_t>(first, 0), std::max<int64_t>(last, 0)};
}

LazyTensor Lowering::lowerArgsort(ArgsortOp op) {
  LazyTensor input = tensors.at(op.getInput());
  LazyTensor keys = copy({input.shape, pool.apply(kSortKey, host.getI64Type(), input.expr)});
  auto [first, last] = machine == Target::Cpu ? countUnreadEnds(op) : std::pair<int64_t, int64_t>();
  return orderOf(keys, first, last);
}

LazyTensor Lowering::orderOf(const LazyTensor &keys, int64_t skipFirst, int64_t skipLast) {
  LazyTensor order = allocate(host.getI64Type(), keys.shape);
  Value rows = host.valueOf(productOf(ArrayRef(keys.shape).drop_back()));
  endSegment(host.create<dhk::SortOp>(keys.expr->layout.buffer, order.expr->layout.buffer, rows,
                                      host.valueOf(keys.shape.back()), skipFirst, skipLast));
  return order;
}

LazyTensor Lowering::lowerDot(DotOp op) {
  Sizes lhs = tensors.at(op.getLhs()).shape;
  Sizes rhs = tensors.at(op.getRhs()).shape;
  unsigned row = lhs.size() - 2;
  Sizes batch = host.unify(ArrayRef(lhs).drop_back(2), ArrayRef(rhs).drop_back(2));
  SizeExpr m = lhs[row];
  SizeExpr n = rhs[row + 1];
  SizeExpr k = host.unify(lhs[row + 1], rhs[row]);
  Sizes sizes = batch;
  sizes.append({m, n, k});

  bool isLarge = m != 1 && n != 1 && productOf(sizes) != 0 && k.estimate() > kLongestUnrolled &&
                 (m * n * k).estimate() >= kSmallProduct;
  unsigned shortAxis = m.estimate() <= n.estimate() ? row : row + 1;
  bool isThin = sizes[shortAxis].estimate() <= kDhThinProduct;
  bool fillsTiles =
      machine != Target::Cuda || (m * n).estimate() >= kSmallMatrix || k.estimate() >= kLongSum;
  if (isLarge && !isThin && fillsTiles &&
      isa<Float32Type, Float64Type>(op.getType().getElementType()))
    return lowerMatmul(op, sizes);
  finishReshape(op.getLhs());
  finishReshape(op.getRhs());

  // Vectors run along the sum where the large operand does, and then the small one must too.
  if (isLarge && isThin) {
    unsigned small = shortAxis - row;
    const LazyTensor &large = tensors.at(op.getOperand(1 - small));
    if (large.isStored() && large.expr->layout.strides[row + small] == 1)
      storeAlong(op.getOperand(small), row + 1 - small);
  }

  View left = View::slice({}, batch);
  left.addAxis(m, {{row, 1}});
  left.addAxis(n, {});
  left.addAxis(k, {{row + 1, 1}});
  View right = View::slice({}, batch);
  right.addAxis(m, {});
  right.addAxis(n, {{row + 1, 1}});
  right.addAxis(k, {{row, 1}});
  const Expr *leftFactor = repeat(op.getLhs(), left).expr;
  const Expr *rightFactor = repeat(op.getRhs(), right).expr;
  LazyTensor products{sizes, pool.apply<MulOp>(leftFactor, rightFactor)};
  bool keepsInnermost = rightFactor->isDirectLoad() && rightFactor->layout.strides[row + 1] == 1;
  bool keepsRows =
      machine == Target::Cpu && leftFactor->isDirectLoad() && leftFactor->layout.strides[row] == 1;
  if (!isLarge || !isThin)
    return reduce(products, 1, Combiner::add, keepsInnermost || (n == 1 && keepsRows));

  // Results that are accumulated in memory must be adjacent there.
  bool isTransposed = shortAxis != row && keepsRows;
  auto transposed = [&](const LazyTensor &tensor) {
    SmallVector<int64_t> order = llvm::to_vector(llvm::seq<int64_t>(tensor.shape.size()));
    std::swap(order[row], order[row + 1]);
    return isTransposed ? pool.view(tensor, View::transpose(tensor.shape, order)) : tensor;
  };
  products = transposed(products);
  keepsInnermost = isTransposed || (keepsInnermost && shortAxis == row);
  shortAxis = isTransposed ? row : shortAxis;
  if (machine == Target::Cpu)
    if (auto sums = reduceInParts(products, 1, Combiner::add, keepsInnermost, shortAxis))
      return transposed(*sums);
  LazyTensor result = allocate(products.expr->type, ArrayRef(products.shape).drop_back());
  addReduction(result, products, Combiner::add, shortAxis);
  return transposed(result);
}
