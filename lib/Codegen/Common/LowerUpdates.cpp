// Ops that write part of a tensor, in place wherever no later reader could tell.

#include "Lowering.h"
#include "ScalarFunctions.h"

#include "downhaul/Codegen/KernelOps.h"

using namespace mlir;
using namespace mlir::dh;

/// An update of up to this many elements is as cheap to copy as parts of it are.
constexpr int64_t kSmallUpdate = 64;

/// One thread of a GPU scatters this many elements in turn sooner than they could be sorted.
constexpr int64_t kShortScatter = 32;

/// Whether `reader` may read an element of `written`, other than through the load `except`.
static bool mayRead(const LazyTensor &reader, const Footprint &written,
                    const Expr *except = nullptr) {
  return llvm::any_of(nodesOf(reader.expr), [&](const Expr *node) {
    return node->kind == Expr::Load && node != except &&
           node->layout.buffer == written.layout.buffer &&
           (!node->isDirectLoad() || !written.isDisjointFrom({node->layout, reader.shape}));
  });
}

bool dh::overlapsItself(const LazyTensor &target, const LazyTensor &source) {
  return mayRead(source, target.footprint(), target.expr);
}

/// The slices around a box, if it is one that covers most of `shape`.
static std::optional<std::vector<View>> borderOf(Operation *update, const View &box,
                                                 ArrayRef<SizeExpr> shape) {
  auto slice = dyn_cast<UpdateSliceOp>(update);
  SizeExpr whole = productOf(shape);
  if (!slice || !llvm::all_of(slice.getSteps(), [](int64_t step) { return step == 1; }) ||
      !whole.isStatic() || !isAtMost(whole * 3, productOf(box.shape) * 4))
    return std::nullopt;

  std::vector<View> border;
  Sizes starts(shape.size());
  Sizes sizes(shape);
  for (unsigned axis = 0; axis < shape.size(); ++axis) {
    sizes[axis] = box.starts[axis];
    border.push_back(View::slice(starts, sizes));
    starts[axis] = box.starts[axis] + box.shape[axis];
    sizes[axis] = shape[axis] - starts[axis];
    border.push_back(View::slice(starts, sizes));
    starts[axis] = box.starts[axis];
    sizes[axis] = box.shape[axis];
    // A box that is out of range has no border. A check refuses it at run time.
    if (border.back().shape[axis].estimate() < 0)
      return std::nullopt;
  }
  return border;
}

SmallVector<Value> Lowering::laterReadersOf(Value buffer) {
  SmallVector<Value> &list = readers[buffer];
  llvm::erase_if(list, [&](Value value) {
    Operation *last = lastUsers.lookup(value);
    return !last || !current->isBeforeInBlock(last) ||
           llvm::none_of(nodesOf(tensors.at(value).expr),
                         [&](const Expr *node) { return node->layout.buffer == buffer; });
  });
  return list;
}

void Lowering::dropOverwrittenReaders(SmallVector<Value> &later, const LazyTensor &source) {
  // A write through nested views is update(a, update(view(a), x)). The outer update still needs
  // `a`, but not the part that it replaces, so the inner one may write there.
  std::vector<Footprint> replaced{source.footprint()};
  auto isOverwritten = [&](Value value) {
    const LazyTensor &tensor = tensors.at(value);
    if (!tensor.isStored() || tensor.repeats)
      return false;
    for (OpOperand &use : value.getUses()) {
      Operation *user = use.getOwner();
      if (!current->isBeforeInBlock(user) || !readsElements(use))
        continue;
      if (!isUpdate(user) || use.getOperandNumber() != 0 ||
          !llvm::all_of(user->getOperands().drop_front(2),
                        [&](Value size) { return sizes.contains(size); }))
        return false;
      View view = selectionOf(user, tensor.shape);
      Footprint part{view.apply(tensor.expr->layout), view.shape};
      if (llvm::none_of(llvm::reverse(replaced),
                        [&](const Footprint &f) { return f.hasSameElements(part); }))
        return false;
    }
    replaced.push_back(tensor.footprint());
    return true;
  };
  // Inner views come later, and each excuses the one around it.
  std::reverse(later.begin(), later.end());
  for (size_t before = 0; before != later.size();) {
    before = later.size();
    llvm::erase_if(later, isOverwritten);
  }
}

