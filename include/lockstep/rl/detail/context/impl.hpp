// Runs a call's kernels in the rounds of skeletons/pieces.hpp, if its `.context` says that the rows
// are cut.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "lockstep/comm/detail/run_collective.hpp"
#include "lockstep/core/detail/function_ref.hpp"
#include "lockstep/exec/detail/cpu/loops.hpp"
#include "lockstep/exec/detail/cpu/rows.hpp"
#include "lockstep/exec/detail/operation.hpp"
#include "lockstep/reduce/detail/all_gather_records.hpp"
#include "lockstep/rl/context_shard.hpp"
#include "lockstep/rl/detail/context/formula.hpp"

namespace lockstep::detail {

struct even_length_test {
  row_layout rows;

  LOCKSTEP_FORMULA check_result operator()(std::int64_t row) const noexcept {
    return {rows[row].length % 2 != 0, {row, 0, rows[row].length, 0}};
  }
  [[noreturn]] static void refuse(const call_info& call, const fault_details& facts) {
    call.refuse_shape(text("this rank's row ", facts.row), text(facts.value, " tokens long"),
                      "zigzag needs", "two equal halves",
                      "pad each whole row to a multiple of twice the group's size, then cut it");
  }
};

/// Whether other ranks hold pieces of this rank's rows.
inline bool is_cut(const std::optional<context_shard>& context) noexcept {
  return context && context->group.get().size() > 1;
}

inline namespace LOCKSTEP_BUILD {

/// A call in its context-parallel group, which is `local` for a call without one.
class context_call {
 public:
  context_call(const collective_call& coll, const std::optional<context_shard>& context)
      : coll_(coll), context_(context) {
    if (!context || context->layout == context_layout::blocks) return;
    if (context->layout != context_layout::zigzag)
      coll.call().refuse("context.layout", "missing", "give context_layout::blocks or zigzag");
  }

  [[nodiscard]] const call_info& call() const noexcept { return coll_.call(); }

  /// Refuses rows that the layout cannot cut. `run` does so too, so this is for a call that writes
  /// before it runs.
  template <class Engine>
  void check_rows(Engine& engine, const row_layout& rows) const {
    if (coll_.is_alone() || context_->layout != context_layout::zigzag) return;
    if (rows.offsets != nullptr) {
      require_each(call(), engine, rows.count, even_length_test{rows});
    } else if (rows.count > 0 && rows.longest % 2 != 0) {
      even_length_test::refuse(call(), {0, 0, rows.longest, 0});
    }
  }

  /// Calls `launch(params)` once for whole rows, and else for each round and half. The program that
  /// it launches records `recorded_rounds` rounds.
  template <class Engine>
  void run(Engine& engine, const row_params& params, int recorded_rounds,
           function_ref<void(const row_params&)> launch) {
    if (coll_.is_alone()) return launch(params);
    run_rounds(engine, params, recorded_rounds, launch);
  }

  /// `run` for a row program.
  template <class Engine, class Program>
  void for_each_piece(Engine& engine, const row_params& params, int recorded_rounds,
                      const Program& program, accumulator_target target = {}) {
    run(engine, params, recorded_rounds,
        [&](const row_params& each) { for_each_row(call(), engine, each, program, target); });
  }

 private:
  template <class Engine>
  [[gnu::noinline]] void run_rounds(Engine& engine, const row_params& params, int recorded_rounds,
                                    function_ref<void(const row_params&)> launch) {
    const row_layout& rows = params.rows;
    check_rows(engine, rows);
    const int halves = context_->layout == context_layout::zigzag ? 2 : 1;
    const int rounds = std::max(recorded_rounds, 1);
    if (!std::exchange(has_begun_, true)) {
      coll_.begin(call_terms{
          .label = context_->label,
          .reduction = halves == 2 ? "zigzag" : "blocks",
          .settings = {setting{"rows", rows.count}, setting{"rounds of sums", recorded_rounds}}});
    }
    const std::vector<std::int64_t> counts(to_size(coll_.size()), rows.count * halves);
    const std::int64_t in_round = checked_multiply(call(), counts[0], coll_.size());
    workspace_scope scope(call(), engine.workspace);
    auto* const records = scope.take<piece_record>(checked_multiply(call(), in_round, rounds));
    row_params each{rows, params.mask, params.inputs};
    row_pieces& pieces = each.pieces;
    pieces = {records, rows.count, coll_.size(), coll_.rank(), halves, 0, recorded_rounds};
    for (pieces.round = 0; pieces.round != rounds; ++pieces.round) {
      for (pieces.half = 0; pieces.half != halves; ++pieces.half) {
        for_each_index(call(), engine, rows.count, clear_record{rows, pieces});
        recorded_rounds > 0 ? launch(each)
                            : for_each_row(call(), engine, each, record_span_program{});
      }
      all_gather_records(coll_, engine, records + pieces.round * in_round, counts);
    }
    each.outputs = params.outputs;
    pieces.round = row_pieces::last_round;
    for (pieces.half = 0; pieces.half != halves; ++pieces.half) launch(each);
    engine.conclude(call());
  }

  const collective_call& coll_;
  const std::optional<context_shard>& context_;
  bool has_begun_ = false;
};

/// Runs `body(a context_call)`. With a context, whatever that throws reaches the group's ranks.
template <class Body>
LOCKSTEP_INLINE void run_in_context(const call_info& call,
                                    const std::optional<context_shard>& context, const Body& body) {
  run_collective(call, context ? context->group.get() : local, [&](const collective_call& coll) {
    context_call cut(coll, context);
    body(cut);
  });
}

/// For the terms of a collective over all ranks, whose `.context` they all give or all leave out.
inline setting context_setting(const std::optional<context_shard>& context) noexcept {
  return context ? setting{"context", 1} : setting{};
}

/// Refuses a collective whose ranks hold only some pieces of their rows. Call it after `begin`.
LOCKSTEP_LAZY
void require_all_pieces(const collective_call& coll, const std::optional<context_shard>& context) {
  if (!context) return;
  const communicator& group = context->group;
  // Each whole group adds 0.
  std::int64_t balance = group.rank() == 0 ? 1 - group.size() : 1;
  all_reduce_words(coll, &balance, sizeof balance, op::sum);
  if (balance == 0) return;
  coll.call().refuse("comm", "without some ranks of context.group",
                     "give one that has both the data-parallel and the context-parallel ranks");
}

}  // namespace LOCKSTEP_BUILD
}  // namespace lockstep::detail
