// How linear log-probs divide their workspace: a list of the live tokens, a block of their hidden
// states, and a tile of that block's logits.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "lockstep/core/detail/checked_size.hpp"
#include "lockstep/rl/detail/log_softmax/formula.hpp"

namespace lockstep::detail {

struct compacted_token {
  std::int64_t number = -1;  ///< Its position among all tokens. Negative in an unused slot.
  std::int64_t token = -1;
  double logsumexp = 0;  ///< This and the rest are for the backward pass.
  float entropy = 0;
  float grad_logprob = 0;
  float grad_entropy = 0;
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

  /// Throws unless `bytes` is enough for one token and one column at a time.
  static linear_workspace plan(const call_info& call, const linear_needs& needs, std::byte* memory,
                               std::int64_t bytes) {
    constexpr std::int64_t alignment = 256;
    constexpr std::int64_t pieces = 8;
    const std::int64_t list_bytes =
        checked_add(call, checked_multiply(call, needs.tokens + 1, 8),
                    checked_multiply(call, needs.slots,
                                     std::int64_t{sizeof(compacted_token)} +
                                         needs.ranks * std::int64_t{sizeof(softmax_partial)}));
    const std::int64_t row_bytes =
        needs.features * (needs.element_bytes + (needs.sums_hidden_gradient ? 4 : 0));
    const std::int64_t column_bytes = needs.tiles * needs.element_bytes;
    const std::int64_t left = bytes - list_bytes - pieces * alignment;
    if (left < row_bytes + column_bytes) {
      call.refuse("workspace_bytes", text(bytes),
                  text("these operands need at least ", bytes - left + row_bytes + column_bytes,
                       ", and run far faster with megabytes"));
    }
    // A block takes at most half of the memory, and leaves its tile a width at which GEMMs are
    // fast.
    const std::int64_t wanted_columns = std::clamp<std::int64_t>(needs.columns, 1, 128);
    const std::int64_t most_rows =
        std::max<std::int64_t>(left / 2 / std::max(row_bytes, wanted_columns * column_bytes), 1);
    linear_workspace made = {};
    made.block_rows = even_share(std::max<std::int64_t>(needs.slots, 1), most_rows);
    const std::int64_t fitting_columns = (left / made.block_rows - row_bytes) / column_bytes;
    made.tile_columns =
        std::min(fitting_columns < 128 ? fitting_columns : fitting_columns / 128 * 128,
                 ceil_div(std::max<std::int64_t>(needs.columns, 1), 128) * 128);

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
};

}  // namespace lockstep::detail
