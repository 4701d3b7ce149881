// A library has no Python to format values. One that prints is never saved, and one that raises
// goes on to a failing check. Signals are its caller's business.

#include "downhaul/Runtime/Report.h"

int32_t dhReport(DhCall *, const char *, const int64_t *, int64_t, int64_t) { return 0; }

int32_t dhCudaReport(DhCall *, const char *, const int64_t *, int64_t, int64_t) { return 0; }

int32_t dhPoll(DhCall *) { return 0; }
