#ifndef DOWNHAUL_CODEGEN_CPU_OBJECTS_H
#define DOWNHAUL_CODEGEN_CPU_OBJECTS_H

#include "downhaul/Runtime/CpuFeatures.h"

#include "mlir/IR/BuiltinOps.h"
#include "llvm/Support/Error.h"
#include "llvm/Support/MemoryBuffer.h"

namespace mlir::dh::cpu {

using Objects = std::vector<std::unique_ptr<llvm::MemoryBuffer>>;

struct Listings {
  std::string llvm, assembly;
};

/// What machine code is generated for.
struct Processor {
  /// LLVM's name for the model whose timings guide the choice of instructions.
  std::string tuning;
  downhaul::CpuFeatures features;

  static Processor host();
  /// A level such as "x86-64-v3", or null.
  static std::optional<Processor> ofLevel(StringRef level);
  /// A level, a `name()`, or nothing for the host.
  static std::optional<Processor> parse(StringRef text);
  static constexpr const char *kHelp =
      "A level such as x86-64-v3, or a reproducer's MODEL:FEATURES; by default the host";

  /// Says all of it, so that another machine can generate the same code.
  std::string name() const;

  bool has(StringRef feature) const;
  int vectorBytes() const { return has("avx512f") ? 64 : has("avx") ? 32 : 16; }
  int vectorRegisters() const { return has("avx512f") ? 32 : 16; }
};

void initializeHostTarget();

/// Compiles a module in the LLVM dialect, which it takes apart, to relocatable objects. Kernels are
/// compiled on several threads.
llvm::Expected<Objects> compileToObjects(ModuleOp module, const Processor &processor,
                                         Listings *listings);

/// The objects of the kernels that serve all programs, by key. A process compiles each only once,
/// and may hand them to another process of the same build.
using SharedObjectList = std::vector<std::pair<std::string, std::string>>;
SharedObjectList listSharedObjects();
void addSharedObjects(const SharedObjectList &objects);

} // namespace mlir::dh::cpu

#endif // DOWNHAUL_CODEGEN_CPU_OBJECTS_H
