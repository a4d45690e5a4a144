// Collectives on more than 2^31 elements, for any transport. It takes two ranks and 9 GB.
#pragma once

#include <algorithm>
#include <cstdint>
#include <lockstep/reduce/coalesced.hpp>
#include <lockstep/reduce/collectives.hpp>
#include <lockstep/reduce/send.hpp>
#include <lockstep/tensor/tensor.hpp>
#include <stdexcept>

inline void check_huge_operands(lockstep::communicator& comm) {
  namespace ls = lockstep;
  using bytes = ls::tensor<std::uint8_t, ls::axis::flat>;
  constexpr std::int64_t count = (std::int64_t{1} << 31) + 1003;
  ls::cpu_executor exec;
  const int other = 1 - comm.rank();
  bytes values(count);
  const auto expect_after = [&](const char* call, std::uint8_t body, std::uint8_t last) {
    if (values(count - 1) != last || std::count(values.begin(), values.end() - 1, body) < count - 1)
      throw std::logic_error(ls::detail::text("wrong values after ", call));
  };
  std::ranges::fill(values, 1 + comm.rank());
  values(count - 1) = 10;
  ls::all_reduce(exec, comm, values);
  expect_after("all_reduce", 3, 20);
  bytes tail(3);
  ls::all_reduce_coalesced(exec, comm, {values, tail}, {.bucket_bytes = 0});
  expect_after("all_reduce_coalesced", 6, 40);
  if (comm.rank() == 0) std::ranges::fill(values, 0);
  ls::broadcast(exec, comm, values, {.root = 1});
  expect_after("broadcast", 6, 40);
  if (comm.rank() == 0) std::ranges::fill(values, 7);
  comm.rank() == 0 ? ls::send(exec, comm, values, {.to = other})
                   : ls::receive(exec, comm, values, {.from = other});
  expect_after("a message", 7, 7);
  const auto own = values.slice(ls::axis::flat{}, comm.rank() == 0 ? 0 : count - 1, count - other);
  ls::reduce_scatter(exec, comm, values, {.out = own, .counts = {count - 1, 1}});
  ls::all_gather(exec, comm, own, {.out = values, .counts = {count - 1, 1}});
  expect_after("reduce_scatter and all_gather", 14, 14);
}
