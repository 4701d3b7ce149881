#ifndef DOWNHAUL_BINDINGS_ENTRY_H
#define DOWNHAUL_BINDINGS_ENTRY_H

#include "Jit.h"
#include "Step.h"

#include <vector>

namespace downhaul {

class CudaEntry;

/// Python's handle on compiled code.
struct Code {
  std::shared_ptr<LoadedCode> loaded;
};

/// Compiled code, and how to call it once its guards have passed.
class Entry {
public:
  /// An array or a scalar. The base of overlapping arrays starts at an offset from one of them.
  struct Input {
    uint32_t slot;
    int64_t byteOffset;
  };

  /// A negative size is one that the compiled code reports.
  struct Result {
    PyArray_Descr *dtype;
    llvm::SmallVector<int64_t, 4> shape;
  };

  /// Reads a `downhaul.runtime.program.Program`, which must outlive the entry.
  Entry(std::shared_ptr<LoadedCode> code, nb::handle program);

  /// The function's result, or null with an exception set.
  PyObject *run(Machine &machine) const;

private:
  /// Calls code for the CPU, and puts its results in the next slots.
  bool invoke(Machine &machine) const;

  /// Null if the program's own steps do all the work.
  std::shared_ptr<LoadedCode> code;
  /// Null unless the code is for a GPU.
  std::shared_ptr<const CudaEntry> cuda;
  std::vector<Step> prologue;
  std::vector<Input> inputs;
  std::vector<Result> results;
  std::vector<Step> epilogue;
  uint32_t returnedSlot;
  bool releasesGil;
  /// Whether the last input is the random state.
  bool draws;
};

std::vector<Step> readSteps(nb::handle descriptions);

} // namespace downhaul

#endif // DOWNHAUL_BINDINGS_ENTRY_H
