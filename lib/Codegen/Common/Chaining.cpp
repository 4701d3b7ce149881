#include "Chaining.h"

#include "downhaul/Runtime/Products.h"

#include "llvm/ADT/MapVector.h"

using namespace mlir;
using namespace mlir::dh;

namespace {

using Work = std::variant<Group, Matmul>;

/// How many launches on from a product to look for the next of its chain.
constexpr size_t kWindow = 12;
/// A product that is put off for longer would keep its operands alive, and find them cold.
constexpr size_t kLongestMove = 24;
/// Past this depth, a product's arithmetic hides the traffic of its result.
constexpr int64_t kShallow = 256;
/// A smaller result stays in the cache as it is. Fewer rows would not keep threads busy.
constexpr int64_t kLargeResult = 1 << 15;
constexpr int64_t kEnoughRows = 192;

/// Calls `use` with each buffer that a launch touches, and whether it is written.
void forEachBuffer(const Work &work, function_ref<void(Value, bool)> use) {
  if (const auto *matmul = std::get_if<Matmul>(&work)) {
    use(matmul->lhs.buffer, false);
    use(matmul->rhs.buffer, false);
    return use(matmul->product, true);
  }
  for (const Loop &loop : std::get<Group>(work).loops)
    for (const Access &access : loop.accesses())
      use(access.layout->buffer, access.store != nullptr);
}

SizeExpr rowsOf(const Matmul &matmul) { return productOf(ArrayRef(matmul.sizes).drop_back(2)); }
const SizeExpr &columnsOf(const Matmul &matmul) { return matmul.sizes[matmul.sizes.size() - 2]; }

/// How many leading axes make up these rows. 0 if none do.
unsigned countRowAxes(ArrayRef<SizeExpr> shape, const SizeExpr &rows) {
  for (unsigned count = 1; count <= shape.size(); ++count)
    if (productOf(shape.take_front(count)) == rows)
      return count;
  return 0;
}

/// The loop with axes that walk the product in order, rows and then one axis of columns, if it
/// reads each element once and in no other way.
std::optional<Loop> alignWith(const Matmul &matmul, const Loop &loop, ExprPool &pool) {
  std::optional<Layout> read;
  for (const Access &access : loop.accesses()) {
    if (access.layout->buffer != matmul.product)
      continue;
    if (access.store || access.indirect || (read && *read != *access.layout))
      return std::nullopt;
    read = *access.layout;
  }

  // Strides may be symbolic, so the order is found from the innermost axis out.
  SmallVector<int64_t> order;
  SizeExpr count = 1;
  size_t columnAxes = 0;
  while (order.size() < loop.shape.size()) {
    auto axis = llvm::find(read->strides, count) - read->strides.begin();
    if (axis == static_cast<int64_t>(loop.shape.size()))
      return std::nullopt;
    order.insert(order.begin(), axis);
    count = count * loop.shape[axis];
    columnAxes = count == columnsOf(matmul) ? order.size() : columnAxes;
  }
  if (read->offset != 0 || count != rowsOf(matmul) * columnsOf(matmul) || columnAxes == 0 ||
      columnAxes == order.size())
    return std::nullopt;

  View view = View::transpose(loop.shape, order);
  Sizes shape(ArrayRef(view.shape).drop_back(columnAxes));
  shape.push_back(columnsOf(matmul));
  return loop.mapped(shape, pool, [&](const Layout &layout) {
    return reshapeLayout(view.apply(layout), view.shape, shape);
  });
}

/// Moves each product down to the loop that is its epilogue.
void attachEpilogues(MutableArrayRef<Step> steps, const UserCounts &users, ExprPool &pool) {
  DenseMap<Value, size_t> lastWrites, products;
  for (auto [position, step] : llvm::enumerate(steps)) {
    SmallVector<size_t> candidates;
    forEachBuffer(step.works.front(), [&, position = position](Value buffer, bool isWritten) {
      if (isWritten)
        lastWrites[buffer] = position;
      else if (auto product = products.find(buffer); product != products.end())
        candidates.push_back(product->second);
    });
    if (const auto *matmul = std::get_if<Matmul>(&step.works.front())) {
      if (users.at(matmul->product) == 2)
        products[matmul->product] = position;
      continue;
    }
    const std::vector<Loop> &loops = std::get<Group>(step.works.front()).loops;
    if (loops.size() != 1 || loops.front().parallelRank() != loops.front().shape.size())
      continue;

    llvm::sort(candidates, std::greater());
    for (size_t candidate : candidates) {
      Matmul matmul = std::get<Matmul>(steps[candidate].works.front());
      if (steps[candidate].before != step.before || position - candidate > kLongestMove ||
          lastWrites.lookup(matmul.lhs.buffer) > candidate ||
          lastWrites.lookup(matmul.rhs.buffer) > candidate)
        continue;
      std::optional<Loop> loop = alignWith(matmul, loops.front(), pool);
      if (!loop)
        continue;
      unsigned shared = loop->shape.size() - 1;
      step.works = {matmul, Group{{*loop}, shared, /*isChained=*/true, matmul.product}};
      step.scratch.emplace_back(matmul.product, columnsOf(matmul));
      steps[candidate].works.clear();
      break;
    }
  }
}

/// Launches in which each row reads only what that row has written.
class RowChain {
public:
  explicit RowChain(const Matmul &first)
      : rows(rowsOf(first)), rowsInMatrix(first.sizes[first.sizes.size() - 3]) {}

