// The fixed-size description of a call, which the ranks compare before they move any data.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstring>
#include <span>
#include <string>
#include <string_view>

#include "lockstep/comm/detail/call_terms.hpp"
#include "lockstep/core/detail/digest.hpp"
#include "lockstep/core/detail/kernel_type.hpp"
#include "lockstep/core/error.hpp"

namespace lockstep::detail {

/// A call's number on its channel. A channel is a sequence of calls that its ranks make in order.
struct call_position {
  std::int64_t channel;  ///< The id of a group, or of a pair of ranks in one. All have the same.
  std::int64_t sequence;

  bool operator==(const call_position&) const = default;
};

/// The 1 to 7 characters at `from` as a word, with no loop and no read past them.
LOCKSTEP_INLINE std::uint64_t partial_word(const char* from, std::size_t count) noexcept {
  static_assert(std::endian::native == std::endian::little);
  const auto ends = [&]<class Half>(Half first, Half last) LOCKSTEP_INLINE_LAMBDA {
    std::memcpy(&first, from, sizeof first);
    std::memcpy(&last, from + count - sizeof last, sizeof last);
    return first | std::uint64_t{last} << 8 * (count - sizeof last);
  };
  if (count >= 4) return ends(std::uint32_t{}, std::uint32_t{});
  return count >= 2 ? ends(std::uint16_t{}, std::uint16_t{}) : static_cast<unsigned char>(*from);
}

/// Copies as much of `source` as fits, and returns a digest of it all. Every call does this to
/// several short texts, for which `memcpy` and a second pass would cost as much as the transfer.
template <std::size_t Capacity>
LOCKSTEP_INLINE std::int64_t copy_and_digest(short_text<Capacity>& copy,
                                             std::string_view source) noexcept {
  static_assert(Capacity % 8 == 0);
  if (source.empty()) return std::memset(copy.characters, 0, 8), 0;
  digest whole;
  for (std::size_t at = 0; at <= source.size(); at += 8) {
    std::uint64_t word = 0;
    if (at + 8 <= source.size()) {
      std::memcpy(&word, source.data() + at, 8);
    } else if (at < source.size()) {
      word = partial_word(source.data() + at, source.size() - at);
    }
    if (at < Capacity) std::memcpy(copy.characters + at, &word, 8);
    whole.add(static_cast<std::int64_t>(word));
  }
  return whole.value() ^ std::ssize(source);
}

/// Combines digests with independent multiplications, where `digest` would chain them. The factors
/// are odd, so inputs that differ in one part never collide.
template <class... Parts>
LOCKSTEP_INLINE std::int64_t combine_digests(Parts... parts) noexcept {
  std::uint64_t factor = 1;
  std::uint64_t sum = 0;
  ((sum += static_cast<std::uint64_t>(parts) * (factor *= 0xd6e8feb86659fd93U)), ...);
  return static_cast<std::int64_t>(sum);
}

/// The scopes in which a call was issued.
struct call_scope {
  short_text<96> shown;   ///< The parent groups' too.
  std::int64_t compared;  ///< A digest of those on which the ranks must agree.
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
  plan_order plan;  ///< No digest covers it, since right programs may differ in it.
  std::int64_t is_on_device;
  std::int64_t extents[max_rank];
  std::int64_t setting_values[call_terms::most_settings];
  std::int32_t rank;  ///< Of the operand: how many `extents` it has.
  std::int32_t line;
  short_text<32> operation;
  short_text<8> type;  ///< A dtype whose name is too long is "#" and a letter for its number.
  short_text<16> reduction;
  short_text<16> setting_names[call_terms::most_settings];
  short_text<64> remark;
  short_text<64> file;
  short_text<64> label;
  short_text<96> scope;
  short_text<40> group;  ///< Empty for the whole job. `fill` leaves it alone.

