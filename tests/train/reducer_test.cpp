#include <chrono>
#include <csignal>
#include <lockstep/comm/detail/call_queue.hpp>
#include <lockstep/comm/split.hpp>
#include <lockstep/reduce/async.hpp>
#include <thread>

#include "support/allocations.hpp"
#include "support/check.hpp"
#include "support/transports.hpp"
#include "train/toy_model.hpp"

namespace {

using ls::gradient_sum;

struct trainer {
  explicit trainer(ls::communicator& group, const ls::gradient_reducer_options& options = {})
      : comm(group), reducer(place.exec, group, model, options) {}

  void mark_all() {
    for (std::size_t at = 0; at < toy::trainable; ++at) reducer.ready(at);
  }

  void step(int64_t micro_batches) {
    for ([[maybe_unused]] const int64_t batch : reducer.begin_step(micro_batches)) {
      mark_all();
      reducer.end_micro_batch();
    }
    reducer.end_step();
  }

  /// No public call waits for the background in mid-step.
  [[nodiscard]] ls::detail::call_queue& worker() const {
    return static_cast<ls::detail::call_queue&>(
        *ls::detail::as_checked(ls::detail::access::internals(comm).get())->worker());
  }

  [[nodiscard]] float& gradient(std::string_view name) const {
    return *static_cast<float*>(model.gradient(name).data());
  }

  ls::communicator& comm;
  toy::on_cpu place;
  ls::flat_parameters model = toy::parameters(place.exec);
  ls::gradient_reducer reducer;
};

/// Rank 1 of 3 makes the mistake in the first of its two micro-batches. It gets the error again
/// from its next call, and the others learn of it.
template <class... Words>
void check_mistake(const std::function<void(trainer&)>& mistake, const Words&... words) {
  CHECK_NOTHROW(over_threads::run(3, [&](ls::communicator& comm) {
    trainer own(comm);
    if (comm.rank() != 1) {
      EXPECT_SAYS(thrown_by<ls::peer_failure>([&] { own.step(6); }), "rank 1", words...);
      return;
    }
    own.reducer.begin_step(6);
    EXPECT_SAYS(thrown_by<ls::argument_error>([&] { mistake(own); }), words...);
    EXPECT_SAYS(thrown_by<ls::argument_error>([&] { own.reducer.end_micro_batch(); }), words...);
  }));
}

template <class... Words>
void check_mismatch(const std::function<void(ls::communicator&, bool is_odd)>& body,
                    const Words&... words) {
  CHECK_REFUSED(ls::collective_mismatch,
                over_threads::run(3, [&](ls::communicator& comm) { body(comm, comm.rank() == 1); }),
                words...);
}

}  // namespace

TEST_CASE("24 micro-batches on 1 to 8 ranks sum to the bits of plain accumulation") {
  for (int ranks = 1; ranks <= 8; ++ranks) {
    CAPTURE(ranks);
    CHECK_NOTHROW(over_threads::run(ranks, [](ls::communicator& comm) {
      toy::on_cpu place;
      toy::check_sums(place, comm, toy::parameters(place.exec, 12 << 10, 1), gradient_sum::ordered,
                      {24});
    }));
  }
}

TEST_CASE("both sums take partial rounds, idle ranks and empty steps") {
  const auto check = [](ls::communicator& comm) {
    toy::on_cpu place;
    toy::check_sums(place, comm);
  };
  check(ls::local);
  check_on_ranks(3, check);
}

TEST_CASE("training reaches the same bits on 1, 2, 3 and 5 ranks") {
  for (const int ranks : {1, 2, 3, 5}) {
    check_on_ranks(ranks, [](ls::communicator& comm) {
      toy::on_cpu place;
      toy::check_training(place, comm);
    });
  }
}

TEST_CASE("a slice may be longer than the transport's buffer") {
  CHECK_NOTHROW(over_threads::run(3, [](ls::communicator& comm) {
    toy::on_cpu place;
    toy::check_sums(place, comm, toy::parameters(place.exec, 1 << 20, 120), gradient_sum::ordered,
                    {5});
  }));
}

