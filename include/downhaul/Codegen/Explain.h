// What `dh.explain` adds to a compilation. `downhaul/explanation/records.py` describes the JSON.
//
// A *site* is a place where host code spends time, such as a launch. Every compilation of a module
// numbers its sites alike.

#ifndef DOWNHAUL_CODEGEN_EXPLAIN_H
#define DOWNHAUL_CODEGEN_EXPLAIN_H

#include <memory>
#include <string>
#include <string_view>

namespace mlir {
class Operation;
} // namespace mlir

namespace mlir::dh::explain {

/// On a launch whose kernel has an `OpaqueLoc`: the location that each op of the kernel has for
/// this launch, in the order of a walk. A merged kernel itself keeps only its first launch's.
inline constexpr std::string_view kOriginsAttr = "dhk.origins";

/// Is shown one module before its first stage, as "input", and after each stage. It may change it.
class Observer {
public:
  virtual ~Observer() = default;

  virtual void afterStage(std::string_view stage, Operation *module) = 0;
  /// What it has learnt since it was last asked, as JSON.
  virtual std::string read() = 0;
};

/// Follows each op of the graph through the stages, and into the line tables of the machine code.
std::shared_ptr<Observer> createRecorder();

// These have the compiled code call them, and so must outlive it. They are read after each call.
/// The seconds of each site.
std::shared_ptr<Observer> createStopwatch();
/// The launches, bytes and arithmetic of each site.
std::shared_ptr<Observer> createCounter();

/// The arguments and ops of a graph, as JSON.
std::string describeGraph(Operation *module);

} // namespace mlir::dh::explain

#endif // DOWNHAUL_CODEGEN_EXPLAIN_H
