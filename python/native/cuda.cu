// Instantiates the CUDA kernels. Only `open_stream` and later calls need a driver.
#include <bit>
#include <lockstep/cuda.cuh>
#include <lockstep/exec/detail/cuda/engine.cuh>
#include <lockstep/exec/detail/cuda/status.cuh>

#include "ops.hpp"

namespace binding {

bool built_with_cuda() noexcept { return true; }

op_table cuda_ops() { return all_ops<ls::cuda_executor>(); }

stream_executor open_stream(const context& call, int device, std::uintptr_t stream,
                            const std::string& location) {
  // Stream 0 means the current device's default stream, so `device` must be current.
  const ls::detail::device_guard guard({"cuda_executor", call.site()}, device);
  return {std::make_shared<ls::cuda_executor>(std::bit_cast<cudaStream_t>(stream),
                                              ls::cuda_options{}, call.site()),
          location};
}

std::shared_ptr<ls::detail::update_kernels> update_kernels_on(const stream_executor& stream) {
  return ls::detail::kernels_for(*stream.exec);
}

std::optional<int> cuda_status_of(const ls::error& cause) noexcept {
  const auto* const failed = dynamic_cast<const ls::cuda_error*>(&cause);
  if (failed == nullptr) return std::nullopt;
  return static_cast<int>(failed->status);
}

}  // namespace binding
