#include "ScalarCode.h"
#include "HostLoops.h"
#include "ScalarFunctions.h"

#include "downhaul/Codegen/KernelOps.h"

using namespace mlir;
using namespace mlir::dh;

/// A longer loop is better off with a kernel's vectors.
constexpr int64_t kMostPositions = 16;
/// So is a shorter one with more arithmetic than this in all.
constexpr int64_t kMostArithmetic = 256;
/// Of more stages than this, one is taken to touch any buffer, so that lowering stays linear.
constexpr size_t kMostStagesSearched = 32;

bool ScalarCode::isAwaited(Value buffer, function_ref<bool(const Store *)> test) {
  const auto &stages = segments.back().stages;
  return stages.size() > kMostStagesSearched || llvm::any_of(stages, [&](const auto &stage) {
           const Loop *loop = std::get_if<Loop>(&stage);
           return !loop || llvm::any_of(loop->accesses(), [&](const Access &access) {
             return access.layout->buffer == buffer && test(access.store);
           });
         });
}

bool ScalarCode::awaitsReduction(const LazyTensor &tensor) {
  return llvm::any_of(nodesOf(tensor.expr), [&](const Expr *node) {
    return node->kind == Expr::Load && isAwaited(node->layout.buffer, [](const Store *store) {
             return store && store->combiner;
           });
  });
}

void ScalarCode::order(Operation *access, Value buffer) {
  if (!isAwaited(buffer, [&](const Store *store) { return store || isa<dhk::StoreOp>(access); }))
    return;
  segments.back().end = access;
  segments.emplace_back();
}

const Expr *ScalarCode::scalarFor(Value value, Type dtype, const Limits &limits) {
  unsigned width = dtype.getIntOrFloatBitWidth();
  Type bits = host.getIntegerType(width);
  Value number = value.getType() == bits ? value : host.create<arith::BitcastOp>(bits, value);
  auto isNatural = [&](const SizeExpr &size) { return host.bounds.isAtMost(0, size); };
  SizeExpr symbol =
      host.symbolFor(host.create<arith::IndexCastOp>(host.getIndexType(), number),
                     llvm::any_of(limits.lower, isNatural) ||
                         (!limits.choices.empty() && llvm::all_of(limits.choices, isNatural)));
  for (const SizeExpr &bound : limits.lower)
    host.bounds.assumeAtMost(bound, symbol);
  for (const SizeExpr &bound : limits.upper)
    host.bounds.assumeAtMost(symbol, bound);
  if (!limits.choices.empty())
    host.bounds.choose(symbol, limits.choices);

  const Expr *scalar = pool.index(host.getIntegerType(std::max(width, 32U)), {{}, symbol, {}});
  if (scalar->type != bits)
    scalar = pool.apply(ConvertOp::getOperationName(), bits, scalar);
  if (bits != dtype)
    scalar = pool.apply(BitcastOp::getOperationName(), dtype, scalar);
  values[scalar] = value;
  return scalar;
}

Value ScalarCode::valueOf(const Expr *scalar) {
  if (Value known = values.lookup(scalar))
    return known;
  if (scalar->kind == Expr::Constant)
    return host.create<arith::ConstantOp>(scalarConstantOf(cast<TypedAttr>(scalar->attribute)));
  return host.create<arith::IndexCastOp>(dhk::scalarTypeOf(scalar->type),
                                         host.valueOf(scalar->layout.offset));
}

bool ScalarCode::varies(const SizeExpr &size) const {
  return llvm::any_of(size.getTerms(),
                      [&](const auto &term) { return term.first.back().id >= outerSymbols; });
}

void ScalarCode::watchTrips(Operation *loop, const SizeExpr &counter, function_ref<void()> build) {
  loops.emplace_back(loop, Independence(counter.getTerms().front().first.front()));
  build();
  if (loops.back().second.holds())
    loop->setAttr(kIndependentAttr, host.getUnitAttr());
  loops.pop_back();
}

MixedSizes ScalarCode::addressOf(const Layout &layout, const Expr *indirect, bool isStore) {
  SizeExpr offset = indirect ? layout.offset + sizeOf({{}, indirect}) : layout.offset;
  for (auto &[loop, trips] : loops)
    if (!loop->isAncestor(layout.buffer.getDefiningOp()))
      trips.add(layout.buffer, offset, isStore, host.bounds);
  return host.mixed(offset);
}

