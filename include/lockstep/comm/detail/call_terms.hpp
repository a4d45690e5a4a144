// The arguments of a collective on which all ranks must agree.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "lockstep/tensor/any_view.hpp"

namespace lockstep::detail {

/// An extent that may differ between ranks.
inline constexpr std::int64_t any_extent = -1;

/// In place of a rank: the whole group.
inline constexpr int everyone = -1;

/// Empty but not null. With null, g++ clears `call_terms` by `rep stos`, which is slow to start.
inline constexpr std::string_view no_text = "";  // NOLINT(*-redundant-string-init)

/// A further number on which the ranks must agree, such as the root.
struct setting {
  std::string_view name = no_text;
  std::int64_t value = 0;
};

/// Whether two calls from different lines count as different. A label takes the line's place.
enum class place_rule : bool { same_line, any_line };

/// Which of a rank's unnamed plans of one layout a call uses. See checks/plan_registry.hpp.
struct plan_order {
  std::uint32_t number;   ///< From 1. It is 0 for a list, or for a plan with a name.
  std::uint32_t history;  ///< Numbers can be compared only if this is equal.
};

/// A call as its public function describes it. The group turns it into a `signature`.
struct call_terms {
  static constexpr std::size_t most_settings = 2;

  std::string_view label = no_text;
  place_rule place = place_rule::same_line;
  std::string_view type = no_text;  ///< The operand's dtype, if there is an operand.
  extent_span shape = {};
  std::string_view reduction = no_text;
  std::array<setting, most_settings> settings = {};
  /// Any other argument on which the ranks must agree, as text. With a list, the plan's name.
  std::string_view remark = no_text;
  std::int64_t list_length = -1;
  std::int64_t list_digest = 0;  ///< Of the dtypes and shapes in a list of tensors.
  plan_order plan = {0, 0};      // With `{}`, g++ uses `rep stos` too.
  int partner = everyone;        ///< The only other rank in a send or a receive.
};

/// Such as: f32 [*, 512]
LOCKSTEP_LAZY_COLD std::string describe_operand(std::string_view type_name, extent_span shape) {
  std::string lengths;
  for (const std::int64_t extent : shape) {
    lengths += text(lengths.empty() ? "" : ", ", extent == any_extent ? "*" : text(extent));
  }
  return text(type_name, " [", lengths, "]");
}

}  // namespace lockstep::detail
