#include "Stage.h"

using namespace mlir;
using namespace mlir::dh;

SmallVector<const Expr *> Loop::nodes() const {
  SmallVector<const Expr *> roots;
  for (const Store &store : stores) {
    roots.push_back(store.value);
    if (store.indirect)
      roots.push_back(store.indirect);
  }
  return nodesOf(roots);
}

SmallVector<Access> Loop::accesses() const {
  SmallVector<Access> accesses;
  for (const Expr *node : nodes())
    if (node->kind == Expr::Load)
      accesses.push_back({&node->layout, nullptr, !node->operands.empty()});
  for (const Store &store : stores)
    accesses.push_back({&store.target, &store, store.indirect != nullptr});
  return accesses;
}

std::optional<Loop> Loop::mapped(const Sizes &newShape, ExprPool &pool,
                                 function_ref<std::optional<Layout>(const Layout &)> map) const {
  Loop loop = *this;
  loop.shape = newShape;
  for (Store &store : loop.stores) {
    std::optional<Layout> target = map(store.target);
    store.value = pool.mapLayouts(store.value, map);
    if (!target || !store.value || store.indirect)
      return std::nullopt;
    store.target = *target;
  }
  return loop;
}
