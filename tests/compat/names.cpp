// Every public name of lockstep.hpp in 0.1.0. This file only has to compile.
#include <lockstep/lockstep.hpp>

namespace ls = lockstep;

// NOLINTBEGIN(misc-unused-using-decls, misc-use-internal-linkage, bugprone-macro-parentheses)
// clang-format off
namespace names {
using ls::Transport, ls::adaptive_kl_controller, ls::aggregate_loss, ls::aggregation,
    ls::agree_on_steps, ls::all_gather, ls::all_gather_coalesced, ls::all_reduce,
    ls::all_reduce_async, ls::all_reduce_coalesced, ls::all_reduce_coalesced_async, ls::all_to_all,
    ls::any_tensor, ls::any_view, ls::argument_error, ls::as_any_view, ls::as_device_view,
    ls::as_view, ls::balance_by_count, ls::balance_by_tokens, ls::barrier, ls::basic_layout,
    ls::basic_stats, ls::basic_view, ls::bf16, ls::bound_indices, ls::bounded_indices,
    ls::broadcast, ls::broadcast_coalesced, ls::call_site, ls::choose_gpu, ls::clip_gradient_norm,
    ls::coalesced_plan, ls::collective_mismatch, ls::communicator, ls::connect, ls::connect_as,
    ls::connect_over, ls::count_ranks, ls::count_rows, ls::count_tokens, ls::cpu_executor,
    ls::custom_loss, ls::decode_world_info, ls::default_bucket_bytes,
    ls::default_linear_workspace_bytes, ls::describe_world, ls::device, ls::device_view,
    ls::discounted_returns, ls::dpo_loss, ls::dpo_objective, ls::drop_stale_rows, ls::dtype,
    ls::dtype_of, ls::dynamic_extent, ls::element, ls::embed, ls::embed_grad, ls::error,
    ls::executor, ls::expand_node_list, ls::f16, ls::fixed_kl_controller, ls::flag,
    ls::flight_trace, ls::full_kl, ls::gae, ls::gather, ls::gather_rows, ls::gradient_norm,
    ls::group_advantages, ls::group_baseline, ls::group_scale, ls::half_float, ls::hole_rule,
    ls::host, ls::hostfile_dialect, ls::importance_stats, ls::importance_summary,
    ls::importance_weights, ls::index_error, ls::integer, ls::is_supported, ls::keep_above_quantile,
    ls::kl_estimator, ls::kl_rewards, ls::launch_error, ls::launcher_kind, ls::linear_logprobs,
    ls::linear_logprobs_grad, ls::load_state, ls::local, ls::loss_stats, ls::loss_summary,
    ls::make_layout, ls::masked_moments, ls::max_rank, ls::memory_space, ls::minibatches,
    ls::name_of, ls::no_mask, ls::no_mask_t, ls::normalize_weights, ls::normalizer, ls::op,
    ls::outside_rule, ls::pack, ls::pack_layout, ls::packed, ls::pad_to_common, ls::pairwise_loss,
    ls::parse_hostfile, ls::peer_failure, ls::pending, ls::place_ranks, ls::plan_buckets,
    ls::policy_loss, ls::policy_objective, ls::policy_stats, ls::policy_summary, ls::position_ids,
    ls::preference_stats, ls::preference_summary, ls::preflight, ls::product_function,
    ls::rank_body, ls::ratio_level, ls::read_hostfile, ls::real, ls::rebalance_rows, ls::receive,
    ls::reduce, ls::reduce_metrics, ls::reduce_scatter, ls::reduce_stats, ls::remove_padding,
    ls::require_equal, ls::require_own_gpus, ls::response_mask, ls::restore_padding,
    ls::restore_rows, ls::restore_state, ls::reward_stats, ls::reward_summary, ls::row_offsets,
    ls::row_plan, ls::run, ls::run_processes, ls::run_threads, ls::running_moments,
    ls::sample_tokens, ls::save_state, ls::scatter, ls::scope_guard, ls::score_placement,
    ls::select_hosts, ls::send, ls::shape_error, ls::shape_scores, ls::sharded_embed,
    ls::sharded_embed_grad, ls::sharded_logprobs, ls::sharded_logprobs_grad, ls::side,
    ls::simd_level, ls::size_of, ls::slot_alignment, ls::soft_cap, ls::soft_cap_grad, ls::split,
    ls::spread_to_tokens, ls::state_bytes, ls::steps_of, ls::sum_tokens, ls::tensor,
    ls::tensor_list, ls::timeout_error, ls::token_count, ls::token_kl, ls::token_logprobs,
    ls::token_logprobs_grad, ls::unpack, ls::value_loss, ls::value_stats, ls::value_summary,
    ls::view, ls::weight_level, ls::whiten, ls::world_from_hosts, ls::write_flight_trace,
    ls::write_loss;
}
namespace nested_names {
using ls::axis::batch, ls::axis::feature, ls::axis::fixed, ls::axis::flat, ls::axis::position,
    ls::axis::rank, ls::axis::seq, ls::axis::token, ls::axis::vocab, ls::presets::deepspeed_chat,
    ls::presets::openrlhf, ls::presets::trl, ls::presets::trlx, ls::presets::trlx_distributed,
    ls::presets::verl;
}

