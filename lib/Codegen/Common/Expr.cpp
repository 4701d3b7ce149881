#include "Expr.h"

#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/SmallPtrSet.h"

using namespace mlir;
using namespace mlir::dh;

bool Expr::operator==(const Expr &other) const {
  return kind == other.kind && type == other.type && function == other.function &&
         attribute == other.attribute && layout == other.layout && operands == other.operands;
}

size_t ExprPool::Hash::operator()(const Expr &expr) const {
  return llvm::hash_combine(expr.kind, expr.function, expr.attribute, expr.layout.buffer,
                            expr.layout.offset, ArrayRef(expr.layout.strides),
                            ArrayRef(expr.operands));
}

// Recursion is bounded, because lowering stores a tensor before its expression grows large.
static void collect(const Expr *expr, SmallPtrSetImpl<const Expr *> &seen,
                    SmallVectorImpl<const Expr *> &nodes) {
  if (!seen.insert(expr).second)
    return;
  for (const Expr *operand : expr->operands)
    collect(operand, seen, nodes);
  nodes.push_back(expr);
}

SmallVector<const Expr *> dh::nodesOf(ArrayRef<const Expr *> roots) {
  SmallPtrSet<const Expr *, 32> seen;
  SmallVector<const Expr *> nodes;
  for (const Expr *root : roots)
    collect(root, seen, nodes);
  return nodes;
}

const Expr *ExprPool::constant(TypedAttr value) {
  return intern({Expr::Constant, value.getType(), {}, value, {}, {}});
}

const Expr *ExprPool::integer(Type type, int64_t value) {
  if (isa<FloatType>(type))
    return constant(FloatAttr::get(type, static_cast<double>(value)));
  return constant(IntegerAttr::get(type, value));
}

const Expr *ExprPool::index(Type type, const Layout &layout) {
  return intern({Expr::Index, type, {}, {}, layout, {}, origin});
}

const Expr *ExprPool::load(const Layout &layout, const Expr *indirect) {
  Expr expr{Expr::Load, getElementTypeOrSelf(layout.buffer), {}, {}, layout, {}};
  if (indirect) {
    expr.operands.push_back(indirect);
    expr.origin = origin;
  }
  return intern(std::move(expr));
}

const Expr *ExprPool::apply(StringRef function, Type type, ArrayRef<const Expr *> operands,
                            Attribute attribute) {
  return intern({Expr::Apply, type, function, attribute, {}, llvm::to_vector<3>(operands), origin});
}

const Expr *ExprPool::mapLayouts(const Expr *root,
                                 function_ref<std::optional<Layout>(const Layout &)> map) {
  llvm::SmallDenseMap<const Expr *, const Expr *, 16> mapped;
  for (const Expr *node : nodesOf(root)) {
    Expr copy = *node;
    for (const Expr *&operand : copy.operands)
      operand = mapped.at(operand);
    if (node->hasLayout()) {
      std::optional<Layout> layout = map(node->layout);
      if (!layout)
        return nullptr;
      copy.layout = std::move(*layout);
    }
    mapped[node] = intern(std::move(copy));
  }
  return mapped.at(root);
}

const Expr *ExprPool::view(const Expr *expr, const View &view) {
  return mapLayouts(expr, [&](const Layout &layout) { return view.apply(layout); });
}

LazyTensor ExprPool::view(const LazyTensor &tensor, const View &view) {
  return {view.shape, this->view(tensor.expr, view), tensor.repeats};
}

std::optional<LazyTensor> ExprPool::reshape(const LazyTensor &tensor, ArrayRef<SizeExpr> shape) {
  const Expr *expr = mapLayouts(tensor.expr, [&](const Layout &layout) {
    return reshapeLayout(layout, tensor.shape, shape);
  });
  if (!expr)
    return std::nullopt;
  return LazyTensor{Sizes(shape), expr, tensor.repeats};
}
