// Every call of 0.1.0 that takes an executor, with each form of operand. Nothing here is run.
#pragma once

#include <cstdint>
#include <lockstep/lockstep.hpp>
#include <optional>
#include <type_traits>
#include <vector>

namespace ls = lockstep;
namespace ax = ls::axis;

/// `is<T>(value)` compiles only if the value's type is `T`.
template <class Expected, class Actual>
void is(const Actual& /*value*/) {
  static_assert(std::is_same_v<Expected, Actual>);
}

// The forms of operand. `whole` has exactly the given axes, and `tokens` has a value for each
// token.
struct as_tensors {
  template <class T, class... Axes>
  using whole = ls::tensor<T, Axes...>;
  template <class T, class... Inner>
  using tokens = whole<T, ax::batch, ax::seq, Inner...>;
};

template <class Space>
struct as_views {
  template <class T, class... Axes>
  using whole = ls::basic_view<T, Space, Axes...>;
  template <class T, class... Inner>
  using tokens = whole<T, ax::batch, ax::seq, Inner...>;
};

template <class Space>
struct as_packed : as_views<Space> {
  template <class T, class... Inner>
  using tokens = ls::packed_rows<ls::basic_view<T, Space, ax::token, Inner...>>;
};

struct as_any_views {
  template <class...>
  using whole = ls::any_view;
  template <class...>
  using tokens = ls::any_view;
};

struct as_any_rows : as_any_views {
  template <class...>
  using tokens = ls::any_rows;
};

template <class Form>
struct operands {
  template <class T, class... Axes>
  using whole = typename Form::template whole<T, Axes...>;
  template <class T, class... Inner>
  using tokens = typename Form::template tokens<T, Inner...>;

  const tokens<ls::bf16> in;
  const tokens<bool> mask;
  const tokens<std::int64_t> ids;
  tokens<float> out;
  tokens<double> saved;
  tokens<std::uint8_t> mask_out;
  tokens<std::int32_t> ids_out;
  tokens<ls::bf16, ax::vocab> logits;
  tokens<ls::bf16, ax::feature> hidden;
  const whole<ls::f16, ax::batch> row;
  whole<float, ax::batch> row_out;
  whole<std::int64_t, ax::batch> row_ids;
  whole<bool, ax::batch> flags;
  whole<ls::bf16, ax::batch, ax::vocab> next;
  whole<ls::bf16, ax::vocab, ax::feature> table;
  whole<float, ax::flat> flat;
  whole<std::int32_t, ax::flat> offsets;
  whole<float> scalar;
};

struct own_loss {
  template <class X>
  LOCKSTEP_PORTABLE X operator()(const X& a, const X& b, const X& c) const {
    const X smooth = exp(a) + log(b) - tanh(c) * sigmoid(a) / softplus(-b);
    const X bent = min(abs(a), b) + max(a, 0) + clamp(c, -1, 1.5) + stop_gradient(a);
    return select((a < b && a > 0) || !(a <= c) || b >= c, smooth, 2 * bent - 1);
  }
};

