// Calls from host code into this file. They hold addresses of this process, so such code is never
// saved.

#include "Sites.h"

#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/JSON.h"

#include <atomic>
#include <chrono>

using namespace mlir;
using namespace mlir::dh;
using namespace mlir::dh::explain;
namespace json = llvm::json;

/// Builds a call of `function(probe, numbers...)`.
template <typename Self, typename... Parameters>
static void callBack(Emitter &emitter, void (*function)(Self *, Parameters...), Self *probe,
                     ArrayRef<Int> numbers) {
  Values operands{emitter.valueOf(reinterpret_cast<intptr_t>(probe))};
  for (Int number : numbers)
    operands.push_back(emitter.valueOf(number));
  auto type = LLVM::LLVMFunctionType::get(LLVM::LLVMVoidType::get(emitter.getContext()),
                                          llvm::to_vector(ValueRange(operands).getTypes()));
  Value address = emitter.valueOf(reinterpret_cast<intptr_t>(function));
  operands.insert(operands.begin(),
                  emitter.create<LLVM::IntToPtrOp>(emitter.pointerType(), address));
  emitter.create<LLVM::CallOp>(type, operands);
}

namespace {

/// Reads the clock whenever the host goes from one site to another, so that no time is left out.
class Stopwatch : public Observer {
public:
  void afterStage(std::string_view stage, Operation *module) override {
    if (stage != "kernels")
      return;
    Sites sites(module);
    current = sites.all().size();
    totals.resize(current + 1);
    Block &body = sites.main().front();
    Emitter emitter(sites.main().getLoc(), &body);
    auto enterBefore = [&](Operation *op, int64_t site) {
      emitter.setInsertionPoint(op);
      callBack(emitter, enter, this, Int(site));
    };
    enterBefore(&body.front(), 0);
    for (Operation *site : sites.all().drop_front()) {
      enterBefore(site, sites.siteOf(site));
      enterBefore(site->getNextNode(), sites.siteOf(site->getParentOp()));
    }
    enterBefore(body.getTerminator(), current);
  }

  std::string read() override {
    static const double overhead = measureOverhead();
    double tick = std::chrono::duration<double>(Clock::now() - startTime).count() /
                  static_cast<double>(__builtin_ia32_rdtsc() - startTicks);
    json::Array seconds;
    for (Total &total : MutableArrayRef(totals).drop_back()) {
      double ticks =
          static_cast<double>(total.ticks) - static_cast<double>(total.visits) * overhead;
      seconds.push_back(std::max(ticks, 0.0) * tick);
      total = {};
    }
    return llvm::formatv("{0}", json::Value(std::move(seconds)));
  }

private:
  using Clock = std::chrono::steady_clock;
  struct Total {
    uint64_t ticks = 0, visits = 0;
  };

  [[gnu::noinline]] static void enter(Stopwatch *watch, int64_t site) {
    uint64_t now = __builtin_ia32_rdtsc();
    Total &total = watch->totals[std::exchange(watch->current, site)];
    total.ticks += now - std::exchange(watch->last, now);
    ++total.visits;
  }

  /// The ticks of a visit in which nothing is done.
  static double measureOverhead() {
    constexpr int kRounds = 16, kVisits = 256;
    Stopwatch watch;
    watch.totals.resize(1);
    uint64_t least = UINT64_MAX;
    for (int round = 0; round < kRounds; ++round) {
      watch.totals.front() = {};
      for (int visit = 0; visit < kVisits; ++visit)
        enter(&watch, 0);
      least = std::min(least, watch.totals.front().ticks);
    }
    return static_cast<double>(least) / kVisits;
  }

  /// The last is for the time between calls.
  std::vector<Total> totals;
  int64_t current = 0;
  // Compiling takes long enough to tell how long a tick is.
  Clock::time_point startTime = Clock::now();
  uint64_t startTicks = __builtin_ia32_rdtsc();
  uint64_t last = startTicks;
};

class Counter : public Observer {
public:
  void afterStage(std::string_view stage, Operation *module) override {
    if (stage != "kernels")
      return;
    known = countWork(Sites(module), [&](Emitter &emitter, unsigned site, const Amounts &amounts) {
      for (auto [member, amount] : llvm::enumerate(amounts))
        if (!amount.is(0))
          callBack(emitter, add, this, {static_cast<int64_t>(site * kMembers + member), amount});
    });
    counts = std::vector<std::atomic<int64_t>>(known.size() * kMembers);
  }

  std::string read() override {
    std::vector<Work> totals = known;
    for (auto [position, count] : llvm::enumerate(counts))
      totals[position / kMembers][position % kMembers] += count.exchange(0);
    json::Array list;
    for (const Work &work : totals)
      list.push_back(json::Array(work));
    return llvm::formatv("{0}", json::Value(std::move(list)));
  }

private:
  static constexpr size_t kMembers = std::tuple_size_v<Work>;

  /// Threads may share a loop of the host.
  static void add(Counter *counter, int64_t position, int64_t amount) {
    counter->counts[position].fetch_add(amount, std::memory_order_relaxed);
  }

  std::vector<Work> known;
  std::vector<std::atomic<int64_t>> counts;
};

} // namespace

std::shared_ptr<Observer> explain::createStopwatch() { return std::make_shared<Stopwatch>(); }

std::shared_ptr<Observer> explain::createCounter() { return std::make_shared<Counter>(); }
