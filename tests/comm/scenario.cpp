#include "comm/scenario.hpp"

#include <sys/mman.h>

#include <csignal>
#include <cstdio>
#include <ctime>
#include <lockstep/comm/detail/transport/shm/segment.hpp>
#include <lockstep/conformance.hpp>
#include <lockstep/core/detail/fork_guard.hpp>
#include <optional>
#include <thread>

#include "comm/scenario_executor.hpp"

using namespace ls::detail;

namespace {

constexpr std::string_view fault_names[] = {
    "other call", "other count",      "other dtype",        "other reduction",
    "other root", "other label",      "skipped call",       "opposite orders",
    "no fault",   "exception",        "early return",       "exit",
    "kill",       "kill in transfer", "kill at any moment", "stop"};

constexpr const char* victims_reason = "the reward model is down";

/// The sum of a plan, which is under way from construction on.
class overlapped_sum {
 public:
  overlapped_sum(ls::communicator& comm, std::int64_t step)
      : ranks_(comm.size()), step_(step), plan_(comm, {values_}) {
    std::ranges::fill(values_, step + comm.rank());
    sum_ = ls::all_reduce_coalesced_async(exec_, comm, plan_);
  }

  void check() const {
    sum_.wait();
    expect(
        std::ranges::count(values_, ranks_ * step_ + ranks_ * (ranks_ - 1) / 2) == values_.size(),
        "an overlapped sum is wrong");
  }

 private:
  std::int64_t ranks_;
  std::int64_t step_;
  ls::cpu_executor exec_{{.threads = 1}};
  ls::tensor<std::int64_t, ls::axis::flat> values_{20};
  ls::coalesced_plan plan_;
  ls::pending sum_;
};

/// One rank's walk through the program.
class player {
 public:
  player(const scenario& plan, ls::communicator& comm, rank_log& log)
      : plan_(plan), world_(comm), log_(log) {}

