// The counts by which a step's losses are divided.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "lockstep/exec/cpu_executor.hpp"
#include "lockstep/exec/cpu_rows.hpp"
#include "lockstep/reduce/exchange.hpp"
#include "lockstep/tensor/row_checker.hpp"

namespace lockstep {
namespace detail {

struct count_tally {
  struct {
    std::int64_t tokens = 0;
    std::int64_t rows = 0;
  } sums;
};

/// One mask, or one for each micro-batch.
template <class Space>
class mask_list {
 public:
  template <class Source>
    requires(tensor_argument<Source> || is_packed_rows<std::remove_cvref_t<Source>> ||
             std::is_base_of_v<any_rows, std::remove_cvref_t<Source>>)
  mask_list(Source&& mask) : masks_{mask_input<Space>(std::forward<Source>(mask))} {}

  template <class Range>
    requires requires(const Range& masks) { mask_input<Space>(*std::begin(masks)); }
  mask_list(const Range& masks) : masks_(std::begin(masks), std::end(masks)) {}

  mask_list() = delete;  // Or a forgotten mask would count as an empty list.
  mask_list(std::initializer_list<mask_input<Space>> masks) : masks_(masks) {}

  [[nodiscard]] const auto& masks() const noexcept { return masks_; }

 private:
  std::vector<mask_input<Space>> masks_;
};

}  // namespace detail

/// The result of `count_tokens`, which the losses take as their `normalizer`.
class token_count {
 public:
  explicit token_count(const detail::count_tally& counted) noexcept : counted_(counted) {}

  [[nodiscard]] std::int64_t tokens() const noexcept { return counted_.sums.tokens; }
  /// The rows that have a live token.
  [[nodiscard]] std::int64_t rows() const noexcept { return counted_.sums.rows; }

 private:
  detail::count_tally counted_;
};

template <class Space = host>
struct count_tokens_args {
  /// This rank's mask for the whole step, or a range of its micro-batches' masks, even an empty
  /// one.
  detail::mask_list<Space> mask;
  std::string_view label = {};  ///< If given, it is compared in place of the file and line.
};

inline namespace LOCKSTEP_BUILD {

/// Counts the live tokens and rows of all ranks, in one collective. Call it once a step, before the
/// first micro-batch: gradients divided by it add up to the whole batch's, however that is split.
template <executor Exec>
[[nodiscard]] token_count count_tokens(Exec& exec, communicator& comm,
                                       const count_tokens_args<detail::space_of<Exec>>& args,
                                       call_site site = call_site::here()) {
  using namespace detail;
  return run_collective({"count_tokens", site}, comm, [&](const collective& step) {
    count_tally counted;
    const auto count = [](const auto& row, count_tally& mine) {
      mine.sums.tokens += row.live();
      mine.sums.rows += 1;
    };
    for (const auto& each : args.mask.masks()) {
      if (!each.present) step.call().refuse("mask", "no_mask", "only a mask can be counted");
      row_checker check(step.call());
      const token_array mask = check.take("mask", each);
      for_each_row(step.call(), engine_of(exec), {check.rows(), mask}, count, counted);
    }
    step.begin(call_terms{.label = args.label});
    all_reduce_tally(step, counted);
    return token_count(counted);
  });
}

}  // namespace LOCKSTEP_BUILD
}  // namespace lockstep
