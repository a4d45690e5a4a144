// A transport as a user would write one, between threads.
#include <condition_variable>
#include <lockstep/comm/connect_over.hpp>
#include <lockstep/comm/detail/transport/external/transport.hpp>
#include <lockstep/comm/split.hpp>
#include <lockstep/reduce/async.hpp>
#include <lockstep/reduce/send.hpp>
#include <map>
#include <mutex>

#include "comm/scenario.hpp"
#include "support/check.hpp"
#include "support/transports.hpp"
#include "train/toy_model.hpp"

namespace {

struct shared_state {
  struct all_gather {
    std::vector<std::byte> bytes;
    int arrived = 0;
  };
  std::mutex mutex;
  std::condition_variable changed;
  std::map<int, all_gather> all_gathers;
  bool saw_unequal_sizes = false;
  std::function<void(std::vector<std::byte>&)> damage = [](auto&) {};
};

class thread_transport {
 public:
  thread_transport(shared_state& shared, int rank, int size)
      : shared_(&shared), rank_(rank), size_(size) {}

  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int size() const { return size_; }

  void start_all_gather(std::span<const std::byte> mine) {
    const std::scoped_lock lock(shared_->mutex);
    shared_state::all_gather& next = shared_->all_gathers[++count_];
    const std::size_t whole = mine.size() * static_cast<std::size_t>(size_);
    if (next.arrived++ > 0 && next.bytes.size() != whole) shared_->saw_unequal_sizes = true;
    next.bytes.resize(whole);
    std::ranges::copy(mine, next.bytes.begin() + rank_ * std::ssize(mine));
    if (next.arrived == size_) shared_->damage(next.bytes);
    shared_->changed.notify_all();
  }

  std::optional<std::span<const std::byte>> wait(double seconds) {
    std::unique_lock lock(shared_->mutex);
    const shared_state::all_gather& next = shared_->all_gathers[count_];
    const bool has_ended = shared_->changed.wait_for(lock, std::chrono::duration<double>(seconds),
                                                     [&] { return next.arrived == size_; });
    if (!has_ended) return std::nullopt;
    return next.bytes;
  }

 private:
  shared_state* shared_;
  int rank_;
  int size_;
  int count_ = 0;
};

static_assert(ls::Transport<thread_transport> && !ls::Transport<shared_state>);

void run_over_own_transport(int ranks, const rank_function& body,
                            const ls::communicator_options& options = test_options()) {
  shared_state shared;
  over_threads::run(ranks, [&](ls::communicator& threads) {
    ls::communicator comm =
        ls::connect_over(thread_transport(shared, threads.rank(), ranks), options);
    body(comm);
  });
  EXPECT(!shared.saw_unequal_sizes);
}

}  // namespace

TEST_CASE("a user's transport passes the checks that it has the means for") {
  int passed = 0;
  for (const named_check& check : cpu_checks()) {
    // Its last words reach those who wait in a call, but nobody else.
    const bool has_last_words = check.name.starts_with("an abort") ||
                                check.name == "a refused argument" ||
                                check.name == "a rank that leaves";
    if (!check.suits_any_transport && !has_last_words) continue;
    INFO(std::string(check.name));
    CHECK_NOTHROW(run_over_own_transport(3, check.run, check.options));
    ++passed;
  }
  CHECK(passed >= 18);
}

TEST_CASE("gradients are summed in order over a user's transport") {
  CHECK_NOTHROW(run_over_own_transport(3, [](ls::communicator& comm) {
    toy::on_cpu place;
    toy::check_sums(place, comm);
  }));
}

