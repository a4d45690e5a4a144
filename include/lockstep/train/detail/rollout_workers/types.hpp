// What a `worker_pool` and a `rollout_worker` hold. The interfaces name no executor, so that the
// protocol is compiled once.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/train/named_tensor.hpp"
#include "lockstep/train/rollout_event.hpp"

namespace lockstep {
class communicator;
struct publish_args;
struct publish_result;
struct rollout_worker_options;
struct send_rollout_args;
struct worker_pool_options;
struct worker_status;
}  // namespace lockstep

namespace lockstep::detail {

class update_kernels;

/// What `nccl::attach` gives either side.
struct nccl_support {
  std::string gpu;  ///< Its UUID.
  void (*attach)(const call_info& call, communicator& pair, int device) = nullptr;
};

/// The calls that both sides have.
class rollout_side {
 public:
  rollout_side() = default;
  rollout_side(const rollout_side&) = delete;
  rollout_side& operator=(const rollout_side&) = delete;
  virtual ~rollout_side() = default;

  virtual std::optional<rollout_event> receive(const call_info& call,
                                               const receive_event_args& args) = 0;
  [[nodiscard]] virtual const update_kernels& kernels() const noexcept = 0;
  /// Gives the reason that the other side gets when this one is destroyed.
  virtual void fail(std::string_view reason) = 0;
  virtual void use_nccl(const nccl_support& nccl) = 0;
};

class pool_interface : public rollout_side {
 public:
  virtual publish_result publish(const call_info& call, const publish_args& args) = 0;
  virtual bool send(const call_info& call, std::int64_t worker,
                    std::span<const std::byte> message) = 0;
  virtual std::vector<worker_status> workers(const call_info& call) = 0;
  virtual bool drop(const call_info& call, std::int64_t worker, std::string_view reason) = 0;
};

class worker_interface : public rollout_side {
 public:
  virtual bool send(const call_info& call, std::span<const std::byte> message,
                    const send_rollout_args& args) = 0;
  [[nodiscard]] virtual std::optional<std::int64_t> version() const noexcept = 0;
  virtual bool verify(const call_info& call) = 0;
};

inline namespace LOCKSTEP_ABI {

template <class Exec>
std::shared_ptr<update_kernels> kernels_for(Exec& exec);

}  // namespace LOCKSTEP_ABI

LOCKSTEP_LAZY
std::unique_ptr<pool_interface> make_worker_pool(const call_info& call,
                                                 const std::shared_ptr<update_kernels>& kernels,
                                                 communicator& comm, const named_tensors& weights,
                                                 const worker_pool_options& options);

LOCKSTEP_LAZY
std::unique_ptr<worker_interface> make_rollout_worker(
    const call_info& call, const std::shared_ptr<update_kernels>& kernels,
    const named_tensors& weights, const rollout_worker_options& options);

}  // namespace lockstep::detail
