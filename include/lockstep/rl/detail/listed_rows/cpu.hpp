// Products with the listed rows of a head (params.hpp) on the CPU.
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "lockstep/embed/detail/embed/cpu.hpp"
#include "lockstep/exec/detail/cpu/wide.hpp"
#include "lockstep/rl/detail/listed_rows/params.hpp"

namespace lockstep::detail::inline LOCKSTEP_BUILD {

// Both kernels prefetch the next rows, which no hardware prefetcher can guess.

/// Memory delivers several rows at once faster than one after another.
inline constexpr int rows_at_once = 4;

struct dot_group {
  const std::byte* rows[rows_at_once];
  std::int64_t lookahead[rows_at_once];
  float products[rows_at_once];
};

template <class T>
struct dot_kernel {
  template <class V>
  static LOCKSTEP_INLINE void run(const float* left, dot_group* group, std::int64_t count) {
    const auto row_at = [group](int row, std::int64_t at) {
      return reinterpret_cast<const T*>(group->rows[row]) + at;
    };
    wide<V> sums[rows_at_once];
    for (wide<V>& sum : sums) sum = {0.0F, 0.0F};
    const std::int64_t whole = count - count % wide_count;
    for (std::int64_t at = 0; at < whole; at += wide_count) {
      unrolled<rows_at_once>([&](int row) LOCKSTEP_INLINE_LAMBDA {
        const T* const right = row_at(row, at);
        prefetch<1>(right, group->lookahead[row]);
        if constexpr (sizeof(T) == 4) prefetch<1>(right + lane_count, group->lookahead[row]);
        sums[row] = {
            fma(V::load(left + at), V::load(right), sums[row].first),
            fma(V::load(left + at + lane_count), V::load(right + lane_count), sums[row].second)};
      });
    }
    for (int row = 0; row < rows_at_once; ++row) {
      V even = sums[row].first;
      for (std::int64_t at = whole; at < count; at += lane_count) {
        const std::int64_t rest = std::min<std::int64_t>(count - at, lane_count);
        even = fma(load_first<V>(left + at, rest, 0.0F),
                   load_first<V>(row_at(row, at), rest, T(0.0F)), even);
      }
      group->products[row] = fold_lanes<across::sum>(even + sums[row].second);
    }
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

/// The run itself, or if it is strided its copy in `spare`.
LOCKSTEP_LAZY
element_run dense_run(simd_level level, const element_run& run, std::int64_t count,
                      float* spare) noexcept {
  if (run.stride == 1) return run;
  copy_run(level, run_of(spare), run, count);
  return run_of(spare);
}

/// Writes the logits of the positions [begin, end). `entries` has room for all of theirs, and
/// `floats` for a hidden state and `rows_at_once` rows.
LOCKSTEP_LAZY
void dot_positions(simd_level level, const dot_params& params, std::int64_t begin, std::int64_t end,
                   std::int64_t* entries, float* floats) noexcept {
  const token_lists& lists = params.lists;
  const std::int64_t features = params.hidden.vectors.inner;
  std::int64_t count = 0;  // Of the entries that have a column.
  for (std::int64_t entry = begin * lists.width(); entry < end * lists.width(); ++entry)
    lists.columns[entry] < 0 ? params.write(entry, -1, 0) : void(entries[count++] = entry);

  std::int64_t held = -1;  // The position whose hidden state is in `floats`.
  for (std::int64_t first = 0, next = 0; first < count; first = next) {
    const std::int64_t number = entries[first] / lists.width();
    if (std::exchange(held, number) != number)
      copy_run(level, run_of(floats), params.hidden[number], features);
    while (next < std::min(first + rows_at_once, count) &&
           entries[next] < (number + 1) * lists.width())
      ++next;

    dot_group group;
    element_run dense;
    for (int row = 0; row < rows_at_once; ++row) {
      // A short group repeats its last row.
      const std::int64_t column = lists.columns[entries[std::min(first + row, next - 1)]];
      const std::int64_t ahead = lists.columns[entries[std::min(next + row, count - 1)]];
      dense = dense_run(level, params.weight[column], features, floats + (row + 1) * features);
      group.rows[row] = dense.data;
      group.lookahead[row] = (ahead - column) * params.weight.vectors.token_step;
    }
    visit_real(dense.type,
               [&]<class T>(T) { run_kernel<dot_kernel<T>>(level, floats, &group, features); });
    for (std::int64_t at = first; at < next; ++at)
      params.write(entries[at], lists.columns[entries[at]], group.products[at - first]);
  }
}

template <on_cpu Engine>
void dot_listed_rows(const call_info& call, Engine& engine, const dot_params& params) {
  const token_lists& lists = params.lists;
  const std::int64_t features = params.hidden.vectors.inner;
  const int workers =
      engine.workers_for(lists.rows.tokens, 0.2 * static_cast<double>(lists.entries()) *
                                                static_cast<double>(features));
  workspace_scope scope(call, engine.workspace);
  auto* const entries = scope.take<std::int64_t>(lists.entries());
  const worker_buffers buffers(
      call, engine.workspace, workers,
      checked_multiply(call, features, std::int64_t{4} * (1 + rows_at_once)));
  engine.parallel_for(lists.rows.tokens, workers,
                      [&](std::int64_t begin, std::int64_t end, int worker) {
                        dot_positions(engine.level(), params, begin, end,
                                      entries + begin * lists.width(), buffers.of<float>(worker));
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
        const element_run row =
            dense_run(level, params.run_at(now.vector), features, sum + features);
        visit_real(row.type, [&]<class T>(T) {
          run_kernel<add_weighted_kernel>(
              level, sum, now.weight, reinterpret_cast<const T*>(row.data), features, lookahead);
        });
      }
      copy_run(level, out, run_of(sum), features, mode);
    }
    finish_streaming();
  });
}

}  // namespace lockstep::detail::inline LOCKSTEP_BUILD
