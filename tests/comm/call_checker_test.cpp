// The call checker, with all of a job's ranks on this thread, which shows that none waits.
#include <atomic>
#include <deque>
#include <filesystem>
#include <lockstep/comm/call_checker.hpp>
#include <lockstep/comm/detail/bootstrap/tcp_socket.hpp>
#include <lockstep/comm/detail/call_checker/link.hpp>
#include <mutex>
#include <random>

#include "comm/jobs.hpp"

namespace {

template <class Condition>
bool eventually(Condition holds) {
  for (int tries = 0; tries < 4000 && !holds(); ++tries) sleep_for(0.005);
  return holds();
}

class checked_rank {
 public:
  checked_rank(int rank, int size, ls::call_checker_options options = {.rank = 0, .size = 0}) {
    options.rank = rank;
    options.size = size;
    options.message_sink = [this](std::string_view message) {
      const std::scoped_lock lock(mutex_);
      printed_ += std::string(message) + "\n";
    };
    options.end_process = [this] { was_ended_ = true; };
    checker_.emplace(options);
  }

  ls::call_checker* operator->() { return &*checker_; }
  [[nodiscard]] bool was_ended() const { return was_ended_; }

  std::string printed() {
    const std::scoped_lock lock(mutex_);
    return printed_;
  }
  bool prints(std::string_view part) {
    return eventually([&] { return printed().find(part) != std::string::npos; });
  }

 private:
  std::mutex mutex_;
  std::string printed_;
  std::atomic<bool> was_ended_ = false;
  std::optional<ls::call_checker> checker_;
};

std::deque<checked_rank> start_job(int size, const ls::call_checker_options& options = {
                                                 .rank = 0, .size = 0}) {
  std::deque<checked_rank> ranks;
  for (int rank = 0; rank < size; ++rank) {
    ranks.emplace_back(rank, size, options);
    ranks.back()->connect(ranks.front()->address());
  }
  for (checked_rank& each : ranks) EXPECT(eventually([&] { return each->is_connected(); }));
  return ranks;
}

const ls::checked_call sum{.operation = "all_reduce", .arguments = "f32 [8]", .place = "a.py:1"};
const ls::checked_call gather{.operation = "all_gather", .arguments = "i64 [1]", .place = "a.py:2"};

}  // namespace

TEST_CASE("right calls in random groups and at any pace raise nothing") {
  auto ranks = start_job(4);
  const std::vector<std::vector<int>> groups{{0, 1, 2, 3}, {0, 1}, {3, 1, 2}, {1, 0}};
  std::mt19937 random(7);
  std::vector<std::size_t> program(3000);  // More than the shared table holds.
  for (std::size_t& group : program) group = random() % groups.size();
  for (int rank = 0; rank < 4; ++rank) {
    checked_rank& mine = ranks[static_cast<std::size_t>(rank)];
    for (std::size_t step = 0; step < program.size(); ++step) {
      const std::vector<int>& members = groups[program[step]];
      if (std::ranges::count(members, rank) == 0) continue;
      const int group = mine->add_group(std::to_string(program[step]), members);
      mine->check({.operation = "all_reduce", .arguments = std::to_string(step), .group = group});
    }
  }
  for (checked_rank& each : ranks) each->leave();
  for (checked_rank& each : ranks) CHECK((each.printed().empty() && !each->has_failed()));
}

TEST_CASE("the later rank throws a mismatch, and the earlier one is ended") {
  auto ranks = start_job(3);
  for (checked_rank& each : ranks) each->check(sum);
  ranks[1]->check(sum);
  ranks[2]->check(sum);
  CHECK_REFUSED(ls::collective_mismatch, ranks[0]->check(gather), "collective #2",
                "rank 0: all_gather(i64 [1]) at a.py:2",
                "ranks 1-2: all_reduce(f32 [8]) at a.py:1");
  CHECK(eventually([&] { return ranks[1].was_ended() && ranks[2].was_ended(); }));
  CHECK(!ranks[0].was_ended());
  CHECK(ranks[1].printed() == ranks[0].printed());
  CHECK_REFUSED(ls::collective_mismatch, ranks[1]->check(sum), "collective #2");
}

