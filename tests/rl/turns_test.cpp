// Multi-turn rollouts: masks with a tool's output, a rollout in several rows, documents that share
// a row, and tokens that the rollout engine could not score.
#include <lockstep/embed/position_ids.hpp>
#include <lockstep/pack/documents.hpp>
#include <lockstep/rl/aggregate_loss.hpp>
#include <lockstep/rl/count_rollouts.hpp>
#include <lockstep/rl/group_advantages.hpp>
#include <lockstep/rl/importance_weights.hpp>
#include <lockstep/rl/response_mask.hpp>
#include <lockstep/rl/token_filters.hpp>

#include "support/arrays.hpp"
#include "support/reference.hpp"
#include "support/transports.hpp"

using ls::dtype;
using ls::detail::to_size;

namespace {

template <class T = float>
owned<T, ax::batch> per_row(const numbers& values) {
  return filled(owned<T, ax::batch>(values.size()), values);
}

/// Runs of up to `longest` equal numbers from 0 to `most`.
numbers random_runs(dice& random, int64_t count, int64_t most, int64_t longest) {
  numbers values;
  while (std::ssize(values) < count)
    values.insert(values.end(), to_size(random.between(1, longest)),
                  static_cast<double>(random.between(0, most)));
  values.resize(to_size(count));
  return values;
}

/// Random rows, either padded or packed end to end.
struct random_rows {
  dice random;
  int64_t rows = random.between(0, 3);
  int64_t width = random.pick<int64_t>({0, 1, 9, 64, 130, 600});
  int64_t longest_run = random.pick<int64_t>({2, 20, 300});
  bool is_packed = random.one_in(2);
  std::deque<stored> memory = {};
  stored offsets{dtype::i64, {rows + 1}, reference::each(to_size(rows + 1), [&](std::size_t row) {
                   return static_cast<double>(row * to_size(width));
                 })};

  ls::any_rows make(dtype type, const numbers& values = {}) {
    memory.emplace_back(type, is_packed ? shape{rows * width} : shape{rows, width}, values,
                        random.one_in(2) ? &random : nullptr);
    return {memory.back().any(), is_packed ? std::optional(offsets.any()) : std::nullopt};
  }
};

}  // namespace

TEST_CASE("a row of several turns keeps the model's tokens, and ends only in its last turn") {
  test_executor exec = default_executor();
  // 2 ends a turn, 8 is a tool's output and 0 pads.
  const auto tokens = rows_of<int>(4, {5, 6, 2, 8, 8, 7, 2, 0, 5, 2, 8, 8, 7, 7, 7, 7,
                                       5, 2, 8, 8, 8, 8, 8, 8, 5, 2, 6, 8, 2, 6, 0, 0});
  const auto generated = rows_of<bool>(4, {1, 1, 1, 0, 0, 1, 1, 0, 1, 1, 0, 0, 1, 1, 1, 1,
                                           1, 1, 0, 0, 0, 0, 0, 0, 1, 1, 1, 0, 1, 1, 0, 0});
  per_token<bool> mask(4, 8);
  owned<int, ax::batch> lengths(4);
  owned<bool, ax::batch> ended(4);
  ls::response_mask(exec, {tokens, {2}, mask, lengths, ended, generated});
  numbers expected = values_of(generated);
  expected[29] = 0;
  CHECK(values_of(mask) == expected);
  CHECK(values_of(lengths) == numbers{7, 8, 2, 5});
  CHECK(values_of(ended) == numbers{1, 0, 1, 1});
  ls::response_mask(exec, {tokens, {2}, mask, lengths, ended, generated, tokens});
  CHECK(values_of(lengths) == numbers{7, 8, 8, 5});
  CHECK(values_of(ended) == numbers{1, 0, 0, 1});
  CHECK_REFUSED(ls::error, ls::response_mask(exec, {tokens, {2}, mask, {}, {}, {}, tokens}),
                "generated is missing");
}

