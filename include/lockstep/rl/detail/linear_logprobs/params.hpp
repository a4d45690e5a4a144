// The checked operands of a linear head, and of its gradient.
#pragma once

#include <cstdint>
#include <optional>

#include "lockstep/embed/detail/vocab_window.hpp"
#include "lockstep/exec/detail/skeletons/element_run.hpp"
#include "lockstep/rl/detail/logprobs/formula.hpp"
#include "lockstep/rl/matrix_product.hpp"

namespace lockstep::detail {

/// The checked arguments that the forward and backward passes share. The logit scale is folded into
/// the temperature and the cap, since s * z capped at c is s times z capped at c / s.
struct linear_params {
  logprobs_params logprobs;  ///< Its logits are absent.
  token_array hidden;
  const any_view& weight;
  vocab_window window;
  const product_function& product;
  double cap;  ///< The soft cap, or 0 for none.
  std::int64_t workspace_bytes;
  std::optional<std::int64_t> most_live_tokens;
  std::optional<any_view> bias = {};  ///< As a table of one column.
};

struct linear_gradients {
  gradient_params upstream;
  token_array hidden;
  const any_view* weight;
  bool accumulates;
  std::optional<any_view> bias = {};  ///< As a table of one column.
  bool skips_zeros = true;            ///< Leaves out the tokens whose `upstream` gradients are 0.
};

/// A table's rows as the vectors of one row of tokens.
inline token_array vectors_of(const any_view& table) noexcept {
  const bool has_steps = table.extents()[0] > 1;
  return {.data = bytes_of(table),
          .token_step = has_steps ? table.strides()[0] * size_of(table.type()) : 0,
          .inner_stride = table.extents()[1] > 1 ? table.strides()[1] : 1,
          .inner = table.extents()[1],
          .type = table.type(),
          .present = true};
}

/// The elements of a table of one column, such as a bias.
inline element_run column_of(const any_view& table) noexcept {
  return {bytes_of(table), table.type(), table.strides()[0]};
}

}  // namespace lockstep::detail
