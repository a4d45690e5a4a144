// Rows that are cut across ranks, against the same rows uncut. Other tests hold those to
// references.
#include <lockstep/comm/split.hpp>
#include <lockstep/rl/aggregate_loss.hpp>
#include <lockstep/rl/count_rollouts.hpp>
#include <lockstep/rl/custom_loss.hpp>
#include <lockstep/rl/gae.hpp>
#include <lockstep/rl/importance_weights.hpp>
#include <lockstep/rl/kl_rewards.hpp>
#include <lockstep/rl/policy_loss.hpp>
#include <lockstep/rl/preference_loss.hpp>
#include <lockstep/rl/token_filters.hpp>
#include <lockstep/rl/value_loss.hpp>
#include <lockstep/rl/whiten.hpp>

#include "support/arrays.hpp"
#include "support/transports.hpp"

using ls::context_layout;
using ls::dtype;
using ls::detail::to_size;
using enum ls::aggregation;

namespace {

constexpr int64_t row_count = 5;
constexpr int64_t widest = 48;

/// Whole rows of `widest` places, of which each row uses the first `lengths[row]`.
struct whole_rows {
  bool is_packed;
  shape lengths;
  numbers mask, first, second, third, by_row;

  whole_rows(dice& random, int64_t multiple, bool has_nan) : is_packed(random.one_in(2)) {
    for (int64_t row = 0; row < row_count; ++row) {
      lengths.push_back(is_packed ? random.between(0, widest / multiple) * multiple : widest);
      // Prompts, padding and holes, which often start or end at a cut.
      const auto step = random.pick<int64_t>({1, std::max<int64_t>(lengths.back() / multiple, 1)});
      const int64_t begin = random.between(0, lengths.back() / 2) / step * step;
      const int64_t end = random.between(begin, lengths.back() + step) / step * step;
      bool is_hole = false;
      for (int64_t at = 0; at < widest; ++at) {
        if (at % step == 0) is_hole = row % 2 == 1 && random.one_in(3);
        mask.push_back(at >= begin && at < std::min(end, lengths.back()) && !is_hole ? 1 : 0);
      }
    }
    first = random.values(row_count * widest, -0.6, 0.6);
    second = random.values(row_count * widest, -0.6, 0.6);
    third = random.values(row_count * widest, -1, 1);
    by_row = random.values(row_count, -1, 1);
    const auto live = std::ranges::find(mask, 1.0);
    if (has_nan && live != mask.end()) second[to_size(live - mask.begin())] = std::nan("");
  }
};

/// One rank's operands, and the results that calls gave for them.
class rank_rows {
 public:
  rank_rows(const whole_rows& all, int rank, int ranks, context_layout layout, dice random)
      : all_(all), random_(random) {
    numbers offsets = {0};
    for (int64_t row = 0; row < row_count; ++row) {
      const int64_t length = all.lengths[to_size(row)];
      const auto take = [&](int64_t begin, int64_t end) {
        for (; begin < end; ++begin) places.push_back(to_size(row * widest + begin));
      };
      if (layout == context_layout::zigzag) {
        const int64_t piece = length / ranks / 2;
        take(rank * piece, (rank + 1) * piece);
        take(length - (rank + 1) * piece, length - rank * piece);
      } else {  // Uneven blocks. Of four ranks, rank 1 has none.
        const auto cut = [&](int64_t at) { return ranks == 4 && at == 2 ? 1 : at; };
        take(length * cut(rank) / ranks, length * cut(rank + 1) / ranks);
      }
      offsets.push_back(static_cast<double>(places.size()));
    }
    if (all.is_packed) cu_seqlens_ = store(dtype::i32, {row_count + 1}, offsets).any();
  }

  std::vector<std::size_t> places;  ///< Of this rank's tokens, in the whole rows.