  void play() {
    if (is_victim_ && plan_.kind == fault::kill_at_any_moment) arm_timer();
    const int me = world_.rank();
    groups_.push_back(ls::split(world_, {.color = me % 2, .key = -me}));
    groups_.push_back(ls::split(world_, {.color = 2 * me / plan_.ranks}));
    if (plan_.around.has_overlap) groups_.push_back(ls::split(world_, {.color = 0, .key = -me}));
    const std::int64_t calls = 1 + draw(12, plan_.seed, 40);
    const std::int64_t faulty = draw(calls, plan_.seed, 41);
    for (std::int64_t step = 0; step < calls; ++step) {
      const std::string label = text("step ", step);
      std::optional<overlapped_sum> overlapped;
      if (plan_.around.has_overlap) overlapped.emplace(groups_[2], step);
      if (plan_.around.has_workers && is_new_worker(step)) return;
      ls::communicator& group = group_for(step, step == faulty);
      trial next = trial::random(draw(INT32_MAX, plan_.seed, step, group.members().front()),
                                 group.size(), draw(24, plan_.seed, step, 42) == 0 ? 40'000 : 40);
      next.label = label;
      if (step != faulty || !holds_victim(group)) {
        run_trial(exec_, group, next);
      } else if (!go_wrong(group, next)) {
        return;
      }
      if (overlapped) overlapped->check();
    }
    while (is_victim_ && plan_.kind == fault::kill_at_any_moment) ::pause();
    ls::barrier(world_, {.label = "end"});
  }

 private:
  /// Sometimes forks, as a data loader does. The child leaves through the rank's own stack.
  bool is_new_worker(std::int64_t step) {
    const std::int64_t how = draw(step == 0 ? 6 : 48, plan_.seed, step, 45 + world_.rank());
    if (how > 3 || ::fork() != 0) return false;
    if (how == 0) throw std::runtime_error("a bad sample");
    if (how == 1) ls::barrier(world_);
    while (how == 2 && !log_.is_over) std::this_thread::sleep_for(std::chrono::milliseconds(50));
    return true;
  }

  [[nodiscard]] bool holds_victim(const ls::communicator& group) const {
    return std::ranges::count(group.members(), plan_.victim()) > 0;
  }

  /// From four ranks up, every group has someone to disagree with.
  ls::communicator& group_for(std::int64_t step, bool is_faulty) {
    const std::int64_t which = draw(4, plan_.seed, step, 43);
    return which >= 2 || (is_faulty && plan_.ranks < 4) ? world_ : groups_[to_size(which)];
  }

  void arm_timer() {
    const long nanoseconds = 1 + draw(3'000'000, plan_.seed, 44);
    sigevent event = {};
    event.sigev_notify = SIGEV_SIGNAL;
    event.sigev_signo = SIGKILL;
    timer_t timer = {};
    const itimerspec when = {{}, {0, nanoseconds}};
    log_.fault_at = steady_seconds() + 1e-9 * static_cast<double>(nanoseconds);
    expect(::timer_create(CLOCK_MONOTONIC, &event, &timer) == 0 &&
               ::timer_settime(timer, 0, &when, nullptr) == 0,
           "no timer");
  }

  /// The victim's operand ends in a page that kills it, several pieces in.
  void die_in_transfer(ls::communicator& group) {
    constexpr std::size_t bytes = 2 << 20;
    constexpr std::size_t hole = 64 << 10;
    const mapping memory = map_shared({"test", {}}, bytes);
    if (is_victim_) {
      std::signal(SIGSEGV, [](int) { std::raise(SIGKILL); });
      ::mprotect(static_cast<char*>(memory.get()) + bytes - hole, hole, PROT_NONE);
    }
    ls::cpu_executor on_host({.threads = 1});
    ls::all_reduce(on_host, group,
                   ls::view<float, ls::axis::flat>(static_cast<float*>(memory.get()), bytes / 4));
    expect(false, "a transfer that was cut short was returned as good");
  }

  /// A kind of call that has what the fault changes.
  [[nodiscard]] call_kind fitting_kind(call_kind drawn) const {
    constexpr call_kind rooted[] = {call_kind::reduce, call_kind::broadcast,
                                    call_kind::broadcast_coalesced, call_kind::gather,
                                    call_kind::scatter};
    const int number = static_cast<int>(drawn);
    if (plan_.kind == fault::other_root) return rooted[number % 5];
    if (plan_.kind == fault::other_reduction) return static_cast<call_kind>(1 + number % 5);
    const bool needs_operand = plan_.kind == fault::other_count || plan_.kind == fault::other_dtype;
    return drawn == call_kind::send || (needs_operand && drawn == call_kind::barrier)
               ? call_kind::all_reduce
               : drawn;
  }

  /// False if this rank is to return.
  bool go_wrong(ls::communicator& group, trial next) {
    next.kind = fitting_kind(next.kind);
    const auto another = []<class Kind>(Kind value, Kind last) {
      return static_cast<Kind>((static_cast<int>(value) + 1) % (static_cast<int>(last) + 1));
    };
    if (plan_.kind != fault::kill_at_any_moment && (is_victim_ || plan_.kind < fault::none))
      log_.fault_at = steady_seconds();
    if (plan_.kind == fault::opposite_orders) {
      ls::communicator twin = ls::split(group, {.color = 0, .name = "twin"});
      run_trial(exec_, is_victim_ ? twin : group, next);
      expect(false, "ranks in different groups met");
    }
    if (plan_.kind == fault::kill_in_transfer) die_in_transfer(group);
    switch (is_victim_ ? plan_.kind : fault::none) {
      case fault::other_call: next.kind = another(next.kind, call_kind::rebalance_rows); break;
      case fault::other_count: ++next.width; break;
      case fault::other_dtype: next.type = another(next.type, ls::dtype::f64); break;
      case fault::other_reduction: next.how = another(next.how, ls::op::logical_or); break;
      case fault::other_root: next.root = another(next.root, group.size() - 1); break;
      case fault::other_label: next.label = "another"; break;
      case fault::skipped_call: return true;
      case fault::exception: throw std::runtime_error(victims_reason);
      case fault::early_return: return false;
      case fault::exit: ::_exit(0);
      case fault::kill: std::raise(SIGKILL); break;
      case fault::stop: std::raise(SIGSTOP); break;
      default: break;
    }
    run_trial(exec_, group, next);
    expect(plan_.kind >= fault::none, "a call that differed returned");
    return true;
  }

  const scenario& plan_;
  ls::communicator& world_;
  rank_log& log_;
  scenario_executor exec_ = make_scenario_executor();
  bool is_victim_ = world_.rank() == plan_.victim();
  std::vector<ls::communicator> groups_;
};

std::string_view expected_cause(const scenario& plan) {
  if (plan.kind == fault::exception) return victims_reason;
  if (plan.kind == fault::early_return) return "it finished";
  if (plan.way == start::launched) return "its process ended";
  return plan.kind == fault::exit ? "exited with status 0" : "killed by signal 9";
}

bool names_the_cause(const scenario& plan, const ls::error& thrown) {
  const std::string message = thrown.what();
  const auto says = [&](std::string_view words) {
    return message.find(words) != std::string::npos;
  };
  const std::string victim = text("rank ", plan.victim());
  if (plan.kind < fault::none) {
    return dynamic_cast<const ls::collective_mismatch*>(&thrown) != nullptr &&
           (says(victim + ": ") || says(victim + " waits for"));
  }
  if (plan.kind == fault::stop) {
    const auto* const late = dynamic_cast<const ls::timeout_error*>(&thrown);
    const int together = plan.around.ranks_on_a_machine;
    if (late == nullptr || together == 0) return late != nullptr && says(victim + " last entered");
    // A stopped rank may run its machine's relay, and then cannot be told from the others there.
    const int first = plan.victim() / together * together;
    for (int rank = first; rank < first + together; ++rank) {
      if (std::ranges::count(late->missing, rank) > 0 || says(text("waits for rank ", rank)))
        return true;
    }
    return false;
  }
  const auto* const failure = dynamic_cast<const ls::peer_failure*>(&thrown);
  return plan.kind != fault::none && failure != nullptr && failure->rank == plan.victim() &&
         says(expected_cause(plan));
}

}  // namespace

scenario scenario::random(std::int64_t seed, start way, int ranks) {
  const bool has_processes = way == start::forked || way == start::launched;
  const int faults = has_processes ? fault_count : static_cast<int>(fault::exit);
  return {seed, way, ranks, static_cast<fault>(draw(faults, seed, 30))};
}

int scenario::victim() const { return static_cast<int>(draw(ranks, seed, 31)); }

ls::communicator_options scenario::options() const {
  ls::communicator_options made = {
      .timeout = kind == fault::stop || around.is_suspended ? short_timeout : 25};
  if (around.has_closed_streams) {
    made.warn_after = 0.001;
  } else if (around.has_workers) {
    made.warning_sink = [](std::string_view /*what a worker threw*/) {};
  }
  return made;
}

std::string scenario::describe() const {
  constexpr std::string_view ways[] = {"threads", "forked", "launched", "MPI"};
  return text(
      "seed ", seed, ": ", ranks, " ranks, ", ways[static_cast<int>(way)], ", ",
      fault_names[static_cast<int>(kind)], " on rank ", victim(),
      around.has_workers ? ", workers" : "", around.has_overlap ? ", overlap" : "",
      around.has_closed_streams ? ", closed streams" : "",
      around.has_few_descriptors ? ", few descriptors" : "", around.has_signals ? ", signals" : "",
      around.is_suspended ? ", suspended" : "",
      around.ranks_on_a_machine > 0 ? text(", ", around.ranks_on_a_machine, " on a machine") : "");
}

void perform(const scenario& plan, ls::communicator& comm, rank_log& log) {
  const auto complain = [&](const char* words) {
    std::snprintf(log.complaint, sizeof log.complaint, "%s", words);
  };
  const bool is_victim = comm.rank() == plan.victim();
  const fork_guard process;
  try {
    player(plan, comm, log).play();
    if (process.is_inherited()) return;
    log.has_passed = plan.kind == fault::none || (is_victim && plan.kind == fault::early_return);
    complain("the fault went unnoticed");
  } catch (const ls::error& thrown) {
    if (process.is_inherited()) throw;
    log.error_at = steady_seconds();
    complain(thrown.what());
    log.has_passed = names_the_cause(plan, thrown);
  } catch (const std::exception& thrown) {
    if (process.is_inherited()) throw;
    complain(thrown.what());
    log.has_passed = is_victim && thrown.what() == std::string_view(victims_reason);
    throw;
  }
}

std::vector<named_check> cpu_checks() {
  std::vector<named_check> checks;
  for (const auto& check : ls::conformance_checks<scenario_executor>()) {
    checks.push_back(
        {check.name, check.needs.ranks, check.options, [run = check.run](ls::communicator& comm) {
           scenario_executor exec = make_scenario_executor();
           run(exec, comm);
         }});
    const ls::conformance_needs& needs = check.needs;
    checks.back().suits_any_transport =
        !needs.messages && !needs.subgroups && !needs.failure_reports;
  }
  return checks;
}

void check_all_reduce(ls::communicator& comm, std::int64_t count) {
  scenario_executor exec = make_scenario_executor();
  run_trial(exec, comm, {.type = ls::dtype::i64, .rows = 1, .width = count});
}

void check_rank_order(ls::communicator& comm) {
  ls::cpu_executor exec;
  const float terms[] = {1e8F, -1e8F, 1, 0};  // Any other order loses the 1.
  for (const std::size_t count : {5U, 100'003U}) {
    std::vector<float> values(count, terms[std::min(comm.rank(), 3)]);
    ls::all_reduce(exec, comm, values);
    if (values != std::vector<float>(count, 1)) throw std::logic_error("not summed in rank order");
  }
}
