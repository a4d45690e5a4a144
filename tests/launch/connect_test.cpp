// Each test forks plain processes and gives them a launcher's variables.
#include <sys/wait.h>

#include <csignal>
#include <deque>
#include <lockstep/comm/connect.hpp>
#include <lockstep/comm/detail/bootstrap/unix_rendezvous.hpp>
#include <lockstep/reduce/collectives.hpp>
#include <thread>

#include "support/transports.hpp"

using namespace ls::detail;

namespace {

constexpr call_info test{"test", {}};

/// Clears what a real launcher may have set, and gives the job an identity of its own.
struct launcher {
  std::deque<scoped_variable> variables;

  launcher() {
    for (const char* name :
         {"RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "LOCAL_SIZE", "OMPI_COMM_WORLD_SIZE",
          "PMI_SIZE", "SLURM_STEP_NUM_TASKS", "MASTER_ADDR", "LOCKSTEP_PORT"}) {
      set(name, nullptr);
    }
    set("MASTER_PORT", "29500");
    set("TORCHELASTIC_RUN_ID", text("test-", ::getpid(), "-", steady_seconds()).c_str());
  }
  launcher(const launcher&) = delete;
  launcher& operator=(const launcher&) = delete;
  ~launcher() {
    while (!variables.empty()) variables.pop_back();
  }

  void set(const char* name, const char* value) { variables.emplace_back(name, value); }

  /// One process for each claimed rank. `body` gets its place in that list, and a separate group
  /// through which the test orders events.
  static void start(int size, const std::vector<int>& claims,
                    const std::function<void(int, ls::communicator&)>& body) {
    over_processes::run(static_cast<int>(claims.size()), [&](ls::communicator& script) {
      const scoped_variable world("WORLD_SIZE", text(size).c_str());
      const scoped_variable rank("RANK", text(claims[to_size(script.rank())]).c_str());
      body(script.rank(), script);
    });
  }

  static unix_address address() {
    return unix_address(
        unix_rendezvous::socket_name(describe_local_job(test, ls::describe_world())));
  }

  static descriptor connect_to_rank_0() {
    descriptor socket;
    while (!(socket = address().connect(test))) std::this_thread::yield();
    return socket;
  }
};

void await(const descriptor& socket) { EXPECT(wait_for_socket(socket, 120)); }

void sum_ranks(ls::communicator& comm) {
  ls::cpu_executor exec;
  auto total = flat_of({static_cast<double>(comm.rank())});
  ls::all_reduce(exec, comm, total);
  EXPECT(2 * total(0) == static_cast<float>(comm.size() * (comm.size() - 1)));
}

/// Rank `rank` of 2 asks for the shared memory.
std::string request_of(int rank) {
  std::string packet;
  append_frame(packet, describe_local_job(test, ls::describe_world()).id, frame_kind::shm_request,
               body_writer().add(rank).add(2).add_seconds(60).add_seconds(60));
  return packet;
}

/// A packet of lockstep 0.1.0: the magic, the version in 4 bytes, and fields of which the first is
/// a request's rank or a reply's verdict.
std::string version_1_packet(int first_field, std::size_t bytes) {
  std::string packet = "lockstep";
  append_little_endian(packet, 1, 4);
  append_little_endian(packet, to_size(first_field), 4);
  packet.resize(bytes);
  return packet;
}

void connect_within(double seconds) { static_cast<void>(ls::connect({.timeout = seconds})); }

}  // namespace

TEST_CASE_FIXTURE(launcher, "with no launcher, it is a world of one") {
  CHECK(ls::connect().size() == 1);
  CHECK_NOTHROW(ls::run(sum_ranks));
}

TEST_CASE_FIXTURE(launcher, "ranks meet in any order, again and again") {
  CHECK_NOTHROW(start(4, {3, 1, 2, 0}, [](int, auto&) {
    for (int round = 0; round < 5; ++round) {
      ls::run(
          [](ls::communicator& comm) {
            EXPECT(comm.size() == 4 && text(comm.rank()) == std::getenv("RANK"));
            sum_ranks(comm);
          },
          test_options());
    }
  }));
}

