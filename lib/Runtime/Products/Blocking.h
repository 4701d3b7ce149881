// How a product is cut up. A task multiplies one part of the rows by one panel of the columns, in
// passes over the depth. Each element is summed in the same order however the tasks are cut.

#ifndef DOWNHAUL_RUNTIME_PRODUCTS_BLOCKING_H
#define DOWNHAUL_RUNTIME_PRODUCTS_BLOCKING_H

#include "downhaul/Runtime/Products.h"

#include <algorithm>

namespace downhaul::runtime::products {

/// The rows that are copied together, and that an epilogue gets together.
constexpr int64_t kGroupRows = 4 * kDhStripRows;

/// An operand of no more bytes is taken to be in the nearest cache.
constexpr int64_t kCachedBytes = 32 << 10;

inline int64_t ceilDiv(int64_t total, int64_t piece) { return (total + piece - 1) / piece; }
inline int64_t roundUp(int64_t total, int64_t piece) { return ceilDiv(total, piece) * piece; }

struct Range {
  int64_t begin, end;

  int64_t size() const { return end - begin; }
  /// One of `count` nearly equal pieces of `total`, which are cut at multiples of `unit`.
  static Range piece(int64_t index, int64_t count, int64_t total, int64_t unit);
};

/// The rows or the depth of the left operand.
struct FoldedAxis {
  int64_t stride;
  const DhFold *folds;
  int64_t count;

  int64_t offsetOf(int64_t position) const;
  /// The end of the evenly spaced positions from `position` on, which is at most `end`.
  int64_t endOfRun(int64_t position, int64_t end) const {
    return count == 0 ? end : std::min(end, roundUp(position + 1, folds->run));
  }
};

/// The bytes of a core's second-level cache.
int64_t cacheBytes();

struct Blocking {
  /// Makes tasks of at most `mostRows` rows, if that is not 0, and enough of them for `threads`.
  Blocking(const DhProduct &product, int64_t threads, int64_t mostRows = 0);

  int64_t tasks() const { return matrices * parts * panels; }
  /// The end of the pass that starts at `done`.
  int64_t endOfPass(int64_t done) const;
  Range columnsOf(int64_t panel) const { return Range::piece(panel, panels, n, tileColumns); }

  const DhBatchAxis *batch;
  FoldedAxis rows, depth;
  const void *epilogueArguments;

  int64_t n, k, tileColumns, matrices = 1;
  /// In rough cycles.
  int64_t work;
  /// Whether strips of the left operand cannot be read where they lie.
  bool copiesLhs;
  /// Whether the right operand is read where it lies, though it is not packed. If it `streams`,
  /// it is large, and so few rows use it that reading it is most of the work.
  bool readsRhsInPlace, streamsRhs;
  int64_t passDepth, parts, panels;
  /// Whether adjacent tasks share their rows, and not their columns.
  bool keepsRows;

  // Scratch holds the packed panel, copied rows, and sums that await an epilogue. All are in bytes.
  int64_t lhsOffset, lhsPitch, sumsOffset, sumsPitch, scratchBytes;

private:
  void chooseTasks(const DhProduct &product, int64_t threads, int64_t mostRows);
  void layOutScratch(const DhProduct &product, int64_t mostRows);
};

} // namespace downhaul::runtime::products

#endif // DOWNHAUL_RUNTIME_PRODUCTS_BLOCKING_H