namespace op_values {
using E = ls::op;
[[maybe_unused]] constexpr E all[] = {E::sum, E::mean, E::min, E::max, E::product, E::logical_and,
    E::logical_or};
}
namespace dtype_values {
using E = ls::dtype;
[[maybe_unused]] constexpr E all[] = {E::boolean, E::u8, E::u16, E::u32, E::u64, E::i8, E::i16,
    E::i32, E::i64, E::f16, E::bf16, E::f32, E::f64};
}
namespace simd_level_values {
using E = ls::simd_level;
[[maybe_unused]] constexpr E all[] = {E::baseline, E::neon, E::avx2, E::avx512};
}
namespace hostfile_dialect_values {
using E = ls::hostfile_dialect;
[[maybe_unused]] constexpr E all[] = {E::any, E::deepspeed, E::open_mpi, E::mpich};
}
namespace launcher_kind_values {
using E = ls::launcher_kind;
[[maybe_unused]] constexpr E all[] = {E::none, E::torchrun, E::deepspeed, E::open_mpi, E::mpich,
    E::slurm, E::variables};
}
namespace steps_of_values {
using E = ls::steps_of;
[[maybe_unused]] constexpr E all[] = {E::longest, E::shortest};
}
namespace aggregation_values {
using E = ls::aggregation;
[[maybe_unused]] constexpr E all[] = {E::token_mean, E::seq_mean_token_mean, E::seq_mean_token_sum};
}
namespace hole_rule_values {
using E = ls::hole_rule;
[[maybe_unused]] constexpr E all[] = {E::skip, E::zero};
}
namespace group_baseline_values {
using E = ls::group_baseline;
[[maybe_unused]] constexpr E all[] = {E::mean, E::leave_one_out};
}
namespace group_scale_values {
using E = ls::group_scale;
[[maybe_unused]] constexpr E all[] = {E::group, E::batch, E::none};
}
namespace weight_level_values {
using E = ls::weight_level;
[[maybe_unused]] constexpr E all[] = {E::token, E::sequence_sum, E::sequence_mean};
}
namespace outside_rule_values {
using E = ls::outside_rule;
[[maybe_unused]] constexpr E all[] = {E::truncate, E::zero};
}
namespace kl_estimator_values {
using E = ls::kl_estimator;
[[maybe_unused]] constexpr E all[] = {E::k1, E::abs, E::k2, E::k3, E::k1_with_k2_gradient,
    E::k3_with_k2_gradient};
}
namespace score_placement_values {
using E = ls::score_placement;
[[maybe_unused]] constexpr E all[] = {E::last_token, E::after_last_token};
}
namespace policy_objective_values {
using E = ls::policy_objective;
[[maybe_unused]] constexpr E all[] = {E::clipped, E::cispo, E::sapo, E::reinforce};
}
namespace ratio_level_values {
using E = ls::ratio_level;
[[maybe_unused]] constexpr E all[] = {E::token, E::sequence, E::sequence_token};
}
namespace dpo_objective_values {
using E = ls::dpo_objective;
[[maybe_unused]] constexpr E all[] = {E::sigmoid, E::robust, E::hinge, E::ipo};
}
namespace memory_space_values {
using E = ls::memory_space;
[[maybe_unused]] constexpr E all[] = {E::host, E::device};
}
namespace side_values {
using E = ls::side;
[[maybe_unused]] constexpr E all[] = {E::right, E::left};
}

template <class> struct probe;
template <> struct probe<ls::adaptive_kl_controller> : ls::adaptive_kl_controller { using T =
    ls::adaptive_kl_controller; using T::beta, T::update; };