TEST_CASE_FIXTURE(launcher, "one machine's ranks hold no port, and a latecomer finds no rank 0") {
  set("MASTER_ADDR", "127.0.0.1");
  CHECK_NOTHROW(start(2, {0, 1, 1}, [](int place, ls::communicator& script) {
    const auto count_ip_sockets = [] {
      int count = 0;
      for (int file = 0; file < 256; ++file) {
        sockaddr_storage name = {};
        socklen_t length = sizeof name;
        ::getsockname(file, reinterpret_cast<sockaddr*>(&name), &length);
        count += name.ss_family == AF_INET || name.ss_family == AF_INET6 ? 1 : 0;
      }
      return count;
    };
    const auto check_ports = [&, before = count_ip_sockets()] {
      EXPECT(count_ip_sockets() == before);
    };
    if (place == 1) std::this_thread::sleep_for(std::chrono::milliseconds(1200));
    std::optional<ls::communicator> comm;
    if (place < 2) comm = ls::connect({.timeout = 120, .while_waiting = check_ports});
    check_ports();
    ls::barrier(script);
    if (place < 2) return;
    EXPECT(thrown_by<ls::timeout_error>([] { connect_within(0.05); }).missing == std::vector{0});
  }));
}

TEST_CASE_FIXTURE(launcher, "two jobs with different ports do not meet") {
  CHECK_NOTHROW(start(2, {0, 1, 0, 1}, [](int place, auto&) {
    const scoped_variable port("MASTER_PORT", place < 2 ? "1" : "2");
    ls::run([&](ls::communicator& comm) { ls::barrier(comm, {.label = place < 2 ? "a" : "b"}); },
            test_options());
  }));
}

TEST_CASE_FIXTURE(launcher, "LOCKSTEP_JOB names a job that has no MASTER_PORT") {
  set("MASTER_PORT", nullptr);
  CHECK_NOTHROW(start(2, {0, 1, 0, 1}, [](int place, auto&) {
    const char* const name = place < 2 ? "a" : "b";
    const scoped_variable job("LOCKSTEP_JOB", name);
    ls::run([&](ls::communicator& comm) { ls::barrier(comm, {.label = name}); }, test_options());
  }));
}

TEST_CASE_FIXTURE(launcher, "a contradictory environment is refused by the variable's name") {
  const auto check_refused = [&](const char* name, const char* value, const char* culprit,
                                 const char* said) {
    const scoped_variable changed(name, value);
    const auto refused = thrown_by<ls::launch_error>([] { connect_within(1); });
    CHECK(refused.setting == culprit);
    CHECK_SAYS(refused, said);
  };
  check_refused("RANK", "0", "WORLD_SIZE", "WORLD_SIZE is not set");
  check_refused("OMPI_COMM_WORLD_SIZE", "2", "OMPI_COMM_WORLD_RANK", "is not set");
  set("RANK", " 1\r");
  set("WORLD_SIZE", "2");
  check_refused("RANK", "2", "RANK", "from 0 to 1");
  check_refused("RANK", "", "RANK", "RANK is not set");
  check_refused("WORLD_SIZE", "2.0", "WORLD_SIZE", "\"2.0\"");
  check_refused("WORLD_SIZE", "99999999999", "WORLD_SIZE", "whole number");
  check_refused("WORLD_SIZE", "2000", "WORLD_SIZE", "at most 1024");
  check_refused("LOCAL_WORLD_SIZE", "1", "MASTER_ADDR", "only 1 of the 2 ranks");
  check_refused("MASTER_PORT", nullptr, "MASTER_PORT", "not set");
}

TEST_CASE_FIXTURE(launcher, "at the deadline, every rank that came learns which did not") {
  CHECK_NOTHROW(start(4, {0, 2}, [](int place, ls::communicator& script) {
    ls::barrier(script);
    const auto late = thrown_by<ls::timeout_error>([&] { connect_within(place == 0 ? 120 : 1.5); });
    EXPECT(late.missing == std::vector{1, 3});
    EXPECT_SAYS(late, "ranks 1, 3 of 4 did not join within 1.5 s");
  }));
  CHECK_NOTHROW(start(2, {1}, [](int, auto&) {
    EXPECT(thrown_by<ls::timeout_error>([] { connect_within(0.05); }).missing == std::vector{0});
  }));
}

TEST_CASE_FIXTURE(launcher, "a rank that is claimed twice is named to everyone") {
  CHECK_NOTHROW(start(4, {0, 1, 0, 1}, [](int, ls::communicator& script) {
    ls::barrier(script);
    const std::string said = thrown_by<ls::error>([] { connect_within(1.5); }).what();
    EXPECT(said.find("rank 0 is claimed twice") != std::string::npos ||
           said.find("rank 1 is claimed twice") != std::string::npos);
  }));
}

