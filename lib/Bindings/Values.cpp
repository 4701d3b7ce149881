#include "Values.h"

#include "llvm/ADT/bit.h"

using namespace downhaul;

int downhaul::copyScalar(PyObject *value, int64_t *words) {
  if (PyFloat_Check(value)) {
    words[0] = llvm::bit_cast<int64_t>(PyFloat_AS_DOUBLE(value));
  } else if (PyLong_Check(value)) {
    words[0] = static_cast<int64_t>(PyLong_AsUnsignedLongLongMask(value));
  } else if (PyComplex_Check(value)) {
    Py_complex number = reinterpret_cast<PyComplexObject *>(value)->cval;
    words[0] = llvm::bit_cast<int64_t>(number.real);
    words[1] = llvm::bit_cast<int64_t>(number.imag);
    return sizeof(double);
  } else {
    PyArray_Descr *dtype = PyArray_DescrFromScalar(value);
    PyArray_Pack(dtype, words, value);
    Py_DECREF(dtype);
    return PyArray_IsScalar(value, CFloat) ? sizeof(float) : 0;
  }
  return 0;
}

void downhaul::raiseFailure(const DhCall &call) {
  // A report has raised its own.
  if (PyErr_Occurred())
    return;
  nb::object module = nb::steal(PyImport_ImportModule("downhaul.runtime.dispatcher"));
  if (!module)
    return;
  PyObject *error =
      PyObject_CallMethod(module.ptr(), "failure", "yyy(lll)", call.error, call.message,
                          call.location, call.values[0], call.values[1], call.values[2]);
  if (error)
    PyErr_SetRaisedException(error);
}
