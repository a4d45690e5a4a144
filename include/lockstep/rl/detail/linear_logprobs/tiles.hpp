// The tiled loops of linear log-probs: over blocks of live tokens, then tiles of the vocabulary.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "lockstep/rl/detail/linear_logprobs/params.hpp"
#include "lockstep/rl/detail/linear_logprobs/tokens.hpp"
#include "lockstep/rl/detail/log_softmax/partials.hpp"
#include "lockstep/rl/detail/logprobs/impl.hpp"
#include "lockstep/rl/detail/matrix_product/matrices.hpp"
#include "lockstep/rl/detail/soft_cap/impl.hpp"

namespace lockstep::detail {

/// Further work on each tile, of which this is none. `numbers` has the position of each row's token
/// among all tokens, or -1.
struct no_tile_work {
  /// Before the softmax's kernel.
  static void read(const logprobs_params& /*tile*/, const token_array& /*numbers*/) noexcept {}
  /// After that has written the tile's gradient.
  static void amend(const logprobs_params& /*tile*/, const token_array& /*numbers*/,
                    const token_array& /*grad*/) noexcept {}
};

/// `ranks` is 0 for the backward pass.
inline linear_needs needs_of(const linear_params& params, int ranks,
                             const linear_gradients& gradients) noexcept {
  const std::int64_t tokens = params.logprobs.tokens.rows.tokens;
  return {tokens,
          std::min(tokens, params.most_live_tokens.value_or(tokens)),
          params.window.count,
          params.hidden.inner,
          size_of(params.hidden.type),
          ranks,
          gradients.hidden.present,
          ranks == 0 && params.cap != 0 ? 2 : 1};
}

inline namespace LOCKSTEP_BUILD {

/// One forward or backward pass. The hidden states, the weight and the logits have one dtype.
template <class Engine>
class linear_pass {
 public:
  /// Compacts the live tokens. `ranks` is 0 for the backward pass. `whole_rows` is the size of a
  /// block for `forward_and_backward`.
  linear_pass(const call_info& call, Engine& engine, const linear_params& params, int ranks,
              const linear_gradients& gradients, std::int64_t whole_rows = 0)
      : call_(call),
        engine_(engine),
        params_(params),
        gradients_(gradients),
        features_(params.hidden.inner),
        has_sums_(gradients.accumulates),
        scope_(call, engine.workspace) {
    const live_indices& all = params.logprobs.tokens;
    const std::int64_t tokens = all.rows.tokens;
    const linear_needs needs = needs_of(params, ranks, gradients);
    slots_ = needs.slots;
    buffers_ = linear_workspace::plan(call, needs, scope_, params.workspace_bytes, whole_rows);
    check_indices(call, engine, all, params.logprobs.limit);
    for_each_index(call, engine, slots_, clear_slot{buffers_.compacted});
    for_each_counted(call, engine, row_layout{1, tokens, tokens},
                     compact_tokens{all, params.window.vocabulary, gradients.upstream, slots_,
                                    buffers_.live_count, buffers_.slot_of, buffers_.compacted,
                                    gradients.skips_zeros});
    if (params.most_live_tokens)
      require_each(call, engine, 1, live_count_test{buffers_.live_count, slots_});
    // The host waits for a device's count only if that may save work, and the caller gave no bound.
    if (on_cpu<Engine> || (!params.most_live_tokens && (all.mask.present || all.ignored))) {
      slots_ = read_back(call, engine, buffers_.live_count);
    }
  }

  [[nodiscard]] std::int64_t slots() const noexcept { return slots_; }

  /// The forward pass. Returns the table of partial sums, with this rank's filled in.
  template <class Work = no_tile_work>
  partial_table forward(forward_kernel<Engine> kernel, int rank, int ranks, const Work& work = {}) {
    const partial_table table{buffers_.partials, slots_, ranks, buffers_.slot_of};
    for_each_index(call_, engine_, slots_, clear_partial{table.of_rank(rank)});
    for_each_block([&](const block& rows) {
      for_each_tile(rows, [&](logprobs_params tile) {
        tile.partials = table.of_rank(rank) + rows.first;
        work.read(tile, rows.each(&compacted_token::number));
        kernel(call_, engine_, tile, false);
      });
    });
    return table;
  }

  template <class Work = no_tile_work>
  void backward(backward_kernel<Engine> kernel, const Work& work = {}) {
    write_gradients([&](const block& rows, const logprobs_params& tile) {
      backward_tile(kernel, work, rows, tile);
    });
  }

  /// Both passes on the same logits. Between them, `loss(compacted, count)` sets the gradients of a
  /// block's tokens from their scores.
  template <class Loss>
  void forward_and_backward(forward_kernel<Engine> score, backward_kernel<Engine> kernel,
                            const Loss& loss) {
    write_gradients([&](block& rows, logprobs_params tile) {
      logprobs_params scored = tile;
      scored.logprobs = rows.each(&compacted_token::logprob);
      scored.entropy = rows.each(&compacted_token::entropy);
      scored.logsumexp = rows.each(&compacted_token::logsumexp);
      score(call_, engine_, scored, false);
      loss(rows.compacted, rows.count);
      // The host would have to wait for a device's count.
      if constexpr (on_cpu<Engine>) drop_zero_gradients(rows, tile.logits);
      tile.tokens.rows = rows.rows;
      if (rows.count > 0) backward_tile(kernel, no_tile_work{}, rows, tile);
    });
  }

 private:
  struct block {
    std::int64_t first;
    std::int64_t count;
    compacted_token* compacted;
    row_layout rows;

    template <class Field>
    [[nodiscard]] token_array each(Field compacted_token::* field) const noexcept {
      return token_array::over(&(compacted->*field), sizeof(compacted_token), rows);
    }
  };

  template <class Visit>
  void for_each_block(const Visit& visit) {
    const std::int64_t most =
        slots_ == 0 ? 1 : linear_workspace::even_share(slots_, buffers_.block_rows);
    for (std::int64_t first = 0; first < slots_; first += most) {
      const std::int64_t count = std::min(most, slots_ - first);
      block rows{first, count, buffers_.compacted + first, {1, count, count}};
      move_vectors(call_, engine_, count, features_,
                   move_compacted{params_.logprobs.tokens.rows,
                                  params_.hidden,
                                  rows.compacted,
                                  {buffers_.hidden, params_.hidden.type},
                                  direction::to_flat});
      visit(rows);
    }
  }

  /// Computes each tile of a block's logits. A shard that is all padding has one empty tile.
  template <class Visit>
  void for_each_tile(const block& rows, const Visit& visit) {
    for (std::int64_t first = 0; first == 0 || first < params_.window.count;
         first += buffers_.tile_columns) {
      const std::int64_t columns = std::min(buffers_.tile_columns, params_.window.count - first);
      const token_array logits = tile_at(buffers_.logits, columns);
      if (columns > 0) {
        // The product adds to the bias, so that the logits are rounded once.
        if (params_.bias) {
          move_vectors(call_, engine_, rows.count, columns,
                       repeat_vector{logits, column_of(rows_of(*params_.bias, first, columns))});
        }
        multiply(hidden_block(rows), transposed(rows_of(params_.weight, first, columns)),
                 matrix_of(rows, logits), params_.bias.has_value());
        if (params_.cap != 0)
          cap_logits(call_, engine_, {rows.rows, {}, {logits}, logits}, params_.cap);
      }
      logprobs_params tile{{rows.rows, rows.each(&compacted_token::token), {}, {true, -1}},
                           params_.logprobs.limit,
                           logits,
                           params_.logprobs.scale};
      tile.limit.already_checked = true;
      tile.first_column = params_.window.first + first;
      visit(tile);
    }
  }

  /// Calls `visit(block, tile)` for each tile, and writes the gradients that this leaves out.
  template <class Visit>
  void write_gradients(const Visit& visit) {
    const row_layout& all = params_.logprobs.tokens.rows;
    const bool has_work = slots_ > 0 && params_.window.count > 0;
    if (has_work && gradients_.bias) {
      const dtype type = params_.hidden.type;
      ones_ = scope_.take(buffers_.block_rows * size_of(type));
      for_each_index(call_, engine_, buffers_.block_rows, fill_with_ones{{ones_, type}});
    }
    if (has_work)
      for_each_block([&](block& rows) {
        for_each_tile(rows, [&](const logprobs_params& tile) { visit(rows, tile); });
        has_sums_ = has_sums_ || rows.count > 0;
        if (!gradients_.hidden.present) return;
        move_vectors(call_, engine_, rows.count, features_,
                     move_compacted{all, gradients_.hidden, rows.compacted,
                                    run_of(buffers_.hidden_gradient), direction::from_flat});
      });
    if (gradients_.hidden.present) {
      move_vectors(call_, engine_, all.tokens, features_,
                   clear_skipped{all, gradients_.hidden, has_work ? buffers_.slot_of : nullptr});
    }
    const std::int64_t written = has_sums_ ? params_.window.count : 0;
    if (gradients_.weight != nullptr && !gradients_.accumulates)
      clear_rows(*gradients_.weight, written);
    if (gradients_.bias && !gradients_.accumulates) clear_rows(*gradients_.bias, written);
    engine_.conclude(call_);
  }

  /// On the CPU, takes the tokens whose gradients are 0, such as clipped ones, out of a block.
  void drop_zero_gradients(block& rows, const token_array& logits) const noexcept {
    const auto move_row = [](std::byte* table, std::int64_t step, auto to, auto from) {
      std::memcpy(table + to * step, table + from * step, to_size(step));
    };
    std::int64_t count = 0;
    for (std::int64_t slot = 0; slot < rows.count; ++slot) {
      const compacted_token token = rows.compacted[slot];
      if (token.grad_logprob == 0 && token.grad_entropy == 0) {
        buffers_.slot_of[token.number] = -1;
        continue;
      }
      if (count < slot) {
        rows.compacted[count] = token;
        move_row(logits.data, logits.token_step, count, slot);
        move_row(buffers_.hidden, features_ * size_of(logits.type), count, slot);
      }
      ++count;
    }
    rows = {rows.first, count, rows.compacted, {1, count, count}};
  }

  template <class Work>
  void backward_tile(backward_kernel<Engine> kernel, const Work& work, const block& rows,
                     const logprobs_params& tile) {
    const std::int64_t first = tile.first_column - params_.window.first;
    const std::int64_t columns = tile.logits.inner;
    const token_array grad = tile_at(buffers_.spare_logits, columns);
    work.read(tile, rows.each(&compacted_token::number));
    kernel(
        call_, engine_, tile,
        {rows.each(&compacted_token::grad_logprob), rows.each(&compacted_token::grad_entropy),
         rows.each(&compacted_token::logsumexp), rows.each(&compacted_token::entropy), grad, true});
    work.amend(tile, rows.each(&compacted_token::number), grad);
    if (params_.cap != 0)
      cap_logits_grad(call_, engine_, {rows.rows, {}, {tile.logits, grad}, grad}, params_.cap);
    if (gradients_.hidden.present) {
      multiply(matrix_of(rows, grad), rows_of(params_.weight, first, columns),
               matrix(buffers_.hidden_gradient, dtype::f32, rows.count, features_, features_),
               first > 0);
    }
    if (gradients_.weight != nullptr) {
      multiply(transposed(matrix_of(rows, grad)), hidden_block(rows),
               rows_of(*gradients_.weight, first, columns), has_sums_);
    }
    if (gradients_.bias) {
      multiply(transposed(matrix_of(rows, grad)), matrix(ones_, grad.type, rows.count, 1, 1),
               rows_of(*gradients_.bias, first, columns), has_sums_);
    }
  }

  /// Zeroes a table's rows from `first` on.
  void clear_rows(const any_view& table, std::int64_t first) {
    const std::int64_t count = table.extents()[0] - first;
    if (count == 0) return;
    move_vectors(
        call_, engine_, count, table.extents()[1],
        clear_skipped{{1, count, count}, vectors_of(rows_of(table, first, count)), nullptr});
  }

  void multiply(const any_view& left, const any_view& right, const any_view& out,
                bool accumulate) const {
    run_product(call_, engine_, params_.product, left, right, out, accumulate);
  }

  [[nodiscard]] token_array tile_at(std::byte* data, std::int64_t columns) const noexcept {
    return {.data = data,
            .token_step = buffers_.tile_columns * size_of(params_.hidden.type),
            .inner = columns,
            .type = params_.hidden.type,
            .present = true};
  }

  [[nodiscard]] any_view matrix(const void* data, dtype type, std::int64_t rows,
                                std::int64_t columns, std::int64_t row_stride) const {
    return matrix_beside(params_.weight, data, type, rows, columns, row_stride);
  }
  [[nodiscard]] any_view matrix_of(const block& rows, const token_array& tile) const {
    return matrix(tile.data, tile.type, rows.count, tile.inner, buffers_.tile_columns);
  }
  [[nodiscard]] any_view hidden_block(const block& rows) const {
    return matrix(buffers_.hidden, params_.hidden.type, rows.count, features_, features_);
  }

  const call_info& call_;
  Engine& engine_;
  const linear_params& params_;
  const linear_gradients& gradients_;
  std::int64_t features_;
  std::int64_t slots_ = 0;
  bool has_sums_;  ///< Whether the gradients of the weight and the bias hold something to add to.
  workspace_scope scope_;
  linear_workspace buffers_ = {};
  std::byte* ones_ = nullptr;  ///< A product with these sums a tile's gradient for the bias.
};

}  // namespace LOCKSTEP_BUILD
}  // namespace lockstep::detail
