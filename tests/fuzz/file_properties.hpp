// What must hold of the parsers of safetensors headers, indices and manifests, for any input.
#pragma once

#include <lockstep/train/detail/checkpoint/manifest.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "property.hpp"

namespace properties {

inline ls::detail::named_file fuzzed_file() { return {{"fuzz", {}}, "file"}; }

/// The tensors fill their bytes exactly, and come back the same from the header that we write.
inline bool safetensors(std::string_view input) {
  using namespace ls::detail;
  file_header header;
  if (!accepts([&] { header = parse_header(fuzzed_file(), input); })) return false;
  std::vector<tensor_to_store> known;
  std::map<std::string, const header_entry*> by_name;
  std::int64_t next = 0;
  for (const header_entry& each : header.tensors) {
    PROPERTY(each.begin == next && each.end >= next && by_name.emplace(each.name, &each).second);
    next = each.end;
    if (each.type) known.push_back({each.name, stored_as(each.known_type), each.shape});
  }
  const file_header again =
      parse_header(fuzzed_file(), header_text({"fuzz", {}}, known, header.metadata));
  header.metadata.emplace("format", "pt");
  PROPERTY(again.metadata == header.metadata && again.tensors.size() == known.size());
  for (const header_entry& each : again.tensors) {
    const header_entry& first = *by_name.at(each.name);
    PROPERTY(each.type == first.type && each.shape == first.shape);
    PROPERTY(each.elements() == first.elements() && each.begin % size_of(each.known_type) == 0);
  }
  return true;
}

inline std::vector<std::string> safetensors_seeds() {
  return {R"({"a":{"dtype":"BF16","shape":[2,3],"data_offsets":[1,13]},"__metadata__":{"k":"\n"},)"
          R"("\ud83d\ude00":{"shape":[],"dtype":"BOOL","data_offsets":[0,1],"x":[-1.5e3,null]}} )",
          R"({"__metadata__":null,"b":{"dtype":"F4","shape":[0,9],"data_offsets":[0,0]}})"};
}

/// No index leads out of its folder.
inline bool safetensors_index(std::string_view input) {
  return accepts([&] {
    for (const auto& [tensor, file] : ls::detail::parse_index(fuzzed_file(), input))
      PROPERTY(!file.empty() && file.find('/') == file.npos && file.find('\0') == file.npos);
  });
}

inline std::vector<std::string> safetensors_index_seeds() {
  return {
      R"({"metadata": {"total_size": 8}, "weight_map": {"a": "1.safetensors", "b": "\u0032"}})"};
}

/// The input gets a right checksum, which few mutations would have.
inline bool manifest(std::string_view input) {
  using namespace ls::detail;
  ls::detail::manifest parsed;
  if (!accepts([&] { parsed = parse_manifest(fuzzed_file(), text(input, manifest_end(input))); }))
    return false;
  PROPERTY(parsed.step >= 0 && parse_manifest(fuzzed_file(), manifest_text(parsed)) == parsed);
  return true;
}

inline std::vector<std::string> manifest_seeds() {
  ls::detail::manifest seed;
  seed.metadata = {{"text", "\xc3\xa9\n"}, {"bytes", "\xff"}};
  seed.files[0] = {"00", {{"wte", 0x123456789abcdefU}}};
  const std::string whole = ls::detail::manifest_text(seed);
  return {whole.substr(0, whole.size() - ls::detail::manifest_end({}).size())};
}

}  // namespace properties
