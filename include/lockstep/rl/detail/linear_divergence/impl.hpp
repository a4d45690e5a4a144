// The definitions of rl/linear_divergence.hpp: validation, and the start of the loop over blocks.
#pragma once

#include <cstdint>
#include <optional>

#include "lockstep/rl/detail/linear_divergence/blocks.hpp"
#include "lockstep/rl/detail/linear_logprobs/checks.hpp"
#include "lockstep/rl/linear_divergence.hpp"

namespace lockstep {
namespace detail::inline LOCKSTEP_BUILD {

inline constexpr head_names teacher_names = {"teacher_hidden", "teacher_weight", "teacher_bias",
                                             "teacher_logit_scale", "teacher_soft_cap"};

/// Checks one model's operands as linear log-probs check theirs.
template <class Space>
linear_params check_model(const call_info& call, memory_probe probe, row_checker& check,
                          const linear_divergence_args<Space>& all,
                          const feature_input<Space>& hidden, bool is_teacher) {
  const struct {
    const table_input<Space>& weight;
    const optional_operand<bias_input<Space>>& bias;
    real logit_scale;
    std::optional<real> soft_cap;
    const required_argument<product_function>& product;
    real temperature;
    integer workspace_bytes;
    std::optional<integer> most_live_tokens;
    std::optional<vocab_shard> shard;
  } own{is_teacher ? all.teacher_weight : all.weight,
        is_teacher ? all.teacher_bias : all.bias,
        is_teacher ? all.teacher_logit_scale : all.logit_scale,
        is_teacher ? all.teacher_soft_cap : all.soft_cap,
        all.product,
        all.temperature,
        all.workspace_bytes,
        all.most_live_tokens,
        std::nullopt};
  return check_linear(
      call, probe, check, hidden, own, [](std::int64_t) { return logprobs_params{}; },
      is_teacher ? teacher_names : head_names{});
}

/// Call it once `check` has taken all the outputs.
LOCKSTEP_LAZY
void require_teacher_unwritten(const call_info& call, const row_checker& check,
                               const linear_divergence_params& params) {
  const auto require = [&](const char* name, const any_view& values) {
    const linear_gradients& gradients = params.gradients;
    check.require_disjoint(name, values, use::read);
    if (gradients.weight != nullptr && overlap(*gradients.weight, values))
      refuse_overlap(call, "grad_weight", name);
    if (gradients.bias && overlap(*gradients.bias, values)) refuse_overlap(call, "grad_bias", name);
  };
  require(teacher_names.weight, params.teacher.weight);
  if (params.teacher.bias) require(teacher_names.bias, *params.teacher.bias);
}

}  // namespace detail::inline LOCKSTEP_BUILD

inline namespace LOCKSTEP_ABI {

template <executor Exec>
void linear_divergence(Exec& exec, const feature_input<typename Exec::space>& hidden,
                       const linear_divergence_args<typename Exec::space>& args, call_site site) {
  using namespace detail;
  const call_info call{"linear_divergence", site};
  auto& engine = engine_of(exec);
  const bool has_gradients =
      args.grad_hidden.present || args.grad_weight.present || args.grad_bias.present;
  if (!args.divergence.present && !has_gradients)
    call.refuse("divergence", "missing", "give it, or a gradient, or both");
  require_temperature(call, args.temperature, "the default is 1");
  row_checker check(call, engine.probe());
  linear_divergence_params params{
      check_model(call, engine.probe(), check, args, hidden, false),
      check_model(call, engine.probe(), check, args, args.teacher_hidden, true),
      {check.rows(), check.take("mask", args.mask),
       check.take("grad_divergence", args.grad_divergence),
       check.take("divergence", args.divergence)},
      {},
      require_fraction(call, "beta", args.beta)};
  if (params.teacher.window.count != params.student.window.count ||
      params.student.window.count == 0) {
    call.refuse_shape("teacher_weight", params.teacher.weight.shape_text(), "weight is",
                      params.student.weight.shape_text(),
                      "slice both to the same vocabulary, of at least 1");
  }
  if (has_gradients) {
    params.gradients =
        check_linear_gradients(call, engine.probe(), check, hidden, args, params.student, {});
  }
  require_head_unwritten(check, params.student);
  require_teacher_unwritten(call, check, params);
  divergence_pass(call, engine, params).run();
}

}  // namespace LOCKSTEP_ABI
}  // namespace lockstep
