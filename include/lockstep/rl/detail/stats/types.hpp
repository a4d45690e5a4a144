// What all statistics share: the start of their layouts, and the type of `.stats` fields.
#pragma once

#include <cstdint>

#include "lockstep/core/detail/access.hpp"
#include "lockstep/core/detail/accumulator.hpp"
#include "lockstep/core/detail/exact_sum.hpp"
#include "lockstep/exec/detail/stored_accumulator.hpp"

namespace lockstep {

struct batch_counts;
struct loss_summary;
template <class Accumulator>
class basic_stats;

namespace detail {

/// The `counts` with which the sums of every statistics accumulator start. Its maxima start with a
/// `first_place` called `non_finite`.
struct count_sums {
  std::int64_t tokens = 0;
  std::int64_t rows = 0;
  std::int64_t non_finite = 0;

  [[nodiscard]] inline batch_counts summary() const noexcept;
};

/// The accumulator of every loss starts with these sums and maxima, so that a kernel can add to a
/// `loss_stats` in its place.
struct loss_accumulator {
  using summary_type = loss_summary;
  static constexpr const char* name = "loss_stats";
  struct {
    count_sums counts;
    exact_sum loss;
  } sums;
  struct {
    first_place non_finite;
  } maxima;

  [[nodiscard]] inline loss_summary summary() const noexcept;
};

/// A reference to the statistics that a call adds to, if any.
class stats_ref {
 public:
  /// Whether the call must gather all its statistics, and not only the loss and the counts.
  [[nodiscard]] bool wants_all() const noexcept { return wants_all_; }

  /// Where the call's kernels add. Use it once for each call, since it counts the calls.
  template <class Engine>
  [[nodiscard]] accumulator_target target(const call_info& call, const Engine& engine) const {
    if (target_.words == nullptr) return {};
    require_owner(call, "stats", owner_, engine.identity());
    return {target_.words, target_.layout, (*calls_)++};
  }

 protected:
  template <class Accumulator>
  void borrow(basic_stats<Accumulator>& stats, bool wants_all) noexcept {
    target_ = access::internals(stats).target();
    owner_ = access::internals(stats).owner();
    calls_ = &access::internals(stats).calls();
    wants_all_ = wants_all;
  }

 private:
  accumulator_target target_;
  const void* owner_ = nullptr;
  std::int64_t* calls_ = nullptr;
  bool wants_all_ = false;
};

template <class Stats>
class stats_field : public stats_ref {
 public:
  stats_field() = default;
  stats_field(Stats& stats) noexcept { borrow(stats, true); }
  stats_field(Stats* stats) noexcept {
    if (stats != nullptr) borrow(*stats, true);
  }
};

template <class Stats>
class loss_stats_field : public stats_field<Stats> {
 public:
  using stats_field<Stats>::stats_field;
  loss_stats_field() = default;
  loss_stats_field(basic_stats<loss_accumulator>& stats) noexcept { this->borrow(stats, false); }
};

}  // namespace detail
}  // namespace lockstep
