// A vocabulary over several ranks: uneven, out of order, and padded.
#include <lockstep/embed/sharded_embed.hpp>
#include <lockstep/reduce/collectives.hpp>
#include <lockstep/rl/sharded_logprobs.hpp>

#include "support/linear_case.hpp"
#include "support/plain_product.hpp"
#include "support/transports.hpp"

using ls::dtype;
using ls::detail::to_size;

namespace {

/// Of a vocabulary of 70. Rank 0's is partly padding, and rank 3's wholly.
struct own_shard {
  static constexpr int ranks = 4;
  static constexpr int64_t vocab = 70;
  int64_t first;
  int64_t count;

  explicit own_shard(int rank)
      : first(shape{41, 0, 1, 75}[to_size(rank)]), count(shape{34, 1, 40, 2}[to_size(rank)]) {}

  /// This shard of values that have `inner` for each entry, and `vocab` entries in each row.
  [[nodiscard]] numbers of(const numbers& whole, int64_t inner, double padding) const {
    numbers own;
    for (int64_t row = 0; row < std::ssize(whole) / (vocab * inner); ++row) {
      for (int64_t at = first * inner; at < (first + count) * inner; ++at) {
        own.push_back(at < vocab * inner ? whole[to_size(row * vocab * inner + at)] : padding);
      }
    }
    return own;
  }
};

bool is_close(const numbers& actual, const numbers& expected) {
  return first_difference(actual, expected, 3e-6) == no_difference;
}

}  // namespace

TEST_CASE("sharded log-probs, plain and linear, are those of the whole vocabulary") {
  for (int seed = 0; seed < (on_host ? 12 : 3); ++seed) {
    CAPTURE(seed);
    std::vector<numbers> by_rank(own_shard::ranks);
    CHECK_NOTHROW(over_threads::run(own_shard::ranks, [&](ls::communicator& comm) {
      test_executor exec = default_executor();
      dice random(seed);
      batch tokens(random, 2, 5);
      const linear_case layer(random, tokens.mask, own_shard::vocab, 3, dtype::f32, 0, true);
      const own_shard own(comm.rank());
      const ls::vocab_shard shard{comm, own.first, own_shard::vocab};
      const auto& ids = tokens.input(layer.ids, dtype::i64);
      const auto& mask = tokens.mask_operand();
      const auto& of_logprobs = tokens.input(layer.of_logprobs);
      const auto& of_entropy = tokens.input(layer.of_entropy);
      const auto& logprobs = tokens.output();
      const auto& entropy = tokens.output();
      const auto& logsumexp = tokens.output(dtype::f64);
      const auto& logits =
          tokens.input(own.of(layer.logits, 1, std::nan("")), dtype::f32, own.count);
      ls::sharded_logprobs(
          exec, logits, {shard, ids, mask, logprobs, entropy, logsumexp, linear_case::temperature});
      EXPECT(is_close(logprobs.read(), layer.logprobs) && is_close(entropy.read(), layer.entropy));
      by_rank[to_size(comm.rank())] = logsumexp.read();
      ls::sharded_logprobs_grad(exec, logits,
                                {shard, ids, mask, of_logprobs, of_entropy, logsumexp, entropy,
                                 logits, linear_case::temperature});
      EXPECT(is_close(logits.read(), own.of(layer.grad_logits, 1, 0)));

      const stored weight(dtype::f32, {own.count, 3}, own.of(layer.weight, 3, std::nan("")));
      const stored grad_weight(dtype::f32, {own.count, 3});
      const stored bias(dtype::f32, {own.count}, own.of(layer.bias, 1, std::nan("")));
      const stored grad_bias(dtype::f32, {own.count});
      const auto& hidden = tokens.input(layer.hidden, dtype::f32, 3);
      const auto& again = tokens.output();
      ls::linear_logprobs(exec, hidden,
                          {weight.any(),
                           plain_product,
                           ids,
                           mask,
                           again,
                           entropy,
                           logsumexp,
                           linear_case::temperature,
                           {},
                           {},
                           9000,
                           {},
                           shard,
                           "vocabulary",
                           {},
                           bias.any()});
      EXPECT(is_close(again.read(), layer.logprobs) && is_close(entropy.read(), layer.entropy));
      ls::linear_logprobs_grad(exec, hidden,
                               {weight.any(),
                                plain_product,
                                ids,
                                mask,
                                of_logprobs,
                                of_entropy,
                                logsumexp,
                                entropy,
                                hidden,
                                grad_weight.any(),
                                false,
                                linear_case::temperature,
                                {},
                                {},
                                9000,
                                {},
                                shard,
                                "vocabulary",
                                bias.any(),
                                1,
                                grad_bias.any()});
      EXPECT(is_close(grad_bias.read(), own.of(layer.grad_bias, 1, 0)));
      EXPECT(is_close(grad_weight.read(), own.of(layer.grad_weight, 3, 0)));
      ls::cpu_executor cpu;
      numbers summed = hidden.read();
      ls::all_reduce(cpu, comm, ls::view<double, ax::flat>(summed.data(), summed.size()));
      EXPECT(is_close(summed, layer.grad_hidden));
    }));
    CHECK(std::ranges::count(by_rank, by_rank[0]) == own_shard::ranks);
  }
}

