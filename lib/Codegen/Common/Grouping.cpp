#include "Grouping.h"

#include "llvm/ADT/SetVector.h"

#include <deque>

using namespace mlir;
using namespace mlir::dh;

namespace {

constexpr int64_t kTinyLoop = 1024;
/// Fewer rows than this would starve threads.
constexpr int64_t kEnoughRows = 16;
/// These keep kernels small, and so both quick to compile and likely to recur.
constexpr size_t kMostLoops = 8;
constexpr size_t kMostNodesInLoop = 200;
constexpr size_t kMostNodesInKernel = 400;
constexpr size_t kMostStoresInLoop = 8;
constexpr size_t kMostCandidates = 4;

bool isTiny(const Loop &loop) { return productOf(loop.shape).estimate() <= kTinyLoop; }

/// Whether `test` holds for each pair of accesses whose order matters.
bool allConflicts(const Loop &first, const Loop &second,
                  function_ref<bool(const Access &, const Access &)> test) {
  SmallVector<Access> later = second.accesses();
  for (const Access &a : first.accesses()) {
    for (const Access &b : later) {
      if (a.layout->buffer != b.layout->buffer || (!a.store && !b.store))
        continue;
      if (a.indirect || b.indirect)
        return false;
      if (!Footprint{*a.layout, first.shape}.isDisjointFrom({*b.layout, second.shape}) &&
          !test(a, b))
        return false;
    }
  }
  return true;
}

/// Whether two accesses meet only at equal positions on their first `shared` axes.
bool stayInTheirRow(const Layout &a, ArrayRef<SizeExpr> aShape, const Layout &b,
                    ArrayRef<SizeExpr> bShape, unsigned shared) {
  for (unsigned axis = 0; axis < shared; ++axis) {
    if (a.strides[axis] != b.strides[axis])
      return false;
  }
  // A store reaches no element twice, and so neither does its twin.
  if (a == b && aShape == bShape)
    return true;
  for (unsigned axis = 0; axis + 1 < shared; ++axis)
    if (!isAtMost(a.strides[axis + 1] * aShape[axis + 1], a.strides[axis]))
      return false;
  std::optional<Span> x = spanOf(a, aShape, shared);
  std::optional<Span> y = spanOf(b, bShape, shared);
  auto fits = [&](const Span &upper, const Span &lower) {
    return isAtMost(upper.high - lower.low + 1, a.strides[shared - 1]);
  };
  return x && y && fits(*x, *y) && fits(*y, *x) && fits(*x, *x) && fits(*y, *y);
}

/// The most leading axes that a group can share with one more loop.
unsigned sharedAxes(const Group &group, const Loop &loop) {
  const Sizes &shape = group.loops.front().shape;
  unsigned shared = 0;
  while (shared < std::min(group.shared, loop.parallelRank()) &&
         shape[shared] == loop.shape[shared])
    ++shared;
  auto keepsRowsApart = [&](const Loop &member) {
    return allConflicts(member, loop, [&](const Access &a, const Access &b) {
      return stayInTheirRow(*a.layout, member.shape, *b.layout, loop.shape, shared);
    });
  };
  while (shared > 0 && !llvm::all_of(group.loops, keepsRowsApart))
    --shared;
  return shared;
}

bool canMerge(const Loop &first, const Loop &second) {
  if (first.shape != second.shape || first.ordered || second.ordered || first.isRunning() ||
      second.isRunning() ||
      (first.reduced != second.reduced && first.reduced != 0 && second.reduced != 0) ||
      first.stores.size() >= kMostStoresInLoop)
    return false;
  SmallVector<const Expr *> nodes = first.nodes();
  nodes.append(second.nodes());
  if (nodesOf(nodes).size() > kMostNodesInLoop)
    return false;
  return allConflicts(first, second, [](const Access &a, const Access &b) {
    return *a.layout == *b.layout && !(a.store && a.store->combiner) &&
           !(b.store && b.store->combiner);
  });
}

bool hasRoom(const Group &group, const Loop &loop) {
  size_t nodes = loop.nodes().size();
  for (const Loop &member : group.loops)
    nodes += member.nodes().size();
  return group.loops.size() < kMostLoops && nodes <= kMostNodesInKernel;
}

/// Whether a group with one more loop keeps the target busy on rows of `shared` axes.
bool hasEnoughRows(const Group &group, const Loop &loop, unsigned shared, Target target) {
  int64_t rows = productOf(ArrayRef(loop.shape).take_front(shared)).estimate();
  if (target == Target::Cpu) {
    bool groupLoses = shared < group.shared && !group.isTiny();
    bool loopLoses = shared < loop.parallelRank() && !isTiny(loop);
    return (!groupLoses && !loopLoses) || rows >= kEnoughRows;
  }
  auto isQuick = [&](const Loop &member) {
    return productOf(ArrayRef(member.shape).drop_front(shared)).estimate() <= kQuickBlock;
  };
  return rows >= kEnoughBlocks || (isQuick(loop) && llvm::all_of(group.loops, isQuick));
}

/// Adds a loop to a group if that is both right and worthwhile.
bool tryToJoin(Group &group, Loop &loop, bool onlyToMerge, Target target) {
  Loop &last = group.loops.back();
  bool merges = canMerge(last, loop);
  if (!merges && (onlyToMerge || !hasRoom(group, loop)))
    return false;

  unsigned shared = sharedAxes(group, loop);
  // A GPU spreads a kernel of one loop over all its parallel axes, shared or not.
  bool staysOneLoop = merges && group.loops.size() == 1 && last.reduced == loop.reduced;
  if (!(target == Target::Cuda && staysOneLoop) && !hasEnoughRows(group, loop, shared, target))
    return false;

  group.shared = shared;
  if (merges) {
    last.reduced = std::max(last.reduced, loop.reduced);
    last.stores.append(loop.stores);
  } else {
    group.loops.push_back(std::move(loop));
  }
  return true;
}

/// The loop with the leading axes of a group, if it has the same rows on other axes. A reshape
/// between two ops leaves them so.
std::optional<Loop> withRowsOf(const Group &group, const Loop &loop, ExprPool &pool) {
  for (ArrayRef<SizeExpr> rows = ArrayRef(group.loops.back().shape).take_front(group.shared);
       !rows.empty(); rows = rows.drop_back()) {
    for (unsigned axes = 1; axes <= loop.parallelRank(); ++axes) {
      ArrayRef<SizeExpr> own = ArrayRef(loop.shape).take_front(axes);
      if (productOf(own) != productOf(rows))
        continue;
      if (own == rows)
        return std::nullopt;
      Sizes shape(rows);
      shape.append(loop.shape.begin() + axes, loop.shape.end());
      return loop.mapped(shape, pool, [&](const Layout &layout) {
        return reshapeLayout(layout, loop.shape, shape);
      });
    }
  }
  return std::nullopt;
}

class Grouper {
public:
  Grouper(Target target, ExprPool &pool) : target(target), pool(pool) {}

