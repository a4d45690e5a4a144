// The top-k divergence on the CPU. A list is short, so its sums go along the lanes, and then the
// rests of 16 tokens take one lane each.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <utility>

#include "lockstep/exec/detail/cpu/copy.hpp"
#include "lockstep/exec/detail/cpu/engine.hpp"
#include "lockstep/rl/detail/top_k_divergence/formula.hpp"

namespace lockstep::detail::inline LOCKSTEP_BUILD {

/// Up to 16 live tokens, as dense floats.
struct list_group {
  int count = 0;
  float* inputs[2][lane_count];
  float* gradients[lane_count];
  float upstream[lane_count];
  float values[lane_count];
};

struct top_k_kernel {
  using vectors = float[lane_count][lane_count];

  /// Lane i gets the sum of the i-th vector from `first` on, modulo `Count`. Each is added in the
  /// same order, so a token's bits do not depend on its place in the group.
  template <class V, int Count = lane_count>
  static LOCKSTEP_INLINE V sum_each(const vectors& all, int first = 0) noexcept {
    if constexpr (Count == 1) {
      return V::load(all[first]);
    } else {
      constexpr int gap = Count / 2;
      const auto is_first = V::lanes_of(0xffffU / ((1U << gap) + 1));
      const V a = sum_each<V, gap>(all, first);
      const V b = sum_each<V, gap>(all, first + gap);
      return select(is_first, a, b) + select(is_first, a.template followed_by<gap>(a),
                                             b.template followed_by<lane_count - gap>(b));
    }
  }

  /// Sums each list within the lanes.
  template <class V>
  static LOCKSTEP_INLINE void sum_lists(const list_group& group, const std::int64_t width,
                                        const top_k_formula formula, vectors* sums,
                                        float* saved) noexcept {
    constexpr float absent = -std::numeric_limits<float>::infinity();
    for (int token = 0; token < lane_count; ++token) {
      V teacher = 0.0F;
      V student = 0.0F;
      V value = 0.0F;
      const float* own = group.inputs[0][token];
      const float* theirs = group.inputs[1][token];
      for (std::int64_t left = token < group.count ? width : 0; left > 0;
           left -= lane_count, own += lane_count, theirs += lane_count) {
        const auto load = [&](const float* from) LOCKSTEP_INLINE_LAMBDA {
          if (left >= lane_count) [[likely]]
            return V::load(from);
          return load_first<V>(from, left, absent);
        };
        const outcome_terms<V> each = formula.outcome(load(theirs), load(own));
        teacher = teacher + each.teacher;
        student = student + each.student;
        value = value + each.value;
        if (saved == nullptr) continue;
        each.student.store(saved);
        each.slope.store(saved + lane_count);
        saved += 2 * lane_count;
      }
      teacher.store(sums[0][token]);
      student.store(sums[1][token]);
      value.store(sums[2][token]);
    }
  }

  /// `saved` is null without a gradient. Otherwise it has room for two floats for each entry, with
  /// the lists rounded up to whole vectors.
  template <class V>
  static LOCKSTEP_INLINE void run(list_group* group, const std::int64_t width,
                                  const top_k_formula formula, float* const saved) {
    using kind = top_k_formula::kind;
    const int count = group->count;
    alignas(cache_line) vectors sums[3];
    // A KL alone is so little work that the loop's branches would show.
    if (V::is_tuned && saved == nullptr && formula.which == kind::forward) {
      sum_lists<V>(*group, width, {kind::forward, {}}, sums, nullptr);
    } else if (V::is_tuned && saved == nullptr && formula.which == kind::reverse) {
      sum_lists<V>(*group, width, {kind::reverse, {}}, sums, nullptr);
    } else {
      sum_lists<V>(*group, width, formula, sums, saved);
    }
    for (vectors& all : sums) sum_each<V>(all).store(all[0]);
    const list_result<V> found =
        formula.finish(V::load(sums[0][0]), V::load(sums[1][0]), V::load(sums[2][0]));
    found.value.store(group->values);
    if (saved == nullptr) return;
    float rest_slopes[lane_count];
    found.rest_slope.store(rest_slopes);
    const float* next = saved;
    for (int token = 0; token < count; ++token) {
      const float upstream = group->upstream[token];
      float* const to = group->gradients[token];
      for (std::int64_t at = 0; at < width; at += lane_count, next += 2 * lane_count) {
        const V slope = top_k_formula::gradient(V::load(next), V::load(next + lane_count),
                                                rest_slopes[token], upstream);
        at + lane_count <= width ? slope.store(to + at) : store_first(slope, to + at, width - at);
      }
    }
  }
};

/// Runs one thread's groups. Lists that are not dense floats, or that have padding, pass through
/// buffers.
LOCKSTEP_LAZY
class list_batcher {
 public:
  /// Two inputs, and the kernel's two saved values, for each entry of a group.
  static std::int64_t floats_needed(std::int64_t width) noexcept {
    return 4 * lane_count * ceil_div(width, lane_count) * lane_count;
  }

  list_batcher(simd_level level, const top_k_params& params, float* memory) noexcept
      : level_(level), params_(params), width_(params.inputs[0].inner), memory_(memory) {}

