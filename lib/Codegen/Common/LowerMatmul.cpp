// Large matrix products, and operands that they read where they lie: the windows of a convolution,
// and weights that are packed already.

#include "Lowering.h"

#include "downhaul/Codegen/KernelOps.h"
#include "downhaul/Runtime/Products.h"

using namespace mlir;
using namespace mlir::dh;

namespace {

/// How many ops may stand between a reshape and the product that reads it.
constexpr int kLongestWait = 64;
/// Up to this many rows, packing them is cheaper than packing the other operand.
constexpr int64_t kFewRows = 16;
/// A deep product is cut into a fixed number of pieces, so that threads do not change its sums.
constexpr int64_t kDepthPieces = 16;
constexpr int64_t kShortestPiece = 512;
/// Shorter runs of a folded depth are better copied by a kernel.
constexpr int64_t kShortestRun = 8;

/// Matrices whose rows and columns are each several axes of a stored tensor. `dhk.matmul` says
/// what the folds mean.
struct FoldedMatrix {
  Layout layout;
  Sizes rowFolds, columnFolds;
};

std::optional<FoldedMatrix> fold(const LazyTensor &source, ArrayRef<SizeExpr> shape) {
  const Layout &from = source.expr->layout;
  size_t axis = source.shape.size();
  auto foldAxes = [&](const SizeExpr &size, SizeExpr &stride, Sizes &folds) {
    SizeExpr run = 1, next;
    while (run != size && axis > 0) {
      if (source.shape[--axis] == 1)
        continue;
      if (run == 1)
        stride = from.strides[axis];
      else if (from.strides[axis] != next)
        folds.append({run, from.strides[axis] - next});
      next = from.strides[axis] * source.shape[axis];
      run = run * source.shape[axis];
    }
    return run == size;
  };
  FoldedMatrix matrix;
  SizeExpr rowStride, columnStride;
  if (!foldAxes(shape.back(), columnStride, matrix.columnFolds) ||
      !foldAxes(shape[shape.size() - 2], rowStride, matrix.rowFolds))
    return std::nullopt;
  std::optional<Layout> batch =
      reshapeLayout(from, ArrayRef(source.shape).take_front(axis), shape.drop_back(2));
  if (!batch)
    return std::nullopt;
  matrix.layout = *batch;
  matrix.layout.strides.append({rowStride, columnStride});
  return matrix;
}

bool isPacked(const FoldedMatrix &matrix, ArrayRef<SizeExpr> shape, Type element) {
  int64_t line = kDhLineBytes / dhk::bytesOf(element);
  const SizeExpr &depth = shape[shape.size() - 2];
  return ArrayRef(matrix.layout.strides).take_back(2) == ArrayRef<SizeExpr>{line, 1} &&
         matrix.rowFolds.empty() && matrix.columnFolds == Sizes{line, (depth - 1) * line} &&
         shape.back().isStatic() && shape.back().estimate() % (line * kDhMostLines) == 0;
}

bool hasLongRuns(const FoldedMatrix &matrix) {
  return matrix.layout.strides.back() == 1 &&
         (matrix.columnFolds.empty() || matrix.columnFolds.front().estimate() >= kShortestRun);
}

/// Whether `user` soon follows, with no op between that may write in place.
bool followsUndisturbed(Operation *op, Operation *user) {
  for (int count = 0; count < kLongestWait && (op = op->getNextNode()); ++count) {
    if (op == user)
      return true;
    if (op->getNumRegions() != 0 || isUpdate(op) || isa<ScatterOp>(op))
      return false;
  }
  return false;
}

/// How many columns of a product are used, if only its first ones are.
std::optional<int64_t> usedColumnsOf(DotOp op) {
  auto slice = op->hasOneUse() ? dyn_cast<SliceOp>(*op->user_begin()) : nullptr;
  if (!slice || slice.getStaticStarts().back() != 0 || slice.getSteps().back() != 1)
    return std::nullopt;
  int64_t used = slice.getStaticSizes().back();
  return used > 1 && used < op.getType().getShape().back() ? std::optional(used) : std::nullopt;
}

/// Whether a product's one user puts its rows last, as the gradient of a layer's weights does.
bool isOnlyTransposed(DotOp op) {
  auto transpose = op->hasOneUse() ? dyn_cast<TransposeOp>(*op->user_begin()) : nullptr;
  return transpose && transpose.getPermutation().back() == op.getType().getRank() - 2;
}

/// A batch that shares its right operand is one tall product, which packs that operand once.
void mergeBatchIntoRows(Matmul &matmul) {
  for (size_t row = matmul.sizes.size() - 3; row > 0; --row) {
    Sizes &strides = matmul.lhs.strides;
    const SizeExpr &batch = matmul.sizes[row - 1];
    if (matmul.rhs.strides[row - 1] != 0 ||
        (batch != 1 &&
         (!matmul.rowFolds.empty() || strides[row - 1] != strides[row] * matmul.sizes[row])))
      break;
    matmul.sizes[row] = matmul.sizes[row] * batch;
    for (Sizes *list : {&matmul.sizes, &strides, &matmul.rhs.strides})
      list->erase(list->begin() + row - 1);
  }
}

/// Whether a product's depth is so much the largest of its sizes that threads should share that.
bool isDeep(const Matmul &matmul) {
  if (matmul.sizes.size() != 3 || matmul.packed || !matmul.depthFolds.empty() ||
      !productOf(matmul.sizes).isStatic())
    return false;
  int64_t side = std::max({matmul.sizes[0].estimate(), matmul.sizes[1].estimate(), kShortestPiece});
  return matmul.sizes[2].estimate() >= kDepthPieces * side;
}

/// A batch of products over equal pieces of the depth, and the product over what they leave.
std::pair<Matmul, Matmul> cutAlongDepth(const Matmul &matmul) {
  int64_t depth = matmul.sizes[2].estimate();
  int64_t length = depth / kDepthPieces;
  SizeExpr lhsStep = matmul.lhs.strides[1] * length, rhsStep = matmul.rhs.strides[0] * length;
  Matmul pieces = matmul, rest = matmul;
  pieces.sizes = {kDepthPieces, matmul.sizes[0], matmul.sizes[1], length};
  pieces.lhs.strides.insert(pieces.lhs.strides.begin(), lhsStep);
  pieces.rhs.strides.insert(pieces.rhs.strides.begin(), rhsStep);
  rest.sizes[2] = depth % kDepthPieces;
  rest.lhs.offset = rest.lhs.offset + lhsStep * kDepthPieces;
  rest.rhs.offset = rest.rhs.offset + rhsStep * kDepthPieces;
  return {pieces, rest};
}

} // namespace

