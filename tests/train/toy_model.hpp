// A made-up model for the reducer's checks on every executor and transport. Its gradients are
// computed on the host, and their sum depends on the order of the additions.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstring>
#include <lockstep/train/adamw.hpp>
#include <lockstep/train/gradient_reducer.hpp>
#include <numeric>
#include <random>

#include "support/expect.hpp"

namespace toy {

using floats = std::vector<float>;

/// Copies after the executor's earlier work, and waits. A device's tests give their own.
struct on_cpu {
  void copy(void* to, const void* from, int64_t bytes) const {
    if (bytes > 0) std::memcpy(to, from, ls::detail::to_size(bytes));
  }

  ls::cpu_executor exec{{.threads = 2}};
};

template <class Place>
floats read(const Place& place, const ls::any_view& values) {
  const auto as = [&]<class T>(std::vector<T> stored) {
    stored.resize(ls::detail::to_size(values.size()));
    place.copy(stored.data(), values.data(), values.size_bytes());
    return floats(stored.begin(), stored.end());
  };
  if (values.type() == ls::dtype::bf16) return as(std::vector<ls::bf16>());
  return values.type() == ls::dtype::f16 ? as(std::vector<ls::f16>()) : as(floats());
}

template <class Place>
void write(const Place& place, const ls::any_view& to, const floats& values) {
  const auto as = [&]<class T>(const std::vector<T>& stored) {
    place.copy(to.data(), stored.data(), to.size_bytes());
  };
  if (to.type() == ls::dtype::bf16) return as(std::vector<ls::bf16>(values.begin(), values.end()));
  to.type() == ls::dtype::f16 ? as(std::vector<ls::f16>(values.begin(), values.end())) : as(values);
}

/// Adds, as a backward pass does.
template <class Place>
void add(const Place& place, const ls::any_view& to, const floats& values) {
  floats sums = read(place, to);
  for (std::size_t i = 0; i < sums.size(); ++i) sums[i] += values[i];
  write(place, to, sums);
}

inline bool same_bits(const floats& a, const floats& b) {
  return std::equal(a.begin(), a.end(), b.begin(), b.end(), [](float x, float y) {
    return std::bit_cast<std::uint32_t>(x) == std::bit_cast<std::uint32_t>(y);
  });
}

/// The first `trainable` have gradients of their own. "wte" spans buckets.
inline constexpr std::size_t trainable = 6;

inline ls::flat_parameters parameters(auto& exec, int64_t bucket_bytes = 12 << 10,
                                      int64_t rows = 9) {
  using enum ls::dtype;
  const std::vector<ls::parameter_spec> specs = {{"wte", f32, {rows, 601}},
                                                 {"bias", f32, {3}},
                                                 {"mlp", bf16, {7, 1001}},
                                                 {"empty", f32, {0, 4}},
                                                 {"norm", f16, {70}},
                                                 {"scale", f32, {}},
                                                 {"head", f32, {rows, 601}, "wte"},
                                                 {"steps", i64, {1}}};
  return {exec, specs, {.bucket_bytes = bucket_bytes, .frozen = {"steps"}}};
}

/// Values that every dtype holds exactly. With `is_exact`, so it does any sum of up to 30.
inline floats noise(int64_t seed, int64_t count, bool is_exact) {
  floats values(ls::detail::to_size(count));
  std::minstd_rand random(static_cast<unsigned>(seed + 1) * 7919);
  for (float& value : values) {
    const auto bits = static_cast<int>(random() >> 4);
    value = is_exact ? static_cast<float>(bits % 17 - 8)
                     : std::ldexp(static_cast<float>(bits % 511 - 255), bits / 511 % 28 - 22);
  }
  return values;
}

/// One backward pass, in which `gradient_of(tensor)` is empty for an unused one. Each rank takes
/// the tensors in an order of its own, and marks most of them.
template <class Place, class GradientOf>
void backward(const Place& place, const ls::flat_parameters& model, ls::gradient_reducer& reducer,
              int64_t seed, const GradientOf& gradient_of) {
  std::vector<std::size_t> order(trainable);
  std::iota(order.rbegin(), order.rend(), 0);
  std::minstd_rand random(static_cast<unsigned>(seed + 1));
  if (seed % 2 == 1) std::shuffle(order.begin(), order.end(), random);
  for (const std::size_t at : order) {
    if (const floats values = gradient_of(at); !values.empty())
      add(place, model.gradients()[at].values, values);
    if (random() % 8 != 0) at == 0 ? reducer.ready("head") : reducer.ready(at);
  }
  reducer.end_micro_batch();
}

/// For each count, a step whose shards must equal plain accumulation in f32, bit for bit. Each rank
/// then writes its shards to the weights, and all must come to have the whole sum.
template <class Place>
void check_sums(Place& place, ls::communicator& comm, const ls::flat_parameters& model,
                ls::gradient_sum sum, const std::vector<int64_t>& micro_batch_counts) {
  ls::gradient_reducer reducer(place.exec, comm, model, {.sum = sum});
  for (const int64_t count : micro_batch_counts) {
    const auto gradient_of = [&](int64_t batch, std::size_t at) {
      const int64_t seed = 1000 * count + 10 * batch + static_cast<int64_t>(at);
      return seed % 7 == 0
                 ? floats()
                 : noise(seed, model.weights()[at].values.size(), sum == ls::gradient_sum::by_rank);
    };
    int64_t next = comm.rank();
    for (const int64_t batch : reducer.begin_step(count)) {
      EXPECT(batch == std::exchange(next, next + comm.size()) && batch < count);
      backward(place, model, reducer, batch,
               [&](std::size_t at) { return gradient_of(batch, at); });
    }
    EXPECT(next >= count);
    reducer.end_step();

    std::vector<floats> expected;
    for (std::size_t at = 0; at < trainable; ++at) {
      const floats zeros(ls::detail::to_size(model.weights()[at].values.size()));
      EXPECT(same_bits(read(place, model.gradients()[at].values), zeros));
      floats& total = expected.emplace_back(zeros.size(), -0.0F);
      for (int64_t batch = 0; batch < count; ++batch) {
        const floats values = gradient_of(batch, at);
        for (std::size_t i = 0; i < total.size(); ++i) total[i] += values.empty() ? 0 : values[i];
      }
    }
    for (const ls::parameter_shard& shard : reducer.shards()) {
      const auto first =
          expected[model.index_of(shard.weights.name)].begin() + shard.weights.offsets.at(0);
      const floats ours = read(place, shard.gradient);
      EXPECT(same_bits(ours, floats(first, first + shard.gradient.size())));
      write(place, shard.weights.values, ours);
    }
    reducer.gather_weights();
    for (std::size_t at = 0; at < trainable; ++at) {
      const ls::any_view& weights = model.weights()[at].values;
      const floats gathered = read(place, weights);
      write(place, weights, expected[at]);  // Which rounds them.
      EXPECT(same_bits(gathered, read(place, weights)));
    }
  }
}

/// Both kinds of sum, with full and partial rounds, idle ranks and no micro-batch at all.
template <class Place>
void check_sums(Place& place, ls::communicator& comm) {
  const ls::flat_parameters model = parameters(place.exec);
  for (const auto sum : {ls::gradient_sum::ordered, ls::gradient_sum::by_rank})
    check_sums(place, comm, model, sum, {comm.size(), 7, 0, 1});
}

/// All the weights after three steps of AdamW, with gradients that depend on them.
template <class Place>
floats train(Place& place, ls::communicator& comm, ls::gradient_sum sum, int64_t bucket_bytes) {
  const ls::flat_parameters model = parameters(place.exec, bucket_bytes);
  ls::gradient_reducer reducer(place.exec, comm, model, {.sum = sum});
  ls::adamw optimizer(place.exec, reducer, {.max_norm = 1});
  for (int64_t step = 0; step < 3; ++step) {
    for (const int64_t batch : reducer.begin_step(7)) {
      backward(place, model, reducer, batch, [&](std::size_t at) {
        floats values = read(place, model.weights()[at].values);
        const floats targets =
            noise(100 * step + 10 * batch + static_cast<int64_t>(at), std::ssize(values), false);
        for (std::size_t i = 0; i < values.size(); ++i) values[i] -= targets[i];
        return values;
      });
    }
    reducer.end_step();
    optimizer.step({.learning_rate = 0.01});
  }
  EXPECT(optimizer.summary().steps == 3);
  floats all;
  for (std::size_t at = 0; at < trainable; ++at)
    std::ranges::copy(read(place, model.weights()[at].values), std::back_inserter(all));
  return all;
}

/// The ranks must reach the weights of one process, which has other buckets too. The usual sum must
/// not, or this model could not tell.
template <class Place>
void check_training(Place& place, ls::communicator& comm) {
  on_cpu here;
  const floats alone = train(here, ls::local, ls::gradient_sum::ordered, 1 << 20);
  EXPECT(same_bits(train(place, comm, ls::gradient_sum::ordered, 12 << 10), alone));
  EXPECT(!same_bits(train(place, comm, ls::gradient_sum::by_rank, 12 << 10), alone));
}

}  // namespace toy
