// A caching allocator: page faults on fresh memory cost more than most kernels.

#include "downhaul/Runtime/Runtime.h"

#include <pthread.h>
#include <sys/mman.h>

#include <array>
#include <cstdlib>
#include <mutex>

namespace {

constexpr int64_t kAlignment = 64;
constexpr int64_t kHugePage = int64_t{1} << 21;
constexpr int64_t kLargestBlock = int64_t{1} << 56;
/// Freed blocks are kept up to this total, and the oldest go first.
constexpr int64_t kCacheBytes = int64_t{1} << 29;

struct Block;

struct Links {
  Block *newer = nullptr;
  Block *older = nullptr;
};

/// The header in front of each block.
struct alignas(kAlignment) Block {
  /// In the owning call's list, or in the cache's list for one size.
  Links peers;
  /// In the cache's list of all sizes.
  Links age;
  int64_t bytes = 0;
};

template <Links Block::*Member>
void pushFront(Block *&head, Block *block) {
  block->*Member = {nullptr, head};
  if (head)
    (head->*Member).newer = block;
  head = block;
}

template <Links Block::*Member>
void unlink(Block *&head, Block *block) {
  auto [newer, older] = block->*Member;
  (newer ? (newer->*Member).older : head) = older;
  if (older)
    (older->*Member).newer = newer;
}

/// There are eight sizes to each power of two, so that at most an eighth is wasted.
int sizeShift(int64_t bytes) { return 60 - __builtin_clzll(bytes); }
int64_t roundSize(int64_t bytes) {
  return ((bytes - 1) | ((int64_t{1} << sizeShift(bytes)) - 1)) + 1;
}
int sizeClass(int64_t rounded) {
  return 8 * sizeShift(rounded) + static_cast<int>(rounded >> sizeShift(rounded)) - 8;
}

class Cache {
public:
  Block *take(int64_t bytes) {
    std::lock_guard lock(mutex);
    Block *block = bySize[sizeClass(bytes)];
    if (block)
      remove(block);
    return block;
  }

  void put(Block *block) {
    if (block->bytes > kCacheBytes)
      return std::free(block);
    std::lock_guard lock(mutex);
    evictDownTo(kCacheBytes - block->bytes);
    pushFront<&Block::peers>(bySize[sizeClass(block->bytes)], block);
    pushFront<&Block::age>(newest, block);
    oldest = oldest ? oldest : block;
    total += block->bytes;
  }

  void clear() {
    std::lock_guard lock(mutex);
    evictDownTo(0);
  }

  std::mutex mutex;

private:
  void remove(Block *block) {
    oldest = oldest == block ? block->age.newer : oldest;
    unlink<&Block::peers>(bySize[sizeClass(block->bytes)], block);
    unlink<&Block::age>(newest, block);
    total -= block->bytes;
  }

  void evictDownTo(int64_t bytes) {
    while (total > bytes) {
      Block *block = oldest;
      remove(block);
      std::free(block);
    }
  }

  std::array<Block *, 512> bySize{};
  Block *newest = nullptr;
  Block *oldest = nullptr;
  int64_t total = 0;
};

Cache cache;

// A child must not inherit the lock from a thread that it does not have.
[[maybe_unused]] const int forkHandlers = pthread_atfork(
    [] { cache.mutex.lock(); }, [] { cache.mutex.unlock(); }, [] { cache.mutex.unlock(); });

Block *allocateFresh(int64_t bytes) {
  bool huge = bytes >= kHugePage;
  void *memory = nullptr;
  if (posix_memalign(&memory, huge ? kHugePage : kAlignment, sizeof(Block) + bytes) != 0)
    return nullptr;
  if (huge)
    madvise(memory, bytes, MADV_HUGEPAGE);
  return new (memory) Block{{}, {}, bytes};
}

Block *allocate(int64_t bytes) {
  bytes = roundSize(bytes < kAlignment ? kAlignment : bytes);
  if (Block *block = cache.take(bytes))
    return block;
  if (Block *block = allocateFresh(bytes))
    return block;
  cache.clear();
  return allocateFresh(bytes);
}

Block *headerOf(void *data) { return static_cast<Block *>(data) - 1; }

} // namespace

void *dhAllocate(DhCall *call, int64_t count, int64_t elementBytes) {
  bool possible = count >= 0 && count <= kLargestBlock / elementBytes;
  Block *block = possible ? allocate(count * elementBytes) : nullptr;
  if (!block) {
    dhRaise(call, "MemoryError", "unable to allocate {} elements of {} bytes", "", count,
            elementBytes, 0);
    return nullptr;
  }
  auto *head = static_cast<Block *>(call->blocks);
  pushFront<&Block::peers>(head, block);
  call->blocks = head;
  return block + 1;
}

void dhFree(DhCall *call, void *block) {
  auto *head = static_cast<Block *>(call->blocks);
  unlink<&Block::peers>(head, headerOf(block));
  call->blocks = head;
  dhRelease(block);
}

void dhRelease(void *block) { cache.put(headerOf(block)); }

void dhRaise(DhCall *call, const char *error, const char *message, const char *location,
             int64_t first, int64_t second, int64_t third) {
  *call = {call->blocks, error, message, location, {first, second, third}};
}

int32_t dhUnwind(DhCall *call) {
  while (call->blocks)
    dhFree(call, static_cast<Block *>(call->blocks) + 1);
  return 1;
}
