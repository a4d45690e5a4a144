// Functions that the host's compiler builds, for a program that also has CUDA files.
#pragma once

#include <array>
#include <cstddef>
#include <lockstep/lockstep.hpp>

/// The mean of 1, 2 and 6, by a `cpu_executor`. Each file that calls it instantiates it alike.
template <int File>
double mean_on_the_cpu() {
  namespace ls = lockstep;
  ls::cpu_executor exec;
  const float losses[] = {1, 2, 6};
  const ls::view<const float, ls::axis::batch, ls::axis::seq> row(losses, 1, 3);
  ls::loss_stats stats(exec);
  ls::aggregate_loss(exec, {row, row, ls::count_tokens(exec, ls::local, {.mask = row}), {}, stats});
  return ls::reduce_stats(exec, ls::local, stats).loss;
}

template <int File>
std::array<std::size_t, 5> sizes_of_shared_types() {
  namespace ls = lockstep;
  return {sizeof(ls::value_stats), sizeof(ls::token_count), sizeof(ls::communicator),
          sizeof(ls::policy_loss_args<ls::device>), sizeof(ls::cpu_executor)};
}

double host_side_mean();
std::array<std::size_t, 5> host_side_sizes();

/// Copies and merges statistics that may lie on a device.
lockstep::loss_stats host_side_twice(const lockstep::loss_stats& stats);
