# The released headers, and the public names that each makes visible when it is the only one included.
# A later release adds to this file, and never takes from it.

# group(<group> <name>...). A name is in namespace lockstep, or is a macro. With {} it is a complete type.
group(aggregate_loss aggregate_loss_args<>{} aggregate_loss)
group(aggregation aggregation{} normalizer{} loss_summary{} loss_stats{} token_count{} count_tokens_args<>{}
    count_rows_args{} count_tokens count_rows)
group(agreement steps_of{} agree_on_steps_args{} minibatches_args{} row_range{} count_ranks_args{}
    require_equal_args{} agree_on_steps minibatches count_ranks require_equal)
group(any_tensor any_tensor{})
group(any_view any_view_args{} any_view{})
group(as_view as_view as_device_view as_any_view)
group(async pending{} all_reduce_async all_reduce_coalesced_async)
group(bounded_indices bounded_indices{} bound_indices_args<>{} bound_indices)
group(buckets default_bucket_bytes bucket{} bucket_options{} plan_buckets)
group(cblas cblas_product{})
group(coalesced all_reduce_coalesced_args{} broadcast_coalesced_args{} all_gather_coalesced_args{}
    all_reduce_coalesced broadcast_coalesced all_gather_coalesced)
group(coalesced_plan coalesced_plan_options{} coalesced_plan{})
group(collectives all_reduce_args{} reduce_args{} broadcast_args{} all_reduce reduce broadcast
    all_gather_args<>{} gather_args<>{} all_gather gather reduce_scatter_args<>{} scatter_args<>{}
    all_to_all_args<>{} reduce_scatter scatter all_to_all)
group(communicator scope_guard{} communicator{} local barrier_args{} barrier op{} name_of
    communicator_options{})
group(conformance conformance_needs{} conformance_check conformance_checks conformance_failure{})
group(connect connect connect_as run)
group(connect_over Transport connect_over)
group(core call_site{} LOCKSTEP_PORTABLE error{} argument_error{} shape_error{} index_error{}
    collective_mismatch{} peer_failure{} timeout_error{} launch_error{} LOCKSTEP_VERSION_MAJOR
    LOCKSTEP_VERSION_MINOR LOCKSTEP_VERSION_PATCH)
group(cpu_executor cpu_options{} cpu_executor{} executor)
group(cublas cublas_product{})
group(cuda_error cuda_error{})
group(cuda_executor cuda_options{} cuda_executor{})
group(custom_loss custom_loss_args<>{} custom_loss)
group(deepspeed_world decode_world_info)
group(devices choose_gpu_args{} gpu_choice{} gpu_claim{} choose_gpu require_own_gpus)
group(dlpack dlpack_ptr as_dlpack_args{} as_dlpack)
group(dtype dtype{} element dtype_of size_of name_of half_float bf16{} f16{} real{} integer{} flag{})
group(embed embed_args<>{} embed_grad_args<>{} embed embed_grad)
group(field no_mask_t{} no_mask packed_rows any_rows{} packed)
group(flight_trace flight_trace write_flight_trace)
group(full_kl full_kl_args<>{} full_kl)
group(gae hole_rule{} gae_args<>{} discounted_returns_args<>{} gae discounted_returns)
group(group_advantages group_advantages_args<>{} group_advantages group_baseline{} group_scale{})
group(hostfile hostfile_args{} parse_hostfile read_hostfile)
group(hostfile_world world_from_hosts)
group(hosts hostfile_dialect{} host_slots{} host_pool{} select_hosts_args{} place_ranks_args{} rank_place{}
    select_hosts place_ranks)
group(importance_weights weight_level{} outside_rule{} importance_summary{} importance_stats{}
    importance_weights_args<>{} importance_weights)
