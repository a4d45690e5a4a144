// The host's call forms, members and constants that names.cpp leaves out. It only has to compile.
#include <array>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <map>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "calls.hpp"

// NOLINTBEGIN(misc-use-internal-linkage)
template void every_call(ls::cpu_executor&, ls::communicator&, operands<as_tensors>&);
template void every_call(ls::cpu_executor&, ls::communicator&, operands<as_views<ls::host>>&);
template void every_call(ls::cpu_executor&, ls::communicator&, operands<as_packed<ls::host>>&);
template void every_call(ls::cpu_executor&, ls::communicator&, operands<as_any_views>&);
template void every_call(ls::cpu_executor&, ls::communicator&, operands<as_any_rows>&);

// Base classes.
template <class Base, class... Derived>
constexpr bool is_base_of_all = (std::is_convertible_v<Derived*, Base*> && ...);
static_assert(is_base_of_all<std::runtime_error, ls::error>);
static_assert(
    is_base_of_all<ls::error, ls::argument_error, ls::shape_error, ls::index_error,
                   ls::collective_mismatch, ls::peer_failure, ls::timeout_error, ls::launch_error>);
static_assert(
    is_base_of_all<ls::batch_counts, ls::loss_summary, ls::policy_summary, ls::value_summary,
                   ls::preference_summary, ls::reward_summary, ls::importance_summary>);

// The summaries have a base class, so designators cannot show the order of their fields.
template <class Summary, class... Fields>
constexpr bool in_order(Fields Summary::*... fields) {
  double given = 0;
  const Summary summary = {{}, (static_cast<void>(fields), ++given)...};
  double expected = 0;
  return ((summary.*fields == ++expected) && ...);
}
using P = ls::policy_summary;
static_assert(in_order(&P::loss, &P::clip_fraction, &P::clip_low_fraction, &P::clip_high_fraction,
                       &P::dual_clip_fraction, &P::approx_kl_k1, &P::approx_kl_k2, &P::approx_kl_k3,
                       &P::ratio_mean, &P::ratio_min, &P::ratio_max, &P::row_clip_low_fraction,
                       &P::row_clip_high_fraction, &P::cispo_clip_fraction, &P::kl_per_token,
                       &P::kl_per_row, &P::entropy));
using V = ls::value_summary;
static_assert(in_order(&V::loss, &V::clip_fraction, &V::mean_squared_error,
                       &V::explained_variance));
static_assert(V{{}, 1, 2, 3, 4, {.mean = 5}, {.mean = 6}}.returns.mean == 6);
using D = ls::preference_summary;
static_assert(in_order(&D::loss, &D::accuracy, &D::chosen_reward, &D::rejected_reward));
using R = ls::reward_summary;
static_assert(in_order(&R::kl_per_token, &R::kl_per_row, &R::kl_per_row_token, &R::score));
using I = ls::importance_summary;
static_assert(in_order(&I::gap_mean, &I::gap_max, &I::weight_mean, &I::effective_fraction,
                       &I::outside_fraction));

// Constants, and what works at compile time.
static_assert(ls::max_rank >= 8 && ls::dynamic_extent == -1 && ls::slot_alignment == 16);
static_assert(ls::dtype_of<const ls::bf16> == ls::dtype::bf16 && ls::size_of(ls::dtype::f16) == 2);
static_assert(ls::name_of(ls::dtype::i64) == "int64" && ls::name_of(ls::op::sum) == "sum");
static_assert(ls::name_of(ls::simd_level::avx2) == "avx2");
static_assert(std::string_view(ax::batch::name) == "batch");
static_assert(ls::element<ls::f16> && !ls::element<void*>);
static_assert(ls::executor<ls::cpu_executor> && !ls::executor<int>);
static_assert(ls::rank_body<void (*)(ls::communicator&)> && !ls::rank_body<void (*)()>);
static_assert(ls::exceeded_limit::table_kind::vocabulary !=
              ls::exceeded_limit::table_kind::positions);
static_assert(ls::real(2) == 2.0 && ls::integer(2U) == 2 && ls::flag(1));
static_assert(ls::bf16(1).bits() == 0x3f80 && ls::f16::from_bits(0x3c00) == 1.0F);
static_assert(std::numeric_limits<ls::f16>::max() == 65504.0F &&
              std::numeric_limits<ls::bf16>::digits == 8);
