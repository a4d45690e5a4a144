// The NCCL communicator of rank 0 and one worker. It is a job of its own, so its failure is nobody
// else's, and its rounds go by the worker's connection. Nothing here includes NCCL.
#pragma once

#include <atomic>
#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>

#include "lockstep/comm/detail/run_collective.hpp"
#include "lockstep/comm/detail/transport/external/transport.hpp"
#include "lockstep/train/detail/rollout_workers/kernels.hpp"
#include "lockstep/train/detail/rollout_workers/messages.hpp"

namespace lockstep::detail {

/// Ends an update whose connection has gone. The loss itself is an event.
struct connection_gone : std::runtime_error {
  connection_gone() : runtime_error("the connection has ended") {}
};

/// Both throw `connection_gone`. Any thread may call them.
struct pair_channel {
  std::function<void(std::string_view body)> send;
  /// The peer's next `exchange`, if it comes within so many seconds.
  std::function<std::optional<std::string>(double seconds)> receive;
};

LOCKSTEP_LAZY
class basic_nccl_pair {
 public:
  /// The trainer is rank 0. `waits.while_waiting` should throw once the connection has gone.
  basic_nccl_pair(int rank, const pair_channel& channel, update_kernels& kernels,
                  const nccl_support& nccl, const communicator_options& waits)
      : kernels_(kernels.beside(call)),
        comm_(connect_external(call, new rounds(rank, channel, is_ending_), waits)) {
    nccl.attach(call, comm_, kernels.probe().device);
  }
  basic_nccl_pair(const basic_nccl_pair&) = delete;
  basic_nccl_pair& operator=(const basic_nccl_pair&) = delete;

  /// An orderly end would wait for the peer, which learns of this one from the connection.
  ~basic_nccl_pair() {
    is_ending_.store(true);
    comm_.abort("it has left");
  }

  /// Moves device bytes from the trainer to the worker, and waits for them. The caller's own stream
  /// has finished with them.
  void transfer(region bytes) {
    run_collective(call, comm_, [&](const collective_call& coll) {
      coll.begin(call_terms{.settings = {setting{"bytes", bytes.bytes}}});
      data_plane& plane = *coll.plane_for(memory_space::device);
      coll.rank() == 0 ? plane.send(coll, kernels_->context(), bytes, 1)
                       : plane.receive(coll, kernels_->context(), bytes, 0);
      kernels_->wait(call);
    });
  }

 private:
  static constexpr call_info call{"weight_update", nowhere};

  class rounds final : public external_group {
   public:
    rounds(int rank, pair_channel channel, const std::atomic<bool>& is_ending)
        : rank_(rank), channel_(std::move(channel)), is_ending_(is_ending) {}

    int rank() override { return rank_; }
    int size() override { return 2; }

    void start_all_gather(byte_span mine) override {
      if (is_ending_.load()) throw connection_gone();
      all_ = as_characters(mine);
      channel_.send(tagged(rollout_tag::exchange).add(all_));
    }

    std::optional<byte_span> wait(double seconds) override {
      if (is_ending_.load()) throw connection_gone();
      const std::optional<std::string> theirs = channel_.receive(seconds);
      if (!theirs) return std::nullopt;
      all_.insert(rank_ == 0 ? all_.size() : 0, *theirs);
      return std::as_bytes(std::span(all_));
    }

   private:
    int rank_;
    pair_channel channel_;
    const std::atomic<bool>& is_ending_;
    std::string all_;
  };

  std::shared_ptr<update_kernels> kernels_;
  std::atomic<bool> is_ending_ = false;
  communicator comm_;
};
using nccl_pair = basic_nccl_pair<>;

}  // namespace lockstep::detail
