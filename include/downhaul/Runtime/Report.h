// What compiled code calls to print, to raise and to be stopped. Whoever loads it defines these.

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

/// Long loops call this often, from any of the call's threads. Returns 0 if they may go on, or 1
/// after recording an error.
int32_t dhPoll(DhCall *call);
}

#endif // DOWNHAUL_RUNTIME_REPORT_H
