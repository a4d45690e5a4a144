// The conformance checks in which nothing goes wrong.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "lockstep/comm/split.hpp"
#include "lockstep/conformance/detail/trial.hpp"
#include "lockstep/reduce/agreement.hpp"
#include "lockstep/reduce/metrics.hpp"

namespace lockstep::detail::inline LOCKSTEP_BUILD {

template <class Exec>
void check_every_reduction(Exec& exec, communicator& comm) {
  trial next;
  for (int type = 0; type < dtype_count; ++type) {
    for (int how = 0; how <= static_cast<int>(op::logical_or); ++how) {
      next.type = static_cast<dtype>(type);
      next.how = static_cast<op>(how);
      next.width = 17 + draw(20, ++next.seed);
      run_trial(exec, comm, next);
    }
  }
}

/// Each kind from `first` to `last` on the complex numbers, the bytes and two of the float8, of
/// which only the first have reductions.
template <class Exec>
void check_other_dtypes(Exec& exec, communicator& comm, call_kind first, call_kind last) {
  for (int kind = static_cast<int>(first); kind <= static_cast<int>(last); ++kind) {
    for (int type = dtype_count; type <= static_cast<int>(dtype::f8_e4m3fnuz); ++type) {
      trial next = trial::random(100 * kind + type, comm.size(), 40);
      next.kind = static_cast<call_kind>(kind);
      next.type = static_cast<dtype>(type);
      next.how = draw(2, next.seed) == 0 ? op::sum : op::mean;
      if (!next.reduces() || is_complex(next.type)) run_trial(exec, comm, next);
    }
  }
}

/// Each kind from `first` to `last`, `times` over, with all else at random.
template <class Exec>
void check_kinds(Exec& exec, communicator& comm, call_kind first, call_kind last, int times) {
  for (int kind = static_cast<int>(first); kind <= static_cast<int>(last); ++kind) {
    for (int time = 0; time < times; ++time) {
      trial next = trial::random(1000 * kind + time, comm.size(), 40);
      next.kind = static_cast<call_kind>(kind);
      run_trial(exec, comm, next);
    }
  }
}

/// Long enough for several pieces, and no multiple of anything.
template <class Exec>
void check_long_transfers(Exec& exec, communicator& comm, const std::vector<call_kind>& kinds) {
  for (const call_kind kind : kinds) {
    trial next = trial::random(static_cast<int>(kind), comm.size(), 0);
    next.kind = kind;
    next.type = next.reduces() && kind != call_kind::all_reduce ? dtype::f64 : dtype::i64;
    next.rows = next.is_uneven ? 2 : 1;
    const bool has_parts = kind == call_kind::reduce_scatter || kind == call_kind::scatter ||
                           kind == call_kind::all_to_all;
    next.width = 70'001 / (has_parts ? std::max(1, comm.size() / 2) : 1);
    run_trial(exec, comm, next);
  }
}

template <class Exec>
void check_subgroups(Exec& exec, communicator& comm) {
  const int me = comm.rank();
  communicator alternate = split(comm, {.color = me % 2, .key = -me, .name = "alternate"});
  std::vector<int> members;
  for (int rank = comm.size() - 1; rank >= 0; --rank) {
    if (rank % 2 == me % 2) members.push_back(comm.members()[to_size(rank)]);
  }
  expect(alternate.members() == members && alternate.rank() == (comm.size() - 1 - me) / 2,
         "split gave the wrong ranks");
  communicator halves = split(comm, {.color = 2 * me / comm.size()});
  communicator nested = split(alternate, {.color = alternate.rank() / 2});
  communicator* const groups[] = {&comm, &alternate, &halves, &nested};
  for (int seed = 0; seed < 60; ++seed) {
    communicator& group = *groups[draw(4, seed)];
    trial next = trial::random(100 * seed + group.members().front(), group.size(), 40);
    if (next.kind == call_kind::send) next.kind = call_kind::all_reduce;
    run_trial(exec, group, next);
  }
  nested.leave();
  barrier(comm);
}

LOCKSTEP_LAZY
void check_host_values(communicator& comm) {
  const int last = comm.size() - 1;
  expect(agree_on_steps(comm, comm.rank()) == last, "agree_on_steps is wrong");
  expect(count_ranks(comm, comm.rank() % 2) == comm.size() / 2, "count_ranks is wrong");
  require_equal(comm, {.name = "seed", .value = 7});
  const auto all = reduce_metrics(comm, {{"rank", comm.rank()}, {text("only ", comm.rank()), 1}});
  expect(std::ssize(all) == comm.size() + 1 && all.at("rank").value == last / 2.0,
         "reduce_metrics is wrong");
}

}  // namespace lockstep::detail::inline LOCKSTEP_BUILD
