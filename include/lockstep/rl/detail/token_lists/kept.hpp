// Scoring over kept sets. Each set's logits are gathered into a short row, with -inf for padding.
// The plain kernels score those rows, and their gradient is scattered back.
#pragma once

#include <cstddef>
#include <cstdint>

#include "lockstep/exec/detail/cpu/loops.hpp"
#include "lockstep/exec/detail/cpu/teams.hpp"
#include "lockstep/rl/detail/logprobs/formula.hpp"
#include "lockstep/rl/detail/token_lists/lists.hpp"

namespace lockstep::detail {

/// A record's target is the token's place in its set, or the sets' width if another shard has it.
struct read_kept_set {
  token_lists lists;
  live_indices tokens;

  template <class Team>
  LOCKSTEP_FORMULA void operator()(const Team& team, std::int64_t number,
                                   std::byte* scratch) const noexcept {
    list_record record;
    if (const live_index token = tokens.within(number, lists.vocabulary)) {
      const std::int64_t place = lists.read(team, number, token.value, record);
      if (place >= 0) {
        const bool is_own = token.value >= lists.first && token.value < lists.first + lists.count;
        record.target = is_own ? place : lists.width();
        lists.drop_repeats(team, number, scratch);
      } else {
        record.missing = token.value;
      }
    }
    lists.close(team, number, record);
  }
};

struct token_is_kept_test {
  row_layout rows;
  const list_record* records;

  LOCKSTEP_FORMULA check_result operator()(std::int64_t number) const noexcept {
    if (records[number].missing < 0) return {};
    const token_address known = rows.place_of(number);
    return {true, {known.row.index, known.column, records[number].missing, 0}};
  }
  [[noreturn]] static void refuse(const call_info& call, const fault_details& facts) {
    call.refuse("kept",
                text("without its token ", facts.value, " at batch row ", facts.row, ", column ",
                     facts.column),
                "give each token the set that it was drawn from, or mask that position out");
  }
};

/// Copies between whole rows and the sets' short ones.
struct move_kept {
  token_lists lists;
  token_array whole;  ///< If absent, only the padding of the short rows is written.
  token_array kept;
  direction way;

  template <class Team>
  LOCKSTEP_FORMULA void operator()(const Team& team, std::int64_t number,
                                   std::byte* /*scratch*/) const noexcept {
    if (lists.records[number].target < 0) return;
    if (kept.type == dtype::f32) return move<float>(team, number);
    kept.type == dtype::bf16 ? move<bf16>(team, number) : move<f16>(team, number);
  }

  template <class T, class Team>
  LOCKSTEP_FORMULA void move(const Team& team, std::int64_t number) const noexcept {
    const token_address position = lists.rows.address_of(number);
    const std::int32_t* const columns = lists.columns + number * lists.width();
    T* const row = whole.at<T>(position);
    T* const own = kept.at<T>(position);
    if (way == direction::from_flat) {
      return share_out(team, lists.width(), [&](std::int64_t at) {
        if (columns[at] >= 0) row[columns[at] * whole.inner_stride] = own[at];
      });
    }
    const T padding = static_cast<float>(-infinity);
    share_out(team, lists.width(), [&](std::int64_t at) {
      if (columns[at] < 0) {
        own[at] = padding;
      } else if (whole.present) {
        own[at] = row[columns[at] * whole.inner_stride];
      }
    });
  }
};

inline namespace LOCKSTEP_BUILD {

/// A call's kept sets, and the short rows of their logits.
template <class Engine>
class kept_logits {
 public:
  /// Checks the tokens and the sets. Of `params.logits` it takes only the type and the extent.
  kept_logits(const call_info& call, Engine& engine, const logprobs_params& params,
              const token_array& kept)
      : call_(call),
        engine_(engine),
        scope_(call, engine.workspace),
        lists_(token_lists::in(call, scope_, "kept", params.tokens.rows, kept, params.first_column,
                               params.logits.inner, params.limit.bound)),
        params_(params) {
    check_indices(call, engine, params.tokens, params.limit);
    for_each_team(call, engine, lists_.rows.tokens, lists_.needs(true),
                  read_kept_set{lists_, params.tokens});
    lists_.require_in_vocabulary(call, engine, "kept", params.limit.table);
    require_each(call, engine, lists_.rows.tokens, token_is_kept_test{lists_.rows, lists_.records});
    params_.tokens = lists_.targets();
    params_.limit = {"tokens", params.limit.table, lists_.width() + 1, true};
    params_.logits = new_rows();
    params_.first_column = 0;
  }

  [[nodiscard]] const token_lists& lists() const noexcept { return lists_; }
  /// The call's parameters, with the short rows as its logits.
  [[nodiscard]] const logprobs_params& params() const noexcept { return params_; }

  /// Memory for more rows like the short ones.
  [[nodiscard]] token_array new_rows() {
    const dtype type = params_.logits.type;
    const std::int64_t step = lists_.width() * size_of(type);
    return {.data = scope_.take(checked_multiply(call_, lists_.rows.tokens, step)),
            .row_step = lists_.rows.offsets == nullptr ? lists_.rows.longest * step : 0,
            .token_step = step,
            .inner = lists_.width(),
            .type = type,
            .present = true};
  }

  void move(const token_array& whole, direction way) const {
    for_each_team(call_, engine_, lists_.rows.tokens, lists_.needs(),
                  move_kept{lists_, whole, params_.logits, way});
  }

 private:
  const call_info& call_;
  Engine& engine_;
  workspace_scope scope_;
  token_lists lists_;
  logprobs_params params_;
};

/// Does the work of a backward kernel over kept sets.
template <class Engine, class Kernel>
void kept_logits_grad(const call_info& call, Engine& engine, const logprobs_params& params,
                      const token_array& kept, const gradient_params& backward, Kernel kernel) {
  const kept_logits<Engine> sets(call, engine, params, kept);
  sets.move(params.logits, direction::to_flat);
  gradient_params of_sets = backward;
  of_sets.grad = sets.params().logits;
  kernel(call, engine, sets.params(), of_sets);
  // With no incoming gradient, the kernel streams zeros and reads nothing.
  kernel(call, engine, {sets.params().tokens, sets.params().limit, backward.grad, params.scale},
         {{}, {}, {}, {}, backward.grad, true});
  sets.move(backward.grad, direction::from_flat);
  engine.conclude(call);
}

}  // namespace LOCKSTEP_BUILD
}  // namespace lockstep::detail