  void add(Loop loop) {
    SmallVector<Value> reads;
    Value written = loop.stores.front().target.buffer;
    for (const Access &access : loop.accesses())
      if (!access.store)
        reads.push_back(access.layout->buffer);
    SmallVector<Node *> needs = dependencesOf(reads, written);

    // The loop joins a group that it depends on, or else one that reads the same memory.
    Node *home = nullptr;
    for (Node *node : ArrayRef(needs).take_front(kMostCandidates))
      if (!home && tryToJoin(*node, loop, needs, isBetterAsEpilogue(loop, reads, node)))
        home = node;
    for (Value buffer : ArrayRef(reads).take_front(kMostCandidates)) {
      ArrayRef<Node *> readers = buffers[buffer].readers;
      if (!home && !readers.empty() && tryToJoin(*readers.back(), loop, needs, true))
        home = readers.back();
    }
    if (!home) {
      unsigned shared = loop.parallelRank();
      home = &nodes.emplace_back(Node{Group{{std::move(loop)}, shared}, nextPosition++});
    }
    record(home, needs, reads, written);
  }

  void add(const Matmul &matmul) {
    Value reads[] = {matmul.lhs.buffer, matmul.rhs.buffer};
    record(&nodes.emplace_back(Node{matmul, nextPosition++}), dependencesOf(reads, matmul.product),
           reads, matmul.product);
  }

