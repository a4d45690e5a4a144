// A program of .cpp and .cu files links, and passes objects between them.
#include "cuda/device.cuh"
#include "cuda/host_side.hpp"

TEST_CASE_FIXTURE(gpu, ".cpp and .cu files of one program share the headers and the types") {
  CHECK(sizes_of_shared_types<1>() == host_side_sizes());
  CHECK((mean_on_the_cpu<1>() == 3 && host_side_mean() == 3));

  const on_device losses(ls::dtype::f32, {1, 2}, {1, 4});
  ls::loss_stats stats(exec);
  ls::aggregate_loss(exec, {losses, losses, 2, {}, stats});
  CHECK(ls::reduce_stats(exec, ls::local, host_side_twice(stats)).loss == 5);
}
