// Sampling's passes (params.hpp) on the CPU: each row belongs to one thread.
#pragma once

#include <algorithm>
#include <cstdint>

#include "lockstep/exec/detail/cpu/logits.hpp"
#include "lockstep/exec/detail/cpu/places.hpp"
#include "lockstep/rl/detail/sample_tokens/row_sampler.hpp"

namespace lockstep::detail::inline LOCKSTEP_BUILD {

inline constexpr int longest_cpu_sampling_tile = 2048;
using cpu_sampling_scratch = sampling_scratch<longest_cpu_sampling_tile>;

template <class Logits>
class cpu_sampling_row : public single_thread {
 public:
  cpu_sampling_row(const sampling_params& params, const sampling_layout& layout,
                   const Logits& row) noexcept
      : params_(params),
        layout_(layout),
        row_(row),
        memory_(layout.at(row.spare() + sizeof(cpu_sampling_scratch))) {}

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
    for_each_tile([&](tile_summary& tile, std::int64_t begin, std::int64_t end) {
      const float top = row_.map(logit_range_formula{}, begin, end).high[0];
      tile = {top, 0, row_.map(total_formula{{}, params_.scale, top}, begin, end).sum[0], 0};
    });
  }

  void count() const noexcept {
    if (!memory_.progress->is_active()) return;
    const depth_buckets buckets = layout_.buckets;
    float* const depths = scratch().weights;
    std::uint32_t* const counts = memory_.counts;
    const float top = memory_.progress->kept.max_logit;
    const float least = least_worth_counting(top);
    for_each_tile([&](const tile_summary& tile, std::int64_t begin, std::int64_t end) {
      if (tile.max_logit < least) return;
      if (least > least_finite) {
        return run_kernel<places_between_kernel<false>>(
            row_.level(), part_of(begin, end), least, top,
            [counts, buckets, top](std::int64_t, float value) {
              ++counts[buckets.bucket_of(value, top)];
            });
      }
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
      tile.mass = row_.map(above, begin, end).sum[0];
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
  /// Top-k's threshold is at least the k-th largest of the tiles' maxima, so the buckets below that
  /// one's are never looked at.
  [[nodiscard]] float least_worth_counting(float top) const noexcept {
    const bool is_bounded = params_.has(logit_filter::top_k) && params_.top_k <= layout_.tiles &&
                            layout_.tiles <= longest_cpu_sampling_tile;
    if (!is_bounded) return least_finite;
    float* const maxima = scratch().weights;
    for (std::int64_t at = 0; at < layout_.tiles; ++at) maxima[at] = memory_.tiles[at].max_logit;
    float* const kth = maxima + layout_.tiles - params_.top_k;
    std::nth_element(maxima, kth, maxima + layout_.tiles);
    return layout_.buckets.top_of(layout_.buckets.bucket_of(*kth, top) + 1, top);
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
};

template <on_cpu Engine>
void draw_tokens(const call_info& call, Engine& engine, const logits_params& logits,
                 const sampling_params& params) {
  // The draw goes through the tiles and then through one, so a tile is near the row's square root.
  const int tile = lesser(1 << (bits_in(params.width) + 5) / 2, longest_cpu_sampling_tile);
  const sampling_layout layout(params, tile, params.width);
  for_each_logits(
      call, engine, logits,
      [&](auto& row) {
        const cpu_sampling_row passes(params, layout, row);
        params.schedule(passes);
      },
      std::int64_t{sizeof(cpu_sampling_scratch)} + layout.bytes());
}

}  // namespace lockstep::detail::inline LOCKSTEP_BUILD
