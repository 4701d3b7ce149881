#ifndef DOWNHAUL_RUNTIME_PRODUCTS_LOOKAHEAD_H
#define DOWNHAUL_RUNTIME_PRODUCTS_LOOKAHEAD_H

#include "Blocking.h"

namespace downhaul::runtime::products {

/// Fetches runs of memory into the cache a little at a time, so that arithmetic hides the wait.
class Lookahead {
public:
  Lookahead() = default;
  /// `feed` is to be called `turns` times, for inner loops of `trips` each.
  Lookahead(const char *first, int64_t runs, int64_t runStride, int64_t runBytes, int64_t turns,
            int64_t trips)
      : run(first), runs(runs), runStride(runStride), trips(std::max<int64_t>(trips, 1)) {
    int64_t skew = runStride % kDhLineBytes == 0
                       ? static_cast<int64_t>(reinterpret_cast<uintptr_t>(first) % kDhLineBytes)
                       : kDhLineBytes / 2;
    length = ceilDiv(skew + runBytes, kDhLineBytes);
    // An inner loop can follow only one stride, so many short runs are taken crosswise.
    if (runs > turns && length <= kShortRun && length * ceilDiv(runs, this->trips) <= turns) {
      std::swap(this->runs, length);
      std::swap(this->runStride, lineStride);
      piece = this->trips;
      step = lineStride;
      return;
    }
    int64_t pieces = std::max<int64_t>(turns / std::max<int64_t>(runs, 1), 1);
    piecesInTurn = ceilDiv(runs, turns);
    piece = ceilDiv(length, pieces);
    step = std::min(ceilDiv(piece * kDhLineBytes, this->trips), kDhLineBytes);
  }

  bool isDone() const { return runs == 0; }

  bool needsInnerLoop() const { return runs != 0 && lineStride != kDhLineBytes; }

  /// Gives an inner loop that has none the next lines to fetch, and fetches those for which it has
  /// no time.
  void feed(DhStrip &strip) {
    for (int64_t count = 0; count < piecesInTurn && runs > 0; ++count) {
      const char *first = run + line * lineStride;
      int64_t lines = std::min(piece, length - line);
      bool isInLoop = strip.aheadStep == 0;
      if (isInLoop) {
        strip.ahead = first;
        strip.aheadStep = step;
      }
      for (int64_t i = isInLoop ? trips : 0; i < lines; ++i)
        __builtin_prefetch(first + i * lineStride, /*rw=*/0, /*locality=*/2);
      line += lines;
      if (line == length) {
        run += runStride;
        line = 0;
        --runs;
      }
    }
  }

private:
  static constexpr int64_t kShortRun = 4;

  const char *run = nullptr;
  /// The runs that are left, each of `length` cache lines, and the next line of the first.
  int64_t runs = 0, runStride = 0, length = 0, lineStride = kDhLineBytes, line = 0;
  /// A turn takes some pieces, each of so many lines of one run.
  int64_t piecesInTurn = 1, piece = 0, trips = 0, step = 0;
};

} // namespace downhaul::runtime::products

#endif // DOWNHAUL_RUNTIME_PRODUCTS_LOOKAHEAD_H
