// The Python names of losses.hpp.
#include "binding.hpp"
#include "local_math.hpp"

namespace binding {

void bind_losses(nb::module_& module) {
  nb::enum_<trainer>(module, "Preset")
      .value("none", trainer::none)
      .value("verl", trainer::verl)
      .value("openrlhf", trainer::openrlhf)
      .value("trl", trainer::trl)
      .value("trlx", trainer::trlx)
      .value("trlx_distributed", trainer::trlx_distributed)
      .value("deepspeed_chat", trainer::deepspeed_chat);
  nb::enum_<ls::aggregation>(module, "Aggregation")
      .value("token_mean", ls::aggregation::token_mean)
      .value("seq_mean_token_mean", ls::aggregation::seq_mean_token_mean)
      .value("seq_mean_token_sum", ls::aggregation::seq_mean_token_sum);
  nb::enum_<ls::ratio_level>(module, "RatioLevel")
      .value("token", ls::ratio_level::token)
      .value("sequence", ls::ratio_level::sequence)
      .value("sequence_token", ls::ratio_level::sequence_token);
  nb::enum_<ls::policy_objective>(module, "PolicyObjective")
      .value("clipped", ls::policy_objective::clipped)
      .value("cispo", ls::policy_objective::cispo)
      .value("sapo", ls::policy_objective::sapo)
      .value("reinforce", ls::policy_objective::reinforce);
  nb::enum_<ls::dpo_objective>(module, "DPOObjective")
      .value("sigmoid", ls::dpo_objective::sigmoid)
      .value("robust", ls::dpo_objective::robust)
      .value("hinge", ls::dpo_objective::hinge)
      .value("ipo", ls::dpo_objective::ipo);
  nb::enum_<ls::kl_estimator>(module, "KLEstimator")
      .value("k1", ls::kl_estimator::k1)
      .value("abs", ls::kl_estimator::abs)
      .value("k2", ls::kl_estimator::k2)
      .value("k3", ls::kl_estimator::k3)
      .value("k1_with_k2_gradient", ls::kl_estimator::k1_with_k2_gradient)
      .value("k3_with_k2_gradient", ls::kl_estimator::k3_with_k2_gradient);
  module.def("policy_loss", dispatch(&local_math::policy_loss), "call"_a, "logprobs"_a,
             "old_logprobs"_a, "advantages"_a, "mask"_a, "normalizer"_a, "loss"_a, "grad"_a,
             "stats"_a.none(), "clip_low"_a, "clip_high"_a, "dual_clip"_a.none(),
             "log_ratio_clamp"_a.none(), "ratio"_a, "weights"_a, "aggregation"_a, "objective"_a,
             "sapo_positive"_a, "sapo_negative"_a, "ref_logprobs"_a, "kl_weight"_a, "estimator"_a,
             "kl_log_ratio_clamp"_a.none(), "kl_clamp"_a.none(), "kl_times_ratio"_a, "entropy"_a,
             "entropy_weight"_a, "grad_entropy"_a, "preset"_a, without_gil());
  module.def("value_loss", dispatch(&local_math::value_loss), "call"_a, "values"_a, "old_values"_a,
             "returns"_a, "mask"_a, "normalizer"_a, "loss"_a, "grad"_a, "stats"_a.none(),
             "clip"_a.none(), "aggregation"_a, without_gil());
  module.def("aggregate_loss", dispatch(&local_math::aggregate_loss), "call"_a, "losses"_a,
             "mask"_a, "normalizer"_a, "loss"_a, "grad"_a, "stats"_a.none(), "aggregation"_a,
             without_gil());
  module.def("dpo_loss", dispatch(&local_math::dpo_loss), "call"_a, "chosen"_a, "rejected"_a,
             "ref_chosen"_a, "ref_rejected"_a, "mask"_a, "normalizer"_a, "loss"_a, "grad_chosen"_a,
             "grad_rejected"_a, "stats"_a.none(), "beta"_a, "objective"_a, "label_smoothing"_a,
             without_gil());
  module.def("pairwise_loss", dispatch(&local_math::pairwise_loss), "call"_a, "chosen"_a,
             "rejected"_a, "margins"_a, "mask"_a, "normalizer"_a, "loss"_a, "grad_chosen"_a,
             "grad_rejected"_a, "stats"_a.none(), "centering"_a, "aggregation"_a, without_gil());
  module.def("token_kl", dispatch(&local_math::token_kl), "call"_a, "logprobs"_a, "ref_logprobs"_a,
             "mask"_a, "kl"_a, "grad"_a, "estimator"_a, "log_ratio_clamp"_a.none(),
             "kl_clamp"_a.none(), "preset"_a, without_gil());
}

}  // namespace binding
