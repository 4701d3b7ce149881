// A long axis is cut into parts, which run side by side. The cut never depends on the number of
// threads, and so neither does the result.

#include "Lowering.h"
#include "ScalarCode.h"
#include "ScalarFunctions.h"

using namespace mlir;
using namespace mlir::dh;

/// A reduction with fewer results than this has too few rows to share among threads.
constexpr int64_t kFewResults = 16;
/// The same where each result is a column: threads would share every cache line that they read.
constexpr int64_t kFewColumns = 256;
/// The elements that repay a second stage.
constexpr int64_t kLongReduction = 32768;
/// Threads that share out the columns of shorter rows than this read memory in short runs.
constexpr int64_t kLongRow = 8192;
/// The rows that make a part's results few beside its terms.
constexpr int64_t kRowsInPart = 128;
/// The elements that are unlikely to be in the cores' own caches.
constexpr int64_t kLargeMatrix = 1 << 18;

/// The adjacent columns that one block of a GPU takes.
constexpr int64_t kColumnsInBlock = 32;
/// The elements that it takes of an axis that is cut.
constexpr int64_t kBlockPart = kQuickBlock / 2;
/// With more parts than this, combining them would be long work for one block.
constexpr int64_t kMostParts = 4096;

namespace {

struct Parts {
  SizeExpr count, length;
};

} // namespace

/// About `usual` parts, with nothing left over if that can be.
static Parts cutForThreads(const SizeExpr &length, int64_t usual, HostBuilder &host) {
  std::optional<int64_t> known = length.getStatic();
  for (int64_t parts = usual; known && parts <= 2 * usual; parts += 2)
    if (*known % parts == 0)
      return {parts, *known / parts};
  int64_t parts = std::min(usual, known.value_or(usual));
  return {parts, host.divide(length, parts)};
}

/// How many parts a reduction needs for its threads, or 0. `columns` are its adjacent results.
static int64_t countPartsForThreads(int64_t results, int64_t columns, int64_t terms) {
  if (results < (columns > 1 ? kFewColumns : kFewResults))
    return terms < kLongReduction / std::clamp<int64_t>(results, 1, kFewResults) ? 0 : 32;
  // Each thread then reads whole rows, though there are columns enough to share out.
  bool takesRows = columns > 1 && columns <= kLongRow && results / columns < kFewResults / 2 &&
                   terms >= 4 * kRowsInPart && terms >= kLargeMatrix / results;
  return !takesRows ? 0 : terms < 32 * kRowsInPart ? 4 : 16;
}

/// A block reads `width` elements for each position on the axis.
static Parts cutForBlocks(const SizeExpr &length, int64_t width, HostBuilder &host) {
  int64_t shortest = length.getStatic().value_or(0) / kMostParts;
  auto part = static_cast<int64_t>(llvm::bit_floor<uint64_t>(
      std::clamp<int64_t>(std::max(kBlockPart / width, shortest), 1, length.estimate())));
  return {host.divide(length, part), part};
}

/// The `count` parts of an axis from `start` on, as a new first axis.
static View partsOf(ArrayRef<SizeExpr> shape, unsigned axis, const SizeExpr &start,
                    const Parts &parts) {
  View view = View::narrow(shape, axis, start, parts.length);
  view.addAxis(parts.count, {{axis, parts.length}});
  std::rotate(view.shape.begin(), view.shape.end() - 1, view.shape.end());
  std::rotate(view.moves.begin(), view.moves.end() - 1, view.moves.end());
  return view;
}

static View firstAxisLast(ArrayRef<SizeExpr> shape) {
  auto order = llvm::to_vector(llvm::seq<int64_t>(1, static_cast<int64_t>(shape.size())));
  order.push_back(0);
  return View::transpose(shape, order);
}

