// Reductions, running ones, sorts, and matrix products, of which the thin ones are reductions too.

#include "Lowering.h"
#include "ScalarFunctions.h"

#include "downhaul/Codegen/KernelOps.h"

using namespace mlir;
using namespace mlir::dh;

/// A reduction this short is written out, and so stays a formula.
constexpr int64_t kLongestUnrolled = 4;
/// A reduction with fewer results than this has too few rows to share among threads.
constexpr int64_t kFewResults = 16;
/// The same where each result is a column: threads would share every cache line that they read.
constexpr int64_t kFewColumns = 256;
/// The elements that repay a second stage.
constexpr int64_t kLongReduction = 32768;
/// Below this many multiplications for each matrix, packing costs more than it saves.
constexpr int64_t kSmallProduct = 512;
/// A product with this few rows or columns reads its large operand once, where it lies.
constexpr int64_t kThinProduct = 4;

/// How many parts a long axis is cut into. It never depends on the thread count, and so neither
/// does the result.
static int64_t partsOf(const SizeExpr &length) {
  constexpr int64_t usual = 32;
  std::optional<int64_t> known = length.getStatic();
  if (!known)
    return usual;
  for (int64_t parts = usual; parts <= 2 * usual; parts += 2)
    if (*known % parts == 0)
      return parts;
  return std::min(usual, *known);
}

void Lowering::addReduction(const LazyTensor &target, const LazyTensor &input, Combiner combiner) {
  Layout layout = target.expr->layout;
  layout.strides.resize(input.shape.size());
  unsigned reduced = input.shape.size() - target.shape.size();
  addLoop({host.getLoc(), input.shape, {{layout, input.expr, nullptr, combiner}}, reduced});
}

LazyTensor Lowering::reduceInParts(const LazyTensor &input, unsigned count, Combiner combiner) {
  unsigned kept = input.shape.size() - count;
  unsigned cut = kept;
  for (unsigned axis = kept; axis < input.shape.size(); ++axis)
    cut = input.shape[axis].estimate() > input.shape[cut].estimate() ? axis : cut;
  SizeExpr length = input.shape[cut];
  int64_t parts = partsOf(length);
  SizeExpr partLength = host.divide(length, parts);
  SizeExpr rest = length - partLength * parts;

  Sizes partialShape(ArrayRef(input.shape).take_front(kept));
  partialShape.insert(partialShape.begin(), parts + (rest == 0 ? 0 : 1));
  LazyTensor partials = allocate(input.expr->type, partialShape);
  auto addParts = [&](int64_t first, int64_t number, const SizeExpr &size) {
    View view = View::narrow(input.shape, cut, partLength * first, size);
    view.shape.insert(view.shape.begin(), number);
    view.moves.insert(view.moves.begin(), SmallVector<View::Move, 1>{{cut, partLength}});
    addReduction(pool.view(partials, View::narrow(partialShape, 0, first, number)),
                 pool.view(input, view), combiner);
  };
  addParts(0, parts, partLength);
  if (rest != 0)
    addParts(parts, 1, rest);

  SmallVector<int64_t> partsLast = llvm::to_vector(llvm::seq<int64_t>(1, kept + 1));
  partsLast.push_back(0);
  LazyTensor result = allocate(input.expr->type, ArrayRef(input.shape).take_front(kept));
  addReduction(result, pool.view(partials, View::transpose(partialShape, partsLast)), combiner);
  return result;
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

  int64_t results = productOf(shape).estimate();
  if (results < (keepsInnermost ? kFewColumns : kFewResults) &&
      length.estimate() >= kLongReduction / std::clamp<int64_t>(results, 1, kFewResults))
    return reduceInParts(input, count, combiner);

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

LazyTensor Lowering::lowerCumulative(CumulativeOp op) {
  LazyTensor input = tensors.at(op.getInput());
  LazyTensor result = allocate(input.expr->type, input.shape);
  if (productOf(input.shape) == 0)
    return result;
  SmallVector<int64_t> order = llvm::to_vector(llvm::seq<int64_t>(input.shape.size()));
  std::rotate(order.begin() + op.getAxis(), order.begin() + op.getAxis() + 1, order.end());
  View view = View::transpose(input.shape, order);
  Store store{view.apply(result.expr->layout), pool.view(input.expr, view), nullptr,
              op.getCombiner()};
  addLoop({host.getLoc(), view.shape, {store}, /*reduced=*/1});
  return result;
}

LazyTensor Lowering::lowerArgsort(ArgsortOp op) {
  LazyTensor input = tensors.at(op.getInput());
  LazyTensor keys = copy({input.shape, pool.apply(kSortKey, host.getI64Type(), input.expr)});
  LazyTensor order = allocate(host.getI64Type(), input.shape);
  Value rows = host.valueOf(productOf(ArrayRef(input.shape).drop_back()));
  endSegment(host.create<dhk::SortOp>(keys.expr->layout.buffer, order.expr->layout.buffer, rows,
                                      host.valueOf(input.shape.back())));
  return order;
}

LazyTensor Lowering::lowerMatmul(DotOp op, const Sizes &sizes) {
  LazyTensor lhs = stored(op.getLhs());
  LazyTensor rhs = stored(op.getRhs());
  LazyTensor product = allocate(lhs.expr->type, ArrayRef(sizes).drop_back());
  Matmul matmul{host.getLoc(), sizes, lhs.expr->layout, rhs.expr->layout,
                product.expr->layout.buffer};

  // A batch that shares its right operand is one tall product, which packs that operand once.
  for (size_t row = sizes.size() - 3; row > 0; --row) {
    Sizes &strides = matmul.lhs.strides;
    const SizeExpr &batch = matmul.sizes[row - 1];
    if (matmul.rhs.strides[row - 1] != 0 ||
        (batch != 1 && strides[row - 1] != strides[row] * matmul.sizes[row]))
      break;
    matmul.sizes[row] = matmul.sizes[row] * batch;
    for (Sizes *list : {&matmul.sizes, &strides, &matmul.rhs.strides})
      list->erase(list->begin() + row - 1);
  }
  segments.back().stages.emplace_back(std::move(matmul));
  return product;
}

LazyTensor Lowering::sumSideBySide(const LazyTensor &terms, unsigned axis) {
  LazyTensor result = allocate(terms.expr->type, ArrayRef(terms.shape).drop_back());
  Layout target = result.expr->layout;
  target.strides.push_back(0);
  Loop loop{host.getLoc(), terms.shape, {}, /*reduced=*/1};
  loop.shape[axis] = 1;
  for (int64_t position = 0; position < terms.shape[axis].estimate(); ++position) {
    View line = View::narrow(terms.shape, axis, position, 1);
    loop.stores.push_back(
        {line.apply(target), pool.view(terms.expr, line), nullptr, Combiner::add});
  }
  addLoop(std::move(loop));
  return result;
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
  bool isThin = sizes[shortAxis].estimate() <= kThinProduct;
  if (isLarge && !isThin && isa<Float32Type, Float64Type>(op.getType().getElementType()))
    return lowerMatmul(op, sizes);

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
  if (isLarge && isThin)
    return sumSideBySide(products, shortAxis);
  bool keepsInnermost = rightFactor->isDirectLoad() && rightFactor->layout.strides[row + 1] == 1;
  return reduce(products, 1, Combiner::add, keepsInnermost);
}
