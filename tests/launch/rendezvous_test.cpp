// The rendezvous over TCP, between forked processes on loopback.
#include <array>
#include <lockstep/comm/detail/bootstrap/messages.hpp>
#include <lockstep/comm/detail/bootstrap/tcp_config.hpp>
#include <lockstep/comm/detail/bootstrap/torch_store.hpp>
#include <lockstep/reduce/collectives.hpp>
#include <set>
#include <thread>

#include "launch/loopback_job.hpp"

using namespace ls::detail;

namespace {

void sum_ranks(ls::communicator& comm) {
  ls::cpu_executor exec;
  auto total = flat_of({static_cast<double>(comm.rank())});
  ls::all_reduce(exec, comm, total);
  EXPECT(2 * total(0) == static_cast<float>(comm.size() * (comm.size() - 1)));
}

void join_and_sum(const ls::world_description& world) {
  ls::communicator comm = ls::connect_as(world, test_options());
  sum_ranks(comm);
}

template <class Error = ls::launch_error>
Error error_of(const ls::world_description& world, double timeout = 120) {
  return thrown_by<Error>([&] { static_cast<void>(ls::connect_as(world, {.timeout = timeout})); });
}

void await(const descriptor& socket, short what = POLLIN) {
  EXPECT(wait_for_socket(socket, 120, what));
}

/// Waits until rank 0 listens, and sends `bytes`.
descriptor connect_and_send(int port, std::string_view bytes) {
  for (;; std::this_thread::sleep_for(std::chrono::milliseconds(2))) {
    descriptor socket = loopback_job::address().connect(port);
    if (!socket) continue;
    await(socket, POLLOUT);
    if (::send(socket.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL) >= 0) return socket;
  }
}

/// All that the other end says before it hangs up.
std::runtime_error answer_on(const descriptor& socket) {
  std::string said;
  for (char byte = 0; await(socket), ::read(socket.get(), &byte, 1) == 1;) {
    if (byte != '\0') said += byte;
  }
  return std::runtime_error(said);
}

std::string framed(std::int64_t job, frame_kind kind, std::string_view body) {
  std::string bytes;
  append_frame(bytes, job, kind, body);
  return bytes;
}

/// Each stranger is told what it did.
void send_strangers(const loopback_job& job) {
  const int port = job.port();
  EXPECT_SAYS(answer_on(connect_and_send(port, "GET /metrics HTTP/1.1\r\n\r\n")), "HTTP/1.0 400",
              "a lockstep rendezvous", "GET /metrics");
  EXPECT_SAYS(answer_on(connect_and_send(port, store_request(1, 0))), "\\x00\\xce\\xf7\\x85<",
              "MASTER_PORT");
  std::string frame = framed(port, frame_kind::hello, "");
  frame.replace(12, 4, "\xff\xff\xff\x7f");
  EXPECT_SAYS(answer_on(connect_and_send(port, frame)), "a length of 2147483647, above 1024");
  frame[8] = 99;
  EXPECT_SAYS(answer_on(connect_and_send(port, frame)), "version 99", "the same lockstep");
  EXPECT_SAYS(answer_on(connect_and_send(port, framed(port, frame_kind::failure, ""))),
              "out of turn");
}

/// Each process that claims a place which is not its own gets a `launch_error`.
void send_impostors(const loopback_job& job) {
  ls::world_description other = job.world(3, 4);
  ++other.job;
  EXPECT_SAYS(error_of(other), "belongs to another job", "its own LOCKSTEP_PORT");
  EXPECT_SAYS(error_of(job.world(3, 5)), "has WORLD_SIZE 5 but rank 0 has 4");
  EXPECT_SAYS(error_of(job.world(0, 4)), "rank 0 is claimed twice");
  const scoped_variable token("LOCKSTEP_TOKEN", "a guess");
  EXPECT(error_of(job.world(3, 4)).setting == "LOCKSTEP_TOKEN");
}

}  // namespace

TEST_CASE_FIXTURE(loopback_job, "machines meet in any order, again and again, and twice at once") {
  CHECK_NOTHROW(over_processes::run(5, [&](ls::communicator& script) {
    const auto place = world(script.rank(), 5);
    for (int late = 0; late < 5; ++late) {
      if (script.rank() == late) std::this_thread::sleep_for(std::chrono::milliseconds(30));
      join_and_sum(place);
    }
    ls::communicator first = ls::connect_as(place, test_options());
    join_and_sum(place);
    sum_ranks(first);
  }));
}

TEST_CASE_FIXTURE(loopback_job, "the master can be a name or an IPv6 address") {
  for (const char* const master : {"localhost", "::1"}) {
    if (!resolve(master).addresses.at(0).listen(0)) {
      MESSAGE("Skipped: this machine has no ", master);
      continue;
    }
    CHECK_NOTHROW(over_processes::run(3, [&](ls::communicator& script) {
      auto place = world(script.rank(), 3);
      place.master_address = master;
      join_and_sum(place);
    }));
  }
}

