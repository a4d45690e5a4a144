// What exec/cuda_executor.cuh needs to know of its engine, which is no kernel and no layout.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <memory>

#include "lockstep/core/call_site.hpp"
#include "lockstep/core/detail/access.hpp"
#include "lockstep/core/scalar.hpp"

namespace lockstep::detail {

class cuda_engine;

/// Owns a `cuda_engine`, and carries out the executor's members. They are virtual so that a file
/// which makes no executor compiles none of them.
class cuda_engine_owner {
 public:
  virtual ~cuda_engine_owner() = default;

  [[nodiscard]] virtual cuda_engine& engine() noexcept = 0;
  [[nodiscard]] virtual int device() const noexcept = 0;
  [[nodiscard]] virtual std::int64_t workspace_bytes() const noexcept = 0;
  virtual void reserve(integer bytes, call_site site) = 0;
  virtual void synchronize(call_site site) const = 0;
};

LOCKSTEP_LAZY
std::unique_ptr<cuda_engine_owner> make_cuda_engine(cudaStream_t stream, bool is_synchronous,
                                                    call_site site);

}  // namespace lockstep::detail
