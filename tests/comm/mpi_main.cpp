// Run under mpirun. With no argument, or "threads" for MPI_THREAD_MULTIPLE: the conformance suite
// and a soak. "huge" adds operands past 2^31 elements. With "kill" or "stop": the last rank does
// that, and the others print what they are told. "finalize" and "early" check how a job ends.
#include <chrono>
#include <csignal>
#include <cstdio>
#include <lockstep/mpi.hpp>
#include <thread>

#include "comm/huge_operands.hpp"
#include "comm/mpi_send_audit.hpp"
#include "comm/scenario.hpp"
#include "train/files.hpp"
#include "train/toy_model.hpp"

namespace {

using ls::detail::text;

int rank = 0;
int ranks = 0;
int failures = 0;

/// The program's own traffic goes on beside lockstep's, and keeps the checks apart.
void conclude(std::string_view name, const std::string& complaint) {
  if (!complaint.empty())
    std::puts(text("FAILED on rank ", rank, ": ", name, ": ", complaint).c_str());
  int failed = complaint.empty() ? 0 : 1;
  MPI_Allreduce(MPI_IN_PLACE, &failed, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
  failures += failed;
}

template <class Body>
std::string complaint_of(const Body& body) {
  try {
    body();
    return "";
  } catch (const std::exception& cause) {
    return cause.what();
  }
}

std::string complaint_of_check(const named_check& check) {
  return complaint_of([&] {
    ls::communicator comm = ls::mpi::connect(MPI_COMM_WORLD, check.options);
    check.run(comm);
  });
}

void conform() {
  for (const named_check& check : cpu_checks()) {
    if (ranks >= check.least_ranks) conclude(check.name, complaint_of_check(check));
  }
}

void soak(int runs) {
  for (int seed = 0; seed < runs && ranks > 1; ++seed) {
    const scenario plan = scenario::random(seed, start::mpi, ranks);
    rank_log log = {};
    complaint_of([&] {
      ls::mpi::run(
          MPI_COMM_WORLD, [&](ls::communicator& comm) { perform(plan, comm, log); },
          plan.options());
    });
    conclude(plan.describe(), log.has_passed ? "" : text("got: ", log.complaint));
  }
}

/// Ranks whose lists differ go on talking, to find the tensor that does.
void keep_lent_buffers() {
  std::string complaint;
  const send_audit audit = audit_sends(0.02, [&] {
    for (const named_check& check : cpu_checks()) {
      if (check.name == "another list") complaint = complaint_of_check(check);
    }
  });
  if (audit.sends == 0 || audit.changed > 0)
    complaint += text(audit.changed, " of ", audit.sends, " buffers changed during their send");
  conclude("slow sends", complaint);
}

void save_and_load(ls::communicator& comm) {
  ls::cpu_executor exec;
  check_checkpoint_between_ranks(exec, comm, flat_of<float>, values_of<flat<float>>);
}

/// On the first 1, 2, 3 and 5 ranks. Without MPI_THREAD_MULTIPLE the reducer has no worker.
void train(ls::communicator& world) {
  toy::on_cpu place;
  toy::check_sums(place, world);
  for (const int size : {1, 2, 3, 5}) {
    if (size > ranks) return;
    ls::communicator comm = ls::split(world, {.color = rank < size ? 0 : 1});
    if (rank < size) toy::check_training(place, comm);
  }
}

void expect_refusal(std::string_view name, const std::string& said, std::string_view words) {
  conclude(name, said.find(words) == std::string::npos ? "it said: " + said : "");
}

void suffer(int signal) {
  std::puts(complaint_of([&] {
              ls::communicator comm =
                  ls::mpi::connect(MPI_COMM_WORLD, {.timeout = signal == SIGSTOP ? 1 : 20});
              check_all_reduce(comm, 100);
              if (rank == ranks - 1) std::raise(signal);
              check_all_reduce(comm, 100'000);
            }).c_str());
  std::fflush(stdout);
  MPI_Abort(MPI_COMM_WORLD, 3);
}

/// MPI_Finalize calls it after lockstep's own callback, which is registered later.
int require_matched_messages(MPI_Comm /*comm*/, int /*key*/, void* /*value*/, void* /*extra*/) {
  const message_counts mine = count_messages();
  int all[] = {mine.sends, mine.receives, mine.cancelled};
  MPI_Allreduce(MPI_IN_PLACE, all, 3, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  const bool is_matched = all[0] > 0 && all[0] == all[1] && all[2] == 0;
  conclude(
      "messages",
      is_matched ? "" : text(all[0], " sends, ", all[1], " receives and ", all[2], " cancelled"));
  return MPI_SUCCESS;
}

/// Ranks leave one job at different times, and never leave another or its subgroup.
int finalize_with_open_groups() {
  int key = 0;
  MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, require_matched_messages, &key, nullptr);
  MPI_Comm_set_attr(MPI_COMM_SELF, key, nullptr);
  ls::communicator open = ls::mpi::connect(MPI_COMM_WORLD);
  ls::communicator part = ls::split(open, {.color = rank % 2});
  ls::barrier(part);
  ls::mpi::run(MPI_COMM_WORLD, [](ls::communicator& comm) {
    check_all_reduce(comm, 100);
    std::this_thread::sleep_for(std::chrono::milliseconds(100 * rank));
  });
  MPI_Finalize();
  if (failures > 0) return 1;
  const std::string said = complaint_of([&] { ls::barrier(open); });
  return said.find("MPI is not running") == std::string::npos ? 1 : 0;
}

/// The last rank finalizes without the call that the others make.
int finalize_early() {
  ls::communicator comm = ls::mpi::connect(MPI_COMM_WORLD, {.timeout = 20});
  ls::barrier(comm);
  bool is_named = rank == ranks - 1;
  try {
    if (!is_named) ls::barrier(comm);
  } catch (const ls::timeout_error& late) {
    std::puts(late.what());
  } catch (const ls::error& fault) {
    is_named =
        std::string_view(fault.what()).find(text("rank ", ranks - 1)) != std::string_view::npos;
    std::puts(fault.what());
  }
  MPI_Finalize();
  return is_named ? 0 : 1;
}

}  // namespace

int main(int argc, char** argv) {
  const std::string too_soon =
      complaint_of([] { static_cast<void>(ls::mpi::connect(MPI_COMM_WORLD)); });
  const std::string_view mode = argc > 1 ? argv[1] : "";
  int level = 0;
  MPI_Init_thread(&argc, &argv, mode == "threads" ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE,
                  &level);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  if (mode == "finalize") return finalize_with_open_groups();
  if (mode == "early") return finalize_early();
  if (mode == "kill" || mode == "stop") suffer(mode == "kill" ? SIGKILL : SIGSTOP);

  expect_refusal("before MPI_Init", too_soon, "MPI is not running");
  expect_refusal("a null communicator",
                 complaint_of([] { static_cast<void>(ls::mpi::connect(MPI_COMM_NULL)); }),
                 "MPI_COMM_NULL");
  conform();
  if (ranks > 1) keep_lent_buffers();
  if (ranks > 2)
    conclude("rank order", complaint_of([] { ls::mpi::run(MPI_COMM_WORLD, check_rank_order); }));
  conclude("checkpoint", complaint_of([] { ls::mpi::run(MPI_COMM_WORLD, save_and_load); }));
  conclude("training", complaint_of([] { ls::mpi::run(MPI_COMM_WORLD, train); }));
  if (mode == "huge")
    conclude("2^31", complaint_of([] { ls::mpi::run(MPI_COMM_WORLD, check_huge_operands); }));
  soak(ls::detail::read_number({"soak", {}}, "LOCKSTEP_SOAK_RUNS", 0, 10'000).value_or(22));
  const ls::communicator outlives_mpi = ls::mpi::connect(MPI_COMM_WORLD);
  if (rank == 0) std::puts(text(failures, " checks failed on ", ranks, " ranks").c_str());
  MPI_Finalize();
  return failures == 0 ? 0 : 1;
}
