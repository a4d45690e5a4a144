// The loop of distillation from hidden states. A block of live tokens has both models' whole rows
// of logits, so its gradient follows at once, and no product is done twice.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>

#include "lockstep/exec/detail/cpu/loops.hpp"
#include "lockstep/rl/detail/full_divergence/impl.hpp"
#include "lockstep/rl/detail/linear_divergence/params.hpp"
#include "lockstep/rl/detail/matrix_product/matrices.hpp"
#include "lockstep/rl/detail/soft_cap/impl.hpp"

namespace lockstep::detail::inline LOCKSTEP_BUILD {

template <class Engine>
class divergence_pass {
 public:
  /// Divides the workspace, and compacts the live tokens.
  divergence_pass(const call_info& call, Engine& engine, const linear_divergence_params& params)
      : call_(call), engine_(engine), params_(params), scope_(call, engine.workspace) {
    const distilled_tokens& all = params.tokens;
    const std::int64_t tokens = all.rows.tokens;
    const std::optional<std::int64_t>& bound = params.student.most_live_tokens;
    slots_ = std::min(tokens, bound.value_or(tokens));
    divide_workspace();
    require_offsets(call, engine, all.rows);
    for_each_index(call, engine, slots_, clear_slot{compacted_});
    for_each_counted(call, engine, row_layout{1, tokens, tokens},
                     compact_distilled{all, slots_, slot_of_ + tokens, slot_of_, compacted_});
    if (bound) require_each(call, engine, 1, live_count_test{slot_of_ + tokens, slots_});
    // The host waits for a device's count only if that may save work, and the caller gave no bound.
    if (on_cpu<Engine> || (!bound && all.mask.present))
      slots_ = read_back(call, engine, slot_of_ + tokens);
  }

  void run() {
    const linear_gradients& gradients = params_.gradients;
    const row_layout& all = params_.tokens.rows;
    if (gradients.bias)
      for_each_index(call_, engine_, block_rows_, fill_with_ones{{ones_.data, ones_.type}});
    const std::int64_t most = rows_each();
    for (std::int64_t first = 0; first < slots_; first += most)
      run_block(first, std::min(most, slots_ - first));
    if (gradients.hidden.present) {
      move_vectors(call_, engine_, all.tokens, gradients.hidden.inner,
                   clear_skipped{all, gradients.hidden, slot_of_});
    }
    if (slots_ == 0 && !gradients.accumulates) {
      if (gradients.weight != nullptr) clear(*gradients.weight);
      if (gradients.bias) clear(*gradients.bias);
    }
    if (params_.tokens.result.present) {
      for_each_index(call_, engine_, all.tokens,
                     write_divergences{params_.tokens, slot_of_, compacted_});
    }
    engine_.conclude(call_);
  }

 private:
  /// A block's hidden states and logits.
  struct head_buffers {
    token_array hidden;
    token_array logits;
  };

  void divide_workspace() {
    constexpr std::int64_t alignment = 256;
    const linear_params& student = params_.student;
    const token_array& wanted = params_.gradients.hidden;
    const std::int64_t vocabulary = student.window.count;
    std::int64_t row_bytes = 0;
    const auto vectors = [&](dtype type, std::int64_t width, std::int64_t multiple = 1) {
      const std::int64_t step =
          checked_multiply(call_, checked_round_up(call_, width, multiple), size_of(type));
      row_bytes = checked_add(call_, row_bytes, step);
      return token_array{.token_step = step, .inner = width, .type = type, .present = true};
    };
    // Products are faster with aligned rows.
    const auto buffers_for = [&](const token_array& hidden) {
      return head_buffers{vectors(hidden.type, hidden.inner), vectors(hidden.type, vocabulary, 64)};
    };
    const dtype type = student.hidden.type;
    student_ = buffers_for(student.hidden);
    teacher_ = buffers_for(params_.teacher.hidden);
    // The cap's gradient needs the capped logits, so only without a cap are they overwritten.
    const bool keeps_logits = student.cap != 0 && params_.has_gradients();
    grad_logits_ = vectors(type, keeps_logits ? vocabulary : 0, 64);
    grad_hidden_ =
        vectors(wanted.type == type ? type : dtype::f32, wanted.present ? wanted.inner : 0);
    ones_ = vectors(type, 1);
    token_array* const arrays[] = {&student_.hidden,
                                   &student_.logits,
                                   &teacher_.hidden,
                                   &teacher_.logits,
                                   &grad_logits_,
                                   &grad_hidden_,
                                   &ones_};

    const std::int64_t tokens = params_.tokens.rows.tokens;
    const std::int64_t list_bytes =
        checked_add(call_, checked_multiply(call_, tokens + 1, 8),
                    checked_multiply(call_, slots_, std::int64_t{sizeof(compacted_token)}));
    const std::int64_t fixed_bytes = list_bytes + (std::ssize(arrays) + 2) * alignment;
    if (student.workspace_bytes - fixed_bytes < row_bytes) {
      call_.refuse("workspace_bytes", text(student.workspace_bytes),
                   text("these operands need at least ", fixed_bytes + row_bytes,
                        ", and run far faster with room for hundreds of tokens, at ", row_bytes,
                        " bytes each"));
    }
    block_rows_ = std::min(slots_, (student.workspace_bytes - fixed_bytes) / row_bytes);
    std::byte* memory = scope_.take(student.workspace_bytes);
    const auto take = [&](std::int64_t bytes) {
      return std::exchange(memory, memory + ceil_div(bytes, alignment) * alignment);
    };
    slot_of_ = reinterpret_cast<std::int64_t*>(take((tokens + 1) * 8));
    compacted_ = reinterpret_cast<compacted_token*>(take(list_bytes - (tokens + 1) * 8));
    for (token_array* const each : arrays) each->data = take(block_rows_ * each->token_step);
    if (!keeps_logits) grad_logits_ = student_.logits;
  }

