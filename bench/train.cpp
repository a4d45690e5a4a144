// The training layer on two ranks, for `bench/compare train`.
//
//   lockstep_bench_train ROW FOLDER SIZE...
//
// It runs each contender of the row that a line of the input names, and prints its seconds. So the
// peers can take turns with it, sample by sample. The sizes are those of the model's tensors.
#include <algorithm>
#include <cstdio>
#include <functional>
#include <iostream>
#include <lockstep/comm/run_processes.hpp>
#include <lockstep/core/detail/clock.hpp>
#include <lockstep/exec/detail/cpu/simd/dispatch.hpp>
#include <lockstep/reduce/collectives.hpp>
#include <lockstep/tensor/tensor.hpp>
#include <lockstep/train.hpp>
#include <string>
#include <vector>

#include "read_kernel.hpp"

namespace ls = lockstep;
using ls::dtype;
using ls::detail::lane_count;
using ls::detail::prefetch;
using ls::detail::run_kernel;
using std::int64_t;

namespace {

using floats = ls::tensor<float, ls::axis::flat>;

/// The bytes that any AdamW must move in its second pass, with next to no arithmetic.
struct stream_kernel {
  template <class V>
  static LOCKSTEP_INLINE void run(const float* gradients, float* first, float* second,
                                  float* masters, ls::bf16* weights, int64_t count, int64_t ahead) {
    for (int64_t at = 0; at + lane_count <= count; at += lane_count) {
      prefetch<1>(gradients + at, ahead);
      V value = V::load(gradients + at);
      const auto add_to = [&](float* array) LOCKSTEP_INLINE_LAMBDA {
        prefetch<1>(array + at, ahead);
        value = value + V::load(array + at);
        value.store(array + at);
      };
      add_to(first);
      add_to(second);
      add_to(masters);
      value.stream(weights + at);
    }
  }
};

struct add_kernel {
  template <class V>
  static LOCKSTEP_INLINE void run(float* to, const float* from, int64_t count) {
    for (int64_t at = 0; at + lane_count <= count; at += lane_count)
      (V::load(to + at) + V::load(from + at)).store(to + at);
  }
};

struct contender {
  std::string name;
  std::function<void()> call;
  std::function<void()> before = [] {};  ///< It is not timed.
};

template <class T>
void fill(T* values, int64_t count) {
  for (int64_t i = 0; i < count; ++i) values[i] = 1e-3F * static_cast<float>((i & 63) - 30);
}

void fill(const ls::named_tensors& tensors) {
  for (const ls::named_tensor& each : tensors) {
    void* const data = each.values.data();
    each.values.type() == dtype::f32 ? fill(static_cast<float*>(data), each.values.size())
                                     : fill(static_cast<ls::bf16*>(data), each.values.size());
  }
}

floats filled(int64_t count) {
  floats values(count);
  fill(values.data(), count);
  return values;
}

struct bench {
  ls::communicator& comm;
  std::string folder;
  std::vector<int64_t> sizes;
  ls::cpu_executor exec{{.threads = 1}};

  ls::flat_parameters model(dtype type, int64_t divisor = 1) {
    std::vector<ls::parameter_spec> specs;
    specs.reserve(sizes.size());
    for (const int64_t size : sizes)
      specs.push_back({std::to_string(specs.size()), type, {size / divisor}});
    ls::flat_parameters params(exec, specs);
    fill(params.weights());
    return params;
  }

  [[nodiscard]] int64_t elements() const {
    int64_t total = 0;
    for (const int64_t size : sizes) total += size;
    return total;
  }

  double greatest(double value) {
    ls::all_reduce(exec, comm, ls::view<double>(&value), {.op = ls::op::max});
    return value;
  }

  void serve(const std::vector<contender>& contenders) {
    while (true) {
      double asked = -1;
      if (std::string name; comm.rank() == 0 && std::getline(std::cin, name)) {
        asked = static_cast<double>(std::ranges::find(contenders, name, &contender::name) -
                                    contenders.begin());
      }
      asked = greatest(asked);
      if (asked < 0) return;
      const contender& timed = contenders.at(static_cast<std::size_t>(asked));
      timed.before();
      ls::barrier(comm);
      const double began = ls::detail::steady_seconds();
      timed.call();
      const double seconds = greatest(ls::detail::steady_seconds() - began);
      if (comm.rank() == 0) std::printf("%.9f\n", seconds);
      std::fflush(stdout);
    }
  }

  static void reduce(ls::gradient_reducer& reducer, int64_t micro_batches) {
    for (int64_t left = reducer.begin_step(micro_batches).size(); left > 0; --left)
      reducer.end_micro_batch();
    reducer.end_step();
  }

