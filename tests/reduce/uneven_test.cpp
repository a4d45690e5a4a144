#include <algorithm>
#include <lockstep/reduce/agreement.hpp>
#include <lockstep/reduce/collectives.hpp>
#include <lockstep/reduce/metrics.hpp>
#include <lockstep/reduce/rebalance.hpp>
#include <lockstep/reduce/uneven.hpp>
#include <numeric>

#include "support/arrays.hpp"
#include "support/transports.hpp"

namespace {

per_token<int64_t> rows_for(int rank) {
  if (rank == 1) return per_token<int64_t>(0, 2);
  return rank == 0 ? rows_of<int64_t>(1, {1, 2, 3}) : rows_of<int64_t>(2, {4, 5});
}

}  // namespace

TEST_CASE("rows of different lengths are gathered, and a rank may have none") {
  check_on_ranks(3, [](ls::communicator& comm) {
    ls::cpu_executor exec;
    const auto mine = rows_for(comm.rank());
    const auto right = ls::gather_rows(exec, comm, mine, {.axis = -1, .pad_value = 9});
    EXPECT(values_of(right.rows) == numbers{1, 2, 3, 4, 9, 9, 5, 9, 9});
    EXPECT(right.counts == shape{1, 0, 2} && right.lengths == shape{3, 2, 1});
    const auto left = ls::gather_rows(exec, comm, mine,
                                      {.axis = ax::seq{}, .pad_value = 9, .side = ls::side::left});
    EXPECT(values_of(left.rows) == numbers{1, 2, 3, 9, 9, 4, 9, 9, 5});
    const auto nothing = ls::gather_rows(exec, comm, per_token<>(0, 4));
    EXPECT(nothing.rows.extents() == std::array<int64_t, 2>{0, 4});
  });
}

TEST_CASE("padding keeps the dtype, and every digit of the pad value") {
  check_on_ranks(2, [](ls::communicator& comm) {
    ls::cpu_executor exec;
    const per_token<bool> padded =
        ls::pad_to_common(exec, comm, per_token<bool>(1, 1 + comm.rank()), {.pad_value = true});
    EXPECT(values_of(padded) == numbers{0, comm.rank() == 0 ? 1.0 : 0.0});
    const auto wide =
        ls::pad_to_common(exec, comm, flat<int64_t>(comm.rank()), {.pad_value = INT64_MAX});
    EXPECT(wide(0) == (comm.rank() == 0 ? INT64_MAX : 0));
  });
}

