// The state of a call that scores given tokens, whether its logits are whole or come in tiles.
#pragma once

#include <cstdint>
#include <vector>

#include "lockstep/rl/detail/logprobs/impl.hpp"
#include "lockstep/rl/detail/logprobs_at/formula.hpp"
#include "lockstep/rl/detail/token_lists/shards.hpp"

namespace lockstep::detail::inline LOCKSTEP_BUILD {

/// The operands that have a list for each position, beside those of `logprobs_params`.
struct given_operands {
  token_array tokens;
  token_array grad_logprobs = {};  ///< This and the next are absent in the forward pass.
  token_array saved_logsumexp = {};
};

template <class Engine>
class given_tokens {
 public:
  /// Checks the lists, and gives `params` their first tokens as its own.
  given_tokens(const call_info& call, Engine& engine, logprobs_params& params,
               const given_operands& operands, const vocab_window& window, int rank = 0,
               int ranks = 1)
      : call_(call),
        engine_(engine),
        scope_(call, engine.workspace),
        lists_(token_lists::in(call, scope_, "tokens", params.tokens.rows, operands.tokens,
                               window.first, window.count, window.vocabulary)),
        saved_logsumexp_(operands.saved_logsumexp),
        of_ranks_(scope_.take<float>(checked_multiply(call, lists_.entries(), ranks))),
        values_(of_ranks_ + rank * lists_.entries()) {
    for_each_team(call, engine, lists_.rows.tokens, lists_.needs(operands.grad_logprobs.present),
                  read_given_tokens{lists_, params.tokens.mask, operands.grad_logprobs, values_});
    lists_.require_in_vocabulary(call, engine, "tokens", params.limit.table);
    params.tokens = lists_.targets();
    params.limit.already_checked = true;
  }

  [[nodiscard]] const token_lists& lists() const noexcept { return lists_; }

  /// What the softmax's backward kernel takes.
  [[nodiscard]] gradient_params upstream(const token_array& grad = {}) const noexcept {
    return {lists_.each(&list_record::rounded_grad), {}, saved_logsumexp_, {}, grad, true};
  }

  // These two are as in `no_tile_work`.
  void read(const logprobs_params& tile, const token_array& numbers) const {
    visit(saved_logsumexp_.present ? step::differentiate : step::gather, tile, numbers,
          tile.logits);
  }
  void amend(const logprobs_params& tile, const token_array& numbers,
             const token_array& grad) const {
    visit(step::scatter, tile, numbers, grad);
  }

  /// Ends the forward pass. The log-probs of `params` have the axes of the lists.
  void finish(const collective_call& coll, const logprobs_params& params,
              const partial_table& table) const {
    gather_partials(coll, engine_, lists_, table);
    if (table.ranks > 1) {
      all_gather_records(coll, engine_, of_ranks_,
                         std::vector<std::int64_t>(to_size(table.ranks), lists_.entries()));
    }
    for_each_team(call_, engine_, lists_.rows.tokens, lists_.needs(),
                  write_given_logprobs{lists_, table, of_ranks_, params.scale, params.logprobs,
                                       params.logsumexp});
    engine_.conclude(call_);
  }

 private:
  using step = visit_given_tokens::step;

  void visit(step what, const logprobs_params& tile, const token_array& numbers,
             const token_array& array) const {
    for_each_team(call_, engine_, tile.tokens.rows.tokens, lists_.needs(),
                  visit_given_tokens{lists_, what, values_, tile.tokens.rows, array,
                                     tile.first_column - lists_.first, numbers, saved_logsumexp_,
                                     tile.scale});
  }

  const call_info& call_;
  Engine& engine_;
  workspace_scope scope_;
  token_lists lists_;
  token_array saved_logsumexp_;
  float* of_ranks_;
  float* values_;  ///< Each entry's logit, or in the backward pass its gradient.
};

}  // namespace lockstep::detail::inline LOCKSTEP_BUILD
