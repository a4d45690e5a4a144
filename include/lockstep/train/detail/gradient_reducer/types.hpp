// What a `gradient_reducer` holds, and what an optimizer reads of it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "lockstep/comm/communicator.hpp"
#include "lockstep/train/flat_parameters.hpp"

namespace lockstep {

struct gather_weights_args;
struct gradient_reducer_options;
struct parameter_shard;

namespace detail {

struct shard_layout;

/// `count` numbers from `first` on, `step` apart. <ranges> is slow to compile.
struct strided_range {
  struct iterator {
    using value_type = std::int64_t;
    using difference_type = std::ptrdiff_t;

    std::int64_t operator*() const noexcept { return index; }
    iterator& operator++() noexcept { return index += step, *this; }
    iterator operator++(int) noexcept { return {std::exchange(index, index + step), step}; }
    bool operator==(const iterator&) const = default;

    std::int64_t index = 0;
    std::int64_t step = 1;
  };

  [[nodiscard]] iterator begin() const noexcept { return {first, step}; }
  [[nodiscard]] iterator end() const noexcept { return {first + count * step, step}; }
  [[nodiscard]] std::int64_t size() const noexcept { return count; }

  std::int64_t first = 0;
  std::int64_t step = 1;
  std::int64_t count = 0;
};

enum class step_phase : std::uint8_t {
  idle,     ///< Before the first step, or after `gather_weights`.
  in_step,  ///< A step has begun and not ended. One that has failed stays so.
  reduced,  ///< The shard holds a step's sum, and the weights have not been gathered since.
};

/// It is abstract, so that one class serves both executors. `gradient_reducer` documents the calls.
class reducer_state {
 public:
  reducer_state(const reducer_state&) = delete;
  reducer_state& operator=(const reducer_state&) = delete;
  virtual ~reducer_state() = default;

  virtual strided_range begin_step(std::int64_t micro_batches, call_site site) = 0;
  virtual void ready(std::string_view name, call_site site) = 0;
  virtual void ready(std::int64_t index, call_site site) = 0;
  virtual void end_micro_batch(call_site site) = 0;
  virtual void end_step(call_site site) = 0;
  virtual void gather_weights(const gather_weights_args& args, call_site site) = 0;
  [[nodiscard]] virtual const std::vector<parameter_shard>& shards() const noexcept = 0;
  [[nodiscard]] virtual const shard_layout& layout() const noexcept = 0;

  const void* executor;  ///< Its address.
  communicator* comm;
  flat_parameters parameters;
  any_view sum;  ///< The shard: whole blocks, in the order of `layout()`.
  step_phase phase = step_phase::idle;
  /// An optimizer's `weak_ptr` to it expires with the reducer.
  const std::shared_ptr<reducer_state*> self = std::make_shared<reducer_state*>(this);

 protected:
  reducer_state(const void* exec, communicator& group, const flat_parameters& flat) noexcept
      : executor(exec), comm(&group), parameters(flat) {}
};

inline namespace LOCKSTEP_ABI {

template <class Exec>
std::unique_ptr<reducer_state> make_reducer(Exec& exec, communicator& comm,
                                            const flat_parameters& parameters,
                                            const gradient_reducer_options& options,
                                            call_site site);

}  // namespace LOCKSTEP_ABI
}  // namespace detail
}  // namespace lockstep
