// Sorts words that hold a position under the highest bits of the key there. No two are equal, so
// that a quicksort of them is stable. Runs whose keys those bits do not tell apart are sorted
// again.

#include "downhaul/Runtime/Runtime.h"

#include <immintrin.h>
#include <omp.h>

#include <algorithm>
#include <array>
#include <functional>
#include <numeric>
#include <tuple>

namespace {

/// Never negative.
using Word = int64_t;

static_assert(sizeof(Word) == kDhSortScratchBytes);

constexpr int64_t kLanes = 4;
/// Up to this many words are ranked by comparing each with all.
constexpr int64_t kFew = 48;
/// Keys that lie closer together than this are counted, while the counters stay in the cache.
constexpr int64_t kMostCounters = 1 << 16;
/// From this many words on, threads share the parts of a row.
constexpr int64_t kLongRow = 1 << 14;
constexpr int64_t kSharedParts = 16;
constexpr int64_t kCyclesPerWord = 20;

int bitsIn(uint64_t number) { return number == 0 ? 0 : 64 - __builtin_clzll(number); }

/// The places from `begin` up to `end`.
struct Places {
  int64_t begin, end;

  int64_t count() const { return end - begin; }
  Places within(Places other) const {
    return {std::max(begin, other.begin), std::min(end, other.end)};
  }
};

void sortPlainly(Word *words, Places places, Places wanted) {
  wanted = wanted.within(places);
  if (wanted.begin != places.begin)
    std::nth_element(words + places.begin, words + wanted.begin, words + places.end);
  std::nth_element(words + wanted.begin, words + wanted.end, words + places.end);
  std::sort(words + wanted.begin, words + wanted.end);
}

/// For each set of lanes, the halves of the other lanes and then those of its own.
alignas(32) constexpr auto kPartitions = [] {
  std::array<std::array<int32_t, 2 * kLanes>, 1 << kLanes> table{};
  for (int set = 0; set < 1 << kLanes; ++set)
    for (int next = 0, side = 0; side < 2; ++side)
      for (int half = 0; half < 2 * kLanes; ++half)
        if ((set >> half / 2 & 1) == side)
          table[set][next++] = half;
  return table;
}();

[[gnu::target("avx2")]] __m256i load(const void *from) {
  return _mm256_loadu_si256(static_cast<const __m256i *>(from));
}

[[gnu::target("avx2")]] void store(void *to, __m256i vector) {
  _mm256_storeu_si256(static_cast<__m256i *>(to), vector);
}

/// Has no branch to mispredict. `from` may be `to`.
[[gnu::target("avx2")]] void sortFew(const Word *from, Word *to, int64_t count) {
  constexpr int64_t batch = 4 * kLanes;
  std::array<Word, kFew> words, ranks;
  std::fill_n(&words[(count - 1) / batch * batch], batch, 0);
  std::copy_n(from, count, words.begin());
  for (int64_t first = 0; first < count; first += batch) {
    __m256i smaller[4] = {};
    for (int64_t other = 0; other < count; ++other)
#pragma GCC unroll 4
      for (int part = 0; part < 4; ++part)
        smaller[part] -= _mm256_cmpgt_epi64(load(&words[first + part * kLanes]),
                                            _mm256_set1_epi64x(words[other]));
#pragma GCC unroll 4
    for (int part = 0; part < 4; ++part)
      store(&ranks[first + part * kLanes], smaller[part]);
  }
  for (int64_t i = 0; i < count; ++i)
    to[ranks[i]] = words[i];
}

/// Moves the words up to `pivot` to the front of `to` and the others to its back. Counts the first.
[[gnu::target("avx2")]] int64_t partition(const Word *from, Word *to, int64_t count, Word pivot) {
  const Word *end = from + count;
  Word *front = to, *back = to + count;
  // A whole vector is stored at each end, while there is room for both.
  for (; end - from >= 2 * kLanes; from += kLanes) {
    __m256i words = load(from);
    int larger = _mm256_movemask_pd(
        _mm256_castsi256_pd(_mm256_cmpgt_epi64(words, _mm256_set1_epi64x(pivot))));
    words = _mm256_permutevar8x32_epi32(words, load(&kPartitions[larger]));
    store(front, words);
    store(back - kLanes, words);
    front += kLanes - __builtin_popcount(larger);
    back -= __builtin_popcount(larger);
  }
  for (; from != end; ++from) {
    Word word = *front = back[-1] = *from;
    front += word <= pivot ? 1 : 0;
    back -= word <= pivot ? 0 : 1;
  }
  return front - to;
}

Word medianOf(Word a, Word b, Word c) {
  return std::max(std::min(a, b), std::min(std::max(a, b), c));
}

/// Sorts the wanted places of `result`, and leaves the other words on their own side of them.
class Quicksort {
public:
  Quicksort(Word *result, Places wanted) : result(result), wanted(wanted) {}

  void run(Word *spare, Places places) const {
    Part whole{result, spare, places, 2 * bitsIn(places.count())};
    if (wanted.count() < kLongRow || dhThreadCount() == 1 || omp_get_num_threads() > 1)
      return finish(whole);
    // Idle threads share a long row, once it is cut into parts.
    Shared shared{this, {whole}};
    for (int64_t count = 1; count < kSharedParts; count *= 2)
      for (int64_t i = count; i-- > 0;)
        std::tie(shared.parts[2 * i], shared.parts[2 * i + 1]) = split(shared.parts[i]);
    auto kernel = [](const void *arguments, int64_t begin, int64_t end, void *) {
      const auto &[sort, parts] = *static_cast<const Shared *>(arguments);
      for (int64_t i = begin; i < end; ++i)
        sort->finish(parts[i]);
    };
    dhParallelFor(nullptr, kernel, &shared, kSharedParts, wanted.count() * kCyclesPerWord, 0, 1);
  }

private:
  /// The words are in `from`. Either that or `to` is the result.
  struct Part {
    Word *from, *to;
    Places places;
    /// How often it may be split before the pivots count as bad.
    int levels;
  };

