// The frame format of the Unix rendezvous and of the TCP control link. Nothing here uses a socket.
//
// A frame is "lockstep", a version (2 bytes), a kind (2), the body's length (4), the job's identity
// (8) and the body, all little-endian. The header and the refusal stay the same in every version.
#pragma once

#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/core/detail/text.hpp"

namespace lockstep::detail {

inline constexpr std::string_view frame_magic = "lockstep";
/// Raise it whenever a frame changes, or the layout of the shared memory, a `signature` or a
/// `wait_record`.
inline constexpr std::uint64_t protocol_version = 3;
inline constexpr std::size_t frame_header_bytes = 24;
/// The longest body from a peer that has not yet proved the token, and from one that has.
inline constexpr std::size_t longest_handshake_frame = 1024;
inline constexpr std::size_t longest_frame = std::size_t{64} << 20;

/// "Up" is from a rank to its machine's relay and on to the master, and "down" is back.
enum class frame_kind : std::uint16_t {
  refusal,         ///< The variable at fault, and the reason. Up, it refuses the whole job.
  hello,           ///< Up: world size, host name, nonce.
  challenge,       ///< Down: nonce.
  proof,           ///< Up: the HMAC of both nonces.
  admitted,        ///< Down: the master's HMAC, and its host name.
  claims,          ///< Up: `rank_claim`s.
  withdrawn,       ///< Up: the client id of a rank that left before the job began.
  denied,          ///< Down: a client id and a refusal. An empty reason means "try again".
  welcome,         ///< Down: the number of machines, and the ranks on this one.
  status_request,  ///< Up: a client id, and that rank's timeout if it has run out.
  status,          ///< Down: a `join_status`.
  join_timeout,    ///< Down: the `join_status` with which the rendezvous has failed.
  heartbeat,
  post,         ///< Up: a `round_part`.
  result,       ///< Down: a whole round.
  partial,      ///< Down: who seems to be stopped, and the signatures so far of a slow round.
  p2p_message,  ///< From rank to rank: the receiver, the sender, a round and the contents.
  wait_record,  ///< From a rank to all: its number, and its `wait_record` or nothing.
  departure,    ///< Both ways: `departure`s.
  failure,      ///< Both ways: a `failure_record`.
  shm_request,  ///< To rank 0 on a Unix socket: rank, world size, seconds left, and timeout.
  shm_grant,    ///< From rank 0: no body, but the shared memory's descriptor.
};

/// A peer has broken the protocol. It ends that connection, and never reaches the user as it is.
/// `what()` continues a sentence whose subject is the peer.
struct bad_frame : std::runtime_error {
  enum class cause { not_lockstep, other_version, other_job, malformed };
  bad_frame(cause its_kind, const std::string& what) : runtime_error(what), kind(its_kind) {}
  cause kind;
};

LOCKSTEP_LAZY
[[noreturn]] LOCKSTEP_COLD void reject_frame(std::string_view what) {
  throw bad_frame(bad_frame::cause::malformed, text("sent ", what));
}

LOCKSTEP_LAZY
[[gnu::noinline]] void append_little_endian(std::string& out, std::uint64_t value, int bytes) {
  for (int i = 0; i < bytes; ++i) out += static_cast<char>(value >> (8 * i));
}

LOCKSTEP_LAZY
std::uint64_t little_endian(std::string_view bytes) noexcept {
  std::uint64_t value = 0;
  for (std::size_t i = bytes.size(); i-- > 0;) {
    value = value << 8 | static_cast<unsigned char>(bytes[i]);
  }
  return value;
}

LOCKSTEP_LAZY
void append_frame(std::string& out, std::int64_t job, frame_kind kind, std::string_view body) {
  out += frame_magic;
  append_little_endian(out, protocol_version, 2);
  append_little_endian(out, static_cast<std::uint64_t>(kind), 2);
  append_little_endian(out, body.size(), 4);
  append_little_endian(out, static_cast<std::uint64_t>(job), 8);
  out += body;
}

/// It converts to false if more bytes are needed.
struct frame {
  frame_kind kind = frame_kind::heartbeat;
  std::string_view body = {};
  std::uint64_t version = 0;  ///< Only a refusal can have another than ours.
  std::size_t bytes = 0;      ///< With the header.

  explicit operator bool() const noexcept { return bytes > 0; }
};

/// The frame with which `bytes` starts. Throws `bad_frame` as soon as they cannot begin a frame of
/// this job with a body of at most `longest` bytes.
LOCKSTEP_LAZY
[[gnu::noinline]] frame parse_frame(std::string_view bytes, std::int64_t job, std::size_t longest) {
  using cause = bad_frame::cause;
  if (!frame_magic.starts_with(bytes.substr(0, frame_magic.size()))) {
    throw bad_frame(cause::not_lockstep, text("sent ", quoted(bytes)));
  }
  if (bytes.size() < frame_header_bytes) return {};
  const std::uint64_t version = little_endian(bytes.substr(8, 2));
  const auto kind = static_cast<frame_kind>(little_endian(bytes.substr(10, 2)));
  const std::size_t length = little_endian(bytes.substr(12, 4));
  if (kind != frame_kind::refusal && version != protocol_version) {
    throw bad_frame(cause::other_version, text("speaks version ", version,
                                               " of lockstep's protocol, not ", protocol_version));
  }
  if (kind != frame_kind::refusal &&
      little_endian(bytes.substr(16, 8)) != static_cast<std::uint64_t>(job)) {
    throw bad_frame(cause::other_job, "belongs to another job");
  }
  if (length > longest) reject_frame(text("a length of ", length, ", above ", longest));
  if (bytes.size() < frame_header_bytes + length) return {};
  return {kind, bytes.substr(frame_header_bytes, length), version, frame_header_bytes + length};
}

/// Cuts a stream into frames. Its buffer grows with the bytes received, never with a length field.
LOCKSTEP_LAZY
class basic_frame_decoder {
 public:
  explicit basic_frame_decoder(std::int64_t job) noexcept : job_(job) {}