  /// Whether a step must stay after those of the chain.
  bool conflictsWith(const Step &step) const {
    bool conflicts = false;
    for (const Work &work : step.works)
      forEachBuffer(work, [&](Value buffer, bool isWritten) {
        const auto *known = buffers.find(buffer);
        conflicts |= known != buffers.end() && (isWritten || known->second.isWritten);
      });
    return conflicts;
  }

  /// After a failure, the chain is of no more use.
  bool add(const Step &step) {
    for (Work work : step.works) {
      if (!std::visit([&](auto &each) { return record(each); }, work))
        return false;
      works.push_back(std::move(work));
    }
    return works.size() <= kDhLongestChain && llvm::none_of(buffers, [](const auto &entry) {
             return entry.second.isWritten && entry.second.users > 1 && !entry.second.length;
           });
  }

  Step finish(Operation *before, const UserCounts &users) && {
    Step step{std::move(works), before};
    for (const auto &[buffer, use] : buffers)
      if (use.isWritten && use.users > 1 && use.users == users.at(buffer))
        step.scratch.emplace_back(buffer, *use.length);
    return step;
  }

private:
  struct Use {
    /// The length of the buffer's rows, if each access stays in its own.
    std::optional<SizeExpr> length;
    bool isWritten = false;
    size_t users = 0, lastUser = 0;
  };

  void note(Value buffer, bool isWritten, const std::optional<SizeExpr> &length) {
    Use &use = buffers[buffer];
    use.length = use.users == 0 || use.length == length ? length : std::nullopt;
    use.isWritten |= isWritten;
    use.users += use.users == 0 || use.lastUser != works.size() ? 1 : 0;
    use.lastUser = works.size();
  }

  /// The distance between the rows of a buffer, if an access to it stays in its own.
  static std::optional<SizeExpr> rowLengthOf(const Layout &layout, ArrayRef<SizeExpr> shape,
                                             unsigned rowAxes) {
    const SizeExpr &length = layout.strides[rowAxes - 1];
    Layout inOrder = Layout::rowMajor({}, shape.take_front(rowAxes));
    for (auto [stride, rowsApart] : llvm::zip(layout.strides, inOrder.strides))
      if (stride != rowsApart * length)
        return std::nullopt;
    std::optional<Span> span = spanOf(layout, shape, rowAxes);
    if (!span || !isAtMost(0, span->low) || !isAtMost(span->high + 1, length))
      return std::nullopt;
    return length;
  }

