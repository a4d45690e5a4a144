// The collectives on contiguous bytes in an engine's memory, on which the public ones are built.
// Each compares the ranks' signatures before it changes anything, even if there are no bytes.
#pragma once

#include <cstddef>
#include <cstdint>

#include "lockstep/comm/detail/run_collective.hpp"
#include "lockstep/core/detail/accumulator.hpp"
#include "lockstep/reduce/detail/local/cpu.hpp"
#include "lockstep/reduce/detail/reduced_type.hpp"

namespace lockstep::detail::inline LOCKSTEP_BUILD {

/// The local copy that a collective comes down to in a group of one.
template <class Engine>
void copy_locally(const collective_call& coll, Engine& engine, region to, const std::byte* from) {
  if (to.bytes > 0 && to.data != from) copy_bytes(coll.call(), engine, to, from);
}

template <class Engine>
void all_reduce_bytes(const collective_call& coll, Engine& engine, region values, dtype type,
                      op how) {
  type = reduced_type(coll.call(), "an operand", type, how);
  const device_context where = device_context_of(engine);
  if (data_plane* const plane = coll.plane_for(where.space)) {
    plane->all_reduce(coll, where, values, reduction_for(engine, type, how));
  } else if (is_logical(how)) {
    convert_to_zero_or_one(coll.call(), engine, values, type);
  }
}

// The next four are as `data_plane` describes them. In place of a list of regions, they take a
// function from a rank to its region.

template <class Engine, class Parts>
void reduce_scatter_bytes(const collective_call& coll, Engine& engine, const Parts& part_for,
                          std::byte* out, dtype type, op how) {
  type = reduced_type(coll.call(), "an operand", type, how);
  const device_context where = device_context_of(engine);
  if (data_plane* const plane = coll.plane_for(where.space)) {
    return plane->reduce_scatter(coll, where, coll.list_regions(0, part_for), out,
                                 reduction_for(engine, type, how));
  }
  const region own = part_for(0);
  copy_locally(coll, engine, {out, own.bytes}, own.data);
  if (is_logical(how)) convert_to_zero_or_one(coll.call(), engine, {out, own.bytes}, type);
}

template <class Engine, class Places>
void all_gather_bytes(const collective_call& coll, Engine& engine, const std::byte* mine,
                      const Places& place_of) {
  const device_context where = device_context_of(engine);
  data_plane* const plane = coll.plane_for(where.space);
  if (plane == nullptr) return copy_locally(coll, engine, place_of(0), mine);
  plane->all_gather(coll, where, mine, coll.list_regions(0, place_of));
}

template <class Engine>
void broadcast_bytes(const collective_call& coll, Engine& engine, region values, int root) {
  all_gather_bytes(coll, engine, values.data,
                   [&](int rank) { return rank == root ? values : region{}; });
}

template <class Engine, class Sent, class Received>
void all_to_all_bytes(const collective_call& coll, Engine& engine, const Sent& sent_to,
                      const Received& received_from, std::int64_t longest) {
  const device_context where = device_context_of(engine);
  data_plane* const plane = coll.plane_for(where.space);
  if (plane == nullptr) return copy_locally(coll, engine, received_from(0), sent_to(0).data);
  plane->all_to_all(coll, where, coll.list_regions(0, sent_to), coll.list_regions(1, received_from),
                    longest);
}

/// Reduces int64 words in host memory, whatever the executor.
LOCKSTEP_LAZY
void all_reduce_words(const collective_call& coll, void* words, std::size_t bytes, op how) {
  if (data_plane* const plane = coll.plane_for(memory_space::host)) {
    plane->all_reduce(coll, {}, {static_cast<std::byte*>(words), static_cast<std::int64_t>(bytes)},
                      {dtype::i64, how, combine_scalars<std::uint64_t>});
  }
}

/// Replaces `accumulator`, which is in host memory, by the merge of all ranks' accumulators.
template <class Accumulator>
void all_reduce_accumulator(const collective_call& coll, Accumulator& accumulator) {
  constexpr accumulator_layout layout = layout_of_accumulator<Accumulator>();
  auto* const words = reinterpret_cast<std::byte*>(&accumulator);
  all_reduce_words(coll, words, layout.sum_bytes, op::sum);
  if (layout.bytes == layout.sum_bytes) return;
  all_reduce_words(coll, words + layout.sum_bytes, layout.bytes - layout.sum_bytes, op::max);
}

/// A view as contiguous bytes: its own memory if it is contiguous, else a copy in the workspace,
/// which `read` fills and `write_back` returns to the view.
template <class Engine>
class contiguous_operand {
 public:
  contiguous_operand(const call_info& call, Engine& engine, const any_view& values)
      : call_(call),
        engine_(engine),
        values_(values),
        scope_(call, engine.workspace),
        data_(values.is_contiguous() ? bytes_of(values) : scope_.take(values.size_bytes())) {
    engine.probe()(call, "an operand", values);
  }

  [[nodiscard]] std::byte* data() const noexcept { return data_; }
  [[nodiscard]] region bytes() const noexcept { return {data_, values_.size_bytes()}; }
  void read() const { copy(direction::to_flat); }
  void write_back() const { copy(direction::from_flat); }

 private:
  void copy(direction way) const {
    if (!values_.is_contiguous()) move_flat(call_, engine_, values_, way, data_);
  }

  const call_info& call_;
  Engine& engine_;
  const any_view& values_;
  workspace_scope scope_;
  std::byte* data_;
};

}  // namespace lockstep::detail::inline LOCKSTEP_BUILD