TEST_CASE("2^24, 1, 1 and -2^24 sum to 0 on any number of ranks, with one block for them all") {
  const auto sum_on = [](int ranks, gradient_sum sum) {
    toy::floats sums;
    over_threads::run(ranks, [&](ls::communicator& comm) {
      ls::cpu_executor exec;
      const ls::flat_parameters model(exec,
                                      std::vector<ls::parameter_spec>{{"w", ls::dtype::f32, {1}}});
      ls::gradient_reducer reducer(exec, comm, model, {.sum = sum});
      constexpr float values[] = {0x1p24F, 1, 1, -0x1p24F};
      for (const int64_t batch : reducer.begin_step(4)) {
        *static_cast<float*>(model.gradient("w").data()) += values[batch];
        reducer.end_micro_batch();
      }
      reducer.end_step();
      EXPECT(reducer.gradient_shard().size() == 1024 * std::ssize(reducer.shards()));
      for (const ls::parameter_shard& shard : reducer.shards())
        sums.push_back(*static_cast<const float*>(shard.gradient.data()));
    });
    return sums;
  };
  for (const int ranks : {1, 2, 3, 4, 5})
    CHECK(sum_on(ranks, gradient_sum::ordered) == toy::floats{0});
  CHECK(sum_on(2, gradient_sum::by_rank) == toy::floats{1});
}

TEST_CASE("buckets leave in their order during the backward pass, marked from another thread") {
  CHECK_NOTHROW(over_threads::run(2, [](ls::communicator& comm) {
    trainer own(comm);
    own.reducer.begin_step(2);
    own.gradient("wte") = own.gradient("scale") = 1;
    std::jthread([&] {
      for (const char* name : {"norm", "mlp", "bias", "scale"}) own.reducer.ready(name);
    }).join();
    own.reducer.ready("empty");
    own.gradient("wte") += 1;
    own.reducer.ready("wte");
    own.worker().drain();
    EXPECT(own.gradient("wte") == 0 && own.gradient("scale") == 0);
    own.reducer.end_micro_batch();
    own.reducer.end_step();
    for (const ls::parameter_shard& shard : own.reducer.shards()) {
      if (shard.weights.name == "wte" && shard.weights.offsets[0] == 0)
        EXPECT(toy::read(own.place, shard.gradient)[0] == 4);
    }
  }));
}

TEST_CASE("a step is one call, and allocates nothing after the first" *
          doctest::skip(!allocations_are_counted())) {
  CHECK_NOTHROW(over_threads::run(3, [](ls::communicator& comm) {
    trainer own(comm);
    const auto allocations = [&] {
      int64_t on_worker = 0;
      own.worker().push([&] { on_worker = allocations_on_this_thread; });
      own.worker().drain();
      return on_worker + allocations_on_this_thread;
    };
    int64_t before = 0;
    for (int step = 0; step < 10; ++step) {
      own.step(3 + step);
      own.reducer.gather_weights();
      if (step == 0) before = allocations();
    }
    EXPECT(allocations() == before);
    EXPECT(comm.flight_record().size() == 20);
  }));
}

TEST_CASE("a mistake in a step is named, and fails every rank") {
  check_mistake([](trainer& own) { own.reducer.ready("wte"), own.reducer.ready("head"); },
                "\"head\" is marked ready twice");
  check_mistake([](trainer& own) { own.reducer.ready("steps"); }, "\"steps\" is frozen");
  check_mistake([](trainer& own) { own.reducer.ready("mpl"); }, "name is \"mpl\"");
  check_mistake([](trainer& own) { own.reducer.ready(8); }, "index is 8");
  check_mistake([](trainer& own) { own.reducer.end_step(); }, "0 of this rank's 2 micro-batches");
  check_mistake([](trainer& own) { own.reducer.begin_step(6); }, "cannot be abandoned");
  check_mistake([](trainer& own) { own.reducer.gather_weights(); }, "call end_step first");
  check_mistake(
      [](trainer& own) {
        own.mark_all();
        own.worker().drain();
        own.gradient("bias") += 1;
        own.reducer.end_micro_batch();
      },
      "\"bias\" is written after it was marked ready");
}

