// Runs Python under other conditions than usual, to show what its results owe to them.

#include "PythonApi.h"

#include "llvm/ADT/ScopeExit.h"

#include <cfenv>
#include <cstdlib>
#include <cstring>

using namespace downhaul;

namespace {

thread_local uint8_t filling = 0;

void *allocateFilled(void *, size_t bytes) {
  void *block = std::malloc(bytes);
  return block ? std::memset(block, filling, bytes) : nullptr;
}

/// Arrays keep their handler, and may outlive the call.
PyDataMem_Handler fillingHandler = {
    "downhaul",
    1,
    {nullptr, allocateFilled,
     [](void *, size_t count, size_t bytes) { return std::calloc(count, bytes); },
     [](void *, void *block, size_t bytes) { return std::realloc(block, bytes); },
     [](void *, void *block, size_t) { std::free(block); }}};

/// Each byte of the arrays that NumPy leaves uninitialised is `byte`.
nb::object runFilled(uint8_t byte, nb::handle function) {
  nb::capsule handler(&fillingHandler, "mem_handler");
  nb::object usual = nb::steal(PyDataMem_SetHandler(handler.ptr()));
  if (!usual)
    nb::raise_python_error();
  auto restore = llvm::make_scope_exit([&] { nb::steal(PyDataMem_SetHandler(usual.ptr())); });
  filling = byte;
  return function();
}

/// This thread rounds up or down, and not to the nearest.
nb::object runRounded(bool isUpward, nb::handle function) {
  auto restore = llvm::make_scope_exit([usual = std::fegetround()] { std::fesetround(usual); });
  std::fesetround(isUpward ? FE_UPWARD : FE_DOWNWARD);
  return function();
}

} // namespace

void downhaul::bindVariation(nb::module_ &module) {
  module.def("run_filled", runFilled);
  module.def("run_rounded", runRounded);
}
