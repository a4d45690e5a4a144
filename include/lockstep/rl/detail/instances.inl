// What implementation.hpp and implementation.cuh compile of rl/. See detail/instances.inl.

#include "lockstep/rl/detail/aggregate_loss/impl.hpp"
#include "lockstep/rl/detail/count_tokens/impl.hpp"
#include "lockstep/rl/detail/custom_loss/impl.hpp"
#include "lockstep/rl/detail/full_divergence/impl.hpp"
#include "lockstep/rl/detail/full_kl/impl.hpp"
#include "lockstep/rl/detail/gae/impl.hpp"
#include "lockstep/rl/detail/group_advantages/impl.hpp"
#include "lockstep/rl/detail/importance_weights/impl.hpp"
#include "lockstep/rl/detail/kl/impl.hpp"
#include "lockstep/rl/detail/kl_controller/impl.hpp"
#include "lockstep/rl/detail/kl_rewards/impl.hpp"
#include "lockstep/rl/detail/linear_divergence/impl.hpp"
#include "lockstep/rl/detail/linear_logprobs/impl.hpp"
#include "lockstep/rl/detail/linear_loss/impl.hpp"
#include "lockstep/rl/detail/logits_loss/impl.hpp"
#include "lockstep/rl/detail/logprobs/impl.hpp"
#include "lockstep/rl/detail/logprobs_at/impl.hpp"
#include "lockstep/rl/detail/policy_loss/impl.hpp"
#include "lockstep/rl/detail/preference_loss/impl.hpp"
#include "lockstep/rl/detail/response_mask/impl.hpp"
#include "lockstep/rl/detail/rollouts/impl.hpp"
#include "lockstep/rl/detail/row_values/impl.hpp"
#include "lockstep/rl/detail/running_moments/impl.hpp"
#include "lockstep/rl/detail/sample_tokens/impl.hpp"
#include "lockstep/rl/detail/saved_state/impl.hpp"
#include "lockstep/rl/detail/shape_scores/impl.hpp"
#include "lockstep/rl/detail/sharded_logprobs/impl.hpp"
#include "lockstep/rl/detail/soft_cap/impl.hpp"
#include "lockstep/rl/detail/stats/impl.hpp"
#include "lockstep/rl/detail/token_filters/impl.hpp"
#include "lockstep/rl/detail/top_k_divergence/impl.hpp"
#include "lockstep/rl/detail/value_loss/impl.hpp"
#include "lockstep/rl/detail/whiten/impl.hpp"
#include "lockstep/rl/detail/write_loss/impl.hpp"

#define LOCKSTEP_INSTANTIATE_FOR_REALS(function)                    \
  LOCKSTEP_INSTANTIATE(detail::function<float, LOCKSTEP_EXECUTOR>); \
  LOCKSTEP_INSTANTIATE(detail::function<bf16, LOCKSTEP_EXECUTOR>);  \
  LOCKSTEP_INSTANTIATE(detail::function<f16, LOCKSTEP_EXECUTOR>)

#define LOCKSTEP_INSTANTIATE_STATS(accumulator)                                          \
  template basic_stats<detail::accumulator>::basic_stats(LOCKSTEP_EXECUTOR&, call_site); \
  LOCKSTEP_INSTANTIATE(reduce_stats<LOCKSTEP_EXECUTOR, detail::accumulator>)

#define LOCKSTEP_INSTANTIATE_LOSS_STATS(accumulator) \
  LOCKSTEP_INSTANTIATE_STATS(accumulator);           \
  LOCKSTEP_INSTANTIATE(write_loss<LOCKSTEP_EXECUTOR, detail::accumulator>)

