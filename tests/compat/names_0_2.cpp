// Every public name that 0.2.0 added, and the fields of each struct that is new or has grown. This
// file only has to compile.
#include <lockstep/lockstep.hpp>

namespace ls = lockstep;

// clang-format off
namespace names {
using ls::adamw, ls::adamw_options, ls::adamw_step_args, ls::adamw_summary, ls::all_gather_async,
    ls::all_gather_coalesced_async, ls::any_input, ls::any_output, ls::axis::choice,
    ls::axis_selector, ls::bias_input, ls::bias_output, ls::bounded_input, ls::broadcast_async,
    ls::broadcast_coalesced_async, ls::call_checker, ls::call_checker_options, ls::check_replicas,
    ls::check_replicas_args, ls::checked_call, ls::checkpoint_info, ls::checkpointable,
    ls::choice_index_input, ls::choice_input, ls::choice_output, ls::clip_gradients,
    ls::clip_gradients_args, ls::collective_input, ls::collective_output, ls::comparable_value,
    ls::context_layout, ls::context_shard, ls::count_rollouts, ls::count_rollouts_args,
    ls::default_divergence_workspace_bytes, ls::document_offsets, ls::document_offsets_args,
    ls::element_value, ls::f8_e3m4, ls::f8_e4m3, ls::f8_e4m3b11fnuz, ls::f8_e4m3fn, ls::f8_e4m3fnuz,
    ls::f8_e5m2, ls::f8_e5m2fnuz, ls::f8_e5m3fnu, ls::f8_e8m0fnu, ls::feature_input,
    ls::feature_output, ls::file_error, ls::file_metadata, ls::flat_parameters,
    ls::flat_parameters_options, ls::float8, ls::full_divergence, ls::full_divergence_args,
    ls::gather_weights_args, ls::gradient_reducer, ls::gradient_reducer_options, ls::gradient_sum,
    ls::index_input, ls::index_output, ls::integer_for, ls::integer_list, ls::item_input,
    ls::item_mask_input, ls::item_output, ls::kept_output, ls::largest_rollout_message,
    ls::layout_input, ls::linear_divergence, ls::linear_divergence_args, ls::linear_logprobs_at,
    ls::linear_logprobs_at_args, ls::linear_logprobs_at_grad, ls::linear_logprobs_at_grad_args,
    ls::linear_loss, ls::linear_loss_args, ls::list_safetensors, ls::load_checkpoint,
    ls::load_checkpoint_args, ls::load_safetensors, ls::load_safetensors_args,
    ls::load_safetensors_result, ls::logits_input, ls::logits_loss, ls::logits_loss_args,
    ls::logits_output, ls::logprobs_at, ls::logprobs_at_args, ls::logprobs_at_grad,
    ls::logprobs_at_grad_args, ls::logsumexp_input, ls::logsumexp_output, ls::loss_stats_output,
    ls::mask_input, ls::mask_list_input, ls::mask_output, ls::micro_batch_range, ls::named_tensor,
    ls::named_tensors, ls::next_logits_input, ls::next_logits_output, ls::offsets_output,
    ls::optional_operand, ls::parameter_shard, ls::parameter_spec, ls::presets::openrlhf_0_11,
    ls::presets::trl_1_21, ls::presets::verl_0_9, ls::publish_args, ls::publish_result,
    ls::random_seed, ls::receive_event_args, ls::reduce_scatter_async, ls::reduce_scatter_coalesced,
    ls::reduce_scatter_coalesced_args, ls::reduce_scatter_coalesced_async, ls::replica_mismatch,
    ls::required_argument, ls::rollout_address, ls::rollout_event, ls::rollout_event_kind,
    ls::rollout_worker, ls::rollout_worker_options, ls::row_index_input, ls::row_index_output,
    ls::row_input, ls::row_mask_input, ls::row_mask_output, ls::row_output,
    ls::safetensors_contents, ls::save_checkpoint, ls::save_checkpoint_args, ls::save_safetensors,
    ls::save_safetensors_args, ls::scalar_output, ls::send_rollout_args, ls::stats_output,
    ls::stored_tensor, ls::table_input, ls::table_output, ls::token_input,
    ls::token_or_feature_input, ls::token_or_feature_output, ls::token_or_row_input,
    ls::token_output, ls::top_k_divergence, ls::top_k_divergence_args, ls::weight_digest,
    ls::worker_pool, ls::worker_pool_options, ls::worker_status;
}

