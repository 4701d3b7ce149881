// Takes one block of rows at a time through several products and kernels, so that what they pass
// on, such as the scores of attention, never leaves the cache.

#include "Multiplier.h"

#include <array>
#include <cstring>
#include <optional>
#include <utility>

using namespace downhaul::runtime::products;

namespace {

/// With fewer rows, a block would spend too long packing right operands.
constexpr int64_t kFewestRows = 96;
constexpr int64_t kBlocksPerThread = 4;

struct Step {
  const DhChainStep *header;
  /// For a product.
  std::optional<Blocking> blocking;
  /// Where its copy of the arguments and its own scratch are in a thread's scratch.
  int64_t argumentsOffset, scratchOffset;

  const int64_t *words() const { return reinterpret_cast<const int64_t *>(header + 1); }
  const DhProduct &product() const { return *reinterpret_cast<const DhProduct *>(words()); }
  const DhScratchUse *uses() const {
    return reinterpret_cast<const DhScratchUse *>(words() + header->words);
  }
  const DhChainStep *next() const {
    return reinterpret_cast<const DhChainStep *>(uses() + header->scratchUses);
  }
};

class Chain {
public:
  Chain(const DhChainStep *first, int64_t count, int64_t rowBytes) : count(count) {
    steps[0].header = first;
    m = steps[0].product().m;
    matrices = Blocking(steps[0].product(), 1).matrices;
    int64_t fitting = std::max(cacheBytes() / 2 / std::max<int64_t>(rowBytes, 1), kFewestRows);
    int64_t threads = dhThreadCount();
    int64_t wanted =
        threads == 1 ? 1 : ceilDiv(threads * kBlocksPerThread, std::max<int64_t>(matrices, 1));
    blocks = std::max(ceilDiv(m, fitting), std::min(wanted, m / kGroupRows));
    // A multiple of a cache line, so that each buffer starts on one.
    mostRows = roundUp(ceilDiv(m, std::max<int64_t>(blocks, 1)) + 2 * kDhStripRows, kDhLineBytes);

    scratchBytes = mostRows * rowBytes;
    auto reserve = [&](int64_t bytes) {
      return std::exchange(scratchBytes, scratchBytes + roundUp(bytes, kDhLineBytes));
    };
    for (int64_t index = 0; index < count; ++index) {
      Step &step = steps[index];
      step.header = index == 0 ? first : steps[index - 1].next();
      if (!step.header->kernel)
        step.blocking.emplace(step.product(), 1, mostRows);
      work += step.blocking ? step.blocking->work : step.header->work;
      step.argumentsOffset = reserve(step.header->words * 8);
      step.scratchOffset =
          reserve(step.blocking ? step.blocking->scratchBytes : step.header->scratchBytes);
    }
  }

  int32_t run(DhCall *call) const {
    auto kernel = [](const void *chain, int64_t begin, int64_t end, void *scratch) {
      static_cast<const Chain *>(chain)->runBlocks(begin, end, static_cast<char *>(scratch));
    };
    return dhParallelFor(call, kernel, this, matrices * blocks, work, scratchBytes, /*grain=*/1);
  }

private:
  void runBlocks(int64_t begin, int64_t end, char *scratch) const {
    // Each thread has its own arguments, which point to its own scratch.
    std::array<std::optional<Blocking>, kDhLongestChain> blockings;
    std::array<std::optional<Multiplier>, kDhLongestChain> multipliers;
    for (int64_t index = 0; index < count; ++index) {
      const Step &step = steps[index];
      void *words =
          std::memcpy(scratch + step.argumentsOffset, step.words(), step.header->words * 8);
      if (!step.blocking)
        continue;
      const DhProduct &product = *static_cast<const DhProduct *>(words);
      multipliers[index].emplace(product, blockings[index].emplace(product, 1, mostRows),
                                 scratch + step.scratchOffset);
    }

    for (int64_t task = begin; task < end; ++task) {
      Block block{task / blocks, Range::piece(task % blocks, blocks, m, kDhStripRows), {}};
      int64_t firstRow = block.matrix * m + block.rows.begin;
      for (int64_t index = 0; index < count; ++index) {
        const Step &step = steps[index];
        void *words = pointToScratch(step, firstRow, scratch);
        if (std::optional<Multiplier> &multiplier = multipliers[index])
          multiplyRows(*multiplier, *step.blocking, block);
        else
          step.header->kernel(words, firstRow, firstRow + block.rows.size(),
                              scratch + step.scratchOffset);
      }
    }
  }

  /// Gives the step's arguments, with which `firstRow` is at the start of each of the buffers.
  void *pointToScratch(const Step &step, int64_t firstRow, char *scratch) const {
    for (const DhScratchUse *use = step.uses(); use != step.uses() + step.header->scratchUses;
         ++use) {
      int64_t address = reinterpret_cast<intptr_t>(scratch) + use->bytesBefore * mostRows -
                        firstRow * use->rowBytes + step.words()[use->word];
      std::memcpy(scratch + step.argumentsOffset + use->word * 8, &address, 8);
    }
    return scratch + step.argumentsOffset;
  }

  static void multiplyRows(Multiplier &multiplier, const Blocking &blocking, Block block) {
    for (int64_t panel = 0; panel < blocking.panels; ++panel) {
      block.columns = blocking.columnsOf(panel);
      Block next{block.matrix, block.rows, blocking.columnsOf(panel + 1)};
      multiplier.multiply(block, panel + 1 < blocking.panels ? &next : nullptr);
    }
  }

  std::array<Step, kDhLongestChain> steps{};
  int64_t count;
  /// Each matrix is cut into `blocks` of at most `mostRows`.
  int64_t m, matrices, blocks, mostRows;
  int64_t work = 0, scratchBytes;
};

} // namespace

int32_t dhRunChain(DhCall *call, const DhChainStep *first, int64_t steps, int64_t rowBytes) {
  return Chain(first, steps, rowBytes).run(call);
}
