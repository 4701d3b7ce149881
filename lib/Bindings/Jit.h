#ifndef DOWNHAUL_BINDINGS_JIT_H
#define DOWNHAUL_BINDINGS_JIT_H

#include "downhaul/Runtime/CpuFeatures.h"
#include "downhaul/Runtime/Cuda.h"

#include "llvm/ADT/ArrayRef.h"

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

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
  bool isCuda = false;
  /// What a processor must have for `entry` to be called.
  CpuFeatures cpuFeatures = 0;
  /// The relocatable objects that it was loaded from.
  std::vector<std::string_view> objects;
  /// How long each stage of its compilation took.
  std::vector<std::pair<std::string, double>> stageSeconds;
};

/// For a GPU, `arch` is a chip. For the CPU it is a level of x86-64, or empty for this machine.
struct Target {
  bool isCuda;
  std::string arch;

  bool isSupported() const;
  /// The model and the features of the processor that a supported target's host code is for.
  std::string processorName() const;
};

/// Receives the name and text of each stage of a compilation.
using StageListener = std::function<void(const std::string &name, const std::string &text)>;

/// Is called with the stage "input", and then after the passes of each stage. It may change the
/// module.
using StageHook = std::function<void(std::string_view stage, mlir::Operation *module)>;

/// Runs a supported target's pipeline on a module, in place, then compiles and loads the result.
/// On failure, returns null with the diagnostics in `errors`. Making the text of the stages
/// costs time, so `listener` is usually empty.
///
/// The disk cache relies on the result's depending on nothing but the module, the target, the
/// processor's name and this build.
std::shared_ptr<LoadedCode> compileAndLoad(mlir::Operation *module, const Target &target,
                                           const StageListener &listener, std::string &errors,
                                           const StageHook &afterStage = {});

/// Loads the objects that an earlier compilation for this target has given, or returns null.
std::shared_ptr<LoadedCode> loadObjects(llvm::ArrayRef<std::string_view> objects,
                                        const Target &target);

} // namespace downhaul

#endif // DOWNHAUL_BINDINGS_JIT_H
