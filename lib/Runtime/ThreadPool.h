// Threads for where OpenMP has none: in a saved library, and in a process that has been forked.

#ifndef DOWNHAUL_RUNTIME_THREADPOOL_H
#define DOWNHAUL_RUNTIME_THREADPOOL_H

namespace downhaul::runtime {

constexpr int kMaxThreads = 1024;

/// The work of thread number `thread` in a team of `count`.
using TeamWork = void (*)(const void *data, int thread, int count);

/// Runs on at most so many threads, of which the caller's is number 0. A caller that finds the
/// others busy works alone.
void runOnPool(TeamWork work, const void *data, int threads);

} // namespace downhaul::runtime

#endif // DOWNHAUL_RUNTIME_THREADPOOL_H