TEST_CASE("a shard may hold only banned tokens, and huge logits keep their gradient") {
  CHECK_NOTHROW(over_threads::run(2, [](ls::communicator& comm) {
    test_executor exec = default_executor();
    const stored logits(
        dtype::f32, {1, 2, 2},
        comm.rank() == 0 ? numbers{1, 0, 2e6, 2e6} : numbers{-HUGE_VAL, -HUGE_VAL, 2e6, 2e6});
    const auto ids = rows_of<int>(1, {0, 3});
    const auto ones = rows_of(1, {1, 1});
    per_token<> logprobs(1, 2);
    per_token<> entropy(1, 2);
    per_token<double> logsumexp(1, 2);
    const ls::vocab_shard shard{comm, 2 * comm.rank(), 4};
    ls::sharded_logprobs(exec, logits.any(), {shard, ids, {}, logprobs, entropy, logsumexp});
    EXPECT(is_close(values_of(logprobs), {-0.313261688, -std::log(4)}) &&
           is_close(values_of(entropy), {0.582203109, std::log(4)}));
    ls::sharded_logprobs_grad(exec, logits.any(),
                              {shard, ids, {}, ones, {}, logsumexp, {}, logits.any()});
    EXPECT(is_close(logits.read(), comm.rank() == 0
                                       ? numbers{0.268941421, -0.268941421, -0.25, -0.25}
                                       : numbers{0, 0, -0.25, 0.75}));
  }));
}

TEST_CASE("shards that leave a gap, tokens that differ and tokens in the padding are refused") {
  const auto run = [](int64_t second_first, int second_token) {
    over_threads::run(2, [&](ls::communicator& comm) {
      test_executor exec = default_executor();
      const stored logits(dtype::f32, {1, 1, 4}, numbers(4));
      const auto ids = rows_of<int>(1, {comm.rank() == 0 ? 1.0 : second_token});
      per_token<> logprobs(1, 1);
      ls::sharded_logprobs(exec, logits.any(),
                           {{comm, comm.rank() * second_first, 7}, ids, {}, logprobs});
    });
  };
  CHECK_REFUSED(ls::collective_mismatch, run(5, 1), "do not cover a vocabulary of 7",
                "rank 0: [0, 4)", "rank 1: [5, 7)");
  CHECK_REFUSED(ls::collective_mismatch, run(3, 1), "rank 1: [3, 7)");
  CHECK_REFUSED(ls::error, run(4, 2), "tokens is 1 on the group's rank 0 and 2 on its rank 1");
  CHECK_REFUSED(ls::index_error, run(4, 7), "holds 7", "has 7 entries");
}

TEST_CASE("linear shards must agree on the cap, and on where the live tokens lie") {
  const auto refusal = [](const numbers& second_mask, double second_cap) {
    return thrown_by<ls::error>([&] {
      over_threads::run(2, [&](ls::communicator& comm) {
        test_executor exec = default_executor();
        const bool is_second = comm.rank() == 1;
        const stored hidden(dtype::f32, {1, 2, 1}, {1, 2});
        const stored weight(dtype::f32, {2, 1}, {1, 2});
        const auto ids = rows_of<int>(1, {3, 3});
        const auto mask = rows_of<bool>(1, is_second ? second_mask : numbers{1, 0});
        per_token<> logprobs(1, 2);
        ls::linear_logprobs_args<test_space> args{weight.any(), plain_product, ids, mask, logprobs};
        args.soft_cap = is_second ? second_cap : 30;
        args.workspace_bytes = 9000;
        args.shard = {comm, 2 * comm.rank(), 4};
        ls::linear_logprobs(exec, hidden.any(), args);
        exec.synchronize();
      });
    });
  };
  CHECK_SAYS(refusal({1, 0}, 50), "soft_cap=30", "soft_cap=50");
  CHECK_SAYS(refusal({0, 1}, 30), "different in value or place", "at live token 0");
}

TEST_CASE("a sharded embedding and its gradient are those of the whole table") {
  for (int seed = 0; seed < (on_host ? 12 : 3); ++seed) {
    CAPTURE(seed);
    CHECK_NOTHROW(over_threads::run(own_shard::ranks, [&](ls::communicator& comm) {
      test_executor exec = default_executor();
      dice random(seed);
      batch tokens(random, 3, 30);
      const own_shard own(comm.rank());
      const numbers whole = random.values(own_shard::vocab * 3, -1, 1);
      const numbers ids = random.values(tokens.size(), 38, 69.9, dtype::i32);
      const numbers incoming = random.values(tokens.size() * 3, -1, 1);
      numbers vectors(incoming.size());
      numbers gradient(whole.size());
      for (std::size_t i = 0; i < vectors.size(); ++i) {
        const std::size_t entry = static_cast<std::size_t>(ids[i / 3]) * 3 + i % 3;
        vectors[i] = tokens.mask[i / 3] * whole[entry];
        gradient[entry] += ids[i / 3] == 42 ? 0 : tokens.mask[i / 3] * incoming[i];
      }
      const auto& indices = tokens.input(ids, dtype::i32);
      const auto& mask = tokens.mask_operand();
      const auto& out = tokens.output(dtype::f32, 3);
      const stored table(dtype::f32, {own.count, 3}, own.of(whole, 3, std::nan("")));
      if (on_host) {
        ls::sharded_embed(exec, table.any(),
                          {{comm, own.first, own_shard::vocab}, indices, mask, out});
      } else {  // Threads cannot reduce device memory; the NCCL tests do.
        const stored all(dtype::f32, {own_shard::vocab, 3}, whole);
        ls::sharded_embed(exec, all.any(), {{ls::local, 0, own_shard::vocab}, indices, mask, out});
      }
      EXPECT(out.read() == vectors);
      ls::sharded_embed_grad(exec, table.any(),
                             {{comm, own.first, own_shard::vocab},
                              indices,
                              mask,
                              tokens.input(incoming, dtype::f32, 3),
                              42});
      EXPECT(is_close(table.read(), own.of(gradient, 3, 0)));
    }));
  }
}
