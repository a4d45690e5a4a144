// One seeded call of any kind, checked against what every rank can work out by itself.
#pragma once

#include <algorithm>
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

inline constexpr int dtype_count = static_cast<int>(dtype::f64) + 1;

struct trial {
  call_kind kind = call_kind::all_reduce;
  dtype type = dtype::f32;
  op how = op::sum;
  int root = 0;  ///< It also sends, to the next rank.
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
  [[nodiscard]] double value(int rank, std::int64_t place) const noexcept {
    if (type == dtype::boolean) return static_cast<double>(draw(2, seed, rank, place));
    if (!reduces()) return static_cast<double>(draw(100, seed, rank, place));
    const std::int64_t most = rank < 6 ? 2 : 1;
    const std::int64_t least = type <= dtype::u64 ? 0 : -most;
    return static_cast<double>(least + draw(most - least + 1, seed, rank, place));
  }

  [[nodiscard]] double reduced(int ranks, std::int64_t place) const noexcept {
    double sum = 0;
    double product = 1;
    double least = infinity;
    double most = -infinity;
    int trues = 0;
    for (int rank = 0; rank < ranks; ++rank) {
      const double next = value(rank, place);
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

  /// An engine may multiply by the reciprocal of the ranks, or round a quotient twice.
  [[nodiscard]] double tolerance() const noexcept {
    if (how != op::mean || type < dtype::f16) return 0;
    return type == dtype::bf16 ? 0x1p-7 : type == dtype::f16 ? 0x1p-10 : 0x1p-22;
  }
};

inline namespace LOCKSTEP_BUILD {

template <class Exec>
class trial_run {
 public:
  trial_run(Exec& exec, communicator& comm, const trial& plan)
      : exec_(exec),
        comm_(comm),
        t_(plan),
        samples_(exec, draw(INT32_MAX, plan.seed, comm.rank())) {}

  /// Throws `conformance_failure` for a wrong result, or for a mismatch that changed an operand.
  void operator()() {
    try {
      dispatch();
    } catch (const collective_mismatch& mismatch) {
      // One that is only reported to this rank may have cut a sound transfer short.
      if (!mismatch.calls.empty()) samples_.must_be_unchanged();
      throw;
    } catch (const conformance_failure& wrong) {
      throw conformance_failure(
          text(wrong.what(), ", on rank ", me_, " of ", ranks_, " in ",
               call_names[static_cast<int>(t_.kind)], " of ", name_of(t_.type),
               t_.reduces() ? text(", ", name_of(t_.how)) : "", ", seed ", t_.seed));
    }
  }

 private:
  void dispatch() {
    switch (t_.kind) {
      case call_kind::barrier: return barrier(comm_, {t_.label}, site_);
      case call_kind::all_reduce:
      case call_kind::reduce:
      case call_kind::broadcast: return in_place();
      case call_kind::all_reduce_async: return two_at_once();
      case call_kind::reduce_scatter:
      case call_kind::scatter: return dealing();
      case call_kind::gather:
      case call_kind::all_gather:
      case call_kind::gather_rows: return joining();
      case call_kind::all_to_all: return transposing();
      case call_kind::rebalance_rows: return there_and_back();
      case call_kind::send: return message();
      default: return listed();
    }
  }

  /// `of`'s values, from its row `first` on.
  [[nodiscard]] static by_place held_by(const trial& of, int rank, std::int64_t first = 0) {
    return [=](std::int64_t place) { return of.value(rank, first * of.width + place); };
  }

  [[nodiscard]] by_place reduced(const trial& of, std::int64_t first = 0) const {
    return [=, ranks = ranks_](std::int64_t place) {
      return of.reduced(ranks, first * of.width + place);
    };
  }

  /// `counts[r]` rows of `part_from(r)`, for each rank in turn.
  template <class Parts>
  [[nodiscard]] by_place joined(const trial& of, const std::vector<std::int64_t>& counts,
                                const Parts& part_from) const {
    std::vector<by_place> parts;
    parts.reserve(counts.size());
    for (int rank = 0; rank < ranks_; ++rank) parts.push_back(part_from(rank));
    return [=, width = of.width](std::int64_t place) {
      std::size_t rank = 0;
      for (; place >= counts[rank] * width; ++rank) place -= counts[rank] * width;
      return parts[rank](place);
    };
  }

  /// A number of rows for each rank. `row` tells several such lists apart.
  [[nodiscard]] std::vector<std::int64_t> counts(int row = 0) const {
    std::vector<std::int64_t> list(to_size(ranks_), t_.rows);
    for (int rank = 0; t_.is_uneven && rank < ranks_; ++rank)
      list[to_size(rank)] = draw(t_.rows + 1, t_.seed, row, rank);
    return list;
  }

  [[nodiscard]] number_list if_uneven(const std::vector<std::int64_t>& list) const {
    return t_.is_uneven ? number_list(list) : number_list();
  }

  static std::int64_t rows_before(const std::vector<std::int64_t>& list, int rank) noexcept {
    return std::accumulate(list.begin(), list.begin() + rank, std::int64_t{0});
  }

  const sample& mine(std::int64_t rows) {
    return samples_.make(t_.type, rows, t_.width, held_by(t_, me_));
  }
  const sample& room_for(std::int64_t rows) { return samples_.make(t_.type, rows, t_.width); }

  void in_place() {
    const sample& values = mine(t_.rows);
    if (t_.kind == call_kind::broadcast) {
      broadcast(exec_, comm_, values.any(), {t_.root, t_.label}, site_);
      return values.must_hold(held_by(t_, t_.root));
    }
    const bool is_rooted = t_.kind == call_kind::reduce;
    is_rooted ? reduce(exec_, comm_, values.any(), {t_.how, t_.root, t_.label}, site_)
              : all_reduce(exec_, comm_, values.any(), {t_.how, t_.label}, site_);
    is_rooted&& me_ != t_.root ? values.must_be_unchanged()
                               : values.must_hold(reduced(t_), t_.tolerance());
  }

  void two_at_once() {
    const sample& first = mine(t_.rows);
    const sample& second = mine(t_.rows + 1);
    const pending earlier = all_reduce_async(exec_, comm_, first.any(), {t_.how, t_.label}, site_);
    const pending later =
        all_reduce_coalesced_async(exec_, comm_, {second.any()}, {.op = t_.how}, site_);
    later.wait();
    expect(earlier.is_done(), "asynchronous calls ended out of order");
    earlier.wait();
    first.must_hold(reduced(t_), t_.tolerance());
    second.must_hold(reduced(t_), t_.tolerance());
  }

  void dealing() {
    const std::vector<std::int64_t> rows = counts();
    const sample& values = mine(rows_before(rows, ranks_));
    const sample& out = room_for(rows[to_size(me_)]);
    if (t_.kind == call_kind::scatter) {
      scatter(exec_, comm_, me_ == t_.root ? values.any() : any_view(),
              {out.any(), t_.root, if_uneven(rows), t_.label}, site_);
      out.must_hold(held_by(t_, t_.root, rows_before(rows, me_)));
    } else {
      reduce_scatter(exec_, comm_, values.any(), {out.any(), t_.how, if_uneven(rows), t_.label},
                     site_);
      out.must_hold(reduced(t_, rows_before(rows, me_)), t_.tolerance());
    }
    values.must_be_unchanged();
  }

  void joining() {
    const std::vector<std::int64_t> rows = counts();
    const sample& values = mine(rows[to_size(me_)]);
    const by_place all = joined(t_, rows, [&](int rank) { return held_by(t_, rank); });
    const sample& out = room_for(rows_before(rows, ranks_));
    if (t_.kind == call_kind::gather_rows) {
      const auto found = gather_rows(exec_, comm_, values.any(), {.label = t_.label}, site_);
      expect(found.counts == rows && found.rows.any().size() == out.any().size(),
             "the counts are wrong");
      samples_.copy_of(found.rows.any()).must_hold(all);
    } else if (t_.kind == call_kind::gather) {
      gather(exec_, comm_, values.any(), {out.any(), t_.root, if_uneven(rows), t_.label}, site_);
      me_ == t_.root ? out.must_hold(all) : out.must_be_unchanged();
    } else {
      all_gather(exec_, comm_, values.any(), {out.any(), if_uneven(rows), t_.label}, site_);
      out.must_hold(all);
    }
    values.must_be_unchanged();
  }

  void transposing() {
    std::vector<std::int64_t> received(to_size(ranks_));
    for (int rank = 0; rank < ranks_; ++rank) received[to_size(rank)] = counts(rank)[to_size(me_)];
    const sample& values = mine(rows_before(counts(me_), ranks_));
    const sample& out = room_for(rows_before(received, ranks_));
    all_to_all(exec_, comm_, values.any(),
               {out.any(), if_uneven(counts(me_)), if_uneven(received), t_.label}, site_);
    out.must_hold(joined(
        t_, received, [&](int rank) { return held_by(t_, rank, rows_before(counts(rank), me_)); }));
    values.must_be_unchanged();
  }

  void there_and_back() {
    const std::vector<std::int64_t> rows = counts();
    const sample& values = mine(rows[to_size(me_)]);
    std::vector<std::int64_t> tokens(to_size(rows[to_size(me_)]));
    for (std::size_t row = 0; row < tokens.size(); ++row) tokens[row] = draw(50, t_.seed, me_, row);
    const row_plan plan = balance_by_tokens(comm_, tokens, {t_.label}, site_);
    const any_tensor moved = rebalance_rows(exec_, comm_, values.any(), {plan}, site_);
    const any_tensor back = restore_rows(exec_, comm_, moved.any(), {plan}, site_);
    const by_place all = joined(t_, rows, [&](int rank) { return held_by(t_, rank); });
    expect(moved.any().size() == plan.rows() * t_.width && back.any().size() == values.any().size(),
           "a result has the wrong number of rows");
    samples_.copy_of(moved.any()).must_hold([&](std::int64_t place) {
      return all(plan.origins()[to_size(place / t_.width)] * t_.width + place % t_.width);
    });
    samples_.copy_of(back.any()).must_hold(held_by(t_, me_));
  }

  void message() {
    const int receiver = (t_.root + 1) % ranks_;
    if (ranks_ == 1 || (me_ != t_.root && me_ != receiver)) return;
    const sample& values = mine(t_.rows);
    me_ == receiver ? receive(exec_, comm_, values.any(), {t_.root, t_.label}, site_)
                    : send(exec_, comm_, values.any(), {receiver, t_.label}, site_);
    values.must_hold(held_by(t_, t_.root));
  }

  /// The trial's own tensor, among small ones of other dtypes, some listed twice.
  void listed() {
    const bool gathers = t_.kind == call_kind::all_gather_coalesced;
    std::vector<trial> parts(to_size(1 + draw(8, t_.seed, 20)), t_);
    std::vector<const sample*> results;
    std::vector<any_view> list;
    std::vector<any_view> outs;
    for (std::size_t i = 0; i < parts.size(); ++i) {
      trial& part = parts[i];
      if (i != parts.size() / 2) {
        part = trial::random(draw(INT32_MAX, t_.seed, 21, i), ranks_, 40);
        part.kind = t_.kind;
        part.how = t_.how;
      }
      const sample& values = samples_.make(part.type, part.rows, part.width, held_by(part, me_));
      results.push_back(gathers ? &samples_.make(part.type, part.rows * ranks_, part.width)
                                : &values);
      list.insert(list.end(), draw(5, t_.seed, 22, i) == 0 ? 2 : 1, values.any());
      outs.resize(list.size(), results.back()->any());
    }
    const std::int64_t sizes[] = {0, 1, 200, 1 << 20};
    const std::int64_t bucket_bytes = sizes[draw(4, t_.seed, 23)];
    const auto call_with = [&](const auto& tensors) {
      if (gathers)
        return all_gather_coalesced(exec_, comm_, tensors, {outs, bucket_bytes, t_.label}, site_);
      t_.reduces()
          ? all_reduce_coalesced(exec_, comm_, tensors, {t_.how, bucket_bytes, t_.label}, site_)
          : broadcast_coalesced(exec_, comm_, tensors, {t_.root, bucket_bytes, t_.label}, site_);
    };
    // A plan and a list meet each other.
    draw(2, t_.seed, 24, me_) == 0 ? call_with(list)
                                   : call_with(coalesced_plan(comm_, list, {bucket_bytes}));
    for (std::size_t i = 0; i < parts.size(); ++i) {
      const trial& part = parts[i];
      if (gathers) {
        const std::vector<std::int64_t> rows(to_size(ranks_), part.rows);
        results[i]->must_hold(joined(part, rows, [&](int rank) { return held_by(part, rank); }));
      } else {
        t_.reduces() ? results[i]->must_hold(reduced(part), part.tolerance())
                     : results[i]->must_hold(held_by(part, t_.root));
      }
    }
  }

  Exec& exec_;
  communicator& comm_;
  trial t_;
  sample_set<Exec> samples_;
  int me_ = comm_.rank();
  int ranks_ = comm_.size();
  call_site site_ = {"trial.cpp", t_.line};
};

template <class Exec>
void run_trial(Exec& exec, communicator& comm, const trial& plan) {
  trial_run<Exec>(exec, comm, plan)();
}

}  // namespace LOCKSTEP_BUILD
}  // namespace lockstep::detail
