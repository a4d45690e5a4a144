// Multi-turn rows and cut rows. peers/trainers.py has the same shapes and options.
#include <lockstep/comm/run_threads.hpp>
#include <lockstep/embed/position_ids.hpp>
#include <lockstep/pack/documents.hpp>
#include <lockstep/rl/gae.hpp>
#include <lockstep/rl/policy_loss.hpp>
#include <lockstep/rl/response_mask.hpp>

#include "rollouts.hpp"

namespace {

constexpr int64_t rows = 64;
constexpr int64_t steps = 1024;

/// `value_at(column)` at each live token, and 0 at the padding.
template <class T, class Value>
per_token<T> where_live(const rollouts& batch, const Value& value_at) {
  per_token<T> values(rows, steps);
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t at = 0; at < steps && batch.mask(row, at) != 0; ++at)
      values(row, at) = value_at(at);
  }
  return values;
}

/// The model writes 100 tokens, then a tool 50, and so on.
void turns(benchmark::State& state) {
  const rollouts batch(rows, steps);
  const auto generated = where_live<bool>(batch, [](int64_t at) { return at % 150 < 100; });
  const auto tokens = where_live<int64_t>(batch, [](int64_t at) { return at % 150 == 99 ? 2 : 5; });
  per_token<bool> mask(rows, steps);
  measure(state, {mask.size(), mask.size()}, [&] {
    ls::response_mask(executor(),
                      {.tokens = tokens, .end_tokens = {2}, .mask = mask, .generated = generated});
  });
}

/// Documents have 150 tokens.
void documents(benchmark::State& state, bool wants_positions) {
  const rollouts batch(rows, steps);
  const auto mask = where_live<int64_t>(batch, [](int64_t at) { return at / 150 + 1; });
  per_token<int64_t> positions(rows, steps);
  ls::tensor<int, ax::flat> offsets(rows * 7 + 1);
  measure(state, {8 * mask.size(), wants_positions ? 8 * mask.size() : 0}, [&] {
    wants_positions ? ls::position_ids(executor(), {mask, positions, {}, true})
                    : ls::document_offsets(executor(), {mask, offsets});
  });
}

/// Two threads each hold 64 x 1024 tokens in zigzag, and rank 0 is timed.
void cut_rows(benchmark::State& state, bool is_gae) {
  const rollouts batch(rows, steps);
  const auto first = batch.random();
  const auto second = batch.near(first);
  const auto by_row = normal(ls::tensor<float, ax::batch>(rows));
  const int64_t calls = state.max_iterations + 1;
  ls::run_threads(2, [&](ls::communicator& comm) {
    ls::cpu_executor exec({.threads = 1});
    const ls::context_shard context{comm, ls::context_layout::zigzag};
    per_token<> out(rows, steps);
    per_token<> returns(rows, steps);
    const auto call = [&] {
      if (is_gae) {
        return ls::gae(exec, {.rewards = first,
                              .values = second,
                              .mask = batch.mask,
                              .advantages = out,
                              .returns = returns,
                              .gamma = 0.99,
                              .context = context});
      }
      ls::loss_stats stats(exec);
      ls::policy_loss(exec, {.logprobs = second,
                             .old_logprobs = first,
                             .advantages = by_row,
                             .mask = batch.mask,
                             .normalizer = ls::count_tokens(exec, comm, {batch.mask, {}, context}),
                             .grad = out,
                             .stats = stats,
                             .ratio = ls::ratio_level::sequence,
                             .context = context});
      benchmark::DoNotOptimize(ls::reduce_stats(exec, comm, stats).loss);
    };
    if (comm.rank() == 0) return measure(state, batch.moving(2, is_gae ? 2 : 1), call);
    for (int64_t i = 0; i < calls; ++i) call();
  });
}

}  // namespace

void add_turn_benchmarks() {
  add("turns_mask/64x1024", turns);
  add("document_positions/64x1024", documents, true);
  add("document_offsets/64x1024", documents, false);
  add("cut_gae/64x1024", cut_rows, true);
  add("cut_gspo/64x1024", cut_rows, false);
}
