// Tensors that are not stored: a formula for each element, over strided loads. A view of one
// changes only its loads' layouts, which is how views and elementwise ops fuse into their users.

#ifndef DOWNHAUL_CODEGEN_COMMON_EXPR_H
#define DOWNHAUL_CODEGEN_COMMON_EXPR_H

#include "Layout.h"

#include "mlir/IR/BuiltinAttributes.h"
#include "mlir/IR/Location.h"

#include <unordered_set>

namespace mlir::dh {

struct Expr {
  enum Kind : uint8_t {
    /// `attribute`.
    Constant,
    /// The number that `layout` gives.
    Index,
    /// The element at `layout`, plus the operand if there is one.
    Load,
    /// The scalar function `function` of the operands, with `attribute` as its parameter.
    Apply
  };

  Kind kind;
  Type type;
  StringRef function;
  Attribute attribute;
  Layout layout;
  SmallVector<const Expr *, 3> operands;
  /// The graph op that it computes. Null for constants and direct loads, which are their users'.
  /// Equality ignores it.
  LocationAttr origin = {};

  bool hasLayout() const { return kind == Index || kind == Load; }
  bool isDirectLoad() const { return kind == Load && operands.empty(); }
  bool operator==(const Expr &other) const;
};

/// Each node under the roots once, operands first.
SmallVector<const Expr *> nodesOf(ArrayRef<const Expr *> roots);

struct LazyTensor {
  Sizes shape;
  const Expr *expr = nullptr;
  /// Whether a view may have repeated an element.
  bool repeats = false;

  bool isStored() const { return expr->isDirectLoad(); }
  Footprint footprint() const { return {expr->layout, shape}; }
};

/// Owns expressions. Equal ones are one object.
class ExprPool {
public:
  const Expr *constant(TypedAttr value);
  const Expr *integer(Type type, int64_t value);
  const Expr *index(Type type, const Layout &layout);
  const Expr *load(const Layout &layout, const Expr *indirect = nullptr);
  const Expr *apply(StringRef function, Type type, ArrayRef<const Expr *> operands,
                    Attribute attribute = {});

  /// Applies an op whose result has the type of its last operand.
  template <typename Op, typename... Operands>
  const Expr *apply(Operands... operands) {
    SmallVector<const Expr *, 3> list{operands...};
    return apply(Op::getOperationName(), list.back()->type, list);
  }

  /// Null if `map` gives nothing for some layout.
  const Expr *mapLayouts(const Expr *root, function_ref<std::optional<Layout>(const Layout &)> map);
  const Expr *view(const Expr *expr, const View &view);
  LazyTensor view(const LazyTensor &tensor, const View &view);
  /// Fails if some load has no layout in the new shape.
  std::optional<LazyTensor> reshape(const LazyTensor &tensor, ArrayRef<SizeExpr> shape);

  /// That of the nodes that are made from now on.
  LocationAttr origin;

private:
  struct Hash {
    size_t operator()(const Expr &expr) const;
  };

  const Expr *intern(Expr expr) { return &*exprs.insert(std::move(expr)).first; }

  std::unordered_set<Expr, Hash> exprs;
};

} // namespace mlir::dh

#endif // DOWNHAUL_CODEGEN_COMMON_EXPR_H
