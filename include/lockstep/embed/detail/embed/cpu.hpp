// The CPU kernels of the embedding and its gradient.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <numeric>

#include "lockstep/embed/detail/embed/params.hpp"
#include "lockstep/exec/detail/cpu/copy.hpp"
#include "lockstep/exec/detail/cpu/engine.hpp"

namespace lockstep::detail::inline LOCKSTEP_BUILD {

/// Copies the table's row for each token, or zeros for a masked one.
template <on_cpu Engine>
void gather_vectors(const call_info& call, Engine& engine, const embed_params& params) {
  require_in_range(call, params.indices, params.limit);
  const std::int64_t tokens = params.indices.rows.tokens;
  const std::int64_t bytes = tokens * params.width() * size_of(params.vectors.type);
  if (bytes == 0) return;
  const stores mode = stores_for(bytes);
  const int workers = engine.workers_for(tokens, 0.1 * static_cast<double>(bytes));
  engine.parallel_for(tokens, workers, [&](std::int64_t begin, std::int64_t end, int) {
    params.indices.rows.for_each_token(
        begin, end, [&](const row_span& row, std::int64_t column, auto) {
          const element_run to = params.vector_at(params.vectors.at(row, column));
          const auto index = params.indices.at(row, column);
          if (!index) return zero_run(engine.level(), to, params.width(), mode);
          element_run from = params.table_row(index.value);
          // No hardware prefetcher can guess the next row.
          const auto next = column + 1 < row.length ? params.indices.at(row, column + 1) : index;
          from.lookahead = params.table_row((next ? next : index).value).data - from.data;
          copy_run(engine.level(), to, from, params.width(), mode);
        });
    finish_streaming();
  });
}

struct add_kernel {
  template <class V, class T>
  static LOCKSTEP_INLINE void run(float* sum, const T* from, std::int64_t count,
                                  std::int64_t lookahead) {
    std::int64_t at = 0;
    for (; at + lane_count <= count; at += lane_count) {
      prefetch(from + at, lookahead);
      (V::load(sum + at) + V::load(from + at)).store(sum + at);
    }
    for (; at < count; ++at) sum[at] += static_cast<float>(from[at]);
  }
};

/// Adds `count` reals to `sum`.
LOCKSTEP_LAZY
void add_run(simd_level level, float* sum, const element_run& from, std::int64_t count) noexcept {
  visit_real(from.type, [&]<class T>(T) {
    const auto* const source = reinterpret_cast<const T*>(from.data);
    if (from.stride == 1) return run_kernel<add_kernel>(level, sum, source, count, from.lookahead);
    for (std::int64_t at = 0; at < count; ++at)
      sum[at] += static_cast<float>(source[at * from.stride]);
  });
}

/// The live tokens' gradients, stably sorted by index.
LOCKSTEP_LAZY
class tokens_by_index {
 public:
  tokens_by_index(const call_info& call, workspace_scope& scope, const embed_params& params) {
    const row_layout& rows = params.indices.rows;
    starts_ = scope.take<std::int64_t>(checked_add(call, params.table_rows(), rows.tokens + 3));
    offsets_ = starts_ + params.table_rows() + 2;
    std::fill(starts_, offsets_, 0);
    const auto for_each_live = [&](auto visit) {
      rows.for_each_token(0, rows.tokens, [&](const row_span& row, std::int64_t column, auto) {
        const auto index = params.indices.at(row, column);
        if (index) visit(index.value, params.vectors.at(row, column) - params.vectors.data);
      });
    };
    // A counting sort. The count of index i goes in starts_[i + 2]. The second pass advances
    // starts_[i + 1], which leaves the start of index i in starts_[i].
    for_each_live([&](std::int64_t index, std::int64_t) { ++starts_[index + 2]; });
    std::partial_sum(starts_, offsets_, starts_);
    for_each_live(
        [&](std::int64_t index, std::int64_t offset) { offsets_[starts_[index + 1]++] = offset; });
    offsets_[start(params.table_rows())] = 0;
  }

  [[nodiscard]] std::int64_t start(std::int64_t index) const noexcept { return starts_[index]; }
  [[nodiscard]] const std::int64_t* starts() const noexcept { return starts_; }
  /// Where each of the sorted tokens lies among the vectors, in bytes.
  [[nodiscard]] const std::int64_t* offsets() const noexcept { return offsets_; }

  [[nodiscard]] element_run gradient(const embed_params& params,
                                     std::int64_t place) const noexcept {
    element_run run = params.vector_at(params.vectors.data + offsets_[place]);
    run.lookahead = offsets_[place + 1] - offsets_[place];
    return run;
  }

 private:
  std::int64_t* starts_;
  std::int64_t* offsets_;
};

/// Each row of the table is summed by one thread, in token order, and written once.
template <on_cpu Engine>
void scatter_gradients(const call_info& call, Engine& engine, const embed_params& params,
                       bool accumulate) {
  require_in_range(call, params.indices, params.limit);
  const std::int64_t bytes = params.table_rows() * params.width() * size_of(params.first_row.type);
  if (bytes == 0) return;
  workspace_scope scope(call, engine.workspace);
  const tokens_by_index<> tokens(call, scope, params);
  const stores mode = accumulate ? stores::cached : stores_for(bytes);
  const std::int64_t rows_moved =
      tokens.start(params.table_rows()) + (accumulate ? 0 : params.table_rows());
  const int workers =
      engine.workers_for(params.table_rows(), 0.3 * static_cast<double>(rows_moved) *
                                                  static_cast<double>(params.width()));
  const worker_buffers sums(call, engine.workspace, workers,
                            checked_multiply(call, params.width(), sizeof(float)));
  const simd_level level = engine.level();
  engine.parallel_for(
      params.table_rows(), workers, [&](std::int64_t begin, std::int64_t end, int worker) {
        auto* const sum = sums.of<float>(worker);
        for (std::int64_t index = begin; index < end; ++index) {
          const std::int64_t first = tokens.start(index);
          const std::int64_t count = tokens.start(index + 1) - first;
          const element_run to = params.table_row(index);
          if (count == 0) {
            if (!accumulate) zero_run(level, to, params.width(), mode);
          } else if (count == 1 && !accumulate) {
            copy_run(level, to, tokens.gradient(params, first), params.width(), mode);
          } else {
            std::fill_n(sum, params.width(), 0.0F);
            for (std::int64_t i = 0; i < count; ++i) {
              add_run(level, sum, tokens.gradient(params, first + i), params.width());
            }
            if (accumulate) add_run(level, sum, to, params.width());
            copy_run(level, to, run_of(sum), params.width(), mode);
          }
        }
        finish_streaming();
      });
}

}  // namespace lockstep::detail::inline LOCKSTEP_BUILD
