// A list of tokens for each position: scoring over a kept set, and log-probs at given tokens.
#include <lockstep/embed/embed.hpp>
#include <lockstep/reduce/collectives.hpp>
#include <lockstep/rl/logprobs_at.hpp>
#include <lockstep/rl/response_mask.hpp>
#include <lockstep/rl/sample_tokens.hpp>
#include <lockstep/rl/sharded_logprobs.hpp>

#include "support/linear_case.hpp"
#include "support/plain_product.hpp"
#include "support/transports.hpp"

using ls::dtype;
using ls::detail::to_size;

namespace {

constexpr double temperature = linear_case::temperature;

/// Results by definition. `grad_logits` is with respect to the layer's final logits.
struct expected {
  numbers logprobs, entropy, grad_logits, grad_hidden = {}, grad_weight = {}, grad_bias = {};

  void propagate(const linear_case& layer) {
    const auto vocab = to_size(layer.vocab);
    const auto features = to_size(layer.features);
    grad_hidden.resize(layer.hidden.size());
    grad_weight.resize(layer.weight.size());
    grad_bias.resize(vocab);
    for (std::size_t i = 0; i < grad_logits.size(); ++i) {
      const double share = layer.cap == 0 ? 0 : layer.logits[i] / layer.cap;
      const double slope = grad_logits[i] * layer.scale * (1 - share * share);
      grad_bias[i % vocab] += slope;
      for (std::size_t k = 0; slope != 0 && k < features; ++k) {
        grad_hidden[i / vocab * features + k] += slope * layer.weight[i % vocab * features + k];
        grad_weight[i % vocab * features + k] += slope * layer.hidden[i / vocab * features + k];
      }
    }
  }
};

/// A random layer with a list for each token, and one rank's part of its vocabulary.
struct scene {
  dice random;
  batch tokens{random, 2, 5};
  dtype type = random.real_type();
  dtype id_type = random.id_type();
  linear_case layer;
  int64_t width = random.between(1, random.one_in(3) ? 70 : 6);
  numbers lists = random.values(tokens.size() * width, 0, 69.9, dtype::i32);
  numbers of_lists = random.values(tokens.size() * width, -1, 1);
  std::optional<ls::vocab_shard> shard;
  int64_t first = 0;
  int64_t count = 70;
  double tolerance = type == dtype::f32 ? 1e-5 : type == dtype::f16 ? 1e-2 : 8e-2;
  test_executor exec = default_executor();

  /// One rank has the whole vocabulary. Of three, the first has padding and the last only that.
  scene(int seed, ls::communicator& comm)
      : random(seed),
        layer(random, tokens.mask, 70, seed % 8 == 1 ? 1100 : random.between(1, 40), type,
              seed % 8 == 1 ? 1.5 : random.pick({0.0, 1.5}), true, seed % 8 == 1 ? 0.05 : 0.7) {
    const bool is_signed = id_type == dtype::i32 || id_type == dtype::i64;
    for (int64_t token = 0; token < tokens.size(); ++token) {
      const auto own = std::span(lists).subspan(to_size(token * width), to_size(width));
      for (double& entry : own) entry = is_signed && random.one_in(4) ? -1 : entry;
      own[to_size(random.between(0, width - 1))] = layer.ids[to_size(token)];
      if (random.one_in(3)) std::ranges::sort(own, {}, [](double id) { return id < 0 ? 99 : id; });
    }
    if (comm.size() == 1) return;
    first = shape{41, 0, 75}[to_size(comm.rank())];
    count = shape{34, 41, 2}[to_size(comm.rank())];
    shard = {comm, first, 70};
  }

  [[nodiscard]] numbers part_of(const numbers& whole, int64_t inner, double padding) const {
    numbers own;
    for (int64_t row = 0; row < std::ssize(whole) / (70 * inner); ++row) {
      for (int64_t at = first * inner; at < (first + count) * inner; ++at)
        own.push_back(at < 70 * inner ? whole[to_size(row * 70 * inner + at)] : padding);
    }
    return own;
  }

  [[nodiscard]] bool is_listed(std::size_t logit) const {
    const auto own = lists.begin() + static_cast<int64_t>(logit / 70) * width;
    return std::count(own, own + width, static_cast<double>(logit % 70)) > 0;
  }

