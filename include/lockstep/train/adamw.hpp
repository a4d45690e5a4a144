// AdamW on this rank's shard of the reduced gradients, with clipping and f32 master weights.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string_view>

#include "lockstep/exec/cpu_executor.hpp"
#include "lockstep/train/detail/adamw/types.hpp"
#include "lockstep/train/gradient_reducer.hpp"
#include "lockstep/train/named_tensor.hpp"

namespace lockstep {

/// The defaults are PyTorch's. Ranks whose options differ get `collective_mismatch` at the step.
struct adamw_options {
  real beta1 = 0.9;          ///< Both betas are at least 0, and below 1.
  real beta2 = 0.999;        ///< The decay of the second moment.
  real eps = 1e-8;           ///< Above 0.
  real weight_decay = 0.01;  ///< Decoupled from the gradient, as in PyTorch.
  /// If given, it replaces `weight_decay`. The constructor calls it with each trainable weight.
  /// The names of a tie must get the same answer.
  std::function<double(const named_tensor& weight)> weight_decay_of = {};
  /// Gradients whose norm is larger are scaled to this one. By default none are.
  std::optional<real> max_norm = {};
};

struct adamw_step_args {
  real learning_rate;  ///< This step's. A schedule is the caller's.
  /// What the loss was multiplied by, as for f16. The gradients are divided by it before all else.
  real loss_scale = 1;
  std::string_view label = {};  ///< If given, it is compared in place of the file and line.
};

/// The same on every rank.
struct adamw_summary {
  std::int64_t steps = 0;  ///< Those that were not skipped.
  std::int64_t skipped_steps = 0;
  double norm = 0;  ///< Of the last step's gradients, before clipping. It is 0 before any step.
  bool last_was_skipped = false;
};

/// AdamW, with each rank keeping the state of its own shard. The weights get the same bits from the
/// same reduced gradients, whatever the ranks, the threads, the SIMD level or the executor.
///
/// f32 weights are their own masters. A 16-bit weight has an f32 master, which counts only while it
/// rounds to that weight. So weights may be loaded or changed between any two steps.
class adamw {
 public:
  /// Allocates the state, and does not communicate. `exec` is the reducer's, and must outlive
  /// the optimizer where it is. Once the reducer is destroyed or assigned to, `step` is refused.
  template <executor Exec>
  adamw(Exec& exec, gradient_reducer& reducer, const adamw_options& options = {},
        call_site site = call_site::here())
      : internals_(detail::make_adamw(exec, reducer, options, site)) {}

  /// Clips the gradients, updates this rank's weights and gathers the others'. It is a collective,
  /// to be called once after each `end_step` of the reducer. It allocates nothing, and alone or
  /// over NCCL it does not wait for a device.
  ///
  /// All ranks skip the update if the norm is not finite, if its square after clipping is past
  /// float's range, or if any rank's device has noted a fault that has not been thrown yet.
  void step(const adamw_step_args& args, call_site site = call_site::here()) {
    internals_->step(args, site);
  }

  /// It does not communicate. It waits for a device, and throws the fault that a kernel noted.
  [[nodiscard]] adamw_summary summary(call_site site = call_site::here()) const {
    return internals_->summary(site);
  }

  /// What a checkpoint saves and loads: this rank's f32 parts of "exp_avg/NAME", "exp_avg_sq/NAME"
  /// and, for 16-bit weights, "master/NAME"; and the whole i64 tensors "step" and "skipped_steps".
  /// A tie has its first name. The views last as long as the optimizer.
  [[nodiscard]] const named_tensors& state() const noexcept { return internals_->state(); }

  /// This rank's parts of the trainable weights in f32, under all of the weights' own names, and
  /// read-only. A part may be empty. After a change to the weights, lockstep's calls bring the list
  /// up to date on the optimizer's executor; call this again before you read it yourself.
  [[nodiscard]] const named_tensors& masters(call_site site = call_site::here()) {
    return internals_->masters(site);
  }

 private:
  std::unique_ptr<detail::adamw_interface> internals_;
};

}  // namespace lockstep

#if !defined(LOCKSTEP_SEPARATE_COMPILATION)
#include "lockstep/train/detail/adamw/impl.hpp"
#endif
