// The CUDA kernels, timed on the device, as lines of JSON for `compare_gpu`. It needs no benchmark
// library, since it must build on a machine with no network.
#include <algorithm>
#include <cstdio>
#include <functional>
#include <limits>
#include <lockstep/cuda.cuh>
#include <lockstep/exec/detail/cuda/memory.cuh>
#include <lockstep/train/adamw.hpp>
#include <lockstep/train/flat_parameters.hpp>
#include <random>
#include <string>
#include <string_view>
#include <vector>

#if __has_include(<nccl.h>)
#include <lockstep/comm/detail/transport/nccl/reduction.cuh>
#endif

namespace ls = lockstep;
using ls::dtype;
using ls::detail::text;
using ls::detail::to_size;
using std::int64_t;

namespace {

/// --small divides every size by this, to try the program where speed means nothing.
int64_t shrink = 1;

void require(cudaError_t status) { ls::detail::require_success({"benchmark", {}}, "run", status); }

ls::cuda_executor& executor() {
  static ls::cuda_executor shared(cudaStreamPerThread);
  return shared;
}

/// Device memory that holds draws of `draw`. A long array repeats one pattern.
class array : public ls::any_rows {
 public:
  array(dtype type, const std::vector<int64_t>& extents, const std::function<double()>& draw = {}) {
    int64_t count = 1;
    for (const int64_t extent : extents) count *= extent;
    const int64_t bytes = count * size_of(type);
    void* block = nullptr;
    require(cudaMalloc(&block, to_size(bytes)));
    block_.reset(static_cast<std::byte*>(block));
    values = ls::any_view({block, type, extents, {}, ls::memory_space::device, true});
    ls::detail::visit_dtype(type, [&]<class T>(T) {
      std::vector<std::conditional_t<std::is_same_v<T, bool>, char, T>> pattern(
          to_size(std::min<int64_t>(count, 1'000'003)));
      for (auto& each : pattern) each = static_cast<T>(draw ? draw() : 0);
      const int64_t period = std::ssize(pattern) * size_of(type);
      for (int64_t at = 0; at < bytes; at += period) {
        require(cudaMemcpy(block_.get() + at, pattern.data(), to_size(std::min(period, bytes - at)),
                           cudaMemcpyDefault));
      }
    });
    require(cudaDeviceSynchronize());
  }

