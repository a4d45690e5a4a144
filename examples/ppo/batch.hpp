// Lines of tokens, laid out as padded tensors.
#pragma once

#include <algorithm>
#include <cstdint>
#include <lockstep/lockstep.hpp>
#include <vector>

#include "text.hpp"

namespace ppo {

namespace ls = lockstep;
namespace ax = ls::axis;

template <class T>
using per_token = ls::tensor<T, ax::batch, ax::seq>;
template <class T>
using per_token_view = ls::view<const T, ax::batch, ax::seq>;

/// How many earlier tokens a model sees.
inline constexpr int context_length = 5;

struct line {
  std::vector<token> prompt;
  std::vector<token> response;  ///< Closed by `end_token`, unless it ran out of room.
};

/// The places in a batch whose tokens a model is to predict. It borrows the batch.
struct window {
  per_token_view<token> history;  ///< `context_length` columns, then the window's own.
  per_token_view<std::int32_t> positions;
  per_token_view<bool> mask;

  [[nodiscard]] std::int64_t rows() const { return mask.extent(ax::batch{}); }
  [[nodiscard]] std::int64_t columns() const { return mask.extent(ax::seq{}); }

  /// For each place, the token that lies `distance` before it.
  [[nodiscard]] per_token_view<token> tokens(int distance = 0) const {
    const int first = context_length - distance;
    return history.slice(ax::seq{}, first, first + columns());
  }

  [[nodiscard]] window slice_rows(std::int64_t first, std::int64_t last) const {
    return {history.slice(ax::batch{}, first, last), positions.slice(ax::batch{}, first, last),
            mask.slice(ax::batch{}, first, last)};
  }

  [[nodiscard]] window slice_columns(std::int64_t first, std::int64_t last) const {
    return {history.slice(ax::seq{}, first, last + context_length),
            positions.slice(ax::seq{}, first, last), mask.slice(ax::seq{}, first, last)};
  }
};

/// Prompts are padded on the left and responses on the right, so all responses start in one column.
/// It may have no rows.
struct batch {
  batch(ls::cpu_executor& exec, const std::vector<line>& lines) {
    std::int64_t longest_response = 0;
    for (const line& each : lines) {
      first_response = std::max(first_response, context_length + std::ssize(each.prompt));
      longest_response = std::max(longest_response, std::ssize(each.response));
    }
    tokens = per_token<token>(lines.size(), first_response + longest_response);
    mask = per_token<bool>(tokens.extents());
    positions = per_token<std::int32_t>(tokens.extents());
    for (std::size_t row = 0; row < lines.size(); ++row) {
      std::int64_t column = first_response - std::ssize(lines[row].prompt);
      for (const auto* part : {&lines[row].prompt, &lines[row].response}) {
        for (const token next : *part) {
          tokens(row, column) = next;
          mask(row, column++) = true;
        }
      }
    }
    ls::position_ids(exec, {.mask = mask, .positions = positions});
  }

  [[nodiscard]] per_token_view<token> prompts() const {
    return tokens.slice(ax::seq{}, 0, first_response);
  }

  [[nodiscard]] window responses() const {
    const std::int64_t end = tokens.extent(ax::seq{});
    return {tokens.slice(ax::seq{}, first_response - context_length, end),
            positions.slice(ax::seq{}, first_response, end),
            mask.slice(ax::seq{}, first_response, end)};
  }

  per_token<token> tokens;
  per_token<bool> mask;
  per_token<std::int32_t> positions;
  std::int64_t first_response = context_length;
};

}  // namespace ppo