template <> struct probe<ls::any_tensor> : ls::any_tensor { using T = ls::any_tensor; using T::any;
    };
template <> struct probe<ls::any_view> : ls::any_view { using T = ls::any_view; using T::data,
    T::type, T::space, T::is_writable, T::is_contiguous, T::rank, T::extents, T::strides, T::size,
    T::size_bytes, T::shape_text; };
template <> struct probe<ls::argument_error> : ls::argument_error { using T = ls::argument_error;
    using T::argument, T::value; };
template <> struct probe<ls::pack_layout> : ls::pack_layout { using T = ls::pack_layout; using
    T::slots, T::bytes; };
template <> struct probe<ls::loss_stats> : ls::loss_stats { using T = ls::loss_stats; using
    T::reset, T::merge; };
template <> struct probe<ls::view<float, ls::axis::flat>> : ls::view<float, ls::axis::flat> { using
    T = ls::view<float, ls::axis::flat>; using T::element_type, T::space, T::rank,
    T::static_extents, T::data, T::extents, T::strides, T::view, T::extent, T::stride, T::size,
    T::empty, T::is_contiguous, T::slice, T::select, T::permute, T::strided; };
template <> struct probe<ls::bounded_indices> : ls::bounded_indices { using T = ls::bounded_indices;
    using T::bound, T::values; };
template <> struct probe<ls::coalesced_plan> : ls::coalesced_plan { using T = ls::coalesced_plan;
    using T::bucket_count; };
template <> struct probe<ls::collective_mismatch> : ls::collective_mismatch { using T =
    ls::collective_mismatch; using T::sequence, T::calls; };
template <> struct probe<ls::communicator> : ls::communicator { using T = ls::communicator; using
    T::rank, T::size, T::has_failed, T::transport_name, T::members, T::scope, T::abort, T::leave,
    T::flight_record; };
template <> struct probe<ls::cpu_executor> : ls::cpu_executor { using T = ls::cpu_executor; using
    T::space, T::threads, T::simd, T::workspace_bytes, T::synchronize; };
template <> struct probe<ls::error> : ls::error { using T = ls::error; using T::operation, T::file,
    T::line; };
template <> struct probe<ls::fixed_kl_controller> : ls::fixed_kl_controller { using T =
    ls::fixed_kl_controller; using T::beta, T::update; };
template <> struct probe<ls::bf16> : ls::bf16 { using T = ls::bf16; using T::bits, T::from_bits; };
template <> struct probe<ls::index_error> : ls::index_error { using T = ls::index_error; using
    T::table, T::row, T::column, T::value, T::bound; };
template <> struct probe<ls::launch_error> : ls::launch_error { using T = ls::launch_error; using
    T::setting; };
template <> struct probe<ls::peer_failure> : ls::peer_failure { using T = ls::peer_failure; using
    T::rank, T::reason; };
template <> struct probe<ls::pending> : ls::pending { using T = ls::pending; using T::is_done,
    T::wait; };
template <> struct probe<ls::row_plan> : ls::row_plan { using T = ls::row_plan; using T::rows,
    T::origins; };
template <> struct probe<ls::running_moments> : ls::running_moments { using T = ls::running_moments;
    using T::update, T::total, T::scale; };
template <> struct probe<ls::shape_error> : ls::shape_error { using T = ls::shape_error; using
    T::argument, T::actual, T::expected; };
template <> struct probe<ls::tensor<float, ls::axis::flat>> : ls::tensor<float, ls::axis::flat> {
    using T = ls::tensor<float, ls::axis::flat>; using T::element_type, T::view_type,
    T::const_view_type, T::rank, T::view, T::data, T::begin, T::end, T::size, T::empty, T::extents,
    T::extent, T::stride, T::slice, T::select; };
template <> struct probe<ls::tensor_list> : ls::tensor_list { using T = ls::tensor_list; using
    T::begin, T::end, T::size, T::empty; };
template <> struct probe<ls::timeout_error> : ls::timeout_error { using T = ls::timeout_error; using
    T::missing, T::seconds; };
template <> struct probe<ls::token_count> : ls::token_count { using T = ls::token_count; using
    T::tokens, T::rows; };
template <> struct probe<ls::call_site> : ls::call_site { using T = ls::call_site; using T::file,
    T::line, T::file_name, T::here; };
template <> struct probe<ls::device> : ls::device { using T = ls::device; using T::value; };
template <> struct probe<ls::exceeded_limit> : ls::exceeded_limit { using T = ls::exceeded_limit;
    using T::table_kind; };
