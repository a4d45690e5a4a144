// The collectives on device bytes, as NCCL calls. Each rank decides alone whether to stage a
// region: the counts that NCCL sees depend only on what all ranks agree on.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "lockstep/comm/detail/transport/nccl/comm.cuh"
#include "lockstep/comm/detail/transport/nccl/reduction.cuh"

namespace lockstep::detail {

/// A template, so that its kernel is compiled only where NCCL is used.
template <on_cuda Engine = cuda_engine>
class basic_nccl_plane final : public device_plane {
 public:
  basic_nccl_plane(std::shared_ptr<nccl_watchdog> watchdog, int size, bool widens)
      : comm_(std::move(watchdog)),
        widens_(widens),
        sources_(to_size(size)),
        targets_(to_size(size)) {}

  [[nodiscard]] nccl_comm& comm() noexcept { return comm_; }

  [[nodiscard]] scaled_reduction steps_of(const reduction& how, int ranks) const noexcept override {
    return nccl_reduction(how, ranks, widens_).steps();
  }

  void all_reduce(const collective_call& coll, device_context device, region values,
                  const reduction& how) override {
    if (values.bytes == 0) return;
    Engine& engine = engine_for(coll, device, {&values, 1});
    const nccl_reduction mapped(how, coll.size(), widens_);
    workspace_scope scope(coll.call(), engine.workspace);
    std::byte* const encoded = mapped.keeps_size() && is_nccl_aligned(values)
                                   ? values.data
                                   : scope.take(mapped.encoded_bytes(values.bytes));
    mapped.encode(coll.call(), engine, encoded, values);
    comm_.enqueue(coll, engine.stream, [&](ncclComm_t handle, nccl_group_status& check) {
      check(ncclAllReduce(encoded, encoded, mapped.encoded_count(values.bytes), mapped.nccl_type(),
                          mapped.nccl_op(), handle, engine.stream.handle()));
    });
    mapped.decode(coll.call(), engine, values, encoded);
  }

  void reduce_scatter(const collective_call& coll, device_context device, regions parts,
                      std::byte* out, const reduction& how) override {
    if (is_empty(parts)) return;
    const std::size_t me = to_size(coll.rank());
    const region result{out, parts[me].bytes};
    Engine& engine = engine_for(coll, device, parts, {&result, 1});
    const nccl_reduction mapped(how, coll.size(), widens_);
    const bool is_even = are_equal(parts);
    const bool is_direct = mapped.is_plain() && is_nccl_aligned(result) &&
                           nccl_staging::bytes_for(parts) == 0 && (!is_even || are_adjacent(parts));
    std::int64_t bytes = 0;
    for (const region& part : parts) bytes += is_direct ? 0 : mapped.encoded_bytes(part.bytes);
    nccl_staging staging(coll.call(), engine, bytes);
    for (std::size_t rank = 0; rank < parts.size(); ++rank) {
      sources_[rank] =
          is_direct ? parts[rank].data : staging.take(mapped.encoded_bytes(parts[rank].bytes));
      mapped.encode(coll.call(), engine, sources_[rank], parts[rank]);
    }
    std::byte* const target = is_direct ? out : sources_[me];
    comm_.enqueue(coll, engine.stream, [&](ncclComm_t handle, nccl_group_status& check) {
      if (is_even) {
        return check(ncclReduceScatter(sources_[0], target, mapped.encoded_count(result.bytes),
                                       mapped.nccl_type(), mapped.nccl_op(), handle,
                                       engine.stream.handle()));
      }
      for_each_filled(parts, [&](std::size_t root, std::size_t) {
        check(ncclReduce(sources_[root], root == me ? target : nullptr,
                         mapped.encoded_count(parts[root].bytes), mapped.nccl_type(),
                         mapped.nccl_op(), static_cast<int>(root), handle, engine.stream.handle()));
      });
    });
    mapped.decode(coll.call(), engine, result, target);
  }

  void all_gather(const collective_call& coll, device_context device, const std::byte* mine,
                  regions places) override {
    if (is_empty(places)) return;
    const std::size_t me = to_size(coll.rank());
    const region own{const_cast<std::byte*>(mine), places[me].bytes};
    Engine& engine = engine_for(coll, device, places, {&own, 1});
    const bool is_even = are_equal(places);
    const bool stages_all =
        is_even && (nccl_staging::bytes_for(places) > 0 || !are_adjacent(places));
    nccl_staging staging(
        coll.call(), engine,
        stages_all ? coll.size() * padded_bytes(own.bytes) : nccl_staging::bytes_for(places));
    for (std::size_t rank = 0; rank < places.size(); ++rank) {
      targets_[rank] = stages_all ? staging.take(own.bytes) : staging.receive_buffer(places[rank]);
    }
    staging.copy_in(targets_[me], mine, own.bytes);
    comm_.enqueue(coll, engine.stream, [&](ncclComm_t handle, nccl_group_status& check) {
      if (is_even) {
        return check(ncclAllGather(targets_[me], targets_[0], to_size(padded_bytes(own.bytes)),
                                   ncclUint8, handle, engine.stream.handle()));
      }
      for_each_filled(places, [&](std::size_t root, std::size_t bytes) {
        check(ncclBroadcast(targets_[root], targets_[root], bytes, ncclUint8,
                            static_cast<int>(root), handle, engine.stream.handle()));
      });
    });
    for (std::size_t rank = 0; rank < places.size(); ++rank) {
      // A broadcast's root has its bytes already, and may not be able to write them.
      if (rank != me || places[me].data != mine) staging.copy_out(places[rank], targets_[rank]);
    }
  }