TEST_CASE("a middle axis of strided views is padded and gathered, past one transfer") {
  check_on_ranks(3, [](ls::communicator& comm) {
    ls::cpu_executor exec;
    dice common(5);
    const auto value = [](int64_t rank, int64_t row, int64_t at, int64_t feature) {
      return static_cast<int>(((rank * 8 + row) * 100'000 + at) * 4 + feature);
    };
    for (const int64_t longest : {0, 3, 9, 30'000}) {
      const shape rows = {common.between(0, 4), common.between(0, 4), common.between(1, 4)};
      const shape lengths = {common.between(0, longest), common.between(0, longest), longest};
      const auto me = static_cast<std::size_t>(comm.rank());
      ls::tensor<int, ax::batch, ax::seq, ax::feature> mine(rows[me], lengths[me], 4);
      for (int64_t i = 0; i < mine.size(); ++i) {
        mine.data()[i] = value(comm.rank(), i / 4 / lengths[me], i / 4 % lengths[me], i % 4);
      }
      const auto got =
          ls::gather_rows(exec, comm, mine.slice(ax::feature{}, 0, 3),
                          {.axis = ax::seq{}, .pad_value = -1, .side = ls::side::left});
      numbers expected;
      for (std::size_t rank = 0; rank < 3; ++rank) {
        for (int64_t i = 0; i < rows[rank] * longest * 3; ++i) {
          const int64_t at = i / 3 % longest - (longest - lengths[rank]);
          expected.push_back(
              at < 0 ? -1 : value(static_cast<int64_t>(rank), i / 3 / longest, at, i % 3));
        }
      }
      EXPECT(values_of(got.rows) == expected && got.counts == rows);
    }
  });
}

TEST_CASE("different lengths without a pad value are a mismatch") {
  check_on_ranks(3, [](ls::communicator& comm) {
    ls::cpu_executor exec;
    const auto mismatch = thrown_by<ls::collective_mismatch>(
        [&] { static_cast<void>(ls::gather_rows(exec, comm, rows_for(comm.rank()))); });
    EXPECT_SAYS(mismatch, "int64 [*, 3])", "int64 [*, 1]");
  });
}

TEST_CASE("a wrong axis or pad value is refused") {
  ls::cpu_executor exec;
  const per_token<std::uint8_t> bytes(1, 1);
  CHECK_REFUSED(ls::argument_error, ls::pad_to_common(exec, ls::local, bytes, {.axis = 2}),
                "axis is 2");
  CHECK_REFUSED(ls::argument_error,
                ls::pad_to_common(exec, ls::local, bytes, {.axis = ax::vocab{}}), "'vocab'");
  CHECK_REFUSED(ls::argument_error, ls::pad_to_common(exec, ls::local, bytes, {.pad_value = -100}),
                "-100", "uint8");
}

TEST_CASE("an axis of the user's own needs no name") {
  struct head {};
  struct tail {};
  check_on_ranks(2, [](ls::communicator& comm) {
    ls::cpu_executor exec;
    const ls::tensor<int, head, tail> mine(1, 1 + comm.rank());
    EXPECT(ls::pad_to_common(exec, comm, mine, {.axis = tail{}}).extent(tail{}) == 2);
  });
}

TEST_CASE("an any_view is padded and gathered into an any_tensor") {
  check_on_ranks(3, [](ls::communicator& comm) {
    ls::cpu_executor exec;
    const auto mine = rows_for(comm.rank());
    const auto elements = [](const ls::any_tensor& result) {
      const auto* const first = static_cast<const int64_t*>(result.any().data());
      return shape(first, first + result.any().size());
    };
    const auto all =
        ls::gather_rows(exec, comm, ls::any_view(mine), {.pad_value = 9, .side = ls::side::left});
    EXPECT(elements(all.rows) == shape{1, 2, 3, 9, 9, 4, 9, 9, 5});
    const ls::any_tensor padded =
        ls::pad_to_common(exec, comm, ls::any_view(mine), {.pad_value = 7});
    EXPECT(elements(padded) ==
           std::vector<shape>{
               {1, 2, 3}, {}, {4, 7, 7, 5, 7, 7}}[static_cast<std::size_t>(comm.rank())]);
  });
}

TEST_CASE("ranks agree on their steps, and those that run out get empty minibatches") {
  check_on_ranks(3, [](ls::communicator& comm) {
    const auto me = static_cast<std::size_t>(comm.rank());
    const shape rows = {5, 0, 3};
    EXPECT(ls::agree_on_steps(comm, rows[me]) == 5);
    EXPECT(ls::agree_on_steps(comm, rows[me], {.rule = ls::steps_of::shortest}) == 0);
    shape bounds;
    for (const auto [begin, end] : ls::minibatches(comm, {.rows = rows[me], .size = 2}))
      bounds.insert(bounds.end(), {begin, end});
    EXPECT(bounds ==
           std::vector<shape>{{0, 2, 2, 4, 4, 5}, {0, 0, 0, 0, 0, 0}, {0, 2, 2, 3, 3, 3}}[me]);
    EXPECT(
        ls::minibatches(comm, {.rows = 4 + me, .size = 2, .rule = ls::steps_of::shortest}).size() ==
        2);
    shape busy;
    while (const int count = ls::count_ranks(comm, std::ssize(busy) < rows[me]))
      busy.push_back(count);
    EXPECT(busy == shape{2, 2, 2, 1, 1});
  });
  CHECK_REFUSED(ls::argument_error, ls::minibatches(ls::local, {.rows = 3, .size = 0}),
                "size is 0");
  CHECK_REFUSED(ls::argument_error, ls::agree_on_steps(ls::local, -1), "steps is -1");
}

TEST_CASE("ranks that agree on an early stop all stop, or all go on") {
  check_on_ranks(3, [](ls::communicator& comm) {
    ls::cpu_executor exec;
    const double own = numbers{0.010, 0.050, 0.012}[static_cast<std::size_t>(comm.rank())];
    auto kl = rows_of<double>(1, {own});
    ls::all_reduce(exec, comm, kl, {.op = ls::op::mean});
    EXPECT(first_difference(values_of(kl), {0.024}) == no_difference);
    EXPECT(ls::count_ranks(comm, own > 0.03) == 1);
  });
}

TEST_CASE("a value that must be equal is shown for each rank") {
  const auto check_differ = [](const ls::comparable_value& usual, const ls::comparable_value& odd,
                               const char* words) {
    check_on_ranks(3, [&](ls::communicator& comm) {
      ls::require_equal(comm, {.name = "zero", .value = comm.rank() == 0 ? 0.0 : -0.0});
      EXPECT_SAYS(thrown_by<ls::collective_mismatch>([&] {
                    ls::require_equal(comm,
                                      {.name = "seed", .value = comm.rank() == 1 ? odd : usual});
                  }),
                  "ranks 0, 2: ", "label=\"seed\"", words);
    });
  };
  check_differ(UINT64_MAX, UINT64_MAX - 1, "rank 1: require_equal(18446744073709551614");
  check_differ(0.1, 0.1F, "rank 1: require_equal(0.10000000149011612");
  check_differ("llama", "qwen", "rank 1: require_equal(\"qwen\"");
  check_differ(std::string(999, 'x') + "a", std::string(999, 'x') + "b", "text with digest");
}

TEST_CASE("metrics are reduced over the ranks that have them") {
  check_on_ranks(3, [](ls::communicator& comm) {
    const std::vector<std::vector<ls::metric>> given = {
        {{.name = "loss", .value = 4, .weight = 1},
         {"dropped", 2, ls::op::sum},
         {"", -3, ls::op::max}},
        {},
        {{"dropped", 1, ls::op::sum},
         {.name = "loss", .value = 1, .weight = 3},
         {.name = "loss", .value = NAN, .weight = 0},
         {.name = "unseen", .value = 5, .weight = 0},
         {"", -5, ls::op::max},
         {"kl", NAN, ls::op::min},
         {"kl", 1, ls::op::min}}};
    const auto all = ls::reduce_metrics(comm, given[static_cast<std::size_t>(comm.rank())]);
    EXPECT(all.size() == 5 && all.at("dropped").value == 3 && all.at("").value == -3);
    EXPECT(all.at("loss").value == 1.75 && all.at("loss").weight == 4 && all.at("loss").ranks == 2);
    EXPECT(all.at("unseen").value == 0 && std::isnan(all.at("kl").value));
    EXPECT(ls::reduce_metrics(comm, {}).empty());
    EXPECT_SAYS(thrown_by<ls::collective_mismatch>([&] {
                  static_cast<void>(ls::reduce_metrics(
                      comm, {{"kl", 1, comm.rank() == 2 ? ls::op::max : ls::op::mean}}));
                }),
                "\"kl\"", "rank 0: mean", "rank 2: max");
  });
  CHECK_REFUSED(ls::argument_error, ls::reduce_metrics(ls::local, {{"a", 1, ls::op::product}}),
                "\"a\" is product");
  CHECK_REFUSED(ls::argument_error, ls::reduce_metrics(ls::local, {{"a", 1, ls::op::mean, -1}}),
                "weight of \"a\" is -1");
}

TEST_CASE("rows are evened out by count in their order, and results come back") {
  check_on_ranks(3, [](ls::communicator& comm) {
    ls::cpu_executor exec;
    const auto me = static_cast<std::size_t>(comm.rank());
    const std::vector<numbers> before = {{}, {0, 1, 2, 3, 4, 5}, {6}};
    const std::vector<numbers> after = {{0, 1, 2}, {3, 4}, {5, 6}};
    const auto mine = flat_of<int>(before[me]);
    const ls::row_plan plan = ls::balance_by_count(comm, mine.size());
    EXPECT(values_of(ls::rebalance_rows(exec, comm, mine, {plan})) == after[me]);
    EXPECT(values_of(plan.origins()) == after[me]);
    EXPECT(values_of(ls::restore_rows(exec, comm, flat_of<ls::bf16>(after[me]), {plan})) ==
           before[me]);
    EXPECT(ls::rebalance_rows(exec, comm, flat<>(0), {ls::balance_by_count(comm, 0)}).empty());
  });
  ls::cpu_executor exec;
  CHECK_REFUSED(
      ls::shape_error,
      ls::rebalance_rows(exec, ls::local, flat<>(3), {ls::balance_by_count(ls::local, 2)}),
      "(flat=3)", "make the plan for these rows");
  CHECK_REFUSED(ls::argument_error, ls::balance_by_tokens(ls::local, {3, -1}), "tokens[1] is -1");
}

TEST_CASE("rows are evened out by tokens, with counts that differ by at most one") {
  check_on_ranks(4, [](ls::communicator& comm) {
    ls::cpu_executor exec;
    dice own(comm.rank());
    for (int round = 0; round < 20; ++round) {
      // Rank 0 has the most rows, and the longest.
      const auto tokens = flat_of<int64_t>(
          own.values(own.between(0, 40 >> comm.rank()), 0, 1000 >> comm.rank(), ls::dtype::i64));
      const ls::row_plan plan = ls::balance_by_tokens(comm, tokens);
      const auto moved = ls::rebalance_rows(exec, comm, tokens, {plan});
      EXPECT(values_of(ls::restore_rows(exec, comm, moved, {plan})) == values_of(tokens));
      const auto spread = [&](int64_t mine) {
        return ls::agree_on_steps(comm, mine) -
               ls::agree_on_steps(comm, mine, {.rule = ls::steps_of::shortest});
      };
      const int64_t longest =
          ls::agree_on_steps(comm, tokens.empty() ? 0 : std::ranges::max(tokens));
      EXPECT(spread(plan.rows()) <= 1 &&
             spread(std::accumulate(moved.begin(), moved.end(), int64_t{0})) <= longest);
    }
  });
}

TEST_CASE("the longest rows go first to the lightest rank with room, and other axes must agree") {
  check_on_ranks(2, [](ls::communicator& comm) {
    ls::cpu_executor exec;
    const auto tokens = flat_of<int64_t>(comm.rank() == 0 ? numbers{1, 20, 2} : numbers{3});
    const ls::row_plan plan = ls::balance_by_tokens(comm, tokens);
    // 20 goes to rank 0, and 3 and 2 to rank 1, which then has no room for the 1.
    EXPECT(values_of(plan.origins()) == (comm.rank() == 0 ? numbers{0, 1} : numbers{2, 3}));
    const per_token<> rows(tokens.size(), 1 + comm.rank());
    thrown_by<ls::collective_mismatch>(
        [&] { static_cast<void>(ls::rebalance_rows(exec, comm, rows, {plan})); });
  });
}

TEST_CASE("the sum of a metric is exact") {
  check_on_ranks(3, [](ls::communicator& comm) {
    const double own = numbers{1e16, 1, -1e16}[static_cast<std::size_t>(comm.rank())];
    EXPECT(ls::reduce_metrics(comm, {{"a", own, ls::op::sum}}).at("a").value == 1);
  });
}