  [[nodiscard]] expected over_kept_sets() const {
    expected all{numbers(layer.ids.size()), numbers(layer.ids.size()),
                 numbers(layer.logits.size())};
    for (std::size_t token = 0; token < layer.ids.size(); ++token) {
      if (tokens.mask[token] == 0) continue;
      const auto kept = [&](std::size_t j) {
        return is_listed(token * 70 + j) ? layer.logits[token * 70 + j] : -HUGE_VAL;
      };
      const reference::softmax row(reference::each(70, kept), temperature);
      const auto target = static_cast<std::size_t>(layer.ids[token]);
      all.logprobs[token] = row.logprobs[target];
      all.entropy[token] = row.entropy;
      for (std::size_t j = 0; j < 70; ++j) {
        const double p = std::exp(row.logprobs[j]);
        if (p == 0) continue;
        all.grad_logits[token * 70 + j] =
            (layer.of_logprobs[token] * ((j == target ? 1 : 0) - p) -
             layer.of_entropy[token] * p * (row.logprobs[j] + row.entropy)) /
            temperature;
      }
    }
    all.propagate(layer);
    return all;
  }

  [[nodiscard]] expected at_given_tokens() const {
    expected all{numbers(lists.size()), {}, numbers(layer.logits.size())};
    for (std::size_t entry = 0; entry < lists.size(); ++entry) {
      const std::size_t token = entry / to_size(width);
      if (tokens.mask[token] == 0 || lists[entry] < 0) continue;
      const reference::softmax row(reference::row_of(layer.logits, static_cast<int64_t>(token), 70),
                                   temperature);
      const auto target = static_cast<std::size_t>(lists[entry]);
      all.logprobs[entry] = row.logprobs[target];
      for (std::size_t j = 0; j < 70; ++j) {
        all.grad_logits[token * 70 + j] +=
            of_lists[entry] * ((j == target ? 1 : 0) - std::exp(row.logprobs[j])) / temperature;
      }
    }
    all.propagate(layer);
    return all;
  }

  void require_close(const char* name, const numbers& actual, const numbers& wanted) const {
    const std::string difference = first_difference(actual, wanted, tolerance);
    if (difference != no_difference) throw std::logic_error(name + (": " + difference));
  }
};

/// A scene's head as operands, and its gradients.
struct head {
  scene& s;
  bool accumulates = s.random.one_in(2);
  stored weight{s.type,
                {s.count, s.layer.features},
                s.part_of(s.layer.weight, s.layer.features, std::nan("")),
                &s.random};
  stored bias{s.type, {s.count}, s.part_of(s.layer.bias, 1, std::nan("")), &s.random};
  stored grad_weight = gradient({s.count, s.layer.features}, weight);
  stored grad_bias = gradient({s.count}, bias);
  const token_operand& hidden = s.tokens.input(s.layer.hidden, s.type, s.layer.features);
  const token_operand& grad_hidden =
      s.random.one_in(2) ? hidden : s.tokens.output(dtype::f32, s.layer.features);

  [[nodiscard]] stored gradient(const shape& extents, const stored& of) const {
    return {s.random.pick({s.type, dtype::f32}), extents,
            accumulates ? numbers(to_size(of.any().size()), 1) : numbers(), &s.random};
  }

  template <class Args>
  Args with_options(Args args) const {
    args.mask = s.tokens.mask_operand();
    args.temperature = temperature;
    if (s.layer.cap != 0) args.soft_cap = s.layer.cap;
    args.workspace_bytes = 4000 + 12 * s.layer.features;  // Several blocks and tiles.
    args.shard = s.shard;
    args.bias = bias.any();
    args.logit_scale = s.layer.scale;
    return args;
  }

  template <class Args>
  Args with_gradients(Args args) const {
    args.grad_hidden = grad_hidden;
    args.grad_weight = grad_weight.any();
    args.grad_bias = grad_bias.any();
    args.accumulate = accumulates;
    return with_options(args);
  }