  void allow_long_frames() noexcept { longest_ = longest_frame; }

  /// Invalidates the frames that `next` has returned.
  void feed(std::string_view bytes) {
    buffer_.erase(0, used_).append(bytes);
    used_ = 0;
  }

  frame next() {
    const frame found =
        parse_frame({buffer_.data() + used_, buffer_.size() - used_}, job_, longest_);
    used_ += found.bytes;
    return found;
  }

 private:
  std::int64_t job_;
  std::size_t longest_ = longest_handshake_frame;
  std::string buffer_;
  std::size_t used_ = 0;
};
using frame_decoder = basic_frame_decoder<>;

/// Builds a body. Numbers take 7 bits a byte, and ascending ranks are written as runs.
LOCKSTEP_LAZY
class basic_body_writer {
 public:
  [[gnu::noinline]] basic_body_writer& add(std::int64_t number) {
    auto rest = static_cast<std::uint64_t>(number);
    for (; rest >= 0x80; rest >>= 7) bytes_ += static_cast<char>(rest | 0x80);
    bytes_ += static_cast<char>(rest);
    return *this;
  }

  basic_body_writer& add_seconds(double seconds) {
    return add(__builtin_bit_cast(std::int64_t, seconds));
  }

  [[gnu::noinline]] basic_body_writer& add(std::string_view bytes) {
    add(static_cast<std::int64_t>(bytes.size())).bytes_ += bytes;
    return *this;
  }

  [[gnu::noinline]] basic_body_writer& add(const std::vector<int>& ranks) {
    for (std::size_t first = 0, end = 0; first < ranks.size(); first = end) {
      for (++end; end < ranks.size() && ranks[end] == ranks[end - 1] + 1;) ++end;
      add(static_cast<std::int64_t>(end - first)).add(ranks[first]);
    }
    return add(0);
  }

  basic_body_writer& clear() noexcept {
    bytes_.clear();
    return *this;
  }

  /// Adds a record of messages.hpp.
  template <class Record>
  basic_body_writer& add_record(Record&& record) {
    record.write(*this);
    return *this;
  }

  operator std::string_view() const noexcept { return bytes_; }

 private:
  std::string bytes_;
};
using body_writer = basic_body_writer<>;

/// Reads a body, and throws `bad_frame` rather than pass its end or a limit.
LOCKSTEP_LAZY
class basic_body_reader {
 public:
  explicit basic_body_reader(std::string_view body) noexcept : rest_(body) {}

  [[nodiscard]] bool at_end() const noexcept { return rest_.empty(); }
  [[nodiscard]] std::string_view rest() const noexcept { return rest_; }

  [[gnu::noinline]] std::int64_t number() {
    std::uint64_t value = 0;
    for (int shift = 0; shift < 64 && !rest_.empty(); shift += 7) {
      const auto byte = static_cast<unsigned char>(rest_.front());
      rest_.remove_prefix(1);
      value |= std::uint64_t{byte & 0x7fU} << shift;
      if (byte < 0x80) return static_cast<std::int64_t>(value);
    }
    reject_frame("a frame that ends within a number");
  }

  [[gnu::noinline]] std::int64_t wide_between(std::int64_t low, std::int64_t high) {
    const std::int64_t value = number();
    if (value < low || value > high) {
      reject_frame(text(value, " where ", low, " to ", high, " should be"));
    }
    return value;
  }

  /// For limits that an `int` can hold.
  int between(std::int64_t low, std::int64_t high) {
    return static_cast<int>(wide_between(low, high));
  }

  bool flag() { return between(0, 1) == 1; }
  double seconds() { return __builtin_bit_cast(double, number()); }

  [[gnu::noinline]] std::string_view bytes() {
    const auto length = static_cast<std::size_t>(between(0, longest_frame));
    if (length > rest_.size()) reject_frame("a frame that ends within a text");
    const std::string_view taken = rest_.substr(0, length);
    rest_.remove_prefix(length);
    return taken;
  }

  /// A text that will be printed, with no control character but the line break.
  LOCKSTEP_COLD std::string message() {
    std::string printable(bytes());
    for (char& character : printable) {
      if (static_cast<unsigned char>(character) < ' ' && character != '\n') character = '?';
    }
    return printable;
  }

  /// Ascending, and below the world's `size`.
  [[gnu::noinline]] std::vector<int> ranks(int size) {
    std::vector<int> list;
    while (const int count = between(0, size)) {
      const int first = between(list.empty() ? 0 : list.back() + 1, size - count);
      for (int rank = first; rank < first + count; ++rank) list.push_back(rank);
    }
    return list;
  }

 private:
  std::string_view rest_;
};
using body_reader = basic_body_reader<>;

}  // namespace lockstep::detail