TEST_CASE("a collective in mid-step is refused, unless it is on another communicator") {
  const auto words = "comm is still in gradient step(ordered, tensors=8, micro_batches=6";
  check_mistake([](trainer& own) { own.mark_all(), ls::barrier(own.comm); }, words);
  check_mistake(
      [](trainer& own) {
        std::vector<float> values(1);
        own.mark_all();
        ls::all_reduce_async(own.place.exec, own.comm, values).wait();
      },
      words);
  check_mistake([](trainer& own) { trainer(own.comm).step(6); }, words);
  CHECK_NOTHROW(over_threads::run(2, [](ls::communicator& comm) {
    ls::communicator other = ls::split(comm, {.color = 0});
    trainer actor(comm);
    actor.reducer.begin_step(2);
    actor.mark_all();
    trainer(other).step(3);
    actor.reducer.end_micro_batch();
    actor.reducer.end_step();
    ls::barrier(comm);
  }));
}

TEST_CASE("ranks that wait for each other in a step and in another group are told so") {
  // Rank 0 makes its call within its micro-batch, and rank 1, which has none, after the step.
  const auto run = [](bool marks_all) {
    over_threads::run(2, [=](ls::communicator& comm) {
      ls::communicator other = ls::split(comm, {.color = 0});
      trainer own(comm);
      own.step(3);
      const bool has_batch = own.reducer.begin_step(1).size() == 1;
      if (has_batch) {
        marks_all ? own.mark_all() : own.reducer.ready("scale");
        ls::barrier(other);
        own.reducer.end_micro_batch();
      }
      own.reducer.end_step();
      if (!has_batch) ls::barrier(other);
    });
  };
  CHECK_REFUSED(ls::collective_mismatch, run(false), "wait for each other", "gradient step",
                "barrier");
  CHECK_NOTHROW(run(true));
}

TEST_CASE("a rank that throws after a bucket has left does not hang a peer in another group") {
  const auto rank = [](ls::communicator& comm) {
    ls::communicator other = ls::split(comm, {.color = 0});
    trainer own(comm);
    own.reducer.begin_step(2);
    if (comm.rank() == 1) return ls::barrier(other);
    own.mark_all();
    std::this_thread::sleep_for(std::chrono::milliseconds(50));  // For the worker to begin.
    throw std::runtime_error("out of memory");
  };
  try {
    over_threads::run(2, rank);
    FAIL("nothing was thrown");
  } catch (const std::exception& first) {
    const std::string said = first.what();  // It is the rank's own if the worker had not begun.
    CAPTURE(said);
    CHECK((said == "out of memory" || said.find("wait for each other") != std::string::npos));
  }
}

TEST_CASE("an asynchronous call in mid-step is refused when it is made, however busy the worker") {
  CHECK_NOTHROW(over_threads::run(1, [](ls::communicator& comm) {
    trainer own(comm);
    std::vector<float> values(1);
    ls::all_reduce_async(own.place.exec, comm, values).wait();
    own.reducer.begin_step(0);
    own.worker().push([] { std::this_thread::sleep_for(std::chrono::milliseconds(50)); });
    const ls::pending call = ls::all_reduce_async(own.place.exec, comm, values);
    EXPECT_SAYS(thrown_by<ls::argument_error>([&] { own.reducer.end_step(); }), "still in");
  }));
}

