// The definitions of reduce/agreement.hpp.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "lockstep/comm/detail/run_collective.hpp"
#include "lockstep/core/detail/digest.hpp"
#include "lockstep/exec/detail/operation.hpp"
#include "lockstep/reduce/agreement.hpp"
#include "lockstep/reduce/detail/byte_collectives.hpp"

namespace lockstep {
namespace detail {

template <class Value>
std::string comparable_text(Value value) {
  if constexpr (std::is_integral_v<Value>) {
    return text(value);
  } else if constexpr (std::is_floating_point_v<Value>) {
    if (std::isnan(value)) return "nan";  // Of either sign.
    // A whole number must read as an integer does, so not as 1e+06 or -0.
    if (value != std::trunc(value) || value < -0x1p63 || value >= 0x1p64) return text(value);
    return value < 0 ? text(static_cast<std::int64_t>(value))
                     : text(static_cast<std::uint64_t>(value));
  } else {
    // Both forms fit in a signature's remark.
    if (value.size() <= 60 && value.find('\0') == value.npos) return text("\"", value, "\"");
    return text("text with digest ", digest().add(value).value() & INT64_MAX, ": ",
                shortened(value, 21));
  }
}

}  // namespace detail

namespace detail::inline LOCKSTEP_BUILD {

/// Begins the call, and returns the largest or the smallest of the ranks' `steps`.
LOCKSTEP_LAZY
std::int64_t agreed_steps(const collective_call& coll, std::int64_t steps, steps_of rule,
                          std::string_view label) {
  const bool longest = rule == steps_of::longest;
  coll.begin(call_terms{.label = label, .reduction = longest ? "longest" : "shortest"});
  all_reduce_words(coll, &steps, sizeof steps, longest ? op::max : op::min);
  return steps;
}

}  // namespace detail::inline LOCKSTEP_BUILD

inline namespace LOCKSTEP_ABI {

LOCKSTEP_LAZY_DEFINITION
std::int64_t agree_on_steps(communicator& comm, integer steps, const agree_on_steps_args& args,
                            call_site site) {
  using namespace detail;
  return run_collective({"agree_on_steps", site}, comm, [&](const collective_call& coll) {
    return agreed_steps(coll, require_at_least(coll.call(), "steps", steps, 0), args.rule,
                        args.label);
  });
}

LOCKSTEP_LAZY_DEFINITION
std::vector<row_range> minibatches(communicator& comm, const minibatches_args& args,
                                   call_site site) {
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

LOCKSTEP_LAZY_DEFINITION
int count_ranks(communicator& comm, flag condition, const count_ranks_args& args, call_site site) {
  using namespace detail;
  return run_collective({"count_ranks", site}, comm, [&](const collective_call& coll) {
    std::int64_t count = condition ? 1 : 0;
    coll.begin(call_terms{.label = args.label});
    all_reduce_words(coll, &count, sizeof count, op::sum);
    return static_cast<int>(count);
  });
}

LOCKSTEP_LAZY_DEFINITION
void require_equal(communicator& comm, const require_equal_args& args, call_site site) {
  using namespace detail;
  run_collective({"require_equal", site}, comm, [&](const collective_call& coll) {
    coll.begin(call_terms{.label = args.name.given(), .remark = args.value.shown()});
    coll.exchange();
  });
}

}  // namespace LOCKSTEP_ABI
}  // namespace lockstep
