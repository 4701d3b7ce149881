#include "CudaEntry.h"

#include "DeviceArray.h"
#include "Interpreter.h"
#include "RandomState.h"
#include "Values.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/Allocator.h"

#include <deque>
#include <optional>

using namespace downhaul;

namespace {

/// Arguments that their owner could reuse while the GPU is still reading them.
struct Loan {
  int32_t device;
  void *mark;
  std::vector<nb::object> arrays;
};

/// Oldest first, under the GIL. Never destroyed, as that would run Python after its end.
auto &loans = *new std::deque<Loan>;

void endFinishedLoans() {
  while (!loans.empty() && dhCudaHasPassed(loans.front().device, loans.front().mark)) {
    // Dropping an array can run Python, and so come here again.
    Loan finished = std::move(loans.front());
    loans.pop_front();
  }
}

/// The device and stream of one call, and how it fits in with those of its arguments.
class Streams {
public:
  Streams(llvm::ArrayRef<uint32_t> slots, const Machine &machine) {
    for (uint32_t slot : slots) {
      const DeviceArray *array = DeviceArray::of(machine.slots[slot]);
      if (slot == slots.front()) {
        device = array->device;
        stream = array->stream;
      }
      if (array->stream != stream && !llvm::is_contained(others, array->stream))
        others.push_back(array->stream);
      if (!array->isFreedInOrder)
        borrowed.push_back(array->layout);
    }
  }

  bool begin(DhCall &call) const {
    return llvm::none_of(others,
                         [&](void *other) { return dhCudaOrder(&call, device, other, stream); });
  }

  bool end(DhCall &call) {
    if (!borrowed.empty()) {
      void *mark = nullptr;
      if (dhCudaMark(&call, device, stream, &mark))
        return false;
      loans.push_back({device, mark, std::move(borrowed)});
    }
    return llvm::none_of(others,
                         [&](void *other) { return dhCudaOrder(&call, device, stream, other); });
  }

  int32_t device = 0;
  void *stream = kLegacyStream;

private:
  llvm::SmallVector<void *, 2> others;
  std::vector<nb::object> borrowed;
};

uint32_t flagsOf(PyArray_Descr *dtype) { return PyDataType_ISCOMPLEX(dtype) ? kDhCudaComplex : 0u; }

} // namespace

/// Sizes are copied because another thread may reshape an argument once the GIL is released.
class CudaEntry::Arrays {
public:
  int64_t *words(size_t count) { return memory.Allocate<int64_t>(count); }

  DhCudaArray &add(PyArrayObject *array, uint32_t flags) {
    int rank = PyArray_NDIM(array);
    auto elementBytes = static_cast<int32_t>(PyArray_ITEMSIZE(array));
    int64_t *sizes = words(2 * rank), *strides = sizes + rank;
    for (int axis = 0; axis < rank; ++axis) {
      sizes[axis] = PyArray_DIM(array, axis);
      strides[axis] = PyArray_STRIDE(array, axis) / elementBytes;
    }
    all.push_back({PyArray_DATA(array), sizes, strides, rank, elementBytes, flags});
    return all.back();
  }

  llvm::SmallVector<DhCudaArray, 32> all;

private:
  llvm::BumpPtrAllocator memory;
};

CudaEntry::CudaEntry(nb::handle program)
    : drawCount(nb::cast<int64_t>(program.attr("draw_count"))) {
  for (nb::handle description : nb::object(program.attr("transfers"))) {
    auto *dtype = reinterpret_cast<PyArray_Descr *>(nb::object(description.attr("dtype")).ptr());
    Transfer &transfer = transfers.emplace_back();
    transfer.elementBytes = PyDataType_ELSIZE(dtype);
    transfer.baseSize = nb::cast<int64_t>(description.attr("base_size"));
    transfer.flags = flagsOf(dtype);
    if (nb::cast<bool>(description.attr("is_packed")))
      transfer.flags |= kDhCudaPacked;
    if (!nb::cast<bool>(description.attr("is_written")))
      continue;
    if (transfer.baseSize == 0)
      transfer.flags |= kDhCudaWritten;
    for (nb::handle slot : nb::object(description.attr("parts")))
      transfer.parts.push_back(nb::cast<uint32_t>(slot));
  }
  for (nb::handle slot : nb::object(program.attr("device_arrays")))
    deviceArrays.push_back(nb::cast<uint32_t>(slot));
}