  void require_gradients(const expected& wanted, ls::communicator& comm) const {
    const auto gained = [&](const stored& sums) {
      EXPECT(sums.guards_are_intact());
      numbers values = sums.read();
      for (double& value : values) value -= accumulates ? 1 : 0;
      return values;
    };
    s.require_close("grad_weight", gained(grad_weight),
                    s.part_of(wanted.grad_weight, s.layer.features, 0));
    s.require_close("grad_bias", gained(grad_bias), s.part_of(wanted.grad_bias, 1, 0));
    ls::cpu_executor cpu;
    numbers summed = grad_hidden.read();
    ls::all_reduce(cpu, comm, ls::view<double, ax::flat>(summed.data(), summed.size()));
    s.require_close("grad_hidden", summed, wanted.grad_hidden);
  }
};

void check_kept_sets(scene& s, ls::communicator& comm) {
  const expected wanted = s.over_kept_sets();
  const auto& ids = s.tokens.input(s.layer.ids, s.id_type);
  const auto& kept = s.tokens.input(s.lists, s.id_type, s.width);
  const auto& mask = s.tokens.mask_operand();
  const auto& g = s.tokens.input(s.layer.of_logprobs);
  const auto& h = s.tokens.input(s.layer.of_entropy);
  const auto& logprobs = s.tokens.output();
  const auto& entropy = s.tokens.output();
  const auto& saved = s.tokens.output(dtype::f64);
  // To read a logit outside a set would give NaN.
  const numbers poisoned = reference::each(s.layer.logits.size(), [&](std::size_t i) {
    return s.is_listed(i) ? s.layer.logits[i] : std::nan("");
  });
  const auto& logits = s.tokens.input(s.part_of(poisoned, 1, std::nan("")), s.type, s.count);
  const auto& grad = s.random.one_in(2) ? logits : s.tokens.output(s.type, s.count);
  if (s.shard) {
    ls::sharded_logprobs(
        s.exec, logits,
        {*s.shard, ids, mask, logprobs, entropy, saved, temperature, {}, "v", {}, kept});
    ls::sharded_logprobs_grad(
        s.exec, logits,
        {*s.shard, ids, mask, g, h, saved, entropy, grad, temperature, {}, "v", kept});
  } else if (s.random.one_in(2)) {
    ls::token_logprobs(s.exec, logits,
                       {ids, mask, logprobs, entropy, saved, temperature, {}, true, "v", kept});
    ls::token_logprobs_grad(
        s.exec, logits,
        {ids, mask, g, h, saved, entropy, grad, {}, {}, temperature, {}, "v", kept});
  } else {
    ls::token_logprobs_grad(
        s.exec, logits,
        {ids, mask, g, h, {}, {}, grad, logprobs, entropy, temperature, {}, "v", kept});
  }
  s.require_close("logprobs", logprobs.read(), wanted.logprobs);
  s.require_close("entropy", entropy.read(), wanted.entropy);
  s.require_close("grad", grad.read(), s.part_of(wanted.grad_logits, 1, 0));

  const head layer{s};
  const auto no_product = [](const ls::matrix_product&) { throw std::logic_error("a product"); };
  const auto& again = s.tokens.output();
  ls::linear_logprobs(
      s.exec, layer.hidden,
      layer.with_options<ls::linear_logprobs_args<test_space>>({.weight = layer.weight.any(),
                                                                .product = no_product,
                                                                .tokens = ids,
                                                                .logprobs = again,
                                                                .entropy = entropy,
                                                                .logsumexp = saved,
                                                                .kept = kept}));
  s.require_close("linear logprobs", again.read(), wanted.logprobs);
  s.require_close("linear entropy", entropy.read(), wanted.entropy);
  ls::linear_logprobs_grad(
      s.exec, layer.hidden,
      layer.with_gradients<ls::linear_logprobs_grad_args<test_space>>({.weight = layer.weight.any(),
                                                                       .product = no_product,
                                                                       .tokens = ids,
                                                                       .grad_logprobs = g,
                                                                       .grad_entropy = h,
                                                                       .saved_logsumexp = saved,
                                                                       .saved_entropy = entropy,
                                                                       .kept = kept}));
  layer.require_gradients(wanted, comm);
}

void check_given_tokens(scene& s, ls::communicator& comm) {
  const auto each = to_size(s.width);
  for (std::size_t at = 0; at < s.lists.size(); ++at) {
    const std::size_t token = at / each;
    if (token % 7 == 3 && s.id_type == dtype::i64) s.lists[at] = -1;
    // Gradients that are all 0, and gradients that sum to 0.
    if (token % 4 == 1) s.of_lists[at] = 0;
    if (token % 4 == 2) s.of_lists[at] = at % each > 1 ? 0 : at % each == 0 ? 0.5 : -0.5;
    if (s.lists[at] < 0) s.of_lists[at] = std::nan("");
  }
  const expected wanted = s.at_given_tokens();
  const auto& lists = s.tokens.input(s.lists, s.id_type, s.width);
  const auto& mask = s.tokens.mask_operand();
  const auto& g = s.tokens.input(s.of_lists, dtype::f32, s.width);
  const auto& logprobs = s.tokens.output(dtype::f32, s.width);
  const auto& saved = s.tokens.output(dtype::f64);
  const auto& logits = s.tokens.input(s.part_of(s.layer.logits, 1, std::nan("")), s.type, s.count);
  const auto& grad = s.random.one_in(2) ? logits : s.tokens.output(s.type, s.count);
  ls::logprobs_at(s.exec, logits, {lists, mask, logprobs, saved, temperature, s.shard});
  ls::logprobs_at_grad(s.exec, logits, {lists, mask, g, saved, grad, temperature, s.shard});
  s.require_close("logprobs", logprobs.read(), wanted.logprobs);
  s.require_close("grad", grad.read(), s.part_of(wanted.grad_logits, 1, 0));

  const head layer{s};
  const auto& again = s.tokens.output(dtype::f32, s.width);
  ls::linear_logprobs_at(s.exec, layer.hidden,
                         layer.with_options<ls::linear_logprobs_at_args<test_space>>(
                             {layer.weight.any(), plain_product, lists, {}, again, saved}));
  s.require_close("linear logprobs", again.read(), wanted.logprobs);
  ls::linear_logprobs_at_grad(s.exec, layer.hidden,
                              layer.with_gradients<ls::linear_logprobs_at_grad_args<test_space>>(
                                  {layer.weight.any(), plain_product, lists, {}, g, saved}));
  layer.require_gradients(wanted, comm);
}

void for_each_scene(void (*check)(scene&, ls::communicator&)) {
  for (int seed = 0; seed < (on_host ? 60 : 12); ++seed) {
    CAPTURE(seed);
    CHECK_NOTHROW(over_threads::run(seed % 3 == 2 ? 3 : 1, [&](ls::communicator& comm) {
      scene s(seed, comm);
      check(s, comm);
    }));
  }
}

}  // namespace

