// Rollout workers and trainers that come late, die, stall and return.
#include <lockstep/comm/run_threads.hpp>

#include "train/rollouts.hpp"
#include "train/worker_jobs.hpp"

namespace {

/// A process that is forked now, while this one has no threads, and starts when it is told to.
class later_process {
 public:
  explicit later_process(const std::function<void()>& body)
      : process([&] {
          while (!may_start_[0].load()) sleep_for(0.002);
          body();
        }) {}
  void start() const { may_start_[0].store(true); }

 private:
  shared_array<std::atomic<bool>> may_start_{1};

 public:
  child_process process;
};

}  // namespace

TEST_CASE("a worker dies or stalls within an update, and returns; the others carry on") {
  for (const int signal : {SIGKILL, SIGSTOP}) {
    for (const bool shared_memory : {true, false}) {
      CAPTURE(signal);
      CAPTURE(shared_memory);
      const loopback_job port;
      const ls::rollout_address address = shared_memory ? new_address() : address_of(port);
      const auto serve = [&](bool is_first) {
        ls::cpu_executor exec({.threads = 1});
        const weights own;
        ls::rollout_worker worker(exec, own.tensors(),
                                  {.address = address, .id = 1, .shared_memory = shared_memory});
        await(worker, event_kind::joined);
        if (is_first) {
          await(worker, event_kind::updated);
          own.raise_in_the_middle(signal);
          EXPECT(worker.send({}));
          EXPECT(await(worker, event_kind::lost).worker == 1);
          EXPECT(!worker.version() && !worker.send({}));
          await(worker, event_kind::joined);
        }
        EXPECT(await(worker, event_kind::updated).version == 3 && own.are_all(3));
        await(worker, event_kind::trainers_ended);
      };
      child_process victim([&] { serve(true); });
      later_process second([&] { serve(false); });

      ls::cpu_executor worker_exec({.threads = 1});
      const weights served;
      ls::rollout_worker other(worker_exec, served.tensors(), {.address = address, .id = 0});
      ls::run_threads(2, [&](ls::communicator& comm) {
        ls::cpu_executor exec({.threads = 1});
        const weights trained;
        ls::worker_pool pool(exec, comm, trained.tensors(),
                             {.address = address,
                              .timeout = signal == SIGSTOP ? 1.5 : 60,
                              .deltas = true,
                              .bucket_bytes = 4096});
        const bool is_root = comm.rank() == 0;
        const auto publish = [&](int version, bool with_other = true) {
          trained.fill(static_cast<float>(version));
          return publish_to(
              pool, version,
              std::vector<ls::rollout_worker*>(is_root && with_other ? 1 : 0, &other));
        };
        for (int each = 0; is_root && each < 2; ++each) await(pool, event_kind::joined);
        if (is_root) await(other, event_kind::joined);
        EXPECT(publish(1).updated == ids{0, 1});
        if (is_root) await(pool, event_kind::message);

        const ls::publish_result result = publish(2);
        const char* const why = signal == SIGKILL ? "its process ended" : "version 2 within 1.5 s";
        EXPECT(result.updated == ids{0} && result.lost.size() == 1);
        EXPECT(result.lost[0].worker == 1);
        EXPECT_SAYS(std::runtime_error(result.lost[0].reason), why);
        if (is_root) {
          EXPECT(served.are_all(2) && says(await(pool, event_kind::lost).reason, why));
          const ls::rollout_event heard = await(other, event_kind::lost);
          EXPECT(heard.worker == 1 && says(heard.reason, why) && other.version() == 2);
          EXPECT(!pool.send(1, {}) && pool.workers().size() == 1);
          signal == SIGKILL ? second.start() : static_cast<void>(::kill(victim.id(), SIGCONT));
          EXPECT(await(pool, event_kind::joined).worker == 1);
        }
        EXPECT(publish(3).updated == ids{0, 1});
      });
      CHECK((signal == SIGKILL ? second.process : victim).succeeds());
    }
  }
}

