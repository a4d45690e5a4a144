// Linear log-probs over kept sets. Only the listed rows of the weight are read, so there are no
// tiles and no matrix products.
#pragma once

#include <cstdint>

#include "lockstep/rl/detail/linear_logprobs/params.hpp"
#include "lockstep/rl/detail/listed_rows/cpu.hpp"
#include "lockstep/rl/detail/soft_cap/impl.hpp"
#include "lockstep/rl/detail/token_lists/kept.hpp"

namespace lockstep::detail::inline LOCKSTEP_BUILD {

/// The logits of each position's kept set, from the hidden states.
template <class Engine>
class kept_head : public kept_logits<Engine> {
 public:
  kept_head(const call_info& call, Engine& engine, const linear_params& head,
            const token_array& kept)
      : kept_logits<Engine>(call, engine, with_window(head), kept),
        call_(call),
        engine_(engine),
        head_(head) {
    const token_lists& lists = this->lists();
    const token_array& logits = this->params().logits;
    dot_listed_rows(call, engine,
                    dot_params{lists,
                               {lists.rows, head.hidden},
                               rows_of(head.weight),
                               head.bias ? column_of(*head.bias) : element_run{},
                               {logits.data, logits.type}});
    if (head.cap == 0) return;
    cap_logits(call, engine, {lists.rows, {}, {logits}, logits}, head.cap);
    this->move({}, direction::to_flat);  // The cap has raised the padding from -inf.
  }

  template <class Kernel>
  void backward(const linear_gradients& gradients, Kernel kernel) {
    const token_lists& lists = this->lists();
    const token_array& logits = this->params().logits;
    gradient_params backward = gradients.upstream;
    const token_array grad = backward.grad = head_.cap == 0 ? logits : this->new_rows();
    backward.is_partial = lists.count < lists.vocabulary;
    kernel(call_, engine_, this->params(), backward);
    if (head_.cap != 0)
      cap_logits_grad(call_, engine_, {lists.rows, {}, {logits, grad}, grad}, head_.cap);

    const element_run weights{grad.data, grad.type};
    const std::int64_t columns = head_.weight.extents()[0];
    workspace_scope scope(call_, engine_.workspace);
    entry_groups groups;
    if (gradients.weight != nullptr || gradients.bias)
      groups = group_entries(call_, engine_, scope, entries_as_tokens(lists, columns));
    if (gradients.weight != nullptr) {
      sum_listed_rows(call_, engine_,
                      sum_params{lists,
                                 weights,
                                 groups,
                                 {lists.rows, head_.hidden},
                                 rows_of(*gradients.weight),
                                 gradients.accumulates});
    }
    if (gradients.bias) {
      for_each_team(
          call_, engine_, columns, team_needs{5},
          sum_weights{weights, groups, column_of(*gradients.bias), gradients.accumulates});
    }
    // Last, since it may overwrite the hidden states.
    if (gradients.hidden.present) {
      sum_listed_rows(
          call_, engine_,
          sum_params{
              lists, weights, {}, rows_of(head_.weight), {lists.rows, gradients.hidden}, false});
    }
    engine_.conclude(call_);
  }

 private:
  static logprobs_params with_window(const linear_params& head) noexcept {
    logprobs_params params = head.logprobs;
    params.logits = {.inner = head.window.count, .type = head.hidden.type};
    params.first_column = head.window.first;
    return params;
  }
  static vector_list rows_of(const any_view& table) noexcept {
    const std::int64_t count = table.extents()[0];
    return {{1, count, count}, vectors_of(table)};
  }

  const call_info& call_;
  Engine& engine_;
  const linear_params& head_;
};

}  // namespace lockstep::detail::inline LOCKSTEP_BUILD
