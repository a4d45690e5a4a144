// Decisions that all ranks must take alike. They involve hosts only.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "lockstep/core/arguments.hpp"
#include "lockstep/reduce/detail/exchange.hpp"

namespace lockstep {

/// Whose number of steps holds for all.
enum class steps_of : bool {
  longest,   ///< No work is dropped. A rank that has run out passes empty operands.
  shortest,  ///< Every step has work on every rank, and the rest is dropped.
};

struct agree_on_steps_args {
  steps_of rule = steps_of::longest;
  std::string_view label = {};  ///< If given, it is compared in place of the file and line.
};

struct minibatches_args {
  integer rows;  ///< This rank's. There may be none.
  integer size;  ///< The most rows in a minibatch. It too may differ between ranks.
  steps_of rule = steps_of::longest;
  std::string_view label = {};  ///< As in `agree_on_steps_args`.
};

/// Rows `begin` to `end - 1`, as `slice` takes them.
struct row_range {
  std::int64_t begin = 0;
  std::int64_t end = 0;

  [[nodiscard]] std::int64_t size() const noexcept { return end - begin; }
  [[nodiscard]] bool empty() const noexcept { return end == begin; }
};

struct count_ranks_args {
  std::string_view label = {};  ///< As in `agree_on_steps_args`.
};

namespace detail {

/// A number or a text, as it is compared and shown. Numbers are equal if their digits are.
class comparable {
 public:
  template <element Number>
  comparable(Number number) {
    if constexpr (std::is_integral_v<Number>) {
      shown_ = text(+number);
    } else {
      shown_ = text(static_cast<double>(number) + 0.0);  // Makes 0 of -0.
    }
  }

  template <std::convertible_to<std::string_view> Text>
  comparable(const Text& source) {
    constexpr std::size_t longest_shown = 32;
    const std::string_view characters = source;
    const bool is_plain = characters.size() <= longest_shown &&
                          std::all_of(characters.begin(), characters.end(),
                                      [](char each) { return each >= ' ' && each <= '~'; });
    shown_ = is_plain ? text("\"", characters, "\"")
                      : text("text with digest ", digest().add(characters).value() & INT64_MAX);
  }

  [[nodiscard]] const std::string& shown() const noexcept { return shown_; }

 private:
  std::string shown_;
};

inline namespace LOCKSTEP_BUILD {

LOCKSTEP_LAZY
std::int64_t agreed_steps(const collective_call& coll, std::int64_t steps, steps_of rule,
                          std::string_view label) {
  const bool longest = rule == steps_of::longest;
  coll.begin(call_terms{.label = label, .reduction = longest ? "longest" : "shortest"});
  all_reduce_words(coll, &steps, sizeof steps, longest ? op::max : op::min);
  return steps;
}

}  // namespace LOCKSTEP_BUILD
}  // namespace detail

struct require_equal_args {
  /// Such as "step". Calls with the same name match from any line.
  required_argument<std::string_view> name;
  detail::comparable value;  ///< Any number, or a text of any length.
};

inline namespace LOCKSTEP_BUILD {

/// The number of steps that every rank is to run, where each has work for `steps` of them.
LOCKSTEP_LAZY
[[nodiscard]] std::int64_t agree_on_steps(communicator& comm, integer steps,
                                          const agree_on_steps_args& args = {},
                                          call_site site = call_site::here()) {
  using namespace detail;
  return run_collective({"agree_on_steps", site}, comm, [&](const collective_call& coll) {
    return agreed_steps(coll, require_at_least(coll.call(), "steps", steps, 0), args.rule,
                        args.label);
  });
}

/// Cuts this rank's rows into minibatches, of which every rank gets the same number. Those of a
/// rank that has run out are empty; sliced to them, its operands add nothing to any statistic or
/// loss.
LOCKSTEP_LAZY
[[nodiscard]] std::vector<row_range> minibatches(communicator& comm, const minibatches_args& args,
                                                 call_site site = call_site::here()) {
  using namespace detail;
  return run_collective({"minibatches", site}, comm, [&](const collective_call& coll) {
    const std::int64_t rows = require_at_least(coll.call(), "rows", args.rows, 0);
    const std::int64_t size = require_at_least(coll.call(), "size", args.size, 1);
    std::vector<row_range> ranges(
        to_size(agreed_steps(coll, ceil_div(rows, size), args.rule, args.label)));
    std::int64_t next = 0;
    for (row_range& range : ranges) {
      range = {next, next + std::min(size, rows - next)};
      next = range.end;
    }
    return ranges;
  });
}

/// The number of ranks on which `condition` holds. It ends a loop whose length is not known
/// beforehand, `while (count_ranks(comm, has_work) > 0)`, or stops all ranks early together.
LOCKSTEP_LAZY
[[nodiscard]] int count_ranks(communicator& comm, flag condition, const count_ranks_args& args = {},
                              call_site site = call_site::here()) {
  using namespace detail;
  return run_collective({"count_ranks", site}, comm, [&](const collective_call& coll) {
    std::int64_t count = condition ? 1 : 0;
    coll.begin(call_terms{.label = args.label});
    all_reduce_words(coll, &count, sizeof count, op::sum);
    return static_cast<int>(count);
  });
}

/// Throws `collective_mismatch`, with each rank's value, unless all ranks give the same.
LOCKSTEP_LAZY
void require_equal(communicator& comm, const require_equal_args& args,
                   call_site site = call_site::here()) {
  using namespace detail;
  run_collective({"require_equal", site}, comm, [&](const collective_call& coll) {
    coll.begin(call_terms{.label = args.name.given(), .remark = args.value.shown()});
    coll.exchange();
  });
}

}  // namespace LOCKSTEP_BUILD
}  // namespace lockstep
