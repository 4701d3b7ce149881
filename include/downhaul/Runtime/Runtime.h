// What compiled code calls, and how it is called. Depends on neither MLIR nor Python.

#ifndef DOWNHAUL_RUNTIME_RUNTIME_H
#define DOWNHAUL_RUNTIME_RUNTIME_H

#include <cstdint>

extern "C" {

/// An argument or result. Strides count elements; a bool is one byte.
struct DhArray {
  void *data;
  int64_t *sizes;
  int64_t *strides;
};

/// The state of one call. The caller zeroes it, and reads the rest only after a failure.
struct DhCall {
  /// Blocks that the call has allocated and not yet freed.
  void *blocks;
  /// The name of a built-in Python exception.
  const char *error;
  /// Each `{}` stands for the next of `values`.
  const char *message;
  /// The user's `file:line`, or empty.
  const char *location;
  int64_t values[3];
};

/// A compiled function. It returns 0, or 1 after filling in the call's error.
///
/// `arguments` has an entry for each argument. Only dynamic sizes and dynamic strides are read:
/// the caller vouches for the static ones, and that written arguments overlap no others.
///
/// `results` has an entry for each result that is neither `dh.tied` nor `dh.view`. Its `data` is
/// set to a row-major block of its own, which the caller gives to `dhRelease`. Its sizes are
/// written to `sizes`, which must have room for them.
///
/// A complex argument has two entries, for its real and its imaginary parts, whose strides count
/// parts. A complex result has one, with a further last axis of size 2.
using DhEntry = int32_t (*)(DhCall *call, const DhArray *arguments, DhArray *results);

/// A kernel, which runs the tasks in [begin, end) with a scratch block private to its thread.
using DhKernel = void (*)(const void *arguments, int64_t begin, int64_t end, void *scratch);

/// A 64-byte-aligned block that the call owns, or null after recording a MemoryError.
void *dhAllocate(DhCall *call, int64_t count, int64_t elementBytes);
/// Frees a block that the call owns.
void dhFree(DhCall *call, void *block);
/// Frees a result, from any thread.
void dhRelease(void *block);
/// Gives the C library back all memory that is kept for reuse.
void dhEmptyCache();
/// Records why a call fails.
void dhRaise(DhCall *call, const char *error, const char *message, const char *location,
             int64_t first, int64_t second, int64_t third);
/// Frees all that a failed call owns, and returns its status.
int32_t dhUnwind(DhCall *call);

/// Runs `tasks` tasks, on several threads if `work`, in rough cycles, repays waking them.
/// Each thread has an equal share, which it may run in several calls and others may take from. No
/// share is cut into pieces of fewer than `grain` tasks. A thread keeps its scratch between calls.
/// Returns 0, or 1 after recording a MemoryError.
int32_t dhParallelFor(DhCall *call, DhKernel kernel, const void *arguments, int64_t tasks,
                      int64_t work, int64_t scratchBytes, int64_t grain);
/// The same, for a kernel of the host's loops, which poll. The caller's thread goes on polling
/// until the others have ended. Returns 0, or 1 if a poll has failed.
int32_t dhRunNest(DhCall *call, DhKernel kernel, const void *arguments, int64_t tasks,
                  int64_t work);
int64_t dhThreadCount();
void dhSetThreadCount(int64_t count);

struct DhSortArguments {
  const int64_t *keys;
  int64_t *order;
  int64_t length;
  /// How many places at each end of a row's order are not wanted.
  int64_t skipFirst, skipLast;
};
/// The scratch that sorting needs for each element of a row.
constexpr int64_t kDhSortScratchBytes = 8;
/// A kernel whose tasks are rows. It writes the positions of each row's keys in stable order.
void dhSortRows(const void *arguments, int64_t begin, int64_t end, void *scratch);
}

#endif // DOWNHAUL_RUNTIME_RUNTIME_H
