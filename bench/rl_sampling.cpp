// Top-p sampling, by lockstep and by llama.cpp. The latter is loaded at run time, if it is found.
#include <dlfcn.h>

#include <lockstep/rl/sample_tokens.hpp>
#include <memory>
#include <stdexcept>
#include <vector>

#include "harness.hpp"

namespace {

constexpr int64_t rows = 6;
constexpr int vocab = 151936;
constexpr float top_p = 0.9F;

auto logits_of(float deviation) {
  generator().seed(0);  // Both sides get the same rows.
  return normal(ls::tensor<float, ax::batch, ax::vocab>(rows, vocab), deviation);
}

void by_lockstep(benchmark::State& state, float deviation, int top_k) {
  const auto logits = logits_of(deviation);
  const ls::tensor<int64_t, ax::batch> ids(rows);
  ls::tensor<int64_t, ax::batch> tokens(rows);
  ls::tensor<float, ax::batch> logprobs(rows);
  int step = 0;
  measure(state, {4 * logits.size(), 0, logits.size()}, [&] {
    ls::sample_tokens(executor(), logits,
                      {.row_ids = ids,
                       .tokens = tokens,
                       .logprobs = logprobs,
                       .step = ++step,
                       .top_k = top_k,
                       .top_p = top_p});
  });
}

// These have the layouts of llama.h's types.
struct chain_params {
  bool no_perf;
};
struct token_data {
  std::int32_t id;
  float logit;
  float p;
};
struct token_data_array {
  token_data* data;
  std::size_t size;
  int64_t selected;
  bool sorted;
};

void* llama() {
  static void* const library = dlopen("libllama.so", RTLD_NOW);
  return library;
}

template <class Signature>
Signature* sampler_call(const std::string& name) {
  void* const found = dlsym(llama(), ("llama_sampler_" + name).c_str());
  if (found == nullptr) throw std::runtime_error("libllama.so lacks llama_sampler_" + name);
  return reinterpret_cast<Signature*>(found);
}

/// Throws unless one side's set holds the other's. Their sizes may differ by a hundredth, since
/// llama.cpp sums probabilities in floats. Returns that difference.
int64_t require_same_set(const token_data_array& theirs, const float* logits, int top_k) {
  const ls::tensor<int64_t, ax::batch> id(1);
  ls::tensor<int64_t, ax::batch> token(1);
  ls::tensor<int64_t, ax::batch> count(1);
  ls::tensor<int, ax::batch, ax::choice> kept(1, vocab);
  ls::sample_tokens(executor(), ls::view<const float, ax::batch, ax::vocab>(logits, 1, vocab),
                    {.row_ids = id,
                     .tokens = token,
                     .top_k = top_k,
                     .top_p = top_p,
                     .kept = kept,
                     .kept_counts = count});
  const auto size = static_cast<int64_t>(theirs.size);
  const int64_t shared =
      std::count_if(theirs.data, theirs.data + size, [&](const token_data& each) {
        return std::binary_search(kept.data(), kept.data() + count(0), each.id);
      });
  const int64_t apart = std::abs(size - count(0));
  if (shared != std::min(size, count(0)) || apart > size / 100)
    throw std::runtime_error("llama.cpp and lockstep keep different tokens");
  return apart;
}

/// As `llama_sampler_sample` does, it fills one array for each row in turn. `chain_s` leaves that
/// out.
void by_llama(benchmark::State& state, float deviation, int top_k) {
  const std::unique_ptr<void, void (*)(void*)> chain(
      sampler_call<void*(chain_params)>("chain_init")({true}), sampler_call<void(void*)>("free"));
  for (void* const step : {sampler_call<void*(int)>("init_top_k")(top_k),
                           sampler_call<void*(float, std::size_t)>("init_top_p")(top_p, 1),
                           sampler_call<void*(float)>("init_temp")(1),
                           sampler_call<void*(std::uint32_t)>("init_dist")(0)})
    sampler_call<void(void*, void*)>("chain_add")(chain.get(), step);
  const auto apply = sampler_call<void(void*, token_data_array*)>("apply");

  using clock = std::chrono::steady_clock;
  const auto logits = logits_of(deviation);
  std::vector<token_data> memory(vocab);
  clock::duration in_chain{};
  const auto sample = [&](const float* row) {
    token_data* const data = memory.data();
    for (int id = 0; id < vocab; ++id) data[id] = {id, row[id], 0};
    token_data_array array{data, vocab, -1, false};
    const auto began = clock::now();
    apply(chain.get(), &array);
    in_chain += clock::now() - began;
    return array;
  };
  int64_t apart = 0;
  for (int64_t row = 0; row < rows; ++row)
    apart = std::max(apart, require_same_set(sample(&logits(row, 0)), &logits(row, 0), top_k));
  auto fastest = clock::duration::max();
  measure(state, {}, [&] {
    in_chain = {};
    for (int64_t row = 0; row < rows; ++row) sample(&logits(row, 0));
    fastest = std::min(fastest, in_chain);
  });
  state.counters["chain_s"] = std::chrono::duration<double>(fastest).count();
  state.counters["apart"] = static_cast<double>(apart);
}

}  // namespace

void add_sampling_benchmarks() {
  for (const int top_k : {0, 40, 50}) {
    const std::string filters = top_k == 0 ? "top_p" : "top_k_" + std::to_string(top_k) + "_top_p";
    for (const auto& [kind, deviation] :
         {std::pair("/sharp", 8.0F), {"/peaked", 4.0F}, {"/flat", 1.0F}}) {
      const std::string name = filters + kind + "/6x151936";
      add(name, by_lockstep, deviation, top_k);
      if (llama() != nullptr) add("llama/" + name, by_llama, deviation, top_k);
    }
  }
}
