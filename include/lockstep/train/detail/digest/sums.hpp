// The digests of a checked list of tensors, for replicas, checkpoints and weight updates.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "lockstep/reduce/detail/local/cpu.hpp"
#include "lockstep/train/detail/digest/cpu.hpp"

namespace lockstep::detail {

/// A tensor's digest is this times its sum plus 1. So a tie is summed once, and zeros count too.
LOCKSTEP_LAZY
std::uint64_t tensor_key(std::string_view name, dtype type, extent_span shape) noexcept {
  std::uint64_t key = 0;
  const auto add = [&](std::uint64_t number) { key = scrambled(key + number + 1); };
  for (const std::string_view word : {name, name_of(type)}) {
    add(word.size());
    for (const char character : word) add(static_cast<unsigned char>(character));
  }
  for (const std::int64_t extent : shape) add(static_cast<std::uint64_t>(extent));
  return key | 1;
}

/// The digest of the parts that a list holds, from their `sum`. The part with the tensor's first
/// element brings the 1.
LOCKSTEP_LAZY
std::uint64_t digest_from_sum(const listed_tensor& tensor, std::uint64_t sum) noexcept {
  for (const tensor_part& part : tensor.parts) sum += part.place.first == 0 ? 1 : 0;
  return tensor_key(tensor.name, tensor.type, tensor.shape) * sum;
}

inline namespace LOCKSTEP_BUILD {

/// `count` sums, to which `add(i, total)` adds with `add_digest_sum`. It waits for a device.
template <class Engine, class Add>
std::vector<std::uint64_t> digest_sums(const call_info& call, Engine& engine, std::size_t count,
                                       const Add& add) {
  std::vector<std::uint64_t> sums(count);
  if constexpr (on_cpu<Engine>) {
    for (std::size_t i = 0; i < count; ++i) add(i, &sums[i]);
  } else if (count > 0) {
    workspace_scope scope(call, engine.workspace);
    auto* const totals = scope.take<std::uint64_t>(std::ssize(sums));
    engine.stream.zero(call, totals, count * sizeof *totals);
    for (std::size_t i = 0; i < count; ++i) add(i, totals + i);
    engine.stream.copy_and_wait(call, sums.data(), totals, count * sizeof *totals);
  }
  return sums;
}

/// For each tensor, the digest of its parts in the list. It waits for a device.
template <class Engine>
std::vector<std::uint64_t> digests_of(const call_info& call, Engine& engine,
                                      const std::vector<listed_tensor>& tensors) {
  std::vector<std::uint64_t> digests =
      digest_sums(call, engine, tensors.size(), [&](std::size_t i, std::uint64_t* total) {
        if (tensors[i].tied_to != i) return;
        for (const tensor_part& part : tensors[i].parts) add_digest_sum(call, engine, part, total);
      });
  // Backward, since a tie names an earlier tensor.
  for (std::size_t i = tensors.size(); i-- > 0;)
    digests[i] = digest_from_sum(tensors[i], digests[tensors[i].tied_to]);
  return digests;
}

}  // namespace LOCKSTEP_BUILD

inline std::uint64_t total_digest(const std::vector<std::uint64_t>& digests) noexcept {
  std::uint64_t total = 0;
  for (const std::uint64_t each : digests) total += each;
  return total;
}

}  // namespace lockstep::detail
