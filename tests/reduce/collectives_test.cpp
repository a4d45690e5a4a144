#include <algorithm>
#include <array>
#include <cmath>
#include <lockstep/reduce/async.hpp>
#include <lockstep/reduce/coalesced.hpp>
#include <lockstep/reduce/collectives.hpp>
#include <lockstep/reduce/send.hpp>
#include <span>

#include "comm/huge_operands.hpp"
#include "comm/scenario.hpp"
#include "support/arrays.hpp"
#include "support/transports.hpp"

using ls::dtype;

namespace {

/// One tensor of which every rank can work out every other rank's values.
struct shared_tensor {
  dtype type;
  shape extents;
  std::vector<numbers> by_rank;

  shared_tensor(dice& common, int ranks, int64_t longest)
      : type(static_cast<dtype>(common.between(0, 12))),
        extents{common.between(0, 3), common.between(0, longest)} {
    if (common.one_in(8)) extents.clear();
    const bool is_unsigned = type <= dtype::u64;
    for (int rank = 0; rank < ranks; ++rank) {
      // Small multiples of 1/8, so that float sums are exact.
      numbers values =
          common.values(extents.empty() ? 1 : extents[0] * extents[1], is_unsigned ? 0 : -15, 15);
      for (double& value : values)
        value = type < dtype::f16 ? std::trunc(value) : std::round(8 * value) / 8;
      if (type == dtype::boolean)
        std::ranges::for_each(values, [](double& v) { v = v > 3 ? 1 : 0; });
      by_rank.push_back(values);
    }
  }

  [[nodiscard]] stored of(int rank, dice& own) const {
    return {type, extents, by_rank[static_cast<std::size_t>(rank)], own.one_in(2) ? &own : nullptr};
  }

