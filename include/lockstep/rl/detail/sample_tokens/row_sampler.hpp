// What sampling decides between its passes over a row, on either executor.
#pragma once

#include <cmath>
#include <cstdint>

#include "lockstep/core/detail/philox.hpp"
#include "lockstep/rl/detail/sample_tokens/params.hpp"

namespace lockstep::detail {

/// `Row` is a team (skeletons/team.hpp) that also offers:
///
///   row.number(), row.logit(i), row.scratch()
///   row.map_into(output, formula, begin, end)
///
/// Each thread of the team has its own copy of the progress, and all copies stay equal.
template <class Row>
class row_sampler {
 public:
  LOCKSTEP_FORMULA row_sampler(const sampling_params& params, const sampling_layout& layout,
                               const sampling_memory& memory, const Row& row) noexcept
      : params_(params), layout_(layout), memory_(memory), row_(row) {}

  LOCKSTEP_PORTABLE void run(const sampling_step& step) noexcept {
    if (step.opens) {
      open();
    } else {
      state_ = *memory_.progress;
    }
    sampled_token result;
    if (state_.is_active()) {
      for (logit_filter filter = step.settles; filter != logit_filter::none;) {
        settle(filter);
        const bool goes_on = filter == logit_filter::top_k && params_.shares_list();
        if (goes_on) reuse_list_for_top_p();
        filter = goes_on ? logit_filter::top_p : logit_filter::none;
      }
      if (step.aims != logit_filter::none) aim(step.aims);
      if (step.draws) result = draw();
    }
    row_.sync();
    if (row_.rank() != 0) return;
    *memory_.progress = state_;
    if (step.draws) params_.sampled[row_.number()] = result;
  }

 private:
  LOCKSTEP_FORMULA void open() noexcept {
    std::uint32_t top = 0;
    share_out(row_, layout_.tiles,
              [&](std::int64_t at) { top = greater(top, key_of(memory_.tiles[at].max_logit)); });
    const float max_logit = value_of_key(row_.greatest(top));
    share_out(row_, layout_.tiles, [&](std::int64_t at) {
      tile_summary& tile = memory_.tiles[at];
      tile.mass *= std::exp((double{tile.max_logit} - double{max_logit}) * params_.scale.inverse);
    });
    const double total = mass_of_tiles();  // NaN if the row is broken.
    state_.kept = {max_logit, least_finite, 0, params_.width};
    state_.total = state_.kept_mass = total > 0 ? total : 0;
    share_out(row_, params_.searches() ? layout_.buckets.count() : 0,
              [&](std::int64_t at) { memory_.counts[at] = 0; });
  }

  /// Chooses the band. All logits above it stay, and all below it go.
  LOCKSTEP_FORMULA void aim(logit_filter filter) noexcept {
    const kept_tokens& kept = state_.kept;
    state_.candidates = 0;
    if (params_.bounds_top_k) return aim_above_bound();
    bucket_range band{layout_.buckets.count(), layout_.buckets.count()};
    if (filter == logit_filter::top_k) band = buckets_of_top_k();
    if (filter == logit_filter::top_p) band = buckets_of_top_p();
    if (filter != logit_filter::top_k || !params_.has(logit_filter::top_p)) apply_min_p();
    state_.high = greater(kept.least, layout_.buckets.top_of(band.first, kept.max_logit));
    state_.low = greater(kept.least, layout_.buckets.top_of(band.last + 1, kept.max_logit));
  }

  LOCKSTEP_FORMULA void aim_above_bound() noexcept {
    if (!params_.has(logit_filter::top_p)) apply_min_p();
    state_.wanted = static_cast<double>(params_.top_k);
    state_.high = state_.kept.max_logit;
    state_.low = greater(state_.kept.least, state_.low);
  }

  /// Only once top-p's mass is known, which min-p must not change.
  LOCKSTEP_FORMULA void apply_min_p() noexcept {
    const double least = double{state_.kept.max_logit} + params_.min_p_distance;
    state_.kept.least =
        greater(state_.kept.least, static_cast<float>(greater(least, -largest_float)));
  }

  LOCKSTEP_FORMULA void reuse_list_for_top_p() noexcept {
    state_.wanted = params_.top_p * state_.kept_mass;
    apply_min_p();
    state_.low = state_.kept.least;
    share_out(row_, layout_.tiles, [&](std::int64_t at) { memory_.tiles[at].clear_masses(); });
  }

  struct bucket_range {
    std::int64_t first;
    std::int64_t last;
  };

  LOCKSTEP_FORMULA bucket_range buckets_of_top_k() noexcept {
    const crossing found =
        cross_buckets(layout_.buckets.count(), static_cast<double>(params_.top_k),
                      [&](std::int64_t at) { return static_cast<double>(memory_.counts[at]); });
    const bool lists_all = params_.shares_list();
    state_.wanted = lists_all ? static_cast<double>(params_.top_k) : found.left;
    return {lists_all ? 0 : found.index, found.index};
  }