TEST_CASE("the masks of random turns are those of a walk back from each row's end") {
  test_executor exec = default_executor();
  for (int seed = 0; seed < (on_host ? 300 : 20); ++seed) {
    CAPTURE(seed);
    random_rows form{dice(seed)};
    const int64_t size = form.rows * form.width;
    const bool has_attention = form.random.one_in(2);
    const numbers tokens = random_runs(form.random, size, 5, 9);
    const numbers generated = random_runs(form.random, size, 2, form.longest_run);
    const numbers attended = has_attention ? random_runs(form.random, size, 4, 70) : generated;
    numbers mask = reference::each(
        to_size(size), [&](std::size_t at) { return generated[at] * attended[at] != 0 ? 1 : 0; });
    numbers lengths;
    numbers ended;
    for (int64_t row = 0; row < form.rows; ++row) {
      const auto at = [&](int64_t column) { return to_size(row * form.width + column); };
      int64_t length = form.width;
      while (length > 0 && attended[at(length - 1)] == 0) --length;
      int64_t stop = -1;
      for (int64_t column = length - 1; column >= 0 && mask[at(column)] != 0; --column) {
        if (tokens[at(column)] == 2 || tokens[at(column)] == 4) stop = column;
      }
      if (stop >= 0) length = stop + 1;
      for (int64_t column = length; column < form.width; ++column) mask[at(column)] = 0;
      lengths.push_back(static_cast<double>(length));
      ended.push_back(stop >= 0 ? 1 : 0);
    }
    const ls::any_rows inputs[] = {form.make(form.random.index_type(), tokens),
                                   form.make(dtype::f32, generated), form.make(dtype::u8, attended),
                                   form.make(dtype::boolean)};
    const int64_t written = form.random.pick({0, 1, 3, 3});
    owned<int64_t, ax::batch> found_lengths(form.rows);
    owned<bool, ax::batch> found_ended(form.rows);
    ls::response_mask(exec, {inputs[0],
                             {4, 2},
                             inputs[written],
                             found_lengths,
                             found_ended,
                             inputs[1],
                             has_attention ? inputs[2] : ls::any_rows{.present = false}});
    CHECK_CLOSE(form.memory[to_size(written)].read(), mask, 0);
    CHECK(form.memory[to_size(written)].guards_are_intact());
    CHECK_CLOSE(values_of(found_lengths), lengths, 0);
    CHECK_CLOSE(values_of(found_ended), ended, 0);
  }
}

TEST_CASE("a mask that numbers its documents gives their offsets and positions") {
  test_executor exec = default_executor();
  const auto mask = rows_of<int>(1, {1, 1, 1, 2, 3, 3, 0});
  per_token<int> positions(1, 7);
  ls::position_ids(exec, {.mask = mask, .positions = positions, .documents = true});
  CHECK(values_of(positions) == numbers{0, 1, 2, 0, 0, 1, 0});
  flat<int> offsets(4);
  ls::document_offsets(exec, {mask, offsets});
  CHECK(values_of(offsets) == numbers{0, 3, 4, 6});

  flat<int> too_few(3);
  CHECK_REFUSED(ls::shape_error, ls::document_offsets(exec, {mask, too_few}), "cu_seqlens",
                "3 documents");
  CHECK(values_of(too_few) == (on_host ? numbers{0, 0, 0} : numbers{0, 3, 6}));
  CHECK_REFUSED(ls::error, ls::document_offsets(exec, {mask}), "cu_seqlens is missing");
  CHECK_REFUSED(ls::shape_error, ls::document_offsets(exec, {mask, offsets, too_few}), "1 element");
}

