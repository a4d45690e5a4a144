// A tally that lies where its executor's kernels can add to it.
#pragma once

#include <cstdint>
#include <memory>
#include <string_view>
#include <utility>

#include "lockstep/core/error.hpp"
#include "lockstep/core/tally.hpp"

namespace lockstep::detail {

/// A tally in device memory, changed in its stream's order. The interface needs no CUDA, so that
/// the types which hold one are the same in every file of a program.
class device_tally {
 public:
  device_tally(const void* owner, tally_target target) noexcept : owner_(owner), target_(target) {}
  device_tally(const device_tally&) = delete;
  device_tally& operator=(const device_tally&) = delete;
  virtual ~device_tally() = default;

  /// The executor's identity.
  [[nodiscard]] const void* owner() const noexcept { return owner_; }
  [[nodiscard]] tally_target target() const noexcept { return target_; }

  [[nodiscard]] virtual std::shared_ptr<device_tally> clone(const context& call) const = 0;
  virtual void clear(const context& call) = 0;
  /// `other` has the same owner and layout, and may be this.
  virtual void merge(const context& call, const device_tally& other,
                     std::int64_t earlier_calls) = 0;
  /// These two wait for the stream.
  virtual void download(const context& call, void* to) const = 0;
  virtual void upload(const context& call, const void* from) = 0;

 private:
  const void* owner_;
  tally_target target_;
};

inline void require_owner(const context& call, std::string_view name, const void* made_by,
                          const void* used_by) {
  if (made_by == used_by) return;
  call.refuse(name, made_by == nullptr ? "from a cpu_executor" : "from another cuda_executor",
              "make it with the executor that this call runs on");
}

/// It behaves as a value. On a device, assignment keeps the address, for graphs that captured it.
template <class Tally>
class kept_tally {
 public:
  /// Empty.
  template <class Engine>
  kept_tally(const context& call, Engine& engine)
      : device_(engine.new_tally(call, layout_of_tally<Tally>())) {}

  kept_tally(const kept_tally& other)
      : host_(other.host_),
        device_(other.device_ ? other.device_->clone(copying) : nullptr),
        calls_(other.calls_) {}
  kept_tally(kept_tally&&) noexcept = default;
  ~kept_tally() = default;

  kept_tally& operator=(kept_tally other) {
    if (device_ && owner() == other.owner()) {
      clear(copying);
      merge(copying, other);
    } else {
      host_ = other.host_;
      device_ = std::move(other.device_);
      calls_ = other.calls_;
    }
    return *this;
  }

  /// Null on the host.
  [[nodiscard]] const std::shared_ptr<device_tally>& on_device() const noexcept { return device_; }
  [[nodiscard]] const void* owner() const noexcept { return device_ ? device_->owner() : nullptr; }

  [[nodiscard]] const void* words() const noexcept {
    return device_ ? device_->target().words : &host_;
  }
  [[nodiscard]] tally_target target() noexcept {
    return device_ ? device_->target() : tally_target{&host_, layout_of_tally<Tally>()};
  }

  /// The calls that have added to it, for a tally whose first peak is a `first_place`.
  [[nodiscard]] std::int64_t& calls() noexcept { return calls_; }

  [[nodiscard]] Tally read(const context& call) const {
    Tally copy = host_;
    if (device_) device_->download(call, &copy);
    return copy;
  }

  void write(const context& call, const Tally& value) {
    device_ ? device_->upload(call, &value) : void(host_ = value);
  }

  void clear(const context& call) {
    device_ ? device_->clear(call) : void(host_ = {});
    calls_ = 0;
  }

  void merge(const context& call, const kept_tally& other) {
    require_owner(call, "other", other.owner(), owner());
    const std::int64_t earlier = std::exchange(calls_, calls_ + other.calls_);
    if (device_) return device_->merge(call, *other.device_, earlier);
    const Tally theirs = other.host_;
    merge_tally({&host_, layout_of_tally<Tally>(), earlier}, &theirs, sizeof theirs.sums);
  }

 private:
  static constexpr context copying = {"copy", nowhere};

  Tally host_;
  std::shared_ptr<device_tally> device_;
  std::int64_t calls_ = 0;
};

}  // namespace lockstep::detail
