#ifndef DOWNHAUL_RUNTIME_PRODUCTS_LOOKAHEAD_H
#define DOWNHAUL_RUNTIME_PRODUCTS_LOOKAHEAD_H

#include "Blocking.h"

namespace downhaul::runtime::products {

/// Fetches runs of memory into the cache a little at a time, so that arithmetic hides the wait.
class Lookahead {
public:
  Lookahead() = default;
  /// `feed` is to be called `turns` times.
  Lookahead(const char *first, int64_t runs, int64_t runStride, int64_t runBytes, int64_t turns)
      : run(first), runs(runs), runStride(runStride) {
    bool isAligned = (reinterpret_cast<uintptr_t>(first) | runStride) % kDhLineBytes == 0;
    runLines = ceilDiv(runBytes, kDhLineBytes) + (isAligned ? 0 : 1);
    linesInTurn = ceilDiv(runs * runLines, turns);
    // Whole runs, or equal pieces of one, leave no scraps.
    if (linesInTurn >= runLines)
      linesInTurn = roundUp(linesInTurn, runLines);
    else
      linesInTurn = ceilDiv(runLines, runLines / linesInTurn);
  }

  bool isDone() const { return runs == 0; }

  /// Gives the inner loop the next lines to fetch, and fetches those for which it has no time.
  void feed(DhStrip &strip) {
    auto trips = static_cast<uint32_t>(std::max<int64_t>(strip.depth / kDhStepsInTrip, 1));
    strip.aheadStep = 0;
    for (int64_t left = linesInTurn; left > 0 && runs > 0;) {
      int64_t lines = std::min(left, runLines - line);
      const char *first = run + line * kDhLineBytes;
      int64_t inLoop = strip.aheadStep == 0 ? std::min<int64_t>(lines, trips) : 0;
      if (inLoop != 0) {
        strip.ahead = first;
        strip.aheadStep = (static_cast<uint32_t>(inLoop * kDhLineBytes) + trips - 1) / trips;
      }
      for (int64_t i = inLoop; i < lines; ++i)
        __builtin_prefetch(first + i * kDhLineBytes, /*rw=*/0, /*locality=*/2);
      left -= lines;
      line += lines;
      if (line == runLines) {
        run += runStride;
        line = 0;
        --runs;
        left = left < runLines ? 0 : left;
      }
    }
  }

private:
  const char *run = nullptr;
  int64_t runs = 0, runStride = 0, runLines = 0, linesInTurn = 0, line = 0;
};

} // namespace downhaul::runtime::products

#endif // DOWNHAUL_RUNTIME_PRODUCTS_LOOKAHEAD_H
