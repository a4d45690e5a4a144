// The Python names of ppo_math.hpp.
#include "binding.hpp"
#include "local_math.hpp"

namespace binding {
namespace {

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
  module.def("policy_loss", dispatch(&local_math::policy_loss), "call"_a, "logprobs"_a,
             "old_logprobs"_a, "advantages"_a, "mask"_a, "weights"_a, "loss"_a, "grad"_a,
             "normalizer"_a, "stats"_a.none(), "clip_low"_a, "clip_high"_a, "dual_clip"_a.none(),
             "log_ratio_clamp"_a.none(), "ratio"_a, "aggregation"_a, without_gil());
  module.def("value_loss", dispatch(&local_math::value_loss), "call"_a, "values"_a, "old_values"_a,
             "returns"_a, "mask"_a, "loss"_a, "grad"_a, "normalizer"_a, "stats"_a.none(),
             "clip"_a.none(), "aggregation"_a, without_gil());
  module.def("aggregate_loss", dispatch(&local_math::aggregate_loss), "call"_a, "losses"_a,
             "mask"_a, "loss"_a, "grad"_a, "normalizer"_a, "stats"_a.none(), "aggregation"_a,
             without_gil());
  module.def("kl_rewards", dispatch(&local_math::kl_rewards), "call"_a, "logprobs"_a,
             "ref_logprobs"_a, "scores"_a, "token_scores"_a, "mask"_a, "rewards"_a,
             "stats"_a.none(), "beta"_a, "estimator"_a, "log_ratio_clamp"_a.none(),
             "kl_clamp"_a.none(), "score_clip"_a.none(), "placement"_a, without_gil());
  module.def("token_kl", dispatch(&local_math::token_kl), "call"_a, "logprobs"_a, "ref_logprobs"_a,
             "mask"_a, "kl"_a, "grad"_a, "estimator"_a, "log_ratio_clamp"_a.none(),
             "kl_clamp"_a.none(), without_gil());
  module.def("gae", dispatch(&local_math::gae), "call"_a, "rewards"_a, "values"_a, "mask"_a,
             "bootstrap"_a, "advantages"_a, "returns"_a, "gamma"_a, "lam"_a, "holes"_a,
             without_gil());
  module.def("whiten", dispatch(&local_math::whiten), "call"_a, "group"_a, "values"_a, "mask"_a,
             "out"_a, "eps"_a, "variance_floor"_a, "unbiased"_a, "keep_mean"_a, "per_row"_a,
             "label"_a, without_gil());
}

}  // namespace binding
