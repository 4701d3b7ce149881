#ifndef DOWNHAUL_CRASHREPORT_H
#define DOWNHAUL_CRASHREPORT_H

#include <memory>
#include <string>

namespace downhaul {

/// What to leave behind if the compiler crashes. All of it is made beforehand, since a signal
/// handler can allocate nothing.
struct CrashReport {
  /// A new file, and what to write there.
  std::string path, contents;
  /// For stderr: what has happened, and then how to use the file.
  std::string heading, advice;
};

/// While this lives, a fatal signal or LLVM error in this thread delivers the report, if there is
/// one. The signal then goes to whoever handled it before.
class CrashWatch {
public:
  explicit CrashWatch(const CrashReport *report);
  CrashWatch(const CrashWatch &) = delete;
  ~CrashWatch();

  /// This thread's report, for the threads that it starts.
  static const CrashReport *current();

private:
  const CrashReport *outer;
  /// Where the handler runs when the thread's own stack has overflowed.
  std::unique_ptr<char[]> stack;
};

} // namespace downhaul

#endif // DOWNHAUL_CRASHREPORT_H
