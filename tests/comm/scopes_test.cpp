// A parent's scopes in the calls of its subgroups.
#include <atomic>
#include <lockstep/comm/split.hpp>
#include <lockstep/reduce/async.hpp>
#include <thread>

#include "support/transports.hpp"

TEST_CASE("a subgroup's errors show its parents' scopes, which are not compared") {
  check_on_ranks(2, [](ls::communicator& world) {
    ls::communicator middle = ls::split(world, {.color = 0});
    ls::communicator inner = ls::split(middle, {.color = 0, .name = "inner"});
    const auto step = world.scope("step", 7 + world.rank());
    {
      const auto stage = middle.scope("stage", world.rank());
      const auto layer = inner.scope("layer");
      ls::barrier(inner);
      EXPECT(inner.flight_record().back().ends_with(
          ls::detail::text(", in step ", 7 + world.rank(), " > stage ", world.rank(),
                           " > layer, among group \"inner\"")));
    }
    EXPECT_SAYS(thrown_by<ls::collective_mismatch>(
                    [&] { ls::barrier(inner, {.label = world.rank() == 0 ? "a" : "b"}); }),
                "in step 7, among", "in step 8, among");
  });
}

TEST_CASE("a subgroup may run beside a parent that changes its scope, and outlive it") {
  check_on_ranks(2, [](ls::communicator& world) {
    ls::communicator parent = ls::split(world, {.color = 0});
    ls::communicator child = ls::split(parent, {.color = 0});
    const auto epoch = world.scope("epoch");
    {
      const std::jthread other([&](const std::stop_token& stop) {
        while (!stop.stop_requested()) {
          const auto step = parent.scope(std::string(40, 's'));
          std::this_thread::yield();
        }
      });
      for (int call = 0; call < 30; ++call) ls::barrier(child);
    }
    parent = ls::communicator(ls::communicator::world_of_one{});
    ls::barrier(child);
    EXPECT(child.flight_record().back().ends_with("in epoch, among ranks 0-1"));
  });
}

TEST_CASE("parents' scopes are compared on request, as they were when the call was issued") {
  check_on_ranks(2, [](ls::communicator& world) {
    ls::cpu_executor exec;
    ls::communicator middle = ls::split(world, {.color = 0});
    ls::communicator inner = ls::split(middle, {.color = 0, .compare_parent_scopes = true});
    auto values = flat_of({1});
    const auto start = [&](int number) {
      const auto step = world.scope("step", number);
      return ls::all_reduce_async(exec, inner, values);
    };
    const ls::pending right = start(6);
    const ls::pending wrong = start(7 + world.rank());
    right.wait();
    EXPECT_SAYS(thrown_by<ls::collective_mismatch>([&] { wrong.wait(); }), "in step 7", "in step 8",
                "only in their scope");
    EXPECT(values(0) == 2);
  });
}

TEST_CASE("the ranks must agree on whether parents' scopes are compared") {
  check_on_ranks(2, [](ls::communicator& world) {
    EXPECT_SAYS(
        thrown_by<ls::collective_mismatch>([&] {
          static_cast<void>(ls::split(world, {.color = 0, .compare_parent_scopes = world.rank()}));
        }),
        "split(compare_parent_scopes)");
  });
}