/// The halves that a formula widens to singles, if that is all it does.
static const Expr *halvesOf(const Expr *expr) {
  bool widens = expr->function == ConvertOp::getOperationName() && expr->type.isF32() &&
                isa<Float16Type, BFloat16Type>(expr->operands.front()->type);
  return widens ? expr->operands.front() : nullptr;
}

/// The type that tensor cores should give a product, or null. Their sums are less exact, so they
/// do not get float16 that a user has widened. NumPy's own `@` widens bfloat16.
static Type tensorCoreResultOf(DotOp op, const Expr *lhs, const Expr *rhs) {
  if (!halvesOf(lhs) || !halvesOf(rhs) || halvesOf(lhs)->type != halvesOf(rhs)->type)
    return {};
  Type half = halvesOf(lhs)->type;
  auto rounding = op->hasOneUse() ? dyn_cast<ConvertOp>(*op->user_begin()) : nullptr;
  if (rounding && getElementTypeOrSelf(rounding.getType()) == half)
    return half;
  return half.isBF16() ? lhs->type : Type();
}

LazyTensor Lowering::lowerMatmul(DotOp op, const Sizes &sizes) {
  Type type;
  if (machine == Target::Cuda)
    type = tensorCoreResultOf(op, tensors.at(op.getLhs()).expr, tensors.at(op.getRhs()).expr);
  auto prepare = [&](Value operand) -> FoldedMatrix {
    LazyTensor tensor = tensors.at(operand);
    if (auto source = unreshaped.find(operand); source != unreshaped.end())
      return *fold(source->second, tensor.shape);
    if (type) {
      tensor.expr = halvesOf(tensor.expr);
      return {(tensor.isStored() ? tensor : copy(tensor)).expr->layout, {}, {}};
    }
    // A formula that is stored in the order of what it reads can be another product's epilogue.
    if (machine == Target::Cpu && !tensor.isStored()) {
      SmallVector<int64_t> order = memoryOrderOf(tensor);
      if (order.back() + 2 >= static_cast<int64_t>(order.size()))
        storeInOrder(operand, order);
    }
    return {stored(operand).expr->layout, {}, {}};
  };
  FoldedMatrix lhs = prepare(op.getLhs());
  FoldedMatrix rhs = prepare(op.getRhs());

  // Packed weights are padded, and a slice then drops the columns that this adds.
  bool packed = unreshaped.contains(op.getRhs());
  Sizes computed = sizes;
  if (std::optional<int64_t> used = packed ? usedColumnsOf(op) : std::nullopt)
    computed[sizes.size() - 2] = *used;
  // The transpose of a product is the product of the transposes, and then needs no copy.
  size_t row = sizes.size() - 3;
  // It also lets a few rows be packed, in place of a large transposed operand.
  bool packsFewer = machine == Target::Cpu && sizes[row].estimate() <= kFewRows &&
                    sizes[row + 1].estimate() >= 8 * kFewRows && rhs.layout.strides[row] == 1;
  bool transposes =
      !packed && !unreshaped.contains(op.getLhs()) && (packsFewer || isOnlyTransposed(op));
  if (transposes) {
    std::swap(lhs, rhs);
    for (Sizes *list : {&computed, &lhs.layout.strides, &rhs.layout.strides})
      std::swap((*list)[row], (*list)[row + 1]);
  }
  Matmul matmul{host.getLoc(), computed,     lhs.layout,      rhs.layout,
                nullptr,       lhs.rowFolds, lhs.columnFolds, packed};
  auto multiply = [&](Matmul part) {
    LazyTensor product =
        allocate(type ? type : op.getType().getElementType(), ArrayRef(part.sizes).drop_back());
    part.product = product.expr->layout.buffer;
    mergeBatchIntoRows(part);
    products.insert(part.product);
    segments.back().stages.emplace_back(std::move(part));
    return product;
  };

  LazyTensor product;
  if (machine == Target::Cpu && isDeep(matmul)) {
    auto [pieces, rest] = cutAlongDepth(matmul);
    product = multiply(pieces);
    product =
        reduce(pool.view(product, View::transpose(product.shape, {1, 2, 0})), 1, Combiner::add,
               /*keepsInnermost=*/true);
    if (rest.sizes.back() != 0)
      product.expr = pool.apply<AddOp>(product.expr, multiply(rest).expr);
  } else {
    product = multiply(matmul);
  }
  if (transposes) {
    SmallVector<int64_t> order = llvm::to_vector(llvm::seq<int64_t>(product.shape.size()));
    std::swap(order[row], order[row + 1]);
    product = pool.view(product, View::transpose(product.shape, order));
  }
  return {Sizes(ArrayRef(sizes).drop_back()), product.expr};
}