  /// Blocks are about equal, and where they can be a multiple of 32, at which products are faster.
  [[nodiscard]] std::int64_t rows_each() const noexcept {
    constexpr std::int64_t multiple = 32;
    if (slots_ <= block_rows_ || block_rows_ < multiple) return block_rows_;
    return multiple *
           linear_workspace::even_share(ceil_div(slots_, multiple), block_rows_ / multiple);
  }

  void run_block(std::int64_t first, std::int64_t count) {
    compacted_token* const tokens = compacted_ + first;
    const row_layout rows{1, count, count};
    compute_logits(params_.student, student_, tokens, rows);
    compute_logits(params_.teacher, teacher_, tokens, rows);
    const auto each = [&](float compacted_token::* field) {
      return token_array::over(&(tokens->*field), sizeof *tokens, rows);
    };
    const bool has_gradients = params_.has_gradients();
    compute_divergence(call_, engine_,
                       {{rows,
                         {},
                         {student_.logits, teacher_.logits},
                         has_gradients ? grad_logits_ : token_array{},
                         each(&compacted_token::entropy)},
                        {params_.student.logprobs.scale, params_.teacher.logprobs.scale},
                        each(&compacted_token::grad_logprob)},
                       params_.beta);
    if (!has_gradients) return;
    if (const double cap = params_.student.cap; cap != 0) {
      cap_logits_grad(call_, engine_, {rows, {}, {student_.logits, grad_logits_}, grad_logits_},
                      cap);
      move_vectors(call_, engine_, count, grad_logits_.inner,
                   clear_unweighted{grad_logits_, tokens});
    }
    move_vectors(call_, engine_, count, student_.hidden.inner,
                 clear_unweighted{student_.hidden, tokens});

    const linear_gradients& gradients = params_.gradients;
    const any_view grad = matrix_of(grad_logits_, count);
    const bool adds = gradients.accumulates || first > 0;
    if (gradients.weight != nullptr)
      multiply(transposed(grad), matrix_of(student_.hidden, count), *gradients.weight, adds);
    if (gradients.bias) multiply(transposed(grad), matrix_of(ones_, count), *gradients.bias, adds);
    if (!gradients.hidden.present) return;
    multiply(grad, params_.student.weight, matrix_of(grad_hidden_, count), false);
    move_vectors(call_, engine_, count, grad_hidden_.inner,
                 move_compacted{params_.tokens.rows,
                                gradients.hidden,
                                tokens,
                                {grad_hidden_.data, grad_hidden_.type},
                                direction::from_flat});
  }

  void compute_logits(const linear_params& head, const head_buffers& block,
                      const compacted_token* tokens, const row_layout& rows) {
    move_vectors(call_, engine_, rows.tokens, head.hidden.inner,
                 move_compacted{params_.tokens.rows,
                                head.hidden,
                                tokens,
                                {block.hidden.data, block.hidden.type},
                                direction::to_flat});
    if (head.bias) {
      move_vectors(call_, engine_, rows.tokens, block.logits.inner,
                   repeat_vector{block.logits, column_of(*head.bias)});
    }
    multiply(matrix_of(block.hidden, rows.tokens), transposed(head.weight),
             matrix_of(block.logits, rows.tokens), head.bias.has_value());
    if (head.cap != 0)
      cap_logits(call_, engine_, {rows, {}, {block.logits}, block.logits}, head.cap);
  }

  void clear(const any_view& table) {
    const std::int64_t count = table.extents()[0];
    move_vectors(call_, engine_, count, table.extents()[1],
                 clear_skipped{{1, count, count}, vectors_of(table), nullptr});
  }

  [[nodiscard]] any_view matrix_of(const token_array& vectors, std::int64_t count) const {
    return matrix_beside(params_.student.weight, vectors.data, vectors.type, count, vectors.inner,
                         vectors.token_step / size_of(vectors.type));
  }

  void multiply(const any_view& left, const any_view& right, const any_view& out,
                bool accumulate) const {
    run_product(call_, engine_, params_.student.product, left, right, out, accumulate);
  }

  const call_info& call_;
  Engine& engine_;
  const linear_divergence_params& params_;
  workspace_scope scope_;
  std::int64_t slots_ = 0;
  std::int64_t block_rows_ = 0;
  std::int64_t* slot_of_ = nullptr;  ///< Each token's slot, or -1. Then the number of live ones.
  compacted_token* compacted_ = nullptr;
  head_buffers student_;
  head_buffers teacher_;
  token_array grad_logits_;
  token_array grad_hidden_;
  token_array ones_;  ///< A product with these sums the logits' gradient for the bias.
};

}  // namespace lockstep::detail::inline LOCKSTEP_BUILD
