// What compiled code calls to print or to raise. Whoever loads the code defines these.

#ifndef DOWNHAUL_RUNTIME_REPORT_H
#define DOWNHAUL_RUNTIME_REPORT_H

#include "downhaul/Runtime/Runtime.h"

extern "C" {

/// `words` holds the address of each value, then the bytes of each, then all their sizes. `report`
/// is JSON that says the rest. Returns 0, or 1 after recording an error.
int32_t dhReport(DhCall *call, const char *report, const int64_t *words, int64_t valueCount,
                 int64_t sizeCount);
/// The same, for values in device memory.
int32_t dhCudaReport(DhCall *call, const char *report, const int64_t *words, int64_t valueCount,
                     int64_t sizeCount);
}

#endif // DOWNHAUL_RUNTIME_REPORT_H
