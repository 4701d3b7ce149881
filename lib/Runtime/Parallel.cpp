// Threads come from the process's OpenMP runtime, so as not to fight with PyTorch's.

#include "ThreadPool.h"

#include "downhaul/Runtime/Report.h"

#include <immintrin.h>
#include <omp.h>
#include <pthread.h>
#include <unistd.h>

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
/// A thread that polls while it waits spins for a few milliseconds, and then takes short sleeps.
constexpr int64_t kMostSpins = 1 << 16;
constexpr int kSleepMicroseconds = 100;

std::atomic<int64_t> threadCount{0};

/// In a child, GNU's OpenMP would wait for ever for the threads that its parent had.
bool isForked = false;
[[maybe_unused]] const int forkHandler = pthread_atfork(nullptr, nullptr, [] { isForked = true; });

/// Calls `work(thread, count)` on each thread of a team, of which the caller's is number 0.
template <typename Work>
void runOnTeam(int64_t threads, const Work work) {
  if (isForked)
    return downhaul::runtime::runOnPool(
        [](const void *data, int thread, int count) {
          (*static_cast<const Work *>(data))(thread, count);
        },
        &work, static_cast<int>(threads));
#pragma omp parallel num_threads(threads) firstprivate(work)
  work(omp_get_thread_num(), omp_get_num_threads());
}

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

/// Only the caller's thread can learn that a nest must stop, so it polls until all have ended.
struct Watch {
  DhCall *call;
  std::atomic<int> ended{0};

  void end(int64_t thread, int64_t count) {
    ++ended;
    if (thread != 0)
      return;
    for (int64_t spins = 0; ended < count && dhPoll(call) == 0; ++spins)
      spins < kMostSpins ? _mm_pause() : (void)usleep(kSleepMicroseconds);
  }
};

struct Job {
  DhKernel kernel;
  const void *arguments;
  int64_t tasks;
  char *scratch;
  int64_t scratchBytes;
  /// Null unless the kernel polls.
  Watch *watch;

  void run(int64_t begin, int64_t end, int64_t thread) const {
    kernel(arguments, begin, end, scratch + thread * scratchBytes);
  }
  void end(int64_t thread, int64_t count) const {
    if (watch)
      watch->end(thread, count);
  }
};

/// Where part `index` of `parts` equal ones begins.
int64_t boundary(int64_t total, int64_t parts, int64_t index) {
  return index * (total / parts) + std::min(index, total % parts);
}

/// Equal contiguous shares keep a thread on the same data from one kernel to the next.
void runInShares(const Job job, int64_t threads) {
  runOnTeam(threads, [job](int64_t thread, int64_t count) {
    job.run(boundary(job.tasks, count, thread), boundary(job.tasks, count, thread + 1), thread);
    job.end(thread, count);
  });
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

  runOnTeam(threads, [job, unit, least, count, &shares](int64_t thread, int64_t teamSize) {
    for (int64_t index = thread; index < thread + count; ++index) {
      Share &share = shares[index % count];
      bool isOwn = index == thread && thread < count;
      for (Range piece; piece = share.take(isOwn, least), piece.begin != piece.end;)
        job.run(piece.begin * unit, std::min(piece.end * unit, job.tasks), thread);
    }
    job.end(thread, teamSize);
  });
}

int64_t threadsFor(int64_t tasks, int64_t work) {
  int64_t threads = std::min(tasks, work / kWorkPerThread);
  return threads > 1 ? std::min(threads, dhThreadCount()) : 1;
}

void spread(const Job &job, int64_t threads, int64_t work, int64_t grain) {
  if (threads == 1)
    return job.run(0, job.tasks, 0);
  grain = std::max({grain, job.tasks / (work / kWorkPerPiece + 1), int64_t{1}});
  if (job.tasks / threads / 2 < grain)
    runInShares(job, threads);
  else
    runWithStealing(job, threads, grain);
}

} // namespace

int64_t dhThreadCount() {
  int64_t chosen = threadCount.load(std::memory_order_relaxed);
  // OpenMP's count belongs to the calling thread and its level of nesting, and may change.
  return chosen != 0 ? chosen : omp_get_max_threads();
}

void dhSetThreadCount(int64_t count) { threadCount = count; }

int32_t dhParallelFor(DhCall *call, DhKernel kernel, const void *arguments, int64_t tasks,
                      int64_t work, int64_t scratchBytes, int64_t grain) {
  if (tasks <= 0)
    return 0;
  int64_t threads = threadsFor(tasks, work);

  // Scratch is whole cache lines, so that threads share none.
  Job job{kernel, arguments, tasks, nullptr, (scratchBytes + 63) & ~int64_t{63}, nullptr};
  if (scratchBytes != 0) {
    job.scratch = static_cast<char *>(dhAllocate(call, job.scratchBytes, threads));
    if (!job.scratch)
      return 1;
  }
  spread(job, threads, work, grain);
  if (job.scratch)
    dhFree(call, job.scratch);
  return 0;
}

int32_t dhRunNest(DhCall *call, DhKernel kernel, const void *arguments, int64_t tasks,
                  int64_t work) {
  Watch watch{call};
  if (tasks > 0)
    spread({kernel, arguments, tasks, nullptr, 0, &watch}, threadsFor(tasks, work), work, 1);
  return call->error != nullptr;
}