namespace context_layout_values {
using E = ls::context_layout;
[[maybe_unused]] constexpr E all[] = {E::blocks, E::zigzag};
}
namespace dtype_values {
using E = ls::dtype;
[[maybe_unused]] constexpr E all[] = {E::complex32, E::bcomplex32, E::complex64, E::complex128,
    E::byte, E::f8_e4m3fn, E::f8_e4m3fnuz, E::f8_e5m2, E::f8_e5m2fnuz, E::f8_e8m0fnu, E::f8_e5m3fnu,
    E::f8_e3m4, E::f8_e4m3, E::f8_e4m3b11fnuz};
}
namespace gradient_sum_values {
using E = ls::gradient_sum;
[[maybe_unused]] constexpr E all[] = {E::ordered, E::by_rank};
}
namespace rollout_event_kind_values {
using E = ls::rollout_event_kind;
[[maybe_unused]] constexpr E all[] = {E::joined, E::updated, E::message, E::lost, E::trainers_ended,
    E::trainers_lost};
}

// A field that goes or moves fails here, and so does a new one that is required.
template <class Field> Field given();
#define F(name) .name = given<decltype(T::name)>()
namespace of_adamw_options { using T = ls::adamw_options; using made = decltype(T{F(beta1),
    F(beta2), F(eps), F(weight_decay), F(weight_decay_of), F(max_norm)}); }
namespace of_adamw_step_args { using T = ls::adamw_step_args; using made =
    decltype(T{F(learning_rate), F(loss_scale), F(label)}); }
namespace of_adamw_summary { using T = ls::adamw_summary; using made = decltype(T{F(steps),
    F(skipped_steps), F(norm), F(last_was_skipped)}); }
namespace of_aggregate_loss_args { using T = ls::aggregate_loss_args<>; using made =
    decltype(T{F(losses), F(mask), F(normalizer), F(grad), F(stats), F(aggregation), F(grad_scale),
    F(context), F(rollout_tokens)}); }
namespace of_call_checker_options { using T = ls::call_checker_options; using made =
    decltype(T{F(rank), F(size), F(strict), F(timeout), F(warn_after), F(port), F(message_sink),
    F(end_process)}); }
namespace of_check_replicas_args { using T = ls::check_replicas_args; using made =
    decltype(T{F(label)}); }
namespace of_checked_call { using T = ls::checked_call; using made = decltype(T{F(operation),
    F(arguments), F(reduction), F(place), F(compares_place), F(blocks), F(group)}); }
namespace of_checkpoint_info { using T = ls::checkpoint_info; using made = decltype(T{F(step),
    F(metadata), F(folder)}); }
namespace of_clip_gradient_norm_args { using T = ls::clip_gradient_norm_args; using made =
    decltype(T{F(sharded), F(replicated), F(max_norm), F(label), F(uncounted)}); }
namespace of_clip_gradients_args { using T = ls::clip_gradients_args<>; using made =
    decltype(T{F(sharded), F(replicated), F(max_norm), F(norm), F(label), F(uncounted)}); }
namespace of_coalesced_plan_options { using T = ls::coalesced_plan_options; using made =
    decltype(T{F(bucket_bytes), F(name)}); }
namespace of_communicator_options { using T = ls::communicator_options; using made =
    decltype(T{F(timeout), F(warn_after), F(warning_sink), F(while_waiting), F(strict_plan_order)});
    }
