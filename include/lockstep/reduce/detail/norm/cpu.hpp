// The CPU kernels of the gradient norm and of clipping. Another engine needs only overloads of
// `add_squares` and `scale_tensors`.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "lockstep/core/detail/exact_sum.hpp"
#include "lockstep/exec/detail/cpu/copy.hpp"
#include "lockstep/exec/detail/cpu/engine.hpp"
#include "lockstep/pack/detail/pack/types.hpp"
#include "lockstep/tensor/tensor_list.hpp"

namespace lockstep::detail::inline LOCKSTEP_BUILD {

inline constexpr std::int64_t norm_block = 1024;

struct squares_kernel {
  template <class V>
  static LOCKSTEP_INLINE float run(const float* values, std::int64_t count) {
    V even = 0.0F;
    V odd = 0.0F;
    std::int64_t at = 0;
    for (; at + 2 * lane_count <= count; at += 2 * lane_count) {
      const V first = V::load(values + at);
      const V second = V::load(values + at + lane_count);
      even = fma(first, first, even);
      odd = fma(second, second, odd);
    }
    for (; at < count; at += lane_count) {
      const V rest =
          load_first<V>(values + at, std::min<std::int64_t>(lane_count, count - at), 0.0F);
      even = fma(rest, rest, even);
    }
    return fold_lanes<across::sum>(even + odd);
  }
};

struct scale_kernel {
  template <class V>
  static LOCKSTEP_INLINE void run(float* values, std::int64_t count, float factor) {
    std::int64_t at = 0;
    for (; at + lane_count <= count; at += lane_count)
      (V::load(values + at) * factor).store(values + at);
    if (at < count)
      store_first(load_first<V>(values + at, count - at, 0.0F) * factor, values + at, count - at);
  }
};

/// Calls `body(run, count, worker)` on blocks whose bounds do not depend on the threads.
template <class Body>
void for_each_norm_block(cpu_engine& engine, view_span tensors, const Body& body) {
  for (const any_view& values : tensors) {
    const std::int64_t size = size_of(values.type());
    for_each_run(values, [&](std::int64_t offset, std::int64_t count, std::int64_t stride) {
      const std::int64_t blocks = ceil_div(count, norm_block);
      const int workers = engine.workers_for(blocks, 0.2 * static_cast<double>(count));
      engine.parallel_for(blocks, workers, [&](std::int64_t begin, std::int64_t end, int worker) {
        for (std::int64_t at = begin * norm_block; at < std::min(end * norm_block, count);
             at += norm_block) {
          body(element_run{bytes_of(values) + (offset + at * stride) * size, values.type(), stride},
               std::min(norm_block, count - at), worker);
        }
      });
    });
  }
}

/// The block as dense floats: its own memory if it is that, else a copy in `spare`.
LOCKSTEP_LAZY
float* floats_of(simd_level level, element_run block, std::int64_t count, float* spare) noexcept {
  if (block.type == dtype::f32 && block.stride == 1) return reinterpret_cast<float*>(block.data);
  copy_run(level, run_of(spare), block, count);
  return spare;
}

template <class T>
double squares_in_double(const T* values, std::int64_t count, std::int64_t stride) noexcept {
  double sum = 0;
  for (std::int64_t i = 0; i < count; ++i) {
    const double value = values[i * stride];
    sum = std::fma(value, value, sum);
  }
  return sum;
}

LOCKSTEP_LAZY
void add_squares(const call_info& /*call*/, cpu_engine& engine, view_span tensors,
                 exact_sum* total) {
  std::vector<exact_sum> sums(to_size(engine.threads()));
  for_each_norm_block(engine, tensors, [&](element_run block, std::int64_t count, int worker) {
    exact_sum& sum = sums[to_size(worker)];
    if (block.type == dtype::f64) {
      return sum.add(
          squares_in_double(reinterpret_cast<const double*>(block.data), count, block.stride));
    }
    float spare[norm_block];
    const float* const values = floats_of(engine.level(), block, count, spare);
    const float in_float = run_kernel<squares_kernel>(engine.level(), values, count);
    // Near either end of float's range, the squares have overflowed or vanished.
    sum.add(in_float > 1e-28F && in_float < 1e38F ? in_float : squares_in_double(values, count, 1));
  });
  for (const exact_sum& sum : sums) total->merge(sum);
}

LOCKSTEP_LAZY
void scale_tensors(const call_info& /*call*/, cpu_engine& engine, view_span tensors,
                   scale_factor given) {
  const double factor = given.value();
  if (factor == 1) return;
  for_each_norm_block(engine, tensors, [&](element_run block, std::int64_t count, int) {
    if (block.type == dtype::f64) {
      for (std::int64_t i = 0; i < count; ++i)
        reinterpret_cast<double*>(block.data)[i * block.stride] *= factor;
      return;
    }
    float spare[norm_block];
    float* const values = floats_of(engine.level(), block, count, spare);
    if (factor > 1e-30) {
      run_kernel<scale_kernel>(engine.level(), values, count, static_cast<float>(factor));
    } else {
      for (std::int64_t i = 0; i < count; ++i) values[i] = static_cast<float>(values[i] * factor);
    }
    if (values == spare) copy_run(engine.level(), block, run_of(spare), count);
  });
}

}  // namespace lockstep::detail::inline LOCKSTEP_BUILD
