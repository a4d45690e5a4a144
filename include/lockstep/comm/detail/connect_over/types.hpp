// A `Transport` of comm/connect_over.hpp behind an interface, so that the rest is compiled once.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <utility>

#include "lockstep/comm/communicator.hpp"

namespace lockstep::detail {

using byte_span = std::span<const std::byte>;

/// `Transport` documents the calls.
class external_group {
 public:
  virtual ~external_group() = default;
  virtual int rank() = 0;
  virtual int size() = 0;
  virtual void start_all_gather(byte_span mine) = 0;
  virtual std::optional<byte_span> wait(double seconds) = 0;
};

template <class Group>
class external_group_of final : public external_group {
 public:
  explicit external_group_of(Group&& owned) : group_(std::move(owned)) {}
  int rank() override { return static_cast<int>(group_.rank()); }
  int size() override { return static_cast<int>(group_.size()); }
  void start_all_gather(byte_span mine) override { group_.start_all_gather(mine); }
  std::optional<byte_span> wait(double seconds) override { return group_.wait(seconds); }

 private:
  Group group_;
};

/// Takes ownership of `owned`, even if it throws. transport/external/transport.hpp defines it.
LOCKSTEP_LAZY
communicator connect_external(const call_info& call, external_group* owned,
                              const communicator_options& options);

}  // namespace lockstep::detail