void CudaEntry::describe(llvm::ArrayRef<Entry::Input> inputs, const Machine &machine,
                         Arrays &arrays) const {
  for (auto [input, transfer] : llvm::zip_equal(inputs, transfers)) {
    PyObject *value = machine.slots[input.slot];
    PyArrayObject *layout = layoutOf(value);
    if (!layout) {
      int64_t *words = arrays.words(2);
      copyScalar(value, words);
      arrays.all.push_back({words, nullptr, nullptr, 0, transfer.elementBytes, transfer.flags});
      continue;
    }
    bool isOnHost = PyArray_Check(value);
    DhCudaArray &array = arrays.add(layout, transfer.flags | (isOnHost ? 0u : kDhCudaOnDevice));
    if (transfer.baseSize == 0)
      continue;
    int64_t *size = arrays.words(1);
    *size = transfer.baseSize;
    array = {PyArray_BYTES(layout) + input.byteOffset,
             size,
             nullptr,
             1,
             array.elementBytes,
             array.flags};
    if (isOnHost)
      for (uint32_t slot : transfer.parts)
        arrays.add(asArray(machine.slots[slot]), kDhCudaPart);
  }
}

bool CudaEntry::invoke(DhEntry code, llvm::ArrayRef<Entry::Input> inputs,
                       llvm::ArrayRef<Entry::Result> results, Machine &machine) const {
  endFinishedLoans();
  bool staysOnDevice = !deviceArrays.empty();
  Arrays arrays;
  describe(inputs, machine, arrays);
  size_t argumentCount = arrays.all.size();
  for (const Entry::Result &result : results) {
    int64_t *sizes = arrays.words(result.shape.size() + 1);
    llvm::copy(result.shape, sizes);
    arrays.all.push_back({nullptr, sizes, nullptr, static_cast<int32_t>(result.shape.size()),
                          static_cast<int32_t>(PyDataType_ELSIZE(result.dtype)),
                          flagsOf(result.dtype) | (staysOnDevice ? kDhCudaOnDevice : 0u)});
  }
  DhCudaArray *blocks = arrays.all.data() + argumentCount;

  Streams streams(deviceArrays, machine);
  DhCall call{};
  std::optional<RandomState> randomState;
  if (drawCount != 0)
    randomState.emplace(blocks[-1].data);
  bool ran = [&] {
    ReleasedGil released;
    return streams.begin(call) &&
           dhCudaRun(&call, code, streams.device, streams.stream, arrays.all.data(), argumentCount,
                     blocks, results.size()) == 0;
  }();
  if (!ran)
    raiseFailure(call);
  else if (drawCount > 0)
    static_cast<int64_t *>(blocks[-1].data)[1] += drawCount;
  // Also after a failure, which may have left kernels running.
  if (DhCall ending{}; !streams.end(ending) && ran)
    raiseFailure(ending);

  DeviceArray like{{}, streams.device, streams.stream, /*isFreedInOrder=*/true};
  for (size_t index = 0; ran && index < results.size(); ++index) {
    const DhCudaArray &block = blocks[index];
    PyArray_Descr *dtype = results[index].dtype;
    if (PyErr_Occurred())
      (staysOnDevice ? dhCudaRelease : dhRelease)(block.data);
    else if (PyObject *array =
                 staysOnDevice ? withLayout(like, wrapBlock<dhCudaRelease>(block.data, dtype,
                                                                           block.rank, block.sizes))
                               : wrapBlock<dhRelease>(block.data, dtype, block.rank, block.sizes))
      machine.slots.push_back(array);
  }
  if (PyErr_Occurred())
    return false;
  endFinishedLoans();
  return true;
}
