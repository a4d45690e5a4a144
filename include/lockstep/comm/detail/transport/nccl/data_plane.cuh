// The collectives on device bytes, as NCCL calls. Whether a region is staged is each rank's own
// affair: the counts that NCCL sees depend only on what all ranks agree on.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "lockstep/comm/detail/transport/nccl/group.cuh"
#include "lockstep/comm/detail/transport/nccl/wire.cuh"

namespace lockstep::detail {

/// A template, so that its kernel is compiled only where NCCL is used.
template <on_cuda Engine = cuda_engine>
class nccl_plane final : public data_plane {
 public:
  nccl_plane(std::shared_ptr<nccl_watchdog> watchdog, int device, int size, bool widens)
      : group_(std::move(watchdog), device),
        widens_(widens),
        sources_(to_size(size)),
        targets_(to_size(size)) {}

  [[nodiscard]] nccl_group& group() noexcept { return group_; }

  void all_reduce(const collective_call& coll, device_context device, region values,
                  const reduction& how) override {
    if (values.bytes == 0) return;
    Engine& engine = engine_for(coll, device, {&values, 1});
    const wire_reduction code(how, coll.size(), widens_);
    std::byte* const wire = code.keeps_size() && suits_nccl(values)
                                ? values.data
                                : engine.wire.reserve(coll.call(), code.wire_bytes(values.bytes));
    code.encode(coll.call(), engine, wire, values);
    group_.queue(coll, engine, [&](ncclComm_t comm, const auto& check) {
      check(ncclAllReduce(wire, wire, code.wire_count(values.bytes), code.nccl_type(),
                          code.nccl_op(), comm, engine.queue.stream()));
    });
    code.decode(coll.call(), engine, values, wire);
  }

  void reduce_scatter(const collective_call& coll, device_context device, regions parts,
                      std::byte* out, const reduction& how) override {
    if (is_empty(parts)) return;
    const std::size_t me = to_size(coll.rank());
    const region result{out, parts[me].bytes};
    Engine& engine = engine_for(coll, device, parts, {&result, 1});
    const wire_reduction code(how, coll.size(), widens_);
    const bool is_even = are_equal(parts);
    const bool is_direct = code.is_plain() && suits_nccl(result) &&
                           wire_room::needed_for(parts) == 0 && (!is_even || are_adjacent(parts));
    std::int64_t bytes = 0;
    for (const region& part : parts) bytes += is_direct ? 0 : code.wire_bytes(part.bytes);
    wire_room room(coll.call(), engine, bytes);
    for (std::size_t rank = 0; rank < parts.size(); ++rank) {
      sources_[rank] = is_direct ? parts[rank].data : room.take(code.wire_bytes(parts[rank].bytes));
      code.encode(coll.call(), engine, sources_[rank], parts[rank]);
    }
    std::byte* const target = is_direct ? out : sources_[me];
    group_.queue(coll, engine, [&](ncclComm_t comm, const auto& check) {
      if (is_even) {
        return check(ncclReduceScatter(sources_[0], target, code.wire_count(result.bytes),
                                       code.nccl_type(), code.nccl_op(), comm,
                                       engine.queue.stream()));
      }
      for_each_filled(parts, [&](std::size_t root, std::size_t) {
        check(ncclReduce(sources_[root], root == me ? target : nullptr,
                         code.wire_count(parts[root].bytes), code.nccl_type(), code.nccl_op(),
                         static_cast<int>(root), comm, engine.queue.stream()));
      });
    });
    code.decode(coll.call(), engine, result, target);
  }