  /// Counts only bound a bucket's mass. The sums start from the least likely logits, so that the
  /// bounds are tight where the buckets are full.
  LOCKSTEP_FORMULA bucket_range buckets_of_top_p() noexcept {
    const depth_buckets& buckets = layout_.buckets;
    const int last = buckets.bucket_of(state_.kept.least, state_.kept.max_logit);
    const auto bucket_if = [&](bool are_light) {
      // Both margins cover rounding: of the depth, and of the weights.
      const float depth_margin = are_light ? 1 + 0x1p-21F : 1 - 0x1p-21F;
      const double dropped = (1 - params_.top_p) * state_.kept_mass * (are_light ? 1.0001 : 0.9999);
      const crossing found = cross_buckets(last + 1, dropped, [&](std::int64_t from_last) {
        const std::uint32_t count = memory_.counts[last - from_last];
        // The last bucket may hold only logits that are gone already, or -inf.
        if (count == 0 || (are_light && from_last == 0)) return 0.0;
        const float depth = buckets.start_of(last - from_last + (are_light ? 1 : 0)) * depth_margin;
        return count * weight_at(lesser(depth_buckets::least_depth - depth, 0.0F));
      });
      return found.index < 0 ? 0 : last - found.index;
    };
    state_.wanted = params_.top_p * state_.kept_mass;
    return {bucket_if(true), bucket_if(false)};
  }

  /// Through the scratch memory, so that each amount is computed once, from coalesced loads.
  template <class Amount>
  LOCKSTEP_FORMULA crossing cross_buckets(int count, double wanted,
                                          const Amount& amount_of) const noexcept {
    std::uint64_t* const staged = row_.scratch().bins;
    share_out(row_, count,
              [&](std::int64_t at) { staged[at] = bit_cast<std::uint64_t>(amount_of(at)); });
    return find_crossing(row_, count, {wanted},
                         [&](std::int64_t at) { return bit_cast<double>(staged[at]); });
  }

  /// Finds the threshold, and adds the candidates that stay to their tiles' masses.
  LOCKSTEP_FORMULA void settle(logit_filter filter) noexcept {
    if (state_.candidates == 0) {
      state_.kept_mass = mass_of_tiles();
      return;
    }
    kept_tokens& kept = state_.kept;
    const bool by_mass = filter == logit_filter::top_p;
    const double left = search(by_mass);
    for_each_candidate([&](float logit, std::int64_t at) {
      tile_summary& tile = memory_.tiles[at];
      if (logit > kept.least) row_.add(tile.candidate_mass, fixed_weight_of(logit));
      if (logit == kept.least) row_.add(tile.ties, std::uint32_t{1});
    });
    const double each = weight_of(kept.least);
    crossing tile;    // The one with the first tie that stays.
    double skip = 0;  // Its ties before that one.
    if (by_mass) {
      // Rounding must not add one to a whole number of ties.
      const double ties = greater(std::ceil(left / unit() / each - 1e-6), 1.0);
      tile = find_crossing(row_, layout_.tiles, {1 - ties, 1}, [&](std::int64_t at) {
        return static_cast<double>(memory_.tiles[at].ties);
      });
      if (ties < tile.total) {
        kept.first = index_in(tile.index, kept.least, tile.left);
        skip = tile.left - 1;
      }
    }
    share_out(row_, layout_.tiles, [&](std::int64_t at) {
      tile_summary& own = memory_.tiles[at];
      const double ties = at < tile.index ? 0 : own.ties - (at == tile.index ? skip : 0);
      own.mass += static_cast<double>(own.candidate_mass) / unit() + ties * each;
    });
    state_.kept_mass = mass_of_tiles();
  }

  /// Sets the least logit kept. Returns the count or fixed-point mass that its ties must supply.
  LOCKSTEP_FORMULA double search(bool by_mass) noexcept {
    double left = by_mass ? (state_.wanted - mass_of_tiles()) * unit() : state_.wanted;
    // Few candidates take few bins, since it takes time to go through them.
    threshold_search search(
        state_.low, state_.high,
        clamp_between(bits_in(state_.candidates), 4, int{threshold_search::most_bits}));
    std::uint64_t* const bins = row_.scratch().bins;
    while (search.is_open()) {
      share_out(row_, search.bins(), [&](std::int64_t at) { bins[at] = 0; });
      std::uint32_t least = UINT32_MAX;
      std::uint32_t most = 0;
      for_each_candidate([&](float logit, std::int64_t /*tile*/) {
        const std::uint32_t key = key_of(logit);
        if (!search.holds(key)) return;
        least = lesser(least, key);
        most = greater(most, key);
        row_.add(bins[search.bin_of(key)], by_mass ? fixed_weight_of(logit) : 1);
      });
      left = search.narrow(row_, bins, {left}).left;
      least = ~row_.greatest(~least);
      search.limit_to(least, row_.greatest(most));
    }
    state_.kept.least = search.high();
    return left;
  }

