// Sums a step's gradients over its micro-batches and ranks, during the backward passes.
#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "lockstep/comm/communicator.hpp"
#include "lockstep/exec/cpu_executor.hpp"
#include "lockstep/train/detail/gradient_reducer/types.hpp"
#include "lockstep/train/flat_parameters.hpp"

namespace lockstep {

/// The order in which a `gradient_reducer` adds.
enum class gradient_sum : std::uint8_t {
  /// The micro-batches are added in f32, in their order, so the bits do not depend on the number of
  /// ranks. Every micro-batch's gradient is sent.
  ordered,
  /// Each rank adds up its own micro-batches, and then the ranks are added. It sends one gradient a
  /// step, and the bits depend on the number of ranks.
  by_rank,
};

struct gradient_reducer_options {
  gradient_sum sum = gradient_sum::ordered;  ///< The order in which gradients are added.
  /// Such as "critic". It is copied, and steps match only if their reducers' names are equal.
  std::string_view name = {};
};

/// The elements of one trainable tensor that this rank is to update.
struct parameter_shard {
  named_tensor weights;  ///< A range of the tensor's elements. A tie has its first name.
  any_view gradient;     ///< Their sum over the step, in f32.
};

/// The numbers of this rank's micro-batches, ascending. It has `begin`, `end` and `size`.
using micro_batch_range = detail::strided_range;

struct gather_weights_args {
  std::string_view label = {};  ///< If given, it is compared in place of the file and line.
};

/// Sums the gradients of `flat_parameters`, and leaves each rank its shard of the sum. It never
/// divides, so scale each micro-batch's loss by the whole step's count of tokens.
///
/// From `begin_step` to `end_step` the communicator is in one collective, and refuses all others.
/// Any error fails the job, and every later call of the reducer throws it again. On a device the
/// calls only queue work, and the executor's later work sees their results.
class gradient_reducer {
 public:
  /// Allocates the shard and zeroes the gradients. It does not communicate. `exec` and `comm` must
  /// outlive the reducer, and stay where they are.
  template <executor Exec>
  gradient_reducer(Exec& exec, communicator& comm, const flat_parameters& parameters,
                   const gradient_reducer_options& options = {}, call_site site = call_site::here())
      : internals_(detail::make_reducer(exec, comm, parameters, options, site)) {}

  /// Starts a step of so many micro-batches over all ranks, and returns this rank's: each `i` with
  /// `i % comm.size() == comm.rank()`. It waits for the other ranks' hosts, which must give the
  /// same number, and have the same parameters and options. They may call it from any line.
  /// On several ranks, the first call waits for a device, and throws `replica_mismatch` unless the
  /// trainable weights have the same bits on all.
  micro_batch_range begin_step(integer micro_batches, call_site site = call_site::here()) {
    return internals_->begin_step(micro_batches, site);
  }

  /// Says that this micro-batch will add no more to a gradient, so that its buckets can be sent.
  /// Call it in any order, at most once for a tensor or tie, and from one thread at a time. On a
  /// device, the last write must be on the executor's stream by now. Writing it later is an error.
  void ready(std::string_view name, call_site site = call_site::here()) {
    internals_->ready(name, site);
  }

  /// The same, by the tensor's place in `parameters.weights()`.
  template <std::integral Index>
  void ready(Index index, call_site site = call_site::here()) {
    internals_->ready(std::int64_t{integer(index)}, site);
  }

  /// Ends a backward pass, which has added to the gradients. Those not marked count as ready. The
  /// ordered sum waits until all have been sent, and leaves them zero. `by_rank` does so only for
  /// this rank's last micro-batch.
  void end_micro_batch(call_site site = call_site::here()) { internals_->end_micro_batch(site); }

  /// Receives what is left of the other ranks' gradients. Then the shard holds the step's sum,
  /// until the next `begin_step`. Every rank calls it, also one that had no micro-batch.
  void end_step(call_site site = call_site::here()) { internals_->end_step(site); }

  /// This rank's part of the sum: contiguous f32 values, with zeros between the tensors.
  [[nodiscard]] const any_view& gradient_shard() const noexcept { return internals_->sum; }

  /// The same by tensor, for an optimizer of your own. The views last as long as the reducer.
  /// From this call on, `begin_step` is refused unless `gather_weights` has followed the last step.
  [[nodiscard]] const std::vector<parameter_shard>& shards() const noexcept {
    return internals_->shards();
  }

  /// Copies each rank's shard of the weights to all the others. It is a collective of its own.
  void gather_weights(const gather_weights_args& args = {}, call_site site = call_site::here()) {
    internals_->gather_weights(args, site);
  }

 private:
  friend struct detail::access;

  std::unique_ptr<detail::reducer_state> internals_;
};

}  // namespace lockstep

#if !defined(LOCKSTEP_SEPARATE_COMPILATION)
#include "lockstep/train/detail/gradient_reducer/impl.hpp"
#endif