  /// Each rank is alone with half of every tensor, so that the step has nothing to gather.
  void adamw() {
    ls::flat_parameters params = model(dtype::bf16, comm.size());
    ls::gradient_reducer reducer(exec, ls::local, params);
    ls::adamw optimizer(exec, reducer, {.max_norm = 1});
    const int64_t count = elements() / comm.size();
    floats arrays[] = {filled(count), filled(count), filled(count), filled(count)};
    ls::tensor<ls::bf16, ls::axis::flat> weights(count);
    const auto stream = [&](int64_t ahead) {
      return [&, ahead] {
        arrays[0](0) = run_kernel<read_kernel<1>>(exec.simd(), arrays[0].data(), count) > 0;
        run_kernel<stream_kernel>(exec.simd(), arrays[0].data(), arrays[1].data(), arrays[2].data(),
                                  arrays[3].data(), weights.data(), count, ahead);
        ls::detail::finish_streaming();
      };
    };
    serve({{"lockstep", [&] { optimizer.step({.learning_rate = 1e-5}); },
            [&] { fill(params.gradients()), reduce(reducer, 1); }},
           {"stream", stream(0)},
           {"stream, prefetched", stream(1536)}});
    if (optimizer.summary().skipped_steps != 0) throw std::logic_error("a step was skipped");
  }

  void step() {
    ls::flat_parameters params = model(dtype::f32);
    ls::gradient_reducer reducer(exec, comm, params);
    ls::adamw optimizer(exec, reducer, {.max_norm = 1});
    const floats from_backward = filled(elements());
    const auto whole_step = [&] {
      reducer.begin_step(comm.size());
      const float* next = from_backward.data();
      for (std::size_t i = sizes.size(); i-- > 0; next += sizes[i]) {
        auto* const gradient = static_cast<float*>(params.gradients()[i].values.data());
        run_kernel<add_kernel>(exec.simd(), gradient, next, sizes[i]);
        reducer.ready(i);
      }
      reducer.end_micro_batch();
      reducer.end_step();
      optimizer.step({.learning_rate = 1e-5});
    };
    serve({{"lockstep", whole_step}});
    if (optimizer.summary().skipped_steps != 0) throw std::logic_error("a step was skipped");
    ls::check_replicas(exec, comm, params.weights());
  }

  void sum() {
    ls::flat_parameters params = model(dtype::f32);
    ls::gradient_reducer ordered(exec, comm, params);
    ls::gradient_reducer by_rank(exec, comm, params, {.sum = ls::gradient_sum::by_rank});
    const auto of = [&](const char* name, ls::gradient_reducer& reducer, int64_t each) {
      return contender{name, [&, each] { reduce(reducer, each * comm.size()); }};
    };
    serve({of("ordered 1", ordered, 1), of("by_rank 1", by_rank, 1), of("ordered 8", ordered, 8),
           of("by_rank 8", by_rank, 8)});
  }

  void digest() {
    const ls::flat_parameters params = model(dtype::f32);
    const floats same_size = filled(elements());
    volatile float seen = 0;
    const auto read = [&]<class Kernel>(Kernel) {
      return [&] { seen = run_kernel<Kernel>(exec.simd(), same_size.data(), same_size.size()); };
    };
    serve({{"lockstep", [&] { static_cast<void>(ls::weight_digest(exec, params.weights())); }},
           {"read 1", read(read_kernel<1>{})},
           {"read 2", read(read_kernel<2>{})},
           {"read 4", read(read_kernel<4>{})}});
  }

  void checkpoint() {
    ls::flat_parameters params = model(dtype::f32);
    ls::gradient_reducer reducer(exec, comm, params);
    ls::adamw optimizer(exec, reducer);
    fill(params.gradients());
    reduce(reducer, comm.size());
    optimizer.step({.learning_rate = 1e-5});
    serve({{"lockstep", [&] {
              ls::save_checkpoint(exec, comm,
                                  {.directory = folder,
                                   .weights = params.weights(),
                                   .state = optimizer.state(),
                                   .step = 1});
            }}});
  }
};

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 4) throw std::invalid_argument("give a row, a folder and the tensors' sizes");
  const std::string row = argv[1];
  std::vector<int64_t> sizes;
  for (int i = 3; i < argc; ++i) sizes.push_back(std::stoll(argv[i]));
  ls::run_processes(2,
                    [&](ls::communicator& comm) {
                      bench rows{comm, argv[2], sizes};
                      if (row == "adamw") return rows.adamw();
                      if (row == "step") return rows.step();
                      if (row == "sum") return rows.sum();
                      if (row == "digest") return rows.digest();
                      if (row == "checkpoint") return rows.checkpoint();
                      throw std::invalid_argument("give adamw, step, sum, digest or checkpoint");
                    },
                    {.warn_after = 600});  // The second rank waits while the peers run.
} catch (const std::exception& cause) {
  std::fprintf(stderr, "%s\n", cause.what());
  return 2;
}