TEST_CASE_FIXTURE(launcher, "strangers and another job's ranks are dropped, and the job goes on") {
  CHECK_NOTHROW(start(2, {0, 1}, [](int place, auto&) {
    std::vector<descriptor> silent;
    if (place == 1) {
      for (int i = 0; i < 100; ++i) silent.push_back(connect_to_rank_0());
      std::string future = request_of(1);
      future[8] = 99;
      for (const std::string& packet :
           {std::string("GET / HTTP/1.1\r\n"), std::string(9999, '\xff'), future,
            request_of(1 << 30), request_of(1) + "more"}) {
        const descriptor stranger = connect_to_rank_0();
        EXPECT(send_packet(stranger, packet));
        await(stranger);
      }
      const scoped_variable other("WORLD_SIZE", "3");
      EXPECT_SAYS(thrown_by<ls::launch_error>([] { connect_within(120); }),
                  "WORLD_SIZE 3 but rank 0 has 2");
    }
    ls::run(sum_ranks, test_options());
  }));
}

TEST_CASE_FIXTURE(launcher, "a rank of lockstep 0.1.0 is refused, and named at the deadline") {
  CHECK_NOTHROW(start(2, {0, 1}, [](int place, ls::communicator& script) {
    ls::barrier(script);
    if (place == 0) {
      EXPECT_SAYS(thrown_by<ls::timeout_error>([] { connect_within(1.5); }),
                  "another version of lockstep");
      return;
    }
    for (const int rank : {1, 8}) {  // As a frame, rank 8's has the right length.
      const descriptor socket = connect_to_rank_0();
      EXPECT(send_packet(socket, version_1_packet(rank, 32)));
      await(socket);
      EXPECT(receive_packet(socket, 4096).find("another version") != std::string::npos);
    }
  }));
}

TEST_CASE_FIXTURE(launcher, "a rank 0 of lockstep 0.1.0 gives a version error") {
  CHECK_NOTHROW(start(2, {0, 1}, [](int place, ls::communicator& script) {
    if (place == 1) {
      EXPECT_SAYS(thrown_by<ls::launch_error>([] { connect_within(120); }),
                  "is not this version of lockstep", "lockstep\\x01");
      return ls::barrier(script);
    }
    const descriptor listener = address().listen(test);
    await(listener);
    send_packet(descriptor(::accept(listener.get(), nullptr, nullptr)), version_1_packet(1, 1176));
    ls::barrier(script);
  }));
}

TEST_CASE_FIXTURE(launcher, "a listener that is some other service is quoted, or outwaited") {
  CHECK_NOTHROW(start(2, {0, 1}, [](int place, ls::communicator& script) {
    if (place == 1) {
      EXPECT_SAYS(thrown_by<ls::launch_error>([] { connect_within(120); }),
                  "SSH-2.0-OpenSSH\\x0d\\x0a", "MASTER_PORT");
      EXPECT(thrown_by<ls::timeout_error>([] { connect_within(0.01); }).missing == std::vector{0});
      return ls::barrier(script);
    }
    const descriptor listener = address().listen(test);
    await(listener);
    send_packet(descriptor(::accept(listener.get(), nullptr, nullptr)), "SSH-2.0-OpenSSH\r\n");
    ls::barrier(script);
  }));
}

TEST_CASE_FIXTURE(launcher,
                  "a death is seen without a supervisor, even before the process is reaped") {
  for (const char* const victim : {"0", "1"}) {
    set("WORLD_SIZE", "2");
    set("RANK", victim);
    const pid_t child = ::fork();
    if (child == 0) {
      ls::run(
          [](ls::communicator& comm) {
            ls::barrier(comm);
            std::raise(SIGKILL);
          },
          test_options());
    }
    set("RANK", *victim == '0' ? "1" : "0");
    auto comm = ls::connect(test_options());
    ls::barrier(comm);
    const auto failure = thrown_by<ls::peer_failure>([&] { ls::barrier(comm); });
    CHECK(text(failure.rank) == victim);
    CHECK_SAYS(failure, "its process ended", "last entered #1 barrier");
    ::waitpid(child, nullptr, 0);
  }
}

TEST_CASE_FIXTURE(launcher, "run passes a reason on, and a forked helper does not end its rank") {
  CHECK_NOTHROW(start(2, {0, 1}, [](int, auto&) {
    const auto thrown = thrown_by<std::runtime_error>([] {
      ls::run(
          [](ls::communicator& comm) {
            const pid_t helper = ::fork();
            if (helper == 0) {
              static_cast<void>(ls::communicator(std::move(comm)));
              ::_exit(0);
            }
            ::waitpid(helper, nullptr, 0);
            if (comm.rank() == 1) std::this_thread::sleep_for(std::chrono::milliseconds(120));
            sum_ranks(comm);
            if (comm.rank() == 1) throw std::runtime_error("out of prompts");
            ls::barrier(comm);
          },
          test_options());
    });
    EXPECT_SAYS(thrown, "out of prompts");
  }));
}