TEST_CASE("a worker learns that the trainers died within an update, and joins the next ones") {
  const loopback_job port;
  for (const ls::rollout_address& address : {new_address(), address_of(port)}) {
    const auto train = [&](int version, bool dies) {
      ls::cpu_executor exec({.threads = 1});
      const weights trained;
      ls::worker_pool pool(exec, ls::local, trained.tensors(),
                           {.address = address, .deltas = true, .bucket_bytes = 4096});
      await(pool, event_kind::joined);
      trained.fill(static_cast<float>(version));
      EXPECT(pool.publish({.version = version}).updated == ids{4});
      if (!dies) throw std::runtime_error("the loss is NaN");
      trained.fill(0);
      trained.raise_in_the_middle(SIGKILL);
      pool.publish({.version = version + 1});
    };
    const later_process first([&] { train(9, true); });
    const later_process second([&] { train(5, false); });
    ls::cpu_executor exec({.threads = 1});
    const weights served;
    ls::rollout_worker worker(exec, served.tensors(), {.address = address, .id = 4});
    CHECK(!worker.receive({.timeout = 0.05}));
    first.start();
    await(worker, event_kind::joined);
    CHECK(await(worker, event_kind::updated).version == 9);
    CHECK(says(await(worker, event_kind::trainers_lost).reason, "rank 0 is gone"));
    CHECK(!worker.version());
    CHECK(!worker.send({}));
    second.start();
    await(worker, event_kind::joined);
    CHECK(await(worker, event_kind::updated).version == 5);
    CHECK(served.are_all(5));
    CHECK(says(await(worker, event_kind::trainers_lost).reason, "rank 0 threw"));
  }
}

TEST_CASE("a worker gives up trainers that stall within an update") {
  const ls::rollout_address address = new_address();
  const child_process trainer([&] {
    ls::cpu_executor exec({.threads = 1});
    const weights trained;
    ls::worker_pool pool(exec, ls::local, trained.tensors(),
                         {.address = address, .bucket_bytes = 4096});
    await(pool, event_kind::joined);
    trained.raise_in_the_middle(SIGSTOP);
    pool.publish({.version = 1});
  });
  ls::cpu_executor exec({.threads = 1});
  const weights served;
  ls::rollout_worker worker(exec, served.tensors(),
                            {.address = address, .id = 0, .waits = {.timeout = 1.5}});
  await(worker, event_kind::joined);
  CHECK(says(await(worker, event_kind::lost).reason, "the trainers sent nothing for 1.5 s"));
  CHECK_REFUSED(ls::timeout_error, worker.receive(), "did not join", "the trainers do not answer");
}

TEST_CASE("a late worker gets the last version, and an idle one outlasts every timeout") {
  const loopback_job port;
  ls::cpu_executor execs[3];
  const weights trained;
  const weights served[2];
  ls::worker_pool pool(execs[2], ls::local, trained.tensors(),
                       {.address = address_of(port), .timeout = 2, .deltas = true});
  CHECK(pool.publish({.version = 0}).updated.empty());
  ls::rollout_worker early(execs[0], served[0].tensors(),
                           {.address = address_of(port), .id = 0, .waits = {.timeout = 2}});
  join(pool, early);
  trained.fill(1);
  publish_to(pool, 1, {&early});
  CHECK(!early.receive({.timeout = 2.5}));
  CHECK(!pool.receive({.timeout = 0}));

  ls::rollout_worker late(execs[1], served[1].tensors(), {.address = address_of(port), .id = 1});
  join(pool, late);
  CHECK(!pool.send(1, {}));
  CHECK_REFUSED(ls::argument_error, late.send({}), "version is none");
  CHECK(publish_to(pool, 1, {&late}).updated == ids{0, 1});
  CHECK(served[1].are_all(1));
  CHECK(pool.publish({.version = 1}).bytes == 0);
  CHECK(publish_to(pool, 2, {&early, &late}).bytes < 100);

  trained.fill(2);
  CHECK_REFUSED(ls::argument_error, pool.publish({.version = 2}), R"(["w"] has changed since)");
  CHECK_REFUSED(ls::argument_error, pool.publish({.version = 1}), "give 2, the last, or more");
  CHECK((served[0].are_all(1) && early.verify()));
}