  void all_gather(const collective_call& coll, device_context device, const std::byte* mine,
                  regions places) override {
    if (is_empty(places)) return;
    const std::size_t me = to_size(coll.rank());
    const region own{const_cast<std::byte*>(mine), places[me].bytes};
    Engine& engine = engine_for(coll, device, places, {&own, 1});
    const bool is_even = are_equal(places);
    const bool stages_all = is_even && (wire_room::needed_for(places) > 0 || !are_adjacent(places));
    wire_room room(coll.call(), engine,
                   stages_all ? coll.size() * padded(own.bytes) : wire_room::needed_for(places));
    for (std::size_t rank = 0; rank < places.size(); ++rank) {
      targets_[rank] = stages_all ? room.take(own.bytes) : room.target_for(places[rank]);
    }
    room.put(targets_[me], mine, own.bytes);
    group_.queue(coll, engine, [&](ncclComm_t comm, const auto& check) {
      if (is_even) {
        return check(ncclAllGather(targets_[me], targets_[0], to_size(padded(own.bytes)), ncclUint8,
                                   comm, engine.queue.stream()));
      }
      for_each_filled(places, [&](std::size_t root, std::size_t bytes) {
        check(ncclBroadcast(targets_[root], targets_[root], bytes, ncclUint8,
                            static_cast<int>(root), comm, engine.queue.stream()));
      });
    });
    for (std::size_t rank = 0; rank < places.size(); ++rank) {
      // A broadcast's root has its bytes already, and may not be able to write them.
      if (rank != me || places[me].data != mine) room.fetch(places[rank], targets_[rank]);
    }
  }

  void all_to_all(const collective_call& coll, device_context device, regions sent,
                  regions received, std::int64_t /*longest*/) override {
    swap(coll, device, sent, received, 0);
  }

  void send(const collective_call& coll, device_context device, region values, int to) override {
    swap(coll, device, {&values, 1}, {}, to);
  }

  void receive(const collective_call& coll, device_context device, region values,
               int from) override {
    swap(coll, device, {}, {&values, 1}, from);
  }

 private:
  static bool is_empty(regions parts) noexcept {
    return std::ranges::all_of(parts, [](region part) { return part.bytes == 0; });
  }

  static bool are_equal(regions parts) noexcept {
    return std::ranges::all_of(parts, [&](region part) { return part.bytes == parts[0].bytes; });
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
      if (parts[at].bytes > 0) visit(at, to_size(padded(parts[at].bytes)));
    }
  }

  /// NCCL checks no pointer, and would fault on the device.
  Engine& engine_for(const collective_call& coll, device_context device, regions some,
                     regions more = {}) const {
    Engine& engine = *device.engine;
    if (engine.queue.device() != group_.device()) {
      coll.call().refuse("exec", text("on device ", engine.queue.device()),
                         text("this communicator is on device ", group_.device()));
    }
    if (engine.queue.stream() == cudaStreamPerThread) {
      coll.call().refuse("exec", "on cudaStreamPerThread",
                         "NCCL launches from a thread of its own, so give a stream that you made");
    }
    for (const regions parts : {some, more}) {
      const auto filled = std::ranges::find_if(parts, [](region part) { return part.bytes > 0; });
      if (filled == parts.end()) continue;
      const std::int64_t extents[] = {filled->bytes};
      engine.probe()(coll.call(), "an operand",
                     any_view({filled->data, dtype::u8, extents, {}, memory_space::device}));
    }
    return engine;
  }

  /// The lists are by rank, from `first` on.
  void swap(const collective_call& coll, device_context device, regions sent, regions received,
            int first) {
    if (is_empty(sent) && is_empty(received)) return;
    Engine& engine = engine_for(coll, device, sent, received);
    wire_room room(coll.call(), engine,
                   wire_room::needed_for(sent) + wire_room::needed_for(received));
    for (std::size_t at = 0; at < sent.size(); ++at) sources_[at] = room.source_for(sent[at]);
    for (std::size_t at = 0; at < received.size(); ++at)
      targets_[at] = room.target_for(received[at]);
    group_.queue(coll, engine, [&](ncclComm_t comm, const auto& check) {
      for_each_filled(sent, [&](std::size_t at, std::size_t bytes) {
        check(ncclSend(sources_[at], bytes, ncclUint8, first + static_cast<int>(at), comm,
                       engine.queue.stream()));
      });
      for_each_filled(received, [&](std::size_t at, std::size_t bytes) {
        check(ncclRecv(targets_[at], bytes, ncclUint8, first + static_cast<int>(at), comm,
                       engine.queue.stream()));
      });
    });
    for (std::size_t at = 0; at < received.size(); ++at) room.fetch(received[at], targets_[at]);
  }

  nccl_group group_;
  bool widens_;
  std::vector<std::byte*> sources_;  // By rank, for one call.
  std::vector<std::byte*> targets_;
};

}  // namespace lockstep::detail