static_assert(ls::make_layout(std::array{ls::slot{.type = ls::dtype::f32, .count = 4}}).bytes() ==
              16);
static_assert(ls::presets::verl.keep_lone_scores);
static_assert(std::equality_comparable<ls::host_pool> && std::equality_comparable<ls::host_slots> &&
              std::equality_comparable<ls::rank_place> &&
              std::equality_comparable<ls::token_origin>);

// What a program may keep in its own classes and containers.
template <class... Types>
constexpr bool can_move = (std::is_move_constructible_v<Types> && ...);
template <class... Types>
constexpr bool can_copy = (std::copyable<Types> && ...);
static_assert(can_move<ls::cpu_executor, ls::scope_guard, ls::coalesced_plan, ls::policy_stats>);
static_assert(std::movable<ls::communicator> && std::movable<ls::pending>);
static_assert(
    can_copy<ls::any_view, ls::any_tensor, ls::bounded_indices, ls::row_plan, ls::token_count,
             ls::normalizer, ls::pack_layout, ls::running_moments, ls::adaptive_kl_controller,
             ls::fixed_kl_controller, ls::gae_args<>, ls::communicator_options>);
static_assert(std::is_trivially_copyable_v<ls::bf16> && sizeof(ls::bf16) == 2 &&
              sizeof(ls::f16) == 2);

void views(float* data, std::vector<float>& flat, ls::call_site site) {
  struct own_axis {};
  using matrix = ls::view<float, ax::batch, ax::seq>;
  using on_device = ls::device_view<float, ax::batch, ax::seq>;
  const matrix view(data, 2, std::size_t{3}, site);
  is<float>(view(0, 1));
  is<matrix>(matrix::strided(data, {2, 3}, {3, 1}, site));
  is<matrix>(view.slice(ax::seq{}, 0, 1, site));
  is<ls::view<float, ax::seq>>(view.select(ax::batch{}, 0, site));
  is<ls::view<float, ax::seq, ax::batch>>(view.permute(ax::seq{}, ax::batch{}));
  is<std::array<std::int64_t, 2>>(view.extents());
  is<std::int64_t>(view.extent(ax::seq{}) + view.stride(ax::seq{}));
  is<float*>(ls::view<float, own_axis, ax::fixed<ax::vocab, 4>>(data, 2).data());

  using owner = ls::tensor<float, ax::batch, ax::seq>;
  owner tensor(2, 3, site);
  tensor = owner({2, 3});
  tensor = owner(view.extents());
  const ls::view<const float, ax::batch, ax::seq> read_only = tensor;
  is<matrix>(tensor.view());
  is<float>(std::as_const(tensor)(0, 1));

  const std::int64_t extents[] = {2, 3};
  ls::any_view any({.data = data, .type = ls::dtype::f32, .extents = extents}, site);
  any = read_only;
  is<matrix>(ls::as_view<ax::batch, ax::seq>(flat, 2, 3));
  is<on_device>(ls::as_device_view<ax::batch, ax::seq>(flat, 2, 3));
  is<ls::view<float, ax::flat>>(ls::as_view<ax::flat>(flat));
  is<matrix>(ls::as_view<float, ax::batch, ax::seq>(any, site));
  is<on_device>(ls::as_device_view<float, ax::batch, ax::seq>(any, site));
  is<ls::any_view>(ls::as_any_view(any, site));
  is<ls::any_view>(ls::packed(ls::as_view<ax::token>(flat), any).cu_seqlens);

  const ls::tensor_list list = {tensor, any};
  is<ls::any_view>(list[0]);
  is<std::vector<ls::bucket>>(ls::plan_buckets(list, {}, site));

  ls::bf16 half = 0.5;
  ((half += 1) -= 1) *= 2;
  is<ls::f16>(ls::f16(half /= 2));
}

void bounded(ls::cpu_executor& exec, operands<as_tensors>& x, ls::call_site site) {
  const ls::bounded_indices ids = ls::bound_indices(exec, {.indices = x.ids, .bound = 9}, site);
  ls::embed(exec, x.table, {.indices = ids, .out = x.hidden});
  ls::token_logprobs(exec, x.logits.view(), {.tokens = ids, .logprobs = x.out});
  ls::gae(exec, ls::presets::openrlhf.gae(
                    {.rewards = x.in, .values = x.in, .mask = x.mask, .advantages = x.out}));
}

