// The bytes on the control link. Nothing here touches a socket.
//
// A frame is "lockstep", a version (2 bytes), a kind (2), the body's length (4), the job's identity
// (8) and the body, all little-endian. The header and the refusal stay the same in every version.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/core/detail/text.hpp"

namespace lockstep::detail {

inline constexpr std::string_view frame_magic = "lockstep";
/// Raise it whenever a frame changes, or the layout of a `signature` or a `wait_note`.
inline constexpr std::uint64_t link_version = 1;
inline constexpr std::size_t frame_header_bytes = 24;
/// The longest body from a peer that has not yet proved the token, and from one that has.
inline constexpr std::size_t longest_greeting = 1024;
inline constexpr std::size_t longest_frame = std::size_t{64} << 20;

/// "Up" is from a rank to its machine's relay and on to the master, and "down" is back.
enum class frame_kind : std::uint16_t {
  refusal,    ///< Down: the variable at fault, and the reason.
  hello,      ///< Up: world size, host name, nonce.
  challenge,  ///< Down: nonce.
  proof,      ///< Up: the HMAC of both nonces.
  admitted,   ///< Down: the master's HMAC, and its host name.
  claims,     ///< Up: `seat_claim`s.
  withdrawn,  ///< Up: the ticket of a rank that left before the job began.
  denied,     ///< Down: a ticket and a refusal. An empty reason means "try again".
  welcome,    ///< Down: the number of machines, and who is seated on this one.
  roll_call,  ///< Up: a ticket, and the asker's timeout if it has run out.
  absentees,  ///< Down: a `roll_answer`.
  heartbeat,
  post,       ///< Up: a `round_part`.
  result,     ///< Down: a whole round.
  partial,    ///< Down: the calls so far of a round that takes long, and who seems to be stopped.
  letter,     ///< From rank to rank: the receiver, the sender, a round and the contents.
  note,       ///< From a rank to all: its number, and what holds it up or nothing.
  departure,  ///< Both ways: `departure`s.
  failure,    ///< Both ways: a `link_failure`.
};

/// A peer has broken the protocol. It ends that connection, and never reaches the user as it is.
struct bad_frame : std::runtime_error {
  enum class fault { stranger, other_version, other_job, malformed };
  bad_frame(fault its_kind, const std::string& what) : runtime_error(what), kind(its_kind) {}
  fault kind;
};

[[noreturn]] LOCKSTEP_COLD void reject_frame(std::string_view what) {
  throw bad_frame(bad_frame::fault::malformed, text("sent ", what));
}

LOCKSTEP_LAZY
void append_little_endian(std::string& out, std::uint64_t value, int bytes) {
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
  append_little_endian(out, link_version, 2);
  append_little_endian(out, static_cast<std::uint64_t>(kind), 2);
  append_little_endian(out, body.size(), 4);
  append_little_endian(out, static_cast<std::uint64_t>(job), 8);
  out += body;
}

struct frame {
  frame_kind kind;
  std::string_view body;
};

/// Cuts a stream into frames. Its memory follows the bytes that have come, and never a length.
class frame_decoder {
 public:
  explicit frame_decoder(std::int64_t job) noexcept : job_(job) {}

  void trust() noexcept { longest_ = longest_frame; }

  /// Ends the life of the frames that `next` has returned.
  void feed(std::string_view bytes) {
    buffer_.erase(0, used_).append(bytes);
    used_ = 0;
  }

  /// Throws `bad_frame` as soon as the bytes so far cannot begin a frame.
  std::optional<frame> next() {
    using enum bad_frame::fault;
    const std::string_view rest = std::string_view(buffer_).substr(used_);
    if (!frame_magic.starts_with(rest.substr(0, frame_magic.size()))) {
      throw bad_frame(stranger, text("sent ", quoted(rest)));
    }
    if (rest.size() < frame_header_bytes) return std::nullopt;
    const std::uint64_t version = little_endian(rest.substr(8, 2));
    const auto kind = static_cast<frame_kind>(little_endian(rest.substr(10, 2)));
    const std::size_t length = little_endian(rest.substr(12, 4));
    if (kind != frame_kind::refusal && version != link_version) {
      throw bad_frame(other_version, text("speaks version ", version,
                                          " of lockstep's protocol, not ", link_version));
    }
    if (kind != frame_kind::refusal &&
        little_endian(rest.substr(16, 8)) != static_cast<std::uint64_t>(job_)) {
      throw bad_frame(other_job, "belongs to another job");
    }
    if (length > longest_) reject_frame(text("a length of ", length, ", above ", longest_));
    if (rest.size() < frame_header_bytes + length) return std::nullopt;
    used_ += frame_header_bytes + length;
    return frame{kind, rest.substr(frame_header_bytes, length)};
  }

 private:
  std::int64_t job_;
  std::size_t longest_ = longest_greeting;
  std::string buffer_;
  std::size_t used_ = 0;
};

/// Builds a body. Numbers take 7 bits a byte, and ascending ranks travel as runs.
class body_writer {
 public:
  body_writer& add(std::int64_t number) {
    auto rest = static_cast<std::uint64_t>(number);
    for (; rest >= 0x80; rest >>= 7) bytes_ += static_cast<char>(rest | 0x80);
    bytes_ += static_cast<char>(rest);
    return *this;
  }

  body_writer& add(std::string_view bytes) {
    add(std::ssize(bytes)).bytes_ += bytes;
    return *this;
  }

  body_writer& add(const std::vector<int>& ranks) {
    for (std::size_t first = 0, end = 0; first < ranks.size(); first = end) {
      for (++end; end < ranks.size() && ranks[end] == ranks[end - 1] + 1;) ++end;
      add(static_cast<std::int64_t>(end - first)).add(ranks[first]);
    }
    return add(0);
  }

  operator std::string_view() const noexcept { return bytes_; }

 private:
  std::string bytes_;
};

/// Reads a body, and throws `bad_frame` rather than pass its end or a limit.
class body_reader {
 public:
  explicit body_reader(std::string_view body) noexcept : rest_(body) {}

  [[nodiscard]] bool at_end() const noexcept { return rest_.empty(); }
  [[nodiscard]] std::string_view rest() const noexcept { return rest_; }

  std::int64_t number() {
    std::uint64_t value = 0;
    for (int shift = 0; shift < 64 && !rest_.empty(); shift += 7) {
      const auto byte = static_cast<unsigned char>(rest_.front());
      rest_.remove_prefix(1);
      value |= std::uint64_t{byte & 0x7fU} << shift;
      if (byte < 0x80) return static_cast<std::int64_t>(value);
    }
    reject_frame("a frame that ends within a number");
  }

  int between(std::int64_t low, std::int64_t high) {
    const std::int64_t value = number();
    if (value < low || value > high) {
      reject_frame(text(value, " where ", low, " to ", high, " should be"));
    }
    return static_cast<int>(value);
  }

  bool flag() { return between(0, 1) == 1; }

  std::string_view bytes() {
    const auto length = static_cast<std::size_t>(between(0, longest_frame));
    if (length > rest_.size()) reject_frame("a frame that ends within a text");
    const std::string_view taken = rest_.substr(0, length);
    rest_.remove_prefix(length);
    return taken;
  }

  /// A text that will be printed, with no control character but the line break.
  std::string message() {
    std::string printable(bytes());
    for (char& character : printable) {
      if (static_cast<unsigned char>(character) < ' ' && character != '\n') character = '?';
    }
    return printable;
  }

  /// Ascending, and below our own world size.
  std::vector<int> ranks(int size) {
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

}  // namespace lockstep::detail