  ls::any_rows input(const numbers& whole, dtype type = dtype::f32) {
    numbers own;
    for (const std::size_t at : places) own.push_back(whole[at]);
    return {store(type, extents(), own).any(), cu_seqlens_};
  }
  ls::any_view by_row(const numbers& values, dtype type = dtype::f32) {
    return store(type, {row_count}, values).any();
  }
  /// With `whole`, it starts as that input.
  ls::any_rows output(const std::string& name, const numbers& whole = {}) {
    const ls::any_rows made =
        whole.empty() ? ls::any_rows{store(dtype::f32, extents(), {}).any(), cu_seqlens_}
                      : input(whole);
    outputs.emplace_back(name, &memory_.back());
    return made;
  }
  ls::any_view row_output(const std::string& name) {
    row_outputs.emplace_back(name, &store(dtype::f32, {row_count}, {}));
    return memory_.back().any();
  }
  void summary(const std::string& name, const ls::batch_counts& counts, numbers values) {
    for (const int64_t count : {counts.tokens, counts.rows, counts.non_finite})
      values.push_back(static_cast<double>(count));
    summaries.emplace_back(name, std::move(values));
  }

  std::vector<std::pair<std::string, const stored*>> outputs, row_outputs;
  std::vector<std::pair<std::string, numbers>> summaries;

 private:
  [[nodiscard]] shape extents() const {
    return all_.is_packed ? shape{std::ssize(places)}
                          : shape{row_count, std::ssize(places) / row_count};
  }
  const stored& store(dtype type, const shape& lengths, const numbers& values) {
    return memory_.emplace_back(type, lengths, values, &random_);
  }