namespace of_context_shard { using T = ls::context_shard; using made = decltype(T{F(group),
    F(layout), F(label)}); }
namespace of_count_rollouts_args { using T = ls::count_rollouts_args<>; using made =
    decltype(T{F(mask), F(rollouts), F(rollout_tokens), F(label)}); }
namespace of_count_tokens_args { using T = ls::count_tokens_args<>; using made = decltype(T{F(mask),
    F(label), F(context)}); }
namespace of_custom_loss_args { using T = ls::custom_loss_args<>; using made = decltype(T{F(input),
    .others = {}, F(mask), F(normalizer), F(grad), F(stats), F(aggregation), F(grad_scale),
    F(context), F(rollout_tokens)}); }
namespace of_discounted_returns_args { using T = ls::discounted_returns_args<>; using made =
    decltype(T{F(rewards), F(mask), F(advantages), F(returns), F(baselines), F(gamma), F(holes),
    F(context)}); }
namespace of_document_offsets_args { using T = ls::document_offsets_args<>; using made =
    decltype(T{F(mask), F(cu_seqlens), F(count)}); }
namespace of_drop_stale_rows_args { using T = ls::drop_stale_rows_args<>; using made =
    decltype(T{F(logprobs), F(rollout_logprobs), F(advantages), F(mask), F(weights), F(out),
    F(limit), F(skip_nan), F(context)}); }
namespace of_flat_parameters_options { using T = ls::flat_parameters_options; using made =
    decltype(T{F(bucket_bytes), F(frozen)}); }
namespace of_full_divergence_args { using T = ls::full_divergence_args<>; using made =
    decltype(T{F(teacher_logits), F(mask), F(divergence), F(grad_divergence), F(grad), F(beta),
    F(temperature)}); }
namespace of_gae_args { using T = ls::gae_args<>; using made = decltype(T{F(rewards), F(values),
    F(mask), F(advantages), F(returns), F(gamma), F(lambda), F(holes), F(bootstrap), F(row_lambdas),
    F(returns_lambda), F(context)}); }
namespace of_gather_weights_args { using T = ls::gather_weights_args; using made =
    decltype(T{F(label)}); }
namespace of_gradient_norm_args { using T = ls::gradient_norm_args; using made =
    decltype(T{F(sharded), F(replicated), F(label), F(uncounted)}); }
namespace of_gradient_reducer_options { using T = ls::gradient_reducer_options; using made =
    decltype(T{F(sum), F(name)}); }
namespace of_group_advantages_args { using T = ls::group_advantages_args<>; using made =
    decltype(T{F(scores), F(groups), F(group_size), F(advantages), F(flat), F(baseline), F(scale),
    F(eps), F(keep_lone_scores), F(label), F(rollouts)}); }
namespace of_importance_weights_args { using T = ls::importance_weights_args<>; using made =
    decltype(T{F(old_logprobs), F(rollout_logprobs), F(mask), F(weights), F(kept), F(stats),
    F(level), F(low), F(high), F(outside), F(judged_by), F(log_ratio_clamp), F(skip_nan),
    F(context)}); }
namespace of_kl_rewards_args { using T = ls::kl_rewards_args<>; using made = decltype(T{F(logprobs),
    F(ref_logprobs), F(scores), F(token_scores), F(mask), F(rewards), F(stats), F(beta),
    F(estimator), F(log_ratio_clamp), F(kl_clamp), F(score_clip), F(placement), F(context)}); }
namespace of_linear_divergence_args { using T = ls::linear_divergence_args<>; using made =
    decltype(T{F(weight), F(teacher_hidden), F(teacher_weight), F(product), F(mask), F(divergence),
    F(grad_divergence), F(grad_hidden), F(grad_weight), F(grad_bias), F(accumulate), F(beta),
    F(temperature), F(bias), F(logit_scale), F(soft_cap), F(teacher_bias), F(teacher_logit_scale),
    F(teacher_soft_cap), F(workspace_bytes), F(most_live_tokens)}); }