TEST_CASE("random documents, with holes and in any dtype, match a walk along each row") {
  test_executor exec = default_executor();
  for (int seed = 0; seed < (on_host ? 200 : 15); ++seed) {
    CAPTURE(seed);
    random_rows form{dice(seed)};
    const numbers mask = random_runs(form.random, form.rows * form.width, 2, form.longest_run);
    numbers positions;
    numbers offsets;
    double live = 0;
    double number = 0;
    for (std::size_t at = 0; at < mask.size(); ++at) {
      if (at % to_size(form.width) == 0) number = 0;
      if (mask[at] != 0 && std::exchange(number, mask[at]) != mask[at]) offsets.push_back(live);
      positions.push_back(mask[at] != 0 ? live++ - offsets.back() : 9);
    }
    const auto documents = static_cast<double>(offsets.size());
    offsets.insert(offsets.end(), to_size(form.random.pick({1, 4})), live);

    const auto given =
        form.make(form.random.pick({dtype::u8, dtype::i32, dtype::i64, dtype::f32}), mask);
    const stored found(form.random.index_type(), {std::ssize(offsets)}, {}, &form.random);
    flat<int64_t> count(1);
    ls::document_offsets(exec, {given, found.any(), count});
    CHECK_CLOSE(found.read(), offsets, 0);
    CHECK(found.guards_are_intact());
    CHECK(values_of(count) == numbers{documents});
    ls::position_ids(exec, {given, form.make(form.random.index_type()), 9, true});
    CHECK_CLOSE(form.memory.back().read(), positions, 0);
  }
}

TEST_CASE("a rollout in several rows counts once in its group and in the loss, on any ranks") {
  // Three rollouts of one prompt, the first in three rows. The last is of another, with no token.
  const numbers ids = {40, 5, 40, -6, 40, 8};
  const numbers scores = {1, 0, 1, 0, 1, 3};
  const numbers groups = {7, 7, 7, 7, 7, 1};
  const numbers mask = {1, 1, 1, 0, 0, 1, 1, 1, 0, 0, 0, 0};
  const numbers losses = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12};
  const double high = 1.154700538;
  const numbers advantages = {high, -high / 2, high, -high / 2, high, 0};
  const numbers grads = {1.0 / 9, 1.0 / 9, 1.0 / 3, 0, 0, 1.0 / 9, 1.0 / 6, 1.0 / 6, 0, 0, 0, 0};
  for (const shape& cuts : {shape{0, 6}, shape{0, 1, 1, 4, 6}}) {
    CHECK_NOTHROW(over_threads::run(static_cast<int>(cuts.size()) - 1, [&](ls::communicator& comm) {
      test_executor exec = default_executor();
      const int64_t first = cuts[to_size(comm.rank())];
      const int64_t rows = cuts[to_size(comm.rank() + 1)] - first;
      const auto own = [&](const numbers& all) {
        const int64_t each = std::ssize(all) / 6;
        return numbers(all.begin() + first * each, all.begin() + (first + rows) * each);
      };
      const auto rollouts = per_row<int64_t>(own(ids));
      const auto prompts = per_row<int>(own(groups));
      auto out = per_row(own(scores));
      ls::group_advantages(
          exec, comm,
          {.scores = out, .groups = prompts, .advantages = out, .eps = 0, .rollouts = rollouts});
      EXPECT(first_difference(values_of(out), own(advantages)) == no_difference);

      const auto live = filled(per_token<bool>(rows, 2), own(mask));
      auto terms = filled(per_token<>(rows, 2), own(losses));
      owned<int, ax::batch> tokens(rows);
      const auto count = ls::count_rollouts(exec, comm, {live, rollouts, tokens});
      EXPECT(count.tokens() == 6 && count.rows() == 3 &&
             values_of(tokens) == own({3, 1, 3, 2, 3, 0}));
      ls::loss_stats stats(exec);
      ls::aggregate_loss(exec, {.losses = terms,
                                .mask = live,
                                .normalizer = count,
                                .grad = terms,
                                .stats = stats,
                                .aggregation = ls::aggregation::seq_mean_token_mean,
                                .rollout_tokens = tokens});
      EXPECT(first_difference(ls::reduce_stats(exec, comm, stats).loss,
                              (9.0 / 3 + 3 + 15.0 / 2) / 3) == no_difference);
      EXPECT(first_difference(values_of(terms), own(grads)) == no_difference);
    }));
  }
}