TEST_CASE_FIXTURE(loopback_job, "strangers and impostors get a reason, before and during a job") {
  const scoped_variable token("LOCKSTEP_TOKEN", "shared secret");
  for (const int per_machine : {2, 4}) {
    CHECK_NOTHROW(over_processes::run(5, [&](ls::communicator& script) {
      const int rank = script.rank();
      std::vector<descriptor> silent;
      if (rank == 4) {
        for (int i = 0; i < 300; ++i)
          silent.push_back(connect_and_send(port(), i % 2 == 0 ? "" : "lock"));
        EXPECT_SAYS(answer_on(silent.front()), "said nothing");
        send_strangers(*this);
        send_impostors(*this);
        signal_to(script, 3);
      }
      if (rank == 3) await_signal(script, 4);
      std::optional<ls::communicator> comm;
      if (rank < 4) comm = ls::connect_as(world(rank, 4, per_machine), test_options());
      ls::barrier(script);
      if (rank == 4) {
        send_strangers(*this);
        send_impostors(*this);
        EXPECT_SAYS(error_of(world(3, 4, per_machine)), "rank 3 is claimed twice");
        EXPECT_SAYS(error_of(world(3, 4, 1)), "rank 3 is claimed twice");
      }
      ls::barrier(script);
      if (!comm) return;
      EXPECT((comm->transport_name() == "shared memory") == (per_machine == 4));
      sum_ranks(*comm);
    }));
  }
}

TEST_CASE_FIXTURE(loopback_job, "a caller that is silent or slow is dismissed after 10 s") {
  CHECK_NOTHROW(over_processes::run(2, [&](ls::communicator& script) {
    if (script.rank() == 1) {
      const descriptor silent = connect_and_send(port(), "");
      EXPECT_SAYS(answer_on(connect_and_send(port(), "lock")), "did not greet it within 10 s");
      EXPECT_SAYS(answer_on(silent), "did not greet it within 10 s");
    }
    join_and_sum(world(script.rank(), 2, 1));
  }));
}

TEST_CASE_FIXTURE(loopback_job, "at the deadline, every rank that came learns which did not") {
  CHECK_NOTHROW(over_processes::run(4, [&](ls::communicator& script) {
    const int rank = std::array{0, 1, 3, 6}[to_size(script.rank())];
    std::string warning;
    ls::barrier(script);
    const auto late = thrown_by<ls::timeout_error>([&] {
      static_cast<void>(
          ls::connect_as(world(rank, 7), {.timeout = rank == 3 ? 2 : 120,
                                          .warn_after = 0.7,
                                          .warning_sink = [&](auto said) { warning = said; }}));
    });
    EXPECT(late.missing == std::vector{2, 4, 5} && late.seconds == 2);
    EXPECT_SAYS(late, "ranks 2, 4-5 of 7 did not join within 2 s", "resolves to loopback");
    EXPECT_SAYS(std::runtime_error(warning), "waits for ranks 2, 4-5 to join");
  }));
}

TEST_CASE_FIXTURE(loopback_job, "a timeout lists every missing rank, however scattered they are") {
  join_status sent{{}, "cause", true, 2};
  for (int rank = 1; rank < most_ranks; rank += 2) sent.missing.push_back(rank);
  const body_writer body = body_writer().add_record(sent);
  body_reader reader(body);
  const auto late = thrown_by<ls::timeout_error>(
      [&] { join_status::read(reader, most_ranks).throw_timeout({"test", {}}, most_ranks); });
  CHECK(late.missing == sent.missing);
  CHECK(late.seconds == 2);
}

TEST_CASE_FIXTURE(loopback_job, "a rank that leaves before the others have come can come again") {
  CHECK_NOTHROW(over_processes::run(4, [&](ls::communicator& script) {
    const auto place = world(script.rank(), 4);
    if (script.rank() == 1) await_signal(script, 2);
    if (script.rank() == 2) {
      const auto interrupt = [until = steady_seconds() + 0.2] { EXPECT(steady_seconds() < until); };
      thrown_by<std::logic_error>(
          [&] { (void)ls::connect_as(place, {.while_waiting = interrupt}); });
      signal_to(script, 1);
    }
    join_and_sum(place);
  }));
}

TEST_CASE_FIXTURE(loopback_job, "a master that resolves to loopback is diagnosed") {
  auto place = world(2, 4);
  place.master_address = "localhost";
  const auto late = error_of<ls::timeout_error>(place, 0.2);
  CHECK(late.missing == std::vector{0});
  CHECK_SAYS(late, text("cannot connect to port ", port(), " of localhost ("),
             "MASTER_ADDR resolves to loopback");
}

