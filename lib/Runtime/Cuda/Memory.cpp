// A caching allocator of device memory, since the driver's own waits for the GPU.
//
// A block is freed while work on it is still pending. The stream that has that work may reuse it at
// once, and any other only after a wait for the whole device. No stream is touched once its call
// has returned, so its owner may destroy it.

#include "Memory.h"

#include "../BlockCache.h"

#include <algorithm>
#include <cinttypes>
#include <cstdio>
#include <map>
#include <mutex>
#include <vector>

using namespace downhaul::runtime;
using namespace downhaul::runtime::cuda;

struct downhaul::runtime::cuda::Block {
  enum class Pending { Nowhere, OnStream, Anywhere };

  bool isFreeFor(const Stream &user) const {
    return pending == Pending::Nowhere || (pending == Pending::OnStream && stream == user.id);
  }

  const Device *device;
  char *address;
  int64_t bytes;
  Pending pending = Pending::Nowhere;
  unsigned long long stream = 0;
  Links<Block> peers{};
  Links<Block> age{};
};

namespace {

constexpr int64_t kSmallestBlock = 256;
/// So many freed blocks of one size that a stream may not reuse repay a wait for the device.
constexpr size_t kBlocksPerWait = 64;

/// Freed blocks are kept up to this total.
int64_t cacheLimit(const Device &device) { return device.memoryBytes / 8; }

struct Pool {
  /// Never held while the driver is called.
  std::mutex mutex;
  /// All blocks, in use or not. Devices share one address space.
  std::map<const void *, Block> blocks;
  std::map<const Device *, BlockCache<Block>> caches;

  Block *around(const void *address) {
    auto after = blocks.upper_bound(address);
    if (after == blocks.begin())
      return nullptr;
    Block &block = std::prev(after)->second;
    return address < block.address + block.bytes ? &block : nullptr;
  }
};

/// Never destroyed, as the driver is not.
Pool &pool = *new Pool;

/// Puts a block in the cache, if one is given, and shrinks the cache to `limit`. A failure is not
/// reported here: it is the driver's shutdown, another library's capture of a CUDA graph, or
/// it lasts and the next call meets it.
void shrinkCache(const Device &device, int64_t limit, Block *freed) {
  std::vector<void *> evicted;
  auto evict = [&](Block *block) {
    evicted.push_back(block->address);
    pool.blocks.erase(evicted.back());
  };
  {
    std::lock_guard lock(pool.mutex);
    BlockCache<Block> &cache = pool.caches[&device];
    if (freed && freed->bytes > limit)
      evict(freed);
    else if (freed)
      cache.insert(freed);
    cache.evictDownTo(limit, evict);
  }
  if (evicted.empty())
    return;
  device.enter(nullptr, [&] {
    if (!device.driver.waitForContext(nullptr))
      return false;
    for (void *address : evicted)
      device.driver.free(nullptr, address);
    return true;
  });
}

void release(Block *block) { shrinkCache(*block->device, cacheLimit(*block->device), block); }

Block *blockAt(const void *address) {
  std::lock_guard lock(pool.mutex);
  return pool.around(address);
}

/// A cached block that the call may use. If there is none but many that it may not, those are taken
/// from the cache into `busy`.
Block *takeCached(const CudaCall &call, int64_t bytes, std::vector<Block *> &busy) {
  std::lock_guard lock(pool.mutex);
  BlockCache<Block> &cache = pool.caches[call.device];
  size_t count = 0;
  for (Block *block = cache.newestOfSize(bytes); block; block = block->peers.older, ++count) {
    if (block->isFreeFor(call.stream)) {
      cache.remove(block);
      return block;
    }
  }
  if (count >= kBlocksPerWait || static_cast<int64_t>(count) * bytes > cacheLimit(*call.device) / 4)
    while (Block *block = cache.newestOfSize(bytes))
      cache.remove(busy.emplace_back(block));
  return nullptr;
}

/// Waits until no work is pending on the blocks. Gives one, and returns the rest to the cache.
Block *settle(CudaCall &call, std::vector<Block *> &busy) {
  Block *taken = call.device->driver.waitForContext(&call) ? busy.back() : nullptr;
  for (Block *block : busy) {
    if (taken)
      block->pending = Block::Pending::Nowhere;
    if (block != taken)
      release(block);
  }
  return taken;
}

Block *allocateFresh(CudaCall &call, int64_t bytes) {
  const Device &device = *call.device;
  void *address = nullptr;
  Status status =
      retryIfOutOfMemory(device, [&] { return device.driver.allocate.unchecked(&address, bytes); });
  if (status != Status::Success) {
    char detail[80];
    std::snprintf(detail, sizeof(detail), "unable to allocate %" PRId64 " bytes on device %d",
                  bytes, device.ordinal);
    device.driver.allocate.check(&call, status, detail);
    return nullptr;
  }
  std::lock_guard lock(pool.mutex);
  Block block{&device, static_cast<char *>(address), bytes};
  return &pool.blocks.insert_or_assign(address, block).first->second;
}

void free(CudaCall &call, Block *block) {
  unlink<&Block::peers>(call.deviceBlocks, block);
  release(block);
}

} // namespace

