// Tensors in the CPU's memory as ndarrays and back, through the table of C functions that DLPack
// lets a library offer. Its Python protocol would cost more than a small kernel.

#include "DeviceArray.h"
#include "Values.h"

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/SmallVector.h"

using namespace downhaul;

namespace {

using Tensor = nb::dlpack::dltensor;

constexpr uint32_t kMajorVersion = ManagedTensor::kMajorVersion;

/// DLPack's `DLPackExchangeAPI`. A function that fails sets an exception and returns -1.
struct ExchangeApi {
  uint32_t major, minor;
  const ExchangeApi *previous;
  void *allocate;
  void *share;
  int (*adopt)(ManagedTensor *, void **object);
  int (*describe)(void *object, Tensor *);
};

/// An ndarray that another library has been given.
struct Export : ManagedTensor {
  llvm::SmallVector<int64_t, 12> sizesAndStrides;
};

const ExchangeApi &apiOf(nb::handle capsule) {
  const auto *api =
      static_cast<const ExchangeApi *>(PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
  if (!api)
    nb::raise_python_error();
  if (api->major != kMajorVersion)
    throw nb::buffer_error("this version of DLPack is not supported");
  return *api;
}

/// None if the tensor is not in the CPU's memory.
nb::object toArray(nb::handle capsule, nb::handle object) {
  Tensor tensor;
  if (apiOf(capsule).describe(object.ptr(), &tensor) != 0)
    nb::raise_python_error();
  if (tensor.device.device_type != nb::device::cpu::value)
    return nb::none();
  PyArray_Descr *dtype = toNumPy(tensor.dtype);
  nb::object heldDtype = nb::steal(reinterpret_cast<PyObject *>(dtype));
  llvm::SmallVector<npy_intp, 8> strides;
  for (int axis = 0; axis < tensor.ndim; ++axis)
    strides.push_back(tensor.strides[axis] * PyDataType_ELSIZE(dtype));
  // Given no data, NumPy would allocate its own.
  alignas(16) static char nothing;
  if (!tensor.data && !llvm::is_contained(llvm::ArrayRef(tensor.shape, tensor.ndim), 0))
    throw nb::buffer_error("it has no memory");
  char *data = tensor.data ? static_cast<char *>(tensor.data) + tensor.byte_offset : &nothing;
  PyObject *array = viewOf(object.ptr(), data, dtype, tensor.ndim, tensor.shape, strides.data(),
                           /*isWriteable=*/true);
  if (!array)
    nb::raise_python_error();
  // Weights mapped from a file often lie at odd addresses, where the CPU reads them all the same.
  PyArray_ENABLEFLAGS(asArray(array), NPY_ARRAY_ALIGNED);
  return nb::steal(array);
}

/// Any thread may drop the last reference to a tensor.
void releaseExport(ManagedTensor *managed) {
  if (nb::is_alive()) {
    nb::gil_scoped_acquire acquired;
    Py_DECREF(static_cast<PyObject *>(managed->owner));
  }
  delete static_cast<Export *>(managed);
}

nb::object toTensor(nb::handle capsule, nb::handle object) {
  const ExchangeApi &api = apiOf(capsule);
  if (!PyArray_Check(object.ptr()))
    throw nb::type_error("expected an ndarray");
  PyArrayObject *array = asArray(object.ptr());
  int rank = PyArray_NDIM(array);
  auto *exported = new Export{{kMajorVersion, 0, Py_NewRef(array), releaseExport, 0, {}}, {}};
  auto &words = exported->sizesAndStrides;
  words.assign(PyArray_DIMS(array), PyArray_DIMS(array) + rank);
  for (int axis = 0; axis < rank; ++axis)
    words.push_back(PyArray_STRIDE(array, axis) / PyArray_ITEMSIZE(array));
  exported->tensor = {PyArray_DATA(array), {nb::device::cpu::value, 0}, rank, toDLPack(array),
                      words.data(),        words.data() + rank,         0};
  void *tensor = nullptr;
  if (api.adopt(exported, &tensor) != 0)
    nb::raise_python_error();
  return nb::steal(static_cast<PyObject *>(tensor));
}

} // namespace

void downhaul::bindExchange(nb::module_ &module) {
  module.def("tensor_to_array", toArray);
  module.def("array_to_tensor", toTensor);
}
