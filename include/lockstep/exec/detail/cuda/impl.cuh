// The definitions behind exec/cuda_executor.cuh.
#pragma once

#include <cstdint>
#include <memory>

#include "lockstep/core/detail/scalar_checks.hpp"
#include "lockstep/exec/detail/cuda/engine.cuh"
#include "lockstep/exec/detail/cuda/types.cuh"

namespace lockstep::detail {

template <on_cuda Engine>
class owned_cuda_engine final : public cuda_engine_owner {
 public:
  owned_cuda_engine(const call_info& call, cudaStream_t stream, bool is_synchronous)
      : engine_(call, stream, is_synchronous) {}

  [[nodiscard]] cuda_engine& engine() noexcept override { return engine_; }
  [[nodiscard]] int device() const noexcept override { return engine_.stream.device(); }
  [[nodiscard]] std::int64_t workspace_bytes() const noexcept override {
    return engine_.workspace.peak_bytes();
  }
  void reserve(integer bytes, call_site site) override {
    const call_info call{"reserve", site};
    workspace_scope scope(call, engine_.workspace);
    static_cast<void>(scope.take(require_at_least(call, "bytes", bytes, 0)));
  }
  void synchronize(call_site site) const override {
    engine_.faults.throw_first({"synchronize", site});
  }

 private:
  Engine engine_;
};

LOCKSTEP_LAZY_DEFINITION
std::unique_ptr<cuda_engine_owner> make_cuda_engine(cudaStream_t stream, bool is_synchronous,
                                                    call_site site) {
  return std::make_unique<owned_cuda_engine<cuda_engine>>(call_info{"cuda_executor", site}, stream,
                                                          is_synchronous);
}

}  // namespace lockstep::detail