  const whole_rows& all_;
  dice random_;
  std::optional<ls::any_view> cu_seqlens_;
  std::deque<stored> memory_;
};

struct product_loss {
  template <class X>
  LOCKSTEP_PORTABLE X operator()(const X& x, const X& y) const {
    return x * x * y;
  }
};

using optional_context = std::optional<ls::context_shard>;

/// `options` makes the same choices for the cut rows and for the whole ones.
void run_losses(test_executor& exec, ls::communicator& comm, const optional_context& context,
                const whole_rows& all, rank_rows& own, dice options) {
  const auto mask = own.input(all.mask, dtype::boolean);
  const auto x = own.input(all.first);
  const auto y = own.input(all.second);
  const auto z = own.input(all.third);
  const auto count = ls::count_tokens(exec, comm, {.mask = mask, .context = context});
  own.summary("count", {count.tokens(), count.rows()}, {});
  const auto mode = [&] {
    return options.pick({token_mean, seq_mean_token_mean, seq_mean_token_mean, seq_mean_token_sum});
  };

  using enum ls::ratio_level;
  for (const auto level : {token, sequence, sequence_token}) {
    ls::policy_stats stats(exec);
    ls::loss_stats brief(exec);
    const bool has_kl = options.one_in(2);
    const std::string name = ls::detail::text("policy_loss at level ", static_cast<int>(level));
    const auto in_place = own.output(name, all.first);
    ls::policy_loss_args<test_space> args{
        .logprobs = in_place,
        .old_logprobs = y,
        .advantages = options.one_in(2) ? z : ls::any_rows{own.by_row(all.by_row)},
        .mask = mask,
        .normalizer = count,
        .grad = in_place,
        .stats = stats,
        .clip_low = level == token ? 0.5 : 0.03,
        .clip_high = level == token ? 1.2 : 0.03,
        .ratio = level,
        .aggregation = mode(),
        .grad_scale = 20,
        .ref_logprobs = has_kl ? z : ls::any_rows{.present = false},
        .kl_weight = has_kl ? 0.1 : 0,
        .context = context};
    if (options.one_in(4)) args.stats = brief;
    ls::policy_loss(exec, args);
    const auto of = ls::reduce_stats(exec, comm, stats);
    own.summary(name, of,
                {of.loss, of.clip_low_fraction, of.clip_high_fraction, of.approx_kl_k3,
                 of.ratio_max, of.row_clip_low_fraction, of.row_clip_high_fraction, of.kl_per_row,
                 ls::reduce_stats(exec, comm, brief).loss});
  }

  ls::value_stats values(exec);
  ls::value_loss(exec, {.values = x,
                        .old_values = y,
                        .returns = z,
                        .mask = mask,
                        .normalizer = count,
                        .grad = own.output("value_loss"),
                        .stats = values,
                        .aggregation = mode(),
                        .context = context});
  const auto of = ls::reduce_stats(exec, comm, values);
  own.summary("value_loss", of, {of.loss, of.clip_fraction, of.explained_variance, of.values.std});

  ls::loss_stats stats(exec);
  ls::aggregate_loss(exec, {.losses = x,
                            .mask = mask,
                            .normalizer = count,
                            .grad = own.output("aggregate_loss"),
                            .stats = stats,
                            .aggregation = mode(),
                            .context = context});
  ls::custom_loss(exec, product_loss{},
                  {.input = x,
                   .others = {z},
                   .mask = mask,
                   .normalizer = count,
                   .grad = own.output("custom_loss"),
                   .stats = stats,
                   .aggregation = mode(),
                   .context = context});
  ls::pairwise_loss(exec, {.chosen = x,
                           .rejected = z,
                           .mask = mask,
                           .normalizer = count,
                           .grad_chosen = own.output("pairwise_loss"),
                           .stats = stats,
                           .aggregation = mode(),
                           .context = context});
  const auto tokens = own.by_row({}, dtype::i64);
  const auto rollouts =
      ls::count_rollouts(exec, comm, {mask, own.by_row({7, 3, 7, 7, 4}, dtype::i32), tokens});
  ls::aggregate_loss(exec, {.losses = x,
                            .mask = mask,
                            .normalizer = rollouts,
                            .grad = own.output("by rollouts"),
                            .stats = stats,
                            .aggregation = seq_mean_token_mean,
                            .context = context,
                            .rollout_tokens = tokens});
  const auto summary = ls::reduce_stats(exec, comm, stats);
  own.summary("the other losses", summary, {summary.loss});
}

void run_the_rest(test_executor& exec, ls::communicator& comm, const optional_context& context,
                  const whole_rows& all, rank_rows& own, dice options) {
  const auto mask = own.input(all.mask, dtype::i64);
  const auto x = own.input(all.first);
  const auto y = own.input(all.second);
  const auto by_row = own.by_row(all.by_row);
  for (const auto holes : {ls::hole_rule::skip, ls::hole_rule::zero}) {
    const auto rewards = own.output("gae's advantages", all.first);
    ls::gae_args<test_space> args{.rewards = rewards,
                                  .values = y,
                                  .mask = mask,
                                  .advantages = rewards,
                                  .returns = own.output("gae's returns"),
                                  .gamma = options.pick({1.0, 0.97, 0.97, 0.0}),
                                  .lambda = 0.9,
                                  .holes = holes,
                                  .bootstrap = by_row,
                                  .context = context};
    if (options.one_in(3)) args.row_lambdas = own.by_row({1, 0.75, 0, 0.875, 0.5});
    if (options.one_in(3)) args.returns_lambda = 1;
    ls::gae(exec, args);
    ls::discounted_returns(
        exec, {x, mask, own.output("discounted_returns"), {}, by_row, 0.95, holes, context});
  }
  for (const auto placement :
       {ls::score_placement::last_token, ls::score_placement::after_last_token}) {
    ls::reward_stats stats(exec);
    ls::kl_rewards(exec, {.logprobs = x,
                          .ref_logprobs = y,
                          .scores = by_row,
                          .mask = mask,
                          .rewards = own.output("kl_rewards"),
                          .stats = stats,
                          .beta = 0.1,
                          .score_clip = 0.5,
                          .placement = placement,
                          .context = context});
    const auto of = ls::reduce_stats(exec, comm, stats);
    own.summary("kl_rewards", of, {of.kl_per_token, of.kl_per_row, of.kl_per_row_token, of.score});
  }
  using enum ls::weight_level;
  for (const auto level : {token, sequence_sum, sequence_mean}) {
    ls::importance_stats stats(exec);
    ls::importance_weights(exec, {.old_logprobs = x,
                                  .rollout_logprobs = y,
                                  .mask = mask,
                                  .weights = own.output("importance_weights"),
                                  .kept = own.output("kept"),
                                  .stats = stats,
                                  .level = level,
                                  .high = 1.05,
                                  .judged_by = options.pick({token, sequence_mean}),
                                  .skip_nan = options.one_in(2),
                                  .context = context});
    const auto of = ls::reduce_stats(exec, comm, stats);
    own.summary("importance_weights", of, {of.gap_mean, of.weight_mean, of.outside_fraction});
  }
  ls::drop_stale_rows(exec,
                      {x, y, by_row, mask, {}, own.output("drop_stale_rows"), 0, true, context});
  numbers far = all.first;
  for (double& value : far) value += 1000;
  for (const bool by_rows : {false, true}) {
    ls::sum_tokens(exec, {x, mask, own.row_output("sum_tokens"), by_rows, context});
    ls::spread_to_tokens(exec, {by_row, mask, own.output("spread_to_tokens"), by_rows, context});
    ls::normalize_weights(
        exec, comm, {own.input(far), mask, own.output("normalize_weights"), by_rows, {}, context});
    ls::whiten(exec, comm,
               {.values = own.input(far),
                .mask = mask,
                .out = own.output("whiten"),
                .per_row = by_rows,
                .context = context});
  }
}

void require_close(const std::string& name, const numbers& actual, const numbers& expected) {
  if (const std::string found = first_difference(actual, expected, 1e-5); found != no_difference)
    throw std::logic_error(name + ": " + found);
}

}  // namespace

