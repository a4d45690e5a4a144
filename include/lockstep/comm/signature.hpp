// What a rank says about a call before it takes part.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "lockstep/core/digest.hpp"
#include "lockstep/core/error.hpp"
#include "lockstep/tensor/any_view.hpp"

namespace lockstep::detail {

/// An extent that may differ between ranks.
inline constexpr std::int64_t any_extent = -1;

/// In place of a rank: the whole group.
inline constexpr int everyone = -1;

/// A further number on which the ranks must agree, such as the root.
struct setting {
  std::string_view name = {};
  std::int64_t value = 0;
};

/// Whether two calls from different lines count as different. A label takes the line's place.
enum class place_rule : bool { same_line, any_line };

/// A call as its public function describes it.
struct call_terms {
  static constexpr std::size_t most_settings = 3;

  std::string_view label = {};
  place_rule place = place_rule::same_line;
  std::string_view type = {};  ///< The operand's dtype, if there is an operand.
  extent_span shape = {};
  std::string_view reduction = {};
  std::array<setting, most_settings> settings = {};
  std::string_view remark = {};  ///< Any other argument on which the ranks must agree, as text.
  std::int64_t list_length = -1;
  std::int64_t list_digest = 0;  ///< Of the dtypes and shapes in a list of tensors.
  int partner = everyone;        ///< The only other rank in a send or a receive.
};

/// Where a call stands in the order that its ranks must keep.
struct call_position {
  std::int64_t channel;  ///< Names a group, or a pair of ranks in a group, alike on all of them.
  std::int64_t sequence;

  bool operator==(const call_position&) const = default;
};

/// The fixed-size record of one call. Ranks compare `whole_digest`, which covers uncut text, and
/// read the rest only to explain a failure.
struct signature {
  call_position position;
  std::int64_t whole_digest;
  std::int64_t call_digest;   ///< The operation and its arguments, but for a list.
  std::int64_t place_digest;  ///< The label, else the file and line if they count.
  std::int64_t scope_digest;
  std::int64_t list_length;
  std::int64_t extents[max_rank];
  std::int64_t setting_values[call_terms::most_settings];
  std::int32_t rank;
  std::int32_t line;
  short_text<24> operation;
  short_text<8> type;
  short_text<16> reduction;
  short_text<16> setting_names[call_terms::most_settings];
  short_text<64> remark;
  short_text<64> file;
  short_text<64> label;
  short_text<96> scope;
  short_text<32> group;  ///< Empty for the whole job. `fill` leaves it alone.

  void fill(call_position where, const context& call, const call_terms& terms,
            std::string_view scope_text) noexcept {
    const std::string_view name = call.operation;
    const std::string_view file_name = call.site.file_name();
    position = where;
    rank = static_cast<std::int32_t>(terms.shape.size());
    line = call.site.line;
    list_length = terms.list_length;
    operation.assign(name);
    type.assign(terms.type);
    reduction.assign(terms.reduction);
    remark.assign(terms.remark);
    file.assign(file_name);
    label.assign(terms.label);
    scope.assign(scope_text);

    digest of_call;
    if (terms.partner == everyone) of_call.add(name);  // A send meets a receive.
    of_call.add(terms.type).add(terms.reduction).add(terms.remark).add(rank);
    for (std::size_t i = 0; i < terms.shape.size(); ++i) of_call.add(extents[i] = terms.shape[i]);
    for (std::size_t i = 0; i < call_terms::most_settings; ++i) {
      setting_names[i].assign(terms.settings[i].name);
      of_call.add(setting_values[i] = terms.settings[i].value);
    }
    digest of_place;
    of_place.add(terms.label);
    if (terms.label.empty() && terms.place == place_rule::same_line)
      of_place.add(file_name).add(line);
    call_digest = of_call.value();
    place_digest = of_place.value();
    scope_digest = digest().add(scope_text).value();
    whole_digest = digest().add(digest_without_list()).add(terms.list_digest).value();
  }

  [[nodiscard]] std::int64_t digest_without_list() const noexcept {
    return digest()
        .add(position.sequence)
        .add(call_digest)
        .add(place_digest)
        .add(scope_digest)
        .value();
  }

  /// Such as: all_reduce(f32 [8, 512], sum) at train.cpp:42, in rollout 3
  [[nodiscard]] LOCKSTEP_COLD std::string describe() const {
    std::string arguments;
    const auto add = [&](std::string_view argument) {
      if (!argument.empty()) arguments += text(arguments.empty() ? "" : ", ", argument);
    };
    if (!type.view().empty()) {
      add(describe_operand(type.view(), {extents, to_size(std::clamp(rank, 0, max_rank))}));
    }
    add(reduction.view());
    if (list_length >= 0) add(text("tensors=", list_length));
    for (std::size_t i = 0; i < call_terms::most_settings; ++i) {
      if (!setting_names[i].view().empty())
        add(text(setting_names[i].view(), "=", setting_values[i]));
    }
    add(remark.view());
    if (!label.view().empty()) add(text("label=\"", label.view(), "\""));
    return text(operation.view(), arguments.empty() ? "" : "(" + arguments + ")", " at ",
                file.view(), ":", line, scope.view().empty() ? "" : ", in ", scope.view(),
                group.view().empty() ? "" : ", among ", group.view());
  }

  /// The same, after its number.
  [[nodiscard]] LOCKSTEP_COLD std::string numbered() const {
    return text("#", position.sequence, " ", describe());
  }

  /// Such as: f32 [*, 512]
  LOCKSTEP_COLD static std::string describe_operand(std::string_view type_name, extent_span shape) {
    std::string lengths;
    for (const std::int64_t extent : shape) {
      lengths += text(lengths.empty() ? "" : ", ", extent == any_extent ? "*" : text(extent));
    }
    return text(type_name, " [", lengths, "]");
  }
};

}  // namespace lockstep::detail
