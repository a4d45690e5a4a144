// Ranks that make different calls all get an error that names the difference.
#include <chrono>
#include <cmath>
#include <lockstep/comm/split.hpp>
#include <lockstep/reduce/agreement.hpp>
#include <lockstep/reduce/coalesced.hpp>
#include <lockstep/reduce/collectives.hpp>
#include <lockstep/reduce/send.hpp>
#include <lockstep/rl/whiten.hpp>
#include <thread>

#include "support/arrays.hpp"
#include "support/transports.hpp"

using ls::dtype;

namespace {

/// The last rank makes one call and the others another. Every rank must throw a mismatch that holds
/// `parts`, leave its operand alone, and throw the same again at its next call.
template <class Call, class... Parts>
void check_mismatch(const Call& call, const Parts&... parts) {
  for (const int ranks : {2, 3}) {
    check_on_ranks(ranks, [&](ls::communicator& comm) {
      ls::cpu_executor exec;
      ls::barrier(comm, {.label = "start"});
      auto values = rows_of(2, {1, 2, 3, 4, 5, 6.0 + comm.rank()});
      const numbers before = values_of(values);
      const auto mismatch = thrown_by<ls::collective_mismatch>(
          [&] { call(exec, comm, values, comm.rank() == ranks - 1); });
      EXPECT_SAYS(mismatch, "#1 barrier(label=\"start\")",
                  ranks == 2 ? "rank 0: " : "ranks 0-1: ", parts...);
      EXPECT(mismatch.sequence == 2 && std::ssize(mismatch.calls) == ranks);
      EXPECT(values_of(values) == before && comm.has_failed());
      EXPECT_SAYS(thrown_by<ls::collective_mismatch>([&] { ls::barrier(comm); }), mismatch.what());
    });
  }
}

}  // namespace

TEST_CASE("a rank that stops early is named with both calls and their lines") {
  check_mismatch(
      [](auto& exec, auto& comm, auto& values, bool odd) {
        odd ? ls::barrier(comm, {}, {"src/stop.cpp", 7})
            : ls::all_reduce(exec, comm, values, {}, {"src/train.cpp", 42});
      },
      "all_reduce(f32 [2, 3], sum) at train.cpp:42", "barrier at stop.cpp:7", "same order");
}

TEST_CASE("ranks that would whiten with different options are a mismatch") {
  check_mismatch(
      [](auto& exec, auto& comm, auto& values, bool odd) {
        ls::whiten(exec, comm,
                   {.values = values,
                    .mask = ls::no_mask,
                    .out = values,
                    .eps = odd ? 1e-5 : 1e-8,
                    .unbiased = !odd});
      },
      "whiten(eps=1e-05, biased)", "whiten at");
}

TEST_CASE("a different count, dtype or shape is a mismatch, even with equal bytes") {
  const auto reduce_as = [](dtype type, const shape& extents) {
    return [=](auto& exec, auto& comm, auto& values, bool odd) {
      const ls::any_view other(
          {.data = values.data(), .type = type, .extents = extents, .writable = true});
      ls::all_reduce(exec, comm, odd ? other : ls::any_view(values));
    };
  };
  check_mismatch(reduce_as(dtype::f32, {2, 2}), "f32 [2, 3]", "f32 [2, 2]");
  check_mismatch(reduce_as(dtype::f32, {0, 3}), "f32 [0, 3]");
  check_mismatch(reduce_as(dtype::f32, {3, 2}), "f32 [3, 2]");
  check_mismatch(reduce_as(dtype::i32, {2, 3}), "int32 [2, 3]");
  check_mismatch(reduce_as(dtype::bf16, {2, 6}), "bf16 [2, 6]");
  const auto reduce_flat = [](int64_t count, dtype odd_type, int64_t odd_count) {
    return [=](auto& exec, auto& comm, auto& values, bool odd) {
      const shape extents = {odd ? odd_count : count};
      const ls::any_view operand({.data = values.data(),
                                  .type = odd ? odd_type : dtype::f32,
                                  .extents = extents,
                                  .writable = true});
      ls::all_reduce(exec, comm, operand);
    };
  };
  check_mismatch(reduce_flat(6, dtype::f32, 5), "f32 [6]", "f32 [5]");
  check_mismatch(reduce_flat(4, dtype::bf16, 8), "f32 [4]", "bf16 [8]");
}

TEST_CASE("a different reduction, root or list is a mismatch") {
  check_mismatch(
      [](auto& exec, auto& comm, auto& values, bool odd) {
        ls::all_reduce(exec, comm, values, {.op = odd ? ls::op::max : ls::op::sum});
      },
      "], max)", "], sum)");
  check_mismatch([](auto& exec, auto& comm, auto& values,
                    bool odd) { ls::broadcast(exec, comm, values, {.root = odd ? 1 : 0}); },
                 "root=0", "root=1");
  check_mismatch(
      [](auto& exec, auto& comm, auto& values, bool odd) {
        flat<int> a(2);
        flat<int> b(3);
        ls::all_reduce_coalesced(exec, comm, {values, odd ? a : b, odd ? b : a});
      },
      "first differ at tensors[1]", ": int32 [2]", ": int32 [3]");
  check_mismatch(
      [](auto& exec, auto& comm, auto& values, bool odd) {
        ls::all_reduce_coalesced(exec, comm, std::vector<ls::any_view>(odd ? 0 : 1, values));
      },
      "first differ at tensors[0]", "none, in a list of 0", "f32 [2, 3]");
}

