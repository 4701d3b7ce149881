// The CPython, nanobind and NumPy headers, configured alike for each file of the module.

#ifndef DOWNHAUL_BINDINGS_PYTHONAPI_H
#define DOWNHAUL_BINDINGS_PYTHONAPI_H

#include <nanobind/nanobind.h>

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define NPY_TARGET_VERSION NPY_2_0_API_VERSION
#define PY_ARRAY_UNIQUE_SYMBOL downhaulNumPyApi
#ifndef DOWNHAUL_DEFINES_NUMPY_API
#define NO_IMPORT_ARRAY
#endif
#include <numpy/arrayobject.h>

namespace downhaul {

namespace nb = nanobind;

inline PyArrayObject *asArray(PyObject *object) {
  return reinterpret_cast<PyArrayObject *>(object);
}

void bindDeviceArray(nb::module_ &module);
void bindDispatcher(nb::module_ &module);
void bindExchange(nb::module_ &module);
void bindFrameHook(nb::module_ &module);
void bindPrimitives(nb::module_ &module);
void bindSteps(nb::module_ &module);
void bindVariation(nb::module_ &module);

/// Whether this thread is running a user's function for the tracer.
bool isTracing();

} // namespace downhaul

#endif // DOWNHAUL_BINDINGS_PYTHONAPI_H
