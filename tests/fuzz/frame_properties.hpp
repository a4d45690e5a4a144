// What must hold of the control link for any bytes: the decoder, the master and the relay.
#pragma once

#include <sys/socket.h>

#include <lockstep/comm/detail/bootstrap/master.hpp>
#include <lockstep/comm/detail/bootstrap/relay.hpp>
#include <lockstep/comm/detail/bootstrap/relay_client.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "property.hpp"

namespace properties {

namespace inner = ls::detail;
using inner::frame_kind;

inline constexpr inner::call_info fuzzing{"fuzz", {}};
inline constexpr std::int64_t job = 7;
inline constexpr int ranks = 4;

/// The frames in `stream` when it comes `step` bytes at a time, and then the fault if there is one.
inline std::string decoded(std::string_view stream, std::size_t step) {
  inner::frame_decoder decoder(job);
  std::string seen;
  try {
    for (; !stream.empty(); stream.remove_prefix(std::min(step, stream.size()))) {
      decoder.feed(stream.substr(0, step));
      while (const auto next = decoder.next()) {
        PROPERTY(next.body.size() <= inner::longest_handshake_frame);
        inner::append_frame(seen, job, next.kind, next.body);
      }
    }
  } catch (const inner::bad_frame& violation) {
    return seen + inner::text(static_cast<int>(violation.kind));
  }
  return seen;
}

struct scripted_frame {
  int peer;
  frame_kind kind;
  std::string_view body;
};

/// Reads any bytes as frames: a byte for peer and kind, a byte for the length, and the body.
inline std::vector<scripted_frame> script_of(std::string_view input) {
  std::vector<scripted_frame> script;
  while (input.size() >= 2 && script.size() < 32) {
    const auto head = static_cast<unsigned char>(input[0]);
    const std::string_view body = input.substr(2, static_cast<unsigned char>(input[1]));
    script.push_back({head >> 7, static_cast<frame_kind>(head & 31), body});
    input.remove_prefix(2 + body.size());
  }
  return script;
}

/// A connection whose other end goes to `take`.
template <class Take>
inner::connection connect_to(const Take& take) {
  int ends[2];
  PROPERTY(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
  take(inner::descriptor(ends[0]));
  inner::connection ours(inner::descriptor(ends[1]), job);
  ours.allow_long_frames();
  return ours;
}

/// The last frame that has come. Whatever came must be well framed.
inline std::pair<frame_kind, std::string> last_frame(inner::connection& from) {
  std::pair<frame_kind, std::string> last{frame_kind::heartbeat, ""};
  while (from.read() == inner::read_result::some) {
    while (const auto next = from.next()) last = {next.kind, std::string(next.body)};
  }
  return last;
}

inline inner::tcp_config config() {
  return {.world = {.size = ranks, .local_size = 2, .job = job}, .port = 1};
}

inline inner::body_writer claims(std::initializer_list<inner::rank_claim> all) {
  inner::body_writer body;
  for (const inner::rank_claim& each : all) each.write(body);
  return body;
}

/// Two admitted machines send `script`, after a third connection has sent `stranger`. Whatever that
/// is, the job must begin.
inline void talk_to_master(std::string_view stranger, const std::vector<scripted_frame>& script,
                           bool joined) {
  inner::master master(fuzzing, config(), {});
  const auto connect = [&] {
    return connect_to([&](auto end) { master.on_accept(std::move(end)); });
  };
  inner::connection intruder = connect();
  intruder.send_unframed(stranger);
  inner::connection machines[] = {connect(), connect()};
  for (inner::connection& each : machines) {
    each.send(frame_kind::hello, inner::body_writer().add(ranks).add("host").add("nonce"));
    master.step(0);
    const std::string challenge = last_frame(each).second;
    const std::string nonces = inner::text("nonce", inner::body_reader(challenge).bytes());
    each.send(frame_kind::proof, inner::body_writer().add(config().proof("relay", nonces)));
    master.step(0);
    PROPERTY(last_frame(each).first == frame_kind::admitted);
  }
  if (joined) {
    machines[0].send(frame_kind::claims, claims({{0, inner::this_process(), 0}, {1, 1, 1}}));
    machines[1].send(frame_kind::claims, claims({{2, 2, 0}, {3, 3, 1}}));
    master.step(0);
    for (inner::connection& each : machines)
      PROPERTY(last_frame(each).first == frame_kind::welcome);
  }
  for (const scripted_frame& next : script) {
    machines[next.peer].send(next.kind, next.body);
    master.step(0);
  }
  for (inner::connection& each : machines) last_frame(each);
}

/// A master (peer 0) and a rank (peer 1) send `script` to a relay, which passes it on to that rank.
inline void talk_to_relay(const std::vector<scripted_frame>& script, bool joined) {
  std::optional<inner::relay> relay;
  inner::connection rank = connect_to(
      [&](auto end) { relay.emplace(fuzzing, config(), inner::descriptor(), std::move(end)); });
  relay->stop_connecting();
  inner::connection master = connect_to([&](auto end) { relay->start_handshake(std::move(end)); });
  rank.send(frame_kind::claims, claims({{2, 2, 0}}));
  const std::string hello = last_frame(master).second;
  inner::body_reader fields(hello);
  fields.number();
  fields.bytes();
  master.send(frame_kind::challenge, inner::body_writer().add(""));
  if (joined) {
    master.send(frame_kind::admitted,
                inner::body_writer().add(config().proof("master", fields.bytes())).add("head"));
    relay->step(0);
    master.send(frame_kind::welcome, inner::text("\2", std::string_view(claims({{2, 2, 0}}))));
    relay->step(0);
    PROPERTY(last_frame(rank).first == frame_kind::welcome);
  }
  for (const scripted_frame& next : script) {
    (next.peer == 0 ? master : rank).send(next.kind, next.body);
    relay->step(0);
  }
  last_frame(master);
  inner::relay_client end(
      2, ranks, [&](inner::link_endpoint& link) { link.to_relay.emplace(std::move(rank)); });
  end.post({0, 1}, ranks, 1, "call", "");
  end.progress();
  for (const auto gone : end.departures()) PROPERTY(gone.value.ranks.back() < ranks);
  PROPERTY(!end.failure() || end.failure()->culprit < ranks);
}

/// No exception may leave an event loop's step: on its thread, that would end the job.
inline bool frames(std::string_view input) {
  const std::string whole = decoded(input, input.size());
  PROPERTY(whole == decoded(input, 1));
  PROPERTY(inner::read_store_reply(input).port <= 65535);
  if (input.empty()) return false;
  const std::vector<scripted_frame> script = script_of(input.substr(1));
  const bool joined = (input[0] & 1) != 0;
  if (input[0] == 'l') {
    talk_to_master(input, {}, true);
  } else {
    (input[0] & 2) != 0 ? talk_to_master("", script, joined) : talk_to_relay(script, joined);
  }
  return whole.size() >= inner::frame_header_bytes;
}

inline std::vector<std::string> frame_seeds() {
  using inner::body_writer;
  std::string handshake;
  inner::append_frame(handshake, job, frame_kind::hello,
                      body_writer().add(ranks).add("a").add("n"));
  inner::append_frame(handshake, job, frame_kind::proof, body_writer().add("guess"));
  const auto scripted = [](int peer, frame_kind kind, std::string_view body) {
    return std::string{static_cast<char>(peer << 7 | static_cast<int>(kind)),
                       static_cast<char>(body.size())}
        .append(body);
  };
  const auto round = [](body_writer body, const std::vector<int>& posters) {
    inner::round_part part{{0, 1}, ranks, {}, {}};
    part.signatures.add("call", posters);
    part.payloads.add("bytes", posters);
    part.write(body);
    return body;
  };
  const body_writer p2p_message = body_writer().add(2).add(0).add(0).add(1).add("text");
  const std::string ending =
      scripted(0, frame_kind::p2p_message, p2p_message) +
      scripted(0, frame_kind::wait_record, body_writer().add(1).add("held up")) +
      scripted(
          0, frame_kind::departure,
          body_writer().add_record(inner::departure::of_rank(inner::departure::cause::died, 1))) +
      scripted(1, frame_kind::failure,
               inner::write_failure(inner::failure_record::of_timeout({0, 3}, 2, "late")));
  return {handshake,
          "\2" + scripted(1, frame_kind::claims, claims({{2, 2, 0}, {3, 3, 1}, {3, 4, 2}})) +
              scripted(1, frame_kind::withdrawn, "\1") +
              scripted(1, frame_kind::status_request, body_writer().add(0).add(1)),
          "\3" + scripted(0, frame_kind::post, round({}, {0, 1})) +
              scripted(1, frame_kind::post, round({}, {2, 3})) + ending,
          "\1" + scripted(1, frame_kind::post, round(body_writer().add(1), {2})) +
              scripted(0, frame_kind::partial, round(body_writer().add(std::vector{0}), {2})) +
              scripted(0, frame_kind::result, round({}, {0, 1, 2, 3})) + ending,
          "\4" + scripted(1, frame_kind::status_request, "\1") +
              scripted(0, frame_kind::refusal, body_writer().add("RANK").add("why"))};
}

}  // namespace properties