struct own_transport {
  [[nodiscard]] int rank() const;
  [[nodiscard]] int size() const;
  void start_all_gather(std::span<const std::byte> mine);
  std::optional<std::span<const std::byte>> wait(double seconds);
};
static_assert(ls::Transport<own_transport>);

void train(ls::communicator& comm);

void ranks(ls::call_site site) {
  const ls::communicator_options options = {
      .timeout = 60, .warning_sink = [](std::string_view) {}, .while_waiting = [] {}};
  ls::communicator comm = ls::connect();
  comm = ls::connect(options, site);
  comm = ls::connect_as(ls::describe_world(site), options, site);
  comm = ls::connect_over(own_transport{}, options, site);
  comm = ls::connect_over<own_transport>({});
  comm = ls::split(comm, {.color = 0}, site);
  comm = ls::communicator(ls::communicator::world_of_one{});
  ls::run(train);
  ls::run([](auto&) { return 0; }, options, site);
  ls::run_threads(2, &train, options, site);
  ls::run_processes(2U, train, options, site);

  const ls::communicator& fixed = comm;
  is<int>(fixed.rank() + fixed.size());
  is<bool>(fixed.has_failed());
  is<std::string>(fixed.transport_name());
  is<std::vector<int>>(fixed.members());
  is<std::vector<std::string>>(fixed.flight_record());
  is<std::string>(ls::flight_trace(fixed));
  ls::write_flight_trace(fixed, "trace.json", site);
  is<ls::scope_guard>(comm.scope("rollout"));
  ls::barrier(comm, {.label = "start"}, site);
  is<std::int64_t>(ls::agree_on_steps(comm, 3, {}, site));
  is<std::vector<ls::row_range>>(ls::minibatches(comm, {.rows = 8, .size = 2}, site));
  is<int>(ls::count_ranks(comm, true, {}, site));
  is<std::int64_t>(ls::count_rows(comm, 3, {}, site));
  is<ls::row_plan>(ls::balance_by_count(comm, 3, {}, site));
  is<std::map<std::string, ls::reduced_metric, std::less<>>>(
      ls::reduce_metrics(comm, {{"loss", 1}}, {}, site));
  ls::require_equal_args equal = {.name = std::string_view("rate"), .value = 0.1};
  equal.name = "model";
  equal.value = std::string("gpt2");
  ls::require_equal(comm, equal, site);
  comm.abort("reason", site);
  comm.leave();

  // A function template whose arguments all have defaults, named as a function.
  void (*const meet)(ls::communicator&, const ls::barrier_args&, ls::call_site) = ls::barrier<>;
  meet(ls::local, {}, site);
  is<ls::communicator>(ls::connect<>());
}

void launching(ls::call_site site) {
  ls::host_pool pool = ls::parse_hostfile("a slots=2", {}, site);
  pool = ls::read_hostfile("hostfile", {}, site);
  pool = ls::decode_world_info("e30=", site);
  pool = ls::select_hosts(pool, {.include = "a"}, site);
  is<std::vector<ls::rank_place>>(ls::place_ranks(pool, {}, site));
  is<std::vector<std::string>>(ls::expand_node_list("a[1-2]", site));
  const ls::world_description world = ls::world_from_hosts(pool, 0, {}, site);
  is<std::string_view>(ls::name_of(world.launcher));
  is<ls::gpu_choice>(ls::choose_gpu(world, {}, site));
  ls::require_own_gpus({{"a", "0"}, {"a", "1"}}, site);
}

template <class State>
void save_and_load(State state, ls::call_site site) {
  ls::restore_state(state, ls::state_bytes(state), site);
  ls::save_state(state, "state", site);
  ls::load_state<State>(state, "state", site);
}

void state(ls::call_site site) {
  save_and_load(ls::adaptive_kl_controller({.beta = 0.1, .target = 6}, site), site);
  save_and_load(ls::fixed_kl_controller(0.1, site), site);
  save_and_load(ls::running_moments(), site);
}
// NOLINTEND(misc-use-internal-linkage)
