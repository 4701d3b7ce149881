// Decides which tensors are stored, by the memory traffic and arithmetic that each choice costs.

#include "Lowering.h"
#include "ScalarCode.h"
#include "ScalarFunctions.h"

#include "downhaul/Codegen/KernelOps.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace mlir;
using namespace mlir::dh;

/// The arithmetic that costs about as much as a store and a load.
constexpr int kCheapArithmetic = 4;
/// The arithmetic that may be done once for each row, in place of being stored.
constexpr int kCheapRowArithmetic = 24;
/// The row length over which that is spread thinly enough.
constexpr int64_t kLongRow = 64;

/// A formula is cut at the first good point within this many nodes of its limit.
constexpr size_t kCutWindow = 64;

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

SmallVector<int64_t> Lowering::memoryOrderOf(const LazyTensor &tensor) {
  SmallVector<int64_t> identity = llvm::to_vector(llvm::seq<int64_t>(tensor.shape.size()));
  std::optional<SmallVector<int64_t>> agreed;
  for (const Expr *node : nodesOf(tensor.expr)) {
    const Sizes &strides = node->layout.strides;
    auto repeats = [&](int64_t axis) { return strides[axis] == 0 && tensor.shape[axis] != 1; };
    if (node->kind != Expr::Load || llvm::any_of(identity, repeats))
      continue;
    // Axes of size 1 come first.
    auto distanceOf = [&](int64_t axis) {
      return tensor.shape[axis] == 1 ? INT64_MAX : std::abs(strides[axis].estimate());
    };
    SmallVector<int64_t> order = identity;
    llvm::stable_sort(order,
                      [&](int64_t lhs, int64_t rhs) { return distanceOf(lhs) > distanceOf(rhs); });
    if (agreed && order != *agreed)
      return identity;
    agreed = order;
  }
  return agreed.value_or(identity);
}

void Lowering::findSharedValues(Block &block) {
  // Uses that meet again in one elementwise formula evaluate a value only once. Each value is
  // therefore labelled with the one place, if there is one, that all its uses lead to.
  DenseMap<Value, const void *> places;
  auto addUse = [&](Value value, const void *place) {
    auto [known, isFirst] = places.try_emplace(value, place);
    if (!isFirst && known->second != place)
      sharedValues.insert(value);
  };
  for (Operation &op : llvm::reverse(block)) {
    for (OpOperand &use : op.getOpOperands()) {
      if (!readsElements(use))
        continue;
      // Halves are stored before they are widened, so that tensor cores can still read them.
      if (machine == Target::Cuda && isa<ConvertOp>(op) && sharedValues.contains(op.getResult(0)) &&
          isa<Float16Type, BFloat16Type>(getElementTypeOrSelf(use.get())))
        sharedValues.insert(use.get());
      if (isShortStack(&op))
        addUse(use.get(), &op);
      else if (!op.hasTrait<Pointwise>())
        addUse(use.get(), &use);
      else if (sharedValues.contains(op.getResult(0)))
        addUse(use.get(), &op);
      else
        addUse(use.get(), places.lookup(op.getResult(0)));
    }
  }
}

void Lowering::findCutPoints(Block &block) {
  // In an unrolled loop these fall at the same place in each step, so that the pieces are equal.
  DenseMap<Operation *, int> endings;
  SmallVector<int> needed;
  int count = 0;
  for (Operation &op : block) {
    if (op.hasTrait<Pointwise>()) {
      ++count;
      ++endings[lastUsers.lookup(op.getResult(0))];
    }
    needed.push_back(count -= endings.lookup(&op));
  }
  for (auto [position, op] : llvm::enumerate(block))
    if (needed[position] ==
        *llvm::min_element(ArrayRef(needed).slice(position).take_front(kCutWindow)))
      cutPoints.insert(&op);
}