  void run(std::int64_t begin, std::int64_t end) noexcept {
    const row_layout& rows = params_.rows;
    for (token_address next = rows.address_of(begin); begin < end;) {
      if (rows.offsets == nullptr && next.column == rows.longest)
        next = {whole_row(next.row.index + 1), 0};
      const std::int64_t in_row = rows.offsets == nullptr ? rows.longest - next.column : end;
      const auto room = static_cast<int>(
          std::min({in_row, end - begin, std::int64_t{lane_count - group_.count}}));
      int live = params_.mask.present ? 0 : room;
      while (live < room && params_.mask.is_live(next.row, next.column + live)) ++live;
      live == 0 ? clear(next) : add(next, live);
      next.column += std::max(live, 1);
      begin += std::max(live, 1);
      if (group_.count == lane_count) flush();
    }
    if (group_.count > 0) flush();
  }

 private:
  static bool is_dense(const token_array& lists) noexcept {
    return lists.type == dtype::f32 && lists.inner_stride == 1;
  }

  [[nodiscard]] float* buffer(std::int64_t at, int slot) const noexcept {
    return memory_ + (2 * at + slot) * width_;
  }

  void clear(const token_address& token) const noexcept {
    if (params_.output.present) zero_run(level_, vector_of(params_.output, token), width_);
    params_.result.set_real(token.row, token.column, 0);
  }

  /// Adds consecutive live tokens of one row to the group.
  void add(const token_address& first, const int count) noexcept {
    const int start = std::exchange(group_.count, group_.count + count);
    const auto point_at = [&](const token_array& array, float** pointers) {
      std::byte* next = array.present ? array.at(first) : nullptr;
      const std::int64_t step = array.token_step;
      for (int at = start; at < start + count; ++at, next += step)
        pointers[at] = reinterpret_cast<float*>(next);
    };
    point_at(params_.inputs[0], group_.inputs[0]);
    point_at(params_.inputs[1], group_.inputs[1]);
    point_at(params_.result, results_);
    if (params_.output.present) {
      point_at(params_.output, outputs_);
      for (int i = 0; i < count; ++i) {
        group_.gradients[start + i] =
            is_dense(params_.output) ? outputs_[start + i] : buffer(start + i, 0);
        group_.upstream[start + i] = params_.upstream_at({first.row, first.column + i});
      }
    }
    if (!params_.tokens.present && is_dense(params_.inputs[0]) && is_dense(params_.inputs[1]))
      return;
    for (int i = 0; i < count; ++i) copy_in(start + i, {first.row, first.column + i});
  }

  void copy_in(int at, const token_address& token) noexcept {
    const bool is_padded = params_.tokens.present && has_padding(token);
    for (int slot = 0; slot < 2; ++slot) {
      if (!is_padded && is_dense(params_.inputs[slot])) continue;
      float* const list = group_.inputs[slot][at] = buffer(at, slot);
      copy_run(level_, run_of(list), vector_of(params_.inputs[slot], token), width_);
      for (std::int64_t choice = 0; is_padded && choice < width_; ++choice) {
        if (params_.is_padding(token, choice)) list[choice] = static_cast<float>(-infinity);
      }
    }
  }

  void flush() noexcept {
    const token_array& output = params_.output;
    run_kernel<top_k_kernel>(level_, &group_, width_, params_.formula,
                             output.present ? buffer(lane_count, 0) : nullptr);
    const int count = std::exchange(group_.count, 0);
    for (int at = 0; params_.result.present && at < count; ++at) *results_[at] = group_.values[at];
    for (int at = 0; output.present && !is_dense(output) && at < count; ++at) {
      copy_run(level_,
               {reinterpret_cast<std::byte*>(outputs_[at]), dtype::f32, output.inner_stride},
               run_of(buffer(at, 0)), width_);
    }
  }

  [[nodiscard]] bool has_padding(const token_address& token) const noexcept {
    const std::int32_t* const ids = params_.tokens.at<std::int32_t>(token);
    std::int32_t joined = 0;
    for (std::int64_t at = 0; at < width_; ++at) joined |= ids[at];
    return joined < 0;
  }

  simd_level level_;
  const top_k_params& params_;
  std::int64_t width_;
  float* memory_;
  list_group group_ = {};
  float* results_[lane_count] = {};
  float* outputs_[lane_count] = {};
};

template <on_cpu Engine>
void compute_top_k_divergence(const call_info& call, Engine& engine, const top_k_params& params) {
  const std::int64_t tokens = params.rows.tokens;
  if (tokens == 0) return;
  const std::int64_t width = params.inputs[0].inner;
  const int workers =
      engine.workers_for(tokens, static_cast<double>(tokens) * static_cast<double>(20 + width) / 4);
  const worker_buffers buffers(
      call, engine.workspace, workers,
      checked_multiply(call, list_batcher<>::floats_needed(width), std::int64_t{sizeof(float)}));
  engine.parallel_for(tokens, workers, [&](std::int64_t begin, std::int64_t end, int worker) {
    list_batcher<>(engine.level(), params, buffers.of<float>(worker)).run(begin, end);
  });
}

}  // namespace lockstep::detail::inline LOCKSTEP_BUILD
