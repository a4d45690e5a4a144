// What one copy of lockstep does for another. The program has a copy, and so has each of two shared
// libraries that hide their symbols and are loaded as Python loads its extensions.
#pragma once

#include <lockstep/reduce/async.hpp>
#include <lockstep/reduce/uneven.hpp>
#include <lockstep/rl/whiten.hpp>
#include <memory>

namespace ls = lockstep;

using rows = ls::tensor<float, ls::axis::batch, ls::axis::seq>;

struct side {
  std::unique_ptr<ls::cpu_executor> (*make_executor)(int threads);
  void (*destroy)(std::unique_ptr<ls::cpu_executor>);
  void (*whiten)(ls::cpu_executor&, ls::communicator&, const rows& values, rows& out);
  ls::pending (*start_sum)(ls::cpu_executor&, ls::communicator&, rows& values);
  void (*wait)(const ls::pending&);
  ls::pad_to_common_args (*along_seq)();
  rows (*pad)(ls::cpu_executor&, ls::communicator&, const rows&, const ls::pad_to_common_args&);
};

extern "C" __attribute__((visibility("default"))) const side* this_side();