void Lowering::cut(Value value) {
  SmallPtrSet<const Expr *, 32> work;
  for (const Expr *node : nodesOf(tensors.at(value).expr))
    if (node->kind == Expr::Apply)
      work.insert(node);
  stored(value);
  // Their loops merge, and the shared work is then done once.
  Operation *op = current->getPrevNode();
  for (size_t steps = 0; op && steps < 2 * kLargestFormula; ++steps, op = op->getPrevNode()) {
    Operation *last = op->hasTrait<Pointwise>() ? lastUsers.lookup(op->getResult(0)) : nullptr;
    if (!last || !current->isBeforeInBlock(last))
      continue;
    const LazyTensor &tensor = tensors.at(op->getResult(0));
    if (!isCheapToRepeat(tensor) &&
        llvm::any_of(nodesOf(tensor.expr), [&](const Expr *node) { return work.contains(node); }))
      stored(op->getResult(0));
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

static bool isFirstUsedAsUpdate(Value value) {
  auto update = dyn_cast<UpdateSliceOp>(*llvm::min_element(
      value.getUsers(), [](Operation *a, Operation *b) { return a->isBeforeInBlock(b); }));
  return update && update.getSource() != value;
}

void Lowering::storeIfCheaper(Value value) {
  const LazyTensor &tensor = tensors.at(value);
  // What a broadcast repeats was weighed before, and is smaller than the result.
  if (tensor.isStored() || tensor.repeats)
    return;
  // Arithmetic on a loop's counter and on sizes is for the host, which needs no kernel for it.
  auto isLoad = [](const Expr *node) { return node->kind == Expr::Load; };
  SmallVector<const Expr *> nodes = nodesOf(tensor.expr);
  bool isIndexing = tensor.shape.empty() && llvm::none_of(nodes, isLoad) && isHostFormula(value);
  if (nodes.size() > kLargestFormula - (cutPoints.contains(current) ? kCutWindow : 0))
    return cut(value);
  // What is taken apart after a product is stored once, as its epilogue.
  bool followsProduct =
      machine == Target::Cpu &&
      llvm::any_of(nodes,
                   [&](const Expr *node) { return products.contains(node->layout.buffer); }) &&
      llvm::any_of(value.getUsers(), llvm::IsaPred<ViewOpInterface>);
  if (!sharedValues.contains(value) || isIndexing || (isCheapToRepeat(tensor) && !followsProduct))
    return;
  if (isFirstUsedAsUpdate(value))
    storedByUpdate.insert(value);
  else
    storeInOrder(value, memoryOrderOf(tensor));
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

LazyTensor Lowering::allocateAround(const LazyTensor &part, ArrayRef<SizeExpr> shape) {
  SmallVector<int64_t> order = memoryOrderOf(part);
  if (order.size() < 3 || order.back() != 1 || part.shape.back() == 1)
    return allocate(part.expr->type, shape);
  // The part may be only one layer on an axis that is longer here.
  order = llvm::to_vector(llvm::seq<int64_t>(shape.size()));
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  LazyTensor whole = allocate(part.expr->type, View::transpose(shape, order).shape);
  return pool.view(whole, View::transpose(whole.shape, invertPermutationVector(order)));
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
  storeInOrder(value, swap);
}

void Lowering::storeInOrder(Value value, ArrayRef<int64_t> order) {
  const LazyTensor &tensor = tensors.at(value);
  LazyTensor permuted = copy(pool.view(tensor, View::transpose(tensor.shape, order)));
  define(value,
         pool.view(permuted, View::transpose(permuted.shape, invertPermutationVector(order))));
}

bool Lowering::isWholeBuffer(const Layout &layout, ArrayRef<SizeExpr> shape) {
  auto temporary = temporaries.find(layout.buffer);
  Layout leading{layout.buffer, layout.offset,
                 Sizes(ArrayRef(layout.strides).take_front(shape.size()))};
  return temporary != temporaries.end() && temporary->second == productOf(shape) &&
         leading == Layout::rowMajor(layout.buffer, shape);
}

void Lowering::assign(const LazyTensor &target, const LazyTensor &source) {
  if (!assignInParts(target, source))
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
    forgetJoinsOf(store.target.buffer);
    store.target = order.apply(store.target);
    store.value = pool.view(store.value, order);
    if (store.indirect)
      store.indirect = pool.view(store.indirect, order);
    store.fillsBuffer =
        !store.indirect && isWholeBuffer(store.target, ArrayRef(loop.shape).take_front(parallel));
    // A formula is stored when a later op needs it, but that op has no part in the work.
    if (store.fillsBuffer && !store.combiner && store.value->origin)
      store.origin = store.value->origin;
    else
      store.origin = loop.loc;
    if (loop.reduced == 0)
      store.combiner = std::nullopt;
  }
  if (!scalars || !scalars->unroll(loop))
    segments.back().stages.emplace_back(std::move(loop));
}
