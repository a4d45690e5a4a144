// The types of options, and what the calls that take them share.
#pragma once

#include <cstdint>
#include <lockstep/rl/presets.hpp>
#include <lockstep/rl/write_loss.hpp>
#include <utility>
#include <variant>

#include "statistics.hpp"

namespace binding {

using limit = std::optional<double>;
using optional_index = std::optional<std::int64_t>;
using divisor = std::variant<const placed_count*, double>;

inline ls::normalizer divide_by(const divisor& given) {
  if (const double* number = std::get_if<double>(&given)) return *number;
  return std::get<const placed_count*>(given)->value;
}

enum class trainer : std::uint8_t {
  none,
  verl,
  openrlhf,
  trl,
  trlx,
  trlx_distributed,
  deepspeed_chat
};

/// `args`, with the conventions that a preset's member `apply` sets.
template <class Args>
Args conventions(trainer name, const Args& args, Args (ls::preset::*apply)(Args) const) {
  using namespace ls::presets;
  constexpr const ls::preset* all[] = {&verl, &openrlhf,         &trl,
                                       &trlx, &trlx_distributed, &deepspeed_chat};
  return name == trainer::none ? args : (all[static_cast<int>(name) - 1]->*apply)(args);
}

/// Runs `body` on statistics of its own, which give this call's `loss` and then join the step's.
template <class Exec, class Stats, class Body>
void tally_loss(const context& call, const operand& loss, shared_stats<Stats>* of_step,
                const Body& body) {
  Stats of_call(call.executor<Exec>(), call.site());
  body(of_call);
  ls::write_loss(call.executor<Exec>(), of_call, {.out = loss.values}, call.site());
  if (of_step != nullptr) of_step->add(call, std::move(of_call));
}

}  // namespace binding
