// The little of OpenMP that Parallel.cpp calls, since a saved library cannot count on any runtime
// for it. These symbols stay inside the library.

#include "../ThreadPool.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <utility>

using namespace downhaul::runtime;

namespace {

struct Place {
  int thread = 0, count = 1;
};

thread_local Place place;
std::atomic<int> maxThreads{0};

int defaultCount() {
  const char *setting = std::getenv("OMP_NUM_THREADS");
  long count = setting ? std::strtol(setting, nullptr, 10) : 0;
  if (cpu_set_t allowed; count < 1)
    count = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : kMaxThreads;
  return static_cast<int>(std::min<long>(count, kMaxThreads));
}

struct Region {
  void (*function)(void *);
  void *data;

  static void run(const void *self, int thread, int count) {
    const auto *region = static_cast<const Region *>(self);
    Place outer = std::exchange(place, {thread, count});
    region->function(region->data);
    place = outer;
  }
};

} // namespace

extern "C" {

int omp_get_thread_num() { return place.thread; }
int omp_get_num_threads() { return place.count; }

int omp_get_max_threads() {
  if (maxThreads.load(std::memory_order_relaxed) == 0)
    maxThreads = defaultCount();
  return maxThreads.load(std::memory_order_relaxed);
}

/// What GCC makes of `#pragma omp parallel`.
void GOMP_parallel(void (*function)(void *), void *data, unsigned requested, unsigned) {
  Region region{function, data};
  runOnPool(Region::run, &region, static_cast<int>(std::min<unsigned>(requested, kMaxThreads)));
}
}
