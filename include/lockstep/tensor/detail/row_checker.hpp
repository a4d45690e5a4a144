// Checks that the per-token operands of one call agree, before anything is written.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>

#include "lockstep/tensor/detail/operand_checks.hpp"
#include "lockstep/tensor/detail/rows.hpp"
#include "lockstep/tensor/operands.hpp"

namespace lockstep::detail {

[[noreturn]] LOCKSTEP_COLD void refuse_offset(const call_info& call, std::string_view owner,
                                              std::int64_t at, const offset_check& found) {
  constexpr const char* rules[] = {"", "must be", "must be at least", "the number of tokens is"};
  call.refuse_shape(text("cu_seqlens[", at, "] of ", owner), text(found.value),
                    rules[static_cast<int>(found.broken)], text(found.expected),
                    "give running totals of the rows' lengths, from 0");
}

/// Checks cu_seqlens that are in host memory, and sets `rows.longest`.
LOCKSTEP_LAZY
void require_valid_offsets(const call_info& call, row_layout& rows) {
  rows.longest = 0;
  for (std::int64_t at = 0; at <= rows.count; ++at) {
    const offset_check found = rows.check_offset(at);
    if (found.broken != offset_rule::none) refuse_offset(call, rows.owner, at, found);
    if (at > 0) rows.longest = std::max(rows.longest, rows[at - 1].length);
  }
}

/// Checks each operand of a call, and returns the `token_array` by which kernels address it.
///
/// The first operand taken sets the rows; if it is per row, each row is one token long. An output
/// may be the very same elements as an input; any other overlap with an output is refused. Operands
/// must outlive this.
class row_checker {
 public:
  explicit row_checker(const call_info& call, memory_probe probe = {}) noexcept
      : call_(call), probe_(probe) {}

  template <class Field>
  token_array take(const char* name, const Field& argument) {
    if (!argument.present && !Field::may_be_absent) call_.refuse(name, "missing", "it is required");
    return take(name, argument, Field::demanded);
  }

  /// For an operand that is not per token, and may share nothing with one that is written.
  void require_disjoint(const char* name, const any_view& values, use usage) const {
    for (std::size_t i = 0; i < count_; ++i) {
      if (usage == use::read && !taken_[i].written) continue;
      if (!overlap(values, *taken_[i].values)) continue;
      if (usage == use::write) refuse_overlap(call_, name, taken_[i].name);
      refuse_overlap(call_, taken_[i].name, name);
    }
  }

  [[nodiscard]] const row_layout& rows() const noexcept { return rows_; }

 private:
  struct taken_operand {
    const char* name;
    const any_view* values;
    bool written;
    bool per_token;
  };

  __attribute__((noinline)) token_array take(const char* name, const operand& argument,
                                             demands demanded) {
    if (!argument.present) return {};
    const any_view& values = argument.values;
    require_usable(call_, name, values, demanded);
    probe_(call_, name, values);
    const bool is_packed = argument.cu_seqlens.has_value();
    const per shape = demanded.shape;
    const int outer_rank = is_packed ? 1 : 2;
    const bool is_list = shape == per::token_choice || shape == per::row_choice;
    const bool has_inner = shape == per::token_vocab || shape == per::token_feature ||
                           shape == per::row_vocab || is_list ||
                           (shape == per::token_or_feature && values.rank() > outer_rank);
    const bool takes_either =
        shape == per::token_or_row || (shape == per::like_first && first_ == nullptr);
    const bool by_row = shape == per::row || shape == per::row_vocab || shape == per::row_choice ||
                        (takes_either ? !is_packed && values.rank() == 1
                                      : shape == per::like_first && first_is_per_row_);
    const int rank = (by_row ? 1 : outer_rank) + (has_inner ? 1 : 0);
    if (values.rank() != rank || (by_row && is_packed)) refuse_rank(name, argument, shape, by_row);

    if (first_ == nullptr) {
      set_rows_from(name, argument, by_row);
    } else if (by_row) {
      if (values.extents()[0] != rows_.count) refuse_rows(name, argument, "give one value a row");
    } else {
      require_same_rows(name, argument, demanded);
    }
    record({name, &values, demanded.usage == use::write, !by_row || first_is_per_row_});
    if (is_packed) require_disjoint("cu_seqlens", *argument.cu_seqlens, use::read);
    if (first_->cu_seqlens) require_disjoint("cu_seqlens", *first_->cu_seqlens, use::read);

    // An axis of one element may have any stride, which could overflow when counted in bytes.
    const auto step = [&](std::size_t axis) {
      const bool moves = values.size() > 0 && values.extents()[axis] > 1;
      return moves ? values.strides()[axis] * size_of(values.type()) : 0;
    };
    const std::int64_t inner = has_inner ? values.extents().back() : 1;
    return {.data = bytes_of(values),
            .row_step = is_packed ? 0 : step(0),
            .token_step = by_row ? 0 : step(is_packed ? 0 : 1),
            .inner_stride = inner > 1 ? values.strides().back() : 1,
            .inner = inner,
            .type = values.type(),
            .present = true};
  }

  void set_rows_from(const char* name, const operand& argument, bool by_row) {
    first_ = &argument;
    first_name_ = name;
    first_is_per_row_ = by_row;
    const extent_span extents = argument.values.extents();
    const std::int64_t length = by_row || argument.cu_seqlens ? 1 : extents[1];
    rows_ = argument.cu_seqlens ? packed_layout(name, argument)
                                : row_layout{extents[0], length, extents[0] * length};
  }