TEST_CASE("plain, sharded and linear log-probs over kept sets, and their gradients") {
  for_each_scene(check_kept_sets);
}

TEST_CASE("plain, sharded and linear log-probs at given tokens, and their gradients") {
  for_each_scene(check_given_tokens);
}

TEST_CASE("scored over the sampler's kept set, an unchanged policy has a ratio of 1") {
  test_executor exec = default_executor();
  auto logits = filled(owned<float, ax::batch, ax::seq, ax::vocab>(1, 1, 5), {2, 1, 0.5, -1, -3});
  per_token<int> token(1, 1);
  owned<int, ax::batch, ax::seq, ax::choice> kept(1, 1, 4);
  owned<float, ax::batch> drawn(1);
  const owned<int, ax::batch> id(1);
  for (int step = 0; step < 99 && token(0, 0) != 1; ++step) {
    ls::sample_tokens(exec, logits.view().select(ax::seq{}, 0),
                      {.row_ids = id,
                       .tokens = token.view().select(ax::seq{}, 0),
                       .filtered_logprobs = drawn,
                       .step = step,
                       .top_p = 0.8,
                       .kept = kept.view().select(ax::seq{}, 0)});
  }
  CHECK(values_of(kept) == numbers{0, 1, -1, -1});
  per_token<> scored(1, 1);
  const auto one = rows_of(1, {1});
  ls::token_logprobs_grad(
      exec, logits,
      {.tokens = token, .grad_logprobs = one, .grad = logits, .logprobs = scored, .kept = kept});
  CHECK_CLOSE({drawn(0), scored(0, 0)}, {-1.313261688, -1.313261688}, 1e-7);
  CHECK_CLOSE(values_of(logits), {-0.731058579, 0.731058579, 0, 0, 0}, 1e-7);
}

TEST_CASE("at given tokens, the bits are token_logprobs', and small gradients survive bf16") {
  test_executor exec = default_executor();
  const numbers row = {3, 2.5, -1, -20};
  const stored logits(dtype::bf16, {1, 1, 4}, row);
  const stored lists(dtype::i32, {1, 1, 3}, {0, 1, 2});
  const stored logprobs(dtype::f32, {1, 1, 3});
  per_token<double> saved(1, 1);
  ls::logprobs_at(exec, logits.any(), {lists.any(), {}, logprobs.any(), saved});
  const auto second = rows_of<int>(1, {1});
  per_token<> alone(1, 1);
  ls::token_logprobs(exec, logits.any(), {second, {}, alone});
  CHECK(logprobs.read()[1] == alone(0, 0));
  // A teacher that is a thousandth away from the student.
  const numbers p = reference::softmax(row, 1).logprobs;
  const stored teacher(dtype::f32, {1, 1, 3},
                       {std::exp(p[0]) + 1e-3, std::exp(p[1]) - 1e-3, std::exp(p[2])});
  ls::logprobs_at_grad(exec, logits.any(), {lists.any(), {}, teacher.any(), saved, logits.any()});
  CHECK_CLOSE(logits.read(), {1e-3, -1e-3, 0, 0}, 5e-6);
}

