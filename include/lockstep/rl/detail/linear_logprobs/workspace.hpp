// How linear log-probs divide their workspace: a list of the live tokens, a block of their hidden
// states, and a tile of that block's logits.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "lockstep/core/detail/checked_size.hpp"
#include "lockstep/exec/detail/workspace.hpp"
#include "lockstep/rl/detail/log_softmax/formula.hpp"

namespace lockstep::detail {

struct compacted_token {
  std::int64_t number = -1;  ///< Its position among all tokens. Negative in an unused slot.
  std::int64_t token = -1;
  double logsumexp = 0;  ///< This and the rest are for the backward pass.
  float entropy = 0;
  float grad_logprob = 0;
  float grad_entropy = 0;
  float logprob = 0;  ///< For a pass in both directions.
};

struct linear_needs {
  std::int64_t tokens;
  std::int64_t slots;    ///< The most tokens that may be live.
  std::int64_t columns;  ///< Of the vocabulary.
  std::int64_t features;
  std::int64_t element_bytes;
  int ranks;  ///< How many ranks' partial sums are kept; 0 for the backward pass.
  bool sums_hidden_gradient;
  int tiles;

  static constexpr std::int64_t alignment = 256;

  /// The lists, and the padding of all pieces.
  [[nodiscard]] std::int64_t fixed_bytes(const call_info& call) const {
    constexpr std::int64_t pieces = 8;
    const std::int64_t slot_bytes =
        std::int64_t{sizeof(compacted_token)} + ranks * std::int64_t{sizeof(softmax_partial)};
    return checked_add(call, checked_multiply(call, tokens + 1 + pieces * alignment / 8, 8),
                       checked_multiply(call, slots, slot_bytes));
  }
  [[nodiscard]] std::int64_t row_bytes() const noexcept {
    return features * (element_bytes + (sums_hidden_gradient ? 4 : 0));
  }
  [[nodiscard]] std::int64_t column_bytes() const noexcept { return tiles * element_bytes; }
  [[nodiscard]] std::int64_t padded_columns() const noexcept {
    return ceil_div(std::max<std::int64_t>(columns, 1), 128) * 128;
  }
  [[nodiscard]] std::int64_t whole_row_bytes() const noexcept {
    return row_bytes() + padded_columns() * column_bytes();
  }

  /// What `bytes` leaves for a block and its tile. Throws unless that is enough for one token and
  /// one column at a time.
  [[nodiscard]] std::int64_t left_of(const call_info& call, std::int64_t bytes) const {
    const std::int64_t least = fixed_bytes(call) + row_bytes() + column_bytes();
    if (bytes < least) {
      call.refuse(
          "workspace_bytes", text(bytes),
          text("these operands need at least ", least, ", and run far faster with megabytes"));
    }
    return bytes - fixed_bytes(call);
  }

  /// The most tokens of a block whose one tile has all the columns.
  [[nodiscard]] std::int64_t whole_rows_in(const call_info& call, std::int64_t bytes) const {
    return std::min(left_of(call, bytes) / whole_row_bytes(), std::max<std::int64_t>(slots, 1));
  }
};

struct linear_workspace {
  std::int64_t* live_count;
  std::int64_t* slot_of;  ///< Each token's slot, or -1.
  compacted_token* compacted;
  softmax_partial* partials;
  std::byte* hidden;
  float* hidden_gradient;
  std::byte* logits;
  std::byte* spare_logits;
  std::int64_t block_rows;
  std::int64_t tile_columns;

  /// With `whole_rows`, a block has that many tokens and one tile, and takes only what those need.
  static linear_workspace plan(const call_info& call, const linear_needs& needs,
                               workspace_scope& scope, std::int64_t bytes,
                               std::int64_t whole_rows) {
    linear_workspace made = {};
    made.block_rows = whole_rows;
    made.tile_columns = needs.padded_columns();
    if (whole_rows > 0) {
      bytes = needs.fixed_bytes(call) + whole_rows * needs.whole_row_bytes();
    } else {
      made.divide(needs, needs.left_of(call, bytes));
    }

    constexpr std::int64_t alignment = linear_needs::alignment;
    std::byte* memory = scope.take(bytes);
    const auto take = [&]<class T>(T*& piece, std::int64_t count) {
      piece = reinterpret_cast<T*>(memory);
      memory += ceil_div(count * std::int64_t{sizeof(T)}, alignment) * alignment;
    };
    const std::int64_t tile_bytes = made.block_rows * made.tile_columns * needs.element_bytes;
    take(made.live_count, 1);
    take(made.slot_of, needs.tokens);
    take(made.compacted, needs.slots);
    take(made.partials, needs.slots * needs.ranks);
    take(made.hidden, made.block_rows * needs.features * needs.element_bytes);
    take(made.hidden_gradient, needs.sums_hidden_gradient ? made.block_rows * needs.features : 0);
    take(made.logits, tile_bytes);
    made.spare_logits = needs.tiles > 1 ? memory : made.logits;
    return made;
  }

  /// The size of the fewest equal shares of `count` that are at most `most`.
  static std::int64_t even_share(std::int64_t count, std::int64_t most) noexcept {
    return ceil_div(count, ceil_div(count, most));
  }

  /// A block takes at most half of the memory, and leaves its tile a width at which GEMMs are fast.
  void divide(const linear_needs& needs, std::int64_t left) noexcept {
    const std::int64_t wanted_columns = std::clamp<std::int64_t>(needs.columns, 1, 128);
    const std::int64_t most_rows = std::max<std::int64_t>(
        left / 2 / std::max(needs.row_bytes(), wanted_columns * needs.column_bytes()), 1);
    block_rows = even_share(std::max<std::int64_t>(needs.slots, 1), most_rows);
    const std::int64_t fitting = (left / block_rows - needs.row_bytes()) / needs.column_bytes();
    tile_columns = std::min(fitting < 128 ? fitting : fitting / 128 * 128, needs.padded_columns());
  }
};

}  // namespace lockstep::detail
