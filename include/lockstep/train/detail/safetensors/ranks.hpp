// How bytes and errors pass between rank 0, which has the disk, and the other ranks.
#pragma once

#include <cstddef>
#include <cstdint>
#include <exception>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/train/detail/safetensors/mover.hpp"
#include "lockstep/train/file_error.hpp"

namespace lockstep::detail::inline LOCKSTEP_BUILD {

/// Gives every rank the root's `bytes`.
LOCKSTEP_LAZY
LOCKSTEP_COLD void broadcast_text(const collective_call& coll, std::string& bytes, int root = 0) {
  std::vector<std::int64_t> lengths(to_size(coll.size()));
  std::int64_t& length = lengths[to_size(root)] = coll.rank() == root ? std::ssize(bytes) : 0;
  all_reduce_words(coll, &length, sizeof length, op::max);
  const std::vector<char> copy = coll.share(bytes.data(), lengths);
  bytes.assign(copy.begin(), copy.end());
}

/// Runs `step`, which does not communicate. If it throws `file_error` on any rank, all throw the
/// lowest such rank's.
LOCKSTEP_LAZY
void together(const collective_call& coll, function_ref<void()> step) {
  if (coll.is_alone()) return step();
  std::string saved;
  try {
    step();
  } catch (const file_error&) {
    saved.resize(error_archive::capacity);
    save_error<file_error>(std::current_exception(), {saved.data(), true});
  }
  std::int64_t first = saved.empty() ? coll.size() : coll.rank();
  all_reduce_words(coll, &first, sizeof first, op::min);
  if (first == coll.size()) return;
  broadcast_text(coll, saved, static_cast<int>(first));
  std::rethrow_exception(load_error<file_error>({saved.data(), false}));
}

/// The same for a step of rank 0 alone.
LOCKSTEP_LAZY
void on_first_rank(const collective_call& coll, function_ref<void()> step) {
  together(coll, [&] {
    if (coll.rank() == 0) step();
  });
}

/// `run_collective` for a body whose `file_error` all ranks throw, so it does not fail the job.
LOCKSTEP_LAZY
void run_on_files(const call_info& call, communicator& comm,
                  function_ref<void(const collective_call&)> body) {
  std::exception_ptr thrown;
  run_collective(call, comm, [&](const collective_call& coll) {
    try {
      body(coll);
    } catch (const file_error&) {
      thrown = std::current_exception();
    }
  });
  if (thrown) std::rethrow_exception(thrown);
}

/// Each rank has its own bytes at `data`, and rank 0 gets the others' after its own. Rank 0 knows
/// all `counts`, and any other its own. None exceeds `longest`, which is the same on all ranks.
LOCKSTEP_LAZY
void gather_bytes(const collective_call& coll, tensor_mover& mover, std::byte* data,
                  const std::vector<std::int64_t>& counts, std::int64_t longest) {
  if (coll.is_alone()) return;
  const bool is_root = coll.rank() == 0;
  const std::int64_t own = counts[to_size(coll.rank())];
  const std::int64_t all = is_root ? std::reduce(counts.begin(), counts.end()) : 0;
  mover.exchange(coll, data, own, all, [&](data_plane& plane, device_context where, std::byte* at) {
    const regions sent = coll.list_regions(
        0, [&](int to) { return to == 0 && !is_root ? region{at, own} : region{}; });
    const regions received = coll.list_regions(1, [&](int from) {
      if (!is_root) return region{};
      const std::int64_t count = counts[to_size(from)];
      return region{std::exchange(at, at + count), from == 0 ? 0 : count};
    });
    plane.all_to_all(coll, where, sent, received, longest);
  });
}

/// Gives every rank rank 0's `bytes`.
LOCKSTEP_LAZY
void broadcast_window(const collective_call& coll, tensor_mover& mover, region bytes) {
  if (coll.is_alone()) return;
  const std::int64_t sent = coll.rank() == 0 ? bytes.bytes : 0;
  mover.exchange(coll, bytes.data, sent, bytes.bytes - sent,
                 [&](data_plane& plane, device_context where, std::byte* at) {
                   plane.all_gather(coll, where, at, coll.list_regions(0, [&](int from) {
                     return from == 0 ? region{at, bytes.bytes} : region{};
                   }));
                 });
}

}  // namespace lockstep::detail::inline LOCKSTEP_BUILD