group(kl kl_estimator{} token_kl_args<>{} token_kl)
group(kl_controller adaptive_kl_options{} adaptive_kl_controller{} fixed_kl_controller{})
group(kl_rewards score_placement{} reward_summary{} reward_stats{} kl_rewards_args<>{} kl_rewards)
group(launcher launcher_kind{} world_description{} name_of describe_world expand_node_list)
group(layout slot_alignment slot{} layout_options{} basic_layout pack_layout{} make_layout tensor_list{})
group(linear_logprobs default_linear_workspace_bytes linear_logprobs_args<>{} linear_logprobs_grad_args<>{}
    linear_logprobs linear_logprobs_grad)
group(logprobs token_logprobs_args<>{} token_logprobs_grad_args<>{} token_logprobs token_logprobs_grad)
group(matrix_product matrix_product{} product_function)
group(mdspan as_view as_device_view)
group(metrics metric{} reduced_metric{} reduce_metrics_args{} reduce_metrics)
group(moments moments{} masked_moments_args<>{} masked_moments)
group(mpi mpi_error{} mpi::connect mpi::run)
group(nccl nccl_error{} nccl_options{} nccl::attach nccl::connect nccl::run)
group(norm gradient_norm_args{} clip_gradient_norm_args{} gradient_norm clip_gradient_norm)
group(pack pack_args<>{} unpack_args<>{} pack unpack)
group(padding row_offsets_args<>{} remove_padding_args<>{} restore_padding_args<>{} row_offsets remove_padding
    restore_padding)
group(policy_loss policy_objective{} ratio_level{} policy_loss_args<>{} policy_loss policy_summary{}
    policy_stats{})
group(position_ids position_ids_args<>{} position_ids)
group(preference_loss dpo_objective{} preference_summary{} preference_stats{} dpo_loss_args<>{}
    pairwise_loss_args<>{} dpo_loss pairwise_loss)
group(preflight model_limits{} exceeded_limit{} preflight_report{} preflight_args<>{} preflight)
group(presets preset{} presets::verl presets::openrlhf presets::trl presets::trlx presets::trlx_distributed
    presets::deepspeed_chat)
group(rank_body rank_body)
group(rebalance row_plan{} balance_args{} rebalance_rows_args{} balance_by_count balance_by_tokens
    rebalance_rows restore_rows)
group(response_mask response_mask_args<>{} response_mask)
group(row_values sum_tokens_args<>{} spread_to_tokens_args<>{} sum_tokens spread_to_tokens)
group(run_processes run_processes)
group(run_threads run_threads)
group(running_moments running_moments{})
group(sample_tokens sample_tokens_args<>{} sample_tokens)
group(saved_state state_bytes restore_state save_state load_state)
group(send send_args{} receive_args{} send receive)
group(shape_scores shape_scores_args<>{} shape_scores)
group(sharded_embed sharded_embed_args<>{} sharded_embed_grad_args<>{} sharded_embed sharded_embed_grad)
group(sharded_logprobs sharded_logprobs_args<>{} sharded_logprobs_grad_args<>{} sharded_logprobs
    sharded_logprobs_grad)
group(side side{})
group(simd_level simd_level{} name_of is_supported)
group(soft_cap soft_cap_args<>{} soft_cap_grad_args<>{} soft_cap soft_cap_grad)
group(split split_args{} split)
group(stats token_origin{} batch_counts{} basic_stats reduce_stats_args{} reduce_stats)
group(tensor tensor<float>{})
group(token_filters normalize_weights_args<>{} drop_stale_rows_args<>{} keep_above_quantile_args<>{}
    normalize_weights drop_stale_rows keep_above_quantile)
group(uneven pad_to_common_args{} gather_rows_args{} gathered_rows pad_to_common gather_rows)
group(value_loss value_spread{} value_summary{} value_stats{} value_loss_args<>{} value_loss)
group(view axis::batch{} axis::seq{} axis::token{} axis::vocab{} axis::position{} axis::feature{} axis::flat{}
    axis::rank{} axis::fixed memory_space{} host{} device{} dynamic_extent max_rank basic_view tensor
    view<float>{} device_view<float>{})