TEST_CASE("a version is refused for changed weights, whoever was there when it was published") {
  for (const int held : {0, elements / 2}) {
    CAPTURE(held);
    ls::cpu_executor execs[2];
    const weights trained;
    const weights served;
    const ls::rollout_address address = new_address();
    ls::worker_pool pool(execs[0], ls::local, trained.tensors(),
                         {.address = address, .bucket_bytes = 100000});
    trained.fill(1);
    std::optional<ls::rollout_worker> worker;
    if (held > 0) {
      worker.emplace(execs[1], ls::named_tensors{{"w", served.first(held), {elements}, {0}}},
                     ls::rollout_worker_options{.address = address, .id = 0});
      join(pool, *worker);
    }
    publish_to(pool, 1, held > 0 ? std::vector{&*worker} : std::vector<ls::rollout_worker*>{});
    CHECK(pool.publish({.version = 1}).bytes == 0);
    trained.set_last(2);
    CHECK_REFUSED(ls::argument_error, pool.publish({.version = 1}), R"(["w"] has changed since)");
  }
}

TEST_CASE("a worker that hangs delays one update, and joins again only once it receives") {
  ls::cpu_executor execs[2];
  const weights trained;
  const weights served;
  const ls::rollout_address address = new_address();
  ls::worker_pool pool(execs[0], ls::local, trained.tensors(),
                       {.address = address, .timeout = 0.05});
  ls::rollout_worker worker(execs[1], served.tensors(), {.address = address, .id = 0});
  join(pool, worker);
  CHECK(pool.publish({.version = 1}).lost.size() == 1);
  await(pool, event_kind::lost);
  REQUIRE(!pool.receive({.timeout = 0.5}));
  CHECK(pool.publish({.version = 2}).lost.empty());
  CHECK(says(await(worker, event_kind::lost).reason, "did not come for version 1"));
  join(pool, worker);
}

TEST_CASE("workers that stall together are lost together") {
  constexpr int count = 3;
  const ls::rollout_address address = new_address();
  std::vector<child_process> victims;
  victims.reserve(count);
  for (int id = 0; id < count; ++id) {
    victims.emplace_back([&] {
      ls::cpu_executor exec({.threads = 1});
      const weights own;
      // Each takes another part, and so other buckets.
      const int length = elements - id;
      ls::rollout_worker worker(exec, {{"w", own.first(length), {elements}, {0}}},
                                {.address = address, .id = id});
      await(worker, event_kind::joined);
      own.raise_in_the_middle(SIGSTOP);
      await(worker, event_kind::lost);
    });
  }
  ls::cpu_executor exec({.threads = 1});
  const weights trained;
  int waits = 0;  // Of 50 ms or more each, so one timeout has about 30 at most.
  ls::worker_pool pool(
      exec, ls::local, trained.tensors(),
      {.address = address, .timeout = 1.5, .bucket_bytes = 16384, .while_waiting = [&] {
         ++waits;
       }});
  for (int id = 0; id < count; ++id) await(pool, event_kind::joined);
  waits = 0;
  CHECK(pool.publish({.version = 1}).lost.size() == count);
  CHECK(waits < 60);
}

TEST_CASE("a trainer's failure ends rank 0's wait for rollouts, and reaches the workers") {
  ls::cpu_executor worker_exec;
  const weights own;
  const ls::rollout_address address = new_address();
  ls::rollout_worker worker(worker_exec, own.tensors(), {.address = address, .id = 0});
  const auto train = [&](ls::communicator& comm) {
    ls::cpu_executor exec;
    ls::worker_pool pool(exec, comm, own.tensors(), {.address = address});
    if (comm.rank() == 0) join(pool, worker);
    ls::barrier(comm);
    if (comm.rank() == 1) return comm.abort("no memory");
    EXPECT(thrown_by<ls::peer_failure>([&] { await(pool, event_kind::message); }).rank == 1);
  };
  CHECK_REFUSED(ls::peer_failure, ls::run_threads(2, train), "no memory");
  CHECK(says(await(worker, event_kind::trainers_lost).reason, "the trainers' job has failed"));
}
