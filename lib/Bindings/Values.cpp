#include "Values.h"

#include "llvm/ADT/bit.h"

using namespace downhaul;

namespace {

struct Owner {
  PyObject base;
  void *block;
  void (*release)(void *);
};

void destroyOwner(PyObject *self) {
  PyTypeObject *type = Py_TYPE(self);
  auto *owner = reinterpret_cast<Owner *>(self);
  owner->release(owner->block);
  PyObject_Free(self);
  Py_DECREF(type);
}

/// NumPy lets an array be made writeable again only if its base has a writeable buffer. This one
/// is empty, as the block may be on a GPU.
int getEmptyBuffer(PyObject *self, Py_buffer *view, int flags) {
  return PyBuffer_FillInfo(view, self, self, 0, /*readonly=*/0, flags);
}

PyType_Slot ownerSlots[] = {
    {Py_tp_dealloc, reinterpret_cast<void *>(destroyOwner)},
    {Py_bf_getbuffer, reinterpret_cast<void *>(getEmptyBuffer)},
    {},
};

PyType_Spec ownerSpecification = {"downhaul._native.Owner", sizeof(Owner), 0,
                                  Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
                                  ownerSlots};

} // namespace

PyObject *downhaul::makeOwner(void *block, void (*release)(void *)) {
  static PyObject *const type = PyType_FromSpec(&ownerSpecification);
  Owner *owner = type ? PyObject_New(Owner, reinterpret_cast<PyTypeObject *>(type)) : nullptr;
  if (!owner)
    return PyErr_NoMemory();
  owner->block = block;
  owner->release = release;
  return &owner->base;
}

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
