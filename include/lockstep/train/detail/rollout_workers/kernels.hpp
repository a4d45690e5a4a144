// An executor's part in weight updates, behind an interface.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "lockstep/exec/detail/cpu/loops.hpp"
#include "lockstep/train/detail/digest/sums.hpp"
#include "lockstep/train/detail/rollout_workers/cpu.hpp"
#include "lockstep/train/detail/rollout_workers/formula.hpp"
#include "lockstep/train/detail/rollout_workers/types.hpp"

namespace lockstep::detail {

/// Buckets are in the executor's memory, and their lengths are multiples of 16 bytes.
class update_kernels {
 public:
  virtual ~update_kernels() = default;

  [[nodiscard]] virtual device_context context() const noexcept = 0;
  [[nodiscard]] virtual memory_probe probe() const noexcept = 0;
  [[nodiscard]] bool is_on_host() const noexcept { return context().space == memory_space::host; }

  virtual std::shared_ptr<std::byte> allocate(const call_info& call, std::int64_t bytes) = 0;
  /// Either may be in host memory.
  virtual void copy_and_wait(const call_info& call, region to, const std::byte* from) = 0;
  virtual void wait(const call_info& call) = 0;

  /// With `digests` it returns the digest of what each piece wrote, and waits for a device.
  virtual std::vector<std::uint64_t> copy(const call_info& call, std::span<const piece_copy> pieces,
                                          direction way, bool digests) = 0;

  /// Lists the changes from `base` to `fresh` in `changes`, and makes `base` equal to `fresh`.
  /// Returns their number, or -1 if they would take no fewer bytes than `fresh`.
  virtual std::int64_t find_changes(const call_info& call, region fresh, std::byte* base,
                                    std::byte* changes) = 0;
  virtual void apply_changes(const call_info& call, region bucket, const std::byte* changes,
                             std::int64_t count) = 0;

  /// The same on a stream of their own, for another thread or for work that may hang.
  virtual std::shared_ptr<update_kernels> beside(const call_info& call) = 0;
};

inline namespace LOCKSTEP_BUILD {

template <class Exec>
class update_kernels_of final : public update_kernels {
  using engine_type = std::remove_reference_t<decltype(engine_of(std::declval<Exec&>()))>;

 public:
  explicit update_kernels_of(Exec& exec, std::shared_ptr<Exec> owned = {}) noexcept
      : owned_(std::move(owned)), engine_(engine_of(exec)) {}

  [[nodiscard]] device_context context() const noexcept override {
    return device_context_of(engine_);
  }
  [[nodiscard]] memory_probe probe() const noexcept override { return engine_.probe(); }

  std::shared_ptr<std::byte> allocate(const call_info& call, std::int64_t bytes) override {
    return allocate_result(call, engine_, bytes);
  }

  void copy_and_wait(const call_info& call, region to, const std::byte* from) override {
    if (to.bytes > 0) copy_bytes(call, engine_, to, from);
    wait(call);
  }

  void wait(const call_info& call) override {
    static_cast<void>(read_back(call, engine_, engine_.template spare<char>()));
  }

  std::vector<std::uint64_t> copy(const call_info& call, std::span<const piece_copy> pieces,
                                  direction way, bool digests) override {
    const auto copy_one = [&](std::size_t at, std::uint64_t* total) {
      copy_piece_of_update(call, engine_, pieces[at], way, total);
    };
    if (digests) return digest_sums(call, engine_, pieces.size(), copy_one);
    for (std::size_t at = 0; at < pieces.size(); ++at) copy_one(at, nullptr);
    return {};
  }

  std::int64_t find_changes(const call_info& call, region fresh, std::byte* base,
                            std::byte* changes) override {
    const auto most = static_cast<std::uint32_t>((fresh.bytes - 1) / change_bytes);
    auto* const count = engine_.template spare<std::uint32_t>();
    if constexpr (!on_cpu<engine_type>) engine_.stream.zero(call, count, sizeof *count);
    for_each_index(call, engine_, fresh.bytes / 8,
                   find_changes_body{reinterpret_cast<const bucket_quad*>(fresh.data),
                                     reinterpret_cast<bucket_quad*>(base),
                                     reinterpret_cast<bucket_word*>(changes), count, most});
    const std::uint32_t found = read_back(call, engine_, count);
    return found > most ? -1 : std::int64_t{found};
  }

  void apply_changes(const call_info& call, region bucket, const std::byte* changes,
                     std::int64_t count) override {
    for_each_index(
        call, engine_, count,
        apply_changes_body{reinterpret_cast<const bucket_word*>(changes),
                           reinterpret_cast<bucket_word*>(bucket.data), bucket.bytes / 2});
  }

  std::shared_ptr<update_kernels> beside(const call_info& call) override {
    const std::shared_ptr<Exec> other = executor_beside(call, engine_);
    return std::make_shared<update_kernels_of>(*other, other);
  }

 private:
  std::shared_ptr<Exec> owned_;
  engine_type& engine_;
};

}  // namespace LOCKSTEP_BUILD

inline namespace LOCKSTEP_ABI {

template <class Exec>
std::shared_ptr<update_kernels> kernels_for(Exec& exec) {
  return std::make_shared<update_kernels_of<Exec>>(exec);
}

}  // namespace LOCKSTEP_ABI
}  // namespace lockstep::detail
