// Takes the place of cuda.cu in a build without CUDA.
#include "keywords.hpp"

namespace binding {

bool built_with_cuda() noexcept { return false; }

op_table cuda_ops() { return {}; }

stream_executor open_stream(const context& /*call*/, int /*device*/, std::uintptr_t /*stream*/,
                            const std::string& /*location*/) {
  throw ls::error("lockstep: this module was built without CUDA");
}

std::shared_ptr<ls::detail::update_kernels> update_kernels_on(const stream_executor& /*stream*/) {
  return nullptr;
}

std::optional<int> cuda_status_of(const ls::error& /*cause*/) noexcept { return std::nullopt; }

}  // namespace binding
