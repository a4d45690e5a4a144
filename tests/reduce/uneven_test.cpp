#include <algorithm>
#include <lockstep/reduce/uneven.hpp>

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
