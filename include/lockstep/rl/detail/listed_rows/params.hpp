// Products with only those rows of a head that each position lists. Each executor supplies:
//
//   dot_listed_rows(call, engine, params)          the listed logits
//   group_entries(call, engine, scope, params)     the entries, stably sorted by their column
//   sum_listed_rows(call, engine, params)          a gradient, as weighted sums of rows
#pragma once

#include <cstddef>
#include <cstdint>

#include "lockstep/embed/detail/embed/params.hpp"
#include "lockstep/exec/detail/skeletons/logits.hpp"
#include "lockstep/rl/detail/token_lists/lists.hpp"

namespace lockstep::detail {

/// Numbered vectors: the hidden states, or the rows of a table.
struct vector_list {
  row_layout rows;
  token_array vectors;

  [[nodiscard]] LOCKSTEP_FORMULA element_run operator[](std::int64_t number) const noexcept {
    return vector_of(vectors, rows.address_of(number));
  }
};

struct dot_params {
  token_lists lists;
  vector_list hidden;
  vector_list weight;
  element_run bias;    ///< Its data is null if there is none.
  element_run logits;  ///< One for each entry.

  /// Adds the bias to an entry's product, and rounds once. An entry without a column gets -inf.
  LOCKSTEP_FORMULA void write(std::int64_t entry, std::int64_t column,
                              float product) const noexcept {
    if (column >= 0 && bias.data != nullptr) product += read_real(bias.at(column), bias.type);
    write_real(logits.at(entry), logits.type, column < 0 ? static_cast<float>(-infinity) : product);
  }
};

/// The entries of column c are those at [starts[c], starts[c + 1]).
struct entry_groups {
  const std::int64_t* starts = nullptr;
  const std::int64_t* keys = nullptr;
  std::int64_t entry_bits = -1;  ///< A mask of the bits of a key that hold its entry.

  [[nodiscard]] LOCKSTEP_FORMULA std::int64_t entry_at(std::int64_t at) const noexcept {
    return keys[at] & entry_bits;
  }
};

/// The entries as the tokens of an embedding, whose sort then groups them. A token's offset among
/// its `vectors` is the entry.
inline embed_params entries_as_tokens(const token_lists& lists, std::int64_t columns) noexcept {
  const row_layout all{1, lists.entries(), lists.entries()};
  const token_array indices = token_array::over(lists.columns, sizeof *lists.columns, all);
  return {{all, indices, {}, {true, -1}},
          {"kept", "vocabulary", columns, true},
          {nullptr, dtype::f32},
          0,
          {.data = indices.data, .token_step = 1}};
}

/// Each vector of `out` is a sum of `sources`, weighted by the gradient of the listed logits. It is
/// a position's sum of the head's rows, or with `groups` a row's sum of hidden states.
struct sum_params {
  struct term {
    float weight;  ///< If it is 0, the vector must not be read.
    std::byte* vector;
  };

  token_lists lists;
  element_run weights;  ///< One for each entry.
  entry_groups groups;
  vector_list sources;
  vector_list out;
  bool accumulates;

  [[nodiscard]] LOCKSTEP_FORMULA std::int64_t start_of(std::int64_t sum) const noexcept {
    return groups.starts == nullptr ? sum * lists.width() : groups.starts[sum];
  }

  [[nodiscard]] LOCKSTEP_FORMULA term term_at(std::int64_t at) const noexcept {
    const std::int64_t entry = groups.starts == nullptr ? at : groups.entry_at(at);
    const std::int64_t source =
        groups.starts == nullptr ? lists.columns[entry] : entry / lists.width();
    if (source < 0) return {0, nullptr};
    return {read_real(weights.at(entry), weights.type), sources[source].data};
  }

  [[nodiscard]] LOCKSTEP_FORMULA element_run run_at(std::byte* vector) const noexcept {
    return {vector, sources.vectors.type, sources.vectors.inner_stride};
  }
};

/// Sums each column's weights, which is the gradient of its bias.
struct sum_weights {
  element_run weights;
  entry_groups groups;
  element_run out;
  bool accumulates;

  template <class Team>
  LOCKSTEP_FORMULA void operator()(const Team& team, std::int64_t column,
                                   std::byte* /*scratch*/) const noexcept {
    const std::int64_t start = groups.starts[column];
    double sum = 0;
    share_out(team, groups.starts[column + 1] - start, [&](std::int64_t at) {
      sum += read_real(weights.at(groups.entry_at(start + at)), weights.type);
    });
    sum = team.sum(sum);
    if (team.rank() != 0) return;
    if (accumulates) sum += read_real(out.at(column), out.type);
    write_real(out.at(column), out.type, static_cast<float>(sum));
  }
};

}  // namespace lockstep::detail