TEST_CASE("one rank of 128 that differs is named") {
  constexpr int size = 128;
  auto ranks = start_job(size);
  for (std::size_t rank = 0; rank < size; ++rank) {
    if (rank != 100) ranks[rank]->check(sum);
  }
  CHECK_REFUSED(ls::collective_mismatch, ranks[100]->check(gather), "rank 100: all_gather");
  for (checked_rank& each : ranks) CHECK(each.prints("rank 100: all_gather"));
}

TEST_CASE("calls from before the connection are compared, and leaving throws what they show") {
  checked_rank first(0, 2);
  checked_rank second(1, 2);
  first->check(sum);
  second->check(gather);
  second->connect(first->address());
  CHECK_REFUSED(ls::collective_mismatch, second->leave(), "rank 1: all_gather");
}

TEST_CASE("a reduction counts only among the ranks that give one") {
  auto ranks = start_job(3);
  const auto with = [](std::string_view reduction) {
    ls::checked_call call = sum;
    call.reduction = reduction;
    return call;
  };
  ranks[0]->check(with(""));
  ranks[1]->check(with("max"));
  CHECK_REFUSED(ls::collective_mismatch, ranks[2]->check(with("sum")), "[8], max)", "[8], sum)");
}

TEST_CASE("the place is the caller's line, and a strict check compares it") {
  auto ranks = start_job(2, {.rank = 0, .size = 0, .strict = true});
  ranks[0]->check({.operation = "barrier", .compares_place = false});
  ranks[1]->check({.operation = "barrier", .compares_place = false});
  ranks[0]->check({.operation = "all_reduce"});
  CHECK_REFUSED(ls::collective_mismatch, ranks[1]->check({.operation = "all_reduce"}), "#2",
                "call_checker_test.cpp:", "differ only in their lines");
}

TEST_CASE("ranks that wait in a chain are no deadlock, and in a cycle are one") {
  auto ranks = start_job(3, {.rank = 0, .size = 0, .warn_after = 0.6});
  const auto block = [&](int rank, int partner) {
    checked_rank& mine = ranks[static_cast<std::size_t>(rank)];
    const int group = mine->add_group("pair", std::vector{rank, partner});
    mine->check({.operation = "barrier", .blocks = true, .group = group});
  };
  block(0, 1);
  block(1, 2);
  CHECK(ranks[1].prints("still waits for rank 2"));
  CHECK(!ranks[1]->has_failed());
  block(2, 0);
  CHECK(ranks[2].prints("ranks 0-2 wait for each other in different groups"));
}

TEST_CASE("a timeout names the ranks that have not come, and where they are") {
  auto ranks = start_job(3, {.rank = 0, .size = 0, .timeout = 0.5});
  ranks[2]->note("loader.py:9");
  ranks[0]->check(sum);
  ranks[1]->check(sum);
  CHECK(ranks[1].prints("after 0.5 s"));
  CHECK_REFUSED(ls::timeout_error, ranks[1]->throw_if_failed(),
                "rank 2 has made no collective yet, and was last seen at loader.py:9");
}

TEST_CASE("leaving is a failure only for a call that needs the rank") {
  for (const std::size_t gone : {0U, 1U}) {
    auto ranks = start_job(2);
    for (checked_rank& each : ranks) each->check(sum);
    ranks[gone]->leave("out of prompts");
    checked_rank& other = ranks[1 - gone];
    CHECK(!other->has_failed());
    const auto go_on = [&] {
      other->check(gather);
      eventually([&] { return other->has_failed(); });
      other->check(gather);
    };
    CHECK_REFUSED(ls::peer_failure, go_on(), "out of prompts", "has not entered collective #2");
  }
}

TEST_CASE("the last calls of a rank 0 that has left are still compared") {
  for (const bool is_equal : {true, false}) {
    auto ranks = start_job(2);
    ls::checked_call call = sum;
    call.group = ranks[0]->add_group("late", std::vector{0, 1});
    ranks[0]->check(call);
    ranks[0]->leave();
    sleep_for(0.1);
    call.group = ranks[1]->add_group("late", std::vector{0, 1});
    call.arguments = is_equal ? call.arguments : "f32 [9]";
    const auto finish = [&] { ranks[1]->check(call), ranks[1]->leave(); };
    if (is_equal) {
      finish();
      CHECK(ranks[1].printed().empty());
    } else {
      CHECK_REFUSED(ls::collective_mismatch, finish(), "rank 0: all_reduce(f32 [8])", "f32 [9]");
    }
  }
}

