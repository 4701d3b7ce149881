// Loads a module's kernels and constants on each device that runs it, and launches the kernels.

#include "Memory.h"

#include <cinttypes>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <unordered_map>
#include <vector>

using namespace downhaul::runtime::cuda;

namespace {

/// A kernel must ask for more than this.
constexpr int64_t kDefaultSharedBytes = 48 * 1024;

struct Kernel {
  Handle handle = nullptr;
  int64_t sharedLimit = kDefaultSharedBytes;
};

struct DeviceModule {
  /// Null until a kernel is launched.
  Handle handle = nullptr;
  /// Both by the address of a constant on the host.
  std::unordered_map<const char *, Kernel> kernels;
  std::unordered_map<const void *, void *> literals;
};

struct LoadedModule {
  std::mutex mutex;
  std::map<const Device *, DeviceModule> devices;
};

LoadedModule &loadedPart(DhCudaModule &module) {
  void *loaded = __atomic_load_n(&module.loaded, __ATOMIC_ACQUIRE);
  if (!loaded) {
    auto *fresh = new LoadedModule;
    if (__atomic_compare_exchange_n(&module.loaded, &loaded, fresh, /*weak=*/false,
                                    __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE))
      return *fresh;
    delete fresh;
  }
  return *static_cast<LoadedModule *>(loaded);
}

int capabilityNeededBy(const char *ptx) {
  constexpr char kDirective[] = ".target sm_";
  const char *target = std::strstr(ptx, kDirective);
  return target ? std::atoi(target + std::strlen(kDirective)) : 0;
}

bool load(CudaCall &call, const char *ptx, Handle &module) {
  const Device &device = *call.device;
  if (int needed = capabilityNeededBy(ptx); needed > device.capability)
    return fail(&call, "the code was compiled for sm_%d, but CUDA device %d is sm_%d", needed,
                device.ordinal, device.capability);
  char log[1536] = "";
  Handle handle = nullptr;
  Status status = retryIfOutOfMemory(device, [&] {
    JitOption options[] = {JitOption::ErrorLog, JitOption::ErrorLogBytes};
    void *values[] = {log, reinterpret_cast<void *>(sizeof(log) - 1)};
    return device.driver.loadModule.unchecked(&handle, ptx, 2, options, values);
  });
  if (!device.driver.loadModule.check(&call, status, log))
    return false;
  module = handle;
  return true;
}

/// The kernel, ready to take this much shared memory; or null after recording an error.
Handle prepareKernel(CudaCall &call, DhCudaModule &module, const char *name, int64_t sharedBytes) {
  const Driver &driver = call.device->driver;
  LoadedModule &loaded = loadedPart(module);
  std::lock_guard lock(loaded.mutex);
  DeviceModule &here = loaded.devices[call.device];
  if (!here.handle && !load(call, module.ptx, here.handle))
    return nullptr;
  Kernel &kernel = here.kernels[name];
  if (!kernel.handle) {
    Handle handle = nullptr;
    if (!driver.getKernel(&call, &handle, here.handle, name))
      return nullptr;
    kernel.handle = handle;
  }
  if (sharedBytes > kernel.sharedLimit) {
    if (!driver.setKernelAttribute(&call, kernel.handle, KernelAttribute::MaxDynamicSharedBytes,
                                   sharedBytes))
      return nullptr;
    kernel.sharedLimit = sharedBytes;
  }
  return kernel.handle;
}

bool fitsDevice(CudaCall &call, int64_t blocks, int64_t sharedBytes) {
  const Device &device = *call.device;
  if (blocks < 0 || blocks > device.maxGridSize)
    return fail(&call, "a kernel needs %" PRId64 " blocks, but CUDA device %d allows %d", blocks,
                device.ordinal, device.maxGridSize);
  if (sharedBytes < 0 || sharedBytes > device.maxSharedBytes)
    return fail(&call,
                "a kernel needs %" PRId64 " bytes of shared memory, but CUDA device %d allows %d",
                sharedBytes, device.ordinal, device.maxSharedBytes);
  return true;
}

} // namespace

int32_t dhCudaLaunch(DhCall *call, DhCudaModule *module, const char *name, int64_t blocks,
                     int64_t threads, int64_t sharedBytes, int64_t *words, int64_t wordCount) {
  if (blocks == 0)
    return 0;
  CudaCall &cuda = CudaCall::of(call);
  if (!fitsDevice(cuda, blocks, sharedBytes))
    return 1;
  Handle kernel = prepareKernel(cuda, *module, name, sharedBytes);
  if (!kernel)
    return 1;
  std::vector<void *> parameters(wordCount);
  for (int64_t index = 0; index < wordCount; ++index)
    parameters[index] = words + index;
  return !cuda.device->driver.launch(call, kernel, blocks, 1, 1, threads, 1, 1, sharedBytes,
                                     cuda.stream.handle, parameters.data(), nullptr);
}

void *dhCudaLiteral(DhCall *call, DhCudaModule *module, const void *constant, int64_t bytes) {
  CudaCall &cuda = CudaCall::of(call);
  const Driver &driver = cuda.device->driver;
  LoadedModule &loaded = loadedPart(*module);
  std::lock_guard lock(loaded.mutex);
  auto &literals = loaded.devices[cuda.device].literals;
  if (auto found = literals.find(constant); found != literals.end())
    return found->second;
  void *copy = dhCudaAllocate(call, bytes, 1);
  // The wait is for the sake of other streams, which may use the copy as soon as it is listed.
  if (!copy || (bytes != 0 && !driver.copyIn(call, copy, constant, bytes, cuda.stream.handle)) ||
      !driver.waitForStream(call, cuda.stream.handle))
    return nullptr;
  disown(cuda, copy);
  return literals[constant] = copy;
}

void dhCudaUnload(DhCudaModule *module) {
  auto *loaded = static_cast<LoadedModule *>(module->loaded);
  if (!loaded || Driver::isForked())
    return;
  for (const auto &[device, here] : loaded->devices) {
    device->enter(nullptr, [&driver = device->driver, &here = here] {
      // A wait is refused while a CUDA graph is being captured, and kernels may still be running.
      if (!driver.waitForContext(nullptr))
        return false;
      for (const auto &[constant, copy] : here.literals)
        dhCudaRelease(copy);
      return !here.handle || driver.unloadModule(nullptr, here.handle);
    });
  }
  delete loaded;
  module->loaded = nullptr;
}