 private:
  ls::detail::device_block block_;
};

std::mt19937& generator() {
  static std::mt19937 engine(0);
  return engine;
}

std::function<double()> normal(double deviation) {
  return [draw = std::normal_distribution<double>(0, deviation)]() mutable {
    return draw(generator());
  };
}
std::function<double()> below(int64_t bound) {
  return [bound] {
    return static_cast<double>(std::uniform_int_distribution<int64_t>(0, bound - 1)(generator()));
  };
}

/// Times calls that follow each other on the stream, so a host that cannot keep up shows.
void measure(const std::string& name, int64_t bytes_moved, const std::function<void()>& call) {
  const int calls = shrink == 1 ? 10 : 1;
  cudaEvent_t began = nullptr;
  cudaEvent_t ended = nullptr;
  require(cudaEventCreate(&began));
  require(cudaEventCreate(&ended));
  double fastest = std::numeric_limits<double>::infinity();
  for (int train = 0; train < calls; ++train) {
    call();
    require(cudaEventRecord(began, executor().stream()));
    for (int i = 0; i < calls; ++i) call();
    require(cudaEventRecord(ended, executor().stream()));
    executor().synchronize();
    float milliseconds = 0;
    require(cudaEventElapsedTime(&milliseconds, began, ended));
    fastest = std::min(fastest, 1e-3 * milliseconds / calls);
  }
  std::puts(text(R"({"name": ")", name, R"(", "fastest_s": )", fastest, R"(, "moved": )",
                 bytes_moved, "}")
                .c_str());
  std::fflush(stdout);
  require(cudaEventDestroy(began));
  require(cudaEventDestroy(ended));
}

void device_copy(const std::string& name) {
  const int64_t count = (int64_t{1} << 28) / shrink;
  const array from(dtype::f32, {count}, normal(1));
  const array to(dtype::f32, {count});
  measure(name, 8 * count, [&] {
    require(cudaMemcpyAsync(to.values.data(), from.values.data(), to_size(4 * count),
                            cudaMemcpyDeviceToDevice, executor().stream()));
  });
}

enum class passes { forward, backward, both };

void logprobs(const std::string& name, dtype type, int64_t all_rows, int64_t vocab, passes kind) {
  const int64_t rows = std::max<int64_t>(all_rows / shrink, 1);
  const array logits(type, {1, rows, vocab}, normal(3));
  const array grad(type, {1, rows, vocab});
  const array ids(dtype::i64, {1, rows}, below(vocab));
  const array upstream(dtype::f32, {1, rows}, normal(1));
  const array scores(dtype::f32, {1, rows});
  const array entropy(dtype::f32, {1, rows});
  const array logsumexp(dtype::f64, {1, rows});
  const auto forward = [&] {
    ls::token_logprobs(executor(), logits, {ids, {}, scores, entropy, logsumexp});
  };
  forward();
  measure(name, logits.values.size_bytes() * (static_cast<int>(kind) + 1), [&] {
    if (kind != passes::backward) forward();
    if (kind == passes::forward) return;
    ls::token_logprobs_grad(executor(), logits,
                            {ids, {}, upstream, upstream, logsumexp, entropy, grad});
  });
}

constexpr int64_t large_vocab = 151936;

using sampler = ls::sample_tokens_args<ls::device>;

void sampling(const std::string& name, int64_t all_rows, const std::function<void(sampler&)>& set) {
  const int64_t rows = std::max<int64_t>(all_rows / shrink, 1);
  const array logits(dtype::bf16, {rows, large_vocab}, normal(3));
  const array ids(dtype::i64, {rows}, below(int64_t{1} << 40));
  const array tokens(dtype::i64, {rows});
  sampler args = {.row_ids = ids.values, .tokens = tokens.values};
  set(args);
  measure(name, logits.values.size_bytes(),
          [&] { ls::sample_tokens(executor(), logits.values, args); });
}

enum class logit_math { kl, kl_with_grad, cap, cap_grad };

void per_logit(const std::string& name, logit_math kind, int arrays_moved) {
  const int64_t rows = std::max<int64_t>(2048 / shrink, 1);
  const array logits(dtype::bf16, {1, rows, large_vocab}, normal(3));
  const array other(dtype::bf16, {1, rows, large_vocab}, normal(3));
  const array out(dtype::bf16, {1, rows, large_vocab});
  const array kl(dtype::f32, {1, rows});
  measure(name, arrays_moved * logits.values.size_bytes(), [&] {
    switch (kind) {
      case logit_math::kl: return ls::full_kl(executor(), logits, {other, {}, kl});
      case logit_math::kl_with_grad:
        return ls::full_kl(executor(), logits, {other, {}, kl, {}, out});
      case logit_math::cap: return ls::soft_cap(executor(), logits, {{}, out, 30});
      case logit_math::cap_grad: return ls::soft_cap_grad(executor(), logits, {{}, other, out, 30});
    }
  });
}

void embedding(const std::string& name, bool backward, bool are_equal = false) {
  const int64_t rows = large_vocab / shrink;
  const int64_t tokens = (are_equal ? 16000 : 32768) / shrink;
  const array table(dtype::bf16, {rows, 4096}, normal(1));
  const array ids(dtype::i64, {1, tokens}, below(are_equal ? 1 : rows));
  const array vectors(dtype::bf16, {1, tokens, 4096}, normal(1));
  measure(name, vectors.values.size_bytes() + (backward ? table : vectors).values.size_bytes(),
          [&] {
            backward ? ls::embed_grad(executor(), table.values, {ids, {}, vectors})
                     : ls::embed(executor(), table.values, {ids, {}, vectors});
          });
}

std::vector<int64_t> gpt2_sizes() {
  const int64_t d = 768;
  std::vector<int64_t> sizes = {50257 * d, 1024 * d, d, d};
  for (int block = 0; block < 12; ++block) {
    sizes.insert(sizes.end(),
                 {d, d, 3 * d * d, 3 * d, d * d, d, d, d, 4 * d * d, 4 * d, 4 * d * d, d});
  }
  return sizes;
}

/// A model's gradients.
struct tensor_set {
  tensor_set(dtype type, const std::vector<int64_t>& sizes) {
    for (const int64_t size : sizes) {
      const std::vector extents = {size / shrink + (shrink > 1 ? 1 : 0)};
      views.push_back(arrays.emplace_back(type, extents, normal(1)).values);
      count += extents[0];
    }
  }