  std::vector<std::variant<Group, Matmul>> finish() {
    llvm::sort(nodes, [](const Node &a, const Node &b) { return a.position < b.position; });
    std::vector<std::variant<Group, Matmul>> ordered;
    for (Node &node : nodes)
      ordered.push_back(std::move(node.work));
    return ordered;
  }

private:
  struct Node {
    std::variant<Group, Matmul> work;
    size_t position;
    /// Whether another node must follow this one, which then cannot be put off.
    bool isNeeded = false;
  };

  struct BufferUsers {
    Node *writer = nullptr;
    SmallVector<Node *, 2> readers;
  };

  /// Latest first.
  SmallVector<Node *> dependencesOf(ArrayRef<Value> reads, Value written) {
    llvm::SmallSetVector<Node *, 8> needs;
    for (Value buffer : reads)
      needs.insert(buffers[buffer].writer);
    BufferUsers &users = buffers[written];
    needs.insert(users.writer);
    needs.insert(users.readers.begin(), users.readers.end());
    needs.remove(nullptr);
    SmallVector<Node *> sorted(needs.begin(), needs.end());
    llvm::sort(sorted, [](Node *a, Node *b) { return a->position > b->position; });
    return sorted;
  }

  /// Whether a loop reads a product, and nothing from a node, such as one that fills its border.
  bool isBetterAsEpilogue(const Loop &loop, ArrayRef<Value> reads, Node *node) {
    bool readsProduct = false;
    for (Value buffer : reads) {
      Node *writer = buffers[buffer].writer;
      if (writer == node)
        return false;
      readsProduct |= writer && std::holds_alternative<Matmul>(writer->work);
    }
    return readsProduct && loop.reduced == 0 && target == Target::Cpu;
  }

  bool tryToJoin(Node &node, Loop &loop, ArrayRef<Node *> needs, bool onlyToMerge) {
    auto *group = std::get_if<Group>(&node.work);
    bool isLateEnough = needs.empty() || needs.front()->position <= node.position;
    if (!group || (!isLateEnough && node.isNeeded))
      return false;
    std::optional<Loop> regrouped = withRowsOf(*group, loop, pool);
    if (!::tryToJoin(*group, regrouped ? *regrouped : loop, onlyToMerge, target))
      return false;
    if (!isLateEnough)
      node.position = nextPosition++;
    return true;
  }

  void record(Node *home, ArrayRef<Node *> needs, ArrayRef<Value> reads, Value written) {
    for (Node *node : needs)
      node->isNeeded |= node != home;
    for (Value buffer : reads) {
      SmallVector<Node *, 2> &readers = buffers[buffer].readers;
      if (readers.empty() || readers.back() != home)
        readers.push_back(home);
    }
    buffers[written] = {home, {}};
  }

  Target target;
  ExprPool &pool;
  std::deque<Node> nodes;
  DenseMap<Value, BufferUsers> buffers;
  size_t nextPosition = 0;
};

} // namespace

bool Group::isTiny() const { return llvm::all_of(loops, ::isTiny); }

std::vector<std::variant<Group, Matmul>>
dh::groupStages(std::vector<std::variant<Loop, Matmul>> stages, Target target, ExprPool &pool) {
  Grouper grouper(target, pool);
  for (auto &stage : stages)
    std::visit([&](auto &work) { grouper.add(std::move(work)); }, stage);
  return grouper.finish();
}
