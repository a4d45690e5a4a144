// An accumulator in host or device memory, whichever its executor's kernels add to.
#pragma once

#include <cstdint>
#include <memory>
#include <string_view>
#include <utility>

#include "lockstep/core/detail/accumulator.hpp"
#include "lockstep/core/error.hpp"

namespace lockstep::detail {

/// An accumulator in device memory, changed in its stream's order. The interface needs no CUDA, so
/// that the types which hold one are the same in every file of a program.
class device_accumulator {
 public:
  device_accumulator(const void* owner, accumulator_target target) noexcept
      : owner_(owner), target_(target) {}
  device_accumulator(const device_accumulator&) = delete;
  device_accumulator& operator=(const device_accumulator&) = delete;
  virtual ~device_accumulator() = default;

  /// The executor's identity.
  [[nodiscard]] const void* owner() const noexcept { return owner_; }
  [[nodiscard]] accumulator_target target() const noexcept { return target_; }

  [[nodiscard]] virtual std::shared_ptr<device_accumulator> clone(const call_info& call) const = 0;
  virtual void clear(const call_info& call) = 0;
  /// `other` has the same owner and layout, and may be this.
  virtual void merge(const call_info& call, const device_accumulator& other,
                     std::int64_t earlier_calls) = 0;
  /// These two wait for the stream.
  virtual void download(const call_info& call, void* to) const = 0;
  virtual void upload(const call_info& call, const void* from) = 0;

 private:
  const void* owner_;
  accumulator_target target_;
};

/// Refuses an accumulator that another executor made.
inline void require_owner(const call_info& call, std::string_view name, const void* made_by,
                          const void* used_by) {
  if (made_by == used_by) return;
  call.refuse(name, made_by == nullptr ? "from a cpu_executor" : "from another cuda_executor",
              "make it with the executor that this call runs on");
}

/// An `Accumulator` on the host or on a device, which copies like a value. On a device, assignment
/// keeps the address, for graphs that captured it.
template <class Accumulator>
class stored_accumulator {
 public:
  /// An empty one, in the memory of `engine`.
  template <class Engine>
  stored_accumulator(const call_info& call, Engine& engine)
      : device_(engine.new_accumulator(call, layout_of_accumulator<Accumulator>())) {}

  stored_accumulator(const stored_accumulator& other)
      : host_(other.host_),
        device_(other.device_ ? other.device_->clone(copying) : nullptr),
        calls_(other.calls_) {}
  stored_accumulator(stored_accumulator&&) noexcept = default;
  ~stored_accumulator() = default;

  stored_accumulator& operator=(stored_accumulator other) {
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
  [[nodiscard]] const std::shared_ptr<device_accumulator>& on_device() const noexcept {
    return device_;
  }
  [[nodiscard]] const void* owner() const noexcept { return device_ ? device_->owner() : nullptr; }

  [[nodiscard]] const void* words() const noexcept {
    return device_ ? device_->target().words : &host_;
  }
  [[nodiscard]] accumulator_target target() noexcept {
    return device_ ? device_->target()
                   : accumulator_target{&host_, layout_of_accumulator<Accumulator>()};
  }

  /// The calls that have added to it, for an accumulator whose first maximum is a `first_place`.
  [[nodiscard]] std::int64_t& calls() noexcept { return calls_; }

  [[nodiscard]] Accumulator read(const call_info& call) const {
    Accumulator copy = host_;
    if (device_) device_->download(call, &copy);
    return copy;
  }

  void write(const call_info& call, const Accumulator& value) {
    device_ ? device_->upload(call, &value) : void(host_ = value);
  }

  void clear(const call_info& call) {
    device_ ? device_->clear(call) : void(host_ = {});
    calls_ = 0;
  }

  void merge(const call_info& call, const stored_accumulator& other) {
    require_owner(call, "other", other.owner(), owner());
    const std::int64_t earlier = std::exchange(calls_, calls_ + other.calls_);
    if (device_) return device_->merge(call, *other.device_, earlier);
    const Accumulator theirs = other.host_;
    merge_accumulator({&host_, layout_of_accumulator<Accumulator>(), earlier}, &theirs,
                      sizeof theirs.sums);
  }

 private:
  static constexpr call_info copying = {"copy", nowhere};

  Accumulator host_;
  std::shared_ptr<device_accumulator> device_;
  std::int64_t calls_ = 0;
};

}  // namespace lockstep::detail