template <> struct probe<ls::host> : ls::host { using T = ls::host; using T::value; };
template <> struct probe<ls::importance_summary> : ls::importance_summary { using T =
    ls::importance_summary; using T::gap_mean, T::gap_max, T::weight_mean, T::effective_fraction,
    T::outside_fraction; };
template <> struct probe<ls::loss_summary> : ls::loss_summary { using T = ls::loss_summary; using
    T::loss; };
template <> struct probe<ls::policy_summary> : ls::policy_summary { using T = ls::policy_summary;
    using T::loss, T::clip_fraction, T::clip_low_fraction, T::clip_high_fraction,
    T::dual_clip_fraction, T::approx_kl_k1, T::approx_kl_k2, T::approx_kl_k3, T::ratio_mean,
    T::ratio_min, T::ratio_max, T::row_clip_low_fraction, T::row_clip_high_fraction,
    T::cispo_clip_fraction, T::kl_per_token, T::kl_per_row, T::entropy; };
template <> struct probe<ls::preference_summary> : ls::preference_summary { using T =
    ls::preference_summary; using T::loss, T::accuracy, T::chosen_reward, T::rejected_reward; };
template <> struct probe<ls::preflight_report> : ls::preflight_report { using T =
    ls::preflight_report; using T::ok, T::require_ok; };
template <> struct probe<ls::preset> : ls::preset { using T = ls::preset; using T::token_kl,
    T::kl_rewards, T::gae, T::discounted_returns, T::whiten, T::group_advantages, T::policy_loss; };
template <> struct probe<ls::reward_summary> : ls::reward_summary { using T = ls::reward_summary;
    using T::kl_per_token, T::kl_per_row, T::kl_per_row_token, T::score; };
template <> struct probe<ls::row_range> : ls::row_range { using T = ls::row_range; using T::size,
    T::empty; };
template <> struct probe<ls::slot> : ls::slot { using T = ls::slot; using T::end; };
template <> struct probe<ls::value_summary> : ls::value_summary { using T = ls::value_summary; using
    T::loss, T::clip_fraction, T::mean_squared_error, T::explained_variance, T::values, T::returns;
    };

// A field that goes or moves fails here, and so does a new one that is required.
template <class Field> Field given();
#define F(name) .name = given<decltype(T::name)>()
namespace of_adaptive_kl_options { using T = ls::adaptive_kl_options; using made =
    decltype(T{F(beta), F(target), F(horizon)}); }
namespace of_aggregate_loss_args { using T = ls::aggregate_loss_args<>; using made =
    decltype(T{F(losses), F(mask), F(normalizer), F(grad), F(stats), F(aggregation),
    F(grad_scale)}); }
namespace of_agree_on_steps_args { using T = ls::agree_on_steps_args; using made =
    decltype(T{F(rule), F(label)}); }
namespace of_all_gather_args { using T = ls::all_gather_args<>; using made = decltype(T{F(out),
    F(counts), F(label)}); }
namespace of_all_gather_coalesced_args { using T = ls::all_gather_coalesced_args; using made =
    decltype(T{F(out), F(bucket_bytes), F(label)}); }
namespace of_all_reduce_args { using T = ls::all_reduce_args; using made = decltype(T{F(op),
    F(label)}); }
namespace of_all_reduce_coalesced_args { using T = ls::all_reduce_coalesced_args; using made =
    decltype(T{F(op), F(bucket_bytes), F(label)}); }
namespace of_all_to_all_args { using T = ls::all_to_all_args<>; using made = decltype(T{F(out),
    F(send_counts), F(receive_counts), F(label)}); }
namespace of_any_rows { using T = ls::any_rows; using made = decltype(T{F(values), F(cu_seqlens),
    F(present)}); }
namespace of_any_view_args { using T = ls::any_view_args; using made = decltype(T{F(data), F(type),
    F(extents), F(strides), F(space), F(writable)}); }
namespace of_balance_args { using T = ls::balance_args; using made = decltype(T{F(label)}); }
namespace of_barrier_args { using T = ls::barrier_args; using made = decltype(T{F(label)}); }
namespace of_batch_counts { using T = ls::batch_counts; using made = decltype(T{F(tokens), F(rows),
    F(non_finite), F(first_non_finite)}); }
namespace of_bound_indices_args { using T = ls::bound_indices_args<>; using made =
    decltype(T{F(indices), F(mask), F(bound), F(name)}); }
