// The soak: seeded programs with one fault or none, in the surroundings that real jobs have.
#include <fcntl.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/time.h>

#include <csignal>
#include <lockstep/comm/detail/run/outcome.hpp>
#include <lockstep/conformance/detail/sample.hpp>
#include <thread>

#include "comm/jobs.hpp"
#include "launch/loopback_job.hpp"

using namespace ls::detail;

namespace {

scenario draw_scenario(int seed) {
  constexpr int sizes[] = {2, 3, 4, 5, 8, 2, 3};
  const bool has_machines = seed % 4 == 3;
  scenario plan =
      scenario::random(seed, static_cast<start>(std::min(seed % 4, 2)), sizes[seed % 7]);
  const auto one_in = [&](int count, int salt) { return draw(count, seed, 60 + salt) == 0; };
  plan.around = {.has_workers = plan.way != start::threads && one_in(3, 0),
                 .has_overlap = one_in(3, 1),
                 .has_closed_streams = one_in(4, 2),
                 .has_few_descriptors = one_in(4, 3),
                 .has_signals = one_in(4, 4),
                 .is_suspended = plan.kind != fault::stop && one_in(50, 5),
                 .ranks_on_a_machine =
                     has_machines ? 1 + static_cast<int>(draw(plan.ranks - 1, seed, 66)) : 0};
  plan.short_timeout = 3;  // Many runs share the cores.
  return plan;
}

/// Interrupts this process's system calls 500 times a second, as a profiler does.
void start_signals(const scenario& plan) {
  if (!plan.around.has_signals) return;
  struct sigaction ignore = {};
  ignore.sa_handler = [](int /*signal*/) {};
  const itimerval often = {{0, 2000}, {0, 300}};
  EXPECT(::sigaction(SIGALRM, &ignore, nullptr) == 0 &&
         ::setitimer(ITIMER_REAL, &often, nullptr) == 0);
}

/// With LOCKSTEP_SOAK_NAMESPACES, machine N is the network namespace `soak<N>`, at 10.7.0.<N+1>.
ls::world_description move_to_machine(const loopback_job& job, const scenario& plan, int rank) {
  ls::world_description world = job.world(rank, plan.ranks, plan.around.ranks_on_a_machine);
  if (!read_variable("LOCKSTEP_SOAK_NAMESPACES")) return world;
  const descriptor space(::open(text("/run/netns/soak", *world.node_rank).c_str(), O_RDONLY));
  EXPECT(::setns(space.get(), CLONE_NEWNET) == 0);
  world.master_address = "10.7.0.1";
  return world;
}

/// Changes this process for good, and plays the scenario in it.
verdict play_in_surroundings(const scenario& plan) {
  const loopback_job job;
  const std::string name = new_job_name();
  if (plan.around.has_closed_streams) {
    for (const int stream : {0, 1, 2}) ::close(stream);
  }
  const rlimit few = {32, 32};
  EXPECT(!plan.around.has_few_descriptors || ::setrlimit(RLIMIT_NOFILE, &few) == 0);
  if (plan.way == start::threads) start_signals(plan);
  if (plan.way == start::forked && plan.around.has_signals) {
    static const scenario* forked = &plan;  // A child does not inherit a timer.
    ::pthread_atfork(nullptr, nullptr, [] { start_signals(*forked); });
  }
  return play(plan, [&](int ranks, const rank_function& body, const auto& options) {
    std::vector<child_process> children;
    children.reserve(to_size(ranks));
    for (int rank = 0; rank < ranks; ++rank) {
      children.emplace_back([&] {
        start_signals(plan);
        if (plan.around.ranks_on_a_machine > 0) {
          run_rank(ls::connect_as(move_to_machine(job, plan, rank), options), body);
        } else {
          pose_as_rank(name, rank, ranks);
          ls::run(body, options);
        }
      });
    }
    return children;
  });
}

/// Plays it in a process group of its own, which a scheduler could suspend.
verdict play_as_job(const scenario& plan) {
  struct report {
    short_text<8192> complaints;
    double seconds_to_learn;
  };
  const shared_array<report> found(1);
  child_process job([&] {
    ::setpgid(0, 0);
    const verdict seen = play_in_surroundings(plan);
    found[0].complaints.assign(seen.complaints);
    found[0].seconds_to_learn = seen.seconds_to_learn;
  });
  ::setpgid(job.id(), job.id());
  if (plan.around.is_suspended) {
    std::this_thread::sleep_for(std::chrono::microseconds(draw(20'000, plan.seed, 67)));
    ::kill(-job.id(), SIGSTOP);
    sleep_for(plan.short_timeout + 0.5);
    ::kill(-job.id(), SIGCONT);
  }
  if (!job.succeeds()) return {plan.describe() + "\n  the job's first process crashed"};
  return {std::string(found[0].complaints.view()), found[0].seconds_to_learn};
}

}  // namespace

TEST_CASE("soak: random programs with one random fault") {
  const call_info call{"soak", {}};
  const int first = read_number(call, "LOCKSTEP_SOAK_SEED", 0, INT32_MAX / 2).value_or(0);
  const int runs = read_number(call, "LOCKSTEP_SOAK_RUNS", 1, INT32_MAX / 2).value_or(40);
  std::pair<double, std::string> slowest;
  for (int seed = first; seed < first + runs; ++seed) {
    const scenario plan = draw_scenario(seed);
    const verdict found = play_as_job(plan);
    CHECK(found.complaints == std::string());
    if (plan.kind != fault::stop && !plan.around.is_suspended)
      slowest = std::max(slowest, {found.seconds_to_learn, plan.describe()});
  }
  MESSAGE(text(runs, " runs; every rank knew of its fault within ", slowest.first, " s (",
               slowest.second, ")"));
}
