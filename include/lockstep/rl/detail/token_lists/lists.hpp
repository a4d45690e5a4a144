// A list of tokens for each position, such as a kept set. Each is read once, and checked, into the
// columns that it names among a call's logits.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>

#include "lockstep/embed/detail/indices/check.hpp"
#include "lockstep/exec/detail/skeletons/atomics.hpp"
#include "lockstep/exec/detail/skeletons/team.hpp"

namespace lockstep::detail {

/// What is known of one position's list.
struct list_record {
  /// The token that the softmax's kernels score. It is -1 if the position is masked or refused.
  std::int64_t target = -1;
  std::int64_t outside = -1;  ///< The first entry beyond the vocabulary, if there is one.
  std::int64_t missing = -1;  ///< The position's token, if its kept set lacks it.
  double grad = 0;            ///< The sum of the entries' incoming gradients.
  float rounded_grad = 0;
  std::uint32_t digest = 0;  ///< For the ranks of a shard's group to compare.
};

/// Is shown the columns of one list as they are read. This one makes no use of them.
struct no_column_observer {
  static LOCKSTEP_FORMULA void see(std::int64_t /*column*/) noexcept {}
  static LOCKSTEP_FORMULA bool may_repeat() noexcept { return true; }
};

/// The lists of a call. Entry k of the `number`-th position is entry `number * width() + k`.
struct token_lists {
  /// The logits are those of the tokens [first, first + count), of `vocabulary` in all.
  static token_lists in(const call_info& call, workspace_scope& scope, const char* name,
                        const row_layout& rows, const token_array& given, std::int64_t first,
                        std::int64_t count, std::int64_t vocabulary) {
    if (given.inner > 1 << 28 || count > INT32_MAX) {
      call.refuse(name, text("a list of ", given.inner, " among ", count, " logits"),
                  "give at most 2^28 entries, and 2^31 - 1 logits");
    }
    return {rows,
            given,
            first,
            count,
            vocabulary,
            scope.take<list_record>(rows.tokens),
            scope.take<std::int32_t>(checked_multiply(call, rows.tokens, given.inner)),
            static_cast<int>(std::bit_width(to_size(4 * given.inner | 1)))};
  }

  row_layout rows;
  token_array given;
  std::int64_t first;
  std::int64_t count;
  std::int64_t vocabulary;
  list_record* records;
  /// Each entry's column. It is -1 for padding, a repeat, another shard's token or a position that
  /// is not live.
  std::int32_t* columns;
  int table_bits;  ///< Of the hash table that finds repeats.

  [[nodiscard]] LOCKSTEP_FORMULA std::int64_t width() const noexcept { return given.inner; }
  [[nodiscard]] LOCKSTEP_FORMULA std::int64_t entries() const noexcept {
    return rows.tokens * width();
  }
  [[nodiscard]] team_needs needs(bool drops_repeats = false) const noexcept {
    return {20 + 4 * static_cast<double>(width()),
            drops_repeats ? std::int64_t{4} << table_bits : 0};
  }

  template <class Field>
  [[nodiscard]] token_array each(Field list_record::* field) const noexcept {
    return token_array::over(records == nullptr ? nullptr : &(records->*field), sizeof(list_record),
                             rows);
  }
  [[nodiscard]] live_indices targets() const noexcept {
    return {rows, each(&list_record::target), {}, {true, -1}};
  }

  [[nodiscard]] LOCKSTEP_FORMULA std::int64_t token_at(const token_address& position,
                                                       std::int64_t entry) const noexcept {
    return read_id(given.at(position) + entry * given.inner_stride * size_of(given.type),
                   given.type);
  }