TEST_CASE(
    "a token outside its set, an entry outside the vocabulary and unequal lists are refused") {
  test_executor exec = default_executor();
  const stored logits(dtype::f32, {1, 2, 4}, numbers(8));
  const auto ids = rows_of<int>(1, {1, 2});
  const auto score = [&](const numbers& sets) {
    const stored kept(dtype::i64, {1, 2, std::ssize(sets) / 2}, sets);
    const stored logprobs(dtype::f32, {1, 2});
    const auto error = thrown_by<ls::error>([&] {
      ls::token_logprobs(
          exec, logits.any(),
          {.tokens = ids, .logprobs = logprobs.any(), .name = "actor", .kept = kept.any()});
    });
    CHECK((on_host ? logprobs.is_unwritten() : logprobs.read()[1] == 0));
    return error;
  };
  CHECK_SAYS(score({1, 0, 1, 3}), "kept is without its token 2 at batch row 0, column 1");
  CHECK_SAYS(score({1, 0, -1, -1}), "without its token 2", "mask that position out");
  CHECK_SAYS(score({}), "without its token 1");
  CHECK_SAYS(score({1, 0, 2, 0x1p32 + 2}), "kept holds 4294967298 at batch row 0, column 1",
             "'actor' has 4");
  const stored lists(dtype::i32, {1, 2, 1}, {3, 4});
  const stored out(dtype::f32, {1, 2, 1});
  CHECK_REFUSED(ls::index_error, ls::logprobs_at(exec, logits.any(), {lists.any(), {}, out.any()}),
                "tokens holds 4 at batch row 0, column 1", "the model's own tokenizer");
  const stored wider(dtype::f32, {1, 2, 2});
  CHECK_REFUSED(ls::shape_error,
                ls::logprobs_at(exec, logits.any(), {lists.any(), {}, wider.any()}),
                "logprobs is choice=2", "choice=1");

  const auto on_two_ranks = [&](const numbers& second_list, bool is_kept) {
    over_threads::run(2, [&](ls::communicator& comm) {
      test_executor own = default_executor();
      const numbers list = comm.rank() == 0 ? numbers{1, 5, 2, 6} : second_list;
      const stored given(dtype::i32, {1, 2, std::ssize(list) / 2}, list);
      const stored logprobs(dtype::f32, is_kept ? shape{1, 2} : shape{1, 2, std::ssize(list) / 2});
      const ls::vocab_shard shard{comm, 4 * comm.rank(), 8};
      if (!is_kept)
        return ls::logprobs_at(own, logits.any(),
                               {.tokens = given.any(), .logprobs = logprobs.any(), .shard = shard});
      ls::sharded_logprobs(
          own, logits.any(),
          {.shard = shard, .tokens = ids, .logprobs = logprobs.any(), .kept = given.any()});
    });
  };
  for (const bool is_kept : {false, true}) {
    CHECK_REFUSED(ls::error, on_two_ranks({1, 5, 2, 7}, is_kept),
                  "different on the group's ranks 0 and 1, at token 1");
    CHECK_REFUSED(ls::collective_mismatch, on_two_ranks({1, 2}, is_kept), "lists=2x2", "lists=2x1");
  }
}

TEST_CASE("unsigned tokens keep their top bit, and are not written") {
  test_executor exec = default_executor();
  const auto table = filled(owned<float, ax::vocab, ax::feature>(65536, 1),
                            reference::each(65536, [](std::size_t i) { return i; }));
  const auto narrow = rows_of<std::uint16_t>(1, {7, 65535, 40000});
  const auto wide = rows_of<std::uint32_t>(1, {7, 4e9, 40000});
  owned<float, ax::batch, ax::seq, ax::feature> out(1, 3, 1);
  ls::embed(exec, table, {.indices = narrow, .out = out});
  CHECK(values_of(out) == numbers{7, 65535, 40000});
  CHECK_REFUSED(ls::index_error, ls::embed(exec, table, {.indices = wide, .out = out}),
                "holds 4000000000");
  per_token<bool> mask(1, 3);
  ls::response_mask(exec, {narrow, {65535}, mask});
  CHECK(values_of(mask) == numbers{1, 1, 0});
  ls::response_mask(exec, {wide, {4'000'000'000}, mask});
  CHECK(values_of(mask) == numbers{1, 1, 0});
  const stored logits(dtype::f32, {1, 2}, {0, 1});
  const stored drawn(dtype::u16, {1});
  CHECK_REFUSED(ls::argument_error,
                ls::sample_tokens(exec, logits.any(), {.tokens = drawn.any(), .greedy = true}),
                "tokens is uint16", "int32 or int64");
}
