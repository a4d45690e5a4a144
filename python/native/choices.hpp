// The strings by which Python names the values of lockstep's enums.
#pragma once

#include <array>
#include <lockstep/reduce/agreement.hpp>
#include <lockstep/reduce/collectives.hpp>
#include <lockstep/rl/presets.hpp>
#include <lockstep/tensor/padding_value.hpp>
#include <string_view>

#include "objects.hpp"

namespace binding {

struct choice {
  std::string_view name;
  int value;
};

#define CHOICE(name) (choice{#name, static_cast<int>(decltype(type)::name)})

constexpr auto choices_of(ls::op type) {
  return std::array{CHOICE(sum), CHOICE(mean), CHOICE(min), CHOICE(max)};
}
constexpr auto choices_of(ls::aggregation type) {
  return std::array{CHOICE(token_mean), CHOICE(seq_mean_token_mean), CHOICE(seq_mean_token_sum)};
}
constexpr auto choices_of(ls::context_layout type) {
  return std::array{CHOICE(blocks), CHOICE(zigzag)};
}
constexpr auto choices_of(ls::ratio_level type) {
  return std::array{CHOICE(token), CHOICE(sequence), CHOICE(sequence_token)};
}
constexpr auto choices_of(ls::policy_objective type) {
  return std::array{CHOICE(clipped), CHOICE(cispo), CHOICE(sapo), CHOICE(reinforce)};
}
constexpr auto choices_of(ls::dpo_objective type) {
  return std::array{CHOICE(sigmoid), CHOICE(robust), CHOICE(hinge), CHOICE(ipo)};
}
constexpr auto choices_of(ls::kl_estimator type) {
  return std::array{CHOICE(k1),
                    CHOICE(abs),
                    CHOICE(k2),
                    CHOICE(k3),
                    CHOICE(k1_with_k2_gradient),
                    CHOICE(k3_with_k2_gradient)};
}
constexpr auto choices_of(ls::score_placement type) {
  return std::array{CHOICE(last_token), CHOICE(after_last_token)};
}
constexpr auto choices_of(ls::hole_rule type) { return std::array{CHOICE(skip), CHOICE(zero)}; }
constexpr auto choices_of(ls::group_baseline type) {
  return std::array{CHOICE(mean), CHOICE(leave_one_out)};
}
constexpr auto choices_of(ls::group_scale type) {
  return std::array{CHOICE(group), CHOICE(batch), CHOICE(none)};
}
constexpr auto choices_of(ls::weight_level type) {
  return std::array{CHOICE(token), CHOICE(sequence_sum), CHOICE(sequence_mean)};
}
constexpr auto choices_of(ls::outside_rule type) {
  return std::array{CHOICE(truncate), CHOICE(zero)};
}
constexpr auto choices_of(ls::steps_of type) {
  return std::array{CHOICE(longest), CHOICE(shortest)};
}
constexpr auto choices_of(ls::side type) { return std::array{CHOICE(right), CHOICE(left)}; }

#undef CHOICE

}  // namespace binding