namespace of_linear_logprobs_args { using T = ls::linear_logprobs_args<>; using made =
    decltype(T{F(weight), F(product), F(tokens), F(mask), F(logprobs), F(entropy), F(logsumexp),
    F(temperature), F(ignore_index), F(soft_cap), F(workspace_bytes), F(most_live_tokens), F(shard),
    F(name), F(label), F(bias), F(logit_scale), F(kept)}); }
namespace of_linear_logprobs_at_args { using T = ls::linear_logprobs_at_args<>; using made =
    decltype(T{F(weight), F(product), F(tokens), F(mask), F(logprobs), F(logsumexp), F(temperature),
    F(soft_cap), F(workspace_bytes), F(most_live_tokens), F(shard), F(name), F(label), F(bias),
    F(logit_scale)}); }
namespace of_linear_logprobs_at_grad_args { using T = ls::linear_logprobs_at_grad_args<>; using made
    = decltype(T{F(weight), F(product), F(tokens), F(mask), F(grad_logprobs), F(saved_logsumexp),
    F(grad_hidden), F(grad_weight), F(accumulate), F(temperature), F(soft_cap), F(workspace_bytes),
    F(most_live_tokens), F(shard), F(name), F(bias), F(logit_scale), F(grad_bias)}); }
namespace of_linear_logprobs_grad_args { using T = ls::linear_logprobs_grad_args<>; using made =
    decltype(T{F(weight), F(product), F(tokens), F(mask), F(grad_logprobs), F(grad_entropy),
    F(saved_logsumexp), F(saved_entropy), F(grad_hidden), F(grad_weight), F(accumulate),
    F(temperature), F(ignore_index), F(soft_cap), F(workspace_bytes), F(most_live_tokens), F(shard),
    F(name), F(bias), F(logit_scale), F(grad_bias), F(kept)}); }
namespace of_linear_loss_args { using T = ls::linear_loss_args<>; using made = decltype(T{F(weight),
    F(product), F(tokens), F(logprobs), F(entropy), F(grad_hidden), F(grad_weight), F(accumulate),
    F(temperature), F(soft_cap), F(workspace_bytes), F(most_live_tokens), F(name), F(bias),
    F(logit_scale), F(grad_bias), F(kept)}); }
namespace of_load_checkpoint_args { using T = ls::load_checkpoint_args; using made =
    decltype(T{F(directory), F(weights), F(state), F(step), F(bucket_bytes), F(label)}); }
namespace of_load_safetensors_args { using T = ls::load_safetensors_args; using made =
    decltype(T{F(path), F(prefix), F(ignore), F(convert), F(allow_missing), F(allow_unexpected)}); }
namespace of_load_safetensors_result { using T = ls::load_safetensors_result; using made =
    decltype(T{F(missing), F(unexpected), F(metadata)}); }
namespace of_logits_loss_args { using T = ls::logits_loss_args<>; using made = decltype(T{F(tokens),
    F(logprobs), F(entropy), F(grad), F(temperature), F(name), F(kept)}); }
namespace of_logprobs_at_args { using T = ls::logprobs_at_args<>; using made = decltype(T{F(tokens),
    F(mask), F(logprobs), F(logsumexp), F(temperature), F(shard), F(name), F(label)}); }
namespace of_logprobs_at_grad_args { using T = ls::logprobs_at_grad_args<>; using made =
    decltype(T{F(tokens), F(mask), F(grad_logprobs), F(saved_logsumexp), F(grad), F(temperature),
    F(shard), F(name)}); }
namespace of_named_tensor { using T = ls::named_tensor; using made = decltype(T{F(name), F(values),
    F(whole_shape), F(offsets), F(refresh)}); }
