// Rewards, advantages and losses.
#include <nanobind/stl/variant.h>

#include <lockstep/rl/aggregate_loss.hpp>
#include <lockstep/rl/gae.hpp>
#include <lockstep/rl/kl_rewards.hpp>
#include <lockstep/rl/policy_loss.hpp>
#include <lockstep/rl/value_loss.hpp>
#include <lockstep/rl/whiten.hpp>
#include <variant>
#include <vector>

#include "binding.hpp"

namespace binding {
namespace {

using limit = std::optional<double>;
using divisor = std::variant<const ls::token_count*, double>;

/// Runs `body` on statistics of its own, and returns their summary. They join the step's only once
/// the GIL is held again, so that threads may share those.
template <class Stats, class Body>
auto tallied(const context& call, Stats* of_step, const Body& body) {
  Stats of_call(call.exec);
  {
    const nb::gil_scoped_release released;
    body(of_call);
  }
  if (of_step != nullptr) of_step->merge(of_call);
  return ls::reduce_stats(call.exec, ls::local, of_call);
}

ls::normalizer divide_by(const divisor& given) {
  if (const double* number = std::get_if<double>(&given)) return *number;
  return *std::get<const ls::token_count*>(given);
}

double policy_loss(const context& call, const operand& logprobs, const operand& old_logprobs,
                   const operand& advantages, const operand& mask, const operand& weights,
                   const operand& grad, const divisor& normalizer, ls::policy_stats* stats,
                   double clip_low, double clip_high, limit dual_clip, limit log_ratio_clamp,
                   ls::ratio_level ratio, ls::aggregation aggregation) {
  const auto run = [&](ls::policy_stats& own) {
    ls::policy_loss(call.exec,
                    {.logprobs = logprobs,
                     .old_logprobs = old_logprobs,
                     .advantages = advantages,
                     .mask = mask,
                     .normalizer = divide_by(normalizer),
                     .grad = grad,
                     .stats = own,
                     .clip_low = clip_low,
                     .clip_high = clip_high,
                     .dual_clip = dual_clip,
                     .log_ratio_clamp = log_ratio_clamp,
                     .ratio = ratio,
                     .weights = weights,
                     .aggregation = aggregation},
                    call.site());
  };
  return tallied(call, stats, run).loss;
}

double value_loss(const context& call, const operand& values, const operand& old_values,
                  const operand& returns, const operand& mask, const operand& grad,
                  const divisor& normalizer, ls::value_stats* stats, limit clip,
                  ls::aggregation aggregation) {
  const auto run = [&](ls::value_stats& own) {
    ls::value_loss(call.exec,
                   {.values = values,
                    .old_values = old_values,
                    .returns = returns,
                    .mask = mask,
                    .normalizer = divide_by(normalizer),
                    .grad = grad,
                    .stats = own,
                    .clip = clip,
                    .aggregation = aggregation},
                   call.site());
  };
  return tallied(call, stats, run).loss;
}

double aggregate_loss(const context& call, const operand& losses, const operand& mask,
                      const operand& grad, const divisor& normalizer, ls::loss_stats* stats,
                      ls::aggregation aggregation) {
  const auto run = [&](ls::loss_stats& own) {
    ls::aggregate_loss(call.exec,
                       {.losses = losses,
                        .mask = mask,
                        .normalizer = divide_by(normalizer),
                        .grad = grad,
                        .stats = own,
                        .aggregation = aggregation},
                       call.site());
  };
  return tallied(call, stats, run).loss;
}

void kl_rewards(const context& call, const operand& logprobs, const operand& ref_logprobs,
                const operand& scores, const operand& token_scores, const operand& mask,
                const operand& rewards, ls::reward_stats* stats, double beta,
                ls::kl_estimator estimator, limit log_ratio_clamp, limit kl_clamp, limit score_clip,
                ls::score_placement placement) {
  tallied(call, stats, [&](ls::reward_stats& own) {
    ls::kl_rewards(call.exec,
                   {.logprobs = logprobs,
                    .ref_logprobs = ref_logprobs,
                    .scores = scores,
                    .token_scores = token_scores,
                    .mask = mask,
                    .rewards = rewards,
                    .stats = own,
                    .beta = beta,
                    .estimator = estimator,
                    .log_ratio_clamp = log_ratio_clamp,
                    .kl_clamp = kl_clamp,
                    .score_clip = score_clip,
                    .placement = placement},
                   call.site());
  });
}

void token_kl(const context& call, const operand& logprobs, const operand& ref_logprobs,
              const operand& mask, const operand& kl, const operand& grad,
              ls::kl_estimator estimator, limit log_ratio_clamp, limit kl_clamp) {
  ls::token_kl(call.exec,
               {.logprobs = logprobs,
                .ref_logprobs = ref_logprobs,
                .mask = mask,
                .kl = kl,
                .grad = grad,
                .estimator = estimator,
                .log_ratio_clamp = log_ratio_clamp,
                .kl_clamp = kl_clamp},
               call.site());
}

void gae(const context& call, const operand& rewards, const operand& values, const operand& mask,
         const operand& bootstrap, const operand& advantages, const operand& returns, double gamma,
         double lambda, ls::hole_rule holes) {
  ls::gae(call.exec,
          {.rewards = rewards,
           .values = values,
           .mask = mask,
           .advantages = advantages,
           .returns = returns,
           .gamma = gamma,
           .lambda = lambda,
           .holes = holes,
           .bootstrap = bootstrap},
          call.site());
}

void whiten(const context& call, group& ranks, const operand& values, const operand& mask,
            const operand& out, double eps, double variance_floor, bool unbiased, bool keep_mean,
            bool per_row, const std::string& label) {
  const auto scope = ranks.open_scope();
  ls::whiten(call.exec, ranks.comm,
             {.values = values,
              .mask = mask,
              .out = out,
              .eps = eps,
              .variance_floor = variance_floor,
              .unbiased = unbiased,
              .keep_mean = keep_mean,
              .per_row = per_row,
              .label = label},
             call.site());
}

ls::token_count count_tokens(const context& call, group& ranks,
                             const std::vector<const operand*>& masks, const std::string& label) {
  std::vector<ls::any_rows> rows;
  rows.reserve(masks.size());
  for (const operand* mask : masks) rows.push_back(*mask);
  const auto scope = ranks.open_scope();
  return ls::count_tokens(call.exec, ranks.comm, {.mask = rows, .label = label}, call.site());
}

void bind_choices(nb::module_& module) {
  nb::enum_<ls::aggregation>(module, "Aggregation")
      .value("token_mean", ls::aggregation::token_mean)
      .value("seq_mean_token_mean", ls::aggregation::seq_mean_token_mean)
      .value("seq_mean_token_sum", ls::aggregation::seq_mean_token_sum);
  nb::enum_<ls::ratio_level>(module, "RatioLevel")
      .value("token", ls::ratio_level::token)
      .value("sequence", ls::ratio_level::sequence);
  nb::enum_<ls::kl_estimator>(module, "KLEstimator")
      .value("k1", ls::kl_estimator::k1)
      .value("abs", ls::kl_estimator::abs)
      .value("k2", ls::kl_estimator::k2)
      .value("k3", ls::kl_estimator::k3);
  nb::enum_<ls::score_placement>(module, "ScorePlacement")
      .value("last_token", ls::score_placement::last_token)
      .value("after_last_token", ls::score_placement::after_last_token);
  nb::enum_<ls::hole_rule>(module, "HoleRule")
      .value("skip", ls::hole_rule::skip)
      .value("zero", ls::hole_rule::zero);
}

}  // namespace

void bind_ppo_math(nb::module_& module) {
  bind_choices(module);
  module.def("policy_loss", policy_loss, "call"_a, "logprobs"_a, "old_logprobs"_a, "advantages"_a,
             "mask"_a, "weights"_a, "grad"_a, "normalizer"_a, "stats"_a.none(), "clip_low"_a,
             "clip_high"_a, "dual_clip"_a.none(), "log_ratio_clamp"_a.none(), "ratio"_a,
             "aggregation"_a);
  module.def("value_loss", value_loss, "call"_a, "values"_a, "old_values"_a, "returns"_a, "mask"_a,
             "grad"_a, "normalizer"_a, "stats"_a.none(), "clip"_a.none(), "aggregation"_a);
  module.def("aggregate_loss", aggregate_loss, "call"_a, "losses"_a, "mask"_a, "grad"_a,
             "normalizer"_a, "stats"_a.none(), "aggregation"_a);
  module.def("kl_rewards", kl_rewards, "call"_a, "logprobs"_a, "ref_logprobs"_a, "scores"_a,
             "token_scores"_a, "mask"_a, "rewards"_a, "stats"_a.none(), "beta"_a, "estimator"_a,
             "log_ratio_clamp"_a.none(), "kl_clamp"_a.none(), "score_clip"_a.none(), "placement"_a);
  module.def("token_kl", token_kl, "call"_a, "logprobs"_a, "ref_logprobs"_a, "mask"_a, "kl"_a,
             "grad"_a, "estimator"_a, "log_ratio_clamp"_a.none(), "kl_clamp"_a.none(),
             without_gil());
  module.def("gae", gae, "call"_a, "rewards"_a, "values"_a, "mask"_a, "bootstrap"_a, "advantages"_a,
             "returns"_a, "gamma"_a, "lam"_a, "holes"_a, without_gil());
  module.def("whiten", whiten, "call"_a, "group"_a, "values"_a, "mask"_a, "out"_a, "eps"_a,
             "variance_floor"_a, "unbiased"_a, "keep_mean"_a, "per_row"_a, "label"_a,
             without_gil());
  module.def("count_tokens", count_tokens, "call"_a, "group"_a, "masks"_a, "label"_a,
             without_gil());
}

}  // namespace binding