  bool record(const Matmul &matmul) {
    unsigned rowAxes = matmul.sizes.size() - 2;
    Sizes shape(ArrayRef(matmul.sizes).take_front(rowAxes));
    shape.push_back(matmul.sizes.back());
    bool isFolded = !matmul.rowFolds.empty() || !matmul.depthFolds.empty();
    note(matmul.lhs.buffer, false,
         isFolded ? std::nullopt : rowLengthOf(matmul.lhs, shape, rowAxes));
    note(matmul.rhs.buffer, false, std::nullopt);
    note(matmul.product, true, columnsOf(matmul));
    return rowsOf(matmul) == rows && shape[rowAxes - 1] == rowsInMatrix;
  }

  bool record(Group &group) {
    unsigned rowAxes = countRowAxes(group.loops.front().shape, rows);
    if (rowAxes == 0 || rowAxes > group.shared)
      return false;
    group.shared = rowAxes;
    group.isChained = true;
    for (const Loop &loop : group.loops)
      for (const Access &access : loop.accesses())
        note(access.layout->buffer, access.store != nullptr,
             access.indirect ? std::nullopt : rowLengthOf(*access.layout, loop.shape, rowAxes));
    return true;
  }

  SizeExpr rows, rowsInMatrix;
  std::vector<Work> works;
  llvm::MapVector<Value, Use> buffers;
};

const Matmul *productIn(const Step &step) {
  return step.works.empty() ? nullptr : std::get_if<Matmul>(&step.works.front());
}

/// Whether `wide` is no smaller than a size that is small, or that is not known either.
bool widens(const SizeExpr &narrow, const SizeExpr &wide) {
  return narrow.estimate() <= wide.estimate() &&
         (narrow.estimate() <= kShallow || !narrow.isStatic());
}

/// Moves the first step, and those that depend on it, down to the first product that does.
/// Returns how many steps after the first are then done with.
size_t chainFrom(MutableArrayRef<Step> steps, const UserCounts &users) {
  const Matmul *first = productIn(steps.front());
  if (!first || !widens(first->sizes.back(), columnsOf(*first)) ||
      rowsOf(*first).estimate() < kEnoughRows ||
      (rowsOf(*first) * columnsOf(*first)).estimate() < kLargeResult)
    return 0;
  RowChain chain(*first);
  SmallVector<Step *> members;
  for (auto [position, step] : llvm::enumerate(steps.take_front(kWindow))) {
    if (position != 0 && !chain.conflictsWith(step))
      continue;
    if (step.before != steps.front().before || !chain.add(step))
      return 0;
    members.push_back(&step);
    const Matmul *last = position == 0 ? nullptr : productIn(step);
    if (!last)
      continue;
    // Each block reads both right operands, which must not outweigh what it saves.
    int64_t operandRows = first->sizes.back().estimate() + columnsOf(*last).estimate();
    if (!widens(columnsOf(*last), last->sizes.back()) ||
        (rowsOf(*first).isStatic() && rowsOf(*first).estimate() < 2 * operandRows))
      return 0;
    for (Step *member : members)
      member->works.clear();
    step = std::move(chain).finish(step.before, users);
    return position;
  }
  return 0;
}

void dropEmpty(std::vector<Step> &steps) {
  llvm::erase_if(steps, [](const Step &step) { return step.works.empty(); });
}

} // namespace

UserCounts dh::countUsers(ArrayRef<Step> steps) {
  UserCounts counts;
  for (const Step &step : steps) {
    for (const Work &work : step.works) {
      SmallPtrSet<Value, 8> seen;
      forEachBuffer(work, [&](Value buffer, bool) {
        bool isExposed = !buffer.use_empty() || buffer.getParentBlock() != step.before->getBlock();
        if (seen.insert(buffer).second)
          counts[buffer] += isExposed ? kDhLongestChain + 1 : 1;
      });
    }
  }
  return counts;
}

std::vector<Step> dh::formChains(std::vector<Step> steps, const UserCounts &users, ExprPool &pool) {
  attachEpilogues(steps, users, pool);
  dropEmpty(steps);
  for (size_t position = 0; position < steps.size(); ++position)
    position += chainFrom(MutableArrayRef(steps).drop_front(position), users);
  dropEmpty(steps);
  return steps;
}
