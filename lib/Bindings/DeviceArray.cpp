// Arrays in a GPU's memory, and their way in and out through DLPack.

#include "DeviceArray.h"

#include "Values.h"

#include "downhaul/Runtime/CudaCaller.h"

#include "llvm/ADT/SmallVector.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>

using namespace downhaul;
using namespace nb::literals;

namespace {

using Code = nb::dlpack::dtype_code;
using Pair = std::pair<int, int>;

constexpr int kCpu = nb::device::cpu::value;
constexpr int kCuda = nb::device::cuda::value;
constexpr int kCudaManaged = nb::device::cuda_managed::value;
/// As a stream, it means that the consumer orders its work itself.
constexpr intptr_t kNoStream = -1;

struct DTypeRow {
  Code code;
  int bits;
  int number;
};

constexpr DTypeRow kDTypes[] = {
    {Code::Bool, 8, NPY_BOOL},          {Code::Int, 8, NPY_INT8},
    {Code::Int, 16, NPY_INT16},         {Code::Int, 32, NPY_INT32},
    {Code::Int, 64, NPY_INT64},         {Code::UInt, 8, NPY_UINT8},
    {Code::UInt, 16, NPY_UINT16},       {Code::UInt, 32, NPY_UINT32},
    {Code::UInt, 64, NPY_UINT64},       {Code::Float, 16, NPY_FLOAT16},
    {Code::Float, 32, NPY_FLOAT32},     {Code::Float, 64, NPY_FLOAT64},
    {Code::Complex, 64, NPY_COMPLEX64}, {Code::Complex, 128, NPY_COMPLEX128},
};

void throwIfFailed(int32_t status, const DhCall &call) {
  if (status == 0)
    return;
  raiseFailure(call);
  nb::raise_python_error();
}

nb::object checked(PyObject *made) {
  if (!made)
    nb::raise_python_error();
  return nb::steal(made);
}

/// The array in a DLPack capsule. Only a versioned one says whether it may be written, but the
/// libraries whose streams are known all have mutable arrays.
DeviceArray fromCapsule(const nb::capsule &capsule, uintptr_t stream, bool isFreedInOrder) {
  bool isWriteable = isFreedInOrder;
  if (PyCapsule_IsValid(capsule.ptr(), "dltensor_versioned")) {
    const auto *managed = static_cast<const ManagedTensor *>(capsule.data());
    if (managed->major != ManagedTensor::kMajorVersion)
      throw nb::buffer_error("this version of DLPack is not supported");
    // A write to a copy would be lost.
    isWriteable = !(managed->flags & (ManagedTensor::kReadOnly | ManagedTensor::kCopied));
  }
  auto tensor = std::make_unique<nb::ndarray<nb::ro>>();
  if (!nb::try_cast(capsule, *tensor, /*convert=*/false))
    throw nb::buffer_error("its __dlpack__ gave no DLPack capsule");
  if (tensor->device_type() != kCuda && tensor->device_type() != kCudaManaged)
    throw nb::buffer_error("its __dlpack__ and __dlpack_device__ name different devices");
  if (!tensor->data() && tensor->size() != 0)
    throw nb::buffer_error("it has no memory");

  llvm::SmallVector<npy_intp, 8> strides;
  for (size_t axis = 0; axis < tensor->ndim(); ++axis)
    strides.push_back(tensor->stride(axis) * tensor->itemsize());
  // Given no data, NumPy would allocate its own and choose the flags.
  alignas(16) static char nothing;
  void *data = tensor->data() ? const_cast<void *>(tensor->data()) : &nothing;
  nb::object layout = checked(PyArray_NewFromDescr(
      &PyArray_Type, toNumPy(tensor->dtype()), tensor->ndim(), tensor->shape_ptr(), strides.data(),
      data, isWriteable ? NPY_ARRAY_WRITEABLE : 0, nullptr));
  int device = tensor->device_id();
  nb::capsule owner(tensor.release(),
                    [](void *held) noexcept { delete static_cast<nb::ndarray<nb::ro> *>(held); });
  if (PyArray_SetBaseObject(asArray(layout.ptr()), owner.release().ptr()) < 0)
    nb::raise_python_error();
  return {layout, device, reinterpret_cast<void *>(stream), isFreedInOrder};
}

/// An ndarray with the same contents and strides, for which it waits.
nb::object toHost(const DeviceArray &array) {
  PyArrayObject *layout = asArray(array.layout.ptr());
  Extent extent = extentOf(layout);
  npy_intp bytes = PyArray_SIZE(layout) == 0 ? 0 : extent.end - extent.begin;
  nb::object memory = checked(PyArray_SimpleNew(1, &bytes, NPY_UINT8));
  char *begin = PyArray_BYTES(asArray(memory.ptr()));
  DhCall call{};
  int32_t status = [&] {
    nb::gil_scoped_release released;
    return dhCudaCopyOut(&call, array.device, array.stream, begin, extent.begin, bytes);
  }();
  throwIfFailed(status, call);
  char *first = begin + (bytes == 0 ? 0 : PyArray_BYTES(layout) - extent.begin);
  return checked(viewOf(memory.ptr(), first, PyArray_DESCR(layout), PyArray_NDIM(layout),
                        PyArray_DIMS(layout), PyArray_STRIDES(layout), /*isWriteable=*/true));
}

/// An object whose `__dlpack__` makes capsules of the array.
template <typename... Access>
nb::object exporter(const DeviceArray &array) {
  PyArrayObject *layout = asArray(array.layout.ptr());
  bool isEmpty = PyArray_SIZE(layout) == 0;
  llvm::SmallVector<size_t, 8> shape;
  llvm::SmallVector<int64_t, 8> strides;
  for (int axis = 0; axis < PyArray_NDIM(layout); ++axis) {
    int64_t stride = PyArray_STRIDE(layout, axis) / PyArray_ITEMSIZE(layout);
    shape.push_back(PyArray_DIM(layout, axis));
    // Some consumers take no negative stride, even where it is never used.
    strides.push_back(isEmpty || shape.back() == 1 ? std::abs(stride) : stride);
  }
  return nb::cast(nb::ndarray<nb::array_api, Access...>(
      isEmpty ? nullptr : PyArray_DATA(layout), shape.size(), shape.data(), array.layout,
      strides.data(), toDLPack(layout), kCuda, array.device));
}

/// Lets a consumer's stream see the array, and keeps its memory from being reused under it.
void handOver(const DeviceArray &array, intptr_t stream) {
  auto *consumer = stream > 0 ? reinterpret_cast<void *>(stream) : kLegacyStream;
  if (stream == kNoStream || consumer == array.stream)
    return;
  DhCall call{};
  throwIfFailed(dhCudaOrder(&call, array.device, array.stream, consumer), call);
  dhCudaShare(PyArray_DATA(asArray(array.layout.ptr())), consumer);
}

nb::object toCapsule(const DeviceArray &array, std::optional<intptr_t> stream,
                     std::optional<Pair> version, std::optional<Pair> device,
                     std::optional<bool> copy) {
  if (device == Pair(kCpu, 0) && copy != false)
    return toHost(array).attr("__dlpack__")("max_version"_a = version, "copy"_a = true);
  if ((device && device != Pair(kCuda, array.device)) || copy == true)
    throw nb::buffer_error("this array can be shared on its own device, or copied to the CPU");
  bool isWriteable = PyArray_ISWRITEABLE(asArray(array.layout.ptr()));
  if (!isWriteable && (!version || version->first < 1))
    throw nb::buffer_error("a read-only array can be exported only with DLPack 1.0 or later");
  handOver(array, stream.value_or(0));
  return (isWriteable ? exporter<>(array) : exporter<nb::ro>(array))
      .attr("__dlpack__")("max_version"_a = version);
}

} // namespace

