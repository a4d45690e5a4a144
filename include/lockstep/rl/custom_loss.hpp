// A user's own per-token loss, with the masking, normalisation and executors of the built-in ones.
// A call compiles a kernel, so under LOCKSTEP_SEPARATE_COMPILATION its file must include this
// header by name. There lockstep.hpp and rl.hpp only declare the call, to stay cheap.
#if !defined(LOCKSTEP_RL_CUSTOM_LOSS_HPP)  // The includes after this guard run at every inclusion.
#define LOCKSTEP_RL_CUSTOM_LOSS_HPP

#include "lockstep/rl/aggregation.hpp"

namespace lockstep {

template <class Space = host>
struct custom_loss_args {
  token_input<Space> input;  ///< The functor's first argument, and what `grad` is for.
  /// Its other arguments, in order. Each has a value for each token, or one for each row.
  optional_operand<token_or_row_input<Space>> others[5] = {};
  mask_input<Space> mask;
  lockstep::normalizer normalizer;  ///< From `count_tokens`, or a number to divide by.
  optional_operand<token_output<Space>> grad = {};  ///< With respect to `input`.
  stats_output<loss_stats> stats = {};
  lockstep::aggregation aggregation = lockstep::aggregation::token_mean;
  real grad_scale = 1;                        ///< Multiplies `grad`, and not the loss.
  std::optional<context_shard> context = {};  ///< Give it if the rows are cut across ranks.
  /// From `count_rollouts`. In `seq_mean_token_mean` it replaces each row's own live tokens.
  optional_operand<row_index_input<Space>> rollout_tokens = {};
};

inline namespace LOCKSTEP_BUILD {

/// The loss `loss(input, others...)` of each live token, for one micro-batch, and its gradient.
///
///   input, mask (batch, seq), others (batch, seq) or (batch) -> grad (batch, seq)
///
/// `loss` is a trivially copyable object whose `LOCKSTEP_PORTABLE` call is a template over the type
/// of its one to six numbers; see docs/guide/custom-loss.md. This adds its share of the step's loss
/// to `stats`, where a token whose loss or derivative is not finite counts as non-finite too. It
/// communicates only in a `context`. `grad` may be an input.
template <executor Exec, class Loss>
void custom_loss(Exec& exec, const Loss& loss, const custom_loss_args<typename Exec::space>& args,
                 call_site site = call_site::here());

}  // namespace LOCKSTEP_BUILD
}  // namespace lockstep

#include "lockstep/rl/detail/custom_loss/wrappers.hpp"

#endif

#if !defined(LOCKSTEP_SEPARATE_COMPILATION)
#include "lockstep/rl/detail/custom_loss/impl.hpp"
#elif !defined(LOCKSTEP_ONLY_DECLARE_CUSTOM_LOSS)
#include "lockstep/rl/detail/custom_loss/launch.hpp"
#if defined(__CUDACC__)
#include "lockstep/rl/detail/aggregation/cuda.cuh"
#endif
#endif
