// The half of linkage_test.cu that the host compiler builds.
#include "cuda/host_side.hpp"

namespace ls = lockstep;

double host_side_mean() { return mean_on_the_cpu<0>(); }
std::array<std::size_t, 5> host_side_sizes() { return sizes_of_shared_types<0>(); }

ls::loss_stats host_side_twice(const ls::loss_stats& stats) {
  ls::loss_stats twice = stats;
  twice.merge(stats);
  return twice;
}
