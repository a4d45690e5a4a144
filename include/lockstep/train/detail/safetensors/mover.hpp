// What files need of an executor. The rest of their code is compiled once, for the host alone.
#pragma once

#include <cstddef>
#include <cstdint>

#include "lockstep/core/detail/function_ref.hpp"
#include "lockstep/exec/cpu_executor.hpp"
#include "lockstep/reduce/detail/byte_collectives.hpp"

namespace lockstep::detail {

/// Moves bytes between host memory and an executor's tensors, or other ranks.
class tensor_mover {
 public:
  using collective = function_ref<void(data_plane& plane, device_context where, std::byte* data)>;

  virtual ~tensor_mover() = default;

  /// Copies between a view and its elements in row-major order at `flat`, in host memory.
  virtual void move(const any_view& values, direction way, std::byte* flat) = 0;

  /// Runs `body` on the best plane, with `host` or a device's copy of it. `body` reads the first
  /// `sent` bytes, and leaves the first `received`. There are several ranks.
  virtual void exchange(const collective_call& coll, std::byte* host, std::int64_t sent,
                        std::int64_t received, collective body) = 0;

  call_info call;
  memory_space space;
  memory_probe probe;
  simd_level level;  ///< For work on the host.

 protected:
  tensor_mover(const call_info& given, memory_space where, memory_probe check, simd_level best)
      : call(given), space(where), probe(check), level(best) {}
};

inline namespace LOCKSTEP_BUILD {

template <class Engine>
class engine_mover final : public tensor_mover {
 public:
  engine_mover(const call_info& given, Engine& engine)
      : tensor_mover(given, device_context_of(engine).space, engine.probe(),
                     level_of(given, engine)),
        engine_(engine) {}

  void move(const any_view& values, direction way, std::byte* flat) override {
    if constexpr (on_cpu<Engine>) {
      move_flat(call, engine_, values, way, flat);
    } else {
      const contiguous_operand<Engine> dense(call, engine_, values);
      if (way == direction::to_flat) {
        dense.read();
        copy(flat, dense.data(), values.size_bytes());
      } else {
        copy(dense.data(), flat, values.size_bytes());
        dense.write_back();
        engine_.conclude(call);
      }
    }
  }

  void exchange(const collective_call& coll, std::byte* host, std::int64_t sent,
                std::int64_t received, collective body) override {
    if constexpr (!on_cpu<Engine>) {
      // Between machines the host's plane is the control link, which is not made for bulk.
      if (coll.has_device_plane()) {
        workspace_scope scope(call, engine_.workspace);
        std::byte* const staged = scope.take(greater(sent, received));
        copy(staged, host, sent);
        body(*coll.plane_for(space), device_context_of(engine_), staged);
        return copy(host, staged, received);
      }
    }
    body(*coll.plane_for(memory_space::host), {}, host);
  }

 private:
  static simd_level level_of(const call_info& given, const Engine& engine) {
    if constexpr (on_cpu<Engine>) {
      return engine.level();
    } else {
      return cpu_executor(cpu_options{.threads = 1}, given.site).simd();
    }
  }

  void copy(std::byte* to, const std::byte* from, std::int64_t bytes) const {
    if (bytes > 0) engine_.stream.copy_and_wait(call, to, from, to_size(bytes));
  }

  Engine& engine_;
};

}  // namespace LOCKSTEP_BUILD
}  // namespace lockstep::detail
