// The definitions of rl/response_mask.hpp: validation, and the launch of the kernels.
#pragma once

#include <cstdint>

#include "lockstep/exec/detail/operation.hpp"
#include "lockstep/rl/detail/response_mask/cpu.hpp"
#include "lockstep/rl/response_mask.hpp"

namespace lockstep {
namespace detail::inline LOCKSTEP_BUILD {

/// For a device.
template <class Engine>
void mark_responses(const call_info& call, Engine& engine, const row_layout& rows,
                    const response_params& params) {
  for_each_counted(call, engine, rows, params);
  engine.conclude(call);
}

}  // namespace detail::inline LOCKSTEP_BUILD

inline namespace LOCKSTEP_ABI {

template <executor Exec>
void response_mask(Exec& exec, const response_mask_args<typename Exec::space>& args,
                   call_site site) {
  using namespace detail;
  const call_info call{"response_mask", site};
  if (args.end_tokens.empty() || args.end_tokens.size() > response_params::most_ends) {
    call.refuse("end_tokens", text("a list of ", args.end_tokens.size()),
                text("give 1 to ", response_params::most_ends));
  }
  if (args.attention_mask.present && !args.generated.present)
    call.refuse("generated", "missing", "attention_mask is only for rows of several turns");
  row_checker check(call, engine_of(exec).probe());
  response_params params{
      check.take("tokens", args.tokens),       check.take("mask", args.mask),
      check.take("lengths", args.lengths),     check.take("ended", args.ended),
      check.take("generated", args.generated), check.take("attention_mask", args.attention_mask)};
  for (const std::int64_t token : args.end_tokens) params.ends[params.end_count++] = token;
  args.generated.present ? mark_turns(call, engine_of(exec), check.rows(), params)
                         : mark_responses(call, engine_of(exec), check.rows(), params);
}

}  // namespace LOCKSTEP_ABI
}  // namespace lockstep
