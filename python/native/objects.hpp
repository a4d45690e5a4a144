// The C++ objects that Python holds. This header needs neither nanobind nor nvcc.
#pragma once

#include <cstdint>
#include <lockstep/comm/communicator.hpp>
#include <lockstep/exec/cpu_executor.hpp>
#include <lockstep/rl/aggregate_loss.hpp>
#include <lockstep/rl/importance_weights.hpp>
#include <lockstep/rl/kl_rewards.hpp>
#include <lockstep/rl/policy_loss.hpp>
#include <lockstep/rl/preference_loss.hpp>
#include <lockstep/rl/value_loss.hpp>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <variant>

namespace lockstep {
class cuda_executor;
namespace detail {
class update_kernels;
}
}  // namespace lockstep

namespace binding {

namespace ls = lockstep;

/// The executor of one CUDA stream. Python lets one call use it at a time.
struct stream_executor {
  std::shared_ptr<ls::cuda_executor> exec;
  std::string location;  ///< Names the device and the stream.
};

/// The executors of one call, and the Python line that made the call.
struct context {
  ls::cpu_executor& exec;
  std::string file;
  int line;
  std::optional<stream_executor> stream = {};  ///< Set if the call's tensors are on a GPU.

  [[nodiscard]] ls::call_site site() const noexcept { return {file.c_str(), line}; }
  [[nodiscard]] std::string location() const { return stream ? stream->location : "cpu"; }

  template <class Exec>
  [[nodiscard]] Exec& executor() const noexcept {
    if constexpr (std::is_same_v<Exec, ls::cpu_executor>) {
      return exec;
    } else {
      return *stream->exec;
    }
  }
};

/// A view of a PyTorch tensor, padded or packed, that keeps the tensor's storage alive.
struct operand : ls::any_rows {
  std::shared_ptr<const void> owner;
};

/// A communicator, and the names of the open `with comm.scope(...)` blocks.
struct group {
  ls::communicator comm{ls::communicator::world_of_one{}};
  std::string scope;
};

/// Statistics that threads may share. They stay on the device and stream of their first call.
template <class Stats>
class shared_stats {
 public:
  void add(const context& call, Stats of_call) {
    const std::scoped_lock lock(mutex_);
    if (sums_) return sums_->merge(of_call, call.site());
    sums_.emplace(std::move(of_call));
    location_ = call.location();
  }

  void reset() {
    const std::scoped_lock lock(mutex_);
    if (sums_) sums_->reset();
  }

  /// Empty until a call has added to the statistics.
  [[nodiscard]] std::string location() const {
    const std::scoped_lock lock(mutex_);
    return location_;
  }

  template <class Exec>
  [[nodiscard]] Stats snapshot(Exec& exec, ls::call_site site) const {
    Stats copy(exec, site);
    const std::scoped_lock lock(mutex_);
    if (sums_) copy.merge(*sums_, site);
    return copy;
  }

 private:
  mutable std::mutex mutex_;
  std::optional<Stats> sums_;
  std::string location_;
};

using any_stats =
    std::variant<shared_stats<ls::policy_stats>*, shared_stats<ls::value_stats>*,
                 shared_stats<ls::loss_stats>*, shared_stats<ls::reward_stats>*,
                 shared_stats<ls::preference_stats>*, shared_stats<ls::importance_stats>*>;
using any_summary =
    std::variant<ls::policy_summary, ls::value_summary, ls::loss_summary, ls::reward_summary,
                 ls::preference_summary, ls::importance_summary>;

// These are defined by cuda.cu, or in a build without CUDA by no_cuda.cpp.
bool built_with_cuda() noexcept;
/// `stream` is a `cudaStream_t` of that device.
stream_executor open_stream(const context& call, int device, std::uintptr_t stream,
                            const std::string& location);
std::shared_ptr<ls::detail::update_kernels> update_kernels_on(const stream_executor& stream);
/// The `cudaError_t` of `cause`, if it is a `cuda_error`.
std::optional<int> cuda_status_of(const ls::error& cause) noexcept;

}  // namespace binding
