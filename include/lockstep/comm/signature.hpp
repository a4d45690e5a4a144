// What a rank says about a collective before it takes part.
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

/// A further number on which the ranks must agree, such as the root.
struct setting {
  std::string_view name = {};
  std::int64_t value = 0;
};

/// Whether two calls from different lines count as different. A label takes the line's place.
enum class place_rule : bool { same_line, any_line };

/// A collective as its public function describes it.
struct call_terms {
  static constexpr std::size_t most_settings = 4;

  std::string_view label = {};
  place_rule place = place_rule::same_line;
  std::string_view type = {};  ///< The operand's dtype, if there is an operand.
  extent_span shape = {};
  std::string_view reduction = {};
  std::array<setting, most_settings> settings = {};
};

/// The fixed-size record of one call. Ranks compare digests, which cover uncut text, and read each
/// other's records only to explain a failure.
struct signature {
  std::int64_t sequence;
  std::int64_t call_digest;   ///< Everything but the place and the scope.
  std::int64_t place_digest;  ///< The label, else the file and line if they count.
  std::int64_t scope_digest;
  std::int64_t extents[max_rank];
  std::int64_t setting_values[call_terms::most_settings];
  std::int32_t rank;
  std::int32_t line;
  short_text<32> operation;
  short_text<8> type;
  short_text<16> reduction;
  short_text<16> setting_names[call_terms::most_settings];
  short_text<80> file;
  short_text<80> label;
  short_text<128> scope;

  void fill(std::int64_t number, const context& call, const call_terms& terms,
            std::string_view scope_text) noexcept {
    sequence = number;
    rank = static_cast<std::int32_t>(terms.shape.size());
    line = call.site.line;
    std::copy(terms.shape.begin(), terms.shape.end(), extents);
    operation.assign(call.operation);
    type.assign(terms.type);
    reduction.assign(terms.reduction);
    const std::string_view file_name = call.site.file_name();
    file.assign(file_name);
    label.assign(terms.label);
    scope.assign(scope_text);

    digest of_call;
    of_call.add(sequence).add(call.operation).add(terms.type).add(terms.reduction).add(rank);
    for (const std::int64_t extent : terms.shape) of_call.add(extent);
    for (std::size_t i = 0; i < call_terms::most_settings; ++i) {
      setting_names[i].assign(terms.settings[i].name);
      setting_values[i] = terms.settings[i].value;
      of_call.add(setting_values[i]);
    }
    digest of_place;
    of_place.add(terms.label);
    if (terms.label.empty() && terms.place == place_rule::same_line)
      of_place.add(file_name).add(line);
    call_digest = of_call.value();
    place_digest = of_place.value();
    scope_digest = digest().add(scope_text).value();
  }

  [[nodiscard]] std::int64_t whole_digest() const noexcept {
    return digest().add(call_digest).add(place_digest).add(scope_digest).value();
  }

  /// Such as: all_reduce(f32 [8, 512], sum) at train.cpp:42, in rollout 3
  [[nodiscard]] LOCKSTEP_COLD std::string describe() const {
    std::string arguments;
    const auto add = [&](std::string_view argument) {
      if (!argument.empty()) arguments += text(arguments.empty() ? "" : ", ", argument);
    };
    if (!type.view().empty()) {
      std::string shape;
      for (int i = 0; i < rank; ++i) {
        shape += text(i == 0 ? "" : ", ", extents[i] == any_extent ? "*" : text(extents[i]));
      }
      add(text(type.view(), " [", shape, "]"));
    }
    add(reduction.view());
    for (std::size_t i = 0; i < call_terms::most_settings; ++i) {
      if (!setting_names[i].view().empty())
        add(text(setting_names[i].view(), "=", setting_values[i]));
    }
    if (!label.view().empty()) add(text("label=\"", label.view(), "\""));
    return text(operation.view(), arguments.empty() ? "" : "(" + arguments + ")", " at ",
                file.view(), ":", line, scope.view().empty() ? "" : ", in ", scope.view());
  }
};

}  // namespace lockstep::detail