TEST_CASE_FIXTURE(loopback_job, "a port that some other server holds is diagnosed at both ends") {
  const descriptor listener = address().listen(port());
  const auto error_with = [&](int rank, std::string_view banner) {
    const std::jthread server([&] {
      await(listener);
      const descriptor caller(::accept(listener.get(), nullptr, nullptr));
      ::send(caller.get(), banner.data(), banner.size(), MSG_NOSIGNAL);
      answer_on(caller);
    });
    return error_of(world(rank, 4));
  };
  CHECK_SAYS(error_with(2, "SSH-2.0-OpenSSH_9.2\r\n"), "is some other server",
             "\"SSH-2.0-OpenSSH_9.2\\x0d\\x0a\"", "LOCKSTEP_PORT");
  CHECK_SAYS(error_with(0, "-ERR unknown"), "cannot listen on port", "already in use",
             "-ERR unknown");
  const std::string forged = framed(port(), frame_kind::challenge, body_writer().add("nonce")) +
                             framed(port(), frame_kind::admitted, body_writer().add("x").add("h"));
  CHECK_SAYS(error_with(2, forged), "cannot prove LOCKSTEP_TOKEN");
  CHECK_SAYS(error_of<ls::timeout_error>(world(2, 4), 0.2), "no answer from port");
  CHECK_SAYS(error_of(world(0, 4), 0.2), "already in use");
}

TEST_CASE_FIXTURE(loopback_job, "two machines that both claim ranks 0 and 1 are all told so") {
  CHECK_NOTHROW(over_processes::run(4, [&](ls::communicator& script) {
    auto place = world(script.rank(), 4);
    place.rank %= 2;
    ls::barrier(script);
    const std::string said = error_of<ls::error>(place, 2.5).what();
    EXPECT(said.find("rank 0 is claimed twice") != std::string::npos ||
           said.find("rank 1 is claimed twice") != std::string::npos);
  }));
}

TEST_CASE_FIXTURE(loopback_job, "a port whose holder accepts and never answers fails every rank") {
  CHECK_NOTHROW(over_processes::run(5, [&](ls::communicator& script) {
    const int rank = script.rank();
    const descriptor listener = rank == 4 ? address().listen(port()) : descriptor();
    std::vector<descriptor> accepted;
    std::jthread holder([&](const std::stop_token& stop) {
      while (listener && !stop.stop_requested()) {
        if (!wait_for_socket(listener, 0.01)) continue;
        accepted.emplace_back(::accept(listener.get(), nullptr, nullptr));
      }
    });
    ls::barrier(script);
    if (rank == 0) {
      // No deadline ends this wait before the script's own does.
      const auto taken = error_of(world(0, 4), 1e6);
      EXPECT(taken.setting == "LOCKSTEP_PORT");
      EXPECT_SAYS(taken, text("cannot listen on port ", port()), "already in use");
    } else if (rank < 4) {
      const auto late = error_of<ls::timeout_error>(world(rank, 4), 1);
      EXPECT(late.missing == std::vector{0} && late.seconds == 1);
      EXPECT_SAYS(late, text("port ", port()));
    }
    ls::barrier(script);
    holder = {};
    EXPECT(accepted.empty() == (rank != 4));
  }));
}

TEST_CASE("the default port, the limit on silence and the longest frame are as stated") {
  const scoped_variable unset("LOCKSTEP_PORT", nullptr);
  const auto config_of = [](std::int64_t job, double timeout) {
    return make_tcp_config({"test", {}}, {.size = 2, .job = job}, timeout);
  };
  std::set<int> ports;
  for (std::int64_t job = -3000; job < 3000; ++job) ports.insert(config_of(job, 600).port);
  CHECK((*ports.begin() == 20000 && *ports.rbegin() == 22999));
  CHECK(config_of(1, 600).silence_limit == 30);
  CHECK(config_of(1, 10).silence_limit == 5);
  CHECK(config_of(1, 0.5).silence_limit == 1);

  std::string header = framed(1, frame_kind::post, "");
  header.replace(12, 4, "\0\0\0\4", 4);  // 64 MiB, of which nothing has come.
  CHECK_FALSE(parse_frame(header, 1, longest_frame));
  header[12] = 1;
  CHECK_THROWS_AS(parse_frame(header, 1, longest_frame), bad_frame);
}

TEST_CASE_FIXTURE(loopback_job, "a world that contradicts itself is refused by the field") {
  CHECK(error_of<ls::argument_error>({.rank = 2, .size = 2}).argument == "world.rank");
  CHECK(error_of<ls::argument_error>({.size = 65537}).argument == "world.size");
  CHECK(error_of<ls::argument_error>({.master_address = "a:1"}).argument == "world.master_address");
  CHECK(error_of({.size = 4, .local_size = 2}).setting == "MASTER_ADDR");
}
