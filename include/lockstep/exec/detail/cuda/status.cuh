// Checked calls into the CUDA runtime, and checks of which device holds a pointer.
#pragma once

#if !defined(__CUDACC__)
#error "lockstep's .cuh headers hold kernels: compile this file as CUDA, or include lockstep.hpp"
#endif

#include <cuda_runtime.h>
#include <sys/uio.h>
#include <unistd.h>

#include <string_view>
#include <utility>

#include "lockstep/exec/cuda_error.cuh"
#include "lockstep/tensor/any_view.hpp"

namespace lockstep::detail {

LOCKSTEP_LAZY
const char* remedy_for(cudaError_t status) noexcept {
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

LOCKSTEP_LAZY_COLD [[noreturn]] void throw_cuda_error(const call_info& call, const char* attempt,
                                                      cudaError_t status) {
  // Clears the error, which the program's own next check would otherwise report again.
  static_cast<void>(cudaGetLastError());
  auto made = call.make<cuda_error>(text("cannot ", attempt, ": ", cudaGetErrorString(status), " (",
                                         cudaGetErrorName(status), "); ", remedy_for(status)));
  made.status = status;
  throw std::move(made);
}

LOCKSTEP_LAZY
void require_success(const call_info& call, const char* attempt, cudaError_t status) {
  if (status != cudaSuccess) throw_cuda_error(call, attempt, status);
}

/// Makes a runtime call that a graph capture would otherwise forbid although it records nothing.
template <class RuntimeCall>
cudaError_t with_relaxed_capture(const RuntimeCall& runtime_call) noexcept {
  cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
  const cudaError_t entered = cudaThreadExchangeStreamCaptureMode(&mode);
  if (entered != cudaSuccess) return entered;
  const cudaError_t outcome = runtime_call();
  const cudaError_t left = cudaThreadExchangeStreamCaptureMode(&mode);
  return outcome != cudaSuccess ? outcome : left;
}

/// Makes a device the thread's current one while it lives.
class device_guard {
 public:
  LOCKSTEP_LAZY
  device_guard(const call_info& call, int device) : device_(device) {
    require_success(call, "find the current device", cudaGetDevice(&previous_));
    if (previous_ != device_) require_success(call, "select the device", cudaSetDevice(device_));
  }
  device_guard(const device_guard&) = delete;
  device_guard& operator=(const device_guard&) = delete;
  ~device_guard() {
    if (previous_ != device_) static_cast<void>(cudaSetDevice(previous_));
  }

 private:
  int device_;
  int previous_ = 0;
};

LOCKSTEP_LAZY
cudaPointerAttributes attributes_of(const call_info& call, const any_view& values) {
  cudaPointerAttributes found = {};
  require_success(call, "look up a pointer", cudaPointerGetAttributes(&found, values.data()));
  return found;
}

/// Managed memory serves every device.
LOCKSTEP_LAZY
bool is_on_device(const call_info& call, int device, const any_view& values) {
  if (values.size() == 0) return true;
  const cudaPointerAttributes found = attributes_of(call, values);
  return found.type == cudaMemoryTypeManaged ||
         (found.type == cudaMemoryTypeDevice && found.device == device);
}

/// The `memory_probe` of a device.
LOCKSTEP_LAZY
void require_on_device(int device, const call_info& call, std::string_view name,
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

/// The `memory_probe` during a capture. What `cudaMallocAsync` gives then is only an address until
/// the graph runs, so CUDA may not know it. Unlike host memory, the host cannot read it.
LOCKSTEP_LAZY
void require_on_device_or_in_graph(int device, const call_info& call, std::string_view name,
                                   const any_view& values) {
  if (values.size() > 0 && attributes_of(call, values).type == cudaMemoryTypeUnregistered) {
    char byte = 0;
    const iovec to = {&byte, 1};
    const iovec from = {const_cast<void*>(static_cast<const void*>(values.data())), 1};
    if (::process_vm_readv(::getpid(), &to, 1, &from, 1, 0) != 1) return;
  }
  require_on_device(device, call, name, values);
}

/// A failure shows in the call's own work on the stream.
inline bool is_being_captured(cudaStream_t stream) noexcept {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  return cudaStreamIsCapturing(stream, &status) == cudaSuccess &&
         status != cudaStreamCaptureStatusNone;
}

}  // namespace lockstep::detail
