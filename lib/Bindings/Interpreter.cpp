#include "Interpreter.h"

#include "downhaul/Runtime/CudaCaller.h"
#include "downhaul/Runtime/Report.h"

#include <malloc.h>
#include <pthread.h>
#include <unistd.h>

#include <chrono>
#include <ctime>
#include <future>
#include <thread>

using namespace downhaul;
using namespace std::chrono_literals;

namespace {

/// Since the machine started, to a few milliseconds. A finer clock would slow short trips down.
std::chrono::nanoseconds now() {
  timespec time;
  clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

/// Taking the GIL from a busy thread costs 5 ms, so a call looks for signals no more often.
constexpr auto kSignalInterval = 100ms;
/// How long an exiting process waits for the work of its daemon threads.
constexpr auto kExitGrace = 500ms;
constexpr size_t kBackgroundStackBytes = size_t{1} << 25;
/// What is kept free of a stack for MLIR, NumPy and raising an error, unless the stack is small.
constexpr size_t kSpareStackBytes = size_t{1} << 18;

struct Thread {
  /// More than one if a signal's handler or a print has made a call of its own.
  int runningCalls = 0;
  bool handlesSignals = false;
  /// Zero until the call first polls.
  std::chrono::nanoseconds nextSignalCheck{0};
};

thread_local Thread thisThread;
std::atomic<int> runningCalls{0}, runningJobs{0};
std::atomic<bool> isExiting{false};

bool isIdle() { return runningCalls == 0 && runningJobs == 0; }

/// Static destructors would take LLVM and OpenMP from under the threads that still use them.
void beforeDestructors(int status, void *) {
  for (auto end = now() + kExitGrace; !isIdle() && now() < end;)
    std::this_thread::sleep_for(1ms);
  if (isIdle())
    return;
  std::fflush(nullptr);
  _exit(status);
}

struct Background {
  std::packaged_task<void(const std::atomic<bool> &)> task;
  std::shared_ptr<std::atomic<bool>> isAbandoned;

  static void *run(void *self) {
    auto *background = static_cast<Background *>(self);
    background->task(*background->isAbandoned);
    delete background;
    --runningJobs;
    return nullptr;
  }

  static void start(std::unique_ptr<Background> background) {
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, kBackgroundStackBytes);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    ++runningJobs;
    pthread_t thread;
    int error = pthread_create(&thread, &attributes, run, background.get());
    pthread_attr_destroy(&attributes);
    if (error != 0) {
      --runningJobs;
      throw std::bad_alloc();
    }
    (void)background.release();
  }
};

/// The addresses at the end of this thread's stack that are kept free.
std::pair<uintptr_t, uintptr_t> findSpareStack() {
  pthread_attr_t attributes;
  if (pthread_getattr_np(pthread_self(), &attributes) != 0)
    return {};
  void *end = nullptr;
  size_t bytes = 0;
  pthread_attr_getstack(&attributes, &end, &bytes);
  pthread_attr_destroy(&attributes);
  auto lowest = reinterpret_cast<uintptr_t>(end);
  return {lowest, lowest + std::min(bytes / 2, kSpareStackBytes)};
}

} // namespace

void downhaul::sleepForEver() {
  runningCalls -= thisThread.runningCalls;
  for (;;)
    pause();
}

ReleasedGil::ReleasedGil() {
  Thread &thread = thisThread;
  thread = {thread.runningCalls + 1, _PyOS_IsMainThread() != 0, {}};
  ++runningCalls;
  state = PyEval_SaveThread();
}

ReleasedGil::~ReleasedGil() {
  --thisThread.runningCalls;
  --runningCalls;
  enterPython([&] { PyEval_RestoreThread(state); });
}

int32_t downhaul::failWithPythonError(DhCall *call) {
  // The other threads of a nest read this as they poll.
  const char *kind = "RuntimeError";
  __atomic_store_n(&call->error, kind, __ATOMIC_RELAXED);
  call->message = "Python has raised an exception";
  call->location = "";
  return 1;
}

int32_t dhPoll(DhCall *call) {
  if (__atomic_load_n(&call->error, __ATOMIC_RELAXED))
    return 1;
  if (isExiting)
    return failWithPythonError(call);
  Thread &thread = thisThread;
  if (!thread.handlesSignals || now() < thread.nextSignalCheck)
    return 0;
  if (thread.nextSignalCheck != 0ns) {
    HeldGil held;
    if (PyErr_CheckSignals() != 0)
      return failWithPythonError(call);
  }
  thread.nextSignalCheck = now() + kSignalInterval;
  return 0;
}

void downhaul::runInBackground(BackgroundJob job) {
  auto isAbandoned = std::make_shared<std::atomic<bool>>(false);
  std::unique_ptr<Background> background(
      new Background{decltype(Background::task)(std::move(job)), isAbandoned});
  std::future<void> ended = background->task.get_future();
  Background::start(std::move(background));
  auto waitAWhile = [&] {
    ReleasedGil released;
    return ended.wait_for(kSignalInterval) == std::future_status::ready;
  };
  while (!waitAWhile()) {
    if (PyErr_CheckSignals() != 0) {
      *isAbandoned = true;
      nb::raise_python_error();
    }
  }
  ended.get();
}

bool downhaul::isStackNearlyFull() {
  thread_local const std::pair<uintptr_t, uintptr_t> spare = findSpareStack();
  auto here = reinterpret_cast<uintptr_t>(__builtin_frame_address(0));
  return spare.first <= here && here < spare.second;
}

void downhaul::bindInterpreter(nb::module_ &module) {
  module.def("empty_caches", [] {
    ReleasedGil released;
    dhCudaEmptyCaches();
    dhEmptyCache();
    malloc_trim(0);
  });
  module.def("finish_background_jobs", [] {
    ReleasedGil released;
    while (runningJobs != 0)
      std::this_thread::sleep_for(1ms);
  });
  pthread_atfork(nullptr, nullptr, [] {
    runningCalls = thisThread.runningCalls;
    runningJobs = 0;
  });
  // Registered so late, the second runs before all static destructors.
  Py_AtExit([] {
    isExiting = true;
    on_exit(beforeDestructors, nullptr);
  });
}
