// Opening a device, and ordering work on its streams.

#include "Device.h"

#include <map>
#include <memory>
#include <mutex>

using namespace downhaul::runtime::cuda;

namespace {

constexpr int kOldestCapability = 80;

std::mutex opening;
/// Never destroyed, as the driver is not.
auto &devices = *new std::map<int32_t, const Device *>;

bool open(DhCall *call, Device &device) {
  const Driver &driver = device.driver;
  int count = 0;
  if (!driver.getDeviceCount(call, &count))
    return false;
  if (device.ordinal < 0 || device.ordinal >= count)
    return fail(call, "there is no CUDA device %d: the driver finds %d", device.ordinal, count);

  int handle = 0, major = 0, minor = 0;
  auto read = [&](int &value, DeviceAttribute attribute) {
    return driver.getDeviceAttribute(call, &value, attribute, handle);
  };
  if (!driver.getDevice(call, &handle, device.ordinal) ||
      !read(major, DeviceAttribute::CapabilityMajor) ||
      !read(minor, DeviceAttribute::CapabilityMinor))
    return false;
  device.capability = 10 * major + minor;
  if (device.capability < kOldestCapability)
    return fail(call, "CUDA device %d is sm_%d, but sm_%d or later is needed", device.ordinal,
                device.capability, kOldestCapability);
  return read(device.maxGridSize, DeviceAttribute::MaxGridSize) &&
         read(device.maxSharedBytes, DeviceAttribute::MaxSharedBytesWithOptIn) &&
         driver.getTotalMemory(call, &device.memoryBytes, handle) &&
         driver.retainPrimaryContext(call, &device.context, handle);
}

bool mark(DhCall *call, const Driver &driver, Handle stream, Handle &event) {
  if (!driver.createEvent(call, &event, EventFlags::NoTiming))
    return false;
  if (driver.recordEvent(call, event, stream))
    return true;
  driver.destroyEvent(nullptr, event);
  return false;
}

bool read(DhCall *call, const Driver &driver, Handle stream, void *host, const void *address,
          int64_t bytes) {
  return (bytes == 0 || driver.copyOut(call, host, address, bytes, stream)) &&
         driver.waitForStream(call, stream);
}

} // namespace

const Device *Device::get(DhCall *call, int32_t ordinal) {
  const Driver *driver = Driver::get(call);
  if (!driver)
    return nullptr;
  std::lock_guard lock(opening);
  if (auto found = devices.find(ordinal); found != devices.end())
    return found->second;
  auto device = std::make_unique<Device>(Device{*driver, ordinal});
  return open(call, *device) ? devices[ordinal] = device.release() : nullptr;
}

int32_t dhCudaCapability(DhCall *call, int32_t ordinal, int32_t *capability) {
  const Device *device = Device::get(call, ordinal);
  if (device)
    *capability = device->capability;
  return !device;
}

int32_t dhCudaRead(DhCall *call, void *host, const void *address, int64_t bytes) {
  const CudaCall &cuda = CudaCall::of(call);
  return !read(call, cuda.device->driver, cuda.stream.handle, host, address, bytes);
}

int32_t dhCudaCopyOut(DhCall *call, int32_t ordinal, void *stream, void *host, const void *address,
                      int64_t bytes) {
  return onDevice(call, ordinal, [&](const Device &device) {
    return read(call, device.driver, stream, host, address, bytes);
  });
}

int32_t dhCudaOrder(DhCall *call, int32_t ordinal, void *stream, void *waiting) {
  return onDevice(call, ordinal, [&](const Device &device) {
    Handle event = nullptr;
    if (!mark(call, device.driver, stream, event))
      return false;
    bool waits = device.driver.makeStreamWait(call, waiting, event, 0);
    // The driver keeps an event for as long as it is waited for.
    return device.driver.destroyEvent(waits ? call : nullptr, event) && waits;
  });
}

int32_t dhCudaMark(DhCall *call, int32_t ordinal, void *stream, void **event) {
  return onDevice(call, ordinal,
                  [&](const Device &device) { return mark(call, device.driver, stream, *event); });
}

bool dhCudaHasPassed(int32_t ordinal, void *event) {
  bool isPending = false;
  onDevice(nullptr, ordinal, [&](const Device &device) {
    Status status = device.driver.queryEvent.unchecked(event);
    isPending = status == Status::NotReady || status == Status::CaptureUnsupported;
    return isPending || device.driver.destroyEvent(nullptr, event);
  });
  return !isPending;
}