TEST_CASE("ranks that start late get no warning before the first call") {
  checked_rank first(0, 2, {.rank = 0, .size = 0, .warn_after = 0.05});
  checked_rank second(1, 2, {.rank = 0, .size = 0, .warn_after = 0.05});
  first->connect(first->address());
  sleep_for(0.2);
  CHECK((first.printed().empty() && second.printed().empty()));
  first->check(sum);
  second->check(sum);
  CHECK(first.prints("the calls of rank 1 are not checked"));
  CHECK(second.prints("it has no address of rank 0"));
}

TEST_CASE("an old address and strangers do no harm, and no file is left") {
  std::string old_address = start_job(1).front()->address();
  checked_rank first(0, 2);
  checked_rank second(1, 2);
  const std::string address = first->address();
  const int port = std::stoi(address.substr(address.find(':') + 1));
  const auto stranger = ls::detail::resolve("127.0.0.1").addresses.at(0).connect(port);
  CHECK(ls::detail::wait_for_socket(stranger, 10, POLLOUT));
  CHECK(::send(stranger.get(), "\xff\xff\xff\xff\xff\xff\xff\xff", 8, 0) == 8);

  second->connect(old_address);
  second->connect("1" + address.substr(address.find(':')));  // The right port, but another key.
  sleep_for(0.1);
  CHECK(!second->is_connected());
  first->connect(address);
  second->connect(address);
  CHECK(eventually([&] { return second->is_connected(); }));
  const std::int64_t name = ls::detail::digest().add(std::stoll(address)).value() >> 8;
  const std::string file = ls::detail::text("/dev/shm/lockstep-check-", ::geteuid(), "-", name);
  CHECK(eventually([&] { return !std::filesystem::exists(file); }));
  first->check(sum);
  CHECK_REFUSED(ls::collective_mismatch, second->check(gather), "rank 0: all_reduce");
}

TEST_CASE("a rank that dies with its welcome unread is named with its last call") {
  checked_rank first(0, 2);
  first->connect(first->address());
  EXPECT(eventually([&] { return first->is_connected(); }));
  using namespace ls::detail;
  check_link second(1, 2);  // It has no thread, so nothing reads the welcome.
  second.aim_at(check_address::parse(checker_call, first->address()), "127.0.0.1");
  pollfd welcome{second.socket(), POLLIN, 0};
  EXPECT(eventually([&] { return second.push(), ::poll(&welcome, 1, 0) == 1; }));
  second.send(frame_kind::claims, body_writer().add(7).add("").add(std::vector{0, 1}));
  second.send(frame_kind::post,
              body_writer().add_record(posted_call{{7, 1}, {}, true, "barrier()", "a.py:3"}));
  second.close();
  CHECK(first.prints("rank 1 last entered collective #1, barrier() at a.py:3"));
}

TEST_CASE("bad arguments of a call checker are named") {
  using ls::argument_error;
  CHECK_REFUSED(argument_error, ls::call_checker({.rank = 2, .size = 2}), "rank is 2", "0 to 1");
  CHECK_REFUSED(argument_error, ls::call_checker({.rank = 0, .size = 0}), "size is 0");
  CHECK_REFUSED(argument_error, ls::call_checker({.rank = 0, .size = 1, .port = -1}), "port is -1");
  checked_rank rank(1, 3);
  CHECK_REFUSED(argument_error, rank->connect("node-a:29500"), "address is", "node-a:29500");
  CHECK_REFUSED(argument_error, rank->add_group("g", std::vector{1, 3}), "a member is 3");
  CHECK_REFUSED(argument_error, rank->add_group("g", std::vector{1, 1}), "1 twice");
  CHECK_REFUSED(argument_error, rank->add_group("g", std::vector{0, 2}), "without rank 1");
  CHECK_REFUSED(argument_error, rank->check({.operation = "barrier", .group = 1}), "group is 1");
}
