// Decides which tensors are stored, by the memory traffic and arithmetic that each choice costs.

#include "Lowering.h"
#include "ScalarFunctions.h"

#include "downhaul/Codegen/KernelOps.h"

using namespace mlir;
using namespace mlir::dh;

/// The arithmetic that costs about as much as a store and a load.
constexpr int kCheapArithmetic = 4;
/// The arithmetic that may be done once for each row, in place of being stored.
constexpr int kCheapRowArithmetic = 24;
/// The row length over which that is spread thinly enough.
constexpr int64_t kLongRow = 64;

static int costOf(const Expr *node) {
  if (node->kind == Expr::Apply)
    return costOfScalarFunction(node->function);
  return node->kind == Expr::Load && !node->isDirectLoad() ? kCheapArithmetic : 0;
}

static int totalCostOf(const Expr *root) {
  int cost = 0;
  for (const Expr *node : nodesOf(root))
    cost += costOf(node);
  return cost;
}

void Lowering::findSharedValues() {
  // Uses that meet again in one elementwise formula evaluate a value only once. Each value is
  // therefore labelled with the one place, if there is one, that all its uses lead to.
  DenseMap<Value, const void *> places;
  auto addUse = [&](Value value, const void *place) {
    auto [known, isFirst] = places.try_emplace(value, place);
    if (!isFirst && known->second != place)
      sharedValues.insert(value);
  };
  for (Operation &op : llvm::reverse(graph.front())) {
    for (OpOperand &use : op.getOpOperands()) {
      if (!readsElements(use))
        continue;
      if (!op.hasTrait<Pointwise>())
        addUse(use.get(), &use);
      else if (sharedValues.contains(op.getResult(0)))
        addUse(use.get(), &op);
      else
        addUse(use.get(), places.lookup(op.getResult(0)));
    }
  }
}

bool Lowering::isCheapToRepeat(const LazyTensor &tensor) {
  bool longRows = !tensor.shape.empty() && tensor.shape.back().estimate() >= kLongRow;
  SmallPtrSet<const Expr *, 16> varyAlongRows;
  int arithmetic = 0;
  int rowArithmetic = 0;
  int64_t bytesRead = 0;
  for (const Expr *node : nodesOf(tensor.expr)) {
    bool varies = !longRows || (node->hasLayout() && node->layout.strides.back() != 0) ||
                  llvm::any_of(node->operands, [&](auto *e) { return varyAlongRows.contains(e); });
    if (varies)
      varyAlongRows.insert(node);
    (varies ? arithmetic : rowArithmetic) += costOf(node);

    // A load that repeats is served by the cache.
    auto repeats = [&](size_t axis) {
      return node->layout.strides[axis] == 0 && tensor.shape[axis] != 1;
    };
    if (node->kind == Expr::Load && llvm::none_of(llvm::seq(tensor.shape.size()), repeats))
      bytesRead += dhk::bytesOf(node->type);
  }
  return arithmetic <= kCheapArithmetic && rowArithmetic <= kCheapRowArithmetic &&
         bytesRead <= dhk::bytesOf(tensor.expr->type);
}

void Lowering::storeIfCheaper(Value value) {
  const LazyTensor &tensor = tensors.at(value);
  // What a broadcast repeats was weighed before, and is smaller than the result.
  if (tensor.isStored() || tensor.repeats)
    return;
  if (nodesOf(tensor.expr).size() > kLargestFormula ||
      (sharedValues.contains(value) && !isCheapToRepeat(tensor)))
    stored(value);
}

LazyTensor Lowering::repeat(Value value, const View &view) {
  LazyTensor source = tensors.at(value);
  if (productOf(source.shape) == productOf(view.shape))
    return pool.view(source, view);

  // What does not vary along a long row is hoisted out of the row's loop.
  bool hoisted = productOf(source.shape) == 1 ||
                 (view.moves.back().empty() && view.shape.back().estimate() >= kLongRow);
  if (totalCostOf(source.expr) > (hoisted ? kCheapRowArithmetic : 1))
    source = stored(value);
  source.repeats = true;
  return pool.view(source, view);
}

LazyTensor Lowering::allocate(Type element, ArrayRef<SizeExpr> shape) {
  Value buffer = host.allocate(element, productOf(shape));
  writableBuffers.insert(buffer);
  temporaries[buffer] = productOf(shape);
  return {Sizes(shape), pool.load(Layout::rowMajor(buffer, shape))};
}

LazyTensor Lowering::copy(const LazyTensor &tensor) {
  LazyTensor target = allocate(tensor.expr->type, tensor.shape);
  assign(target, tensor);
  return target;
}

LazyTensor Lowering::stored(Value value) {
  if (!tensors.at(value).isStored())
    define(value, copy(tensors.at(value)));
  return tensors.at(value);
}

void Lowering::storeAlong(Value value, unsigned axis) {
  const LazyTensor &tensor = tensors.at(value);
  if (tensor.repeats || (tensor.isStored() && tensor.expr->layout.strides[axis] == 1))
    return;
  SmallVector<int64_t> swap = llvm::to_vector(llvm::seq<int64_t>(tensor.shape.size()));
  std::swap(swap[axis], swap.back());
  LazyTensor swapped = copy(pool.view(tensor, View::transpose(tensor.shape, swap)));
  define(value, pool.view(swapped, View::transpose(swapped.shape, swap)));
}

bool Lowering::isWholeBuffer(const Layout &layout, ArrayRef<SizeExpr> shape) {
  auto temporary = temporaries.find(layout.buffer);
  Layout leading{layout.buffer, layout.offset,
                 Sizes(ArrayRef(layout.strides).take_front(shape.size()))};
  return temporary != temporaries.end() && temporary->second == productOf(shape) &&
         leading == Layout::rowMajor(layout.buffer, shape);
}

void Lowering::assign(const LazyTensor &target, const LazyTensor &source) {
  addLoop({host.getLoc(), target.shape, {{target.expr->layout, source.expr}}});
}

void Lowering::addLoop(Loop loop) {
  size_t kept = loop.shape.size() - loop.reduced;
  if (llvm::is_contained(ArrayRef(loop.shape).take_front(kept), 0))
    return;

  // The loop walks its target in memory order, and has no axis of size 1.
  SmallVector<int64_t> axes;
  auto addAxes = [&](size_t begin, size_t end) {
    for (size_t axis = begin; axis < end; ++axis)
      if (loop.shape[axis] != 1)
        axes.push_back(axis);
  };
  addAxes(0, kept);
  const Sizes &strides = loop.stores.front().target.strides;
  if (!loop.ordered)
    llvm::stable_sort(axes, [&](int64_t lhs, int64_t rhs) {
      return std::abs(strides[lhs].estimate()) > std::abs(strides[rhs].estimate());
    });
  size_t parallel = axes.size();
  addAxes(kept, loop.shape.size());

  View order = View::transpose(loop.shape, axes);
  loop.shape = order.shape;
  loop.reduced = axes.size() - parallel;
  for (Store &store : loop.stores) {
    store.target = order.apply(store.target);
    store.value = pool.view(store.value, order);
    if (store.indirect)
      store.indirect = pool.view(store.indirect, order);
    store.fillsBuffer =
        !store.indirect && isWholeBuffer(store.target, ArrayRef(loop.shape).take_front(parallel));
    if (loop.reduced == 0)
      store.combiner = std::nullopt;
  }
  segments.back().stages.emplace_back(std::move(loop));
}
