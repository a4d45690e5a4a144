// Products with the listed rows of a head (params.hpp) on the CPU.
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "lockstep/embed/detail/embed/cpu.hpp"
#include "lockstep/rl/detail/listed_rows/params.hpp"

namespace lockstep::detail::inline LOCKSTEP_BUILD {

// Both kernels prefetch the next row, which no hardware prefetcher can guess.

struct dot_kernel {
  template <class V, class T>
  static LOCKSTEP_INLINE float run(const float* left, const T* right, std::int64_t count,
                                   std::int64_t lookahead) {
    V even = 0.0F;
    V odd = 0.0F;
    std::int64_t at = 0;
    for (; at + 2 * lane_count <= count; at += 2 * lane_count) {
      prefetch(right + at, lookahead);
      if constexpr (sizeof(T) == 4) prefetch(right + at + lane_count, lookahead);
      even = fma(V::load(left + at), V::load(right + at), even);
      odd = fma(V::load(left + at + lane_count), V::load(right + at + lane_count), odd);
    }
    for (; at < count; at += lane_count) {
      const std::int64_t rest = std::min<std::int64_t>(count - at, lane_count);
      even =
          fma(load_first<V>(left + at, rest, 0.0F), load_first<V>(right + at, rest, T(0.0F)), even);
    }
    return fold_lanes<across::sum>(even + odd);
  }
};

struct add_weighted_kernel {
  template <class V, class T>
  static LOCKSTEP_INLINE void run(float* sum, float weight, const T* from, std::int64_t count,
                                  std::int64_t lookahead) {
    std::int64_t at = 0;
    for (; at + lane_count <= count; at += lane_count) {
      prefetch(from + at, lookahead);
      fma(V::load(from + at), weight, V::load(sum + at)).store(sum + at);
    }
    if (at == count) return;
    const V rest = load_first<V>(from + at, count - at, T(0.0F));
    store_first(fma(rest, weight, load_first<V>(sum + at, count - at, 0.0F)), sum + at, count - at);
  }
};

/// Calls `visit(elements)`. A strided run is first copied to `spare`.
template <class Visit>
void visit_dense(simd_level level, const element_run& run, std::int64_t count, float* spare,
                 const Visit& visit) noexcept {
  if (run.stride != 1) copy_run(level, run_of(spare), run, count);
  const element_run dense = run.stride == 1 ? run : run_of(spare);
  visit_real(dense.type, [&]<class T>(T) { visit(reinterpret_cast<const T*>(dense.data)); });
}

template <on_cpu Engine>
void dot_listed_rows(const call_info& call, Engine& engine, const dot_params& params) {
  const token_lists& lists = params.lists;
  const std::int64_t features = params.hidden.vectors.inner;
  const int workers =
      engine.workers_for(lists.rows.tokens, 0.2 * static_cast<double>(lists.entries()) *
                                                static_cast<double>(features));
  const worker_buffers buffers(call, engine.workspace, workers,
                               checked_multiply(call, features, 8));
  const simd_level level = engine.level();
  engine.parallel_for(
      lists.rows.tokens, workers, [&](std::int64_t begin, std::int64_t end, int worker) {
        auto* const hidden = buffers.of<float>(worker);
        for (std::int64_t number = begin; number < end; ++number) {
          if (lists.records[number].target >= 0)
            copy_run(level, run_of(hidden), params.hidden[number], features);
          for (std::int64_t entry = number * lists.width(); entry < (number + 1) * lists.width();
               ++entry) {
            const std::int64_t column = lists.columns[entry];
            float product = 0;
            if (column >= 0) {
              const std::int64_t next = lists.columns[std::min(entry + 1, lists.entries() - 1)];
              const std::int64_t lookahead =
                  next < 0 ? 0 : (next - column) * params.weight.vectors.token_step;
              visit_dense(level, params.weight[column], features, hidden + features,
                          [&](const auto* row) {
                            product = run_kernel<dot_kernel>(
                                level, static_cast<const float*>(hidden), row, features, lookahead);
                          });
            }
            params.write(entry, column, product);
          }
        }
      });
}

template <on_cpu Engine>
entry_groups group_entries(const call_info& call, Engine& /*engine*/, workspace_scope& scope,
                           const embed_params& entries) {
  const tokens_by_index<> sorted(call, scope, entries);
  return {sorted.starts(), sorted.offsets()};
}

/// Each sum belongs to one thread, which adds its terms in order.
template <on_cpu Engine>
void sum_listed_rows(const call_info& call, Engine& engine, const sum_params& params) {
  const std::int64_t sums = params.out.rows.tokens;
  const std::int64_t features = params.out.vectors.inner;
  const int workers =
      engine.workers_for(sums, 0.2 * static_cast<double>(sums + params.lists.entries()) *
                                   static_cast<double>(features));
  const worker_buffers buffers(call, engine.workspace, workers,
                               checked_multiply(call, features, 8));
  const simd_level level = engine.level();
  const stores mode = params.accumulates
                          ? stores::cached
                          : stores_for(sums * features * size_of(params.out.vectors.type));
  engine.parallel_for(sums, workers, [&](std::int64_t begin, std::int64_t end, int worker) {
    auto* const sum = buffers.of<float>(worker);
    for (std::int64_t number = begin; number < end; ++number) {
      const element_run out = params.out[number];
      const std::int64_t first = params.start_of(number);
      const std::int64_t last = params.start_of(number + 1) - 1;
      if (first > last) {
        if (!params.accumulates) zero_run(level, out, features, mode);
        continue;
      }
      params.accumulates ? copy_run(level, run_of(sum), out, features)
                         : zero_run(level, run_of(sum), features);
      sum_params::term next = params.term_at(first);
      for (std::int64_t at = first; at <= last; ++at) {
        const sum_params::term now = std::exchange(next, params.term_at(std::min(at + 1, last)));
        if (now.weight == 0) continue;
        const std::int64_t lookahead = next.weight == 0 ? 0 : next.vector - now.vector;
        visit_dense(
            level, params.run_at(now.vector), features, sum + features, [&](const auto* row) {
              run_kernel<add_weighted_kernel>(level, sum, now.weight, row, features, lookahead);
            });
      }
      copy_run(level, out, run_of(sum), features, mode);
    }
    finish_streaming();
  });
}

}  // namespace lockstep::detail::inline LOCKSTEP_BUILD
