// The tiled loops of linear log-probs: over blocks of live tokens, then tiles of the vocabulary.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

#include "lockstep/rl/detail/linear_logprobs/tokens.hpp"
#include "lockstep/rl/detail/log_softmax/partials.hpp"
#include "lockstep/rl/detail/logprobs/impl.hpp"
#include "lockstep/rl/detail/soft_cap/impl.hpp"
#include "lockstep/rl/matrix_product.hpp"

namespace lockstep::detail {

/// The checked arguments that the forward and backward passes share.
struct linear_params {
  logprobs_params logprobs;  ///< Its logits are absent.
  token_array hidden;
  const any_view& weight;
  vocab_window window;
  const product_function& product;
  double cap;  ///< The soft cap, or 0 for none.
  std::int64_t workspace_bytes;
  std::optional<std::int64_t> most_live_tokens;
};

struct linear_gradients {
  gradient_params upstream;
  token_array hidden;
  const any_view* weight;
  bool accumulates;
};

inline namespace LOCKSTEP_BUILD {

/// One forward or backward pass. The hidden states, the weight and the logits have one dtype.
template <class Engine>
class linear_pass {
 public:
  /// Compacts the live tokens. `ranks` is 0 for the backward pass.
  linear_pass(const call_info& call, Engine& engine, const linear_params& params, int ranks,
              const linear_gradients& gradients)
      : call_(call),
        engine_(engine),
        params_(params),
        gradients_(gradients),
        features_(params.hidden.inner),
        scope_(call, engine.workspace) {
    const live_indices& all = params.logprobs.tokens;
    const std::int64_t tokens = all.rows.tokens;
    slots_ = std::min(tokens, params.most_live_tokens.value_or(tokens));
    const linear_needs needs{tokens,
                             slots_,
                             params.window.count,
                             features_,
                             size_of(params.hidden.type),
                             ranks,
                             gradients.hidden.present,
                             ranks == 0 && params.cap != 0 ? 2 : 1};
    buffers_ = linear_workspace::plan(call, needs, scope_.take(params.workspace_bytes),
                                      params.workspace_bytes);
    check_indices(call, engine, all, params.logprobs.limit);
    for_each_index(call, engine, slots_, clear_slot{buffers_.compacted});
    for_each_counted(call, engine, row_layout{1, tokens, tokens},
                     compact_tokens{all, params.window.vocabulary, gradients.upstream, slots_,
                                    buffers_.live_count, buffers_.slot_of, buffers_.compacted});
    if (params.most_live_tokens)
      require_each(call, engine, 1, live_count_test{buffers_.live_count, slots_});
    // The host waits for a device's count only if that may save work, and the caller gave no bound.
    if (on_cpu<Engine> || (!params.most_live_tokens && (all.mask.present || all.ignored))) {
      slots_ = read_back(call, engine, buffers_.live_count);
    }
  }

  [[nodiscard]] std::int64_t slots() const noexcept { return slots_; }

  /// The forward pass. Returns the table of partial sums, with this rank's filled in.
  partial_table forward(forward_kernel<Engine> kernel, int rank, int ranks) {
    const partial_table table{buffers_.partials, slots_, ranks, buffers_.slot_of};
    for_each_index(call_, engine_, slots_, clear_partial{table.of_rank(rank)});
    for_each_block([&](const block& rows) {
      for_each_tile(rows, [&](logprobs_params tile) {
        tile.partials = table.of_rank(rank) + rows.first;
        kernel(call_, engine_, tile, false);
      });
    });
    return table;
  }

  void backward(backward_kernel<Engine> kernel) {
    const row_layout& all = params_.logprobs.tokens.rows;
    const bool has_work = slots_ > 0 && params_.window.count > 0;
    if (has_work)
      for_each_block([&](const block& rows) {
        for_each_tile(rows,
                      [&](const logprobs_params& tile) { backward_tile(kernel, rows, tile); });
        if (!gradients_.hidden.present) return;
        move_vectors(call_, engine_, rows.count, features_,
                     move_compacted{all, gradients_.hidden, rows.compacted,
                                    run_of(buffers_.hidden_gradient), direction::from_flat});
      });
    if (gradients_.hidden.present) {
      move_vectors(call_, engine_, all.tokens, features_,
                   clear_skipped{all, gradients_.hidden, has_work ? buffers_.slot_of : nullptr});
    }
    if (gradients_.weight != nullptr && !gradients_.accumulates)
      clear_weight_gradient(has_work ? params_.window.count : 0);
    engine_.conclude(call_);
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
      const block rows{first, count, buffers_.compacted + first, {1, count, count}};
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
        multiply(hidden_block(rows), transposed(rows_of(params_.weight, first, columns)),
                 matrix_of(rows, logits), false);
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

  void backward_tile(backward_kernel<Engine> kernel, const block& rows,
                     const logprobs_params& tile) {
    const std::int64_t first = tile.first_column - params_.window.first;
    const std::int64_t columns = tile.logits.inner;
    const token_array grad = tile_at(buffers_.spare_logits, columns);
    kernel(
        call_, engine_, tile,
        {rows.each(&compacted_token::grad_logprob), rows.each(&compacted_token::grad_entropy),
         rows.each(&compacted_token::logsumexp), rows.each(&compacted_token::entropy), grad, true});
    if (params_.cap != 0)
      cap_logits_grad(call_, engine_, {rows.rows, {}, {tile.logits, grad}, grad}, params_.cap);
    if (gradients_.hidden.present) {
      multiply(matrix_of(rows, grad), rows_of(params_.weight, first, columns),
               matrix(buffers_.hidden_gradient, dtype::f32, rows.count, features_, features_, 1),
               first > 0);
    }
    if (gradients_.weight != nullptr) {
      multiply(transposed(matrix_of(rows, grad)), hidden_block(rows),
               rows_of(*gradients_.weight, first, columns),
               gradients_.accumulates || rows.first > 0);
    }
  }

  void clear_weight_gradient(std::int64_t first) {
    const std::int64_t count = gradients_.weight->extents()[0] - first;
    if (count == 0) return;
    const any_view rest = rows_of(*gradients_.weight, first, count);
    const token_array vectors{
        .data = bytes_of(rest),
        .token_step = count > 1 ? rest.strides()[0] * size_of(rest.type()) : 0,
        .inner_stride = rest.strides()[1],
        .type = rest.type()};
    move_vectors(call_, engine_, count, features_,
                 clear_skipped{{1, count, count}, vectors, nullptr});
  }

  void multiply(const any_view& left, const any_view& right, const any_view& out,
                bool accumulate) const {
    matrix_product work{left, right, out, accumulate, nullptr, call_.site};
    if constexpr (on_cpu<Engine>) {
      params_.product(work);
    } else {
      work.stream = engine_.stream.handle();
      engine_.stream.on_own_device(call_, [&] { params_.product(work); });
    }
  }

  [[nodiscard]] token_array tile_at(std::byte* data, std::int64_t columns) const noexcept {
    return {.data = data,
            .token_step = buffers_.tile_columns * size_of(params_.hidden.type),
            .inner = columns,
            .type = params_.hidden.type,
            .present = true};
  }

  [[nodiscard]] any_view matrix(const void* data, dtype type, std::int64_t rows,
                                std::int64_t columns, std::int64_t row_stride,
                                std::int64_t column_stride, bool writable = true) const {
    const std::int64_t extents[] = {rows, columns};
    const std::int64_t strides[] = {row_stride, column_stride};
    const any_view_args args{data, type, extents, strides, params_.weight.space(), writable};
    return any_view(args, call_.site);
  }
  [[nodiscard]] any_view matrix_of(const block& rows, const token_array& tile) const {
    return matrix(tile.data, tile.type, rows.count, tile.inner, buffers_.tile_columns, 1);
  }
  [[nodiscard]] any_view hidden_block(const block& rows) const {
    return matrix(buffers_.hidden, params_.hidden.type, rows.count, features_, features_, 1);
  }
  [[nodiscard]] any_view rows_of(const any_view& table, std::int64_t first,
                                 std::int64_t count) const {
    return matrix(bytes_of(table) + first * table.strides()[0] * size_of(table.type()),
                  table.type(), count, features_, table.strides()[0], table.strides()[1],
                  table.is_writable());
  }
  [[nodiscard]] any_view transposed(const any_view& of) const {
    return matrix(of.data(), of.type(), of.extents()[1], of.extents()[0], of.strides()[1],
                  of.strides()[0], of.is_writable());
  }

  const call_info& call_;
  Engine& engine_;
  const linear_params& params_;
  const linear_gradients& gradients_;
  std::int64_t features_;
  std::int64_t slots_ = 0;
  workspace_scope scope_;
  linear_workspace buffers_ = {};
};

}  // namespace LOCKSTEP_BUILD
}  // namespace lockstep::detail
