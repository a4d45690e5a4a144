// The definition of conformance.hpp: the list of checks, each with its name and its needs.
#pragma once

#include <string_view>
#include <thread>
#include <vector>

#include "lockstep/conformance.hpp"
#include "lockstep/conformance/detail/faults.hpp"
#include "lockstep/conformance/detail/results.hpp"

namespace lockstep::inline LOCKSTEP_BUILD {

template <executor Exec>
std::vector<conformance_check<Exec>> conformance_checks() {
  using namespace detail;
  using kind = call_kind;
  std::vector<conformance_check<Exec>> checks;
  const auto add = [&](std::string_view name, conformance_needs needs,
                       void (*run)(Exec&, communicator&)) {
    checks.push_back({name, needs, [run](Exec& exec, communicator& comm) {
                        // Or a rank that is still connecting would meet the fault there.
                        barrier(comm);
                        run(exec, comm);
                      }});
  };

  add("every dtype and reduction", {}, check_every_reduction<Exec>);
  add("every collective", {}, [](Exec& exec, communicator& comm) {
    check_kinds(exec, comm, kind::barrier, kind::rebalance_rows, 12);
  });
  add("complex numbers, bytes and float8", {}, [](Exec& exec, communicator& comm) {
    check_other_dtypes(exec, comm, kind::all_reduce, kind::rebalance_rows);
  });
  add("long transfers", {}, [](Exec& exec, communicator& comm) {
    check_long_transfers(exec, comm,
                         {kind::all_reduce, kind::reduce, kind::reduce_scatter, kind::broadcast,
                          kind::gather, kind::scatter, kind::all_gather, kind::all_to_all});
  });
  add("values on the host", {}, [](Exec&, communicator& comm) { check_host_values(comm); });
  add("messages", {.ranks = 2, .messages = true}, [](Exec& exec, communicator& comm) {
    check_kinds(exec, comm, kind::send, kind::send, 30);
    check_other_dtypes(exec, comm, kind::send, kind::send);
    check_long_transfers(exec, comm, {kind::send, kind::all_reduce, kind::send});
  });
  add("subgroups", {.subgroups = true}, check_subgroups<Exec>);

  const conformance_needs two = {.ranks = 2};
  add("another call", two, [](Exec& exec, communicator& comm) {
    check_mismatch(
        exec, comm, {}, {.kind = kind::all_gather, .line = 2},
        {"all_reduce(f32 [2, 3], sum) at trial.cpp:1", "all_gather(f32 [2, 3]) at trial.cpp:2"});
  });
  add("another count", two, [](Exec& exec, communicator& comm) {
    check_mismatch(exec, comm, {.width = 70'001}, {.width = 0}, {"f32 [2, 70001]", "f32 [2, 0]"});
  });
  add("another dtype of the same size", two, [](Exec& exec, communicator& comm) {
    check_mismatch(exec, comm, {}, {.type = dtype::i32}, {"f32 [2, 3]", "int32 [2, 3]"});
  });
  add("another reduction", two, [](Exec& exec, communicator& comm) {
    check_mismatch(exec, comm, {}, {.how = op::max}, {"], sum)", "], max)"});
  });
  add("another root", two, [](Exec& exec, communicator& comm) {
    check_mismatch(exec, comm, {.kind = kind::broadcast}, {.kind = kind::broadcast, .root = 1},
                   {"root=0", "root=1"});
  });
  add("another label", two, [](Exec& exec, communicator& comm) {
    check_mismatch(exec, comm, {.label = "loss"}, {.label = "reward"}, {"\"loss\"", "\"reward\""});
  });
  add("another line", two, [](Exec& exec, communicator& comm) {
    check_mismatch(exec, comm, {}, {.line = 2}, {"trial.cpp:1", "trial.cpp:2", "same .label"});
  });
  add("another list", two, [](Exec& exec, communicator& comm) {
    check_mismatch(exec, comm, {.kind = kind::all_reduce_coalesced},
                   {.kind = kind::all_reduce_coalesced, .width = 4},
                   {"first differ at tensors[", "f32 [2, 3]", "f32 [2, 4]"});
  });
  add("another plan name", two,
      [](Exec& exec, communicator& comm) { check_other_plan(exec, comm, true); });
  add("another unnamed plan", two,
      [](Exec& exec, communicator& comm) { check_other_plan(exec, comm, false); });
  checks.back().options.strict_plan_order = true;
  add("another scope", two, check_other_scope<Exec>);
  add("counts that do not fit", two, check_unfitting_counts<Exec>);

  const conformance_needs reports = {.ranks = 2, .failure_reports = true};
  add("an abort", reports, [](Exec& exec, communicator& comm) {
    check_failure(exec, comm, [&] { comm.abort("loss is NaN"); }, "loss is NaN");
  });
  add("an abort from another thread", reports, [](Exec& exec, communicator& comm) {
    const auto fault = [&] {
      std::thread([&] { comm.abort("out of time"); }).join();
      expect_error<peer_failure>(comm, [&] { barrier(comm); }, {"out of time"});
    };
    check_failure(exec, comm, fault, "out of time");
  });
  add("a refused argument", reports, check_refusal<Exec>);
  add("a rank that leaves", reports, [](Exec& exec, communicator& comm) {
    check_failure(exec, comm, [&] { comm.leave(); }, "it finished");
  });
  add("a rank that stalls", reports, check_stall<Exec>);
  checks.back().options.timeout = 1;
  add("a mismatch beside a missing rank", {.ranks = 3, .failure_reports = true},
      check_mismatch_beside_absence<Exec>);
  add("a message of another size", {.ranks = 2, .messages = true, .failure_reports = true},
      [](Exec& exec, communicator& comm) { check_bad_messages(exec, comm, false); });
  add("a ring of sends",
      {.ranks = 2, .messages = true, .failure_reports = true, .wait_notes = true},
      [](Exec& exec, communicator& comm) { check_bad_messages(exec, comm, true); });
  add("subgroups in opposite orders",
      {.ranks = 2, .subgroups = true, .failure_reports = true, .wait_notes = true},
      check_opposite_orders<Exec>);
  return checks;
}

}  // namespace lockstep::inline LOCKSTEP_BUILD