PyArray_Descr *downhaul::toNumPy(nb::dlpack::dtype dtype) {
  auto code = static_cast<Code>(dtype.code);
  for (const DTypeRow &row : kDTypes)
    if (row.code == code && row.bits == dtype.bits && dtype.lanes == 1)
      return PyArray_DescrFromType(row.number);
  if (code != Code::Bfloat || dtype.bits != 16 || dtype.lanes != 1)
    throw nb::buffer_error(("its dtype, DLPack's type " + std::to_string(dtype.code) + " of " +
                            std::to_string(dtype.bits) + " bits, is not supported")
                               .c_str());
  PyArray_Descr *result = nullptr;
  nb::object bfloat16 = nb::module_::import_("ml_dtypes").attr("bfloat16");
  if (!PyArray_DescrConverter(bfloat16.ptr(), &result))
    nb::raise_python_error();
  return result;
}

nb::dlpack::dtype downhaul::toDLPack(PyArrayObject *array) {
  Code code = PyArray_ISBOOL(array)       ? Code::Bool
              : PyArray_ISSIGNED(array)   ? Code::Int
              : PyArray_ISUNSIGNED(array) ? Code::UInt
              : PyArray_ISFLOAT(array)    ? Code::Float
              : PyArray_ISCOMPLEX(array)  ? Code::Complex
                                          : Code::Bfloat;
  return {static_cast<uint8_t>(code), static_cast<uint8_t>(8 * PyArray_ITEMSIZE(array)), 1};
}

const DeviceArray *DeviceArray::of(PyObject *object) {
  return nb::isinstance<DeviceArray>(object) && nb::inst_ready(object)
             ? nb::inst_ptr<DeviceArray>(object)
             : nullptr;
}

PyObject *downhaul::withLayout(const DeviceArray &like, PyObject *layout) {
  if (!layout)
    return nullptr;
  DeviceArray array{nb::steal(layout), like.device, like.stream, like.isFreedInOrder};
  return nb::detail::make_caster<DeviceArray>::from_cpp(std::move(array), nb::rv_policy::move,
                                                        nullptr)
      .ptr();
}

void downhaul::bindDeviceArray(nb::module_ &module) {
  nb::class_<DeviceArray> type(module, "DeviceArray", nb::is_final());
  for (const char *name : {"shape", "dtype", "strides", "ndim", "itemsize", "flags"})
    type.def_prop_ro(name,
                     [name](const DeviceArray &array) { return nb::getattr(array.layout, name); });
  type.def_ro("device", &DeviceArray::device)
      .def("__repr__",
           [](const DeviceArray &array) {
             return nb::str("<{} array of shape {} on cuda:{}>")
                 .format(array.layout.attr("dtype"), array.layout.attr("shape"), array.device);
           })
      .def("__array__",
           [](const DeviceArray &, const nb::args &, const nb::kwargs &) {
             throw nb::type_error(
                 "this array is on a GPU; np.from_dlpack(x, device='cpu') copies it");
           })
      .def("__dlpack_device__", [](const DeviceArray &array) { return Pair(kCuda, array.device); })
      .def("__dlpack__", toCapsule, nb::kw_only(), "stream"_a = nb::none(),
           "max_version"_a = nb::none(), "dl_device"_a = nb::none(), "copy"_a = nb::none());

  module.def("from_capsule", fromCapsule);
  module.def("to_host", toHost);
  module.def("device_capability", [](int32_t device) {
    DhCall call{};
    int32_t capability = 0;
    throwIfFailed(dhCudaCapability(&call, device, &capability), call);
    return capability;
  });
}
