// The conformance checks in which the last rank goes wrong, and every rank must be told how.
#pragma once

#include <algorithm>
#include <chrono>
#include <functional>
#include <initializer_list>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "lockstep/comm/detail/checks/checked_group.hpp"
#include "lockstep/comm/detail/run_collective.hpp"
#include "lockstep/comm/split.hpp"
#include "lockstep/conformance/detail/trial.hpp"

namespace lockstep::detail::inline LOCKSTEP_BUILD {

using phrases = std::initializer_list<std::string_view>;

/// `body` must throw an `Error` that holds every phrase, and the next call must throw it again.
template <class Error>
Error expect_error(communicator& comm, const std::function<void()>& body, phrases wanted) {
  try {
    body();
  } catch (const Error& thrown) {
    const std::string message = thrown.what();
    for (const std::string_view phrase : wanted) {
      expect(message.find(phrase) != std::string::npos,
             text("\"", phrase, "\" is not in: ", message));
    }
    try {
      barrier(comm);
    } catch (const Error& again) {
      expect(again.what() == message && comm.has_failed(), "the first error did not last");
      return thrown;
    }
    throw conformance_failure("a call succeeded after a failure");
  } catch (const error& other) {
    throw conformance_failure(text("the wrong kind of error: ", other.what()));
  }
  throw conformance_failure("a fault went unnoticed");
}

inline bool is_faulty_rank(const communicator& comm) noexcept {
  return comm.rank() == comm.size() - 1;
}

LOCKSTEP_LAZY
std::string faulty_rank_name(const communicator& comm) { return text("rank ", comm.size() - 1); }

/// The calls so far, of which a transport's setup may have made some.
LOCKSTEP_LAZY
std::int64_t calls_made(communicator& comm) {
  return as_checked(group_of({"conformance", nowhere}, comm))->state().mine.position.sequence;
}

LOCKSTEP_LAZY
void wait_for_failure(const communicator& comm) {
  for (const double began = now(); !comm.has_failed();) {
    expect(now() < began + 120, "a rank outside any call never heard of the failure");
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

/// After a call that matches, the last rank makes `odd` and the others `usual`. Whoever sees both
/// must name both; on a busy machine, a rank may give up before the last has come.
template <class Exec>
void check_mismatch(Exec& exec, communicator& comm, const trial& usual, const trial& odd,
                    phrases wanted) {
  const std::int64_t before = calls_made(comm);
  const auto mismatch = expect_error<collective_mismatch>(
      comm,
      [&] {
        barrier(comm, {"start"});
        run_trial(exec, comm, is_faulty_rank(comm) ? odd : usual);
      },
      wanted);
  expect(mismatch.sequence == before + 2, "a mismatch has the wrong sequence number");
  const std::string message = mismatch.what();
  expect(message.find(faulty_rank_name(comm) + ": ") != std::string::npos &&
             message.find(text("#", before + 1, " barrier(label=\"start\")")) != std::string::npos,
         text("the odd rank or the last match is not in: ", message));
}

template <class Exec>
void check_other_scope(Exec& exec, communicator& comm) {
  const auto scope = comm.scope("rollout", is_faulty_rank(comm) ? 4 : 3);
  expect_error<collective_mismatch>(comm, [&] { run_trial(exec, comm, {}); },
                                    {"in rollout 3", "in rollout 4"});
}

/// Two plans of one layout. If `named` is false, the communicator has `strict_plan_order`.
template <class Exec>
void check_other_plan(Exec& exec, communicator& comm, bool named) {
  sample_set<Exec> samples(exec, comm.rank());
  const auto make_plan = [&](std::string_view name) {
    return coalesced_plan(comm, {samples.make(dtype::f32, 2, 3).any()},
                          {.name = named ? name : ""});
  };
  const coalesced_plan first = make_plan("first");
  const coalesced_plan second = make_plan("second");
  const bool is_odd = is_faulty_rank(comm);
  expect_error<collective_mismatch>(
      comm, [&] { all_reduce_coalesced(exec, comm, is_odd ? second : first); },
      {faulty_rank_name(comm) + ": ", named ? "plan=\"second\"" : "plan 2 of that layout"});
  samples.must_be_unchanged();
}

/// Ranks 0 and 1 disagree, and must not wait for the last rank to say so.
template <class Exec>
void check_mismatch_beside_absence(Exec& exec, communicator& comm) {
  if (is_faulty_rank(comm)) wait_for_failure(comm);
  trial mine;
  mine.line = std::min(comm.rank(), 2) + 10;
  expect_error<collective_mismatch>(
      comm, [&] { run_trial(exec, comm, mine); },
      {text("disagree about collective #", calls_made(comm) + 1), text("trial.cpp:", mine.line)});
}

template <class Exec>
void check_unfitting_counts(Exec& exec, communicator& comm) {
  sample_set<Exec> samples(exec, comm.rank());
  const std::vector<std::int64_t> ones(to_size(comm.size()), 1);
  std::vector<std::int64_t> sent = ones;
  sent.front() += is_faulty_rank(comm) ? 1 : 0;
  const sample& values = samples.make(dtype::f32, comm.size() + sent.front() - 1, 2);
  const sample& out = samples.make(dtype::f32, comm.size(), 2);
  expect_error<collective_mismatch>(
      comm, [&] { all_to_all(exec, comm, values.any(), {out.any(), sent, ones}); },
      {faulty_rank_name(comm) + " sends 2 rows to rank 0, which expects 1"});
  samples.must_be_unchanged();
}

/// The last rank does `fault` instead of its call.
template <class Exec>
void check_failure(Exec& exec, communicator& comm, const std::function<void()>& fault,
                   std::string_view reason) {
  if (is_faulty_rank(comm)) {
    run_trial(exec, comm, {});
    return fault();
  }
  const auto failure = expect_error<peer_failure>(comm,
                                                  [&] {
                                                    run_trial(exec, comm, {});
                                                    run_trial(exec, comm, {});
                                                  },
                                                  {faulty_rank_name(comm) + " failed", reason});
  expect(failure.rank == comm.size() - 1, "a failure names the wrong rank");
}

template <class Exec>
void check_refusal(Exec& exec, communicator& comm) {
  const auto refused = [&] {
    trial odd;
    odd.kind = call_kind::broadcast;
    odd.root = -1;
    expect_error<argument_error>(comm, [&] { run_trial(exec, comm, odd); }, {"root is -1"});
  };
  check_failure(exec, comm, refused, "root is -1");
}

template <class Exec>
void check_stall(Exec& exec, communicator& comm) {
  if (is_faulty_rank(comm)) wait_for_failure(comm);
  const auto late = expect_error<timeout_error>(comm, [&] { run_trial(exec, comm, {}); },
                                                {"did not arrive", "all_reduce(f32 [2, 3], sum)"});
  expect(!late.missing.empty() && late.missing.back() == comm.size() - 1,
         "a timeout names the wrong rank");
}

template <class Exec>
void check_opposite_orders(Exec& exec, communicator& comm) {
  communicator first = split(comm, {.color = 0, .name = "first"});
  communicator second = split(comm, {.color = 0, .name = "second"});
  const auto body = [&] {
    barrier(comm);  // Or a rank that is still splitting would meet the failure there.
    run_trial(exec, is_faulty_rank(comm) ? second : first, {});
  };
  expect_error<collective_mismatch>(comm, body,
                                    {"wait for each other", faulty_rank_name(comm) + " waits for",
                                     "group \"first\"", "group \"second\""});
}

/// Rank 0 sends to the last rank, or every rank to the next. The others wait in a barrier.
template <class Exec>
void check_bad_messages(Exec& exec, communicator& comm, bool all_send) {
  sample_set<Exec> samples(exec, comm.rank());
  const sample& values = samples.make(dtype::f32, 1, is_faulty_rank(comm) && !all_send ? 5 : 6);
  const auto body = [&] {
    barrier(comm);  // This fault needs only two ranks, and its report may overtake this round.
    if (all_send || comm.rank() == 0) {
      send(exec, comm, values.any(),
           {all_send ? (comm.rank() + 1) % comm.size() : comm.size() - 1});
    } else if (is_faulty_rank(comm)) {
      receive(exec, comm, values.any(), {0});
    }
    barrier(comm);
  };
  expect_error<collective_mismatch>(
      comm, body, {"send(f32 [1, 6], from=0", all_send ? "to=0)" : "receive(f32 [1, 5], from=0"});
  samples.must_be_unchanged();
}

}  // namespace lockstep::detail::inline LOCKSTEP_BUILD
