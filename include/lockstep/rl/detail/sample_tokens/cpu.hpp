// Sampling's passes (params.hpp) on the CPU: each row belongs to one thread.
#pragma once

#include <bit>
#include <cstdint>

#include "lockstep/exec/detail/cpu/logits.hpp"
#include "lockstep/exec/detail/cpu/places.hpp"
#include "lockstep/exec/detail/cpu/wide.hpp"
#include "lockstep/rl/detail/sample_tokens/row_sampler.hpp"

namespace lockstep::detail::inline LOCKSTEP_BUILD {

inline constexpr int longest_cpu_sampling_tile = 2048;
using cpu_sampling_scratch = sampling_scratch<longest_cpu_sampling_tile>;

/// Summarizes a tile, and stores the largest logit of each lane. It prefetches the next tile.
struct summarize_tile_kernel {
  template <class V>
  static LOCKSTEP_INLINE tile_summary run(const float* logits, std::int64_t count,
                                          const softmax_scale scale, float* lane_maxima) {
    constexpr auto none = static_cast<float>(-infinity);
    const std::int64_t whole = count - count % wide_count;
    wide<V> top{none, none};
    for (std::int64_t at = 0; at < whole; at += wide_count) {
      const wide<V> loaded = load_wide<V>(logits + at);
      top = {max(loaded.first, top.first), max(loaded.second, top.second)};
    }
    V tops = max(top.first, top.second);
    for (std::int64_t at = whole; at < count; at += lane_count)
      tops = max(load_first<V>(logits + at, count - at, none), tops);
    tops.store(lane_maxima);
    const float max_logit = fold_lanes<across::max>(tops);

    const total_formula total{{}, scale, max_logit};
    wide<V> mass{0.0F, 0.0F};
    read_ahead ahead{logits + count, 0, 2 * cache_line};
    for (std::int64_t at = 0; at < whole; at += wide_count) {
      ahead.step<float>();
      const wide<V> loaded = load_wide<V>(logits + at);
      mass = {mass.first + total.weight_of(loaded.first),
              mass.second + total.weight_of(loaded.second)};
    }
    V masses = mass.first + mass.second;
    for (std::int64_t at = whole; at < count; at += lane_count)
      masses = masses + total.weight_of(load_first<V>(logits + at, count - at, none));
    return {max_logit, 0, fold_lanes<across::sum>(masses), 0};
  }
};

/// Counts the values below a bound, in whole groups of lanes.
struct count_below_kernel {
  template <class V>
  static LOCKSTEP_INLINE std::int64_t run(const float* values, std::int64_t count, float bound) {
    std::int64_t below = 0;
    for (std::int64_t at = 0; at < count; at += lane_count)
      below += std::popcount((V::load(values + at) < V(bound)).bits());
    return below;
  }
};

template <class Logits>
class cpu_sampling_row : public single_thread {
 public:
  cpu_sampling_row(const sampling_params& params, const sampling_layout& layout,
                   const Logits& row) noexcept
      : params_(params),
        layout_(layout),
        row_(row),
        memory_(layout.at(row.spare() + sizeof(cpu_sampling_scratch))),
        lane_maxima_(reinterpret_cast<float*>(row.spare() + sizeof(cpu_sampling_scratch) +
                                              layout.bytes())) {}

  [[nodiscard]] std::int64_t number() const noexcept { return row_.number(); }
  [[nodiscard]] float logit(std::int64_t at) const noexcept { return row_.input(0)[at]; }
  [[nodiscard]] cpu_sampling_scratch& scratch() const noexcept {
    return *reinterpret_cast<cpu_sampling_scratch*>(row_.spare());
  }
  template <class Formula>
  void map_into(float* output, const Formula& formula, std::int64_t begin,
                std::int64_t end) const noexcept {
    row_.map_into(output, formula, begin, end);
  }

  void decide(const sampling_step& step) const noexcept {
    row_sampler<cpu_sampling_row>(params_, layout_, memory_, *this).run(step);
  }

  void summarize() const noexcept {
    float* maxima = lane_maxima_;
    for_each_tile([&](tile_summary& tile, std::int64_t begin, std::int64_t end) {
      tile = run_kernel<summarize_tile_kernel>(row_.level(), row_.input(0) + begin, end - begin,
                                               params_.scale, maxima);
      maxima += lane_count;
    });
  }

