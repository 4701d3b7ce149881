// An allocator that puts each block against an inaccessible page. A process that loads it globally,
// before Downhaul, uses it in place of the runtime's.

#include "BlockCache.h"

#include "downhaul/Runtime/Runtime.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>

using namespace downhaul::runtime;

namespace {

/// Fills all that has not been written. It is an unlikely number of any type, and no bool.
constexpr char kPoison = 0x6b;
constexpr int64_t kSmallestDeviceBlock = 256;

/// Accessible pages between two that are not.
struct Block {
  char *pages;
  int64_t pageBytes;
  char *data;
  int64_t bytes;
  Links<Block> peers{};
};

const int64_t pageSize = sysconf(_SC_PAGESIZE);
bool guardsEnds = true;
decltype(dhAllocate) *allocateOnDevice = nullptr;

std::mutex mutex;
/// Never destroyed, since arrays may be dropped at any point of the process's exit.
std::map<void *, Block> &blocks = *new std::map<void *, Block>;

[[noreturn]] void fail(const char *message) {
  std::fprintf(stderr, "guarded allocator: %s\n", message);
  std::abort();
}

Block *allocate(int64_t bytes) {
  int64_t pageBytes = (bytes + pageSize - 1) / pageSize * pageSize;
  void *mapped =
      mmap(nullptr, pageBytes + 2 * pageSize, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED)
    return nullptr;
  char *pages = static_cast<char *>(mapped) + pageSize;
  if (mprotect(pages, pageBytes, PROT_READ | PROT_WRITE) != 0)
    fail("out of memory");
  std::memset(pages, kPoison, pageBytes);
  char *data = guardsEnds ? pages + pageBytes - bytes : pages;
  std::lock_guard lock(mutex);
  return &blocks.emplace(data, Block{pages, pageBytes, data, bytes}).first->second;
}

Block *find(void *data) {
  std::lock_guard lock(mutex);
  auto found = blocks.find(data);
  if (found == blocks.end())
    fail("a block was freed that is not allocated");
  return &found->second;
}

bool isUntouched(const char *begin, const char *end) {
  return std::all_of(begin, end, [](char byte) { return byte == kPoison; });
}

} // namespace

extern "C" {

/// Whether later blocks end at an inaccessible page, or else begin at one.
void dhGuardEnds(bool ends) { guardsEnds = ends; }

/// Gives the runtime's own `dhCudaAllocate`, on which the one below relies.
void dhGuardDevice(decltype(dhAllocate) *allocator) { allocateOnDevice = allocator; }

void *dhAllocate(DhCall *call, int64_t count, int64_t elementBytes) {
  Block *block = isPossibleSize(count, elementBytes) ? allocate(count * elementBytes) : nullptr;
  if (!block) {
    call->error = "MemoryError";
    call->message = "unable to allocate a guarded block";
    call->location = "";
    return nullptr;
  }
  auto *head = static_cast<Block *>(call->blocks);
  pushFront<&Block::peers>(head, block);
  call->blocks = head;
  return block->data;
}

void dhRelease(void *data) {
  Block block = *find(data);
  if (!isUntouched(block.pages, block.data) ||
      !isUntouched(block.data + block.bytes, block.pages + block.pageBytes))
    fail("memory beside a block was written");
  std::lock_guard lock(mutex);
  blocks.erase(data);
  munmap(block.pages - pageSize, block.pageBytes + 2 * pageSize);
}

void dhFree(DhCall *call, void *data) {
  auto *head = static_cast<Block *>(call->blocks);
  unlink<&Block::peers>(head, find(data));
  call->blocks = head;
  dhRelease(data);
}

int32_t dhUnwind(DhCall *call) {
  while (call->blocks)
    dhFree(call, static_cast<Block *>(call->blocks)->data);
  return 1;
}

/// The simulator knows the bounds of what the runtime has rounded up, so this ends where that does.
void *dhCudaAllocate(DhCall *call, int64_t count, int64_t elementBytes) {
  auto *block = static_cast<char *>(allocateOnDevice(call, count, elementBytes));
  if (!block || count == 0 || !guardsEnds)
    return block;
  int64_t bytes = count * elementBytes;
  return block + roundSize(std::max(bytes, kSmallestDeviceBlock)) - bytes;
}
}
