// Hands what compiled code prints or raises to Python.

#include "PythonApi.h"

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
  nb::gil_scoped_acquire acquired;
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
    nb::module_::import_("downhaul.runtime.reports").attr("deliver")(report, values, sizes);
    return 0;
  } catch (nb::python_error &error) {
    // It stays set while the call unwinds, and is what the caller sees.
    error.restore();
    dhRaise(call, "RuntimeError", "Python has raised an exception", "", 0, 0, 0);
    return 1;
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
