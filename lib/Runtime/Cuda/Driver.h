// The CUDA driver's functions that the runtime calls, found with `dlopen`.

#ifndef DOWNHAUL_RUNTIME_CUDA_DRIVER_H
#define DOWNHAUL_RUNTIME_CUDA_DRIVER_H

#include "downhaul/Runtime/Runtime.h"

#include <cstddef>

namespace downhaul::runtime::cuda {

/// A context, stream, event, module or kernel.
using Handle = void *;

enum class Status {
  Success = 0,
  OutOfMemory = 2,
  NotInitialized = 3,
  NotReady = 600,
  /// The call is forbidden while a CUDA graph is being captured, on any thread.
  CaptureUnsupported = 900,
};

enum class DeviceAttribute {
  MaxGridSize = 5,
  CapabilityMajor = 75,
  CapabilityMinor = 76,
  MaxSharedBytesWithOptIn = 97,
};

enum class KernelAttribute { MaxDynamicSharedBytes = 8 };
enum class JitOption { ErrorLog = 5, ErrorLogBytes = 6 };
enum class EventFlags : unsigned { NoTiming = 2 };

/// Records a DeviceError, and returns false. Throughout, a null call means that there is nobody to
/// tell, or that an earlier error is the one to report.
[[gnu::format(printf, 2, 3)]] bool fail(DhCall *call, const char *format, ...);

/// Device addresses are `void *` here, which is passed as the driver's 64-bit integer is.
class Driver {
  void *library;
  /// The name of a function that the library lacks.
  const char *missing = nullptr;

  explicit Driver(void *library) : library(library) {}
  void *find(const char *name);
  bool start(DhCall *call) const;
  static const Driver *load(DhCall *call);

public:
  template <typename... Parameters>
  struct Function {
    Function(Driver *driver, const char *name)
        : driver(*driver), name(name),
          unchecked(reinterpret_cast<Status (*)(Parameters...)>(driver->find(name))) {}

    /// Whether it succeeded.
    bool operator()(DhCall *call, Parameters... arguments) const {
      return check(call, unchecked(arguments...));
    }
    bool check(DhCall *call, Status status, const char *detail = "") const {
      return status == Status::Success || driver.report(call, name, status, detail);
    }

    const Driver &driver;
    const char *name;
    Status (*unchecked)(Parameters...);
  };

  /// The initialised driver, or null after recording why there is none.
  static const Driver *get(DhCall *call);
  /// Whether this is a child of a process that used the driver. It must touch neither the driver
  /// nor the runtime's locks.
  static bool isForked();

  /// Records a failed status, and returns false.
  bool report(DhCall *call, const char *function, Status status, const char *detail) const;

  Function<unsigned> init{this, "cuInit"};
  Function<int *> getVersion{this, "cuDriverGetVersion"};
  Function<Status, const char **> getErrorName{this, "cuGetErrorName"};
  Function<Status, const char **> getErrorString{this, "cuGetErrorString"};

  Function<int *> getDeviceCount{this, "cuDeviceGetCount"};
  Function<int *, int> getDevice{this, "cuDeviceGet"};
  Function<int *, DeviceAttribute, int> getDeviceAttribute{this, "cuDeviceGetAttribute"};
  Function<size_t *, int> getTotalMemory{this, "cuDeviceTotalMem_v2"};

  Function<Handle *, int> retainPrimaryContext{this, "cuDevicePrimaryCtxRetain"};
  Function<Handle> pushContext{this, "cuCtxPushCurrent_v2"};
  Function<Handle *> popContext{this, "cuCtxPopCurrent_v2"};
  Function<> waitForContext{this, "cuCtxSynchronize"};

  Function<Handle *, const void *, unsigned, JitOption *, void **> loadModule{this,
                                                                              "cuModuleLoadDataEx"};
  Function<Handle> unloadModule{this, "cuModuleUnload"};
  Function<Handle *, Handle, const char *> getKernel{this, "cuModuleGetFunction"};
  Function<Handle, KernelAttribute, int> setKernelAttribute{this, "cuFuncSetAttribute"};
  /// Takes the grid's three sizes, the block's three and the bytes of shared memory.
  Function<Handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, Handle,
           void **, void **>
      launch{this, "cuLaunchKernel"};

  Function<void **, size_t> allocate{this, "cuMemAlloc_v2"};
  Function<void *> free{this, "cuMemFree_v2"};
  Function<void *, const void *, size_t, Handle> copyIn{this, "cuMemcpyHtoDAsync_v2"};
  Function<void *, const void *, size_t, Handle> copyOut{this, "cuMemcpyDtoHAsync_v2"};

  Function<Handle, unsigned long long *> getStreamId{this, "cuStreamGetId"};
  Function<Handle, int *> getCaptureStatus{this, "cuStreamIsCapturing"};
  Function<Handle> waitForStream{this, "cuStreamSynchronize"};
  Function<Handle, Handle, unsigned> makeStreamWait{this, "cuStreamWaitEvent"};

  Function<Handle *, EventFlags> createEvent{this, "cuEventCreate"};
  Function<Handle, Handle> recordEvent{this, "cuEventRecord"};
  Function<Handle> queryEvent{this, "cuEventQuery"};
  Function<Handle> destroyEvent{this, "cuEventDestroy_v2"};
};

} // namespace downhaul::runtime::cuda

#endif // DOWNHAUL_RUNTIME_CUDA_DRIVER_H