std::optional<LazyTensor> Lowering::putOffReshape(ReshapeOp op, const Sizes &shape) {
  LazyTensor source = tensors.at(op.getSource());
  if (machine != Target::Cpu || !source.isStored() || !op->hasOneUse())
    return std::nullopt;
  OpOperand &use = *op->use_begin();
  if (!isa<DotOp>(use.getOwner()) || !followsUndisturbed(op, use.getOwner()))
    return std::nullopt;
  // Its type may promise sizes that would later take the place of these.
  for (auto [size, written] : llvm::zip_equal(shape, op.getType().getShape()))
    if (!ShapedType::isDynamic(written) && size != written)
      return std::nullopt;
  std::optional<FoldedMatrix> matrix = fold(source, shape);
  if (!matrix || !(use.getOperandNumber() == 0 ? hasLongRuns(*matrix)
                                               : isPacked(*matrix, shape, source.expr->type)))
    return std::nullopt;
  unreshaped[op.getResult()] = source;
  return LazyTensor{shape, pool.load(matrix->layout), /*repeats=*/true};
}

void Lowering::finishReshape(Value value) {
  if (auto source = unreshaped.find(value); source != unreshaped.end())
    define(value, *pool.reshape(copy(source->second), tensors.at(value).shape));
}

std::optional<LazyTensor> Lowering::stackAsView(ConcatOp op, const Sizes &shape) {
  unsigned axis = op.getAxis();
  if (op.getInputs().size() < 2)
    return std::nullopt;
  Layout stack = tensors.at(op.getInputs()[0]).expr->layout;
  SizeExpr step = tensors.at(op.getInputs()[1]).expr->layout.offset - stack.offset;
  Layout next = stack;
  for (Value input : op.getInputs()) {
    const LazyTensor &layer = tensors.at(input);
    if (!layer.isStored() || layer.shape[axis] != 1 || layer.expr->layout != next)
      return std::nullopt;
    next.offset = next.offset + step;
  }
  stack.strides[axis] = step;
  stack = View::slice({}, shape).apply(stack);
  return LazyTensor{shape, pool.load(stack), !Footprint{stack, shape}.reachesEachOnce()};
}