  void all_to_all(const collective_call& coll, device_context device, regions sent,
                  regions received, std::int64_t /*longest*/) override {
    send_and_receive(coll, device, sent, received, 0);
  }

  void send(const collective_call& coll, device_context device, region values, int to) override {
    send_and_receive(coll, device, {&values, 1}, {}, to);
  }

  void receive(const collective_call& coll, device_context device, region values,
               int from) override {
    send_and_receive(coll, device, {}, {&values, 1}, from);
  }

 private:
  static const region* first_filled(regions parts) noexcept {
    for (const region& part : parts) {
      if (part.bytes > 0) return &part;
    }
    return nullptr;
  }

  static bool is_empty(regions parts) noexcept { return first_filled(parts) == nullptr; }

  static bool are_equal(regions parts) noexcept {
    return std::all_of(parts.begin(), parts.end(),
                       [&](region part) { return part.bytes == parts[0].bytes; });
  }

  static bool are_adjacent(regions parts) noexcept {
    const auto is_gap = [](region part, region next) {
      return part.data + part.bytes != next.data;
    };
    return std::adjacent_find(parts.begin(), parts.end(), is_gap) == parts.end();
  }

  /// NCCL drops an empty collective but queues an empty message, so both are left out alike.
  template <class Visit>
  static void for_each_filled(regions parts, const Visit& visit) {
    for (std::size_t at = 0; at < parts.size(); ++at) {
      if (parts[at].bytes > 0) visit(at, to_size(padded_bytes(parts[at].bytes)));
    }
  }

  /// Checks the executor and the operands' memory. NCCL checks no pointer, and would fault.
  Engine& engine_for(const collective_call& coll, device_context device, regions some,
                     regions more = {}) const {
    Engine& engine = *device.engine;
    if (engine.stream.device() != comm_.device()) {
      coll.call().refuse("exec", text("on device ", engine.stream.device()),
                         text("this communicator is on device ", comm_.device()));
    }
    if (engine.stream.handle() == cudaStreamPerThread) {
      coll.call().refuse("exec", "on cudaStreamPerThread",
                         "NCCL launches from a thread of its own, so give a stream that you made");
    }
    for (const regions parts : {some, more}) {
      const region* const filled = first_filled(parts);
      if (filled == nullptr) continue;
      engine.probe()(
          coll.call(), "an operand",
          any_view({filled->data, dtype::u8, {&filled->bytes, 1}, {}, memory_space::device}));
    }
    return engine;
  }

  /// Sends and receives in one group. The lists are by rank, from rank `first` on.
  void send_and_receive(const collective_call& coll, device_context device, regions sent,
                        regions received, int first) {
    if (is_empty(sent) && is_empty(received)) return;
    Engine& engine = engine_for(coll, device, sent, received);
    nccl_staging staging(coll.call(), engine,
                         nccl_staging::bytes_for(sent) + nccl_staging::bytes_for(received));
    for (std::size_t at = 0; at < sent.size(); ++at) sources_[at] = staging.send_buffer(sent[at]);
    for (std::size_t at = 0; at < received.size(); ++at)
      targets_[at] = staging.receive_buffer(received[at]);
    comm_.enqueue(coll, engine.stream, [&](ncclComm_t handle, nccl_group_status& check) {
      for_each_filled(sent, [&](std::size_t at, std::size_t bytes) {
        check(ncclSend(sources_[at], bytes, ncclUint8, first + static_cast<int>(at), handle,
                       engine.stream.handle()));
      });
      for_each_filled(received, [&](std::size_t at, std::size_t bytes) {
        check(ncclRecv(targets_[at], bytes, ncclUint8, first + static_cast<int>(at), handle,
                       engine.stream.handle()));
      });
    });
    for (std::size_t at = 0; at < received.size(); ++at)
      staging.copy_out(received[at], targets_[at]);
  }

  nccl_comm comm_;
  bool widens_;
  std::vector<std::byte*> sources_;  // By rank, for one call.
  std::vector<std::byte*> targets_;
};
using nccl_plane = basic_nccl_plane<>;

}  // namespace lockstep::detail
