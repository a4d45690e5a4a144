// What Python holds and the calls take. It needs neither nanobind nor nvcc.
#pragma once

#include <cstdint>
#include <lockstep/comm/communicator.hpp>
#include <lockstep/exec/cpu_executor.hpp>
#include <lockstep/tensor/field.hpp>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>

namespace lockstep {
class cuda_executor;
}

namespace binding {

namespace ls = lockstep;

struct local_math;

/// The executor of one CUDA stream. Python lets one call use it at a time.
struct stream_executor {
  std::shared_ptr<ls::cuda_executor> exec;
  const local_math* math;
  std::string place;  ///< Names the device and the stream.
};

/// The executors that one call has to itself, and the Python line that made the call.
struct context {
  ls::cpu_executor& exec;
  std::string file;
  int line;
  std::optional<stream_executor> stream = {};  ///< Given if the call's tensors are on a GPU.

  [[nodiscard]] ls::call_site site() const noexcept { return {file.c_str(), line}; }
  [[nodiscard]] std::string place() const { return stream ? stream->place : "cpu"; }

  template <class Exec>
  [[nodiscard]] Exec& executor() const noexcept {
    if constexpr (std::is_same_v<Exec, ls::cpu_executor>) {
      return exec;
    } else {
      return *stream->exec;
    }
  }
};

/// A borrowed tensor, padded or packed, or one that was left out.
struct operand : ls::any_rows {
  std::shared_ptr<const void> owner;
};

/// A communicator, and the scopes that Python's `with` blocks hold open.
struct group {
  ls::communicator comm{ls::communicator::world_of_one{}};
  std::string scope;

  [[nodiscard]] ls::scope_guard open_scope() { return comm.scope(scope); }
};

// These are defined by cuda.cu, or in a build without CUDA by no_cuda.cpp.
bool built_with_cuda() noexcept;
/// `stream` is a `cudaStream_t` of that device.
stream_executor open_stream(const context& call, int device, std::uintptr_t stream,
                            const std::string& place);
/// The runtime's status, if it is a `cuda_error`.
std::optional<int> cuda_status_of(const ls::error& cause) noexcept;

}  // namespace binding
