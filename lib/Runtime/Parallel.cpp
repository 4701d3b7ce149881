// Threads come from the process's OpenMP runtime, so as not to fight with PyTorch's.

#include "downhaul/Runtime/Runtime.h"

#include <omp.h>

#include <algorithm>
#include <array>
#include <atomic>

namespace {

/// The work, in rough cycles, that repays handing a share to one more spinning thread.
constexpr int64_t kWorkPerThread = 20000;
/// The work that repays one more call of a kernel, on data that another core may have cached.
constexpr int64_t kWorkPerPiece = 20000;
/// Further threads join those of an earlier share, and take from its end.
constexpr int64_t kMostShares = 256;

std::atomic<int64_t> threadCount{0};

struct Range {
  uint32_t begin, end;
};

/// The tasks that are left of one thread's share. It takes them from the front, and others from
/// the back.
struct alignas(64) Share {
  std::atomic<Range> left;

  /// Half of what is left, or all if a half would be under `least`. Empty once nothing is left.
  Range take(bool fromFront, int64_t least) {
    Range old = left.load(std::memory_order_relaxed);
    while (old.begin != old.end) {
      uint32_t half = (old.end - old.begin) / 2;
      uint32_t kept = half < least ? 0 : half;
      Range front{old.begin, fromFront ? old.end - kept : old.begin + kept};
      Range back{front.end, old.end};
      if (left.compare_exchange_weak(old, fromFront ? back : front, std::memory_order_relaxed))
        return fromFront ? front : back;
    }
    return old;
  }
};

struct Job {
  DhKernel kernel;
  const void *arguments;
  int64_t tasks;
  char *scratch;
  int64_t scratchBytes;

  void run(int64_t begin, int64_t end, int64_t thread) const {
    kernel(arguments, begin, end, scratch + thread * scratchBytes);
  }
};

/// Where part `index` of `parts` equal ones begins.
int64_t boundary(int64_t total, int64_t parts, int64_t index) {
  return index * (total / parts) + std::min(index, total % parts);
}

/// Equal contiguous shares keep a thread on the same data from one kernel to the next.
void runInShares(const Job job, int64_t threads) {
#pragma omp parallel num_threads(threads) firstprivate(job)
  {
    int64_t count = omp_get_num_threads();
    int64_t thread = omp_get_thread_num();
    job.run(boundary(job.tasks, count, thread), boundary(job.tasks, count, thread + 1), thread);
  }
}

/// The same, but a thread that has done its share helps with the others.
void runWithStealing(const Job job, int64_t threads, int64_t grain) {
  // Ranges count in units, of which there are fewer than 2^32.
  int64_t unit = 1 + (job.tasks >> 31);
  int64_t units = (job.tasks - 1) / unit + 1;
  int64_t least = (grain - 1) / unit + 1;
  int64_t count = std::min(threads, kMostShares);
  std::array<Share, kMostShares> shares;
  for (int64_t index = 0; index < count; ++index)
    shares[index].left.store({static_cast<uint32_t>(boundary(units, count, index)),
                              static_cast<uint32_t>(boundary(units, count, index + 1))},
                             std::memory_order_relaxed);

#pragma omp parallel num_threads(threads) firstprivate(job, unit, least, count)
  {
    int64_t thread = omp_get_thread_num();
    for (int64_t index = thread; index < thread + count; ++index) {
      Share &share = shares[index % count];
      bool isOwn = index == thread && thread < count;
      for (Range piece; piece = share.take(isOwn, least), piece.begin != piece.end;)
        job.run(piece.begin * unit, std::min(piece.end * unit, job.tasks), thread);
    }
  }
}

} // namespace

int64_t dhThreadCount() {
  if (threadCount.load(std::memory_order_relaxed) == 0)
    threadCount = omp_get_max_threads();
  return threadCount.load(std::memory_order_relaxed);
}

void dhSetThreadCount(int64_t count) { threadCount = count; }

int32_t dhParallelFor(DhCall *call, DhKernel kernel, const void *arguments, int64_t tasks,
                      int64_t work, int64_t scratchBytes, int64_t grain) {
  if (tasks <= 0)
    return 0;
  int64_t threads = std::min(tasks, work / kWorkPerThread);
  threads = threads > 1 ? std::min(threads, dhThreadCount()) : 1;

  // Scratch is whole cache lines, so that threads share none.
  Job job{kernel, arguments, tasks, nullptr, (scratchBytes + 63) & ~int64_t{63}};
  if (scratchBytes != 0) {
    job.scratch = static_cast<char *>(dhAllocate(call, job.scratchBytes, threads));
    if (!job.scratch)
      return 1;
  }

  if (threads == 1) {
    job.run(0, tasks, 0);
  } else {
    grain = std::max({grain, tasks / (work / kWorkPerPiece + 1), int64_t{1}});
    if (tasks / threads / 2 < grain)
      runInShares(job, threads);
    else
      runWithStealing(job, threads, grain);
  }

  if (job.scratch)
    dhFree(call, job.scratch);
  return 0;
}