std::optional<LazyTensor> Lowering::reduceInParts(const LazyTensor &input, unsigned count,
                                                  Combiner combiner, bool keepsInnermost,
                                                  std::optional<unsigned> sideBySide) {
  unsigned kept = input.shape.size() - count;
  Sizes shape(ArrayRef(input.shape).take_front(kept));
  int64_t results = productOf(shape).estimate();
  int64_t terms = productOf(ArrayRef(input.shape).take_back(count)).estimate();
  unsigned cut = kept;
  for (unsigned axis = kept; axis < input.shape.size(); ++axis)
    cut = input.shape[axis].estimate() > input.shape[cut].estimate() ? axis : cut;
  SizeExpr length = input.shape[cut];

  Parts parts;
  if (machine == Target::Cpu) {
    // A length that changes in a loop is that of a row, and seldom long.
    if (scalars && scalars->varies(length))
      return std::nullopt;
    Sizes looped = shape;
    if (sideBySide)
      looped[*sideBySide] = 1;
    llvm::erase(looped, 1);
    int64_t columns = keepsInnermost && !looped.empty() ? looped.back().estimate() : 1;
    int64_t usual = countPartsForThreads(productOf(looped).estimate(), columns, terms);
    if (usual == 0)
      return std::nullopt;
    parts = cutForThreads(length, usual, host);
  } else {
    int64_t columns = 1;
    if (keepsInnermost && !shape.empty())
      columns = std::clamp<int64_t>(shape.back().estimate(), 1, kColumnsInBlock);
    if (results / columns >= kEnoughBlocks || terms <= kQuickBlock / columns)
      return std::nullopt;
    parts = cutForBlocks(length, columns * std::max<int64_t>(terms / length.estimate(), 1), host);
  }
  SizeExpr rest = length - parts.length * parts.count;

  Sizes partialShape = shape;
  partialShape.insert(partialShape.begin(), parts.count + (rest == 0 ? 0 : 1));
  LazyTensor partials = allocate(input.expr->type, partialShape);
  auto addParts = [&](const SizeExpr &first, const Parts &some) {
    addReduction(pool.view(partials, View::narrow(partialShape, 0, first, some.count)),
                 pool.view(input, partsOf(input.shape, cut, parts.length * first, some)), combiner,
                 sideBySide ? std::optional(*sideBySide + 1) : std::nullopt);
  };
  addParts(0, parts);
  if (rest != 0)
    addParts(parts.count, {1, rest});

  LazyTensor result = allocate(input.expr->type, shape);
  addReduction(result, pool.view(partials, firstAxisLast(partialShape)), combiner);
  return result;
}

bool Lowering::scanInParts(const LazyTensor &target, const LazyTensor &input, Combiner combiner) {
  Type type = input.expr->type;
  unsigned axis = input.shape.size() - 1;
  const SizeExpr &length = input.shape.back();
  if (machine != Target::Cuda || !mayScanInAnyGrouping(combiner, type) ||
      length.estimate() <= kQuickBlock ||
      productOf(ArrayRef(input.shape).drop_back()).estimate() >= kEnoughBlocks)
    return false;

  // The odd part comes first, and is empty only if the axis is.
  constexpr int64_t partLength = kBlockPart / 4;
  Parts parts{host.divide(length - host.atMostOne(length), partLength), partLength};
  SizeExpr head = length - parts.count * partLength;
  View first = View::narrow(input.shape, axis, 0, head);
  View others = partsOf(input.shape, axis, head, parts);
  for (const View &view : {first, others})
    addScan(pool.view(target, view), pool.view(input, view), combiner);

  // Each part is then combined with what all before it come to.
  Sizes shape = input.shape;
  shape.back() = parts.count;
  View ends = View::narrow(shape, axis, head - 1, parts.count);
  for (View::Move &move : ends.moves.back())
    move.step = partLength;
  LazyTensor totals = allocate(type, shape);
  addScan(totals, pool.view(target, ends), combiner);
  View repeated = partsOf(shape, axis, 0, {parts.count, 1});
  repeated.shape.back() = partLength;
  LazyTensor later = pool.view(target, others);
  assign(later, {later.shape, pool.apply(functionOf(combiner), type,
                                         {pool.view(totals.expr, repeated), later.expr})});
  return true;
}
