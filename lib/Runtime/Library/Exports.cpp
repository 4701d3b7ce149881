// The functions of a saved library. The linker exports each under the library's own name.

#include "Call.h"

#include "downhaul/Runtime/CpuFeatures.h"

#include <algorithm>
#include <optional>

using namespace downhaul::library;

// `downhaul.libraries.linker` supplies these.
extern "C" {
extern char dhLibraryPlan[];
/// Their count, then for each the bytes from `dhLibraryPlan` to its plan, its entry and its CUDA
/// module.
extern const int64_t dhLibraryCases[];
extern const char dhLibrarySignatureText[];
extern char dhLibraryData[];
}

namespace {

constexpr int32_t kMaxThreads = 1024;

thread_local std::string lastMessage;
thread_local const char *lastError = "";

std::vector<Contents> readCases() {
  std::vector<Contents> cases;
  const int64_t *next = dhLibraryCases;
  auto readAddress = [&] { return reinterpret_cast<uintptr_t>(dhLibraryPlan) + *next++; };
  for (int64_t count = *next++; count > 0; --count) {
    Plan plan = readPlan(reinterpret_cast<const int64_t *>(readAddress()));
    auto entry = reinterpret_cast<DhEntry>(readAddress());
    auto *module = reinterpret_cast<DhCudaModule *>(readAddress());
    cases.push_back({plan, dhLibraryData, entry, plan.isCuda ? module : nullptr});
  }
  return cases;
}

const std::vector<Contents> &getCases() {
  // Never destroyed: another thread may be in a call while the process exits.
  static const auto &cases = *new std::vector<Contents>(readCases());
  return cases;
}

/// Calls the first case that takes the arguments. One that refuses them has written nothing.
void callAny(const downhaul_array *arguments, downhaul_array *results,
             const downhaul_queue &queue) {
  std::optional<Failure> refusal;
  for (const Contents &contents : getCases()) {
    try {
      return call(contents, arguments, results, queue);
    } catch (const Failure &failure) {
      if (failure.status != DOWNHAUL_BAD_ARGUMENT)
        throw;
      if (!refusal)
        refusal = failure;
      else if (refusal->message.find(failure.message) == std::string::npos)
        refusal->message += "; and in another case, " + failure.message;
    }
  }
  throw *refusal;
}

void checkCount(const char *what, const void *list, int32_t count, size_t expected) {
  if (count != static_cast<int64_t>(expected))
    refuseArgument("TypeError", std::string("the number of ") + what + " must be " +
                                    std::to_string(expected) + ", not " + std::to_string(count));
  if (count != 0 && !list)
    refuseArgument("TypeError", std::string("the pointer to the ") + what + " is null");
}

} // namespace

extern "C" {

int32_t dhLibraryCall(const downhaul_array *arguments, int32_t argumentCount,
                      downhaul_array *results, int32_t resultCount,
                      const downhaul_queue *queue) try {
  try {
    const Plan &plan = getCases().front().plan;
    if (std::string lack = downhaul::explainMissingCpuFeatures(plan.cpuFeatures); !lack.empty())
      throw Failure{DOWNHAUL_DEVICE_ERROR, "DeviceError", lack};
    checkCount("arguments", arguments, argumentCount, plan.parameters.size());
    checkCount("results", results, resultCount, plan.results.size());
    callAny(arguments, results, queue ? *queue : downhaul_queue{});
    return DOWNHAUL_OK;
  } catch (const Failure &failure) {
    lastMessage = failure.error + ": " + failure.message;
    lastError = lastMessage.c_str();
    return failure.status;
  }
} catch (const std::bad_alloc &) {
  lastError = "MemoryError: out of memory";
  return DOWNHAUL_OUT_OF_MEMORY;
}

void dhLibraryRelease(downhaul_array *result) {
  if (!result)
    return;
  release(result->owner);
  *result = {};
}

const char *dhLibraryLastError() { return lastError; }

int32_t dhLibraryThreads(int32_t count) {
  if (count > 0)
    dhSetThreadCount(std::min(count, kMaxThreads));
  return static_cast<int32_t>(dhThreadCount());
}

const char *dhLibrarySignature() { return dhLibrarySignatureText; }
}
