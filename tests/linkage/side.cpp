#include "side.hpp"

const side* this_side() {
  static constexpr side calls{
      [](int threads) { return std::make_unique<ls::cpu_executor>(ls::cpu_options{threads}); },
      [](std::unique_ptr<ls::cpu_executor> exec) { exec.reset(); },
      [](ls::cpu_executor& exec, ls::communicator& comm, const rows& values, rows& out) {
        ls::whiten(exec, comm, {.values = values, .mask = ls::no_mask, .out = out});
      },
      [](ls::cpu_executor& exec, ls::communicator& comm, rows& values) {
        return ls::all_reduce_async(exec, comm, values);
      },
      [](const ls::pending& call) { call.wait(); },
      [] { return ls::pad_to_common_args{.axis = ls::axis::seq{}}; },
      [](ls::cpu_executor& exec, ls::communicator& comm, const rows& values,
         const ls::pad_to_common_args& args) {
        return ls::pad_to_common(exec, comm, values, args);
      }};
  return &calls;
}
