// The order of sampling's work, and what its parts hand on. Each executor supplies four *passes*,
// which go through a row tile by tile:
//
//   summarize   each tile's largest logit, and its mass relative to that
//   count       how many logits are in each of the `depth_buckets`, or a bound for top-k
//   sift        each tile's mass above a band of logits, and a list of the *candidates* in the band
//   list        after the draw, the tokens that were kept
//
// Between them, `row_sampler` decides.
#pragma once

#include <cstddef>
#include <cstdint>

#include "lockstep/rl/detail/sample_tokens/formula.hpp"

namespace lockstep::detail {

enum class logit_filter : std::uint8_t { none, top_k, top_p, min_p };

/// What `row_sampler` does between two passes, in this order.
struct sampling_step {
  bool opens = false;                         ///< Merges the tiles' summaries.
  logit_filter settles = logit_filter::none;  ///< Finds this threshold among the candidates.
  logit_filter aims = logit_filter::none;     ///< Chooses the band that holds this threshold.
  bool draws = false;
};

struct sampling_params {
  softmax_scale scale;
  std::int64_t top_k;
  double top_p;
  double min_p_distance;  ///< The lowest logit kept, minus the maximum; -inf for no limit.
  bool is_greedy;
  std::uint64_t seed;
  std::int64_t step;
  token_array row_ids;
  token_array steps;
  std::int64_t width;
  sampled_token* sampled = nullptr;
  bool lists = false;
  /// If set, `count` fills no buckets. It sets the band's `low` to a bound on top-k's threshold.
  bool bounds_top_k = false;
  std::int64_t room = 0;
  std::int32_t* listed = nullptr;  ///< `room` for each row. It is filled only if the set fits.

  [[nodiscard]] LOCKSTEP_FORMULA bool has(logit_filter filter) const noexcept {
    if (is_greedy) return false;
    if (filter == logit_filter::top_k) return top_k < width;
    return filter == logit_filter::top_p ? top_p < 1 : min_p_distance > -infinity;
  }
  [[nodiscard]] LOCKSTEP_FORMULA bool searches() const noexcept {
    return has(logit_filter::top_k) || has(logit_filter::top_p);
  }

  [[nodiscard]] bool sifts() const noexcept { return searches() || has(logit_filter::min_p); }

  /// Whether top-k lists all that it keeps, so that top-p needs no sift of its own.
  [[nodiscard]] LOCKSTEP_FORMULA bool shares_list() const noexcept {
    return has(logit_filter::top_p) && top_k <= lesser<std::int64_t>(width / 32, 8192);
  }

  /// Calls the passes, and `decide(step)` between them.
  template <class Passes>
  void schedule(Passes& passes) const {
    passes.summarize();
    sampling_step due{.opens = true};
    if (searches()) {
      passes.decide(due);
      passes.count();
      due = {};
    }
    for (const auto filter : {logit_filter::top_k, logit_filter::top_p, logit_filter::min_p}) {
      // Min-p needs no search, so it joins the last filter that does.
      if (!has(filter) || (filter == logit_filter::min_p && searches())) continue;
      if (filter == logit_filter::top_p && shares_list()) continue;
      due.aims = filter;
      passes.decide(due);
      passes.sift();
      due = {.settles = filter};
    }
    due.draws = true;
    passes.decide(due);
    if (lists) passes.list();
  }
};

struct tile_summary {
  float max_logit;
  std::uint32_t ties;  ///< Its candidates that equal the threshold.
  double mass;
  std::uint64_t candidate_mass;  ///< Of those above the threshold, in fixed point.

  LOCKSTEP_FORMULA void clear_masses() noexcept {
    ties = 0;
    mass = 0;
    candidate_mass = 0;
  }
};

struct candidate {
  float logit;
  std::uint32_t tile;
};

struct row_progress {
  kept_tokens kept;
  double total;  ///< The mass of all logits. 0 if the row is masked or broken.
  double kept_mass;
  double
      wanted;  ///< The count or mass that top-k or top-p must reach, less any count above `high`.
  float low;   ///< The band, with both ends.
  float high;
  std::uint32_t candidates;  ///< The list holds them only if they all fit.

  [[nodiscard]] LOCKSTEP_FORMULA bool is_active() const noexcept { return total > 0; }
};

/// The temporary memory of one row.
struct sampling_memory {
  row_progress* progress;
  tile_summary* tiles;
  std::uint32_t* counts;  ///< Of each bucket's logits, and after the draw of each tile's kept ones.
  candidate* candidates;
};

struct sampling_layout {
  sampling_layout(const sampling_params& params, std::int64_t tile_length,
                  std::int64_t most_candidates) noexcept
      : tile(tile_length),
        tiles(ceil_div(params.width, tile)),
        capacity(params.sifts() ? lesser(params.width, most_candidates) : 0),
        buckets(params.width),
        counts_at_(round_up(tiles_at + tiles * std::int64_t{sizeof(tile_summary)})),
        candidates_at_(
            round_up(counts_at_ + 4 * greater<std::int64_t>(params.searches() ? buckets.count() : 0,
                                                            params.lists ? tiles : 0))),
        bytes_(round_up(candidates_at_ + capacity * std::int64_t{sizeof(candidate)})) {}

  [[nodiscard]] LOCKSTEP_FORMULA std::int64_t bytes() const noexcept { return bytes_; }
  [[nodiscard]] LOCKSTEP_FORMULA sampling_memory at(std::byte* memory) const noexcept {
    return {reinterpret_cast<row_progress*>(memory),
            reinterpret_cast<tile_summary*>(memory + tiles_at),
            reinterpret_cast<std::uint32_t*>(memory + counts_at_),
            reinterpret_cast<candidate*>(memory + candidates_at_)};
  }

  std::int64_t tile;  ///< In logits.
  std::int64_t tiles;
  std::int64_t capacity;  ///< Of the list of candidates.
  depth_buckets buckets;

 private:
  static constexpr std::int64_t tiles_at = 128;
  static_assert(sizeof(row_progress) <= tiles_at);
  static std::int64_t round_up(std::int64_t bytes) noexcept { return ceil_div(bytes, 128) * 128; }

  std::int64_t counts_at_;
  std::int64_t candidates_at_;
  std::int64_t bytes_;
};

/// A team's fast memory.
template <int MostTile>
struct alignas(64) sampling_scratch {
  float weights[std::size_t{MostTile}];
  std::uint64_t bins[depth_buckets::most];
};

}  // namespace lockstep::detail