TEST_CASE("every call that looks along a row gives cut rows the results of whole ones") {
  for (int seed = 0; seed < (on_host ? 60 : 4); ++seed) {
    CAPTURE(seed);
    const int ranks = on_host ? 2 + seed / 2 % 3 : 2;
    const auto layout = seed % 2 == 0 ? context_layout::zigzag : context_layout::blocks;
    CHECK_NOTHROW(over_threads::run(ranks, [&](ls::communicator& comm) {
      test_executor exec = default_executor();
      dice random(seed);
      const whole_rows all(random, int64_t{2} * ranks, seed % 5 == 3);
      rank_rows whole(all, 0, 1, context_layout::blocks, random);
      rank_rows own(all, comm.rank(), ranks, layout, random);
      for (const auto run : {run_losses, run_the_rest}) {
        run(exec, ls::local, {}, all, whole, random);
        run(exec, comm, ls::context_shard{comm, layout}, all, own, random);
      }
      for (std::size_t i = 0; i < own.outputs.size(); ++i) {
        const numbers uncut = whole.outputs[i].second->read();
        numbers expected;
        for (const std::size_t at : own.places)
          expected.push_back(
              uncut[to_size(std::ranges::lower_bound(whole.places, at) - whole.places.begin())]);
        require_close(own.outputs[i].first, own.outputs[i].second->read(), expected);
        EXPECT(own.outputs[i].second->guards_are_intact());
      }
      for (std::size_t i = 0; i < own.row_outputs.size(); ++i)
        require_close(own.row_outputs[i].first, own.row_outputs[i].second->read(),
                      whole.row_outputs[i].second->read());
      for (std::size_t i = 0; i < own.summaries.size(); ++i)
        require_close(own.summaries[i].first, own.summaries[i].second, whole.summaries[i].second);
    }));
  }
}

TEST_CASE("two rows in zigzag, beside a data-parallel group with none, have the float64 losses") {
  CHECK_NOTHROW(over_threads::run(4, [](ls::communicator& world) {
    test_executor exec = default_executor();
    ls::communicator group = ls::split(world, {.color = world.rank() / 2});
    const ls::context_shard context{group, context_layout::zigzag};
    const bool is_outer = group.rank() == 0;
    const int64_t rows = world.rank() < 2 ? 2 : 0;
    auto log_ratios = rows_of(
        2, is_outer ? numbers{0.25, 0.375, 0, -0.25} : numbers{-0.125, -0.25, 0.125, -0.0625});
    auto mask = rows_of<bool>(2, is_outer ? numbers{1, 1, 0, 1} : numbers{1, 1, 1, 1});
    const auto advantages = filled(owned<float, ax::batch>(2), {1, -1});
    per_token<> zeros(2, 2);
    per_token<> grad(2, 2);
    const auto own = [&](auto& tensor) { return tensor.slice(ax::batch{}, 0, rows); };
    const auto count = ls::count_tokens(exec, world, {.mask = own(mask), .context = context});
    const auto summary = [&](ls::aggregation mode, ls::ratio_level level) {
      ls::policy_stats stats(exec);
      ls::policy_loss(exec, {.logprobs = own(log_ratios),
                             .old_logprobs = own(zeros),
                             .advantages = own(advantages),
                             .mask = own(mask),
                             .normalizer = count,
                             .grad = own(grad),
                             .stats = stats,
                             .ratio = level,
                             .aggregation = mode,
                             .context = context});
      return ls::reduce_stats(exec, world, stats);
    };
    using enum ls::ratio_level;
    require_close(
        "losses",
        {summary(token_mean, token).loss, summary(seq_mean_token_mean, token).loss,
         summary(seq_mean_token_sum, token).loss, summary(seq_mean_token_mean, sequence).loss},
        {-0.169819453, -0.028901958, -0.594368085, -0.062540698});
    if (world.rank() == 0)
      require_close("GSPO's gradient", values_of(grad),
                    {-0.133061807, -0.133061807, 0, 0.156568844});

    if (world.rank() == 1) log_ratios(1, 1) = NAN;
    const auto broken = summary(seq_mean_token_mean, sequence);
    EXPECT(broken.non_finite == 1 && broken.first_non_finite == ls::token_origin{1, 0, 1, 1});
  }));
}

