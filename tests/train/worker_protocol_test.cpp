// What rollout workers and trainers say to each other, and what either side refuses.
#include <lockstep/comm/detail/bootstrap/unix_socket.hpp>
#include <lockstep/comm/run_threads.hpp>
#include <lockstep/train/detail/rollout_workers/formula.hpp>
#include <lockstep/train/detail/rollout_workers/messages.hpp>

#include "train/rollouts.hpp"
#include "train/worker_jobs.hpp"

TEST_CASE("a damaged list of tensors is refused, or has only parts that lie within their wholes") {
  using namespace ls::detail;
  const stored box(ls::dtype::f32, {2, 3, 2});
  body_writer written;
  write_tensors(written,
                list_tensors({"test", {}}, "weights", {{"w", box.any(), {4, 5, 6}, {2, 2, 4}}},
                             ls::memory_space::host, use::read));
  dice random(0);
  int refused = 0;
  for (int trial = 0; trial < 2000; ++trial) {
    std::string bytes{std::string_view(written)};
    bytes[to_size(random.between(0, std::ssize(bytes) - 1))] =
        static_cast<char>(random.between(0, 255));
    body_reader body(bytes);
    try {
      for (const listed_tensor& each : read_tensors(body)) {
        for (const tensor_part& part : each.parts)
          REQUIRE(count_before(part.place, each.elements) == elements_of(part.place));
      }
    } catch (const bad_frame&) {
      ++refused;
    }
  }
  CHECK((refused > 0 && refused < 2000));
}

TEST_CASE("a delta that is applied twice changes nothing more") {
  std::uint16_t bucket[] = {1, 2, 3, 4};
  const std::uint16_t changes[] = {2, 0, 30, 0, 1, 99};  // The second is outside the bucket.
  for (int times = 0; times < 2; ++times) {
    for (const int at : {0, 1}) ls::detail::apply_changes_body{changes, bucket, 4}(at);
    CHECK(std::vector(bucket, bucket + 4) == std::vector<std::uint16_t>{1, 2, 30, 4});
  }
}

TEST_CASE("messages of any length go both ways, in order with the updates") {
  ls::cpu_executor execs[2];
  const weights trained;
  const weights served;
  const ls::rollout_address address = new_address();
  ls::worker_pool pool(execs[0], ls::local, trained.tensors(), {.address = address});
  std::optional<ls::rollout_worker> worker;
  worker.emplace(execs[1], served.tensors(),
                 ls::rollout_worker_options{.address = address, .id = 2});
  join(pool, *worker);
  publish_to(pool, 1, {&*worker});
  CHECK(pool.send(2, bytes_of_text({"a\0b", 3})));
  auto second = std::async(std::launch::async, [&] { return pool.publish({.version = 2}); });
  CHECK(text_of(await(*worker, event_kind::message)) == std::string("a\0b", 3));
  CHECK(worker->version() == 1);
  await(*worker, event_kind::updated);
  CHECK(second.get().updated == ids{2});

  std::string longest(ls::largest_rollout_message + 1, 'x');
  CHECK_REFUSED(ls::argument_error, worker->send(bytes_of_text(longest)), "the most is 33554432");
  CHECK_REFUSED(ls::argument_error, pool.send(2, bytes_of_text(longest)), "the most is 33554432");
  CHECK_REFUSED(ls::argument_error, worker->send({}, {.version = 3}), "give 0 to 2");
  longest.pop_back();
  CHECK(worker->send({}, {.version = 1}));
  CHECK(worker->send(bytes_of_text(longest)));
  worker.reset();  // What it has sent still arrives.
  const ls::rollout_event empty = await(pool, event_kind::message);
  CHECK((empty.worker == 2 && empty.version == 1 && empty.message.empty()));
  const ls::rollout_event full = await(pool, event_kind::message);
  CHECK((full.version == 2 && text_of(full) == longest));
  CHECK(await(pool, event_kind::lost).reason == "it has left");
}

