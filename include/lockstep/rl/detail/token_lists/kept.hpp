// Scoring over kept sets. Each set's logits are gathered into a short row, with -inf for padding.
// The plain kernels score those rows, and their gradient is scattered back.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "lockstep/exec/detail/cpu/loops.hpp"
#include "lockstep/exec/detail/cpu/teams.hpp"
#include "lockstep/rl/detail/logprobs/formula.hpp"
#include "lockstep/rl/detail/token_lists/lists.hpp"

namespace lockstep::detail {

/// A record's target is the token's place in its set, or the sets' width if another shard has it.
struct read_kept_set {
  token_lists lists;
  live_indices tokens;

  template <class Team, class Observer = no_column_observer>
  LOCKSTEP_FORMULA void operator()(const Team& team, std::int64_t number, std::byte* scratch,
                                   Observer observer = {}) const noexcept {
    list_record record;
    if (const live_index token = tokens.within(number, lists.vocabulary)) {
      const std::int64_t place = lists.read(team, number, token.value, record, observer);
      if (place >= 0) {
        const bool is_own = token.value >= lists.first && token.value < lists.first + lists.count;
        record.target = is_own ? place : lists.width();
        if (observer.may_repeat()) lists.drop_repeats(team, number, scratch);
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

/// Reads the sets, and gathers their logits.
template <class Engine>
void gather_kept(const call_info& call, Engine& engine, const read_kept_set& read,
                 const move_kept& gather) {
  const token_lists& lists = read.lists;
  for_each_team(call, engine, lists.rows.tokens, lists.needs(true), read);
  for_each_team(call, engine, lists.rows.tokens, lists.needs(), gather);
}

/// Prefetches each logit of a set, and stamps a hash of its column. Most short sets meet no stamp
/// of their own, and so need no search for repeats.
struct prefetching_observer {
  enum class stamp : std::uint8_t {};  // Unlike a byte, it aliases nothing else.
  static constexpr std::int64_t slots = 1 << 14;
  static constexpr std::int64_t stamp_values = 255;

  LOCKSTEP_FORMULA void see(std::int64_t column) noexcept {
#if !defined(__CUDA_ARCH__)
    prefetch(row, column * step);
#endif
    has_met_own |= stamps[column & (slots - 1)] == own;
    stamps[column & (slots - 1)] = own;
  }
  [[nodiscard]] LOCKSTEP_FORMULA bool may_repeat() const noexcept { return has_met_own; }

  const std::byte* row;
  std::int64_t step;
  stamp* stamps;
  stamp own;
  bool has_met_own = false;
};

/// Nearly every logit is a cache miss. So the CPU gathers a set's logits only after it has read the
/// next set.
template <on_cpu Engine>
void gather_kept(const call_info& call, Engine& engine, const read_kept_set& read,
                 const move_kept& gather) {
  using observer = prefetching_observer;
  const row_layout& rows = read.lists.rows;
  const team_needs needs = read.lists.needs(true);
  const int workers =
      engine.workers_for(rows.tokens, needs.nanoseconds * static_cast<double>(rows.tokens));
  const worker_buffers scratch(call, engine.workspace, workers, needs.scratch_bytes);
  const worker_buffers tables(call, engine.workspace, workers, observer::slots);
  const token_array& whole = gather.whole;
  engine.parallel_for(rows.tokens, workers, [&](std::int64_t begin, std::int64_t end, int worker) {
    const read_kept_set own_read = read;  // Copies, which the stores cannot alias.
    const move_kept own_gather = gather;
    auto* const stamps = tables.of<observer::stamp>(worker);
    for (std::int64_t number = begin; number <= end; ++number) {
      if (number < end) {
        const std::int64_t turn = (number - begin) % observer::stamp_values;
        if (turn == 0) std::memset(stamps, 0, observer::slots);
        own_read(
            single_thread{}, number, scratch.of(worker),
            observer{whole.at(rows.address_of(number)), whole.inner_stride * size_of(whole.type),
                     stamps, static_cast<observer::stamp>(turn + 1)});
      }
      if (number > begin) own_gather(single_thread{}, number - 1, nullptr);
    }
  });
}

/// A call's kept sets, and the short rows of their logits.
template <class Engine>
class kept_logits {
 public:
  /// Checks the tokens and the sets, and gathers `params.logits`. If those are absent, it takes
  /// only their type and extent.
  kept_logits(const call_info& call, Engine& engine, const logprobs_params& params,
              const token_array& kept)
      : call_(call),
        engine_(engine),
        scope_(call, engine.workspace),
        lists_(token_lists::in(call, scope_, "kept", params.tokens.rows, kept, params.first_column,
                               params.logits.inner, params.limit.bound)),
        params_(params) {
    check_indices(call, engine, params.tokens, params.limit);
    params_.logits = new_rows();
    const read_kept_set read{lists_, params.tokens};
    if (params.logits.present) {
      gather_kept(call, engine, read,
                  move_kept{lists_, params.logits, params_.logits, direction::to_flat});
    } else {
      for_each_team(call, engine, lists_.rows.tokens, lists_.needs(true), read);
    }
    lists_.require_in_vocabulary(call, engine, "kept", params.limit.table);
    require_each(call, engine, lists_.rows.tokens, token_is_kept_test{lists_.rows, lists_.records});
    params_.tokens = lists_.targets();
    params_.limit = {"tokens", params.limit.table, lists_.width() + 1, true};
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
