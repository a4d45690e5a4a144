// What the benchmarks share: the executor, random data, and timing as `compare` reads it.
#pragma once

#include <benchmark/benchmark.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <lockstep/exec/cpu_executor.hpp>
#include <lockstep/tensor/tensor.hpp>
#include <random>

namespace ls = lockstep;
namespace ax = ls::axis;
using std::int64_t;

template <class T = float>
using per_token = ls::tensor<T, ax::batch, ax::seq>;

/// With the threads that --threads asked for.
ls::cpu_executor& executor();

inline std::mt19937& generator() {
  static std::mt19937 engine(0);
  return engine;
}

/// Normal values. A long tensor repeats one pattern, since drawing would take longer than the runs.
template <class Tensor>
Tensor normal(Tensor tensor, float deviation = 1, float mean = 0) {
  constexpr int64_t period = 1'000'003;
  std::normal_distribution<float> draw(mean, deviation);
  auto* const data = tensor.data();
  for (int64_t i = 0; i < std::min(period, tensor.size()); ++i) data[i] = draw(generator());
  for (int64_t i = period; i < tensor.size(); ++i) data[i] = data[i - period];
  return tensor;
}

inline per_token<int64_t> random_ids(int64_t count, int64_t bound) {
  per_token<int64_t> ids(1, count);
  for (int64_t& id : ids) id = std::uniform_int_distribution<int64_t>(0, bound - 1)(generator());
  return ids;
}

/// What any implementation must do, from which `compare` works out the machine's limit.
struct work {
  int64_t bytes_read = 0;
  int64_t bytes_written = 0;
  int64_t exponentials = 0;
};

/// Reports the fastest call beside the usual mean, since PyTorch's figure is a minimum too.
template <class Call>
void measure(benchmark::State& state, work needed, const Call& call) {
  using clock = std::chrono::steady_clock;
  call();
  auto fastest = clock::duration::max();
  for ([[maybe_unused]] const auto iteration : state) {
    const auto began = clock::now();
    call();
    benchmark::ClobberMemory();
    const auto took = clock::now() - began;
    fastest = std::min(fastest, took);
    state.SetIterationTime(std::chrono::duration<double>(took).count());
  }
  state.counters["fastest_s"] = std::chrono::duration<double>(fastest).count();
  state.counters["read"] = static_cast<double>(needed.bytes_read);
  state.counters["written"] = static_cast<double>(needed.bytes_written);
  state.counters["exps"] = static_cast<double>(needed.exponentials);
  state.counters["workspace"] = static_cast<double>(executor().workspace_bytes());
}

template <class... Args>
void add(const std::string& name, void (*function)(benchmark::State&, Args...),
         std::type_identity_t<Args>... args) {
  // NOLINTNEXTLINE(clang-analyzer-cplusplus.NewDeleteLeaks): the library owns what it registers.
  benchmark::RegisterBenchmark(name.c_str(), function, args...)
      ->UseManualTime()
      ->Unit(benchmark::kMicrosecond);
}

void add_limit_benchmarks();
void add_distillation_benchmarks();
void add_embed_benchmarks();
void add_pack_benchmarks();
void add_logprob_benchmarks();
void add_token_benchmarks();
void add_trainer_benchmarks();
void add_turn_benchmarks();
void add_list_benchmarks();
void add_sampling_benchmarks();
