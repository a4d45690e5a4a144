// The definitions of rl/shape_scores.hpp: validation, and the launch of the kernels.
#pragma once

#include <cstdint>

#include "lockstep/exec/detail/cpu/loops.hpp"
#include "lockstep/exec/detail/operation.hpp"
#include "lockstep/rl/shape_scores.hpp"

namespace lockstep {
namespace detail {

struct shape_score {
  token_array scores;
  token_array ended;
  token_array lengths;
  token_array out;
  double unended_penalty;
  double max_length;
  double buffer;
  double overlong_penalty;
  double divisor;
  double low;
  double high;

  LOCKSTEP_FORMULA void operator()(std::int64_t index) const noexcept {
    const row_span row = whole_row(index);
    double score = scores.real_at(row, 0);
    if (!ended.is_live(row, 0)) score -= unended_penalty;
    if (overlong_penalty != 0) {
      const double excess = static_cast<double>(lengths.index_at(row, 0)) - (max_length - buffer);
      score -= overlong_penalty * clamp_between(excess / buffer, 0.0, 1.0);
    }
    out.set_real(row, 0, clamp_between(score / divisor, low, high));
  }
};

}  // namespace detail

inline namespace LOCKSTEP_ABI {

template <executor Exec>
void shape_scores(Exec& exec, const shape_scores_args<typename Exec::space>& args, call_site site) {
  using namespace detail;
  const call_info call{"shape_scores", site};
  if (args.unended_penalty != 0 && !args.ended.present) {
    call.refuse("ended", "missing", "unended_penalty needs it; response_mask writes it");
  }
  if (args.overlong_penalty != 0) {
    if (!args.lengths.present) {
      call.refuse("lengths", "missing", "overlong_penalty needs them; response_mask writes them");
    }
    require_at_least(call, "max_length", args.max_length,
                     require_at_least(call, "overlong_buffer", args.overlong_buffer, 1));
  }
  const double low =
      require_between(call, "low", args.low.value_or(-infinity), -infinity, infinity, "a number");
  row_checker check(call, engine_of(exec).probe());
  const shape_score shape{check.take("scores", args.scores),
                          check.take("ended", args.ended),
                          check.take("lengths", args.lengths),
                          check.take("out", args.out),
                          require_finite(call, "unended_penalty", args.unended_penalty),
                          static_cast<double>(std::int64_t{args.max_length}),
                          static_cast<double>(std::int64_t{args.overlong_buffer}),
                          require_finite(call, "overlong_penalty", args.overlong_penalty),
                          require_positive(call, "divisor", args.divisor),
                          low,
                          require_between(call, "high", args.high.value_or(infinity), low, infinity,
                                          "no less than low")};
  for_each_index(call, engine_of(exec), check.rows().count, shape);
  engine_of(exec).conclude(call);
}

}  // namespace LOCKSTEP_ABI
}  // namespace lockstep
