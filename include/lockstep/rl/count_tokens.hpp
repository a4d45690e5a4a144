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
#include "lockstep/exec/detail/cpu/rows.hpp"
#include "lockstep/reduce/detail/global_accumulator.hpp"
#include "lockstep/tensor/detail/row_checker.hpp"

namespace lockstep {
namespace detail {

struct count_accumulator {
  struct {
    std::int64_t tokens = 0;
    std::int64_t rows = 0;
  } sums;
};

struct count_program {
  using accumulator = count_accumulator;

  template <class Row>
  LOCKSTEP_PORTABLE void operator()(const Row& row, accumulator& counted) const noexcept {
    if (!row.is_leader()) return;
    counted.sums.tokens += row.live();
    counted.sums.rows += 1;
  }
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
/// With a `cuda_executor` it stays on the device, and only reading it here waits. Assigning a new
/// count to it then changes what a captured graph divides by.
class token_count {
 public:
  [[nodiscard]] std::int64_t tokens(call_site site = call_site::here()) const {
    return internals_.read({"token_count", site}).sums.tokens;
  }
  /// The rows that have a live token.
  [[nodiscard]] std::int64_t rows(call_site site = call_site::here()) const {
    return internals_.read({"token_count", site}).sums.rows;
  }

 private:
  friend struct detail::access;

  explicit token_count(detail::stored_accumulator<detail::count_accumulator> counted) noexcept
      : internals_(std::move(counted)) {}

  detail::stored_accumulator<detail::count_accumulator> internals_;
};

template <class Space = host>
struct count_tokens_args {
  /// This rank's mask for the whole step, or a range of its micro-batches' masks, even an empty
  /// one.
  detail::mask_list<Space> mask;
  std::string_view label = {};  ///< If given, it is compared in place of the file and line.
};

struct count_rows_args {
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
  return run_collective({"count_tokens", site}, comm, [&](const collective_call& coll) {
    stored_accumulator<count_accumulator> counted(coll.call(), engine_of(exec));
    for (const auto& each : args.mask.masks()) {
      if (!each.present) coll.call().refuse("mask", "no_mask", "only a mask can be counted");
      row_checker check(coll.call(), engine_of(exec).probe());
      const token_array mask = check.take("mask", each);
      for_each_row(coll.call(), engine_of(exec), {check.rows(), mask}, count_program{},
                   counted.target());
    }
    coll.begin(call_terms{.label = args.label});
    all_reduce_kept(coll, engine_of(exec), counted);
    return access::make<token_count>(std::move(counted));
  });
}

/// The sum of all ranks' `rows`, in one collective of the hosts. It is the normalizer of a loss
/// over pairs, and of trainers that count rows with no live token too.
LOCKSTEP_LAZY
[[nodiscard]] std::int64_t count_rows(communicator& comm, integer rows,
                                      const count_rows_args& args = {},
                                      call_site site = call_site::here()) {
  using namespace detail;
  return run_collective({"count_rows", site}, comm, [&](const collective_call& coll) {
    std::int64_t count = require_at_least(coll.call(), "rows", rows, 0);
    coll.begin(call_terms{.label = args.label});
    all_reduce_words(coll, &count, sizeof count, op::sum);
    return count;
  });
}

}  // namespace LOCKSTEP_BUILD
}  // namespace lockstep