namespace of_normalize_weights_args { using T = ls::normalize_weights_args<>; using made =
    decltype(T{F(weights), F(mask), F(out), F(mean_of_rows), F(label), F(context)}); }
namespace of_pairwise_loss_args { using T = ls::pairwise_loss_args<>; using made =
    decltype(T{F(chosen), F(rejected), F(margins), F(mask), F(normalizer), F(grad_chosen),
    F(grad_rejected), F(stats), F(centering), F(aggregation), F(grad_scale), F(context),
    F(rollout_tokens)}); }
namespace of_parameter_shard { using T = ls::parameter_shard; using made = decltype(T{F(weights),
    F(gradient)}); }
namespace of_parameter_spec { using T = ls::parameter_spec; using made = decltype(T{F(name),
    F(type), F(shape), F(tied_to)}); }
namespace of_policy_loss_args { using T = ls::policy_loss_args<>; using made =
    decltype(T{F(logprobs), F(old_logprobs), F(advantages), F(mask), F(normalizer), F(grad),
    F(stats), F(clip_low), F(clip_high), F(dual_clip), F(log_ratio_clamp), F(ratio), F(weights),
    F(aggregation), F(grad_scale), F(objective), F(sapo_positive), F(sapo_negative),
    F(ref_logprobs), F(kl_weight), F(estimator), F(kl_log_ratio_clamp), F(kl_clamp),
    F(kl_times_ratio), F(entropy), F(entropy_weight), F(grad_entropy), F(context),
    F(rollout_tokens)}); }
namespace of_position_ids_args { using T = ls::position_ids_args<>; using made = decltype(T{F(mask),
    F(positions), F(pad_value), F(documents)}); }
namespace of_preset { using T = ls::preset; using made = decltype(T{F(holes), F(placement),
    F(score_clip), F(kl_clamp), F(clamps_only_k3), F(kl_log_ratio_clamp), F(log_ratio_clamp),
    F(dual_clip), F(sequence_ratio), F(sequence_log_ratio_clamp), F(whiten_eps), F(variance_floor),
    F(unbiased), F(group_eps), F(keep_lone_scores), F(kl_times_ratio), F(skip_nan)}); }
namespace of_publish_args { using T = ls::publish_args; using made = decltype(T{F(version),
    F(label)}); }
namespace of_publish_result { using T = ls::publish_result; using made = decltype(T{F(updated),
    F(lost), F(bytes)}); }
namespace of_receive_event_args { using T = ls::receive_event_args; using made =
    decltype(T{F(timeout)}); }
namespace of_reduce_scatter_coalesced_args { using T = ls::reduce_scatter_coalesced_args; using made
    = decltype(T{F(out), F(op), F(bucket_bytes), F(label)}); }
namespace of_response_mask_args { using T = ls::response_mask_args<>; using made =
    decltype(T{F(tokens), F(end_tokens), F(mask), F(lengths), F(ended), F(generated),
    F(attention_mask)}); }
namespace of_rollout_address { using T = ls::rollout_address; using made = decltype(T{F(job),
    F(host), F(port)}); }
namespace of_rollout_event { using T = ls::rollout_event; using made = decltype(T{F(kind),
    F(worker), F(version), F(message), F(reason)}); }
namespace of_rollout_worker_options { using T = ls::rollout_worker_options; using made =
    decltype(T{F(address), F(id), F(staged), F(partial), F(shared_memory), F(waits)}); }
namespace of_safetensors_contents { using T = ls::safetensors_contents; using made =
    decltype(T{F(tensors), F(metadata)}); }
namespace of_sample_tokens_args { using T = ls::sample_tokens_args<>; using made =
    decltype(T{F(row_ids), F(mask), F(tokens), F(logprobs), F(filtered_logprobs), F(probabilities),
    F(seed), F(step), F(steps), F(temperature), F(top_k), F(top_p), F(min_p), F(greedy), F(kept),
    F(kept_counts), F(refuse_overflow), F(prompt_tokens), F(prompt_mask), F(output_tokens),
    F(output_mask), F(repetition_penalty), F(frequency_penalty), F(presence_penalty)}); }