TEST_CASE("what would give cut rows a wrong number is refused") {
  using body = std::function<void(test_executor&, ls::communicator&, per_token<>&)>;
  const auto run = [](const body& call) {
    over_threads::run(2, [&](ls::communicator& comm) {
      test_executor exec = default_executor();
      per_token<> ones = rows_of(2, numbers(8, 1));
      call(exec, comm, ones);
    });
  };
  const auto count = [](test_executor& exec, ls::communicator& comm, const ls::any_rows& mask,
                        const ls::context_shard& context) {
    return ls::count_tokens(exec, comm, {.mask = mask, .context = context});
  };
  const auto counting = [&](const std::function<ls::context_shard(ls::communicator&)>& context,
                            int64_t rows_on_rank_1 = 2, int64_t width = 4) {
    run([&](test_executor& exec, ls::communicator& comm, per_token<>& ones) {
      const auto mask = ones.slice(ax::batch{}, 0, comm.rank() == 1 ? rows_on_rank_1 : 2)
                            .slice(ax::seq{}, 0, width);
      static_cast<void>(count(exec, comm, {mask}, context(comm)));
    });
  };
  const auto zigzag = [](ls::communicator& comm) {
    return ls::context_shard{comm, context_layout::zigzag};
  };
  // NOLINTNEXTLINE(bugprone-invalid-enum-default-initialization): as when the field is left out.
  const auto no_layout = [](ls::communicator& comm) { return ls::context_shard{comm, {}}; };
  CHECK_REFUSED(ls::error, counting(no_layout), "context.layout is missing");
  CHECK_REFUSED(ls::shape_error, counting(zigzag, 2, 3), "row 0", "3 tokens long",
                "two equal halves");
  CHECK_REFUSED(ls::collective_mismatch, counting(zigzag, 1), "rows=2", "rows=1");
  CHECK_REFUSED(ls::collective_mismatch, counting([](ls::communicator& comm) {
                  return ls::context_shard{
                      comm, comm.rank() == 0 ? context_layout::blocks : context_layout::zigzag};
                }),
                "blocks", "zigzag");
  CHECK_REFUSED(ls::shape_error,
                run([&](test_executor& exec, ls::communicator& comm, per_token<>& /*ones*/) {
                  const stored mask(dtype::u8, {6}, numbers(6, 1));
                  const stored offsets(dtype::i32, {4}, {0, 2, 5, 6});
                  static_cast<void>(count(exec, comm, {mask.any(), offsets.any()}, zigzag(comm)));
                }),
                "row 1", "3 tokens long");
  CHECK_REFUSED(ls::error, run([&](test_executor& exec, ls::communicator& comm, per_token<>& ones) {
                  static_cast<void>(count(exec, ls::local, {ones}, zigzag(comm)));
                }),
                "comm is without some ranks of context.group");
  CHECK_REFUSED(ls::error, run([&](test_executor& exec, ls::communicator& comm, per_token<>& ones) {
                  ls::aggregate_loss(exec, {ones, ones, count(exec, comm, {ones}, zigzag(comm))});
                }),
                "context is missing");

  // A refusal reaches a peer that waits, even if the rank catches it and stays.
  CHECK_REFUSED(ls::error, run([&](test_executor& exec, ls::communicator& comm, per_token<>& ones) {
                  per_token<> out(2, 4);
                  const auto call = [&] {
                    ls::discounted_returns(exec, {.rewards = ones,
                                                  .mask = ones,
                                                  .returns = out,
                                                  .gamma = 1 + comm.rank(),
                                                  .context = zigzag(comm)});
                  };
                  if (comm.rank() == 0) return call();
                  static_cast<void>(thrown_by<ls::error>(call));
                }),
                "gamma is 2");
}