template <class Exec, class Form>
void vocabulary_calls(Exec& exec, ls::communicator& comm, operands<Form>& x, ls::call_site site) {
  const ls::vocab_shard shard = {.group = comm, .first = 0, .vocabulary = 9};
  const auto product = [](const ls::matrix_product&) {};
  ls::embed(exec, x.table, {.indices = x.ids, .mask = x.mask, .out = x.hidden}, site);
  ls::embed_grad(exec, x.table,
                 {.indices = x.ids, .mask = x.mask, .grad_out = x.hidden, .padding_index = 0},
                 site);
  ls::sharded_embed(exec, x.table,
                    {.shard = shard, .indices = x.ids, .mask = x.mask, .out = x.hidden}, site);
  ls::sharded_embed_grad(exec, x.table,
                         {.shard = shard, .indices = x.ids, .mask = x.mask, .grad_out = x.hidden},
                         site);
  ls::position_ids(exec, {.mask = x.mask, .positions = x.ids_out, .pad_value = 1}, site);
  is<ls::preflight_report>(ls::preflight(exec, {{.name = "actor", .vocabulary = 9}},
                                         {.tokens = x.ids, .mask = x.mask}, site));
  ls::token_logprobs(
      exec, x.logits,
      {.tokens = x.ids, .mask = x.mask, .logprobs = x.out, .entropy = x.out, .logsumexp = x.saved},
      site);
  ls::token_logprobs_grad(exec, x.logits,
                          {.tokens = x.ids,
                           .mask = x.mask,
                           .grad_logprobs = x.in,
                           .grad_entropy = x.in,
                           .saved_logsumexp = x.saved,
                           .saved_entropy = x.in,
                           .grad = x.logits,
                           .logprobs = x.out,
                           .entropy = x.out},
                          site);
  ls::sharded_logprobs(exec, x.logits,
                       {.shard = shard,
                        .tokens = x.ids,
                        .mask = x.mask,
                        .logprobs = x.out,
                        .entropy = x.out,
                        .logsumexp = x.saved},
                       site);
  ls::sharded_logprobs_grad(exec, x.logits,
                            {.shard = shard,
                             .tokens = x.ids,
                             .mask = x.mask,
                             .grad_logprobs = x.in,
                             .grad_entropy = x.in,
                             .saved_logsumexp = x.saved,
                             .saved_entropy = x.in,
                             .grad = x.logits},
                            site);
  ls::linear_logprobs(exec, x.hidden,
                      {.weight = x.table,
                       .product = product,
                       .tokens = x.ids,
                       .mask = x.mask,
                       .logprobs = x.out,
                       .entropy = x.out,
                       .logsumexp = x.saved,
                       .shard = shard},
                      site);
  ls::linear_logprobs_grad(exec, x.hidden,
                           {.weight = x.table,
                            .product = ls::product_function(product),
                            .tokens = x.ids,
                            .mask = x.mask,
                            .grad_logprobs = x.in,
                            .grad_entropy = x.in,
                            .saved_logsumexp = x.saved,
                            .saved_entropy = x.in,
                            .grad_hidden = x.hidden,
                            .grad_weight = x.table},
                           site);
  ls::full_kl(
      exec, x.logits,
      {.ref_logits = x.logits, .mask = x.mask, .kl = x.out, .grad_kl = x.in, .grad = x.logits},
      site);
  ls::soft_cap(exec, x.logits, {.mask = x.mask, .out = x.logits, .cap = 30}, site);
  ls::soft_cap_grad(exec, x.logits,
                    {.mask = x.mask, .grad_out = x.logits, .grad = x.logits, .cap = 30}, site);
  ls::sample_tokens(exec, x.next,
                    {.row_ids = x.row_ids,
                     .mask = x.flags,
                     .tokens = x.row_ids,
                     .logprobs = x.row_out,
                     .filtered_logprobs = x.row_out,
                     .probabilities = x.next,
                     .seed = UINT64_MAX,
                     .steps = x.row_ids},
                    site);
}

template <class Exec, class Form>
void advantage_calls(Exec& exec, ls::communicator& comm, operands<Form>& x, ls::call_site site) {
  ls::reward_stats rewards(exec, site);
  ls::importance_stats importance(exec);
  ls::response_mask(exec,
                    {.tokens = x.ids,
                     .end_tokens = std::vector{2},
                     .mask = x.mask_out,
                     .lengths = x.row_ids,
                     .ended = x.flags},
                    site);
  ls::shape_scores(
      exec, {.scores = x.row, .out = x.row_out, .ended = x.flags, .lengths = x.row_ids}, site);
  ls::token_kl(exec,
               {.logprobs = x.in, .ref_logprobs = x.in, .mask = x.mask, .kl = x.out, .grad = x.out},
               site);
  ls::kl_rewards(exec,
                 {.logprobs = x.in,
                  .ref_logprobs = x.in,
                  .scores = x.row,
                  .token_scores = x.in,
                  .mask = x.mask,
                  .rewards = x.out,
                  .stats = rewards,
                  .beta = 0.1},
                 site);
  ls::gae(exec,
          {.rewards = x.in,
           .values = x.in,
           .mask = x.mask,
           .advantages = x.out,
           .returns = x.out,
           .bootstrap = x.row,
           .row_lambdas = x.row},
          site);
  ls::discounted_returns(
      exec,
      {.rewards = x.in, .mask = x.mask, .advantages = x.out, .returns = x.out, .baselines = x.row},
      site);
  ls::whiten(exec, comm, {.values = x.in, .mask = x.mask, .out = x.out}, site);
  ls::whiten(exec, ls::local,
             ls::presets::verl.whiten<typename Exec::space>(
                 {.values = x.in, .mask = ls::no_mask, .out = x.out}));
  ls::group_advantages(
      exec, comm, {.scores = x.row, .groups = x.row_ids, .advantages = x.row_out, .flat = x.flags},
      site);
  ls::sum_tokens(exec, {.values = x.in, .mask = x.mask, .out = x.row_out}, site);
  ls::spread_to_tokens(exec, {.values = x.row, .mask = x.mask, .out = x.out}, site);
  ls::importance_weights(exec,
                         {.old_logprobs = x.in,
                          .rollout_logprobs = x.in,
                          .mask = x.mask,
                          .weights = x.out,
                          .kept = x.out,
                          .stats = &importance},
                         site);
  ls::normalize_weights(exec, comm, {.weights = x.in, .mask = x.mask, .out = x.out}, site);
  ls::drop_stale_rows(exec,
                      {.logprobs = x.in,
                       .rollout_logprobs = x.in,
                       .advantages = x.row,
                       .mask = x.mask,
                       .weights = x.in,
                       .out = x.out,
                       .limit = 1},
                      site);
  is<double>(ls::keep_above_quantile(
      exec, comm, {.values = x.in, .mask = x.mask, .weights = x.in, .out = x.out, .quantile = 0.8},
      site));
  is<ls::moments>(ls::masked_moments(exec, comm, {.values = x.in, .mask = x.mask}, site));
  is<ls::moments>(ls::masked_moments(exec, comm, {.values = x.row, .mask = x.flags}));
  is<ls::reward_summary>(ls::reduce_stats(exec, comm, rewards, {.label = "rewards"}, site));
  is<ls::importance_summary>(ls::reduce_stats(exec, comm, importance));
}