namespace of_save_checkpoint_args { using T = ls::save_checkpoint_args; using made =
    decltype(T{F(directory), F(weights), F(state), F(step), F(metadata), F(keep), F(link_weights),
    F(bucket_bytes), F(label)}); }
namespace of_save_safetensors_args { using T = ls::save_safetensors_args; using made =
    decltype(T{F(path), F(metadata)}); }
namespace of_send_rollout_args { using T = ls::send_rollout_args; using made =
    decltype(T{F(version)}); }
namespace of_sharded_logprobs_args { using T = ls::sharded_logprobs_args<>; using made =
    decltype(T{F(shard), F(tokens), F(mask), F(logprobs), F(entropy), F(logsumexp), F(temperature),
    F(ignore_index), F(name), F(label), F(kept)}); }
namespace of_sharded_logprobs_grad_args { using T = ls::sharded_logprobs_grad_args<>; using made =
    decltype(T{F(shard), F(tokens), F(mask), F(grad_logprobs), F(grad_entropy), F(saved_logsumexp),
    F(saved_entropy), F(grad), F(temperature), F(ignore_index), F(name), F(kept)}); }
namespace of_split_args { using T = ls::split_args; using made = decltype(T{F(color), F(key),
    F(name), F(label), F(compare_parent_scopes)}); }
namespace of_spread_to_tokens_args { using T = ls::spread_to_tokens_args<>; using made =
    decltype(T{F(values), F(mask), F(out), F(mean), F(context)}); }
namespace of_stored_tensor { using T = ls::stored_tensor; using made = decltype(T{F(name), F(type),
    F(stored_type), F(shape)}); }
namespace of_sum_tokens_args { using T = ls::sum_tokens_args<>; using made = decltype(T{F(values),
    F(mask), F(out), F(mean), F(context)}); }
namespace of_token_logprobs_args { using T = ls::token_logprobs_args<>; using made =
    decltype(T{F(tokens), F(mask), F(logprobs), F(entropy), F(logsumexp), F(temperature),
    F(ignore_index), F(refuse_non_finite), F(name), F(kept)}); }
namespace of_token_logprobs_grad_args { using T = ls::token_logprobs_grad_args<>; using made =
    decltype(T{F(tokens), F(mask), F(grad_logprobs), F(grad_entropy), F(saved_logsumexp),
    F(saved_entropy), F(grad), F(logprobs), F(entropy), F(temperature), F(ignore_index), F(name),
    F(kept)}); }
namespace of_top_k_divergence_args { using T = ls::top_k_divergence_args<>; using made =
    decltype(T{F(logprobs), F(teacher_logprobs), F(tokens), F(mask), F(divergence),
    F(grad_divergence), F(grad), F(beta)}); }
namespace of_value_loss_args { using T = ls::value_loss_args<>; using made = decltype(T{F(values),
    F(old_values), F(returns), F(mask), F(normalizer), F(grad), F(stats), F(clip), F(aggregation),
    F(grad_scale), F(context), F(rollout_tokens)}); }
namespace of_whiten_args { using T = ls::whiten_args<>; using made = decltype(T{F(values), F(mask),
    F(out), F(eps), F(variance_floor), F(unbiased), F(keep_mean), F(per_row), F(label),
    F(context)}); }
namespace of_worker_pool_options { using T = ls::worker_pool_options; using made =
    decltype(T{F(address), F(timeout), F(deltas), F(bucket_bytes), F(scales), F(while_waiting)}); }
namespace of_worker_status { using T = ls::worker_status; using made = decltype(T{F(id), F(version),
    F(staged), F(transport)}); }
#undef F
// clang-format on