group(vocab_shard vocab_shard{})
group(whiten whiten_args<>{} whiten)
group(write_loss write_loss_args<>{} write_loss)

# header(<path> <group or header>...). Naming another header stands for all of its groups.
header(comm/communicator.hpp any_view communicator core dtype simd_level view)
header(comm/connect.hpp comm/communicator.hpp exec/cpu_executor.hpp connect launcher rank_body)
header(comm/connect_over.hpp comm/communicator.hpp connect_over)
header(comm/flight_trace.hpp comm/communicator.hpp flight_trace)
header(comm/run_processes.hpp comm/communicator.hpp exec/cpu_executor.hpp launcher rank_body run_processes)
header(comm/run_threads.hpp comm/communicator.hpp exec/cpu_executor.hpp launcher rank_body run_threads)
header(comm/split.hpp comm/communicator.hpp split)
header(conformance.hpp comm/split.hpp reduce/agreement.hpp reduce/async.hpp reduce/metrics.hpp
    reduce/rebalance.hpp reduce/send.hpp reduce/uneven.hpp conformance)
header(cuda.cuh lockstep.hpp cuda_error cuda_executor)
header(embed/embed.hpp exec/cpu_executor.hpp tensor/tensor.hpp bounded_indices embed)
header(embed/position_ids.hpp exec/cpu_executor.hpp position_ids)
header(embed/preflight.hpp exec/cpu_executor.hpp preflight)
header(embed/sharded_embed.hpp comm/communicator.hpp embed/embed.hpp sharded_embed vocab_shard)
header(exec/cpu_executor.hpp tensor/field.hpp cpu_executor simd_level)
header(interop/cblas.hpp any_view cblas core dtype matrix_product view)
header(interop/cublas.cuh any_view core cublas cuda_error dtype matrix_product view)
header(interop/dlpack.hpp tensor/as_view.hpp dlpack)
header(interop/mdspan.hpp tensor/as_view.hpp mdspan)
header(interop/thrust.cuh tensor/as_view.hpp)
header(interop/torch.hpp tensor/as_view.hpp)
header(launch/deepspeed_world.hpp core deepspeed_world hosts)
header(launch/devices.hpp core devices launcher)
header(launch/hostfile.hpp core hostfile hosts)
header(launch/hostfile_world.hpp core hostfile_world hosts launcher)
header(lockstep.hpp comm/connect.hpp comm/connect_over.hpp comm/flight_trace.hpp comm/run_processes.hpp
    comm/run_threads.hpp comm/split.hpp embed/position_ids.hpp embed/preflight.hpp embed/sharded_embed.hpp
    launch/deepspeed_world.hpp launch/devices.hpp launch/hostfile.hpp launch/hostfile_world.hpp
    pack/padding.hpp reduce/agreement.hpp reduce/async.hpp reduce/metrics.hpp reduce/norm.hpp
    reduce/rebalance.hpp reduce/send.hpp reduce/uneven.hpp rl/aggregate_loss.hpp rl/custom_loss.hpp
    rl/full_kl.hpp rl/importance_weights.hpp rl/kl_controller.hpp rl/linear_logprobs.hpp
    rl/preference_loss.hpp rl/presets.hpp rl/response_mask.hpp rl/running_moments.hpp rl/sample_tokens.hpp
    rl/shape_scores.hpp rl/sharded_logprobs.hpp rl/token_filters.hpp rl/value_loss.hpp rl/write_loss.hpp
    tensor/as_view.hpp)
