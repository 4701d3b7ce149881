// Functions that the programs round compiled code call, and that would be slow in Python.

#include "PythonApi.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/SmallPtrSet.h"
#include "llvm/ADT/SmallVector.h"

using namespace downhaul;

namespace {

/// The bytes between an array's lowest and highest element.
struct Extent {
  intptr_t begin;
  intptr_t end;
  Py_ssize_t index;
};

Extent extentOf(PyArrayObject *array, Py_ssize_t index) {
  auto data = reinterpret_cast<intptr_t>(PyArray_DATA(array));
  Extent extent{data, data + PyArray_ITEMSIZE(array), index};
  for (int axis = 0; axis < PyArray_NDIM(array); ++axis) {
    intptr_t span = (PyArray_DIM(array, axis) - 1) * PyArray_STRIDE(array, axis);
    (span < 0 ? extent.begin : extent.end) += span;
  }
  return extent;
}

/// overlaps(written, *arrays), where the first `written` arrays are written.
///
/// Groups the arrays whose extents touch. For each member of a group with a written array in it,
/// gives (its index, the group's first index, the distance in bytes from that array's data).
PyObject *overlaps(PyObject *, PyObject *const *arguments, Py_ssize_t count) {
  Py_ssize_t writtenCount = PyLong_AsSsize_t(arguments[0]);
  PyObject *const *arrays = arguments + 1;
  llvm::SmallVector<Extent, 32> extents;
  for (Py_ssize_t index = 0; index < count - 1; ++index)
    if (PyArray_SIZE(asArray(arrays[index])) > 0)
      extents.push_back(extentOf(asArray(arrays[index]), index));
  llvm::sort(extents, [](const Extent &a, const Extent &b) { return a.begin < b.begin; });

  // Pairs of a member and the first of its group.
  llvm::SmallVector<std::pair<Py_ssize_t, Py_ssize_t>> members;
  for (const Extent *first = extents.begin(), *last; first != extents.end(); first = last) {
    intptr_t end = first->end;
    Py_ssize_t leader = first->index;
    for (last = first + 1; last != extents.end() && last->begin < end; ++last) {
      end = std::max(end, last->end);
      leader = std::min(leader, last->index);
    }
    if (last - first > 1 && leader < writtenCount)
      for (const Extent &extent : llvm::make_range(first, last))
        members.emplace_back(extent.index, leader);
  }
  llvm::sort(members);

  nb::object result = nb::steal(PyTuple_New(members.size()));
  for (size_t position = 0; result && position < members.size(); ++position) {
    auto [member, leader] = members[position];
    Py_ssize_t distance =
        PyArray_BYTES(asArray(arrays[member])) - PyArray_BYTES(asArray(arrays[leader]));
    PyObject *item = Py_BuildValue("nnn", member, leader, distance);
    if (!item)
      return nullptr;
    PyTuple_SET_ITEM(result.ptr(), position, item);
  }
  return result.release().ptr();
}

/// dense_pattern(array, (is column-major, mask of symbolic axes))
///
/// What code for symbolic sizes assumes of an array: dtype, flags, that it is dense in this order,
/// and the other sizes.
PyObject *densePattern(PyObject *, PyObject *const *arguments, Py_ssize_t) {
  if (!PyArray_Check(arguments[0]))
    Py_RETURN_NONE;
  PyArrayObject *array = asArray(arguments[0]);
  bool columnMajor = PyTuple_GET_ITEM(arguments[1], 0) == Py_True;
  uint64_t symbolic = PyLong_AsUnsignedLongLong(PyTuple_GET_ITEM(arguments[1], 1));
  int order = columnMajor ? NPY_ARRAY_F_CONTIGUOUS : NPY_ARRAY_C_CONTIGUOUS;
  llvm::SmallVector<int64_t, 16> pattern{PyArray_TYPE(array), PyArray_ISNOTSWAPPED(array),
                                         PyArray_FLAGS(array) &
                                             (NPY_ARRAY_WRITEABLE | NPY_ARRAY_ALIGNED | order)};
  for (int axis = 0; axis < PyArray_NDIM(array); ++axis)
    pattern.push_back(symbolic >> axis & 1 ? -1 : PyArray_DIM(array, axis));
  return PyBytes_FromStringAndSize(reinterpret_cast<const char *>(pattern.data()),
                                   pattern.size_in_bytes());
}

/// distinct(*objects): whether no two are the same object.
PyObject *distinct(PyObject *, PyObject *const *objects, Py_ssize_t count) {
  llvm::SmallPtrSet<PyObject *, 16> seen(objects, objects + count);
  return PyBool_FromLong(seen.size() == count);
}

/// view(base, (byte offset, shape, byte strides, writeable, dtype))
PyObject *view(PyObject *, PyObject *const *arguments, Py_ssize_t) {
  PyArrayObject *base = asArray(arguments[0]);
  auto field = [&](int index) { return PyTuple_GET_ITEM(arguments[1], index); };
  llvm::SmallVector<npy_intp, 8> shape, strides;
  for (Py_ssize_t axis = 0; axis < PyTuple_GET_SIZE(field(1)); ++axis) {
    shape.push_back(PyLong_AsSsize_t(PyTuple_GET_ITEM(field(1), axis)));
    strides.push_back(PyLong_AsSsize_t(PyTuple_GET_ITEM(field(2), axis)));
  }
  auto *dtype = reinterpret_cast<PyArray_Descr *>(Py_NewRef(field(4)));
  nb::object array = nb::steal(
      PyArray_NewFromDescr(&PyArray_Type, dtype, shape.size(), shape.data(), strides.data(),
                           PyArray_BYTES(base) + PyLong_AsSsize_t(field(0)),
                           field(3) == Py_True ? NPY_ARRAY_WRITEABLE : 0, nullptr));
  if (!array || PyArray_SetBaseObject(asArray(array.ptr()), Py_NewRef(arguments[0])) < 0)
    return nullptr;
  return array.release().ptr();
}

/// to_scalar(array): the NumPy scalar at the start of an array.
PyObject *toScalar(PyObject *, PyObject *array) {
  return PyArray_ToScalar(PyArray_DATA(asArray(array)), asArray(array));
}

/// checked_int64(integer): the same int, or an OverflowError.
PyObject *checkedInt64(PyObject *, PyObject *integer) {
  return PyLong_AsLongLong(integer) == -1 && PyErr_Occurred() ? nullptr : Py_NewRef(integer);
}

PyObject *makeTuple(PyObject *, PyObject *items) { return Py_NewRef(items); }

PyObject *makeList(PyObject *, PyObject *items) { return PySequence_List(items); }

/// make_dict(key, value, key, value, ...)
PyObject *makeDict(PyObject *, PyObject *const *items, Py_ssize_t count) {
  nb::object dict = nb::steal(PyDict_New());
  for (Py_ssize_t index = 0; dict && index + 1 < count; index += 2)
    if (PyDict_SetItem(dict.ptr(), items[index], items[index + 1]) < 0)
      return nullptr;
  return dict.release().ptr();
}

PyMethodDef functions[] = {
    {"overlaps", _PyCFunction_CAST(overlaps), METH_FASTCALL, nullptr},
    {"dense_pattern", _PyCFunction_CAST(densePattern), METH_FASTCALL, nullptr},
    {"distinct", _PyCFunction_CAST(distinct), METH_FASTCALL, nullptr},
    {"view", _PyCFunction_CAST(view), METH_FASTCALL, nullptr},
    {"to_scalar", toScalar, METH_O, nullptr},
    {"checked_int64", checkedInt64, METH_O, nullptr},
    {"make_tuple", makeTuple, METH_VARARGS, nullptr},
    {"make_list", makeList, METH_VARARGS, nullptr},
    {"make_dict", _PyCFunction_CAST(makeDict), METH_FASTCALL, nullptr},
    {},
};

} // namespace

void downhaul::bindPrimitives(nb::module_ &module) {
  if (PyModule_AddFunctions(module.ptr(), functions) < 0)
    nb::raise_python_error();
}