void cuda::emptyCache(const Device &device) { shrinkCache(device, 0, nullptr); }

void cuda::noteUse(const void *address, const Stream &stream) {
  std::lock_guard lock(pool.mutex);
  if (Block *block = pool.around(address); block && !block->isFreeFor(stream))
    block->pending = Block::Pending::Anywhere;
}

void cuda::disown(CudaCall &call, void *address) {
  unlink<&Block::peers>(call.deviceBlocks, blockAt(address));
}

void *dhCudaAllocate(DhCall *call, int64_t count, int64_t elementBytes) {
  if (!isPossibleSize(count, elementBytes)) {
    dhRaise(call, "MemoryError", "unable to allocate {} elements of {} bytes", "", count,
            elementBytes, 0);
    return nullptr;
  }
  CudaCall &cuda = CudaCall::of(call);
  int64_t bytes = roundSize(std::max(count * elementBytes, kSmallestBlock));
  std::vector<Block *> busy;
  Block *block = takeCached(cuda, bytes, busy);
  if (!block)
    block = busy.empty() ? allocateFresh(cuda, bytes) : settle(cuda, busy);
  if (!block)
    return nullptr;
  block->pending = Block::Pending::OnStream;
  block->stream = cuda.stream.id;
  pushFront<&Block::peers>(cuda.deviceBlocks, block);
  return block->address;
}

void dhCudaFree(DhCall *call, void *block) { free(CudaCall::of(call), blockAt(block)); }

int32_t dhCudaUnwind(DhCall *call) {
  CudaCall &cuda = CudaCall::of(call);
  while (cuda.deviceBlocks)
    free(cuda, cuda.deviceBlocks);
  return dhUnwind(call);
}

void dhCudaRelease(void *block) {
  if (!Driver::isForked())
    release(blockAt(block));
}

void dhCudaShare(const void *address, void *handle) {
  Block *block = Driver::isForked() ? nullptr : blockAt(address);
  if (!block)
    return;
  const Device &device = *block->device;
  Stream stream{handle};
  bool isKnown =
      device.enter(nullptr, [&] { return device.driver.getStreamId(nullptr, handle, &stream.id); });
  std::lock_guard lock(pool.mutex);
  if (!isKnown || !block->isFreeFor(stream))
    block->pending = Block::Pending::Anywhere;
}

void dhCudaEmptyCaches() {
  if (Driver::isForked())
    return;
  std::vector<const Device *> devices;
  {
    std::lock_guard lock(pool.mutex);
    for (const auto &[device, cache] : pool.caches)
      devices.push_back(device);
  }
  for (const Device *device : devices)
    emptyCache(*device);
}