/// A user's function that takes any statistics.
template <class Tally>
void start_again(ls::basic_stats<Tally>& stats, ls::call_site site) {
  stats.merge(stats, site);
  stats.reset(site);
}

template <class Exec, class Form>
void loss_calls(Exec& exec, ls::communicator& comm, operands<Form>& x, ls::call_site site) {
  ls::token_count count = ls::count_tokens(exec, comm, {.mask = x.mask}, site);
  count = ls::count_tokens(exec, comm, {.mask = {x.mask, x.mask}});
  count = ls::count_tokens(exec, comm, {.mask = std::vector{x.mask, x.mask}});
  is<std::int64_t>(count.tokens(site));
  is<std::int64_t>(count.rows(site));
  is<double>(ls::normalizer(count).divisor(ls::aggregation::token_mean, site));

  ls::loss_stats loss(exec);
  ls::policy_stats policy(exec);
  ls::value_stats value(exec);
  ls::preference_stats pairs(exec);
  ls::policy_loss(exec,
                  {.logprobs = x.in,
                   .old_logprobs = x.in,
                   .advantages = x.in,
                   .mask = x.mask,
                   .normalizer = count,
                   .grad = x.out,
                   .stats = policy,
                   .weights = x.in,
                   .ref_logprobs = x.in,
                   .entropy = x.in,
                   .grad_entropy = x.out},
                  site);
  ls::policy_loss(exec, {.logprobs = x.in,
                         .old_logprobs = x.in,
                         .advantages = x.row,
                         .mask = ls::no_mask,
                         .normalizer = 8,
                         .stats = loss});
  ls::value_loss(exec,
                 {.values = x.in,
                  .old_values = x.in,
                  .returns = x.in,
                  .mask = x.mask,
                  .normalizer = 8.5,
                  .grad = x.out,
                  .stats = value,
                  .clip = std::nullopt},
                 site);
  ls::aggregate_loss(
      exec, {.losses = x.in, .mask = x.mask, .normalizer = count, .grad = x.out, .stats = loss},
      site);
  ls::custom_loss(exec, own_loss{},
                  {.input = x.in,
                   .others = {x.in, x.row},
                   .mask = x.mask,
                   .normalizer = count,
                   .grad = x.out,
                   .stats = loss},
                  site);
  ls::dpo_loss(exec,
               {.chosen = x.row,
                .rejected = x.row,
                .ref_chosen = x.row,
                .ref_rejected = x.row,
                .mask = x.flags,
                .normalizer = count,
                .grad_chosen = x.row_out,
                .grad_rejected = x.row_out,
                .chosen_rewards = x.row_out,
                .rejected_rewards = x.row_out,
                .stats = pairs},
               site);
  ls::pairwise_loss(exec,
                    {.chosen = x.in,
                     .rejected = x.in,
                     .margins = x.in,
                     .mask = x.mask,
                     .normalizer = count,
                     .grad_chosen = x.out,
                     .grad_rejected = x.out,
                     .stats = loss},
                    site);
  ls::write_loss(exec, loss, {.out = x.scalar}, site);
  ls::write_loss(exec, policy, {.out = x.scalar});
  ls::write_loss(exec, value, {.out = x.scalar});
  ls::write_loss(exec, pairs, {.out = x.scalar});
  is<ls::loss_summary>(ls::reduce_stats(exec, comm, loss));
  is<ls::policy_summary>(ls::reduce_stats(exec, comm, policy));
  is<ls::value_summary>(ls::reduce_stats(exec, comm, value));
  is<ls::preference_summary>(ls::reduce_stats(exec, comm, pairs));
  start_again(policy, site);
}