bool Lowering::prepareInPlace(const LazyTensor &source, const Footprint &written) {
  if (!source.isStored() || source.repeats || !writableBuffers.contains(written.layout.buffer))
    return false;
  SmallVector<Value> later = laterReadersOf(written.layout.buffer);
  llvm::erase_if(later, [&](Value value) { return !mayRead(tensors.at(value), written); });
  dropOverwrittenReaders(later, source);

  // Those that remain are copied, unless copying the source is cheaper.
  SizeExpr copied = 0;
  auto countAxes = [](const Sizes &shape) { return shape.size() - llvm::count(shape, 1); };
  for (Value value : later) {
    // Part of a row is small beside its matrix, though its length is not known.
    const Sizes &shape = tensors.at(value).shape;
    if (productOf(shape).isStatic() || countAxes(shape) >= countAxes(source.shape))
      copied = copied + productOf(shape);
  }
  if (!later.empty() && !isLikelySmaller(copied, productOf(source.shape)))
    return false;
  for (Value value : later)
    define(value, copy(tensors.at(value)));
  return true;
}

LazyTensor Lowering::freshDestination(Operation *op) {
  // An argument that is to receive the result anyway, and that nothing reads any more, is free.
  const LazyTensor &source = tensors.at(op->getOperand(0));
  auto tied = tiedArguments.find(op->getResult(0));
  if (tied != tiedArguments.end() && tied->second.shape == source.shape) {
    Footprint argument = tied->second.footprint();
    if (laterReadersOf(argument.layout.buffer).empty() && !mayRead(source, argument) &&
        !mayRead(tensors.at(op->getOperand(1)), argument))
      return tied->second;
  }
  if (source.expr->kind == Expr::Constant && isa<UpdateSliceOp>(op))
    return allocateAround(tensors.at(op->getOperand(1)), source.shape);
  return allocate(source.expr->type, source.shape);
}

LazyTensor Lowering::copyRepeatedReads(const LazyTensor &target, const LazyTensor &update) {
  std::vector<std::pair<Layout, Sizes>> repeated;
  for (const Expr *node : nodesOf(update.expr)) {
    if (node->kind != Expr::Load || node == target.expr ||
        node->layout.buffer != target.expr->layout.buffer)
      continue;
    if (!node->isDirectLoad())
      return update;
    if (target.footprint().isDisjointFrom({node->layout, update.shape}))
      continue;
    Sizes distinct = update.shape;
    for (auto [size, stride] : llvm::zip_equal(distinct, node->layout.strides))
      size = stride == 0 ? 1 : size;
    if (distinct == update.shape)
      return update;
    repeated.emplace_back(node->layout, distinct);
  }
  // An empty update's reads may be out of range, so each copy is then empty too.
  SizeExpr count = productOf(update.shape);
  if (repeated.empty() || count.estimate() <= kSmallUpdate)
    return update;
  SizeExpr once = host.atMostOne(count);
  LazyTensor result = update;
  for (const auto &[layout, distinct] : repeated) {
    LazyTensor copied = allocate(dhk::dtypeOf(layout.buffer), distinct);
    Sizes shape = distinct;
    Layout from = layout, to = copied.expr->layout;
    size_t axis = llvm::find_if(shape, [](auto &size) { return size != 1; }) - shape.begin();
    if (axis == shape.size()) {
      axis = 0;
      from.strides[0] = to.strides[0] = once == 1 ? 0 : 1;
    }
    shape[axis] = shape[axis] * once;
    assign({shape, pool.load(to)}, {shape, pool.load(from)});
    result.expr = pool.mapLayouts(result.expr, [&](const Layout &each) {
      return each == layout ? copied.expr->layout : each;
    });
  }
  return result;
}