  void require_same_rows(const char* name, const operand& argument, demands demanded) const {
    if (argument.cu_seqlens.has_value() != first_->cu_seqlens.has_value()) {
      refuse_rows(name, argument, "give all of them padded, or all packed");
    }
    const extent_span extents = argument.values.extents();
    if (!argument.cu_seqlens) {
      if (extents[0] == rows_.count && extents[1] == rows_.longest) return;
      refuse_padded_rows(name, argument, demanded);
    }
    if (extents[0] != rows_.tokens) refuse_rows(name, argument, "slice both to the same tokens");
    if (same_elements(*argument.cu_seqlens, *first_->cu_seqlens)) return;
    if (argument.values.space() == memory_space::device) {
      refuse_rows(name, argument, "on a device, give both the very same cu_seqlens");
    }
    const row_layout theirs = packed_layout(name, argument);
    bool equal = theirs.count == rows_.count;
    for (std::int64_t row = 0; equal && row < rows_.count; ++row) {
      equal = theirs.offset(row) == rows_.offset(row);
    }
    if (!equal) refuse_rows(name, argument, "their cu_seqlens differ, so give both the same");
  }

  [[nodiscard]] row_layout packed_layout(const char* name, const operand& argument) const {
    const any_view& offsets = *argument.cu_seqlens;
    require_usable(call_, "cu_seqlens", offsets,
                   {argument.values.space(), holds::indices, per::anything, use::read});
    probe_(call_, "cu_seqlens", offsets);
    if (offsets.rank() != 1 || offsets.size() == 0) {
      call_.refuse_shape(text("cu_seqlens of ", name), offsets.shape_text(), "must be",
                         "(rows + 1)", "list where each row starts, then where the last ends");
    }
    row_layout rows{
        .count = offsets.size() - 1,
        .tokens = argument.values.extents()[0],
        .offsets = bytes_of(offsets),
        .offset_step = offsets.size() > 1 ? offsets.strides()[0] * size_of(offsets.type()) : 0,
        .offset_type = offsets.type(),
        .owner = name};
    if (offsets.space() == memory_space::device) {
      // A kernel checks offsets that are on a device, but with no rows no kernel runs.
      if (rows.count == 0 && rows.tokens > 0) {
        call_.refuse_shape(text("cu_seqlens of ", name), "0 rows", "there are",
                           text(rows.tokens, " tokens"), "list where each row starts and ends");
      }
      rows.longest = rows.tokens;
      return rows;
    }
    require_valid_offsets(call_, rows);
    return rows;
  }

  /// Refuses an operand that overlaps an earlier one, if either is written.
  void record(const taken_operand& next) {
    for (std::size_t i = 0; i < count_; ++i) {
      const taken_operand& earlier = taken_[i];
      if (!next.written && !earlier.written) continue;
      const bool in_place = next.written != earlier.written && next.per_token &&
                            earlier.per_token && same_elements(*next.values, *earlier.values);
      if (in_place || !overlap(*next.values, *earlier.values)) continue;
      if (next.written) refuse_overlap(call_, next.name, earlier.name);
      refuse_overlap(call_, earlier.name, next.name);
    }
    taken_.at(count_++) = next;
  }

  static std::string describe(const operand& argument) {
    if (!argument.cu_seqlens) return argument.values.shape_text();
    return text(argument.values.shape_text(), " packed in ", argument.cu_seqlens->size() - 1,
                " rows");
  }

  [[noreturn]] LOCKSTEP_COLD void refuse_rows(const char* name, const operand& argument,
                                              std::string_view remedy) const {
    call_.refuse_shape(name, describe(argument), text(first_name_, " is"), describe(*first_),
                       remedy);
  }

  /// An axis of one element is meant to be broadcast, and slicing to it would lose tokens.
  [[noreturn]] LOCKSTEP_COLD void refuse_padded_rows(const char* name, const operand& argument,
                                                     demands demanded) const {
    const std::int64_t count = argument.values.extents()[0];
    const std::int64_t length = argument.values.extents()[1];
    if (demanded.shape == per::token_or_row && count == rows_.count && length == 1)
      refuse_rows(name, argument, "for one value a row, drop its last axis");
    const bool expands =
        (count == rows_.count || count == 1) && (length == rows_.longest || length == 1);
    const bool first_expands = (rows_.count == count || rows_.count == 1) &&
                               (rows_.longest == length || rows_.longest == 1);
    if (!expands && !first_expands) refuse_rows(name, argument, "slice both to the same tokens");
    if (demanded.usage == use::write)
      refuse_rows(name, argument, "it is written, so give it the same shape");
    refuse_rows(name, argument,
                text("nothing is broadcast, so expand ", expands ? name : first_name_));
  }

  [[noreturn]] LOCKSTEP_COLD void refuse_rank(const char* name, const operand& argument, per shape,
                                              bool by_row) const {
    const char* const inner = shape == per::token_vocab || shape == per::row_vocab     ? ", vocab)"
                              : shape == per::token_choice || shape == per::row_choice ? ", choice)"
                              : shape == per::token_or_feature ? "[, feature])"
                              : shape == per::token_feature    ? ", feature)"
                                                               : ")";
    const char* const outer = by_row ? "(batch" : argument.cu_seqlens ? "(token" : "(batch, seq";
    const bool is_column =
        shape == per::row && argument.values.rank() == 2 && argument.values.extents()[1] == 1;
    call_.refuse_shape(name, describe(argument), "needs axes", text(outer, inner),
                       is_column ? "drop its last axis" : "reshape it");
  }

  static constexpr std::size_t max_operands = 16;  ///< `logits_loss` can take this many.

  call_info call_;
  memory_probe probe_;
  row_layout rows_;
  const operand* first_ = nullptr;
  const char* first_name_ = "";
  std::array<taken_operand, max_operands> taken_ = {};
  std::size_t count_ = 0;
  bool first_is_per_row_ = false;
};

}  // namespace lockstep::detail
