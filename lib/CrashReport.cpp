// MLIR's own crash reproducers cover only passes, copy the module before each run, and carry on
// after the crash with whatever locks it has left held.

#include "downhaul/CrashReport.h"

#include "llvm/Support/ErrorHandling.h"

#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <mutex>
#include <string_view>
#include <utility>

using namespace downhaul;

namespace {

constexpr int kSignals[] = {SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV};
constexpr size_t kStackBytes = 256 << 10;

// With any other model, a thread's first access allocates.
[[gnu::tls_model("initial-exec")]] thread_local const CrashReport *threadReport = nullptr;

std::mutex mutex;
int watchCount = 0;
struct sigaction earlierActions[NSIG];
/// Whether the handler is in place, or behind one that was added since and passes signals on.
std::atomic<bool> isInstalled[NSIG];

bool writeAll(int file, std::string_view data) {
  for (ssize_t count = 0; !data.empty(); data.remove_prefix(count))
    if (count = write(file, data.data(), data.size()); count <= 0)
      return false;
  return true;
}

void deliver(const CrashReport &report) {
  int file = open(report.path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
  bool isSaved = file >= 0 && writeAll(file, report.contents);
  writeAll(STDERR_FILENO, report.heading);
  if (isSaved)
    writeAll(STDERR_FILENO, report.advice);
}

void uninstall(int number) {
  sigaction(number, &earlierActions[number], nullptr);
  isInstalled[number] = false;
}

void onSignal(int number, siginfo_t *info, void *) {
  // A signal from another process says nothing about the compiler.
  bool isSent = info->si_code <= 0;
  if (threadReport && (!isSent || info->si_pid == getpid())) {
    // Where several threads crash at once, the others wait here until the first is done.
    static std::atomic<bool> isDelivering;
    while (isDelivering.exchange(true)) {
    }
    if (access(threadReport->path.c_str(), F_OK) != 0)
      deliver(*threadReport);
    isDelivering = false;
  }
  uninstall(number);
  // A fault happens again by itself, once this returns.
  if (isSent)
    raise(number);
}

/// LLVM would end some of these with `exit`.
void onFatalError(void *, const char *reason, bool) {
  for (const char *part : {"LLVM ERROR: ", reason, "\n"})
    writeAll(STDERR_FILENO, part);
  abort();
}

void installHandlers() {
  [[maybe_unused]] static const int once =
      pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); }, [] { mutex.unlock(); });
  struct sigaction action = {};
  action.sa_sigaction = onSignal;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK;
  for (int number : kSignals)
    if (!isInstalled[number].exchange(true))
      sigaction(number, &action, &earlierActions[number]);
  llvm::install_fatal_error_handler(onFatalError);
}

void removeHandlers() {
  llvm::remove_fatal_error_handler();
  for (int number : kSignals) {
    struct sigaction present = {};
    if (sigaction(number, nullptr, &present) == 0 && present.sa_sigaction == onSignal)
      uninstall(number);
  }
}

} // namespace

CrashWatch::CrashWatch(const CrashReport *report) : outer(std::exchange(threadReport, report)) {
  if (!report)
    return;
  if (stack_t present; sigaltstack(nullptr, &present) == 0 && present.ss_flags == SS_DISABLE) {
    stack.reset(new char[kStackBytes]);
    stack_t own{stack.get(), 0, kStackBytes};
    sigaltstack(&own, nullptr);
  }
  std::scoped_lock lock(mutex);
  if (watchCount++ == 0)
    installHandlers();
}

CrashWatch::~CrashWatch() {
  if (!std::exchange(threadReport, outer))
    return;
  if (stack_t none{nullptr, SS_DISABLE, 0}; stack)
    sigaltstack(&none, nullptr);
  std::scoped_lock lock(mutex);
  if (--watchCount == 0)
    removeHandlers();
}

const CrashReport *CrashWatch::current() { return threadReport; }