TEST_CASE("ranks that start from different weights are refused before they are blended") {
  const auto run = [](const char* name) {
    over_threads::run(3, [=](ls::communicator& comm) {
      trainer own(comm);
      if (comm.rank() == 0) *static_cast<float*>(own.model.weight(name).data()) = 1;
      own.step(3);
    });
  };
  CHECK_REFUSED(ls::replica_mismatch, run("bias"), "\"bias\" differ on rank 0");
  CHECK_NOTHROW(run("steps"));  // It is frozen, so it is never gathered.
  check_mismatch(
      [](ls::communicator& comm, bool is_odd) {
        trainer own(comm);
        own.step(1);
        if (is_odd) own.reducer = ls::gradient_reducer(own.place.exec, comm, own.model);
        own.step(1);
      },
      "is_first=1");
}

TEST_CASE("calls out of turn are refused, and a new reducer starts from zero") {
  CHECK_REFUSED(ls::argument_error, trainer(ls::local).reducer.ready(0), "not in a step");
  CHECK_REFUSED(ls::argument_error, trainer(ls::local).step(-1), "micro_batches is -1");
  CHECK_REFUSED(ls::argument_error, trainer(ls::local, {.sum = std::bit_cast<gradient_sum>('\2')}),
                "sum is 2");
  trainer own(ls::local);
  own.reducer.begin_step(0);
  own.gradient("bias") = 1;
  CHECK_REFUSED(ls::argument_error, own.reducer.end_micro_batch(), "past this rank's 0");
  own.reducer = ls::gradient_reducer(own.place.exec, ls::local, own.model);
  CHECK(own.gradient("bias") == 0);
  own.step(1);
  own.step(1);  // A sum may be dropped, unless the weights may have been updated from it.
  CHECK(!own.reducer.shards().empty());
  CHECK_REFUSED(ls::argument_error, own.step(1), "last step is without a gather_weights");
}

TEST_CASE("ranks that differ in their steps or parameters are told how") {
  check_mismatch([](ls::communicator& comm, bool is_odd) { trainer(comm).step(is_odd ? 4 : 5); },
                 "micro_batches=4", "micro_batches=5", "total of micro-batches over all ranks");
  check_mismatch(
      [](ls::communicator& comm, bool is_odd) {
        trainer(comm, {.sum = is_odd ? gradient_sum::by_rank : gradient_sum::ordered}).step(1);
      },
      "by_rank", "ordered");
  check_mismatch([](ls::communicator& comm,
                    bool is_odd) { trainer(comm, {.name = is_odd ? "critic" : "actor"}).step(1); },
                 "critic", "actor");
  const auto begin_with = [](ls::communicator& comm, int64_t bucket_bytes, int64_t rows) {
    ls::cpu_executor exec;
    ls::gradient_reducer(exec, comm, toy::parameters(exec, bucket_bytes, rows)).begin_step(0);
  };
  check_mismatch(
      [&](ls::communicator& comm, bool is_odd) { begin_with(comm, 8192, is_odd ? 8 : 9); },
      "weights[0]", "f32 [8, 601]: \"wte\"", "f32 [9, 601]: \"wte\"");
  check_mismatch(
      [&](ls::communicator& comm, bool is_odd) { begin_with(comm, is_odd ? 4096 : 8192, 9); },
      "up to 4096 bytes", "up to 8192 bytes", "bucket_bytes");
}

TEST_CASE("a rank that throws, gives up or dies in mid-step fails the others") {
  const auto run_with = [](const std::function<void(trainer&)>& fault) {
    over_processes::run(3, [&](ls::communicator& comm) {
      trainer own(comm);
      if (comm.rank() != 1) return own.step(6);
      own.reducer.begin_step(6);
      own.mark_all();
      fault(own);
    });
  };
  CHECK_REFUSED(std::runtime_error,
                run_with([](trainer&) { throw std::runtime_error("out of memory"); }),
                "out of memory");
  CHECK_REFUSED(ls::peer_failure, run_with([](trainer&) {}), "rank 1",
                "destroyed between begin_step and end_step");
  CHECK_REFUSED(ls::peer_failure, run_with([](trainer&) { std::raise(SIGKILL); }), "rank 1");
  CHECK_REFUSED(ls::error, run_with([](trainer& own) {
                  own.comm.leave();
                  own.reducer.end_micro_batch();
                }),
                "left");
}
