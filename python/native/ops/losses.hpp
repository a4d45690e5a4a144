// The losses, and the KL estimates that are terms of them.
#pragma once

#include <lockstep/rl/aggregate_loss.hpp>
#include <lockstep/rl/policy_loss.hpp>
#include <lockstep/rl/preference_loss.hpp>
#include <lockstep/rl/value_loss.hpp>
#include <lockstep/rl/write_loss.hpp>

#include "../keywords.hpp"

namespace binding {

/// A `stats_call` that also writes this call's loss to the argument `loss`.
template <class Exec, class Stats>
class loss_call : public stats_call<Exec, Stats> {
 public:
  explicit loss_call(keywords& in) : loss_call(in, in.view("loss")) {}

  void finish_with_loss() {
    ls::write_loss(this->exec, this->stats, {.out = loss_}, this->site);
    this->finish();
  }

 private:
  loss_call(keywords& in, const ls::any_view& loss) : stats_call<Exec, Stats>(in), loss_(loss) {}

  ls::any_view loss_;
};

template <class Space>
ls::policy_loss_args<Space> read_policy_loss(keywords& in) {
  const ls::policy_loss_args<Space> args{FIELD(logprobs),
                                         FIELD(old_logprobs),
                                         FIELD(advantages),
                                         FIELD(mask),
                                         FIELD(normalizer),
                                         FIELD(grad),
                                         FIELD(clip_low),
                                         FIELD(clip_high),
                                         FIELD(dual_clip),
                                         FIELD(log_ratio_clamp),
                                         FIELD(ratio),
                                         FIELD(weights),
                                         FIELD(aggregation),
                                         FIELD(grad_scale),
                                         FIELD(objective),
                                         FIELD(sapo_positive),
                                         FIELD(sapo_negative),
                                         FIELD(ref_logprobs),
                                         FIELD(kl_weight),
                                         FIELD(estimator),
                                         FIELD(kl_log_ratio_clamp),
                                         FIELD(kl_clamp),
                                         FIELD(kl_times_ratio),
                                         FIELD(entropy),
                                         FIELD(entropy_weight),
                                         FIELD(grad_entropy),
                                         FIELD(context),
                                         NOT_PACKED(rollout_tokens)};
  const ls::preset* const preset = in.preset();
  return preset == nullptr ? args : preset->policy_loss(args);
}

template <class Exec, class Space = typename Exec::space>
void add_losses(op_table& ops) {
  ops.add("policy_loss", [](keywords& in) {
    ls::policy_loss_args<Space> args = read_policy_loss<Space>(in);
    loss_call<Exec, ls::policy_stats> call(in);
    args.stats = call.stats;
    ls::policy_loss(call.exec, args, call.site);
    call.finish_with_loss();
  });

  ops.add("value_loss", [](keywords& in) {
    ls::value_loss_args<Space> args{FIELD(values),  FIELD(old_values),         FIELD(returns),
                                    FIELD(mask),    FIELD(normalizer),         FIELD(grad),
                                    FIELD(clip),    FIELD(aggregation),        FIELD(grad_scale),
                                    FIELD(context), NOT_PACKED(rollout_tokens)};
    loss_call<Exec, ls::value_stats> call(in);
    args.stats = call.stats;
    ls::value_loss(call.exec, args, call.site);
    call.finish_with_loss();
  });

  ops.add("aggregate_loss", [](keywords& in) {
    ls::aggregate_loss_args<Space> args{
        FIELD(losses),      FIELD(mask),       FIELD(normalizer), FIELD(grad),
        FIELD(aggregation), FIELD(grad_scale), FIELD(context),    NOT_PACKED(rollout_tokens)};
    loss_call<Exec, ls::loss_stats> call(in);
    args.stats = call.stats;
    ls::aggregate_loss(call.exec, args, call.site);
    call.finish_with_loss();
  });

  ops.add("dpo_loss", [](keywords& in) {
    ls::dpo_loss_args<Space> args{
        FIELD(chosen), FIELD(rejected),   FIELD(ref_chosen),      FIELD(ref_rejected),
        FIELD(mask),   FIELD(normalizer), FIELD(grad_chosen),     FIELD(grad_rejected),
        FIELD(beta),   FIELD(objective),  FIELD(label_smoothing), FIELD(grad_scale)};
    loss_call<Exec, ls::preference_stats> call(in);
    args.stats = call.stats;
    ls::dpo_loss(call.exec, args, call.site);
    call.finish_with_loss();
  });

  ops.add("pairwise_loss", [](keywords& in) {
    ls::pairwise_loss_args<Space> args{
        FIELD(chosen),      FIELD(rejected),    FIELD(margins),       FIELD(mask),
        FIELD(normalizer),  FIELD(grad_chosen), FIELD(grad_rejected), FIELD(centering),
        FIELD(aggregation), FIELD(grad_scale),  FIELD(context),       NOT_PACKED(rollout_tokens)};
    loss_call<Exec, ls::preference_stats> call(in);
    args.stats = call.stats;
    ls::pairwise_loss(call.exec, args, call.site);
    call.finish_with_loss();
  });

  ops.add("token_kl", [](keywords& in) {
    ls::token_kl_args<Space> args{
        FIELD(logprobs),  FIELD(ref_logprobs),    FIELD(mask),    FIELD(kl), FIELD(grad),
        FIELD(estimator), FIELD(log_ratio_clamp), FIELD(kl_clamp)};
    if (const ls::preset* preset = in.preset()) args = preset->token_kl(args);
    const local_call<Exec> call(in);
    ls::token_kl(call.exec, args, call.site);
  });
}

}  // namespace binding
