#include "downhaul/Runtime/Runtime.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <tuple>

namespace {

struct Entry {
  /// The key's distance from the row's smallest.
  uint64_t key;
  int64_t position;
};

static_assert(2 * sizeof(Entry) == kDhSortScratchBytes);

constexpr int kDigitBits = 11;
/// Below this length, clearing the counters of a radix sort costs more than comparing does.
constexpr int64_t kShortRow = 256;

int bitsIn(uint64_t number) { return number == 0 ? 0 : 64 - __builtin_clzll(number); }

/// Moves entries to `sorted`, in the stable order of one digit.
void sortByDigit(const Entry *entries, Entry *sorted, int64_t length, int shift) {
  auto digitOf = [&](const Entry &entry) { return (entry.key >> shift) % (1 << kDigitBits); };
  std::array<int64_t, 1 << kDigitBits> next{};
  for (int64_t i = 0; i < length; ++i)
    ++next[digitOf(entries[i])];
  std::exclusive_scan(next.begin(), next.end(), next.begin(), int64_t{0});
  for (int64_t i = 0; i < length; ++i)
    sorted[next[digitOf(entries[i])]++] = entries[i];
}

/// Sorts entries whose keys differ only in their lowest `bits`.
void sortEntries(Entry *entries, Entry *spare, int64_t length, int bits) {
  if (length < kShortRow) {
    std::sort(entries, entries + length, [](const Entry &a, const Entry &b) {
      return std::tie(a.key, a.position) < std::tie(b.key, b.position);
    });
    return;
  }
  // The top digits, beyond a float's exponent, mostly settle the order.
  int lowest = std::max(0, bits - (bitsIn(length) / kDigitBits + 2) * kDigitBits);
  Entry *from = entries;
  Entry *to = spare;
  for (int shift = lowest; shift < bits; shift += kDigitBits, std::swap(from, to))
    sortByDigit(from, to, length, shift);
  if (from != entries)
    std::copy_n(from, length, entries);

  for (int64_t begin = 0, end = 0; lowest != 0 && begin < length; begin = end) {
    while (end < length && entries[end].key >> lowest == entries[begin].key >> lowest)
      ++end;
    if (end - begin > 1)
      sortEntries(entries + begin, spare, end - begin, lowest);
  }
}

void sortRow(const int64_t *keys, int64_t *order, int64_t length, Entry *entries) {
  auto [lowest, highest] = std::minmax_element(keys, keys + length);
  auto distance = [low = *lowest](uint64_t key) { return key - low; };
  for (int64_t i = 0; i < length; ++i)
    entries[i] = {distance(keys[i]), i};
  sortEntries(entries, entries + length, length, bitsIn(distance(*highest)));
  for (int64_t i = 0; i < length; ++i)
    order[i] = entries[i].position;
}

} // namespace

void dhSortRows(const void *arguments, int64_t begin, int64_t end, void *scratch) {
  const auto &[keys, order, length] = *static_cast<const DhSortArguments *>(arguments);
  for (int64_t row = begin; row < end && length != 0; ++row)
    sortRow(keys + row * length, order + row * length, length, static_cast<Entry *>(scratch));
}
