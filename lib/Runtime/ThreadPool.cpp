#include "ThreadPool.h"

#include <immintrin.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <cstdint>
#include <new>

using namespace downhaul::runtime;

namespace {

/// About 100 microseconds: longer than the gaps between the kernels of a call.
constexpr int kSpins = 1 << 12;

/// A count that one thread raises and another waits for.
class alignas(64) Signal {
public:
  void raise() {
    if (word.fetch_add(kStep, std::memory_order_release) & kAsleep)
      syscall(SYS_futex, &word, FUTEX_WAKE_PRIVATE, 1);
  }

  /// Waits for one `raise`, and undoes it.
  void await() {
    for (int spin = 0; spin < kSpins && word.load(std::memory_order_relaxed) == 0; ++spin)
      _mm_pause();
    if (word.load(std::memory_order_acquire) == 0)
      while (word.fetch_or(kAsleep, std::memory_order_acquire) < kStep)
        syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, kAsleep, nullptr);
    word.store(0, std::memory_order_relaxed);
  }

private:
  static constexpr uint32_t kAsleep = 1, kStep = 2;
  std::atomic<uint32_t> word{0};
};

struct Job {
  TeamWork work = nullptr;
  const void *data = nullptr;
  int threads = 0;
};

struct Pool {
  /// Held by the one caller whose job the workers run.
  std::atomic<bool> isBusy{false};
  /// They are numbered from 1, since the caller is thread 0.
  int workers = 0;
  Job job;
  std::atomic<int> unfinished{0};
  /// Tells a worker to start, and the caller that all have finished.
  std::array<Signal, kMaxThreads> signals;
};

Pool pool;

// A child has none of the workers.
[[maybe_unused]] const int forkHandler = pthread_atfork(nullptr, nullptr, [] { new (&pool) Pool; });

void *serve(void *signal) {
  int thread = static_cast<int>(static_cast<Signal *>(signal) - pool.signals.data());
  for (;;) {
    pool.signals[thread].await();
    pool.job.work(pool.job.data, thread, pool.job.threads);
    if (pool.unfinished.fetch_sub(1, std::memory_order_acq_rel) == 1)
      pool.signals[0].raise();
  }
}

/// Stops short if the system allows no more threads.
void growPool(int workers) {
  // The program's signals are for its own threads.
  sigset_t all, previous;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &previous);
  pthread_t thread;
  while (pool.workers < workers &&
         pthread_create(&thread, nullptr, serve, &pool.signals[pool.workers + 1]) == 0)
    ++pool.workers;
  pthread_sigmask(SIG_SETMASK, &previous, nullptr);
}

} // namespace

void downhaul::runtime::runOnPool(TeamWork work, const void *data, int threads) {
  if (pool.isBusy.exchange(true, std::memory_order_acquire))
    return work(data, 0, 1);
  threads = std::min(threads, kMaxThreads);
  if (pool.workers < threads - 1)
    growPool(threads - 1);
  int count = std::min(threads, pool.workers + 1);
  pool.job = {work, data, count};
  pool.unfinished.store(count - 1, std::memory_order_relaxed);
  for (int worker = 1; worker < count; ++worker)
    pool.signals[worker].raise();
  work(data, 0, count);
  if (count > 1)
    pool.signals[0].await();
  pool.isBusy.store(false, std::memory_order_release);
}
