// Takes the place of cuda.cu in a build without CUDA.
#include "objects.hpp"

namespace binding {

bool built_with_cuda() noexcept { return false; }

stream_executor open_stream(const context& /*call*/, int /*device*/, std::uintptr_t /*stream*/,
                            const std::string& /*place*/) {
  throw ls::error("lockstep: this module was built without CUDA");
}

std::optional<int> cuda_status_of(const ls::error& /*cause*/) noexcept { return std::nullopt; }

}  // namespace binding
