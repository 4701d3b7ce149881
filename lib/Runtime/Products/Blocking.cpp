#include "Blocking.h"

#include <cstdlib>
#include <optional>
#include <tuple>
#include <unistd.h>

using namespace downhaul::runtime::products;

namespace {

/// One pass takes a strip that stays in the first-level cache, and a sum that is still accurate.
constexpr int64_t kPassBytes = 3072;
constexpr int64_t kDeepestPass = 512;
/// Copied rows get shorter passes, and so wider panels, over which the cost of copying is spread.
constexpr int64_t kCopiedPassBytes = 1024;
/// Up to this many rows, packing the right operand would cost more than it saves.
constexpr int64_t kFewRows = 20;
/// How many of its rows are then read side by side.
constexpr int64_t kStreams = 32;
/// Runs of the depth that are shorter than this are copied together, for longer passes.
constexpr int64_t kShortRun = 96;
/// A part's rows stay in the cache from panel to panel. Packing a panel needs more to pay.
constexpr int64_t kPartRows = 192;
constexpr int64_t kPackingPartRows = 768;
/// With several tasks each, a thread that is held up can be helped.
constexpr int64_t kTasksPerThread = 8;
constexpr int64_t kWorkPerTask = 100000;
/// More tasks than threads may add one part in this many to the work.
constexpr int64_t kWorkPerWaste = 40;

} // namespace

Range Range::piece(int64_t index, int64_t count, int64_t total, int64_t unit) {
  int64_t units = ceilDiv(total, unit);
  auto boundary = [&](int64_t i) {
    return (i * (units / count) + i * (units % count) / count) * unit;
  };
  return {boundary(index), std::min(boundary(index + 1), total)};
}

int64_t FoldedAxis::offsetOf(int64_t position) const {
  int64_t offset = position * stride;
  for (int64_t i = 0; i < count && position >= folds[i].run; ++i)
    offset += position / folds[i].run * folds[i].jump;
  return offset;
}

int64_t downhaul::runtime::products::cacheBytes() {
  static const int64_t bytes =
      std::clamp<int64_t>(sysconf(_SC_LEVEL2_CACHE_SIZE), 256 << 10, 2 << 20);
  return bytes;
}

Blocking::Blocking(const DhProduct &product, int64_t threads, int64_t mostRows)
    : batch(reinterpret_cast<const DhBatchAxis *>(&product + 1)), n(product.n), k(product.k),
      tileColumns(product.tileColumns) {
  const auto *folds = reinterpret_cast<const DhFold *>(batch + product.batchRank);
  rows = {product.lhsRowStride, folds, product.rowFolds};
  depth = {product.lhsDepthStride, folds + rows.count, k == 0 ? 0 : product.depthFolds};
  epilogueArguments = folds + product.rowFolds + product.depthFolds;
  for (int64_t axis = 0; axis < product.batchRank; ++axis)
    matrices *= batch[axis].size;
  work = matrices * product.m * ceilDiv(n, tileColumns) * (k + 8);

  int64_t run = depth.endOfRun(0, k);
  copiesLhs = depth.stride != 1 || run < std::min(k, kShortRun);
  int64_t length = std::max<int64_t>(copiesLhs ? k : run, 1);
  int64_t most = (copiesLhs ? kCopiedPassBytes : kPassBytes) / product.elementBytes;
  bool isSmall = k * std::abs(product.rhsDepthStride) * product.elementBytes <= kCachedBytes;
  readsRhsInPlace =
      product.packed == 0 && product.rhsColumnStride == 1 && (isSmall || product.m <= kFewRows);
  streamsRhs = readsRhsInPlace && !isSmall;
  most = streamsRhs ? kStreams : std::min(most, kDeepestPass);
  passDepth = roundUp(ceilDiv(length, ceilDiv(length, most)), 2 * kDhStepsInTrip);

  chooseTasks(product, threads, mostRows);
  layOutScratch(product, mostRows);
}

int64_t Blocking::endOfPass(int64_t done) const {
  return std::min(done + passDepth, copiesLhs ? k : depth.endOfRun(done, k));
}

void Blocking::chooseTasks(const DhProduct &product, int64_t threads, int64_t mostRows) {
  int64_t m = product.m;
  int64_t tiles = ceilDiv(n, tileColumns);
  // The panel shares the cache with the next one, which is fetched meanwhile.
  int64_t tileBytes = passDepth * tileColumns * product.elementBytes;
  panels = ceilDiv(tiles, std::max<int64_t>(cacheBytes() / 2 / tileBytes, 1));
  parts = ceilDiv(m, mostRows != 0 ? mostRows : product.packed != 0 ? kPartRows : kPackingPartRows);
  keepsRows = m > n;
  if (threads == 1 || tasks() == 0)
    return;

  // Each further part reads the right operand again, and each further panel the left. Costs count
  // the elements of the product that could be computed instead.
  int64_t costOfPart = n * (product.packed != 0 || (readsRhsInPlace && !streamsRhs) ? 1 : 5);
  int64_t costOfPanel = m * (copiesLhs ? 12 : 1);
  int64_t plenty = threads * std::clamp<int64_t>(work / threads / kWorkPerTask, 1, kTasksPerThread);
  std::optional<std::pair<int64_t, int64_t>> lastEven;
  int64_t mostCost = INT64_MAX;
  while (true) {
    int64_t cost = parts * costOfPart + panels * costOfPanel;
    if (cost > mostCost)
      break;
    if (tasks() % threads == 0 || tasks() >= 2 * plenty) {
      mostCost = std::min(mostCost, cost + m * n / kWorkPerWaste);
      lastEven = {parts, panels};
      if (tasks() >= plenty)
        break;
    }
    bool hasRows = (parts + 1) * 2 * kDhStripRows <= m;
    if (panels < tiles && (!hasRows || panels * costOfPanel < parts * costOfPart))
      ++panels;
    else if (hasRows)
      ++parts;
    else
      break;
  }
  if (lastEven)
    std::tie(parts, panels) = *lastEven;
}

void Blocking::layOutScratch(const DhProduct &product, int64_t mostRows) {
  int64_t bytes = product.elementBytes;
  int64_t columns = ceilDiv(ceilDiv(n, tileColumns), std::max<int64_t>(panels, 1)) * tileColumns;
  int64_t rowBytes = roundUp(columns * bytes, kDhLineBytes);
  // An odd number of cache lines keeps rows out of each other's sets.
  auto pitchOf = [](int64_t used) { return (ceilDiv(used, kDhLineBytes) | 1) * kDhLineBytes; };
  lhsPitch = pitchOf(passDepth * bytes);
  sumsPitch = pitchOf(rowBytes);
  // Of an operand that is read in place, a last tile that is not whole is still packed.
  lhsOffset =
      product.packed != 0 ? 0 : (readsRhsInPlace ? tileColumns * bytes : rowBytes) * passDepth;
  sumsOffset = lhsOffset + (copiesLhs ? kGroupRows * lhsPitch : 0);

  int64_t partRows =
      mostRows != 0 ? mostRows : ceilDiv(product.m, std::max<int64_t>(parts, 1)) + 2 * kDhStripRows;
  bool keepsPart = product.epilogue && endOfPass(0) < k;
  // One more row takes the sums of those past the last.
  scratchBytes = sumsOffset + (1 + (keepsPart ? partRows : kGroupRows)) * sumsPitch;
}