  std::vector<array> arrays;
  std::vector<ls::any_view> views;
  int64_t count = 0;
};

/// The first two return the norm, so their times include a wait for the device.
void norm_and_clip(dtype type) {
  const tensor_set model(type, gpt2_sizes());
  const int64_t bytes = model.count * size_of(type);
  double limit = 0;
  measure(text("norm/gpt2/", name_of(type)), bytes,
          [&] { limit = ls::gradient_norm(executor(), ls::local, {.sharded = model.views}); });
  // The limit keeps falling, or only the first call would scale anything.
  measure(text("clip/gpt2/", name_of(type)), 3 * bytes, [&] {
    ls::clip_gradient_norm(executor(), ls::local,
                           {.sharded = model.views, .max_norm = limit *= 0.9});
  });
  const array norm(dtype::f32, {1});
  measure(text("clip_on_device/gpt2/", name_of(type)), 3 * bytes, [&] {
    ls::clip_gradients(executor(), ls::local,
                       {.sharded = model.views, .max_norm = limit *= 0.9, .norm = norm.values});
  });
}

void adamw_step(dtype type) {
  const tensor_set model(type, gpt2_sizes());
  ls::named_tensors weights;
  for (const ls::any_view& values : model.views) weights.push_back({text(weights.size()), values});
  ls::flat_parameters params(executor(), weights);
  ls::gradient_reducer reducer(executor(), ls::local, params);
  ls::adamw optimizer(executor(), reducer, {.max_norm = 1});
  // One sum serves every step, so that no reduction is timed.
  const ls::any_view& sum = reducer.gradient_shard();
  const array drawn(dtype::f32, {sum.size()}, normal(1));
  require(
      cudaMemcpy(sum.data(), drawn.values.data(), to_size(sum.size_bytes()), cudaMemcpyDefault));
  measure(text("adamw/gpt2/", name_of(type)), (type == dtype::f32 ? 32 : 36) * model.count, [&] {
    ls::detail::access::internals(reducer)->phase = ls::detail::step_phase::reduced;
    optimizer.step({.learning_rate = 1e-5});
  });
}

/// What a mean over NCCL adds to its sum, for 6 ranks. A world of one would scale nothing.
void mean_scaling(dtype type) {
#if __has_include(<nccl.h>)
  const int64_t count = (int64_t{1} << 28) / shrink;
  const int64_t bytes = count * size_of(type);
  const array values(type, {count}, normal(1));
  const array means(type, {count});  // In place, the values would soon shrink to zeros.
  std::byte* const sent = ls::detail::bytes_of(means.values);
  const ls::detail::nccl_reduction mean({type, ls::op::mean}, 6, false);
  auto& engine = ls::detail::engine_of(executor());
  measure(text("mean/", name_of(type)), 4 * bytes, [&] {
    mean.encode({"benchmark", {}}, engine, sent, {ls::detail::bytes_of(values.values), bytes});
    mean.decode({"benchmark", {}}, engine, {sent, bytes}, sent);
  });
#else
  std::fputs(text("Not timed: mean/", name_of(type), ", without nccl.h\n").c_str(), stderr);
#endif
}

void pack_and_unpack(const std::string& name, bool tiny, dtype stored) {
  std::vector<int64_t> sizes = tiny ? std::vector<int64_t>() : gpt2_sizes();
  for (int i = 0; tiny && i < 1000; ++i) sizes.push_back(1 + 3 * (i % 20));
  const tensor_set model(dtype::f32, sizes);
  const std::vector<ls::any_view>& views = model.views;
  const int64_t moved = 2 * model.count * (4 + size_of(stored));
  const auto layout = ls::make_layout(views, {.store_reals_as = stored});
  const array buffer(dtype::u8, {layout.bytes()});
  measure(name, moved, [&] {
    ls::pack(executor(), views, {layout, buffer.values});
    ls::unpack(executor(), views, {layout, buffer.values});
  });
}

enum class token_math { gae, whiten, losses };

void per_token(const std::string& name, token_math kind) {
  const std::vector<int64_t> shape = {std::max<int64_t>(64 / shrink, 1), 1024};
  const array first(dtype::f32, shape, normal(0.1));
  const array second(dtype::f32, shape, normal(0.1));
  const array third(dtype::f32, shape, normal(1));
  const array mask(dtype::boolean, shape, below(10));
  const array out(dtype::f32, shape);
  const array other_out(dtype::f32, shape);
  ls::loss_stats stats(executor());
  const auto count = ls::count_tokens(executor(), ls::local, {.mask = mask});
  measure(name, 0, [&] {
    if (kind == token_math::gae) return ls::gae(executor(), {first, second, mask, out, other_out});
    if (kind == token_math::whiten) return ls::whiten(executor(), ls::local, {first, mask, out});
    ls::policy_loss(executor(), {first, second, third, mask, count, out, stats});
    ls::value_loss(executor(), {first, second, third, mask, count, other_out, stats});
  });
}

void all_logprobs(dtype type, int64_t rows, int64_t vocab) {
  const std::string shape = text(name_of(type), "/", rows, "x", vocab);
  logprobs("logprobs/" + shape, type, rows, vocab, passes::forward);
  logprobs("logprobs_grad/" + shape, type, rows, vocab, passes::backward);
  logprobs("logprobs_then_grad/" + shape, type, rows, vocab, passes::both);
}

void all_sampling(int64_t rows) {
  const std::string shape = text("/", rows, "x", large_vocab);
  sampling("sample/top_k_top_p" + shape, rows, [](sampler& args) {
    args.top_k = 50;
    args.top_p = 0.9;
  });
  sampling("sample/top_p" + shape, rows, [](sampler& args) { args.top_p = 0.9; });
  sampling("sample/plain" + shape, rows, [](sampler&) {});
  sampling("sample/greedy" + shape, rows, [](sampler& args) { args.greedy = true; });
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc > 2 || (argc == 2 && std::string_view(argv[1]) != "--small")) {
    std::fprintf(stderr, "lockstep_cuda_bench: the flag is '%s'; give --small, or none\n",
                 argv[argc - 1]);
    return 2;
  }
  if (argc == 2) shrink = 2048;
  cudaDeviceProp properties = {};
  require(cudaGetDeviceProperties(&properties, executor().device()));
  std::puts(text(R"({"device": ")", properties.name, R"("})").c_str());

