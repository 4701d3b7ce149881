#ifndef DOWNHAUL_BINDINGS_DEVICEARRAY_H
#define DOWNHAUL_BINDINGS_DEVICEARRAY_H

#include "PythonApi.h"

#include <nanobind/ndarray.h>

namespace downhaul {

/// DLPack's and the driver's name for the legacy default stream.
inline void *const kLegacyStream = reinterpret_cast<void *>(1);

/// DLPack's `DLManagedTensorVersioned`.
struct ManagedTensor {
  static constexpr uint32_t kMajorVersion = 1;
  static constexpr uint64_t kReadOnly = 1, kCopied = 2;

  uint32_t major, minor;
  void *owner;
  void (*release)(ManagedTensor *);
  uint64_t flags;
  nb::dlpack::dltensor tensor;
};

/// An array in a GPU's memory, which Python can describe and export but not read.
struct DeviceArray {
  /// Null for any other object.
  static const DeviceArray *of(PyObject *object);

  /// An ndarray that has the device's address as its data and keeps the memory alive, so that
  /// guards and views treat both kinds of array alike. Python must never be given it.
  nb::object layout;
  int32_t device;
  /// Work on this stream sees the array's contents.
  void *stream;
  /// Whether its owner reuses freed memory in that stream's order. Otherwise the array must be
  /// kept until the GPU has finished with it.
  bool isFreedInOrder;
};

/// An ndarray itself, the `layout` of a device array, or null. Its data may not be touched.
inline PyArrayObject *layoutOf(PyObject *object) {
  if (PyArray_Check(object))
    return asArray(object);
  const DeviceArray *array = DeviceArray::of(object);
  return array ? asArray(array->layout.ptr()) : nullptr;
}

/// A device array with another layout, whose reference it takes. Null if that is, or on failure.
PyObject *withLayout(const DeviceArray &like, PyObject *layout);

/// A new reference.
PyArray_Descr *toNumPy(nb::dlpack::dtype dtype);
nb::dlpack::dtype toDLPack(PyArrayObject *array);

} // namespace downhaul

#endif // DOWNHAUL_BINDINGS_DEVICEARRAY_H