  /// Writes a position's columns, and its record's `outside` and `digest`. Returns the first entry
  /// that holds `wanted`, or any token if that is negative. It is -1 if none does, or if the list
  /// is refused.
  template <class Team, class Observer = no_column_observer>
  LOCKSTEP_FORMULA std::int64_t read(const Team& team, std::int64_t number, std::int64_t wanted,
                                     list_record& record, Observer&& observer = {}) const noexcept {
    const token_address position = rows.address_of(number);
    std::int32_t* const own = columns + number * width();
    const std::byte* const entries = given.at(position);
    const std::int64_t step = given.inner_stride * size_of(given.type);
    const auto columns_held = static_cast<std::uint64_t>(count);
    // These two count back from the end, so that the greatest is the first, and 0 is none.
    std::uint32_t found = 0;
    std::uint32_t outside = 0;
    std::uint32_t digest = 0;
    const auto scan = [&](const auto& id_at) {
      share_out(team, width(), [&](std::int64_t at) {
        const std::int64_t token = id_at(entries + at * step);
        const auto back = static_cast<std::uint32_t>(width() - at);
        found = greater(found, (wanted < 0 ? token >= 0 : token == wanted) ? back : 0);
        digest += static_cast<std::uint32_t>(token) * (2 * back + 1);
        const auto column = static_cast<std::uint64_t>(token) - static_cast<std::uint64_t>(first);
        if (column < columns_held) {
          own[at] = static_cast<std::int32_t>(column);
          observer.see(static_cast<std::int64_t>(column));
        } else {
          own[at] = -1;
          outside = greater(outside, token >= vocabulary ? back : 0);
        }
      });
    };
    // On the CPU, PyTorch's type for indices has a loop of its own.
    if (compiling_for_host && given.type == dtype::i64) {
      scan([](const std::byte* entry) { return read_id(entry, dtype::i64); });
    } else {
      scan([type = given.type](const std::byte* entry) { return read_id(entry, type); });
    }
    found = team.greatest(found);
    outside = team.greatest(outside);
    const auto sum = static_cast<std::uint64_t>(team.sum(static_cast<double>(digest)));
    record.digest =
        static_cast<std::uint32_t>(sum + static_cast<std::uint64_t>(wanted) * 0x9e3779b1U);
    if (outside > 0) record.outside = token_at(position, width() - outside);
    return found == 0 || outside > 0 ? -1 : width() - found;
  }

  /// Leaves only the first entry of each column. The others' `weights`, if any, are added to its.
  template <class Team>
  LOCKSTEP_FORMULA void drop_repeats(const Team& team, std::int64_t number, std::byte* scratch,
                                     float* weights = nullptr) const noexcept {
    std::int32_t* const own = columns + number * width();
    // A list that rises until its padding, as a sampler's does, needs no table.
    std::uint32_t falls = 0;
    share_out(team, width() - 1, [&](std::int64_t at) {
      const bool rises =
          static_cast<std::uint32_t>(own[at]) < static_cast<std::uint32_t>(own[at + 1]);
      falls |= rises || own[at + 1] < 0 ? 0U : 1U;
    });
    if (team.greatest(falls) == 0) return;

    auto* const table = reinterpret_cast<std::int32_t*>(scratch);  // Each column's first entry.
    const std::uint32_t last = (1U << table_bits) - 1;
    const auto slot_for = [&](std::int64_t at) {
      return static_cast<std::uint32_t>(own[at]) * 0x9e3779b1U >> (32 - table_bits);
    };
    share_out(team, std::int64_t{last} + 1, [&](std::int64_t slot) { table[slot] = -1; });
    std::uint32_t repeats = 0;
    share_out(team, width(), [&](std::int64_t at) {
      for (std::uint32_t slot = slot_for(at); own[at] >= 0; slot = (slot + 1) & last) {
        const std::int32_t held = compare_and_swap(table[slot], -1, static_cast<std::int32_t>(at));
        if (held < 0) break;
        if (own[held] != own[at]) continue;
        atomic_min(table[slot], static_cast<std::int32_t>(at));
        repeats = 1;
        break;
      }
    });
    if (team.greatest(repeats) == 0) return;

    // One thread adds the weights, in the list's order.
    const auto drop = [&](std::int64_t at) {
      if (own[at] < 0) return;
      std::uint32_t slot = slot_for(at);
      while (own[table[slot]] != own[at]) slot = (slot + 1) & last;
      if (table[slot] == at) return;
      if (weights != nullptr) weights[table[slot]] += weights[at];
      own[at] = -1;
    };
    if (weights == nullptr) return share_out(team, width(), drop);
    for (std::int64_t at = 0; team.rank() == 0 && at < width(); ++at) drop(at);
    team.sync();
  }

  /// Stores a position's record. One without a target loses its columns.
  template <class Team>
  LOCKSTEP_FORMULA void close(const Team& team, std::int64_t number,
                              const list_record& record) const noexcept {
    if (team.rank() == 0) records[number] = record;
    share_out(team, record.target < 0 ? width() : 0,
              [&](std::int64_t at) { columns[number * width() + at] = -1; });
  }

  /// Throws `index_error` for the first entry that is beyond the vocabulary.
  template <class Engine>
  void require_in_vocabulary(const call_info& call, Engine& engine, const char* name,
                             std::string_view table) const {
    check_indices(call, engine, live_indices{rows, each(&list_record::outside), {}, {true, -1}},
                  index_limit{name, table, vocabulary});
  }
};

}  // namespace lockstep::detail
