// A checkpoint's manifest: writing and parsing it. docs/guide/checkpoints.md has the format.
#pragma once

#include <charconv>
#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "lockstep/core/detail/codec/sha256.hpp"
#include "lockstep/train/detail/digest/sums.hpp"
#include "lockstep/train/detail/safetensors/format.hpp"

namespace lockstep::detail {

inline constexpr std::int64_t checkpoint_version = 1;
inline constexpr std::int64_t longest_manifest = 256 << 20;  // Two headers, and the metadata.
inline constexpr std::string_view manifest_name = "lockstep.json";
inline constexpr std::string_view checkpoint_format = "lockstep checkpoint";

/// The files of tensors, and the arguments that they hold.
inline constexpr std::size_t tensor_file_count = 2;
inline constexpr std::string_view tensor_file_names[] = {model_file_name, "state.safetensors"};
inline constexpr std::string_view tensor_list_names[] = {"weights", "state"};

struct manifest_file {
  std::string header_sha256;
  std::map<std::string, std::uint64_t> digests;

  bool operator==(const manifest_file&) const = default;
};

struct manifest {
  std::int64_t step = 0;
  file_metadata metadata;
  manifest_file files[tensor_file_count];

  bool operator==(const manifest&) const = default;
};

/// `weight_digest` of a stored tensor, from the sum of its bytes.
LOCKSTEP_LAZY
std::uint64_t stored_digest(const header_entry& entry, std::uint64_t sum) noexcept {
  return tensor_key(entry.name, entry.known_type, entry.shape) *
         (sum + (entry.elements() > 0 ? 1 : 0));
}

LOCKSTEP_LAZY
LOCKSTEP_COLD std::string sha256_hex(std::string_view bytes) {
  return in_hex(sha256(std::string(bytes)));
}

/// How every manifest of this version starts.
LOCKSTEP_LAZY
LOCKSTEP_COLD std::string manifest_start() {
  return text("{\n  \"format\": \"", checkpoint_format, "\",\n  \"version\": ", checkpoint_version,
              ",\n");
}

/// How a manifest ends, after `body`.
LOCKSTEP_LAZY
LOCKSTEP_COLD std::string manifest_end(std::string_view body) {
  return text(R"(  "sha256": ")", sha256_hex(body), "\"\n}\n");
}

LOCKSTEP_LAZY
LOCKSTEP_COLD std::string manifest_text(const manifest& contents) {
  std::string json = text(manifest_start(), "  \"step\": ", contents.step, ",\n  \"metadata\": {");
  const auto add_key = [&](std::size_t indent, std::string_view key) {
    json +=
        text(json.ends_with('{') ? "\n" : ",\n", std::string(indent, ' '), json_string(key), ": ");
  };
  for (const auto& [key, value] : contents.metadata) {
    add_key(4, key);
    json += is_utf8(value) ? json_string(value) : text(R"({"hex": ")", in_hex(value), "\"}");
  }
  json += "\n  }";
  for (std::size_t i = 0; i < tensor_file_count; ++i) {
    add_key(2, tensor_file_names[i]);
    json += text("{\n    \"header_sha256\": ", json_string(contents.files[i].header_sha256),
                 ",\n    \"digests\": {");
    for (const auto& [name, digest] : contents.files[i].digests) {
      const std::uint64_t big_endian = __builtin_bswap64(digest);
      add_key(6, name);
      json += text("\"", in_hex({reinterpret_cast<const char*>(&big_endian), sizeof digest}), "\"");
    }
    json += "\n    }\n  }";
  }
  json += ",\n";
  return json + manifest_end(json);
}

/// The bytes that a string of hexadecimal digits spells.
LOCKSTEP_LAZY
LOCKSTEP_COLD std::string read_hex(json_reader& json) {
  const std::string digits = json.string();
  std::string bytes;
  for (std::size_t at = 0; at < digits.size(); at += 2) {
    unsigned char byte = 0;
    const char* const first = digits.data() + at;
    if (at + 1 == digits.size() || std::from_chars(first, first + 2, byte, 16).ptr != first + 2)
      json.expected("a string of hexadecimal bytes to end");
    bytes += static_cast<char>(byte);
  }
  return bytes;
}

/// Only the format and the version are read first, since a later version may change all else.
LOCKSTEP_LAZY
LOCKSTEP_COLD void require_known_version(const named_file& file, json_reader json) {
  std::string format;
  std::int64_t version = 0;
  json.members([&](const std::string& key) {
    if (key == "format" && json.peek() == '"') {
      format = json.string();
    } else if (key == "version" && format == checkpoint_format) {
      version = json.count();
    } else {
      json.skip();
    }
  });
  json.finish();
  if (format != checkpoint_format)
    file.refuse("is not the manifest of a lockstep checkpoint", file.if_damaged);
  if (version > checkpoint_version) {
    file.refuse(text("is of format version ", version),
                text("this lockstep reads up to version ", checkpoint_version, ", so upgrade it"));
  }
}

LOCKSTEP_LAZY
LOCKSTEP_COLD manifest parse_manifest(const named_file& file, std::string_view bytes) {
  const auto refuse = [&](const std::string& fault) { file.refuse_damaged(fault); };
  json_reader json(bytes, refuse);
  require_known_version(file, json);
  manifest parsed;
  const auto read_metadata = [&](const std::string& key) {
    std::string& value = parsed.metadata[key];
    if (json.peek() == '{')
      return json.members([&](const std::string&) { value = read_hex(json); });
    value = json.string();
  };
  const auto read_file = [&](manifest_file& out) {
    json.members([&](const std::string& key) {
      if (key == "header_sha256") return static_cast<void>(out.header_sha256 = json.string());
      if (key != "digests") return json.skip();
      json.members([&](const std::string& name) {
        std::uint64_t& digest = out.digests[name];
        for (const char byte : read_hex(json))
          digest = digest << 8 | static_cast<unsigned char>(byte);
      });
    });
  };
  json.members([&](const std::string& key) {
    if (key == "step") return static_cast<void>(parsed.step = json.count());
    if (key == "metadata") return json.members(read_metadata);
    for (std::size_t i = 0; i < tensor_file_count; ++i) {
      if (key == tensor_file_names[i]) return read_file(parsed.files[i]);
    }
    json.skip();
  });
  const std::size_t body = bytes.size() - lesser(bytes.size(), manifest_end({}).size());
  if (bytes.substr(body) != manifest_end(bytes.substr(0, body)))
    file.refuse_damaged("its bytes do not have the SHA-256 that it states, as after an edit");
  return parsed;
}

}  // namespace lockstep::detail
