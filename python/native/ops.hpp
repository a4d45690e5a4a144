// The operations that run on the CPU and on CUDA. Each file of ops/ adds some to a table, and
// cpu.cpp and cuda.cu each compile the table for their executor.
#pragma once

#include "ops/advantages.hpp"
#include "ops/distillation.hpp"
#include "ops/fused_losses.hpp"
#include "ops/lookups.hpp"
#include "ops/losses.hpp"
#include "ops/packing.hpp"
#include "ops/rows.hpp"
#include "ops/statistics.hpp"
#include "ops/vocabulary.hpp"

namespace binding {

template <class Exec>
op_table all_ops() {
  op_table ops;
  add_advantages<Exec>(ops);
  add_distillation<Exec>(ops);
  add_fused_losses<Exec>(ops);
  add_lookups<Exec>(ops);
  add_losses<Exec>(ops);
  add_packing<Exec>(ops);
  add_rows<Exec>(ops);
  add_statistics<Exec>(ops);
  add_vocabulary<Exec>(ops);
  return ops;
}

}  // namespace binding
