// What the trainers' rank 0 and a worker say to each other, once the bootstrap's handshake is over.
// Each message is a `p2p_message` frame whose body starts with a `rollout_tag`.
#pragma once

#include <cstddef>
#include <cstdint>
#include <iterator>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/comm/detail/bootstrap/frames.hpp"
#include "lockstep/pack/layout.hpp"
#include "lockstep/train/detail/rollout_workers/ranges.hpp"
#include "lockstep/train/rollout_event.hpp"

namespace lockstep::detail {

/// Raise it whenever a message changes. A declaration and a refusal start alike in every version.
inline constexpr std::int64_t rollout_protocol_version = 1;

inline constexpr std::int64_t largest_update_bucket = std::int64_t{32} << 20;
/// The buckets in the shared memory, and so the most by which a worker lags.
inline constexpr std::int64_t ring_buckets = 4;

/// "Up" is from a worker.
enum class rollout_tag : std::uint8_t {
  declaration,  ///< Up: the protocol's version, the id, `partial`, a socket's name and the tensors.
  refusal,      ///< Down: a `worker_refusal`.
  accepted,     ///< Down: the bytes of a bucket, whether memory is shared, and each part's number.
  begin,        ///< Down: the version of an update.
  ready,        ///< Up: the GPU, if the worker has NCCL.
  bucket,       ///< Down: a `bucket_header`, and the bytes if they come in the frame.
  taken,        ///< Up: the oldest bucket is no longer needed.
  commit,       ///< Down: the digest of each part.
  holds,        ///< Up: the version that was proved, and whether it is live.
  waiting,      ///< Both ways: this side is alive, and waits within an update.
  exchange,     ///< Both ways: a round of the pair's communicator.
  message,      ///< Both ways: a version, and the user's bytes.
  lost,         ///< Both ways: a worker's id, and the reason.
  ended,        ///< Down: why the trainers failed, or nothing.
};

LOCKSTEP_LAZY
body_writer tagged(rollout_tag tag) { return body_writer().add(static_cast<std::int64_t>(tag)); }

/// A place in a list of `size`.
LOCKSTEP_LAZY
std::size_t read_index(body_reader& body, std::size_t size) {
  return to_size(body.wide_between(0, static_cast<std::int64_t>(size) - 1));
}

inline std::string_view as_characters(std::span<const std::byte> bytes) noexcept {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

/// The body of a user's message. It is refused past the limit.
LOCKSTEP_LAZY
body_writer write_message(const call_info& call, std::int64_t version,
                          std::span<const std::byte> message) {
  if (std::ssize(message) > largest_rollout_message) {
    call.refuse("message", text(message.size(), " bytes"),
                text("the most is ", largest_rollout_message, ", so send it as several"));
  }
  body_writer body = tagged(rollout_tag::message);
  body.add(version).add(as_characters(message));
  return body;
}

LOCKSTEP_LAZY
rollout_event read_message(std::int64_t worker, body_reader& body) {
  const std::int64_t version = body.wide_between(0, INT64_MAX);
  const std::span<const std::byte> bytes = std::as_bytes(std::span(body.bytes()));
  return {rollout_event_kind::message, worker, version, {bytes.begin(), bytes.end()}};
}

/// A reason, at a length that any frame can hold.
LOCKSTEP_LAZY
body_writer write_loss(std::int64_t worker, std::string_view reason) {
  return tagged(rollout_tag::lost).add(worker).add(shortened(reason, 4000));
}

/// Why a worker cannot join. It holds the fields of the error that the worker throws.
struct worker_refusal {
  enum kind : int { for_now, protocol, tensors };

  kind cause = tensors;
  std::string reason = {};  ///< Empty if there is none.
  std::string argument = {};
  std::string actual = {};
  std::string expected = {};
};

/// All but the memory.
LOCKSTEP_LAZY
void write_tensors(body_writer& body, const std::vector<listed_tensor>& tensors) {
  body.add(std::ssize(tensors));
  for (const listed_tensor& each : tensors) {
    body.add(each.name).add(static_cast<std::int64_t>(each.type));
    body.add(static_cast<std::int64_t>(each.tied_to)).add(std::ssize(each.shape));
    for (const std::int64_t extent : each.shape) body.add(extent);
    body.add(std::ssize(each.parts));
    for (const auto& [values, place] : each.parts) {
      body.add(place.first).add(place.run_length).add(place.axes);
      for (int axis = 0; axis < place.axes; ++axis)
        body.add(place.strides[axis]).add(place.extents[axis]);
    }
  }
}

/// The place lies within `elements`, and its runs ascend.
LOCKSTEP_LAZY
part_place read_place(body_reader& body, std::int64_t elements) {
  part_place place{.first = body.wide_between(0, elements - 1), .runs = 1};
  const std::int64_t room = elements - place.first;
  std::int64_t reach = place.run_length = body.wide_between(1, room);
  place.axes = body.between(0, max_rank - 1);
  for (int axis = 0; axis < place.axes; ++axis) {
    const std::int64_t stride = place.strides[axis] = body.wide_between(reach, room);
    place.extents[axis] = body.wide_between(2, (room - reach) / stride + 1);
    reach += (place.extents[axis] - 1) * stride;
    place.runs *= place.extents[axis];
  }
  return place;
}

LOCKSTEP_LAZY
std::vector<listed_tensor> read_tensors(body_reader& body) {
  std::vector<listed_tensor> tensors;
  for (std::int64_t left = body.number(); left > 0; --left) {
    listed_tensor& each = tensors.emplace_back();
    each.name = body.bytes();
    each.type = static_cast<dtype>(read_index(body, std::size(dtype_names)));
    each.tied_to = read_index(body, tensors.size());
    each.elements = 1;
    for (int axes = body.between(0, max_rank); axes > 0; --axes) {
      each.shape.push_back(
          body.wide_between(0, INT64_MAX / greater<std::int64_t>(each.elements, 1)));
      each.elements *= each.shape.back();
    }
    for (std::int64_t parts = body.number(); parts > 0; --parts)
      each.parts.push_back({{}, read_place(body, each.elements)});
  }
  return tensors;
}

/// A range of one part's elements. A bucket's pieces lie end to end, each padded to 16 bytes.
struct bucket_piece {
  std::size_t part;
  std::int64_t begin;
  std::int64_t count;
};

struct bucket_header {
  /// Any other `carrier` is a place in the shared memory.
  static constexpr int in_frame = ring_buckets;
  static constexpr int by_nccl = ring_buckets + 1;

  int carrier = in_frame;
  std::int64_t changes = -1;  ///< How many are sent in place of the bucket, or -1.
  std::vector<bucket_piece> pieces = {};

  LOCKSTEP_LAZY
  void write(body_writer& body) const {
    body.add(carrier).add(changes + 1).add(std::ssize(pieces));
    for (const bucket_piece& each : pieces)
      body.add(static_cast<std::int64_t>(each.part)).add(each.begin).add(each.count);
  }

  /// `lengths` are those of the parts.
  LOCKSTEP_LAZY
  static bucket_header read(body_reader& body, std::span<const std::int64_t> lengths) {
    bucket_header header{body.between(0, by_nccl), body.between(0, largest_update_bucket) - 1};
    for (std::int64_t left = body.number(); left > 0; --left) {
      const std::size_t part = read_index(body, lengths.size());
      const std::int64_t begin = body.wide_between(0, lengths[part] - 1);
      header.pieces.push_back({part, begin, body.wide_between(1, lengths[part] - begin)});
    }
    return header;
  }
};

}  // namespace lockstep::detail
