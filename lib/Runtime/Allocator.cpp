// A caching allocator: page faults on fresh memory cost more than most kernels.

#include "BlockCache.h"

#include "downhaul/Runtime/Runtime.h"

#include <pthread.h>
#include <sys/mman.h>

#include <atomic>
#include <cstdlib>
#include <mutex>

using namespace downhaul::runtime;

namespace {

constexpr int64_t kAlignment = 64;
constexpr int64_t kPage = 4096;
constexpr int64_t kHugePage = int64_t{1} << 21;
/// Freed blocks are kept up to this total, and the oldest go first.
constexpr int64_t kCacheBytes = int64_t{1} << 29;

/// The header in front of each block.
struct alignas(kAlignment) Block {
  Links<Block> peers;
  Links<Block> age;
  int64_t bytes = 0;
  /// What the C library gave, which may begin before the header.
  void *memory = nullptr;
};

void destroy(Block *block) { std::free(block->memory); }

class Cache {
public:
  Block *take(int64_t bytes) {
    std::lock_guard lock(mutex);
    Block *block = blocks.newestOfSize(bytes);
    if (block)
      blocks.remove(block);
    return block;
  }

  void put(Block *block) {
    if (block->bytes > kCacheBytes)
      return destroy(block);
    std::lock_guard lock(mutex);
    blocks.evictDownTo(kCacheBytes - block->bytes, destroy);
    blocks.insert(block);
  }

  void clear() {
    std::lock_guard lock(mutex);
    blocks.evictDownTo(0, destroy);
  }

  std::mutex mutex;

private:
  BlockCache<Block> blocks;
};

Cache cache;

// A child must not inherit the lock from a thread that it does not have.
[[maybe_unused]] const int forkHandlers = pthread_atfork(
    [] { cache.mutex.lock(); }, [] { cache.mutex.unlock(); }, [] { cache.mutex.unlock(); });

/// A store that runs just ahead of loads, modulo the page size, is taken for theirs and stalls
/// them. NumPy's large arrays begin at the start of a page, so ours begin at its other quarters in
/// turn.
int64_t nextPadding() {
  static std::atomic<uint32_t> turn{0};
  return kPage / 4 * (1 + turn.fetch_add(1, std::memory_order_relaxed) % 3);
}

Block *allocateFresh(int64_t bytes) {
  bool huge = bytes >= kHugePage;
  int64_t padding = huge ? nextPadding() : 0;
  void *memory = nullptr;
  if (posix_memalign(&memory, huge ? kHugePage : kAlignment, padding + sizeof(Block) + bytes) != 0)
    return nullptr;
  if (huge)
    madvise(memory, bytes, MADV_HUGEPAGE);
  return new (static_cast<char *>(memory) + padding) Block{{}, {}, bytes, memory};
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
  Block *block = isPossibleSize(count, elementBytes) ? allocate(count * elementBytes) : nullptr;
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

void dhEmptyCache() { cache.clear(); }

void dhRaise(DhCall *call, const char *error, const char *message, const char *location,
             int64_t first, int64_t second, int64_t third) {
  *call = {call->blocks, error, message, location, {first, second, third}};
}

int32_t dhUnwind(DhCall *call) {
  while (call->blocks)
    dhFree(call, static_cast<Block *>(call->blocks) + 1);
  return 1;
}
