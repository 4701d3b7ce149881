#include "Entry.h"

#include "CudaEntry.h"
#include "Interpreter.h"
#include "RandomState.h"
#include "Values.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/bit.h"

#include <optional>

using namespace downhaul;

namespace {

bool runSteps(const std::vector<Step> &steps, Machine &machine) {
  for (const Step &step : steps) {
    if (!step.isGuard()) {
      PyObject *value = enterPython([&] { return step.load(machine); });
      if (!value)
        return false;
      machine.slots.push_back(value);
    } else if (!step.passes(machine)) {
      PyErr_SetString(PyExc_RuntimeError,
                      "a random draw has another shape or dtype than it had when it was traced");
      return false;
    }
  }
  return true;
}

} // namespace

std::vector<Step> downhaul::readSteps(nb::handle descriptions) {
  std::vector<Step> steps;
  for (nb::handle description : descriptions)
    steps.emplace_back(description);
  return steps;
}

Entry::Entry(std::shared_ptr<LoadedCode> code, nb::handle program)
    : code(std::move(code)), prologue(readSteps(program.attr("prologue"))),
      epilogue(readSteps(program.attr("epilogue"))),
      returnedSlot(nb::cast<uint32_t>(program.attr("returned"))),
      releasesGil(nb::cast<bool>(program.attr("releases_gil"))),
      draws(nb::cast<int64_t>(program.attr("draw_count")) != 0) {
  for (nb::handle input : nb::object(program.attr("inputs")))
    inputs.push_back({nb::cast<uint32_t>(input[0]), nb::cast<int64_t>(input[1])});
  for (nb::handle description : nb::object(program.attr("results"))) {
    Result &result = results.emplace_back();
    result.dtype = reinterpret_cast<PyArray_Descr *>(nb::object(description[0]).ptr());
    for (nb::handle size : nb::object(description[1]))
      result.shape.push_back(nb::cast<int64_t>(size));
  }
  if (this->code && this->code->isCuda)
    cuda = std::make_shared<CudaEntry>(program);
}

PyObject *Entry::run(Machine &machine) const {
  if (!runSteps(prologue, machine))
    return nullptr;
  bool ran =
      !code || (cuda ? cuda->invoke(code->entry, inputs, results, machine) : invoke(machine));
  if (!ran || !runSteps(epilogue, machine))
    return nullptr;
  return Py_NewRef(machine.slots[returnedSlot]);
}

bool Entry::invoke(Machine &machine) const {
  // Holds scalars, sizes and strides. Sizes are copied because another thread may reshape an
  // argument once the GIL is released.
  size_t wordCount = 0;
  for (const Input &input : inputs) {
    PyObject *value = machine.slots[input.slot];
    wordCount += PyArray_Check(value) ? 2 * PyArray_NDIM(asArray(value)) : 2;
  }
  // The axis of a complex result's parts takes a word too.
  for (const Result &result : results)
    wordCount += result.shape.size() + 1;
  llvm::SmallVector<int64_t, 128> words;
  words.resize_for_overwrite(wordCount);
  int64_t *next = words.data();

  llvm::SmallVector<DhArray, 32> arrays;
  arrays.reserve(inputs.size() + results.size());
  for (const Input &input : inputs) {
    PyObject *value = machine.slots[input.slot];
    if (!PyArray_Check(value)) {
      arrays.push_back({next, nullptr, nullptr});
      if (int partBytes = copyScalar(value, next))
        arrays.push_back({reinterpret_cast<char *>(next) + partBytes, nullptr, nullptr});
      next += 2;
      continue;
    }
    PyArrayObject *array = asArray(value);
    int rank = PyArray_NDIM(array);
    bool isComplex = PyArray_ISCOMPLEX(array);
    int shift = llvm::countr_zero<uint64_t>(PyArray_ITEMSIZE(array)) - (isComplex ? 1 : 0);
    for (int axis = 0; axis < rank; ++axis) {
      next[axis] = PyArray_DIM(array, axis);
      next[rank + axis] = PyArray_STRIDE(array, axis) >> shift;
    }
    char *data = PyArray_BYTES(array) + input.byteOffset;
    arrays.push_back({data, next, next + rank});
    if (isComplex)
      arrays.push_back({data + (1 << shift), next, next + rank});
    next += 2 * rank;
  }
  for (const Result &result : results) {
    arrays.push_back({nullptr, next, nullptr});
    next = llvm::copy(result.shape, next) + 1;
  }

  DhCall call{};
  DhArray *blocks = arrays.end() - results.size();
  std::optional<RandomState> randomState;
  if (draws)
    randomState.emplace(blocks[-1].data);
  int32_t status = [&] {
    std::optional<ReleasedGil> released;
    if (releasesGil)
      released.emplace();
    return code->entry(&call, arrays.data(), blocks);
  }();
  if (status != 0) {
    raiseFailure(call);
    return false;
  }

  for (size_t index = 0; index < results.size(); ++index) {
    const Result &result = results[index];
    PyObject *array = wrapBlock<dhRelease>(blocks[index].data, result.dtype, result.shape.size(),
                                           blocks[index].sizes);
    if (!array) {
      while (++index < results.size())
        dhRelease(blocks[index].data);
      return false;
    }
    machine.slots.push_back(array);
  }
  return true;
}