TEST_CASE("a dropped worker loses its prompts, and an id has one holder at a time") {
  ls::cpu_executor execs[3];
  const weights trained;
  const weights served[2];
  const ls::rollout_address address = new_address();
  ls::worker_pool pool(execs[0], ls::local, trained.tensors(), {.address = address});
  ls::rollout_worker worker(execs[1], served[0].tensors(), {.address = address, .id = 0});
  join(pool, worker);
  publish_to(pool, 1, {&worker});
  {
    std::string warning;
    const auto warn = [&](std::string_view message) { warning = message; };
    ls::rollout_worker twin(execs[2], served[1].tensors(),
                            {.address = address, .id = 0, .waits = {{}, 0.01, warn}});
    while (!says(warning, "another worker has the id 0")) REQUIRE(!twin.receive({.timeout = 0.01}));
  }
  CHECK(pool.send(0, {}));
  CHECK((pool.drop(0, "it is overdue") && !pool.drop(5, "")));
  CHECK(await(pool, event_kind::lost).reason == "the trainers dropped it: it is overdue");
  while (worker.send({})) sleep_for(0.002);  // Until the loss has arrived.
  CHECK(says(await(worker, event_kind::lost).reason, "it is overdue"));
  join(pool, worker);
}

TEST_CASE("the listener drops strangers, and workers without the token or of another job") {
  const loopback_job port;
  ls::cpu_executor exec;
  const weights own;
  const scoped_variable token("LOCKSTEP_TOKEN", "right");
  ls::worker_pool pool(exec, ls::local, own.tensors(), {.address = address_of(port)});
  const auto try_to_join = [&](const ls::rollout_address& address) {
    ls::rollout_worker worker(exec, own.tensors(), {.address = address, .id = 0});
    join(pool, worker);
  };
  const ls::detail::descriptor stranger = loopback_job::address().connect(port.port());
  REQUIRE(ls::detail::wait_for_socket(stranger, 60, POLLOUT));
  REQUIRE(::send(stranger.get(), "GET / HTTP/1.1\r\n\r\n", 18, 0) == 18);
  REQUIRE(ls::detail::wait_for_socket(stranger, 60));
  CHECK(ls::detail::receive_packet(stranger, 12) == "HTTP/1.0 400");
  CHECK_REFUSED(ls::launch_error, try_to_join({"other", "127.0.0.1", port.port()}), "another job",
                "give the trainers' address");
  {
    const scoped_variable wrong("LOCKSTEP_TOKEN", "wrong");
    CHECK_REFUSED(ls::launch_error, try_to_join(address_of(port)), "the same LOCKSTEP_TOKEN");
  }
  CHECK(!pool.receive({.timeout = 0}));
  try_to_join(address_of(port));
}

TEST_CASE("bad options are refused") {
  ls::cpu_executor exec;
  const weights own;
  const auto pool_with = [&](const ls::worker_pool_options& options) {
    return ls::worker_pool(exec, ls::local, own.tensors(), options);
  };
  const ls::rollout_address address = new_address();
  CHECK_REFUSED(ls::argument_error, pool_with({}), "address.job is empty");
  CHECK_REFUSED(ls::argument_error, pool_with({{"a", "localhost"}}), "address.port is missing");
  CHECK_REFUSED(ls::argument_error, pool_with({{"a", "localhost:1", 1}}), "address.host is");
  CHECK_REFUSED(ls::argument_error, pool_with({address, 0}), "timeout is 0");
  CHECK_REFUSED(ls::argument_error, pool_with({.bucket_bytes = 1 << 26}), "at most 33554432");
  CHECK_REFUSED(ls::argument_error, pool_with({.scales = {{"w", "s"}}}), R"(scales is "s")");
  CHECK_REFUSED(ls::argument_error, pool_with({address}).receive({.timeout = -1}), "timeout is -1");
  CHECK_REFUSED(ls::argument_error, ls::rollout_worker(exec, own.tensors(), {address, -1}),
                "id is -1");
  CHECK_REFUSED(ls::argument_error, ls::rollout_worker(exec, {}, {address, 0}), "weights is empty");
  CHECK_REFUSED(
      ls::timeout_error,
      ls::rollout_worker(exec, own.tensors(), {.address = address, .id = 0, .waits = {0.01}})
          .receive(),
      "no trainers on this machine have this address.job");
  const auto ask_on_each_rank = [&](ls::communicator& comm) {
    ls::cpu_executor its_own;
    static_cast<void>(ls::worker_pool(its_own, comm, own.tensors(), {address}).workers());
  };
  CHECK_REFUSED(ls::argument_error, ls::run_threads(2, ask_on_each_rank), "only rank 0 talks");
}