  /// Calls `visit(logit, tile)` in any order. If the list overflowed, it goes through the row.
  template <class Visit>
  LOCKSTEP_FORMULA void for_each_candidate(const Visit& visit) const noexcept {
    const std::int64_t candidates = state_.candidates;
    const bool is_listed = candidates <= layout_.capacity;
    const int tile_bits = bits_in(layout_.tile - 1);
    share_out(row_, is_listed ? candidates : params_.width, [&](std::int64_t at) {
      const candidate next =
          is_listed ? memory_.candidates[at]
                    : candidate{row_.logit(at), static_cast<std::uint32_t>(at >> tile_bits)};
      if (next.logit >= state_.low && next.logit <= state_.high) visit(next.logit, next.tile);
    });
  }

  /// Inverts the CDF at one uniform number: first among the tiles, then within one.
  LOCKSTEP_FORMULA sampled_token draw() noexcept {
    kept_tokens& kept = state_.kept;
    std::int64_t token = 0;
    if (params_.is_greedy) {
      const crossing tile = find_crossing(row_, layout_.tiles, {}, [&](std::int64_t at) {
        return memory_.tiles[at].max_logit == kept.max_logit ? 1.0 : 0.0;
      });
      token = index_in(tile.index, kept.max_logit, 1);
      kept = {kept.max_logit, kept.max_logit, token, token + 1};
      state_.kept_mass = 1;
    } else {
      const crossing tile = find_crossing(row_, layout_.tiles, {0, uniform()},
                                          [&](std::int64_t at) { return memory_.tiles[at].mass; });
      const std::int64_t begin = tile.index * layout_.tile;
      const std::int64_t length = length_of(tile.index);
      float* const weights = row_.scratch().weights;
      kept.for_each_segment(params_.scale, begin, begin + length,
                            [&](const logit_weights& rule, std::int64_t from, std::int64_t to) {
                              row_.map_into(weights + (from - begin), probability_formula{rule, 1},
                                            from, to);
                            });
      token =
          begin + find_crossing(row_, length, {0, tile.left / tile.amount}, [&](std::int64_t at) {
                    return double{weights[at]};
                  }).index;
    }
    const double scaled =
        (double{row_.logit(token)} - double{kept.max_logit}) * params_.scale.inverse;
    return {token, scaled - std::log(state_.total), scaled - std::log(state_.kept_mass), kept,
            state_.kept_mass};
  }

  [[nodiscard]] LOCKSTEP_FORMULA double uniform() const noexcept {
    const auto number_at = [&](const token_array& given) {
      return static_cast<std::uint64_t>(given.present ? given.index_at(whole_row(row_.number()), 0)
                                                      : 0);
    };
    return fraction_from(philox(number_at(params_.row_ids),
                                number_at(params_.steps) + static_cast<std::uint64_t>(params_.step),
                                params_.seed));
  }

  /// The index in the row of a tile's `nth` logit that equals `value`, counted from 1.
  [[nodiscard]] LOCKSTEP_FORMULA std::int64_t index_in(std::int64_t tile, float value,
                                                       double nth) const noexcept {
    const std::int64_t begin = tile * layout_.tile;
    return begin + find_crossing(row_, length_of(tile), {nth}, [&](std::int64_t at) {
                     return row_.logit(begin + at) == value ? 1.0 : 0.0;
                   }).index;
  }

  [[nodiscard]] LOCKSTEP_FORMULA std::int64_t length_of(std::int64_t tile) const noexcept {
    return lesser(layout_.tile, params_.width - tile * layout_.tile);
  }

  [[nodiscard]] LOCKSTEP_FORMULA double mass_of_tiles() const noexcept {
    double own = 0;
    share_out(row_, layout_.tiles, [&](std::int64_t at) { own += memory_.tiles[at].mass; });
    return row_.scan(own).total;
  }

  [[nodiscard]] LOCKSTEP_FORMULA double weight_of(float logit) const noexcept {
    return weight_at(logit - state_.kept.max_logit);
  }
  [[nodiscard]] LOCKSTEP_FORMULA double weight_at(float shifted) const noexcept {
    return ::exp2f(greater(shifted, params_.scale.cutoff) * params_.scale.to_base_two);
  }

  /// A weight of 1 in fixed point: the most at which a whole row's sum cannot overflow.
  [[nodiscard]] LOCKSTEP_FORMULA double unit() const noexcept {
    return static_cast<double>(std::int64_t{1} << (62 - bits_in(params_.width)));
  }
  /// Never 0, so that the search cannot pass over a candidate.
  [[nodiscard]] LOCKSTEP_FORMULA std::uint64_t fixed_weight_of(float logit) const noexcept {
    return static_cast<std::uint64_t>(
        greater(static_cast<std::int64_t>(weight_of(logit) * unit()), std::int64_t{1}));
  }

  const sampling_params& params_;
  const sampling_layout& layout_;
  sampling_memory memory_;
  const Row& row_;
  row_progress state_ = {};
};

}  // namespace lockstep::detail
