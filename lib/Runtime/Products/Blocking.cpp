#include "Blocking.h"

#include <cstdlib>
#include <unistd.h>
#define TUNE(name, value) static const int64_t name = getenv(#name) ? atol(getenv(#name)) : value;

using namespace downhaul::runtime::products;

namespace {

/// The bytes of a row that one pass takes. A strip of them stays in the first-level cache.
TUNE(kPassBytes, 2048)
/// Copied rows get shorter passes, and so wider panels, over which the cost of copying is spread.
TUNE(kCopiedPassBytes, 1024)
/// Runs of the depth that are shorter than this are copied together, for longer passes.
constexpr int64_t kShortRun = 96;
/// A part's rows stay in the cache from panel to panel. Packing a panel needs more to pay.
TUNE(kPartRows, 192)
TUNE(kPackingPartRows, 768)
/// With several tasks each, a thread that is held up can be helped.
TUNE(kTasksPerThread, 8)
constexpr int64_t kWorkPerTask = 100000;
TUNE(kPanelEighths, 3)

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
  panels = ceilDiv(tiles, std::max<int64_t>(cacheBytes() * kPanelEighths / 8 / tileBytes, 1));
  parts = ceilDiv(m, mostRows != 0 ? mostRows : product.packed != 0 ? kPartRows : kPackingPartRows);
  keepsRows = m > n;
  if (threads == 1 || tasks() == 0)
    return;

  // Each further part reads the right operand again, and each further panel the left.
  int64_t costOfPart = n * (product.packed != 0 ? 1 : 3);
  int64_t costOfPanel = m * (copiesLhs ? 4 : 1);
  int64_t plenty = threads * std::clamp<int64_t>(work / threads / kWorkPerTask, 1, kTasksPerThread);
  while (tasks() < plenty || (tasks() % threads != 0 && tasks() < 2 * plenty)) {
    bool hasRows = (parts + 1) * 2 * kDhStripRows <= m;
    if (panels < tiles && (!hasRows || panels * costOfPanel < parts * costOfPart))
      ++panels;
    else if (hasRows)
      ++parts;
    else
      break;
  }
}

void Blocking::layOutScratch(const DhProduct &product, int64_t mostRows) {
  int64_t bytes = product.elementBytes;
  int64_t columns = ceilDiv(ceilDiv(n, tileColumns), std::max<int64_t>(panels, 1)) * tileColumns;
  int64_t rowBytes = roundUp(columns * bytes, kDhLineBytes);
  // An odd number of cache lines keeps rows out of each other's sets.
  auto pitchOf = [](int64_t used) { return (ceilDiv(used, kDhLineBytes) | 1) * kDhLineBytes; };
  lhsPitch = pitchOf(passDepth * bytes);
  sumsPitch = pitchOf(rowBytes);
  lhsOffset = product.packed != 0 ? 0 : rowBytes * passDepth;
  sumsOffset = lhsOffset + (copiesLhs ? kGroupRows * lhsPitch : 0);

  int64_t partRows =
      mostRows != 0 ? mostRows : ceilDiv(product.m, std::max<int64_t>(parts, 1)) + 2 * kDhStripRows;
  bool keepsPart = product.epilogue && endOfPass(0) < k;
  // One more row takes the sums of those past the last.
  scratchBytes = sumsOffset + (1 + (keepsPart ? partRows : kGroupRows)) * sumsPitch;
}