  LOCKSTEP_LAZY
  void fill(call_position where, const call_info& call, const call_terms& terms,
            const call_scope& scopes) noexcept {
    position = where;
    rank = static_cast<std::int32_t>(terms.shape.size());
    line = call.site.line;
    list_length = terms.list_length;
    plan = terms.plan;
    is_on_device = 0;

    const std::int64_t of_name = copy_and_digest(operation, call.operation);
    digest of_numbers;
    for (std::size_t i = 0; i < terms.shape.size(); ++i)
      of_numbers.add(extents[i] = terms.shape[i]);
    for (std::size_t i = 0; i < call_terms::most_settings; ++i) {
      const auto& [name, value] = terms.settings[i];
      const std::int64_t of_setting = copy_and_digest(setting_names[i], name);
      if (!name.empty()) of_numbers.add(of_setting).add(setting_values[i] = value);
    }
    call_digest = combine_digests(
        terms.partner == everyone ? of_name : 0,  // A send meets a receive.
        copy_and_digest(type, terms.type), copy_and_digest(reduction, terms.reduction),
        copy_and_digest(remark, terms.remark), rank, of_numbers.value());
    if (terms.type.size() >= sizeof type) abbreviate_type(terms.type);

    const char* const path = call.site.file == nullptr ? "" : call.site.file;
    const char* const slash = std::strrchr(path, '/');
    const std::int64_t of_file = copy_and_digest(file, slash == nullptr ? path : slash + 1);
    place_digest = copy_and_digest(label, terms.label);
    if (terms.label.empty() && terms.place == place_rule::same_line)
      place_digest = combine_digests(of_file, line);
    scope = scopes.shown;
    scope_digest = scopes.compared;
    whole_digest = digest_without_list() ^ terms.list_digest;
  }

  LOCKSTEP_LAZY_COLD void abbreviate_type(std::string_view name) noexcept {
    for (std::size_t i = 0; i < std::size(dtype_names); ++i) {
      if (dtype_names[i] == name) type = {{'#', static_cast<char>('A' + i)}};
    }
  }

  [[nodiscard]] std::string_view type_name() const noexcept {
    const auto at = static_cast<std::size_t>(type.characters[1] - 'A');
    return type.characters[0] == '#' && at < std::size(dtype_names) ? dtype_names[at] : type.view();
  }

  /// Device operands use another data plane than host operands, so the two must never match.
  void mark_on_device() noexcept {
    is_on_device = 1;
    call_digest = digest().add(call_digest).value();
    whole_digest = digest().add(whole_digest).value();
  }

  [[nodiscard]] std::int64_t digest_without_list() const noexcept {
    return combine_digests(position.sequence, scope_digest, digest().add(place_digest).value(),
                           digest().add(call_digest).value());
  }

  /// Such as: all_reduce(f32 [8, 512], sum) at train.cpp:42, in rollout 3
  LOCKSTEP_LAZY_COLD [[nodiscard]] std::string describe() const {
    std::string arguments;
    const auto add = [&](std::string_view argument) __attribute__((noinline)) {
      if (!argument.empty()) arguments += text(arguments.empty() ? "" : ", ", argument);
    };
    if (!type.view().empty()) {
      add(describe_operand(type_name(), {extents, to_size(std::clamp(rank, 0, max_rank))}));
    }
    add(reduction.view());
    if (list_length >= 0) add(text("tensors=", list_length));
    for (std::size_t i = 0; i < call_terms::most_settings; ++i) {
      if (!setting_names[i].view().empty())
        add(text(setting_names[i].view(), "=", setting_values[i]));
    }
    const bool has_plan_name = list_length >= 0 && !remark.view().empty();
    add(has_plan_name ? text("plan=\"", remark.shown(), "\"") : remark.shown());
    if (!label.view().empty()) add(text("label=\"", label.shown(), "\""));
    return text(operation.view(), arguments.empty() ? "" : "(" + arguments + ")", " at ",
                file.shown(), ":", line, scope.view().empty() ? "" : ", in ", scope.shown(),
                group.view().empty() ? "" : ", among ", group.shown(),
                is_on_device != 0 ? ", on a device" : "");
  }

  /// The same, after its number.
  LOCKSTEP_LAZY_COLD [[nodiscard]] std::string numbered() const {
    return text("#", position.sequence, " ", describe());
  }
};

}  // namespace lockstep::detail
