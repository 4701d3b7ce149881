#ifndef DOWNHAUL_BINDINGS_JIT_H
#define DOWNHAUL_BINDINGS_JIT_H

#include "downhaul/Runtime/Runtime.h"

#include <functional>
#include <memory>
#include <string>

namespace mlir {
class Operation;
} // namespace mlir

namespace downhaul {

/// Machine code loaded in this process, which lives as long as this object.
class LoadedCode {
public:
  virtual ~LoadedCode() = default;

  /// The module's function `main`.
  DhEntry entry = nullptr;
};

/// Receives the name and text of each stage of a compilation.
using StageListener = std::function<void(const std::string &name, const std::string &text)>;

/// Runs `--dh-cpu-pipeline` on a module, in place, then compiles and loads the result.
/// On failure, returns null with the diagnostics in `errors`. Making the text of the stages
/// costs time, so `listener` is usually empty.
std::shared_ptr<LoadedCode> compileForHost(mlir::Operation *module, const StageListener &listener,
                                           std::string &errors);

} // namespace downhaul

#endif // DOWNHAUL_BINDINGS_JIT_H
