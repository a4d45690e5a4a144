// Saving and loading the state of controllers. docs/state.md has the format.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

#include "lockstep/core/detail/access.hpp"
#include "lockstep/core/detail/whole_file.hpp"

namespace lockstep {
namespace detail {

/// The numbers are part of the format.
enum class state_kind : std::uint32_t {
  adaptive_kl_controller = 1,
  fixed_kl_controller,
  running_moments
};

LOCKSTEP_LAZY
std::string_view name_of_state(state_kind kind) noexcept {
  constexpr std::string_view names[] = {"adaptive_kl_controller", "fixed_kl_controller",
                                        "running_moments"};
  const std::uint32_t place = static_cast<std::uint32_t>(kind) - 1;
  return place < std::size(names) ? names[place] : "something unknown";
}

/// The bytes of format version 1.
struct state_record {
  static constexpr std::string_view lockstep_magic = "LOCKSTEP";
  static constexpr std::uint32_t current_version = 1;
  using numbers = std::array<double, 3>;

  char magic[8];
  std::uint32_t version;
  state_kind kind;
  numbers values;
  std::uint64_t checksum;

  /// FNV-1a, of all that comes before it.
  [[nodiscard]] std::uint64_t own_checksum() const noexcept {
    const auto bytes = std::bit_cast<std::array<unsigned char, sizeof(state_record)>>(*this);
    std::uint64_t hash = 0xcbf29ce484222325U;
    for (std::size_t at = 0; at < offsetof(state_record, checksum); ++at)
      hash = (hash ^ bytes[at]) * 0x100000001b3U;
    return hash;
  }
};
static_assert(sizeof(state_record) == 48 && std::endian::native == std::endian::little);

/// What a class with saved state keeps as its `internals_`. It has a `kind`, and a static `suits`.
template <class State>
using kept_state = std::remove_cvref_t<decltype(access::internals(std::declval<State&>()))>;

template <class State>
concept saves_state = requires { kept_state<State>::kind; };

template <class State>
void restore(const call_info& call, State& state, std::string_view bytes, const char* argument,
             std::string_view source) {
  using kept = kept_state<State>;
  const auto refuse = [&](std::string_view what, std::string_view remedy) {
    call.refuse(argument, text(source, what), remedy);
  };
  const std::string_view magic = state_record::lockstep_magic;
  if (bytes.substr(0, magic.size()) != magic.substr(0, bytes.size())) {
    refuse("not lockstep's saved state", "give what save_state or state_bytes wrote");
  }
  state_record record{{}, 0, kept::kind, {}, 0};
  bytes.copy(reinterpret_cast<char*>(&record), sizeof record);
  if (bytes.size() >= offsetof(state_record, kind) &&
      record.version > state_record::current_version) {
    refuse(text("of format version ", record.version),
           text("this lockstep reads up to version ", state_record::current_version,
                ", so upgrade it"));
  }
  constexpr const char* remedy = "use an earlier checkpoint";
  if (bytes.size() < sizeof record)
    refuse(text("cut off after ", bytes.size(), " of ", sizeof record, " bytes"), remedy);
  if (bytes.size() > sizeof record) refuse(text("longer than ", sizeof record, " bytes"), remedy);
  if (record.checksum != record.own_checksum() || record.version == 0) refuse("damaged", remedy);
  if (record.kind != kept::kind) {
    refuse(text("the state of ", name_of_state(record.kind)),
           text("give that of ", name_of_state(kept::kind)));
  }
  if (!kept::suits(record.values)) refuse("a state with impossible values", remedy);
  access::internals(state).assign(record.values);
}

}  // namespace detail

/// The whole state of a KL controller or of `running_moments`, to keep in a checkpoint.
template <detail::saves_state State>
[[nodiscard]] std::string state_bytes(const State& state) {
  using namespace detail;
  state_record record{{},
                      state_record::current_version,
                      kept_state<State>::kind,
                      access::internals(state).numbers(),
                      0};
  state_record::lockstep_magic.copy(record.magic, sizeof record.magic);
  record.checksum = record.own_checksum();
  return {reinterpret_cast<const char*>(&record), sizeof record};
}

/// Replaces `state`, options included, by what `state_bytes` gave. Throws `argument_error`, and
/// changes nothing, for bytes that are cut off, damaged, foreign or of another class.
template <detail::saves_state State>
void restore_state(State& state, std::string_view bytes, call_site site = call_site::here()) {
  detail::restore({"restore_state", site}, state, bytes, "bytes", "");
}

/// Writes `state_bytes` to a file, whole or not at all, so several ranks may name the same one.
template <detail::saves_state State>
void save_state(const State& state, const std::string& path, call_site site = call_site::here()) {
  detail::write_whole_file({"save_state", site}, path, state_bytes(state));
}

/// `restore_state` from a file.
template <detail::saves_state State>
void load_state(State& state, const std::string& path, call_site site = call_site::here()) {
  using namespace detail;
  const call_info call{"load_state", site};
  restore(call, state, read_file_start(call, path, sizeof(state_record) + 1), "path",
          text("\"", path, "\", which is "));
}

}  // namespace lockstep