  void count() const noexcept {
    if (!memory_.progress->is_active()) return;
    if (params_.bounds_top_k) return bound_top_k();
    const depth_buckets buckets = layout_.buckets;
    float* const depths = scratch().weights;
    std::uint32_t* const counts = memory_.counts;
    const float top = memory_.progress->kept.max_logit;
    for_each_tile([&](const tile_summary& /*tile*/, std::int64_t begin, std::int64_t end) {
      map_into(depths, depth_formula{{}, top}, begin, end);
      for (std::int64_t at = 0; at < end - begin; ++at) ++counts[buckets.bucket_of(depths[at])];
    });
  }

  void sift() const noexcept {
    row_progress& progress = *memory_.progress;
    if (!progress.is_active()) return;
    const mass_formula above{{{}, params_.scale, progress.kept.max_logit, progress.high, false}};
    candidate* next = memory_.candidates;
    for_each_tile([&](tile_summary& tile, std::int64_t begin, std::int64_t end) {
      tile.clear_masses();
      if (tile.max_logit < progress.low) return;
      if (tile.max_logit > progress.high) tile.mass = row_.map(above, begin, end).sum[0];
      const auto number = static_cast<std::uint32_t>(&tile - memory_.tiles);
      run_kernel<places_between_kernel<false>>(
          row_.level(), part_of(begin, end), progress.low, progress.high,
          [&next, number](std::int64_t, float value) { *next++ = {value, number}; });
    });
    progress.candidates = static_cast<std::uint32_t>(next - memory_.candidates);
  }

  void list() const noexcept {
    if (!memory_.progress->is_active()) return;
    const kept_tokens kept = memory_.progress->kept;
    std::int32_t* const listed = params_.listed + number() * params_.room;
    std::int64_t count = 0;
    for_each_tile([&](const tile_summary& tile, std::int64_t begin, std::int64_t end) {
      if (tile.max_logit < kept.least) return;
      run_kernel<places_between_kernel<false>>(
          row_.level(), part_of(begin, end), kept.least, kept.max_logit,
          [&](std::int64_t at, float value) {
            if (kept.holds(value, begin + at) && count++ < params_.room)
              listed[count - 1] = static_cast<std::int32_t>(begin + at);
          });
    });
    params_.sampled[number()].kept_count = static_cast<std::uint32_t>(count);
  }

 private:
  /// Top-k's threshold is at least the k-th largest of the lanes' maxima. A bisection finds a bound
  /// that k of those reach, and stops once hardly any more do.
  void bound_top_k() const noexcept {
    const std::int64_t lanes = layout_.tiles * lane_count;
    std::uint32_t low = key_of(least_finite);
    for (std::uint32_t high = key_of(memory_.progress->kept.max_logit); low < high;) {
      const std::uint32_t middle = high - (high - low) / 2;
      const std::int64_t reached =
          lanes -
          run_kernel<count_below_kernel>(row_.level(), lane_maxima_, lanes, value_of_key(middle));
      reached < params_.top_k ? high = middle - 1 : low = middle;
      if (reached >= params_.top_k && reached <= params_.top_k + params_.top_k / 8) break;
    }
    memory_.progress->low = value_of_key(low);
  }

  [[nodiscard]] dense_row part_of(std::int64_t begin, std::int64_t end) const noexcept {
    return {{0, end - begin, end - begin}, nullptr, {row_.input(0) + begin}};
  }

  template <class Visit>
  void for_each_tile(const Visit& visit) const noexcept {
    for (std::int64_t at = 0; at < layout_.tiles; ++at)
      visit(memory_.tiles[at], at * layout_.tile, lesser((at + 1) * layout_.tile, params_.width));
  }

  const sampling_params& params_;
  const sampling_layout& layout_;
  const Logits& row_;
  sampling_memory memory_;
  float* lane_maxima_;  ///< For each tile, the largest logit of each SIMD lane.
};

template <on_cpu Engine>
void draw_tokens(const call_info& call, Engine& engine, const logits_params& logits,
                 sampling_params params) {
  // The draw goes through the tiles and then through one, so a tile is near the row's square root.
  const int tile = lesser(1 << (bits_in(params.width) + 5) / 2, longest_cpu_sampling_tile);
  const sampling_layout layout(params, tile, params.width);
  const std::int64_t lanes = layout.tiles * lane_count;
  // With a larger k, the lanes' maxima give too loose a bound.
  params.bounds_top_k = params.has(logit_filter::top_k) && params.top_k <= lanes / 2 &&
                        (params.shares_list() || !params.has(logit_filter::top_p));
  for_each_logits(
      call, engine, logits,
      [&](auto& row) {
        const cpu_sampling_row passes(params, layout, row);
        params.schedule(passes);
      },
      std::int64_t{sizeof(cpu_sampling_scratch)} + layout.bytes() +
          lanes * std::int64_t{sizeof(float)});
}

}  // namespace lockstep::detail::inline LOCKSTEP_BUILD
