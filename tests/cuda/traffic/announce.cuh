// Prints what a call must move, for .ci/traffic.py to compare with the simulator's counters.
#pragma once

#include <cstdio>

#include "cuda/device.cuh"
#include "support/reference.hpp"

using ls::dtype;
using ls::detail::to_size;

struct traffic {
  int64_t reads;  ///< Bytes. With 0 they are not checked.
  int64_t writes;
  bool fills_gpu = false;     ///< Whether its largest launch must have two blocks for each SM.
  double most_reads = 1.05;   ///< As a multiple of `reads`, for a call with several passes.
  int64_t most_launches = 0;  ///< With 0 they are not checked.
};

template <class Call>
void announced(ls::cuda_executor& exec, const std::string& name, const traffic& needed,
               const Call& call) {
  const std::string line =
      ls::detail::text("traffic: reads=", needed.reads, " writes=", needed.writes,
                       " fills_gpu=", needed.fills_gpu ? 1 : 0, " most_reads=", needed.most_reads,
                       " most_launches=", needed.most_launches, " : ", name, "\n");
  std::fputs(line.c_str(), stderr);
  call();
  exec.synchronize();
  std::fputs("traffic-ends\n", stderr);
}
