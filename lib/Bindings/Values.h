// Between Python's objects and what compiled code takes and gives.

#ifndef DOWNHAUL_BINDINGS_VALUES_H
#define DOWNHAUL_BINDINGS_VALUES_H

#include "PythonApi.h"

#include "downhaul/Runtime/Runtime.h"

namespace downhaul {

/// The bytes between the lowest and the highest element of an array that has elements.
struct Extent {
  char *begin;
  char *end;
};

inline Extent extentOf(PyArrayObject *array) {
  Extent extent{PyArray_BYTES(array), PyArray_BYTES(array) + PyArray_ITEMSIZE(array)};
  for (int axis = 0; axis < PyArray_NDIM(array); ++axis) {
    intptr_t span = (PyArray_DIM(array, axis) - 1) * PyArray_STRIDE(array, axis);
    (span < 0 ? extent.begin : extent.end) += span;
  }
  return extent;
}

/// An ndarray of memory that `base` keeps alive. Strides count bytes; null ones are row-major.
inline PyObject *viewOf(PyObject *base, void *data, PyArray_Descr *dtype, int rank,
                        const npy_intp *sizes, const npy_intp *strides, bool isWriteable) {
  Py_INCREF(dtype);
  nb::object array =
      nb::steal(PyArray_NewFromDescr(&PyArray_Type, dtype, rank, sizes, strides, data,
                                     isWriteable ? NPY_ARRAY_WRITEABLE : 0, nullptr));
  if (!array || PyArray_SetBaseObject(asArray(array.ptr()), Py_NewRef(base)) < 0)
    return nullptr;
  return array.release().ptr();
}

/// An object that releases a block when it is dropped, or null with an exception set.
PyObject *makeOwner(void *block, void (*release)(void *));

/// An ndarray that owns `block`, which is released if that fails.
template <void (*Release)(void *)>
PyObject *wrapBlock(void *block, PyArray_Descr *dtype, int rank, const int64_t *sizes) {
  nb::object base = nb::steal(makeOwner(block, Release));
  if (base)
    return viewOf(base.ptr(), block, dtype, rank, sizes, nullptr, /*isWriteable=*/true);
  Release(block);
  return nullptr;
}

/// Copies a Python number or a NumPy scalar into two words. Gives the bytes of each of its parts if
/// it is complex, and otherwise 0.
int copyScalar(PyObject *value, int64_t *words);

/// Sets the exception that a failed call has recorded.
void raiseFailure(const DhCall &call);

} // namespace downhaul

#endif // DOWNHAUL_BINDINGS_VALUES_H
