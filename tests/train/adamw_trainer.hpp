// Parameters, a reducer and AdamW, with gradients and results as plain numbers.
#pragma once

#include <cstring>
#include <lockstep/train/adamw.hpp>
#include <lockstep/train/flat_parameters.hpp>

#include "support/arrays.hpp"

inline void copy_memory(const ls::any_view& to, const ls::any_view& from) {
  const auto bytes = static_cast<std::size_t>(to.size_bytes());
  EXPECT(to.size_bytes() == from.size_bytes());
  if (bytes == 0) return;
#if defined(__CUDACC__)
  EXPECT(cudaDeviceSynchronize() == cudaSuccess);
  EXPECT(cudaMemcpy(to.data(), from.data(), bytes, cudaMemcpyDefault) == cudaSuccess);
  EXPECT(cudaDeviceSynchronize() == cudaSuccess);
#else
  std::memcpy(to.data(), from.data(), bytes);
#endif
}

/// The tensors whose names start with `prefix`, end to end.
inline numbers read_all(const ls::named_tensors& tensors, std::string_view prefix = "") {
  numbers all;
  for (const ls::named_tensor& each : tensors) {
    if (!each.name.starts_with(prefix)) continue;
    const stored copy(each.values.type(), {each.values.size()});
    copy_memory(copy.any(), each.values);
    for (const double value : copy.read()) all.push_back(value);
  }
  return all;
}

inline void write_all(const ls::named_tensors& tensors, const numbers& values) {
  auto next = values.begin();
  for (const ls::named_tensor& each : tensors) {
    const int64_t count = each.values.size();
    EXPECT(count <= values.end() - next);
    copy_memory(each.values, stored(each.values.type(), {count}, {next, next + count}).any());
    next += count;
  }
}

/// The weights are written after the optimizer is made, as when a model is loaded late.
struct adamw_trainer {
  template <class Exec>
  adamw_trainer(Exec& executor, ls::communicator& comm,
                const std::vector<ls::parameter_spec>& specs, const numbers& weights,
                const ls::adamw_options& options = {}, int64_t bucket_bytes = 1 << 20)
      : params(executor, specs, {.bucket_bytes = bucket_bytes}),
        reducer(executor, comm, params),
        optimizer(executor, reducer, options) {
    write_all(params.weights(), weights);
  }

  /// One micro-batch, which falls to rank 0.
  void reduce(const numbers& gradients) {
    if (reducer.begin_step(1).size() == 1) {
      write_all(params.gradients(), gradients);
      reducer.end_micro_batch();
    }
    reducer.end_step();
  }

  ls::adamw_summary step(const numbers& gradients, double learning_rate, double loss_scale = 1) {
    reduce(gradients);
    optimizer.step({.learning_rate = learning_rate, .loss_scale = loss_scale});
    return optimizer.summary();
  }

  [[nodiscard]] numbers weights() const { return read_all(params.weights()); }
  [[nodiscard]] numbers masters() { return read_all(optimizer.masters()); }

  ls::flat_parameters params;
  ls::gradient_reducer reducer;
  ls::adamw optimizer;
};