  device_copy("copy");
  for (const int64_t vocab : {32000, 50257, 151936}) all_logprobs(dtype::bf16, 8192, vocab);
  all_logprobs(dtype::f32, 8192, 50257);
  all_logprobs(dtype::bf16, 256, 151936);
  for (const int64_t rows : {256, 1}) all_sampling(rows);
  per_logit("full_kl/bf16/2048x151936", logit_math::kl, 2);
  per_logit("full_kl_with_grad/bf16/2048x151936", logit_math::kl_with_grad, 3);
  per_logit("soft_cap/bf16/2048x151936", logit_math::cap, 2);
  per_logit("soft_cap_grad/bf16/2048x151936", logit_math::cap_grad, 3);
  embedding("embed/bf16", false);
  embedding("embed_grad/bf16", true);
  embedding("embed_grad_equal/bf16", true, true);
  for (const dtype type : {dtype::bf16, dtype::f32}) {
    norm_and_clip(type);
    adamw_step(type);
    mean_scaling(type);
    pack_and_unpack(text("pack/gpt2/", name_of(type)), false, type);
  }
  pack_and_unpack("pack/tiny/f32", true, dtype::f32);
  per_token("gae/64x1024", token_math::gae);
  per_token("whiten/64x1024", token_math::whiten);
  per_token("losses/64x1024", token_math::losses);
} catch (const std::exception& cause) {
  std::fprintf(stderr, "%s\n", cause.what());
  return 2;
}
