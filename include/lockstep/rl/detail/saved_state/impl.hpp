// The format of saved state: writing it, and checking what is read.
#pragma once

#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "lockstep/core/detail/portable.hpp"
#include "lockstep/core/detail/whole_file.hpp"
#include "lockstep/rl/detail/saved_state/types.hpp"

namespace lockstep::detail {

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

  char magic[8];
  std::uint32_t version;
  state_kind kind;
  state_numbers numbers;
  std::uint64_t checksum;

  /// FNV-1a, of all that comes before it.
  [[nodiscard]] std::uint64_t computed_checksum() const noexcept {
    const auto* const bytes = reinterpret_cast<const unsigned char*>(this);
    std::uint64_t hash = 0xcbf29ce484222325U;
    for (std::size_t at = 0; at < offsetof(state_record, checksum); ++at)
      hash = (hash ^ bytes[at]) * 0x100000001b3U;
    return hash;
  }
};
static_assert(sizeof(state_record) == 48 && std::endian::native == std::endian::little);

/// Whether an object of this kind can hold these numbers.
inline bool is_valid_state(state_kind kind, const state_numbers& numbers) noexcept {
  const auto [first, second, third] = numbers.values;
  if (kind == state_kind::running_moments) {  // Count, mean and squared deviations.
    return first >= 0 && first <= 0x1p62 && first == std::trunc(first) && std::isfinite(second) &&
           third >= 0 && third < infinity;
  }
  // Beta, target and horizon.
  return first >= 0 && first < infinity &&
         (kind == state_kind::fixed_kl_controller || (second > 0 && third > 0));
}

/// Errors name `argument`, and start its description with `source`.
LOCKSTEP_LAZY
state_numbers parse_state(const call_info& call, state_kind kind, std::string_view bytes,
                          const char* argument, std::string_view source) {
  const auto refuse = [&](std::string_view what, std::string_view remedy) {
    call.refuse(argument, text(source, what), remedy);
  };
  const std::string_view magic = state_record::lockstep_magic;
  if (bytes.substr(0, magic.size()) != magic.substr(0, bytes.size())) {
    refuse("not lockstep's saved state", "give what save_state or state_bytes wrote");
  }
  state_record record{{}, 0, kind, {}, 0};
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
  if (record.checksum != record.computed_checksum() || record.version == 0)
    refuse("damaged", remedy);
  if (record.kind != kind) {
    refuse(text("the state of ", name_of_state(record.kind)),
           text("give that of ", name_of_state(kind)));
  }
  if (!is_valid_state(kind, record.numbers)) refuse("a state with impossible values", remedy);
  return record.numbers;
}

LOCKSTEP_LAZY_DEFINITION
std::string encode_state(state_kind kind, const state_numbers& numbers) {
  state_record record{{}, state_record::current_version, kind, numbers, 0};
  state_record::lockstep_magic.copy(record.magic, sizeof record.magic);
  record.checksum = record.computed_checksum();
  return {reinterpret_cast<const char*>(&record), sizeof record};
}

LOCKSTEP_LAZY_DEFINITION
state_numbers decode_state(state_kind kind, std::string_view bytes, call_site site) {
  return parse_state({"restore_state", site}, kind, bytes, "bytes", "");
}

LOCKSTEP_LAZY_DEFINITION
void write_state_file(const std::string& path, std::string_view bytes, call_site site) {
  write_whole_file({"save_state", site}, path, bytes);
}

LOCKSTEP_LAZY_DEFINITION
state_numbers read_state_file(state_kind kind, const std::string& path, call_site site) {
  const call_info call{"load_state", site};
  const auto refuse = [&](int code) {
    refuse_path(call, path, code, "name a file that can be read");
  };
  return parse_state(call, kind, read_file_start(call, path, sizeof(state_record) + 1, refuse),
                     "path", text("\"", path, "\", which is "));
}

}  // namespace lockstep::detail
