// Checked calls into the CUDA runtime.
#pragma once

#if !defined(__CUDACC__)
#error "lockstep's .cuh headers hold kernels: compile this file as CUDA, or include lockstep.hpp"
#endif

#include <cuda_runtime.h>

#include <string_view>
#include <utility>

#include "lockstep/core/error.hpp"
#include "lockstep/exec/cuda_error.cuh"
#include "lockstep/tensor/any_view.hpp"

namespace lockstep::detail {

inline const char* remedy_for(cudaError_t status) noexcept {
  switch (status) {
    case cudaErrorNoDevice:
    case cudaErrorInsufficientDriver:
      return "check the driver and CUDA_VISIBLE_DEVICES, or use a cpu_executor";
    case cudaErrorMemoryAllocation: return "free some device memory, or use smaller batches";
    case cudaErrorNoKernelImageForDevice:
    case cudaErrorInvalidDeviceFunction: return "add this GPU to CMAKE_CUDA_ARCHITECTURES";
    default:
      return "the cause may be earlier work on this device, which compute-sanitizer can find";
  }
}

inline void require_success(const call_info& call, const char* attempt, cudaError_t status) {
  if (status == cudaSuccess) return;
  // Or the program's own next check would report it again.
  static_cast<void>(cudaGetLastError());
  auto made = call.make<cuda_error>(text("cannot ", attempt, ": ", cudaGetErrorString(status), " (",
                                         cudaGetErrorName(status), "); ", remedy_for(status)));
  made.status = status;
  throw std::move(made);
}

/// Makes a device the thread's current one while it lives.
class device_scope {
 public:
  device_scope(const call_info& call, int device) : device_(device) {
    require_success(call, "find the current device", cudaGetDevice(&previous_));
    if (previous_ != device_) require_success(call, "select the device", cudaSetDevice(device_));
  }
  device_scope(const device_scope&) = delete;
  device_scope& operator=(const device_scope&) = delete;
  ~device_scope() {
    if (previous_ != device_) static_cast<void>(cudaSetDevice(previous_));
  }

 private:
  int device_;
  int previous_ = 0;
};

inline cudaPointerAttributes attributes_of(const call_info& call, const any_view& values) {
  cudaPointerAttributes found = {};
  require_success(call, "look up a pointer", cudaPointerGetAttributes(&found, values.data()));
  return found;
}

/// Managed memory serves every device.
inline bool is_on_device(const call_info& call, int device, const any_view& values) {
  if (values.size() == 0) return true;
  const cudaPointerAttributes found = attributes_of(call, values);
  return found.type == cudaMemoryTypeManaged ||
         (found.type == cudaMemoryTypeDevice && found.device == device);
}

/// The `memory_probe` of a device.
inline void require_on_device(int device, const call_info& call, std::string_view name,
                              const any_view& values) {
  if (is_on_device(call, device, values)) return;
  const cudaPointerAttributes found = attributes_of(call, values);
  if (found.type != cudaMemoryTypeDevice) {
    call.refuse(name,
                found.type == cudaMemoryTypeHost ? "a device view of pinned host memory"
                                                 : "a device view of host or freed memory",
                text("copy it to device ", device));
  }
  call.refuse(name, text("on device ", found.device),
              text("this executor's stream is on device ", device, ", so copy it there"));
}

}  // namespace lockstep::detail