TEST_CASE("rollouts that contradict their rows, or the normalizer, are refused") {
  test_executor exec = default_executor();
  const auto rollouts = per_row<int>({4, 5, 4});
  const auto advantages = [&](const numbers& scores, const numbers& groups) {
    auto values = per_row(scores);
    const auto prompts = per_row<int>(groups);
    ls::group_advantages(
        exec, ls::local,
        {.scores = values, .groups = prompts, .advantages = values, .rollouts = rollouts});
    return values_of(values);
  };
  CHECK(advantages({NAN, 1, NAN}, {0, 0, 0}) == numbers{0, 0, 0});
  CHECK_REFUSED(ls::error, advantages({NAN, 1, 2}, {0, 0, 0}), "rollouts is 4 at rows 0 and 2",
                "scores differ");
  CHECK_REFUSED(ls::error, advantages({2, 1, 2}, {0, 0, 1}), "groups differ");

  const auto ones = rows_of(3, {1, 1, 1});
  const auto negative = per_row<int>({1, -1, 1});
  const auto loss = [&](const ls::normalizer& by,
                        const ls::optional_operand<ls::row_index_input<test_space>>& tokens) {
    ls::aggregate_loss(exec, {.losses = ones,
                              .mask = ones,
                              .normalizer = by,
                              .aggregation = ls::aggregation::seq_mean_token_mean,
                              .rollout_tokens = tokens});
  };
  CHECK_REFUSED(ls::error, loss(ls::count_rollouts(exec, ls::local, {ones, rollouts}), {}),
                "rollout_tokens is missing");
  CHECK_REFUSED(ls::error, loss(ls::count_tokens(exec, ls::local, {ones}), rollouts),
                "rollout_tokens is given");
  CHECK_REFUSED(ls::error, loss(2, negative), "rollout_tokens is -1 at batch row 1");
}

TEST_CASE("a NaN from the rollout engine can have a ratio of 1, and is still counted") {
  test_executor exec = default_executor();
  const auto old = rows_of(2, {-1, -2, -1, -1, NAN, -1});
  const auto rollout = rows_of(2, {-1.5, NAN, -1.25, -1, -1, -1});
  per_token<> out(2, 3);
  const auto weights = [&](ls::weight_level level) {
    ls::importance_stats stats(exec);
    ls::importance_weights(exec, {.old_logprobs = old,
                                  .rollout_logprobs = rollout,
                                  .mask = ls::no_mask,
                                  .weights = out,
                                  .stats = stats,
                                  .level = level,
                                  .skip_nan = true});
    const auto summary = ls::reduce_stats(exec, ls::local, stats);
    CHECK(summary.non_finite == 2);
    CHECK(summary.first_non_finite == ls::token_origin{0, 0, 0, 1});
    return values_of(out);
  };
  // The trainer's own NaN stays one.
  CHECK_CLOSE(weights(ls::weight_level::token),
              numbers{std::exp(0.5), 1, std::exp(0.25), 1, NAN, 1});
  const double sum = std::exp(0.75);
  CHECK_CLOSE(weights(ls::weight_level::sequence_sum), numbers{sum, sum, sum, NAN, NAN, NAN});
  const double mean = std::exp(0.25);
  CHECK_CLOSE(weights(ls::weight_level::sequence_mean), numbers{mean, mean, mean, NAN, NAN, NAN});

  const auto advantages = per_row({-1, -1});
  for (const bool skips : {false, true}) {
    ls::drop_stale_rows(exec, {old, rollout, advantages, ls::no_mask, {}, out, -0.3, skips});
    CHECK(out(0, 0) == (skips ? 0 : 1));
  }
}