LazyTensor Lowering::lowerUpdate(Operation *op) {
  Value update = op->getOperand(1);
  if (!storedByUpdate.erase(update) || tensors.at(update).isStored())
    return writeUpdate(op);
  // Later users read the slice, so the write need not spare what the formula reads.
  Operation *lastUser = std::exchange(lastUsers[update], op);
  LazyTensor result = writeUpdate(op);
  lastUsers[update] = lastUser;
  define(update, pool.view(result, selectionOf(op, result.shape)));
  return result;
}

LazyTensor Lowering::writeUpdate(Operation *op) {
  LazyTensor source = tensors.at(op->getOperand(0));
  LazyTensor update = tensors.at(op->getOperand(1));
  View view = selectionOf(op, source.shape);
  checkSelection(view, source.shape);
  host.unify(view.shape, update.shape);
  std::optional<std::vector<View>> border = borderOf(op, view, source.shape);

  if (source.isStored() && !source.repeats) {
    LazyTensor target = pool.view(source, view);
    if (update.expr == target.expr)
      return source;
    update = copyRepeatedReads(target, update);
    // A stencil cannot run in place. Moving its border to new memory beats copying its interior
    // back, unless this is the memory in which the result must end.
    bool overlaps = overlapsItself(target, update);
    auto tied = tiedArguments.find(op->getResult(0));
    bool isHome = tied != tiedArguments.end() && tied->second.expr == source.expr;
    if (!(overlaps && border && !isHome) && prepareInPlace(source, target.footprint())) {
      assign(target, overlapsItself(target, update) ? copy(update) : update);
      return source;
    }
  }

  LazyTensor result = freshDestination(op);
  if (border)
    for (const View &side : *border)
      assign(pool.view(result, side), pool.view(source, side));
  else
    assign(result, source);
  assign(pool.view(result, view), update);
  return result;
}

void Lowering::sortByPlace(LazyTensor &target, LazyTensor &update, unsigned indexRank) {
  Sizes indexShape(ArrayRef(target.shape).take_front(indexRank));
  SizeExpr count = productOf(indexShape);
  // Indices do not move along the axes of what they pick.
  const Expr *offsets = pool.view(target.expr->operands.front(), View::slice({}, indexShape));
  LazyTensor places = *pool.reshape(copy({indexShape, offsets}), count);
  LazyTensor order = orderOf(places);

  Sizes shape{count};
  shape.append(target.shape.begin() + indexRank, target.shape.end());
  const Expr *position = pool.view(order.expr, View::broadcast(count, shape, 0));
  auto inOrder = [&](Layout layout) {
    const Expr *stride = pool.index(position->type, {{}, layout.strides[0], Sizes(shape.size())});
    layout.strides[0] = 0;
    return pool.load(layout, pool.apply<MulOp>(position, stride));
  };
  const Expr *place = inOrder(View::broadcast(count, shape, 0).apply(places.expr->layout));
  Layout window = target.expr->layout;
  window.strides = Sizes(ArrayRef(target.expr->layout.strides).drop_front(indexRank - 1));
  target = {shape, pool.load(window, place)};

  std::optional<LazyTensor> listed = pool.reshape(update, shape);
  auto moves = [](const Expr *node) { return node->hasLayout() && node->layout.strides[0] != 0; };
  if (listed && llvm::none_of(nodesOf(listed->expr), moves)) {
    update = *listed;
    return;
  }
  if (!listed || !listed->isStored())
    listed = pool.reshape(copy(update), shape);
  update = {shape, inOrder(listed->expr->layout)};
}

/// Whether a GPU has an atomic instruction for this, whose order cannot show.
static bool isAtomic(std::optional<Combiner> combiner, Type type) {
  return combiner && combiner != Combiner::mul && (type.isInteger(32) || type.isInteger(64));
}

