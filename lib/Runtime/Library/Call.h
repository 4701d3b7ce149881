#ifndef DOWNHAUL_RUNTIME_LIBRARY_CALL_H
#define DOWNHAUL_RUNTIME_LIBRARY_CALL_H

#include "Arguments.h"

#include "downhaul/Runtime/Cuda.h"

namespace downhaul::library {

/// One of the cases that were linked into this library. All have the same regions.
struct Contents {
  Plan plan;
  /// Where the plan's regions lie.
  char *data;
  DhEntry entry;
  /// Null for the CPU.
  DhCudaModule *cudaModule;
};

/// Writes to `results` only if it succeeds, and otherwise throws a `Failure`.
void call(const Contents &contents, const downhaul_array *arguments, downhaul_array *results,
          const downhaul_queue &queue);

/// Takes a result's `owner`, or null.
void release(void *owner);

} // namespace downhaul::library

#endif // DOWNHAUL_RUNTIME_LIBRARY_CALL_H