namespace of_broadcast_args { using T = ls::broadcast_args; using made = decltype(T{F(root),
    F(label)}); }
namespace of_broadcast_coalesced_args { using T = ls::broadcast_coalesced_args; using made =
    decltype(T{F(root), F(bucket_bytes), F(label)}); }
namespace of_bucket { using T = ls::bucket; using made = decltype(T{F(type), F(members),
    F(layout)}); }
namespace of_bucket_options { using T = ls::bucket_options; using made = decltype(T{F(bucket_bytes),
    F(world_size)}); }
namespace of_choose_gpu_args { using T = ls::choose_gpu_args; using made =
    decltype(T{F(device_count)}); }
namespace of_clip_gradient_norm_args { using T = ls::clip_gradient_norm_args; using made =
    decltype(T{F(sharded), F(replicated), F(max_norm), F(label)}); }
namespace of_coalesced_plan_options { using T = ls::coalesced_plan_options; using made =
    decltype(T{F(bucket_bytes)}); }
namespace of_communicator_options { using T = ls::communicator_options; using made =
    decltype(T{F(timeout), F(warn_after), F(warning_sink), F(while_waiting)}); }
namespace of_count_ranks_args { using T = ls::count_ranks_args; using made = decltype(T{F(label)});
    }
namespace of_count_rows_args { using T = ls::count_rows_args; using made = decltype(T{F(label)}); }
namespace of_count_tokens_args { using T = ls::count_tokens_args<>; using made = decltype(T{F(mask),
    F(label)}); }
namespace of_cpu_options { using T = ls::cpu_options; using made = decltype(T{F(threads), F(simd)});
    }
namespace of_custom_loss_args { using T = ls::custom_loss_args<>; using made = decltype(T{F(input),
    .others = {}, F(mask), F(normalizer), F(grad), F(stats), F(aggregation), F(grad_scale)}); }
namespace of_discounted_returns_args { using T = ls::discounted_returns_args<>; using made =
    decltype(T{F(rewards), F(mask), F(advantages), F(returns), F(baselines), F(gamma), F(holes)}); }
namespace of_dpo_loss_args { using T = ls::dpo_loss_args<>; using made = decltype(T{F(chosen),
    F(rejected), F(ref_chosen), F(ref_rejected), F(mask), F(normalizer), F(grad_chosen),
    F(grad_rejected), F(chosen_rewards), F(rejected_rewards), F(stats), F(beta), F(objective),
    F(label_smoothing), F(aggregation), F(grad_scale)}); }
namespace of_drop_stale_rows_args { using T = ls::drop_stale_rows_args<>; using made =
    decltype(T{F(logprobs), F(rollout_logprobs), F(advantages), F(mask), F(weights), F(out),
    F(limit)}); }
namespace of_embed_args { using T = ls::embed_args<>; using made = decltype(T{F(indices), F(mask),
    F(out), F(name)}); }
namespace of_embed_grad_args { using T = ls::embed_grad_args<>; using made = decltype(T{F(indices),
    F(mask), F(grad_out), F(padding_index), F(accumulate), F(name)}); }
namespace of_exceeded_limit { using T = ls::exceeded_limit; using made = decltype(T{F(model),
    F(table), F(row), F(column), F(value), F(bound), F(message)}); }
namespace of_full_kl_args { using T = ls::full_kl_args<>; using made = decltype(T{F(ref_logits),
    F(mask), F(kl), F(grad_kl), F(grad), F(temperature)}); }
namespace of_gae_args { using T = ls::gae_args<>; using made = decltype(T{F(rewards), F(values),
    F(mask), F(advantages), F(returns), F(gamma), F(lambda), F(holes), F(bootstrap), F(row_lambdas),
    F(returns_lambda)}); }
namespace of_gather_args { using T = ls::gather_args<>; using made = decltype(T{F(out), F(root),
    F(counts), F(label)}); }
namespace of_gather_rows_args { using T = ls::gather_rows_args; using made = decltype(T{F(axis),
    F(pad_value), F(side), F(label)}); }
namespace of_gathered_rows { using T = ls::gathered_rows<ls::any_tensor>; using made =
    decltype(T{F(rows), F(counts), F(lengths)}); }
namespace of_gpu_choice { using T = ls::gpu_choice; using made = decltype(T{F(ordinal), F(id)}); }
namespace of_gpu_claim { using T = ls::gpu_claim; using made = decltype(T{F(host), F(gpu)}); }
namespace of_gradient_norm_args { using T = ls::gradient_norm_args; using made =
    decltype(T{F(sharded), F(replicated), F(label)}); }