header(mpi.hpp lockstep.hpp mpi)
header(nccl.cuh cuda.cuh nccl)
header(pack/buckets.hpp any_view buckets core dtype layout view)
header(pack/pack.hpp exec/cpu_executor.hpp layout pack)
header(pack/padding.hpp exec/cpu_executor.hpp padding side)
header(reduce/agreement.hpp comm/communicator.hpp tensor/field.hpp agreement)
header(reduce/async.hpp reduce/coalesced.hpp reduce/collectives.hpp async)
header(reduce/coalesced.hpp comm/communicator.hpp pack/buckets.hpp pack/pack.hpp coalesced coalesced_plan)
header(reduce/collectives.hpp comm/communicator.hpp exec/cpu_executor.hpp collectives)
header(reduce/metrics.hpp comm/communicator.hpp metrics)
header(reduce/moments.hpp comm/communicator.hpp exec/cpu_executor.hpp moments)
header(reduce/norm.hpp comm/communicator.hpp exec/cpu_executor.hpp pack/buckets.hpp coalesced_plan norm)
header(reduce/rebalance.hpp comm/communicator.hpp exec/cpu_executor.hpp tensor/tensor.hpp any_tensor
    rebalance)
header(reduce/send.hpp comm/communicator.hpp exec/cpu_executor.hpp send)
header(reduce/uneven.hpp comm/communicator.hpp exec/cpu_executor.hpp tensor/tensor.hpp any_tensor side uneven)
header(rl/aggregate_loss.hpp comm/communicator.hpp exec/cpu_executor.hpp aggregate_loss aggregation stats)
header(rl/custom_loss.hpp comm/communicator.hpp exec/cpu_executor.hpp aggregation custom_loss stats)
header(rl/full_kl.hpp exec/cpu_executor.hpp full_kl)
header(rl/gae.hpp exec/cpu_executor.hpp gae)
header(rl/group_advantages.hpp comm/communicator.hpp exec/cpu_executor.hpp group_advantages)
header(rl/importance_weights.hpp comm/communicator.hpp exec/cpu_executor.hpp importance_weights stats)
header(rl/kl_controller.hpp core dtype kl_controller saved_state)
header(rl/kl_rewards.hpp comm/communicator.hpp exec/cpu_executor.hpp kl kl_rewards stats)
header(rl/linear_logprobs.hpp comm/communicator.hpp embed/embed.hpp rl/logprobs.hpp rl/soft_cap.hpp
    linear_logprobs matrix_product vocab_shard)
header(rl/logprobs.hpp exec/cpu_executor.hpp tensor/tensor.hpp bounded_indices logprobs)
header(rl/policy_loss.hpp comm/communicator.hpp exec/cpu_executor.hpp aggregation kl policy_loss stats)
header(rl/preference_loss.hpp comm/communicator.hpp exec/cpu_executor.hpp aggregation preference_loss stats)
header(rl/presets.hpp rl/gae.hpp rl/group_advantages.hpp rl/kl_rewards.hpp rl/policy_loss.hpp rl/whiten.hpp
    presets)
header(rl/response_mask.hpp exec/cpu_executor.hpp response_mask)
header(rl/row_values.hpp exec/cpu_executor.hpp row_values)
header(rl/running_moments.hpp reduce/moments.hpp running_moments saved_state)
header(rl/sample_tokens.hpp exec/cpu_executor.hpp sample_tokens)
header(rl/shape_scores.hpp exec/cpu_executor.hpp shape_scores)
header(rl/sharded_logprobs.hpp comm/communicator.hpp rl/logprobs.hpp sharded_logprobs vocab_shard)
header(rl/soft_cap.hpp exec/cpu_executor.hpp soft_cap)
header(rl/token_filters.hpp comm/communicator.hpp rl/row_values.hpp token_filters)
header(rl/value_loss.hpp reduce/moments.hpp aggregation stats value_loss)
header(rl/whiten.hpp reduce/moments.hpp whiten)
header(rl/write_loss.hpp comm/communicator.hpp exec/cpu_executor.hpp aggregation stats write_loss)
header(tensor/as_view.hpp any_view as_view core dtype view)
header(tensor/field.hpp any_view core dtype field view)
header(tensor/tensor.hpp core dtype tensor view)
