// The CPU kernel of the digest. Another engine needs only an overload of `add_digest_sum`.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "lockstep/exec/detail/cpu/copy.hpp"
#include "lockstep/train/detail/digest/formula.hpp"
#include "lockstep/train/detail/named_parts.hpp"

namespace lockstep::detail::inline LOCKSTEP_BUILD {

alignas(cache_line) inline constexpr auto word_keys = [] {
  std::array<std::uint32_t, digest_block_bytes / 4> keys = {};
  for (std::uint32_t word = 0; word < keys.size(); ++word) keys[word] = word_key(word);
  return keys;
}();

/// The sum of whole lines of a tensor, from its byte `at` on.
struct digest_kernel {
  template <class V>
  static LOCKSTEP_INLINE std::uint64_t run(const std::byte* from, std::int64_t at,
                                           std::int64_t end) {
    std::uint64_t sum = 0;
    while (at < end) {
      const std::int64_t block = at / digest_block_bytes;
      const std::uint32_t* keys = word_keys.data() + at % digest_block_bytes / 4;
      typename V::product_sums products;
      for (const std::int64_t stop = lesser(end, (block + 1) * digest_block_bytes); at < stop;
           at += cache_line, from += cache_line, keys += lane_count) {
        prefetch(from, digest_block_bytes);
        products.add(from, keys);
      }
      sum += products.total() * block_key(block);
    }
    return sum;
  }
};

/// The sum of `bytes` at `from`, which are a tensor's from its byte `at` on.
LOCKSTEP_LAZY
std::uint64_t digest_sum_of_bytes(simd_level level, const std::byte* from, std::int64_t at,
                                  std::int64_t bytes) noexcept {
  std::uint64_t sum = 0;
  for (const std::int64_t end = at + bytes; at < end; at += bytes, from += bytes) {
    const std::int64_t past = at % cache_line;
    if (past == 0 && end - at >= cache_line) {
      bytes = (end - at) / cache_line * cache_line;
      sum += run_kernel<digest_kernel>(level, from, at, at + bytes);
      continue;
    }
    bytes = lesser(end - at, cache_line - past);
    std::byte line[cache_line] = {};
    std::memcpy(line + past, from, to_size(bytes));
    sum += run_kernel<digest_kernel>(level, static_cast<const std::byte*>(line), at - past,
                                     at - past + cache_line);
  }
  return sum;
}

/// Adds a part's sum to `total`.
LOCKSTEP_LAZY
void add_digest_sum(const call_info& /*call*/, cpu_engine& engine, const tensor_part& part,
                    std::uint64_t* total) {
  const std::int64_t size = size_of(part.values.type());
  for_each_part_run(part, [&](std::int64_t index, const element_run& run, std::int64_t count) {
    const std::int64_t each = digest_block_bytes / size;
    const std::int64_t pieces = ceil_div(count, each);
    const int workers = engine.workers_for(pieces, 0.03 * static_cast<double>(count * size));
    engine.parallel_for(pieces, workers, [&](std::int64_t begin, std::int64_t end, int) {
      std::uint64_t sum = 0;
      const std::int64_t stop = lesser(end * each, count);
      for (std::int64_t at = begin * each, taken = 0; at < stop; at += taken) {
        alignas(cache_line) std::byte dense[digest_block_bytes];
        taken = run.stride == 1 ? stop - at : lesser(each, stop - at);
        if (run.stride != 1)
          copy_run(engine.level(), {dense, run.type}, {run.at(at), run.type, run.stride}, taken);
        sum += digest_sum_of_bytes(engine.level(), run.stride == 1 ? run.at(at) : dense,
                                   (index + at) * size, taken * size);
      }
      __atomic_fetch_add(total, sum, __ATOMIC_RELAXED);
    });
  });
}

}  // namespace lockstep::detail::inline LOCKSTEP_BUILD
