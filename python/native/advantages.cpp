// The Python names of advantages.hpp.
#include "binding.hpp"
#include "local_math.hpp"

namespace binding {

void bind_advantages(nb::module_& module) {
  nb::enum_<ls::score_placement>(module, "ScorePlacement")
      .value("last_token", ls::score_placement::last_token)
      .value("after_last_token", ls::score_placement::after_last_token);
  nb::enum_<ls::hole_rule>(module, "HoleRule")
      .value("skip", ls::hole_rule::skip)
      .value("zero", ls::hole_rule::zero);
  nb::enum_<ls::group_baseline>(module, "GroupBaseline")
      .value("mean", ls::group_baseline::mean)
      .value("leave_one_out", ls::group_baseline::leave_one_out);
  nb::enum_<ls::group_scale>(module, "GroupScale")
      .value("group", ls::group_scale::group)
      .value("batch", ls::group_scale::batch)
      .value("none", ls::group_scale::none);
  nb::enum_<ls::weight_level>(module, "WeightLevel")
      .value("token", ls::weight_level::token)
      .value("sequence_sum", ls::weight_level::sequence_sum)
      .value("sequence_mean", ls::weight_level::sequence_mean);
  nb::enum_<ls::outside_rule>(module, "OutsideRule")
      .value("truncate", ls::outside_rule::truncate)
      .value("zero", ls::outside_rule::zero);
  module.def("shape_scores", dispatch(&local_math::shape_scores), "call"_a, "scores"_a, "out"_a,
             "ended"_a, "unended_penalty"_a, "lengths"_a, "max_length"_a, "overlong_buffer"_a,
             "overlong_penalty"_a, "scale"_a, "low"_a.none(), "high"_a.none(), without_gil());
  module.def("kl_rewards", dispatch(&local_math::kl_rewards), "call"_a, "logprobs"_a,
             "ref_logprobs"_a, "scores"_a, "token_scores"_a, "mask"_a, "rewards"_a,
             "stats"_a.none(), "beta"_a, "estimator"_a, "log_ratio_clamp"_a.none(),
             "kl_clamp"_a.none(), "score_clip"_a.none(), "placement"_a, "preset"_a, without_gil());
  module.def("gae", dispatch(&local_math::gae), "call"_a, "rewards"_a, "values"_a, "mask"_a,
             "advantages"_a, "returns"_a, "gamma"_a, "lam"_a, "holes"_a, "bootstrap"_a,
             "row_lambdas"_a, "returns_lam"_a.none(), "preset"_a, without_gil());
  module.def("discounted_returns", dispatch(&local_math::discounted_returns), "call"_a, "rewards"_a,
             "mask"_a, "returns"_a, "advantages"_a, "baselines"_a, "gamma"_a, "holes"_a, "preset"_a,
             without_gil());
  module.def("group_advantages", dispatch(&local_math::group_advantages), "call"_a, "group"_a,
             "scores"_a, "groups"_a, "group_size"_a.none(), "advantages"_a, "flat"_a, "baseline"_a,
             "scale"_a, "eps"_a, "keep_lone_scores"_a, "label"_a, "preset"_a, without_gil());
  module.def("whiten", dispatch(&local_math::whiten), "call"_a, "group"_a, "values"_a, "mask"_a,
             "out"_a, "eps"_a, "variance_floor"_a, "unbiased"_a, "keep_mean"_a, "per_row"_a,
             "label"_a, "preset"_a, without_gil());
  module.def("masked_moments", dispatch(&local_math::masked_moments), "call"_a, "group"_a,
             "values"_a, "mask"_a, "label"_a, without_gil());
  module.def("importance_weights", dispatch(&local_math::importance_weights), "call"_a,
             "old_logprobs"_a, "rollout_logprobs"_a, "mask"_a, "weights"_a, "kept"_a,
             "stats"_a.none(), "level"_a, "low"_a, "high"_a.none(), "outside"_a, "judged_by"_a,
             "log_ratio_clamp"_a.none(), without_gil());
  module.def("normalize_weights", dispatch(&local_math::normalize_weights), "call"_a, "group"_a,
             "weights"_a, "mask"_a, "out"_a, "mean_of_rows"_a, "label"_a, without_gil());
  module.def("drop_stale_rows", dispatch(&local_math::drop_stale_rows), "call"_a, "logprobs"_a,
             "rollout_logprobs"_a, "advantages"_a, "mask"_a, "weights"_a, "out"_a, "most_drift"_a,
             without_gil());
  module.def("keep_above_quantile", dispatch(&local_math::keep_above_quantile), "call"_a, "group"_a,
             "values"_a, "mask"_a, "weights"_a, "out"_a, "quantile"_a, "label"_a, without_gil());
}

}  // namespace binding