namespace of_group_advantages_args { using T = ls::group_advantages_args<>; using made =
    decltype(T{F(scores), F(groups), F(group_size), F(advantages), F(flat), F(baseline), F(scale),
    F(eps), F(keep_lone_scores), F(label)}); }
namespace of_host_pool { using T = ls::host_pool; using made = decltype(T{F(hosts), F(dialect)}); }
namespace of_host_slots { using T = ls::host_slots; using made = decltype(T{F(name), F(slots)}); }
namespace of_hostfile_args { using T = ls::hostfile_args; using made = decltype(T{F(dialect),
    F(default_slots)}); }
namespace of_importance_weights_args { using T = ls::importance_weights_args<>; using made =
    decltype(T{F(old_logprobs), F(rollout_logprobs), F(mask), F(weights), F(kept), F(stats),
    F(level), F(low), F(high), F(outside), F(judged_by), F(log_ratio_clamp)}); }
namespace of_keep_above_quantile_args { using T = ls::keep_above_quantile_args<>; using made =
    decltype(T{F(values), F(mask), F(weights), F(out), F(quantile), F(label)}); }
namespace of_kl_rewards_args { using T = ls::kl_rewards_args<>; using made = decltype(T{F(logprobs),
    F(ref_logprobs), F(scores), F(token_scores), F(mask), F(rewards), F(stats), F(beta),
    F(estimator), F(log_ratio_clamp), F(kl_clamp), F(score_clip), F(placement)}); }
namespace of_layout_options { using T = ls::layout_options; using made = decltype(T{F(world_size),
    F(store_reals_as)}); }
namespace of_linear_logprobs_args { using T = ls::linear_logprobs_args<>; using made =
    decltype(T{F(weight), F(product), F(tokens), F(mask), F(logprobs), F(entropy), F(logsumexp),
    F(temperature), F(ignore_index), F(soft_cap), F(workspace_bytes), F(most_live_tokens), F(shard),
    F(name), F(label)}); }
namespace of_linear_logprobs_grad_args { using T = ls::linear_logprobs_grad_args<>; using made =
    decltype(T{F(weight), F(product), F(tokens), F(mask), F(grad_logprobs), F(grad_entropy),
    F(saved_logsumexp), F(saved_entropy), F(grad_hidden), F(grad_weight), F(accumulate),
    F(temperature), F(ignore_index), F(soft_cap), F(workspace_bytes), F(most_live_tokens), F(shard),
    F(name)}); }
namespace of_masked_moments_args { using T = ls::masked_moments_args<>; using made =
    decltype(T{F(values), F(mask), F(label)}); }
namespace of_matrix_product { using T = ls::matrix_product; using made = decltype(T{F(left),
    F(right), F(out), F(accumulate), F(stream), F(site)}); }
namespace of_metric { using T = ls::metric; using made = decltype(T{F(name), F(value), F(op),
    F(weight)}); }
namespace of_minibatches_args { using T = ls::minibatches_args; using made = decltype(T{F(rows),
    F(size), F(rule), F(label)}); }
namespace of_model_limits { using T = ls::model_limits; using made = decltype(T{F(name),
    F(vocabulary), F(positions), F(generates)}); }
namespace of_moments { using T = ls::moments; using made = decltype(T{F(count), F(mean),
    F(variance), F(unbiased_variance)}); }
namespace of_normalize_weights_args { using T = ls::normalize_weights_args<>; using made =
    decltype(T{F(weights), F(mask), F(out), F(mean_of_rows), F(label)}); }
namespace of_pack_args { using T = ls::pack_args<>; using made = decltype(T{F(layout), F(buffer)});
    }
namespace of_packed_rows { using T = ls::packed_rows<ls::any_view>; using made =
    decltype(T{F(values), F(cu_seqlens)}); }
namespace of_pad_to_common_args { using T = ls::pad_to_common_args; using made = decltype(T{F(axis),
    F(pad_value), F(side), F(label)}); }
namespace of_pairwise_loss_args { using T = ls::pairwise_loss_args<>; using made =
    decltype(T{F(chosen), F(rejected), F(margins), F(mask), F(normalizer), F(grad_chosen),
    F(grad_rejected), F(stats), F(centering), F(aggregation), F(grad_scale)}); }
