// Hands what compiled code prints or raises to Python.

#include "Interpreter.h"

#include "downhaul/Runtime/Cuda.h"
#include "downhaul/Runtime/Report.h"

#include <cstring>

using namespace downhaul;

namespace {

using Reader = int32_t (*)(DhCall *call, void *host, const void *source, int64_t bytes);

int32_t readHost(DhCall *, void *host, const void *source, int64_t bytes) {
  std::memcpy(host, source, bytes);
  return 0;
}

int32_t deliver(DhCall *call, Reader read, const char *report, const int64_t *words,
                int64_t valueCount, int64_t sizeCount) {
  HeldGil held;
  try {
    nb::list values, sizes;
    for (int64_t index = 0; index < valueCount; ++index) {
      int64_t bytes = words[valueCount + index];
      nb::object value = nb::steal(PyByteArray_FromStringAndSize(nullptr, bytes));
      if (!value)
        nb::raise_python_error();
      if (bytes != 0 && read(call, PyByteArray_AS_STRING(value.ptr()),
                             reinterpret_cast<const void *>(words[index]), bytes) != 0)
        return 1;
      values.append(value);
    }
    for (int64_t index = 0; index < sizeCount; ++index)
      sizes.append(words[2 * valueCount + index]);
    nb::object deliver = nb::module_::import_("downhaul.runtime.reports").attr("deliver");
    nb::tuple arguments = nb::make_tuple(report, values, sizes);
    if (!nb::steal(
            enterPython([&] { return PyObject_CallObject(deliver.ptr(), arguments.ptr()); })))
      nb::raise_python_error();
    return 0;
  } catch (nb::python_error &error) {
    error.restore();
    return failWithPythonError(call);
  }
}

} // namespace

int32_t dhReport(DhCall *call, const char *report, const int64_t *words, int64_t valueCount,
                 int64_t sizeCount) {
  return deliver(call, readHost, report, words, valueCount, sizeCount);
}

int32_t dhCudaReport(DhCall *call, const char *report, const int64_t *words, int64_t valueCount,
                     int64_t sizeCount) {
  return deliver(call, dhCudaRead, report, words, valueCount, sizeCount);
}