namespace lockstep {

// Along the vocabulary.
LOCKSTEP_INSTANTIATE_FOR_REALS(token_logprobs_as);
LOCKSTEP_INSTANTIATE_FOR_REALS(token_logprobs_grad_as);
LOCKSTEP_INSTANTIATE_FOR_REALS(sharded_logprobs_as);
LOCKSTEP_INSTANTIATE_FOR_REALS(sharded_logprobs_grad_as);
LOCKSTEP_INSTANTIATE_FOR_REALS(linear_logprobs_as);
LOCKSTEP_INSTANTIATE_FOR_REALS(linear_logprobs_grad_as);
LOCKSTEP_INSTANTIATE_FOR_REALS(logits_loss_as);
LOCKSTEP_INSTANTIATE_FOR_REALS(linear_loss_as);
LOCKSTEP_INSTANTIATE(logprobs_at<LOCKSTEP_EXECUTOR>);
LOCKSTEP_INSTANTIATE(logprobs_at_grad<LOCKSTEP_EXECUTOR>);
LOCKSTEP_INSTANTIATE(linear_logprobs_at<LOCKSTEP_EXECUTOR>);
LOCKSTEP_INSTANTIATE(linear_logprobs_at_grad<LOCKSTEP_EXECUTOR>);
LOCKSTEP_INSTANTIATE(full_kl<LOCKSTEP_EXECUTOR>);
LOCKSTEP_INSTANTIATE(sample_tokens<LOCKSTEP_EXECUTOR>);
LOCKSTEP_INSTANTIATE(soft_cap<LOCKSTEP_EXECUTOR>);
LOCKSTEP_INSTANTIATE(soft_cap_grad<LOCKSTEP_EXECUTOR>);

// Distillation.
LOCKSTEP_INSTANTIATE(full_divergence<LOCKSTEP_EXECUTOR>);
LOCKSTEP_INSTANTIATE(linear_divergence<LOCKSTEP_EXECUTOR>);
LOCKSTEP_INSTANTIATE(top_k_divergence<LOCKSTEP_EXECUTOR>);

// Rewards, advantages and weights.
LOCKSTEP_INSTANTIATE(response_mask<LOCKSTEP_EXECUTOR>);
LOCKSTEP_INSTANTIATE(shape_scores<LOCKSTEP_EXECUTOR>);
LOCKSTEP_INSTANTIATE(kl_rewards<LOCKSTEP_EXECUTOR>);
LOCKSTEP_INSTANTIATE(token_kl<LOCKSTEP_EXECUTOR>);
LOCKSTEP_INSTANTIATE(gae<LOCKSTEP_EXECUTOR>);
LOCKSTEP_INSTANTIATE(discounted_returns<LOCKSTEP_EXECUTOR>);
LOCKSTEP_INSTANTIATE(group_advantages<LOCKSTEP_EXECUTOR>);
LOCKSTEP_INSTANTIATE(whiten<LOCKSTEP_EXECUTOR>);
LOCKSTEP_INSTANTIATE(sum_tokens<LOCKSTEP_EXECUTOR>);
LOCKSTEP_INSTANTIATE(spread_to_tokens<LOCKSTEP_EXECUTOR>);
LOCKSTEP_INSTANTIATE(importance_weights<LOCKSTEP_EXECUTOR>);
LOCKSTEP_INSTANTIATE(normalize_weights<LOCKSTEP_EXECUTOR>);
LOCKSTEP_INSTANTIATE(drop_stale_rows<LOCKSTEP_EXECUTOR>);
LOCKSTEP_INSTANTIATE(keep_above_quantile<LOCKSTEP_EXECUTOR>);
LOCKSTEP_INSTANTIATE_STATS(reward_accumulator);
LOCKSTEP_INSTANTIATE_STATS(importance_accumulator);

// Losses.
LOCKSTEP_INSTANTIATE(count_tokens<LOCKSTEP_EXECUTOR>);
LOCKSTEP_INSTANTIATE(count_rollouts<LOCKSTEP_EXECUTOR>);
LOCKSTEP_INSTANTIATE(aggregate_loss<LOCKSTEP_EXECUTOR>);
LOCKSTEP_INSTANTIATE(policy_loss<LOCKSTEP_EXECUTOR>);
LOCKSTEP_INSTANTIATE(value_loss<LOCKSTEP_EXECUTOR>);
LOCKSTEP_INSTANTIATE(dpo_loss<LOCKSTEP_EXECUTOR>);
LOCKSTEP_INSTANTIATE(pairwise_loss<LOCKSTEP_EXECUTOR>);
LOCKSTEP_INSTANTIATE(detail::run_custom_loss<LOCKSTEP_EXECUTOR>);
LOCKSTEP_INSTANTIATE_LOSS_STATS(loss_accumulator);
LOCKSTEP_INSTANTIATE_LOSS_STATS(policy_accumulator);
LOCKSTEP_INSTANTIATE_LOSS_STATS(value_accumulator);
LOCKSTEP_INSTANTIATE_LOSS_STATS(preference_accumulator);

#if LOCKSTEP_HOST_INSTANCES
LOCKSTEP_INSTANTIATE(count_rows<void>);
LOCKSTEP_INSTANTIATE(detail::encode_state<void>);
LOCKSTEP_INSTANTIATE(detail::decode_state<void>);
LOCKSTEP_INSTANTIATE(detail::write_state_file<void>);
LOCKSTEP_INSTANTIATE(detail::read_state_file<void>);
LOCKSTEP_INSTANTIATE(detail::start_adaptive_kl<void>);
LOCKSTEP_INSTANTIATE(detail::start_fixed_kl<void>);
LOCKSTEP_INSTANTIATE(detail::update_adaptive_kl<void>);
LOCKSTEP_INSTANTIATE(detail::add_batch<void>);
LOCKSTEP_INSTANTIATE(detail::moments_of<void>);
LOCKSTEP_INSTANTIATE(detail::scale_of<void>);
#endif

}  // namespace lockstep

#undef LOCKSTEP_INSTANTIATE_FOR_REALS
#undef LOCKSTEP_INSTANTIATE_STATS
#undef LOCKSTEP_INSTANTIATE_LOSS_STATS
