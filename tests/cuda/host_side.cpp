#include "cuda/host_side.hpp"

namespace ls = lockstep;

double host_side_mean() { return mean_on_the_cpu<0>(); }
std::array<std::size_t, 5> host_side_sizes() { return sizes_of_shared_types<0>(); }

double host_side_twice(const ls::loss_stats& stats) {
  ls::loss_stats twice = stats;
  twice.merge(stats);
  ls::cpu_executor exec;
  return ls::reduce_stats(exec, ls::local, twice).loss;
}