namespace of_place_ranks_args { using T = ls::place_ranks_args; using made = decltype(T{F(ranks)});
    }
namespace of_policy_loss_args { using T = ls::policy_loss_args<>; using made =
    decltype(T{F(logprobs), F(old_logprobs), F(advantages), F(mask), F(normalizer), F(grad),
    F(stats), F(clip_low), F(clip_high), F(dual_clip), F(log_ratio_clamp), F(ratio), F(weights),
    F(aggregation), F(grad_scale), F(objective), F(sapo_positive), F(sapo_negative),
    F(ref_logprobs), F(kl_weight), F(estimator), F(kl_log_ratio_clamp), F(kl_clamp),
    F(kl_times_ratio), F(entropy), F(entropy_weight), F(grad_entropy)}); }
namespace of_position_ids_args { using T = ls::position_ids_args<>; using made = decltype(T{F(mask),
    F(positions), F(pad_value)}); }
namespace of_preflight_args { using T = ls::preflight_args<>; using made = decltype(T{F(tokens),
    F(mask), F(new_tokens)}); }
namespace of_preflight_report { using T = ls::preflight_report; using made = decltype(T{F(exceeded),
    F(longest_row), F(fitting_length), F(fitting_new_tokens)}); }
namespace of_preset { using T = ls::preset; using made = decltype(T{F(holes), F(placement),
    F(score_clip), F(kl_clamp), F(clamps_only_k3), F(kl_log_ratio_clamp), F(log_ratio_clamp),
    F(dual_clip), F(sequence_ratio), F(sequence_log_ratio_clamp), F(whiten_eps), F(variance_floor),
    F(unbiased), F(group_eps), F(keep_lone_scores)}); }
namespace of_rank_place { using T = ls::rank_place; using made = decltype(T{F(host), F(node_rank),
    F(local_rank), F(local_size), F(slot)}); }
namespace of_rebalance_rows_args { using T = ls::rebalance_rows_args; using made =
    decltype(T{F(plan), F(label)}); }
namespace of_receive_args { using T = ls::receive_args; using made = decltype(T{F(from), F(label)});
    }
namespace of_reduce_args { using T = ls::reduce_args; using made = decltype(T{F(op), F(root),
    F(label)}); }
namespace of_reduce_metrics_args { using T = ls::reduce_metrics_args; using made =
    decltype(T{F(label)}); }
namespace of_reduce_scatter_args { using T = ls::reduce_scatter_args<>; using made =
    decltype(T{F(out), F(op), F(counts), F(label)}); }
namespace of_reduce_stats_args { using T = ls::reduce_stats_args; using made =
    decltype(T{F(label)}); }
namespace of_reduced_metric { using T = ls::reduced_metric; using made = decltype(T{F(value),
    F(weight), F(ranks)}); }
namespace of_remove_padding_args { using T = ls::remove_padding_args<>; using made =
    decltype(T{F(mask), F(out)}); }
namespace of_require_equal_args { using T = ls::require_equal_args; using made = decltype(T{F(name),
    F(value)}); }
namespace of_response_mask_args { using T = ls::response_mask_args<>; using made =
    decltype(T{F(tokens), F(end_tokens), F(mask), F(lengths), F(ended)}); }
namespace of_restore_padding_args { using T = ls::restore_padding_args<>; using made =
    decltype(T{F(mask), F(out), F(pad_value), F(side)}); }
namespace of_row_offsets_args { using T = ls::row_offsets_args<>; using made = decltype(T{F(mask),
    F(cu_seqlens)}); }
namespace of_row_range { using T = ls::row_range; using made = decltype(T{F(begin), F(end)}); }
namespace of_sample_tokens_args { using T = ls::sample_tokens_args<>; using made =
    decltype(T{F(row_ids), F(mask), F(tokens), F(logprobs), F(filtered_logprobs), F(probabilities),
    F(seed), F(step), F(steps), F(temperature), F(top_k), F(top_p), F(min_p), F(greedy)}); }
namespace of_scatter_args { using T = ls::scatter_args<>; using made = decltype(T{F(out), F(root),
    F(counts), F(label)}); }
namespace of_select_hosts_args { using T = ls::select_hosts_args; using made =
    decltype(T{F(include), F(exclude)}); }
namespace of_send_args { using T = ls::send_args; using made = decltype(T{F(to), F(label)}); }
namespace of_shape_scores_args { using T = ls::shape_scores_args<>; using made =
    decltype(T{F(scores), F(out), F(ended), F(unended_penalty), F(lengths), F(max_length),
    F(overlong_buffer), F(overlong_penalty), F(divisor), F(low), F(high)}); }
