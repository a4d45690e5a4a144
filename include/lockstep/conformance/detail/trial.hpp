// A trial is one seeded collective of any kind, checked against a result that each rank computes
// by itself.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <iterator>
#include <numeric>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lockstep/conformance/detail/sample.hpp"
#include "lockstep/reduce/async.hpp"
#include "lockstep/reduce/rebalance.hpp"
#include "lockstep/reduce/send.hpp"
#include "lockstep/reduce/uneven.hpp"

namespace lockstep::detail {

enum class call_kind : std::uint8_t {
  barrier,
  all_reduce,
  all_reduce_async,
  reduce,
  reduce_scatter,
  all_reduce_coalesced,
  broadcast,
  broadcast_coalesced,
  gather,
  scatter,
  all_gather,
  all_gather_coalesced,
  all_to_all,
  gather_rows,
  rebalance_rows,
  send,
};

inline constexpr std::string_view call_names[] = {
    "barrier",    "all_reduce",          "all_reduce_async",
    "reduce",     "reduce_scatter",      "all_reduce_coalesced",
    "broadcast",  "broadcast_coalesced", "gather",
    "scatter",    "all_gather",          "all_gather_coalesced",
    "all_to_all", "gather_rows",         "rebalance_rows",
    "send"};

/// The dtypes that have every reduction.
inline constexpr int dtype_count = static_cast<int>(dtype::f64) + 1;

struct trial {
  call_kind kind = call_kind::all_reduce;
  dtype type = dtype::f32;
  op how = op::sum;
  int root = 0;  ///< For `send`, the sender. The next rank receives.
  bool is_uneven = false;
  std::int64_t rows = 2;  ///< The most for one rank.
  std::int64_t width = 3;
  std::int64_t seed = 0;
  std::string_view label = {};
  int line = 1;

  static trial random(std::int64_t seed, int ranks, std::int64_t widest) {
    return {static_cast<call_kind>(draw(std::ssize(call_names), seed, 1)),
            static_cast<dtype>(draw(dtype_count, seed, 2)),
            static_cast<op>(draw(static_cast<int>(op::logical_or) + 1, seed, 3)),
            static_cast<int>(draw(ranks, seed, 4)),
            draw(2, seed, 5) == 0,
            draw(8, seed, 6) == 0 ? 0 : 1 + draw(3, seed, 7),
            draw(widest + 1, seed, 8),
            seed};
  }

  [[nodiscard]] bool reduces() const noexcept {
    return kind >= call_kind::all_reduce && kind <= call_kind::all_reduce_coalesced;
  }

  /// What `rank` holds. Sums and products are exact in every dtype and order, for up to 64 ranks.
  [[nodiscard]] double value(int rank, std::int64_t index) const noexcept {
    if (type == dtype::boolean) return static_cast<double>(draw(2, seed, rank, index));
    if (!reduces()) return static_cast<double>(draw(100, seed, rank, index));
    const std::int64_t most = rank < 6 ? 2 : 1;
    const std::int64_t least = type <= dtype::u64 ? 0 : -most;
    return static_cast<double>(least + draw(most - least + 1, seed, rank, index));
  }

  [[nodiscard]] double reduced(int ranks, std::int64_t index) const noexcept {
    double sum = 0;
    double product = 1;
    double least = infinity;
    double most = -infinity;
    int trues = 0;
    for (int rank = 0; rank < ranks; ++rank) {
      const double next = value(rank, index);
      sum += next;
      product *= next;
      least = std::min(least, next);
      most = std::max(most, next);
      trues += next != 0 ? 1 : 0;
    }
    const double results[] = {sum,
                              type < dtype::f16 ? std::trunc(sum / ranks) : sum / ranks,
                              least,
                              most,
                              product,
                              trues == ranks ? 1.0 : 0.0,
                              trues > 0 ? 1.0 : 0.0};
    return results[static_cast<int>(how)];
  }

