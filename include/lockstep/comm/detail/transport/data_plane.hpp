// The interface through which collectives move and reduce bytes, in host or device memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "lockstep/comm/op.hpp"
#include "lockstep/core/dtype.hpp"
#include "lockstep/exec/simd_level.hpp"
#include "lockstep/tensor/axis.hpp"

namespace lockstep::detail {

class collective_call;
class cuda_engine;

/// Where a collective's operands lie.
struct device_context {
  memory_space space = memory_space::host;
  cuda_engine* engine = nullptr;  ///< On a device: its stream orders the work.
};

constexpr bool is_logical(op how) noexcept { return how >= op::logical_and; }

/// Contiguous bytes at an element-aligned address, which may be null if there are none.
struct region {
  std::byte* data = nullptr;
  std::int64_t bytes = 0;
};

/// One for each rank.
using regions = std::span<const region>;

struct reduction {
  dtype type;  ///< It `is_number`.
  lockstep::op op;
  /// Only for host memory: reduces `bytes` from each source, in their order. `to` may be a source.
  void (*combine)(const reduction& how, std::byte* to, std::span<const std::byte* const> sources,
                  std::int64_t bytes) noexcept = nullptr;
  simd_level level = simd_level::baseline;  ///< For `combine`.
};

/// Moves and reduces one group's bytes, in one memory space. All ranks make the same calls, with
/// sizes that fit together and may be 0. Host memory is done with on return; work on a device is
/// queued on the stream of `device`. A wait on the host goes through `coll.wait`, which
/// gives it the deadline.
class data_plane {
 public:
  virtual ~data_plane() = default;

  /// If so, each call makes a `coll.exchange()` before it changes anything, and the check costs no
  /// round of its own. If not, the ranks have agreed before the call.
  [[nodiscard]] virtual bool carries_signatures() const noexcept { return false; }

  virtual void all_reduce(const collective_call& coll, device_context device, region values,
                          const reduction& how) = 0;

  /// Reduces every rank's `parts[r]` into rank r's `out`, which may be that part itself.
  virtual void reduce_scatter(const collective_call& coll, device_context device, regions parts,
                              std::byte* out, const reduction& how) = 0;

  /// Copies rank r's `mine` to `places[r]` on every rank. `mine` may be this rank's own place.
  /// A broadcast is the case in which one rank has all the bytes.
  virtual void all_gather(const collective_call& coll, device_context device, const std::byte* mine,
                          regions places) = 0;

  /// Copies rank a's `sent[b]` to rank b's `received[a]`. `longest` is the longest of any rank's.
  /// Gathering and scattering are cases of it.
  virtual void all_to_all(const collective_call& coll, device_context device, regions sent,
                          regions received, std::int64_t longest) = 0;

  /// Only the two ranks call these.
  virtual void send(const collective_call& coll, device_context device, region values, int to) = 0;
  virtual void receive(const collective_call& coll, device_context device, region values,
                       int from) = 0;
};

}  // namespace lockstep::detail