namespace of_sharded_embed_args { using T = ls::sharded_embed_args<>; using made =
    decltype(T{F(shard), F(indices), F(mask), F(out), F(name), F(label)}); }
namespace of_sharded_embed_grad_args { using T = ls::sharded_embed_grad_args<>; using made =
    decltype(T{F(shard), F(indices), F(mask), F(grad_out), F(padding_index), F(accumulate),
    F(name)}); }
namespace of_sharded_logprobs_args { using T = ls::sharded_logprobs_args<>; using made =
    decltype(T{F(shard), F(tokens), F(mask), F(logprobs), F(entropy), F(logsumexp), F(temperature),
    F(ignore_index), F(name), F(label)}); }
namespace of_sharded_logprobs_grad_args { using T = ls::sharded_logprobs_grad_args<>; using made =
    decltype(T{F(shard), F(tokens), F(mask), F(grad_logprobs), F(grad_entropy), F(saved_logsumexp),
    F(saved_entropy), F(grad), F(temperature), F(ignore_index), F(name)}); }
namespace of_slot { using T = ls::slot; using made = decltype(T{F(type), F(count), F(offset)}); }
namespace of_soft_cap_args { using T = ls::soft_cap_args<>; using made = decltype(T{F(mask), F(out),
    F(cap)}); }
namespace of_soft_cap_grad_args { using T = ls::soft_cap_grad_args<>; using made =
    decltype(T{F(mask), F(grad_out), F(grad), F(cap)}); }
namespace of_split_args { using T = ls::split_args; using made = decltype(T{F(color), F(key),
    F(name), F(label)}); }
namespace of_spread_to_tokens_args { using T = ls::spread_to_tokens_args<>; using made =
    decltype(T{F(values), F(mask), F(out), F(mean)}); }
namespace of_sum_tokens_args { using T = ls::sum_tokens_args<>; using made = decltype(T{F(values),
    F(mask), F(out), F(mean)}); }
namespace of_token_kl_args { using T = ls::token_kl_args<>; using made = decltype(T{F(logprobs),
    F(ref_logprobs), F(mask), F(kl), F(grad), F(estimator), F(log_ratio_clamp), F(kl_clamp)}); }
namespace of_token_logprobs_args { using T = ls::token_logprobs_args<>; using made =
    decltype(T{F(tokens), F(mask), F(logprobs), F(entropy), F(logsumexp), F(temperature),
    F(ignore_index), F(refuse_non_finite), F(name)}); }
namespace of_token_logprobs_grad_args { using T = ls::token_logprobs_grad_args<>; using made =
    decltype(T{F(tokens), F(mask), F(grad_logprobs), F(grad_entropy), F(saved_logsumexp),
    F(saved_entropy), F(grad), F(logprobs), F(entropy), F(temperature), F(ignore_index), F(name)});
    }
namespace of_token_origin { using T = ls::token_origin; using made = decltype(T{F(rank), F(call),
    F(row), F(column)}); }
namespace of_unpack_args { using T = ls::unpack_args<>; using made = decltype(T{F(layout),
    F(buffer)}); }
namespace of_value_loss_args { using T = ls::value_loss_args<>; using made = decltype(T{F(values),
    F(old_values), F(returns), F(mask), F(normalizer), F(grad), F(stats), F(clip), F(aggregation),
    F(grad_scale)}); }
namespace of_value_spread { using T = ls::value_spread; using made = decltype(T{F(mean), F(std),
    F(min), F(max)}); }
namespace of_vocab_shard { using T = ls::vocab_shard; using made = decltype(T{F(group), F(first),
    F(vocabulary)}); }
namespace of_whiten_args { using T = ls::whiten_args<>; using made = decltype(T{F(values), F(mask),
    F(out), F(eps), F(variance_floor), F(unbiased), F(keep_mean), F(per_row), F(label)}); }
namespace of_world_description { using T = ls::world_description; using made =
    decltype(T{F(launcher), F(rank), F(size), F(local_rank), F(local_size), F(node_rank),
    F(master_address), F(master_port), F(job)}); }
namespace of_write_loss_args { using T = ls::write_loss_args<>; using made = decltype(T{F(out)}); }
#undef F
// clang-format on
// NOLINTEND(misc-unused-using-decls, misc-use-internal-linkage, bugprone-macro-parentheses)