TEST_CASE("a different line, label or scope is a mismatch") {
  check_mismatch(
      [](auto& exec, auto& comm, auto& values, bool odd) {
        ls::all_reduce(exec, comm, values, {}, {"train.cpp", odd ? 1 : 2});
      },
      "train.cpp:1", "train.cpp:2", "same .label");
  check_mismatch(
      [](auto&, auto& comm, auto&, bool odd) {
        const auto epoch = comm.scope("train");
        const auto step = comm.scope("rollout", odd ? 4 : 3);
        ls::barrier(comm);
      },
      "in train > rollout 3", "in train > rollout 4", "skipped or repeated");
}

TEST_CASE("texts that differ only past their cut are a mismatch, and do not print alike") {
  using call_with_text = std::function<void(ls::communicator&, const std::string&)>;
  const auto check = [](const std::string& what, const call_with_text& call) {
    const auto mismatch_with = [&](const std::string& start) {
      return thrown_by<ls::collective_mismatch>([&] {
        over_threads::run(
            2, [&](ls::communicator& comm) { call(comm, start + ls::detail::text(comm.rank())); });
      });
    };
    const std::string message = mismatch_with(std::string(300, 'x')).what();
    CAPTURE(message);
    const std::string note = "the " + what + " differs in a part that is not shown (digest ";
    const auto digest_at = [&](std::size_t at) {
      return message.substr(at, message.find(')', at) - at);
    };
    REQUIRE(message.find(note) != message.rfind(note));
    CHECK(digest_at(message.find(note)) != digest_at(message.rfind(note)));
    CHECK_FALSE(unless_it_says(mismatch_with("short"), "not shown").empty());
  };
  check("label", [](auto& comm, auto& given) { ls::barrier(comm, {.label = given}); });
  check("label", [](auto& comm, auto& given) {
    ls::cpu_executor exec;
    flat<> values(1);
    comm.rank() == 0 ? ls::send(exec, comm, values, {.to = 1, .label = given})
                     : ls::receive(exec, comm, values, {.from = 0, .label = given});
  });
  check("scope", [](auto& comm, auto& given) {
    const auto scope = comm.scope(given);
    ls::barrier(comm);
  });
  check("place", [](auto& comm, auto& given) {
    static_cast<void>(ls::count_ranks(comm, true, {}, {given.c_str(), 1}));
  });
  check("plan name", [](auto& comm, auto& given) {
    ls::cpu_executor exec;
    ls::all_reduce_coalesced(exec, comm, ls::coalesced_plan(comm, {}, {.name = given}));
  });
}

TEST_CASE("labels, directories, barriers and rooted calls match as documented") {
  check_on_ranks(2, [](ls::communicator& comm) {
    ls::cpu_executor exec;
    auto values = flat_of({1});
    const ls::call_site own_line{"train.cpp", 1 + comm.rank()};
    if (comm.rank() == 0) static_cast<void>(comm.scope("closed at once"));
    ls::all_reduce(exec, comm, values, {.label = "gradients"}, own_line);
    ls::all_reduce(exec, comm, values, {}, {comm.rank() == 0 ? "/a/train.cpp" : "b/train.cpp", 5});
    ls::broadcast(exec, comm, values, {}, own_line);
    static_cast<void>(ls::split(comm, {.color = 0}, own_line));
    for (int i = 0; i < 40; ++i) ls::barrier(comm, {}, own_line);
    EXPECT(values(0) == 4 && comm.flight_record().size() == 32);
    EXPECT(comm.flight_record().back() ==
           ls::detail::text("#44 barrier at train.cpp:", own_line.line));
  });
}

TEST_CASE("where only lists differ, the ranks wait for the last one, and name the tensor") {
  check_on_ranks(3, [](ls::communicator& comm) {
    ls::cpu_executor exec;
    flat<> values(1 + comm.rank());
    if (comm.rank() == 2) std::this_thread::sleep_for(std::chrono::milliseconds(600));
    EXPECT_SAYS(
        thrown_by<ls::collective_mismatch>([&] { ls::all_reduce_coalesced(exec, comm, {values}); }),
        "first differ at tensors[0]", "rank 2: f32 [3]");
  });
}

TEST_CASE("equal numbers are no mismatch, whatever their types") {
  check_on_ranks(2, [](ls::communicator& comm) {
    const auto compare = [&](const ls::comparable_value& first,
                             const ls::comparable_value& second) {
      ls::require_equal(comm, {.name = "n", .value = comm.rank() == 0 ? first : second});
    };
    compare(1000000, 1e6);
    compare(INT64_MIN, -0x1p63F);
    compare(std::uint64_t{1} << 63, 0x1p63);
    compare(NAN, -NAN);
    thrown_by<ls::collective_mismatch>([&] { compare(UINT64_MAX, 0x1p64); });
  });
}

TEST_CASE_TEMPLATE("an uncaught mismatch leaves the run function with its fields", Transport,
                   over_threads, over_processes) {
  const auto mismatch = thrown_by<ls::collective_mismatch>([] {
    Transport::run(3, [](ls::communicator& comm) {
      ls::barrier(comm, {.label = comm.rank() == 1 ? "a" : "b"});
    });
  });
  CHECK(mismatch.sequence == 1);
  CHECK(mismatch.calls.size() == 3);
  CHECK_SAYS(mismatch, "ranks 0, 2: barrier(label=\"b\")", "rank 1: barrier(label=\"a\")");
}
