// Threads come from the process's OpenMP runtime, so as not to fight with PyTorch's.

#include "downhaul/Runtime/Runtime.h"

#include <omp.h>

#include <algorithm>
#include <atomic>

namespace {

/// The work, in rough cycles, that repays handing a share to one more spinning thread.
constexpr int64_t kWorkPerThread = 6000;

std::atomic<int64_t> threadCount{0};

} // namespace

int64_t dhThreadCount() {
  if (threadCount.load(std::memory_order_relaxed) == 0)
    threadCount = omp_get_max_threads();
  return threadCount.load(std::memory_order_relaxed);
}

void dhSetThreadCount(int64_t count) { threadCount = count; }

int32_t dhParallelFor(DhCall *call, DhKernel kernel, const void *arguments, int64_t tasks,
                      int64_t work, int64_t scratchBytes) {
  if (tasks <= 0)
    return 0;
  int64_t threads = std::min(tasks, work / kWorkPerThread);
  threads = threads > 1 ? std::min(threads, dhThreadCount()) : 1;

  char *scratch = nullptr;
  if (scratchBytes != 0) {
    // Whole cache lines, so that threads share none.
    scratchBytes = (scratchBytes + 63) & ~int64_t{63};
    scratch = static_cast<char *>(dhAllocate(call, scratchBytes, threads));
    if (!scratch)
      return 1;
  }

  if (threads == 1) {
    kernel(arguments, 0, tasks, scratch);
  } else {
    // Equal contiguous shares keep a thread on the same data from one kernel to the next.
#pragma omp parallel num_threads(threads)
    {
      int64_t count = omp_get_num_threads();
      int64_t thread = omp_get_thread_num();
      auto boundary = [&](int64_t i) { return i * (tasks / count) + std::min(i, tasks % count); };
      kernel(arguments, boundary(thread), boundary(thread + 1), scratch + thread * scratchBytes);
    }
  }

  if (scratch)
    dhFree(call, scratch);
  return 0;
}