const Expr *ScalarCode::computeNode(const Expr &node, ArrayRef<const Expr *> operands) {
  if (node.kind == Expr::Constant)
    return &node;
  if (node.kind == Expr::Index) {
    const SizeExpr &number = node.layout.offset;
    if (!node.type.isSignlessInteger(64))
      return &node;
    return host.bounds.fits(number) ? integer(number) : scalarFor(valueOf(&node), node.type);
  }
  if (node.kind == Expr::Load) {
    MixedSizes address =
        addressOf(node.layout, operands.empty() ? nullptr : operands.front(), /*isStore=*/false);
    auto load = host.create<dhk::LoadOp>(dhk::scalarTypeOf(node.type), node.layout.buffer,
                                         address.dynamic, address.statics, Value());
    order(load, node.layout.buffer);
    return scalarFor(load, node.type);
  }
  if (const Expr *folded = fold(node, operands))
    return folded;
  auto inputs = llvm::map_to_vector(operands, [&](const Expr *each) { return valueOf(each); });
  Value value = emitScalarFunction(host, node.function, node.attribute, operands.front()->type,
                                   node.type, inputs);
  Limits limits = limitsOf(node, operands);
  if (limits.isWrapped)
    value.getDefiningOp()->setAttr(kWrapAttr, host.getUnitAttr());
  const Expr *result = scalarFor(value, node.type, limits);
  if (node.type.isInteger(1)) {
    Consequences found = consequencesOf(node, operands);
    consequences[result] = std::move(found);
  }
  return result;
}

const Expr *ScalarCode::compute(const Expr *formula, ArrayRef<SizeExpr> position) {
  llvm::SmallDenseMap<const Expr *, const Expr *, 16> computed;
  // Formulas are short, which bounds the recursion.
  std::function<const Expr *(const Expr *)> visit = [&](const Expr *node) {
    if (values.contains(node))
      return node;
    if (const Expr *known = computed.lookup(node))
      return known;
    Location user = host.getLoc();
    if (node->origin)
      host.setLoc(node->origin);
    const Expr *scalar = computeNode(*node, llvm::map_to_vector(node->operands, visit));
    host.setLoc(user);
    return computed[node] = scalar;
  };
  return visit(pool.view(formula, View::slice(position, {})));
}

LazyTensor ScalarCode::compute(const LazyTensor &single) {
  return pool.view(LazyTensor{{}, compute(single.expr)}, View::broadcast({}, single.shape, 0));
}

Value ScalarCode::valueOf(const LazyTensor &single) { return valueOf(compute(single.expr)); }

SizeExpr ScalarCode::sizeOf(const LazyTensor &single) {
  const Expr *scalar = compute(single.expr);
  if (std::optional<SizeExpr> polynomial = polynomialOf(scalar))
    return *polynomial;
  return host.symbolFor(host.create<arith::IndexCastOp>(host.getIndexType(), valueOf(scalar)),
                        /*nonNegative=*/false);
}

LazyTensor ScalarCode::holding(Value value, Type type) {
  auto tensor = cast<ShapedType>(type);
  return compute({Sizes(tensor.getRank(), 1), scalarFor(value, tensor.getElementType())});
}

void ScalarCode::assume(const LazyTensor &condition, bool holds) {
  const Expr *scalar = compute(condition.expr);
  for (const SizeExpr &gap : consequences[scalar][holds])
    host.bounds.assumeAtMost(0, gap);
}

bool ScalarCode::isTrue(const LazyTensor &condition) {
  return compute(condition.expr) == pool.integer(host.getI1Type(), 1);
}

bool ScalarCode::unroll(const Loop &loop) {
  int64_t count = productOf(loop.shape).getStatic().value_or(0);
  if (count <= 0 || count > kMostPositions || (loop.reduced != 0 && loop.isRunning()))
    return false;
  int64_t arithmetic = 0;
  for (const Expr *node : loop.nodes())
    arithmetic += node->kind == Expr::Apply ? costOfScalarFunction(node->function) : 0;
  if (count > 1 && count * arithmetic > kMostArithmetic)
    return false;

  int64_t terms = productOf(ArrayRef(loop.shape).take_back(loop.reduced)).estimate();
  SmallVector<const Expr *> totals(loop.stores.size());
  for (int64_t step = 0; step < count; ++step) {
    Sizes position(loop.shape.size());
    int64_t rest = step;
    for (size_t axis = position.size(); axis-- > 0; rest /= loop.shape[axis].estimate())
      position[axis] = rest % loop.shape[axis].estimate();

    for (auto [store, total] : llvm::zip_equal(loop.stores, totals)) {
      const Expr *value = compute(store.value, position);
      if (store.combiner) {
        if (step % terms == 0)
          total = pool.constant(identityOf(*store.combiner, value->type));
        value = total =
            compute(pool.apply(functionOf(*store.combiner), value->type, {total, value}));
        if ((step + 1) % terms != 0)
          continue;
      }
      Value buffer = store.target.buffer;
      MixedSizes address =
          addressOf(View::slice(position, {}).apply(store.target),
                    store.indirect ? compute(store.indirect, position) : nullptr, /*isStore=*/true);
      order(host.create<dhk::StoreOp>(valueOf(value), buffer, address.dynamic, address.statics,
                                      Value(), nullptr),
            buffer);
    }
  }
  return true;
}