template <class Exec, class Form>
void packing_calls(Exec& exec, operands<Form>& x, ls::call_site site) {
  const ls::pack_layout layout = ls::make_layout({x.flat, x.table}, {.world_size = 2}, site);
  ls::pack(exec, {x.flat, x.table}, {.layout = layout, .buffer = x.flat}, site);
  ls::unpack(exec, {x.flat, x.table}, {.layout = layout, .buffer = x.flat}, site);
  ls::row_offsets(exec, {.mask = x.mask, .cu_seqlens = x.offsets}, site);
  ls::remove_padding(exec, x.ids, {.mask = x.mask, .out = x.ids_out}, site);
  ls::restore_padding(exec, x.hidden,
                      {.mask = x.mask, .out = x.hidden, .pad_value = -1, .side = ls::side::left},
                      site);
}

template <class Exec, class Form>
void collective_calls(Exec& exec, ls::communicator& comm, operands<Form>& x, ls::call_site site) {
  const std::vector<int> counts = {1, 2};
  ls::all_reduce(exec, comm, x.flat);
  ls::all_reduce(exec, comm, x.table, {.op = ls::op::max}, site);
  ls::reduce(exec, comm, x.flat);
  ls::reduce(exec, comm, x.flat, {.root = 1}, site);
  ls::broadcast(exec, comm, x.flags);
  ls::broadcast(exec, comm, x.scalar, {.root = 1}, site);
  ls::all_gather(exec, comm, x.row, {.out = x.flat, .counts = {1, 2}}, site);
  ls::gather(exec, comm, x.row, {.out = x.flat, .counts = counts}, site);
  ls::gather(exec, comm, x.row, {});
  ls::scatter(exec, comm, ls::any_view{}, {.out = x.flat, .counts = counts}, site);
  ls::reduce_scatter(exec, comm, x.row, {.out = x.flat, .counts = counts}, site);
  ls::all_to_all(exec, comm, x.row,
                 {.out = x.flat, .send_counts = counts, .receive_counts = {2, 1}}, site);
  ls::send(exec, comm, x.row, {.to = 1}, site);
  ls::receive(exec, comm, x.flat, {.from = 0}, site);
  is<ls::pending>(ls::all_reduce_async(exec, comm, x.flat));
  is<ls::pending>(ls::all_reduce_async(exec, comm, x.flat, {.op = ls::op::mean}, site));

  std::vector list{x.flat, x.flat};
  const ls::coalesced_plan plan(comm, list, {.bucket_bytes = 64}, site);
  ls::all_reduce_coalesced(exec, comm, {x.flat, x.table});
  ls::all_reduce_coalesced(exec, comm, list, {.op = ls::op::mean}, site);
  ls::all_reduce_coalesced(exec, comm, plan, {.op = ls::op::mean}, site);
  is<ls::pending>(ls::all_reduce_coalesced_async(exec, comm, list, {}, site));
  is<ls::pending>(ls::all_reduce_coalesced_async(exec, comm, plan, {}, site));
  ls::broadcast_coalesced(exec, comm, list, {.root = 1}, site);
  ls::broadcast_coalesced(exec, comm, plan);
  ls::all_gather_coalesced(exec, comm, list, {.out = {x.flat, x.table}}, site);
  ls::all_gather_coalesced(exec, comm, plan, {.out = list}, site);
  is<double>(ls::gradient_norm(exec, comm, {.sharded = list, .replicated = {x.table}}, site));
  is<double>(ls::clip_gradient_norm(exec, comm, {.sharded = list, .max_norm = 1}, site));

  // A host's typed operand gives a tensor, and any other gives an any_tensor.
  constexpr bool is_typed = std::is_same_v<typename Exec::space, ls::host> &&
                            !std::is_same_v<decltype(x.next), ls::any_view>;
  using result =
      std::conditional_t<is_typed, ls::tensor<ls::bf16, ax::batch, ax::vocab>, ls::any_tensor>;
  const ls::row_plan rows = ls::balance_by_tokens(comm, counts, {}, site);
  is<result>(ls::pad_to_common(exec, comm, x.next, {.axis = ax::vocab{}, .pad_value = 0.5}, site));
  is<ls::gathered_rows<result>>(
      ls::gather_rows(exec, comm, x.next, {.axis = 1, .pad_value = 0}, site));
  is<result>(ls::rebalance_rows(exec, comm, x.next, {.plan = rows}, site));
  is<result>(ls::restore_rows(exec, comm, x.next, {.plan = rows}, site));
}