  struct Shared {
    const Quicksort *sort;
    std::array<Part, kSharedParts> parts;
  };

  static std::pair<Part, Part> split(const Part &part) {
    auto [from, to, places, levels] = part;
    const Word *words = from + places.begin;
    auto sample = [words, step = places.count() / 9](int64_t first) {
      return medianOf(words[first * step], words[(first + 3) * step], words[(first + 6) * step]);
    };
    Word pivot = places.count() == 0 ? 0 : medianOf(sample(0), sample(1), sample(2));
    int64_t middle = places.begin + partition(words, to + places.begin, places.count(), pivot);
    return {{to, from, {places.begin, middle}, levels - 1},
            {to, from, {middle, places.end}, levels - 1}};
  }

  void finish(const Part &part) const {
    Places places = part.places;
    const Word *words = part.from + places.begin;
    bool isWanted = wanted.within(places).count() > 0;
    if (isWanted && places.count() <= kFew)
      return sortFew(words, result + places.begin, places.count());
    if (isWanted && part.levels > 0) {
      auto [smaller, larger] = split(part);
      finish(smaller);
      return finish(larger);
    }
    if (part.from != result)
      std::copy_n(words, places.count(), result + places.begin);
    if (isWanted)
      sortPlainly(result, places, wanted);
  }

  Word *result;
  Places wanted;
};

class RowSorter {
public:
  RowSorter(const int64_t *keys, int64_t *order, int64_t length, Word *spare)
      : keys(keys), words(order), spare(spare), length(length), positionBits(bitsIn(length - 1)),
        positionMask((Word{1} << positionBits) - 1) {}

  void sort(Places wanted) {
    int64_t low = keys[0], high = keys[0];
    for (int64_t i = 1; i < length; ++i) {
      low = std::min(low, keys[i]);
      high = std::max(high, keys[i]);
    }
    smallest = low;
    if (high - smallest < std::min<uint64_t>(kMostCounters, length))
      return sortByCounting(high - smallest + 1);
    sortRun({0, length}, wanted, bitsIn(high - smallest), [](int64_t place) { return place; });
    // The other places hold the other positions, in no order.
    for (Places rest : {Places{0, wanted.begin}, {wanted.end, length}})
      std::for_each(words + rest.begin, words + rest.end,
                    [mask = positionMask](Word &word) { word &= mask; });
  }

private:
  struct PositionIn {
    const Word *words;
    Word mask;

    int64_t operator()(int64_t place) const { return words[place] & mask; }
  };

  void sortByCounting(uint64_t counters) const {
    uint64_t low = smallest;
    std::fill_n(spare, counters, 0);
    for (const int64_t *key = keys, *end = keys + length; key != end; ++key)
      ++spare[*key - low];
    std::exclusive_scan(spare, spare + counters, spare, int64_t{0});
    for (int64_t position = 0, end = length; position < end; ++position)
      words[spare[keys[position] - low]++] = position;
  }

  /// Leaves bare positions in the wanted places of a run, whose keys' distances from the
  /// smallest differ in their lowest `bits`.
  template <typename Positions>
  void sortRun(Places run, Places wanted, int bits, Positions positionAt) {
    int shift = positionBits;
    uint64_t low = smallest;
    int dropped = std::max(0, bits + shift - 63);
    uint64_t keyMask = (uint64_t{1} << (bits - dropped)) - 1;
    for (int64_t place = run.begin; place < run.end; ++place) {
      int64_t position = positionAt(place);
      uint64_t key = (keys[position] - low) >> dropped & keyMask;
      words[place] = static_cast<Word>(key << shift) | position;
    }
    if (__builtin_cpu_supports("avx2"))
      Quicksort(words, wanted).run(spare, run);
    else
      sortPlainly(words, run, wanted);

    Word mask = positionMask;
    Places whole = dropped == 0 ? wanted : withTies(run, wanted);
    for (int64_t begin = whole.begin, end; begin < whole.end; begin = end) {
      end = begin + 1;
      while (dropped != 0 && end < whole.end && (words[begin] ^ words[end]) <= mask)
        ++end;
      if (end == begin + 1)
        words[begin] &= mask;
      else
        sortRun({begin, end}, wanted.within({begin, end}), dropped, PositionIn{words, mask});
    }
  }

  /// Widens sorted places by the words on either side that tie with their first and last.
  Places withTies(Places run, Places sorted) const {
    auto tiesWith = [mask = positionMask](Word end) {
      return [=](Word word) { return (word ^ end) <= mask; };
    };
    Word *first = std::partition(words + run.begin, words + sorted.begin,
                                 std::not_fn(tiesWith(words[sorted.begin])));
    Word *end =
        std::partition(words + sorted.end, words + run.end, tiesWith(words[sorted.end - 1]));
    return {first - words, end - words};
  }

  const int64_t *keys;
  Word *words, *spare;
  int64_t length;
  int positionBits;
  Word positionMask;
  uint64_t smallest = 0;
};

} // namespace

void dhSortRows(const void *arguments, int64_t begin, int64_t end, void *scratch) {
  const auto &[keys, order, length, skipFirst, skipLast] =
      *static_cast<const DhSortArguments *>(arguments);
  for (int64_t row = begin; row < end && skipFirst < length - skipLast; ++row)
    RowSorter(keys + row * length, order + row * length, length, static_cast<Word *>(scratch))
        .sort({skipFirst, length - skipLast});
}