LazyTensor Lowering::lowerScatter(ScatterOp op) {
  LazyTensor result = tensors.at(op.getSource());
  if (!prepareInPlace(result, result.footprint()))
    result = copy(result);
  for (Value operand : op->getOperands().drop_front())
    if (mayRead(tensors.at(operand), result.footprint()))
      define(operand, copy(tensors.at(operand)));

  LazyTensor target = indexInto(result, op.getIndices());
  LazyTensor update = tensors.at(op.getUpdate());
  host.unify(target.shape, update.shape);
  const Sizes &indexShape = tensors.at(op.getIndices().front()).shape;
  bool sorts = machine == Target::Cuda && productOf(indexShape).estimate() > kShortScatter &&
               productOf(target.shape) != 0 && !isAtomic(op.getCombiner(), update.expr->type);
  if (sorts)
    sortByPlace(target, update, indexShape.size());
  const Expr *value = update.expr;
  if (std::optional<Combiner> combiner = op.getCombiner())
    value = pool.apply(functionOf(*combiner), value->type, {target.expr, value});
  Store store{target.expr->layout, value, target.expr->operands.front()};
  addLoop({host.getLoc(), target.shape, {store}, /*reduced=*/0, /*ordered=*/true, sorts});
  return result;
}

bool dh::isShortStack(Operation *op) {
  constexpr unsigned mostLayers = 16;
  auto concat = dyn_cast<ConcatOp>(op);
  return concat && op->getNumOperands() <= mostLayers &&
         llvm::all_of(op->getOperandTypes(), [&](Type type) {
           return cast<ShapedType>(type).getDimSize(concat.getAxis()) == 1;
         });
}

LazyTensor Lowering::lowerConcat(ConcatOp op) {
  unsigned axis = op.getAxis();
  Sizes shape = tensors.at(op.getInputs().front()).shape;
  SizeExpr length = 0;
  for (Value input : op.getInputs()) {
    const Sizes &piece = tensors.at(input).shape;
    shape[axis] = piece[axis];
    shape = host.unify(shape, piece);
    length = length + piece[axis];
  }
  shape[axis] = length;

  if (std::optional<LazyTensor> stack = stackAsView(op, shape))
    return *stack;
  LazyTensor result = allocateAround(tensors.at(op.getInputs().front()), shape);
  SizeExpr start = 0;
  Loop together{host.getLoc(), shape, {}};
  together.shape[axis] = 1;
  for (Value input : op.getInputs()) {
    const LazyTensor &piece = tensors.at(input);
    LazyTensor target = pool.view(result, View::narrow(shape, axis, start, piece.shape[axis]));
    if (isShortStack(op))
      together.stores.push_back({target.expr->layout, piece.expr});
    else
      assign(target, piece);
    start = start + piece.shape[axis];
  }
  if (isShortStack(op))
    addLoop(std::move(together));
  else
    noteJoin(result, axis, op.getInputs());
  return result;
}

void Lowering::writeBack(ArrayRef<std::pair<unsigned, Value>> writes) {
  // A value is copied first if an earlier write, or its own, would change what it reads.
  DenseSet<Value> overwritten;
  std::vector<std::pair<LazyTensor, LazyTensor>> assignments;
  for (auto [position, value] : writes) {
    const LazyTensor &argument = arguments[position];
    LazyTensor source = tensors.at(value);
    host.unify(argument.shape, source.shape);
    if (source.expr == argument.expr)
      continue;
    bool isStale = llvm::any_of(nodesOf(source.expr), [&](const Expr *node) {
      return node->kind == Expr::Load && overwritten.contains(node->layout.buffer);
    });
    assignments.emplace_back(argument,
                             isStale || overlapsItself(argument, source) ? copy(source) : source);
    overwritten.insert(argument.expr->layout.buffer);
  }
  for (const auto &[argument, source] : assignments)
    assign(argument, source);
}