  [[nodiscard]] numbers reduced(ls::op op) const {
    numbers result = by_rank[0];
    for (std::size_t i = 0; i < result.size(); ++i) {
      for (std::size_t rank = 1; rank < by_rank.size(); ++rank) {
        const double next = by_rank[rank][i];
        result[i] = op == ls::op::min   ? std::min(result[i], next)
                    : op == ls::op::max ? std::max(result[i], next)
                                        : result[i] + next;
      }
      if (op == ls::op::mean) result[i] /= static_cast<double>(by_rank.size());
      if (type < dtype::f16) result[i] = std::trunc(result[i]);
    }
    return stored(type, extents, result).read();
  }
};

void check_random_collectives(ls::communicator& comm) {
  ls::cpu_executor exec;
  dice common(comm.size());
  dice own(100 + comm.rank());
  for (int round = 0; round < 60; ++round) {
    const shared_tensor tensor(common, comm.size(), round % 30 == 0 ? 150'000 : 40);
    const auto op = static_cast<ls::op>(common.between(0, 3));
    const stored reduced = tensor.of(comm.rank(), own);
    ls::all_reduce(exec, comm, reduced.any(), {.op = op});
    EXPECT(reduced.read() == tensor.reduced(op) && reduced.guards_are_intact());

    const stored sent = tensor.of(comm.rank(), own);
    shape stacked = tensor.extents;
    stacked.insert(stacked.begin(), comm.size());
    const stored gathered(tensor.type, stacked, {}, own.one_in(2) ? &own : nullptr);
    ls::all_gather(exec, comm, sent.any(), {.out = gathered.any()});
    numbers everything;
    for (const numbers& part : tensor.by_rank)
      everything.insert(everything.end(), part.begin(), part.end());
    EXPECT(gathered.read() == everything && gathered.guards_are_intact());

    const int64_t root = common.between(0, comm.size() - 1);
    ls::broadcast(exec, comm, sent.any(), {.root = root});
    EXPECT(sent.read() == tensor.by_rank[static_cast<std::size_t>(root)] &&
           sent.guards_are_intact());
  }
}

template <class T>
T reduce_one(ls::communicator& comm, T value, ls::op op) {
  ls::cpu_executor exec;
  ls::all_reduce(exec, comm, ls::view<T>(&value), {.op = op});
  return value;
}

}  // namespace

TEST_CASE("all-reduce, all-gather and broadcast of any dtype, shape and layout") {
  for (const int ranks : {1, 2, 3, 5}) check_on_ranks(ranks, check_random_collectives);
  CHECK_NOTHROW(check_random_collectives(ls::local));
}

TEST_CASE("the mean of equal integers is that integer, and otherwise truncates") {
  check_on_ranks(3, [](ls::communicator& comm) {
    for (const int64_t counter : {int64_t{9007199254740993}, INT64_MAX, INT64_MIN}) {
      EXPECT(reduce_one(comm, counter, ls::op::mean) == counter);
    }
    EXPECT(reduce_one(comm, UINT64_MAX, ls::op::mean) == UINT64_MAX);
    const int64_t samples = comm.rank() == 2 ? 3 : 4;
    EXPECT(reduce_one(comm, samples, ls::op::sum) == 11);
    EXPECT(reduce_one(comm, samples, ls::op::mean) == 3 &&
           reduce_one(comm, -samples, ls::op::mean) == -3);
  });
}

TEST_CASE("16-bit floats accumulate in float, and NaN wins a minimum or maximum") {
  check_on_ranks(2, [](ls::communicator& comm) {
    EXPECT(reduce_one(comm, ls::f16(40000), ls::op::mean) == 40000.0F);
    EXPECT(reduce_one(comm, ls::f16(0x1p-24), ls::op::mean) == 0x1p-24F);
    for (const int holder : {0, 1}) {
      EXPECT(std::isnan(reduce_one(comm, comm.rank() == holder ? NAN : 1.0F, ls::op::max)));
      EXPECT(std::isnan(reduce_one(comm, comm.rank() == holder ? std::nan("") : 1.0, ls::op::min)));
    }
  });
  check_on_ranks(5, [](ls::communicator& comm) {
    EXPECT(reduce_one(comm, ls::bf16(comm.rank() == 0 ? 256 : 1), ls::op::sum) == 260.0F);
  });
}

TEST_CASE("a column is reduced in place, and a rank's own part can be gathered in place") {
  check_on_ranks(2, [](ls::communicator& comm) {
    ls::cpu_executor exec;
    auto values =
        comm.rank() == 0 ? rows_of(3, {1, 2, 3, 4, 5, 6}) : rows_of(3, {10, 20, 30, 40, 50, 60});
    ls::all_reduce(exec, comm, values.slice(ax::seq{}, 1, 2));
    EXPECT(values_of(values) ==
           (comm.rank() == 0 ? numbers{1, 22, 3, 44, 5, 66} : numbers{10, 22, 30, 44, 50, 66}));
    auto both = values.slice(ax::batch{}, 0, 2);
    ls::all_gather(exec, comm, both.slice(ax::batch{}, comm.rank(), comm.rank() + 1),
                   {.out = both});
    EXPECT(both(0, 0) == 1 && both(1, 0) == 30);
  });
}

TEST_CASE("tensors that are tied on one rank only are still reduced once") {
  check_on_ranks(2, [](ls::communicator& comm) {
    ls::cpu_executor exec;
    for (const int bucket_bytes : {0, 1}) {
      auto first = comm.rank() == 0 ? flat_of({1, 2, 3, 4}) : flat_of({10, 20, 30, 40});
      auto twin = first;
      ls::all_reduce_coalesced(exec, comm, {first, comm.rank() == 0 ? first : twin},
                               {.bucket_bytes = bucket_bytes});
      EXPECT(values_of(first) == numbers{11, 22, 33, 44});
    }
  });
}

TEST_CASE("a storage that is listed twice is summed once, and a partial overlap is refused") {
  for (const int64_t bucket_bytes : shape{0, 1, 15, 16, 31, 32, ls::default_bucket_bytes}) {
    CAPTURE(bucket_bytes);
    check_on_ranks(2, [&](ls::communicator& comm) {
      ls::cpu_executor exec;
      const numbers start = comm.rank() == 0 ? numbers{1, 2, 3, 4} : numbers{10, 20, 30, 40};
      auto tied = flat_of(start);
      ls::all_reduce_coalesced(exec, comm, {tied, tied}, {.bucket_bytes = bucket_bytes});
      EXPECT(values_of(tied) == numbers{11, 22, 33, 44});
      auto planned = flat_of(start);
      const ls::coalesced_plan plan(comm, {planned, planned}, {.bucket_bytes = bucket_bytes});
      ls::all_reduce_coalesced_async(exec, comm, plan).wait();
      EXPECT(values_of(planned) == numbers{11, 22, 33, 44});

      auto shared = flat_of(start);
      ls::barrier(comm);
      // The rank that comes second may get the first one's refusal, quoted.
      const auto refusal = thrown_by<ls::error>([&] {
        ls::all_reduce_coalesced(exec, comm,
                                 {shared.slice(ax::flat{}, 0, 3), shared.slice(ax::flat{}, 2, 4)},
                                 {.bucket_bytes = bucket_bytes});
      });
      EXPECT_SAYS(refusal, "tensors[1]", "overlaps tensors[0]");
      EXPECT(values_of(shared) == start);
    });
  }
}

TEST_CASE("rows that do not divide among the ranks are sent to .counts, which takes them") {
  const auto refusal_of = [](const auto& call) {
    return thrown_by<ls::shape_error>([&] {
      over_threads::run(3, [&](ls::communicator& comm) {
        ls::cpu_executor exec;
        flat<> whole(10);
        flat<> part(comm.rank() == 0 ? 4 : 3);
        if (comm.rank() == 0) call(exec, comm, whole, part);
      });
    });
  };
  const ls::shape_error refusals[] = {
      refusal_of([](auto& exec, auto& comm, auto& whole, auto& part) {
        ls::reduce_scatter(exec, comm, whole, {.out = part});
      }),
      refusal_of([](auto& exec, auto& comm, auto& whole, auto& part) {
        ls::scatter(exec, comm, whole, {.out = part});
      }),
      refusal_of([](auto& exec, auto& comm, auto& whole, auto& part) {
        ls::all_gather(exec, comm, part, {.out = whole});
      }),
      refusal_of([](auto& exec, auto& comm, auto& whole, auto& part) {
        ls::gather(exec, comm, part, {.out = whole});
      })};
  for (const ls::shape_error& refusal : refusals) {
    CHECK_SAYS(refusal, "(flat=10)", "(3, 4) or (12)", ".counts");
  }
  check_on_ranks(3, [](ls::communicator& comm) {
    ls::cpu_executor exec;
    const auto whole = flat_of({0, 1, 2, 3, 4, 5, 6, 7, 8, 9});
    flat<> part(comm.rank() == 0 ? 4 : 3);
    ls::reduce_scatter(exec, comm, whole, {.out = part, .counts = {4, 3, 3}});
    const numbers wanted[] = {{0, 3, 6, 9}, {12, 15, 18}, {21, 24, 27}};
    EXPECT(values_of(part) == wanted[comm.rank()]);
  });
}

TEST_CASE("vectors, spans and arrays are operands") {
  check_on_ranks(2, [](ls::communicator& comm) {
    using ints = std::vector<int>;
    ls::cpu_executor exec;
    const bool is_first = comm.rank() == 0;
    const ints mine = is_first ? ints{1, 2} : ints{10, 20};
    ints pair = mine;
    ls::all_reduce(exec, comm, pair);
    ls::all_reduce_async(exec, comm, std::span(pair).first(1)).wait();
    EXPECT(pair == ints{22, 22});
    pair = mine;
    ls::reduce(exec, comm, pair, {.root = 1});
    EXPECT(pair == (is_first ? ints{1, 2} : ints{11, 22}));
    ls::broadcast(exec, comm, pair, {.root = 1});
    EXPECT(pair == ints{11, 22});
    ls::all_to_all(exec, comm, mine, {.out = pair});
    EXPECT(pair == (is_first ? ints{1, 10} : ints{2, 20}));
    is_first ? ls::send(exec, comm, mine, {.to = 1}) : ls::receive(exec, comm, pair, {.from = 0});
    EXPECT(is_first || pair == ints{1, 2});

    std::array<int, 4> all = {};
    ls::all_gather(exec, comm, std::span<const int>(mine), {.out = all});
    EXPECT(all == std::array{1, 2, 10, 20});
    ints on_root(4);
    ls::gather(exec, comm, mine, {.out = on_root});
    EXPECT(on_root == (is_first ? ints{1, 2, 10, 20} : ints(4)));
    int one[1] = {};
    ls::reduce_scatter(exec, comm, mine, {.out = one});
    EXPECT(one[0] == (is_first ? 11 : 22));
    ls::scatter(exec, comm, mine, {.out = one});
    EXPECT(one[0] == (is_first ? 1 : 2));
    std::vector<ls::bf16> none;
    ls::all_reduce(exec, comm, none);
  });
}

TEST_CASE("a program's own overloads and operand types mean what they did without ranges") {
  struct overloads {
    static int of(const ls::any_output<ls::host>& /*values*/) { return 1; }
    static int of(std::span<float> /*values*/) { return 2; }
  };
  struct own_tensor {
    operator ls::any_output<ls::host>() const { return values; }
    ls::any_view values;
  };
  std::vector<float> vector = {5};
  CHECK(overloads::of(vector) == 2);

  ls::cpu_executor exec;
  auto square = rows_of(2, {1, 2, 3, 4});
  per_token<> out(2, 2);
  const ls::any_input<ls::host> erased = square;
  const ls::optional_operand<ls::any_output<ls::host>> given = out;
  ls::gather(exec, ls::local, erased, {.out = given});
  CHECK(values_of(out) == numbers{1, 2, 3, 4});
  ls::all_reduce(exec, ls::local, own_tensor{out}, {.op = ls::op::logical_or});
  CHECK(values_of(out) == numbers{1, 1, 1, 1});
  const ls::optional_operand<ls::any_output<ls::host>> absent;
  CHECK_REFUSED(ls::argument_error, ls::gather(exec, ls::local, {square}, {.out = absent}),
                "out is missing");
  CHECK_REFUSED(ls::shape_error, ls::all_gather(exec, ls::local, square, {.out = vector}),
                "(flat=1)", "(2, 2)");
}

TEST_CASE("bad arguments are refused by name") {
  ls::cpu_executor exec;
  auto values = flat_of({1, 2, 3, 4});
  flat<> other(5);
  flat<int> integers(4);
  const auto part = [&](int begin, int end) { return values.slice(ax::flat{}, begin, end); };
  CHECK_REFUSED(ls::argument_error,
                ls::all_reduce_coalesced(exec, ls::local, {part(0, 3), other, part(2, 4)}),
                "tensors[2]", "overlaps tensors[0]");
  CHECK_REFUSED(ls::argument_error,
                ls::all_reduce_coalesced(exec, ls::local, {other, std::as_const(values)}),
                "tensors[1] is read-only");
  CHECK_REFUSED(ls::argument_error, ls::broadcast(exec, ls::local, values, {.root = 1}),
                "root is 1", "0 to 0");
  CHECK_REFUSED(ls::shape_error, ls::all_gather(exec, ls::local, values, {.out = other}),
                "(flat=5)", "(1, 4)");
  CHECK_REFUSED(ls::argument_error, ls::all_gather(exec, ls::local, values, {.out = integers}),
                "out is int32");
  CHECK_REFUSED(ls::argument_error,
                ls::all_gather(exec, ls::local, part(0, 3), {.out = part(1, 4)}), "overlaps");
  CHECK_REFUSED(ls::shape_error,
                ls::all_gather(exec, ls::local, values, {.out = other, .counts = {4, 1}}),
                "counts is a list of 2", "1 ranks");
  CHECK_REFUSED(ls::argument_error,
                ls::scatter(exec, ls::local, values, {.out = other, .counts = {-1}}),
                "counts is -1");
  CHECK_REFUSED(ls::shape_error,
                ls::reduce_scatter(exec, ls::local, values, {.out = other, .counts = {5}}),
                "values is (flat=4)", "counts add up");
  CHECK_REFUSED(ls::argument_error, ls::gather(exec, ls::local, values, {}), "out is missing");
  CHECK_REFUSED(ls::argument_error, ls::all_to_all(exec, ls::local, values, {.out = values}),
                "overlaps");
  CHECK_REFUSED(ls::shape_error,
                ls::all_to_all(exec, ls::local, values, {.out = other, .send_counts = {4}}),
                "receive_counts is a list of 0");
  CHECK_REFUSED(ls::argument_error, ls::send(exec, ls::local, values, {.to = 0}), "this rank");
  CHECK_REFUSED(ls::argument_error, ls::receive(exec, ls::local, values, {.from = 1}), "from is 1");
  CHECK_FALSE(ls::local.has_failed());
}

TEST_CASE_TEMPLATE("the mean of the lowest number is that number", T, ls::bf16, float, double) {
  check_on_ranks(5, [](ls::communicator& comm) {
    ls::cpu_executor exec;
    using limits = std::numeric_limits<T>;
    std::vector<flat<T>> buffers(
        2, flat_of<T>({limits::lowest(), 1.0 * comm.rank(), limits::infinity()}));
    ls::all_reduce_coalesced(exec, comm, buffers, {.op = ls::op::mean});
    EXPECT(values_of(buffers[1]) == numbers{limits::lowest(), 2, HUGE_VAL});
  });
}

TEST_CASE("sums and products wrap, bools are any or all, and any value but zero is true") {
  check_on_ranks(3, [](ls::communicator& comm) {
    EXPECT(reduce_one(comm, std::uint16_t{65535}, ls::op::product) == 65535);
    EXPECT(reduce_one(comm, std::int8_t{-100}, ls::op::product) == -64);
    EXPECT(reduce_one(comm, INT64_MAX, ls::op::sum) == INT64_MAX - 2);
    for (const ls::op any : {ls::op::sum, ls::op::max})
      EXPECT(reduce_one(comm, comm.rank() == 1, any) && !reduce_one(comm, false, any));
    for (const ls::op all : {ls::op::mean, ls::op::min, ls::op::product})
      EXPECT(!reduce_one(comm, comm.rank() != 1, all) && reduce_one(comm, true, all));
    EXPECT(reduce_one(comm, ls::bf16(3), ls::op::product) == 27.0F);
    EXPECT(reduce_one(comm, int64_t{1} << (40 + comm.rank()), ls::op::logical_and) == 1);
    EXPECT(reduce_one(comm, comm.rank() == 1 ? NAN : -0.0F, ls::op::logical_or) == 1);
    EXPECT(reduce_one(comm, comm.rank() == 1 ? -0.0 : 0.5, ls::op::logical_and) == 0);
  });
  CHECK(reduce_one(ls::local, -7, ls::op::logical_or) == 1);
}

TEST_CASE("floats are added in rank order, whole or in slices") {
  check_on_ranks(3, check_rank_order);
}

TEST_CASE("more than 2^31 elements" *
          doctest::skip(std::getenv("LOCKSTEP_LARGE_TESTS") == nullptr)) {
  check_on_ranks(2, check_huge_operands);
}
