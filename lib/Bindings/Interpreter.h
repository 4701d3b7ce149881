// How native work lives with Python's threads, its signals, its forks and its exit.

#ifndef DOWNHAUL_BINDINGS_INTERPRETER_H
#define DOWNHAUL_BINDINGS_INTERPRETER_H

#include "PythonApi.h"

#include "downhaul/Runtime/Runtime.h"

#include <cxxabi.h>

#include <atomic>
#include <functional>

namespace downhaul {

[[noreturn]] void sleepForEver();

/// Calls what may take the GIL. Once the interpreter is exiting, that ends a daemon thread by
/// unwinding it, and its destructors would then touch Python without the GIL. It sleeps instead.
template <typename Call>
auto enterPython(Call call) {
  try {
    return call();
  } catch (abi::__forced_unwind &) {
    sleepForEver();
  }
}

/// Lets other threads run while compiled code does.
class ReleasedGil {
public:
  ReleasedGil();
  ReleasedGil(const ReleasedGil &) = delete;
  ~ReleasedGil();

private:
  PyThreadState *state;
};

/// Takes the GIL for a call from compiled code, which may have it already.
class HeldGil {
public:
  HeldGil() : state(enterPython(PyGILState_Ensure)) {}
  HeldGil(const HeldGil &) = delete;
  ~HeldGil() { PyGILState_Release(state); }

private:
  PyGILState_STATE state;
};

/// Fails a call with Python's pending exception, which stays set while it unwinds. Returns 1.
int32_t failWithPythonError(DhCall *call);

/// Its argument says whether nobody waits for it any more.
using BackgroundJob = std::function<void(const std::atomic<bool> &isAbandoned)>;

/// Runs a job that touches no Python on a thread with a large stack, and waits without the GIL.
/// If a signal's handler raises meanwhile, so does this, and the job is left to end by itself.
void runInBackground(BackgroundJob job);

/// Whether this thread's stack has too little left to go on calling Python.
bool isStackNearlyFull();

/// Also prepares for forks, and for an exit with daemon threads at work.
void bindInterpreter(nb::module_ &module);

} // namespace downhaul

#endif // DOWNHAUL_BINDINGS_INTERPRETER_H
