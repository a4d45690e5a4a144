// Trainers join their bf16 buffers end to end and all-reduce the result. Some NCCL versions then
// die with "misaligned address", because its length is not a multiple of 16 bytes.
#include <cstdint>
#include <iostream>
#include <lockstep/lockstep.hpp>
#include <vector>

#include "expect.hpp"

namespace ls = lockstep;
namespace ax = ls::axis;

namespace {

void show_layout(const std::vector<ls::any_view>& buffers, int ranks) {
  const ls::pack_layout layout = ls::make_layout(buffers, {.world_size = ranks});
  std::int64_t end_to_end = 0;
  for (const ls::slot& slot : layout.slots()) {
    std::cout << slot.count << " bf16 values: at byte " << end_to_end << " end to end, at byte "
              << slot.offset << " in lockstep\n";
    expect(slot.offset % 16 == 0, "every buffer to start at a multiple of 16 bytes");
    end_to_end += slot.count * ls::size_of(slot.type);
  }
  std::cout << "length: " << end_to_end << " bytes end to end, " << layout.bytes()
            << " in lockstep\n";
  expect(layout.bytes() % (16 * ranks) == 0, "a multiple of 16 bytes for each rank");
}

void average_buffers(ls::communicator& comm) {
  ls::cpu_executor exec;
  ls::tensor<ls::bf16, ax::flat> memory(23);
  for (int i = 0; i < memory.size(); ++i) memory(i) = i + 2 * comm.rank();
  // Odd lengths at awkward addresses. The first and the last element belong to no buffer.
  const std::vector<ls::any_view> buffers{memory.slice(ax::flat{}, 1, 4),
                                          memory.slice(ax::flat{}, 4, 9),
                                          memory.slice(ax::flat{}, 9, 22)};
  if (comm.rank() == 0) show_layout(buffers, comm.size());

  ls::all_reduce_coalesced(exec, comm, buffers, {.op = ls::op::mean});

  for (int i = 0; i < memory.size(); ++i) {
    const bool reduced = i >= 1 && i < 22;
    const int wanted = i + (reduced ? comm.size() - 1 : 2 * comm.rank());
    expect(memory(i) == static_cast<float>(wanted), "the mean in the buffers, and only there");
  }
}

}  // namespace

int main() {
  return exit_status_of([] {
    ls::run_processes(3, average_buffers);
    std::cout << "Every rank holds the exact mean, and no neighbouring byte changed.\n";
  });
}