  /// A transport may multiply by the reciprocal of the ranks, or round a quotient twice.
  [[nodiscard]] double tolerance() const noexcept {
    if (how != op::mean || type < dtype::f16) return 0;
    const dtype part = part_type(type);
    return part == dtype::bf16 ? 0x1p-7 : part == dtype::f16 ? 0x1p-10 : 0x1p-22;
  }
};

inline namespace LOCKSTEP_BUILD {

template <class Exec>
class trial_run {
 public:
  trial_run(Exec& exec, communicator& comm, const trial& plan)
      : exec_(exec),
        comm_(comm),
        trial_(plan),
        samples_(exec, draw(INT32_MAX, plan.seed, comm.rank())) {}

  /// Throws `conformance_failure` for a wrong result, or for a mismatch that changed an operand.
  void operator()() {
    try {
      dispatch();
    } catch (const collective_mismatch& mismatch) {
      // A mismatch that was only reported to this rank may have cut a correct transfer short.
      if (!mismatch.calls.empty()) samples_.must_be_unchanged();
      throw;
    } catch (const conformance_failure& wrong) {
      throw conformance_failure(
          text(wrong.what(), ", on rank ", me_, " of ", ranks_, " in ",
               call_names[static_cast<int>(trial_.kind)], " of ", name_of(trial_.type),
               trial_.reduces() ? text(", ", name_of(trial_.how)) : "", ", seed ", trial_.seed));
    }
  }

 private:
  void dispatch() {
    switch (trial_.kind) {
      case call_kind::barrier: return barrier(comm_, {trial_.label}, site_);
      case call_kind::all_reduce:
      case call_kind::reduce:
      case call_kind::broadcast: return run_in_place();
      case call_kind::all_reduce_async: return run_two_async();
      case call_kind::reduce_scatter:
      case call_kind::scatter: return run_scatter();
      case call_kind::gather:
      case call_kind::all_gather:
      case call_kind::gather_rows: return run_gather();
      case call_kind::all_to_all: return run_all_to_all();
      case call_kind::rebalance_rows: return run_rebalance();
      case call_kind::send: return run_send();
      default: return run_coalesced();
    }
  }

  /// `of`'s values, from its row `first` on.
  [[nodiscard]] static element_values values_of(const trial& of, int rank, std::int64_t first = 0) {
    return [=](std::int64_t index) { return of.value(rank, first * of.width + index); };
  }

  [[nodiscard]] element_values reduced(const trial& of, std::int64_t first = 0) const {
    return [=, ranks = ranks_](std::int64_t index) {
      return of.reduced(ranks, first * of.width + index);
    };
  }

  /// `counts[r]` rows of `part_from(r)`, for each rank in turn.
  template <class Parts>
  [[nodiscard]] element_values concatenated(const trial& of,
                                            const std::vector<std::int64_t>& counts,
                                            const Parts& part_from) const {
    std::vector<element_values> parts;
    parts.reserve(counts.size());
    for (int rank = 0; rank < ranks_; ++rank) parts.push_back(part_from(rank));
    return [=, width = of.width](std::int64_t index) {
      std::size_t rank = 0;
      for (; index >= counts[rank] * width; ++rank) index -= counts[rank] * width;
      return parts[rank](index);
    };
  }

  /// A number of rows for each rank. `row` tells several such lists apart.
  [[nodiscard]] std::vector<std::int64_t> counts(int row = 0) const {
    std::vector<std::int64_t> list(to_size(ranks_), trial_.rows);
    for (int rank = 0; trial_.is_uneven && rank < ranks_; ++rank)
      list[to_size(rank)] = draw(trial_.rows + 1, trial_.seed, row, rank);
    return list;
  }

  [[nodiscard]] number_list if_uneven(const std::vector<std::int64_t>& list) const {
    return trial_.is_uneven ? number_list(list) : number_list();
  }

  static std::int64_t rows_before(const std::vector<std::int64_t>& list, int rank) noexcept {
    return std::accumulate(list.begin(), list.begin() + rank, std::int64_t{0});
  }

  const sample& make_input(std::int64_t rows) {
    return samples_.make(trial_.type, rows, trial_.width, values_of(trial_, me_));
  }
  const sample& make_output(std::int64_t rows) {
    return samples_.make(trial_.type, rows, trial_.width);
  }

  void run_in_place() {
    const sample& values = make_input(trial_.rows);
    if (trial_.kind == call_kind::broadcast) {
      broadcast(exec_, comm_, values.any(), {trial_.root, trial_.label}, site_);
      return values.must_hold(values_of(trial_, trial_.root));
    }
    const bool is_rooted = trial_.kind == call_kind::reduce;
    is_rooted ? reduce(exec_, comm_, values.any(), {trial_.how, trial_.root, trial_.label}, site_)
              : all_reduce(exec_, comm_, values.any(), {trial_.how, trial_.label}, site_);
    if (is_rooted && me_ != trial_.root) return values.must_be_unchanged();
    values.must_hold(reduced(trial_), trial_.tolerance());
  }

  void run_two_async() {
    const sample& first = make_input(trial_.rows);
    const sample& second = make_input(trial_.rows + 1);
    const pending earlier =
        all_reduce_async(exec_, comm_, first.any(), {trial_.how, trial_.label}, site_);
    const pending later =
        all_reduce_coalesced_async(exec_, comm_, {second.any()}, {.op = trial_.how}, site_);
    later.wait();
    expect(earlier.is_done(), "asynchronous calls ended out of order");
    earlier.wait();
    first.must_hold(reduced(trial_), trial_.tolerance());
    second.must_hold(reduced(trial_), trial_.tolerance());
  }

  void run_scatter() {
    const std::vector<std::int64_t> rows = counts();
    const sample& values = make_input(rows_before(rows, ranks_));
    const sample& out = make_output(rows[to_size(me_)]);
    if (trial_.kind == call_kind::scatter) {
      scatter(exec_, comm_, me_ == trial_.root ? values.any() : any_view(),
              {out.any(), trial_.root, if_uneven(rows), trial_.label}, site_);
      out.must_hold(values_of(trial_, trial_.root, rows_before(rows, me_)));
    } else {
      reduce_scatter(exec_, comm_, values.any(),
                     {out.any(), trial_.how, if_uneven(rows), trial_.label}, site_);
      out.must_hold(reduced(trial_, rows_before(rows, me_)), trial_.tolerance());
    }
    values.must_be_unchanged();
  }

  void run_gather() {
    const std::vector<std::int64_t> rows = counts();
    const sample& values = make_input(rows[to_size(me_)]);
    const element_values all =
        concatenated(trial_, rows, [&](int rank) { return values_of(trial_, rank); });
    const sample& out = make_output(rows_before(rows, ranks_));
    if (trial_.kind == call_kind::gather_rows) {
      const auto found = gather_rows(exec_, comm_, values.any(), {.label = trial_.label}, site_);
      expect(found.counts == rows && found.rows.any().size() == out.any().size(),
             "the counts are wrong");
      samples_.copy_of(found.rows.any()).must_hold(all);
    } else if (trial_.kind == call_kind::gather) {
      gather(exec_, comm_, values.any(), {out.any(), trial_.root, if_uneven(rows), trial_.label},
             site_);
      me_ == trial_.root ? out.must_hold(all) : out.must_be_unchanged();
    } else {
      all_gather(exec_, comm_, values.any(), {out.any(), if_uneven(rows), trial_.label}, site_);
      out.must_hold(all);
    }
    values.must_be_unchanged();
  }

  void run_all_to_all() {
    std::vector<std::int64_t> received(to_size(ranks_));
    for (int rank = 0; rank < ranks_; ++rank) received[to_size(rank)] = counts(rank)[to_size(me_)];
    const sample& values = make_input(rows_before(counts(me_), ranks_));
    const sample& out = make_output(rows_before(received, ranks_));
    all_to_all(exec_, comm_, values.any(),
               {out.any(), if_uneven(counts(me_)), if_uneven(received), trial_.label}, site_);
    out.must_hold(concatenated(trial_, received, [&](int rank) {
      return values_of(trial_, rank, rows_before(counts(rank), me_));
    }));
    values.must_be_unchanged();
  }

  void run_rebalance() {
    const std::vector<std::int64_t> rows = counts();
    const sample& values = make_input(rows[to_size(me_)]);
    std::vector<std::int64_t> tokens(to_size(rows[to_size(me_)]));
    for (std::size_t row = 0; row < tokens.size(); ++row)
      tokens[row] = draw(50, trial_.seed, me_, row);
    const row_plan plan = balance_by_tokens(comm_, tokens, {trial_.label}, site_);
    const any_tensor moved = rebalance_rows(exec_, comm_, values.any(), {plan}, site_);
    const any_tensor back = restore_rows(exec_, comm_, moved.any(), {plan}, site_);
    const element_values all =
        concatenated(trial_, rows, [&](int rank) { return values_of(trial_, rank); });
    expect(moved.any().size() == plan.rows() * trial_.width &&
               back.any().size() == values.any().size(),
           "a result has the wrong number of rows");
    samples_.copy_of(moved.any()).must_hold([&](std::int64_t index) {
      return all(plan.origins()[to_size(index / trial_.width)] * trial_.width +
                 index % trial_.width);
    });
    samples_.copy_of(back.any()).must_hold(values_of(trial_, me_));
  }

  void run_send() {
    const int receiver = (trial_.root + 1) % ranks_;
    if (ranks_ == 1 || (me_ != trial_.root && me_ != receiver)) return;
    const sample& values = make_input(trial_.rows);
    me_ == receiver ? receive(exec_, comm_, values.any(), {trial_.root, trial_.label}, site_)
                    : send(exec_, comm_, values.any(), {receiver, trial_.label}, site_);
    values.must_hold(values_of(trial_, trial_.root));
  }

  /// The trial's own tensor, among small ones of other dtypes, some listed twice.
  void run_coalesced() {
    const bool gathers = trial_.kind == call_kind::all_gather_coalesced;
    std::vector<trial> parts(to_size(1 + draw(8, trial_.seed, 20)), trial_);
    std::vector<const sample*> results;
    std::vector<any_view> list;
    std::vector<any_view> outs;
    for (std::size_t i = 0; i < parts.size(); ++i) {
      trial& part = parts[i];
      if (i != parts.size() / 2) {
        part = trial::random(draw(INT32_MAX, trial_.seed, 21, i), ranks_, 40);
        part.kind = trial_.kind;
        part.how = trial_.how;
      }
      const sample& values = samples_.make(part.type, part.rows, part.width, values_of(part, me_));
      results.push_back(gathers ? &samples_.make(part.type, part.rows * ranks_, part.width)
                                : &values);
      list.insert(list.end(), draw(5, trial_.seed, 22, i) == 0 ? 2 : 1, values.any());
      outs.resize(list.size(), results.back()->any());
    }
    const std::int64_t sizes[] = {0, 1, 200, 1 << 20};
    const std::int64_t bucket_bytes = sizes[draw(4, trial_.seed, 23)];
    const auto call_with = [&](const auto& tensors) {
      if (gathers)
        return all_gather_coalesced(exec_, comm_, tensors, {outs, bucket_bytes, trial_.label},
                                    site_);
      trial_.reduces() ? all_reduce_coalesced(exec_, comm_, tensors,
                                              {trial_.how, bucket_bytes, trial_.label}, site_)
                       : broadcast_coalesced(exec_, comm_, tensors,
                                             {trial_.root, bucket_bytes, trial_.label}, site_);
    };
    // Some ranks pass a plan and others a list, which must match.
    draw(2, trial_.seed, 24, me_) == 0 ? call_with(list)
                                       : call_with(coalesced_plan(comm_, list, {bucket_bytes}));
    for (std::size_t i = 0; i < parts.size(); ++i) {
      const trial& part = parts[i];
      if (gathers) {
        const std::vector<std::int64_t> rows(to_size(ranks_), part.rows);
        results[i]->must_hold(
            concatenated(part, rows, [&](int rank) { return values_of(part, rank); }));
      } else {
        trial_.reduces() ? results[i]->must_hold(reduced(part), part.tolerance())
                         : results[i]->must_hold(values_of(part, trial_.root));
      }
    }
  }

  Exec& exec_;
  communicator& comm_;
  trial trial_;
  sample_set<Exec> samples_;
  int me_ = comm_.rank();
  int ranks_ = comm_.size();
  call_site site_ = {"trial.cpp", trial_.line};
};

template <class Exec>
void run_trial(Exec& exec, communicator& comm, const trial& plan) {
  trial_run<Exec>(exec, comm, plan)();
}

}  // namespace LOCKSTEP_BUILD
}  // namespace lockstep::detail
