// A large concat of stored pieces, such as a roll, need not be copied. An assignment that reads all
// of it is cut where the pieces meet, and each part reads its piece where that lies.

#include "Lowering.h"

using namespace mlir;
using namespace mlir::dh;

/// Copying fewer elements than this costs less than compiling and launching the parts does.
constexpr int64_t kLargeJoin = 1 << 16;
/// As many as rolls both ways along two axes make.
constexpr size_t kMostParts = 9;
constexpr size_t kMostPieces = 3;
/// Older ones are forgotten, which keeps lowering linear.
constexpr size_t kMostJoins = 16;

void Lowering::noteJoin(const LazyTensor &whole, unsigned axis, ValueRange inputs) {
  std::optional<int64_t> count = productOf(whole.shape).getStatic();
  if (machine != Target::Cpu || current->getParentOp() != graph || count < kLargeJoin ||
      inputs.size() > kMostPieces)
    return;
  Join join{whole, axis, {}};
  for (Value input : inputs)
    join.pieces.push_back(tensors.at(input));
  auto isPlain = [&](const LazyTensor &piece) {
    return piece.isStored() && piece.shape[axis].isStatic();
  };
  if (llvm::all_of(join.pieces, isPlain))
    joins.push_back(std::move(join));
  if (joins.size() > kMostJoins)
    joins.erase(joins.begin());
}

void Lowering::forgetJoinsOf(Value buffer) {
  auto isThere = [&](const LazyTensor &tensor) { return tensor.expr->layout.buffer == buffer; };
  llvm::erase_if(joins, [&](const Join &join) {
    return isThere(join.whole) || llvm::any_of(join.pieces, isThere);
  });
}

/// `root`, with `replacement` in place of the load `load`.
static const Expr *replaceLoad(ExprPool &pool, const Expr *root, const Expr *load,
                               const Expr *replacement) {
  return pool.mapLayouts(root, [&](const Layout &layout) {
    return layout == load->layout ? replacement->layout : layout;
  });
}

bool Lowering::assignInParts(const LazyTensor &target, const LazyTensor &source) {
  forgetJoinsOf(target.expr->layout.buffer);
  if (joins.empty() || current->getParentOp() != graph)
    return false;
  SmallVector<const Expr *> nodes = nodesOf(source.expr);
  SmallVector<Join, 0> read;
  for (const Join &join : joins) {
    auto readsOtherwise = [&](const Expr *node) {
      return node != join.whole.expr && node->layout.buffer == join.whole.expr->layout.buffer;
    };
    if (join.whole.shape == source.shape && llvm::is_contained(nodes, join.whole.expr) &&
        llvm::none_of(nodes, readsOtherwise))
      read.push_back(join);
  }

  std::vector<View> parts{View::slice(Sizes(source.shape.size()), source.shape)};
  for (const Join &join : read) {
    std::vector<View> finer;
    for (const View &part : parts) {
      int64_t begin = part.starts[join.axis].estimate();
      int64_t end = begin + part.shape[join.axis].estimate();
      int64_t edge = 0;
      for (const LazyTensor &piece : join.pieces) {
        int64_t from = std::max(begin, edge);
        edge += piece.shape[join.axis].estimate();
        Sizes starts = part.starts, sizes = part.shape;
        starts[join.axis] = from;
        sizes[join.axis] = std::min(end, edge) - from;
        if (sizes[join.axis].estimate() > 0)
          finer.push_back(View::slice(starts, sizes));
      }
    }
    parts = std::move(finer);
    if (parts.size() > kMostParts)
      return false;
  }
  if (read.empty())
    return false;

  for (const View &part : parts) {
    const Expr *value = pool.view(source.expr, part);
    for (const Join &join : read) {
      View inPiece = part;
      SizeExpr &start = inPiece.starts[join.axis];
      const LazyTensor *piece = join.pieces.begin();
      for (; start.estimate() >= piece->shape[join.axis].estimate(); ++piece)
        start = start - piece->shape[join.axis];
      value = replaceLoad(pool, value, pool.view(join.whole.expr, part),
                          pool.view(piece->expr, inPiece));
      forwarded.insert(join.whole.expr->layout.buffer);
    }
    addLoop({host.getLoc(), part.shape, {{part.apply(target.expr->layout), value}}});
  }
  return true;
}

void Lowering::dropUnreadJoins() {
  if (forwarded.empty())
    return;
  for (Segment &segment : segments) {
    for (const auto &stage : segment.stages) {
      if (const auto *matmul = std::get_if<Matmul>(&stage)) {
        forwarded.erase(matmul->lhs.buffer);
        forwarded.erase(matmul->rhs.buffer);
        continue;
      }
      for (const Access &access : std::get<Loop>(stage).accesses())
        if (!access.store)
          forwarded.erase(access.layout->buffer);
    }
  }
  auto isUnread = [&](const Store &store) {
    return forwarded.contains(store.target.buffer) && store.target.buffer.use_empty();
  };
  for (Segment &segment : segments)
    llvm::erase_if(segment.stages, [&](const auto &stage) {
      const auto *loop = std::get_if<Loop>(&stage);
      return loop && llvm::all_of(loop->stores, isUnread);
    });
}