/// Arguments that are built in steps, and template arguments that are spelled out.
template <class Exec, class Form>
void stepwise_calls(Exec& exec, ls::communicator& comm, operands<Form>& x, ls::call_site site) {
  using space = typename Exec::space;
  ls::policy_stats stats(exec);
  std::optional<decltype(x.out)> maybe;
  ls::policy_loss_args<space> args{
      .logprobs = x.in, .old_logprobs = x.in, .advantages = x.in, .mask = x.mask, .normalizer = 1};
  args.logprobs = x.out;
  args.old_logprobs = args.logprobs;
  args.advantages = x.row;
  args.mask = ls::no_mask;
  args.normalizer = ls::count_tokens<Exec>(exec, comm, {.mask = x.mask});
  args.grad = x.out;
  args.grad = maybe;
  args.grad = std::nullopt;
  args.grad = {};
  args.stats = stats;
  args.stats = &stats;
  args.stats = nullptr;
  args.clip_high = args.clip_low + 0.08F;
  args.dual_clip = 3;
  args.kl_times_ratio = true;
  const auto apply = &ls::preset::policy_loss<space>;
  const auto copy = (ls::presets::trl.*apply)(args);
  ls::policy_loss<Exec>(exec, copy);

  ls::custom_loss_args<space> custom{.input = x.in,
                                     .others = {x.in, x.in, x.in, x.in, x.in},
                                     .mask = args.mask,
                                     .normalizer = args.normalizer};
  custom.others[1] = x.row;
  ls::custom_loss<Exec, own_loss>(exec, {}, custom);

  ls::sample_tokens_args<space> sampling{.tokens = x.row_ids};
  sampling.seed = 7;
  sampling.step = sampling.step + 1;
  sampling.top_k = 50U;
  ls::sample_tokens<Exec>(exec, x.next, sampling);

  ls::all_gather_args<space> gathering{.out = x.flat};
  gathering.counts = {1, 2};
  gathering.counts = std::vector<std::size_t>{1, 2};
  gathering.counts.push_back(3);
  ls::all_gather<Exec>(exec, comm, x.row, gathering);

  ls::response_mask_args<space> response{.tokens = x.ids, .end_tokens = {2}, .mask = x.mask_out};
  response.end_tokens = {2, 3};
  ls::gather_rows_args padding;
  padding.axis = ax::vocab{};
  padding.axis = -1;
  padding.pad_value = -100;
  static_cast<void>(ls::gather_rows<Exec, decltype(x.next)>(exec, comm, x.next, padding));

  ls::token_logprobs_args<space> scoring{.tokens = x.ids, .logprobs = x.out};
  scoring.tokens = x.ids_out;
  scoring.logsumexp = x.saved;
  ls::token_logprobs<Exec>(exec, x.logits, scoring);
  ls::token_logprobs<Exec, decltype(x.logits)&>(exec, x.logits, scoring);
  ls::all_reduce<Exec>(exec, comm, x.flat);
  is<ls::policy_summary>(ls::reduce_stats<Exec>(exec, comm, stats));

  void (*const estimate)(Exec&, const ls::gae_args<space>&, ls::call_site) = &ls::gae<Exec>;
  estimate(exec, {.rewards = x.in, .values = x.in, .mask = x.mask, .advantages = x.out}, site);
}

/// Instantiate it to compile all the calls.
template <ls::executor Exec, class Form>
void every_call(Exec& exec, ls::communicator& comm, operands<Form>& x) {
  const ls::call_site site = {};
  vocabulary_calls(exec, comm, x, site);
  advantage_calls(exec, comm, x, site);
  loss_calls(exec, comm, x, site);
  packing_calls(exec, x, site);
  collective_calls(exec, comm, x, site);
  stepwise_calls(exec, comm, x, site);
}
