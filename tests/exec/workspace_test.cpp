#include <algorithm>
#include <lockstep/exec/detail/workspace.hpp>

#include "support/arrays.hpp"

namespace {

using ls::detail::workspace;
using ls::detail::workspace_scope;

const ls::detail::call_info call{"test", {}};

struct block_counts {
  int made = 0;
  int freed = 0;
};

struct counted_block : ls::detail::workspace_block {
  counted_block(block_counts& all, int64_t size) : counts(all), memory(ls::detail::to_size(size)) {
    data = memory.data();
    ++counts.made;
  }
  ~counted_block() override { ++counts.freed; }

  block_counts& counts;
  std::vector<std::byte> memory;
};

workspace counted_workspace(block_counts& counts, bool keeps_addresses) {
  return {[](const ls::detail::call_info&, const void* state,
             int64_t bytes) -> ls::detail::workspace_block* {
            return new counted_block(*static_cast<block_counts*>(const_cast<void*>(state)), bytes);
          },
          &counts, keeps_addresses};
}

/// A random tree of scopes, with every size divided by `shrink`. Each fills its memory, and finds
/// it unchanged after the scopes inside it.
void nested_requests(workspace& memory, dice& random, int64_t shrink, int depth = 0) {
  workspace_scope scope(call, memory);
  const int64_t bytes = random.between(0, int64_t{1} << random.between(4, 14)) / shrink;
  std::byte* const mine = scope.take(bytes);
  std::fill_n(mine, bytes, static_cast<std::byte>(depth + 1));
  for (int64_t inner = depth < 3 ? random.between(0, 3) : 0; inner > 0; --inner) {
    nested_requests(memory, random, shrink, depth + 1);
  }
  CHECK(std::count(mine, mine + bytes, static_cast<std::byte>(depth + 1)) == bytes);
}

void run_calls(workspace& memory, int64_t seed, int64_t shrink = 1) {
  dice random(seed);
  for (int calls = 0; calls < 4; ++calls) nested_requests(memory, random, shrink);
}

}  // namespace

TEST_CASE("nested scopes never overlap, and a warm workspace allocates nothing") {
  for (int64_t seed = 0; seed < 200; ++seed) {
    const bool keeps_addresses = seed % 2 == 0;
    block_counts counts;
    {
      workspace memory = counted_workspace(counts, keeps_addresses);
      run_calls(memory, seed);
      const int warm = counts.made;
      for (const int64_t shrink : {1, 2, 7}) run_calls(memory, seed, shrink);
      CHECK(counts.made == warm);
      if (keeps_addresses) CHECK(counts.freed == 0);

      block_counts reserved_counts;
      workspace reserved = counted_workspace(reserved_counts, keeps_addresses);
      static_cast<void>(workspace_scope(call, reserved).take(memory.peak_bytes()));
      run_calls(reserved, seed);
      CHECK(reserved_counts.made == 1);
    }
    CHECK(counts.freed == counts.made);
  }
}

TEST_CASE("requests that grow slowly waste a bounded amount") {
  constexpr int64_t largest = 1 << 18;
  for (const bool keeps_addresses : {false, true}) {
    block_counts counts;
    workspace memory = counted_workspace(counts, keeps_addresses);
    for (int64_t bytes = 256; bytes <= largest; bytes += 256) {
      static_cast<void>(workspace_scope(call, memory).take(bytes));
    }
    CHECK(memory.allocated_bytes() <= (keeps_addresses ? 4 : 1) * largest);
  }
}
