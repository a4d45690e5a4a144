// The CUDA kernels. The runtime is not called before `open_stream`, so no driver is needed until
// then.
#include <bit>
#include <lockstep/cuda.cuh>
#include <lockstep/exec/detail/cuda/status.cuh>

#include "local_math.hpp"

namespace binding {

bool built_with_cuda() noexcept { return true; }

stream_executor open_stream(const context& call, int device, std::uintptr_t stream,
                            const std::string& place) {
  // Every device's default stream is 0, which means that of the current device.
  const ls::detail::device_guard scope({"cuda_executor", call.site()}, device);
  return {std::make_shared<ls::cuda_executor>(std::bit_cast<cudaStream_t>(stream),
                                              ls::cuda_options{}, call.site()),
          &math_on<ls::cuda_executor>, place};
}

std::optional<int> cuda_status_of(const ls::error& cause) noexcept {
  const auto* const failed = dynamic_cast<const ls::cuda_error*>(&cause);
  if (failed == nullptr) return std::nullopt;
  return static_cast<int>(failed->status);
}

}  // namespace binding