TEST_CASE("a user's transport has a deadline, and refuses what it cannot do") {
  shared_state shared;
  ls::communicator alone = ls::connect_over(thread_transport(shared, 0, 2), {.timeout = 0.05});
  CHECK_REFUSED(ls::timeout_error, ls::barrier(alone), "within 0.05 s");
  CHECK_REFUSED(ls::argument_error, ls::connect_over(thread_transport(shared, 2, 2)),
                "rank 2 of 2");
  CHECK_NOTHROW(run_over_own_transport(2, [](ls::communicator& comm) {
    EXPECT_SAYS(thrown_by<ls::error>([&] { (void)ls::split(comm, {.color = 0}); }), "subgroups");
  }));
  CHECK_NOTHROW(run_over_own_transport(2, [](ls::communicator& comm) {
    ls::cpu_executor exec;
    const auto one = flat_of({1});
    EXPECT_SAYS(thrown_by<ls::error>([&] { ls::send(exec, comm, one, {.to = 1 - comm.rank()}); }),
                "without messages");
  }));
}

TEST_CASE("over a user's transport, asynchronous calls run at once and a reason is cut whole") {
  CHECK(sizeof(ls::detail::gathered_frame) / 1024.0 == doctest::Approx(1.3).epsilon(0.02));
  std::string reason = "-\n";
  while (reason.size() < 1000) reason += "损";
  CHECK_NOTHROW(run_over_own_transport(2, [&](ls::communicator& comm) {
    ls::cpu_executor exec;
    auto values = flat_of({1});
    const ls::pending call = ls::all_reduce_async(exec, comm, values);
    EXPECT(call.is_done() && values(0) == 2);
    if (comm.rank() == 1) return comm.abort(reason);
    const auto failure = thrown_by<ls::peer_failure>([&] { ls::barrier(comm); });
    EXPECT(failure.reason == reason.substr(0, 764) + "...");
    EXPECT_SAYS(failure, "its reason: -\\x0a损");
  }));
}

TEST_CASE("over a user's transport a call is one all-gather, up to an operand of 768 bytes") {
  const auto all_gathers_for = [](int bytes) {
    shared_state shared;
    std::size_t count = 0;
    over_threads::run(2, [&](ls::communicator& threads) {
      ls::communicator comm =
          ls::connect_over(thread_transport(shared, threads.rank(), 2), test_options());
      ls::cpu_executor exec;
      flat<std::uint8_t> values(bytes);
      ls::all_reduce(exec, comm, values);
      ls::barrier(threads);
      if (comm.rank() == 0) count = shared.all_gathers.size();
      ls::barrier(threads);  // Leaving is an all-gather too.
    });
    return count;
  };
  CHECK(all_gathers_for(768) == 1);
  CHECK(all_gathers_for(769) > 1);
}

TEST_CASE("what a user's transport throws comes from the call") {
  shared_state shared;
  shared.damage = [](auto&) { throw std::domain_error("a peer is gone"); };
  ls::communicator comm = ls::connect_over(thread_transport(shared, 0, 1));
  CHECK_REFUSED(std::domain_error, ls::barrier(comm), "a peer is gone");
  CHECK(comm.has_failed());
}

TEST_CASE("a transport that damages its result is refused before the result is read") {
  const auto run_with = [](const decltype(shared_state::damage)& damage) {
    shared_state shared;
    shared.damage = damage;
    over_threads::run(2, [&](ls::communicator& threads) {
      ls::communicator comm =
          ls::connect_over(thread_transport(shared, threads.rank(), 2), test_options());
      ls::cpu_executor exec;
      auto values = flat_of({1, 2});
      auto out = flat_of({0, 0});
      ls::all_to_all(exec, comm, values, {.out = out});
    });
  };
  CHECK_NOTHROW(run_with([](auto&) {}));
  CHECK_REFUSED(ls::argument_error, run_with([](auto& bytes) { bytes.pop_back(); }), "end to end");
  const auto spoil_offsets = [](std::vector<std::byte>& bytes) {
    using frame = ls::detail::gathered_frame;
    for (std::size_t end = sizeof(frame); end <= bytes.size(); end += sizeof(frame))
      std::fill_n(&bytes[end - sizeof frame::payload], sizeof frame::payload, std::byte{0x7f});
  };
  CHECK_REFUSED(ls::argument_error, run_with(spoil_offsets), "damaged in rank");
}
