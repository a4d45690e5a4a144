// The safetensors header, and the index of a model in several files: writing and parsing them.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "lockstep/core/detail/codec/json.hpp"
#include "lockstep/core/detail/codec/json_reader.hpp"
#include "lockstep/train/detail/named_parts.hpp"
#include "lockstep/train/detail/safetensors/named_file.hpp"
#include "lockstep/train/stored_tensor.hpp"

namespace lockstep::detail {

static_assert(std::endian::native == std::endian::little);

inline constexpr std::int64_t longest_header = 100'000'000;  // The safetensors package's limit.
inline constexpr std::size_t most_stored_tensors = 1'000'000;
inline constexpr std::string_view metadata_key = "__metadata__";
inline constexpr std::string_view model_file_name = "model.safetensors";

struct stored_dtype {
  std::string_view name;
  dtype type;
};

/// In the order in which the safetensors package lays tensors out. The widest come first, so every
/// tensor is aligned with no padding.
inline constexpr stored_dtype stored_dtypes[] = {{"U64", dtype::u64},
                                                 {"I64", dtype::i64},
                                                 {"F64", dtype::f64},
                                                 {"C64", dtype::complex64},
                                                 {"F32", dtype::f32},
                                                 {"U32", dtype::u32},
                                                 {"I32", dtype::i32},
                                                 {"BF16", dtype::bf16},
                                                 {"F16", dtype::f16},
                                                 {"U16", dtype::u16},
                                                 {"I16", dtype::i16},
                                                 {"F8_E5M2FNUZ", dtype::f8_e5m2fnuz},
                                                 {"F8_E4M3FNUZ", dtype::f8_e4m3fnuz},
                                                 {"F8_E8M0", dtype::f8_e8m0fnu},
                                                 {"F8_E4M3", dtype::f8_e4m3fn},
                                                 {"F8_E5M2", dtype::f8_e5m2},
                                                 {"I8", dtype::i8},
                                                 {"U8", dtype::u8},
                                                 {"BOOL", dtype::boolean}};

/// Null if the format has no such type.
inline const stored_dtype* stored_as(dtype type) noexcept {
  for (const stored_dtype& each : stored_dtypes) {
    if (each.type == type) return &each;
  }
  return nullptr;
}

struct header_entry : stored_tensor {
  std::int64_t begin = 0;  ///< In bytes, from the end of the header.
  std::int64_t end = 0;
  dtype known_type = dtype::u8;  ///< `type`, or bytes if that is empty.

  [[nodiscard]] std::int64_t elements() const noexcept {
    return (end - begin) / size_of(known_type);
  }
};

struct file_header {
  std::vector<header_entry> tensors;  ///< In the order of their bytes.
  file_metadata metadata;
};

struct tensor_to_store {
  std::string_view name;
  const stored_dtype* stored;
  extent_span shape;
};

/// The JSON, padded to a multiple of 8 bytes. The caller has checked the texts and the length.
LOCKSTEP_LAZY
LOCKSTEP_COLD std::string header_text(const call_info& call, std::vector<tensor_to_store> tensors,
                                      file_metadata metadata) {
  std::sort(tensors.begin(), tensors.end(), [](const auto& a, const auto& b) {
    return std::tie(a.stored, a.name) < std::tie(b.stored, b.name);
  });
  metadata.emplace("format", "pt");
  std::string json = text("{\"", metadata_key, "\":{");
  for (const auto& [key, value] : metadata)
    json += text(json.ends_with('{') ? "" : ",", json_string(key), ":", json_string(value));
  json += '}';
  std::int64_t offset = 0;
  for (const tensor_to_store& each : tensors) {
    std::string shape;
    std::int64_t bytes = size_of(each.stored->type);
    for (const std::int64_t extent : each.shape) {
      shape += text(shape.empty() ? "" : ",", extent);
      bytes = checked_multiply(call, bytes, extent);
    }
    const std::int64_t end = checked_add(call, offset, bytes);
    json += text(",", json_string(each.name), R"(:{"dtype":")", each.stored->name, R"(","shape":[)",
                 shape, R"(],"data_offsets":[)", offset, ",", end, "]}");
    offset = end;
  }
  json += '}';
  return json.append((8 - json.size() % 8) % 8, ' ');
}

LOCKSTEP_LAZY
LOCKSTEP_COLD header_entry parse_entry(const named_file& file, json_reader& json,
                                       const std::string& name) {
  header_entry entry;
  entry.name = name;
  std::vector<std::int64_t> offsets;
  int fields = 0;
  const auto read_counts = [&](std::vector<std::int64_t>& counts, std::int64_t most) {
    json.items([&] {
      if (std::ssize(counts) == most) json.expected(text("at most ", most, " numbers"));
      counts.push_back(json.count());
    });
  };
  json.members([&](const std::string& key) {
    if (key == "dtype") {
      entry.stored_type = json.string();
    } else if (key == "shape") {
      read_counts(entry.shape, max_rank);
    } else if (key == "data_offsets") {
      read_counts(offsets, 2);
    } else {
      return json.skip();
    }
    ++fields;
  });
  if (fields < 3 || offsets.size() < 2 || offsets[1] < offsets[0])
    file.refuse_damaged("it needs a dtype, a shape and two ascending data_offsets", name);
  entry.begin = offsets[0];
  entry.end = offsets[1];
  for (const stored_dtype& each : stored_dtypes) {
    if (each.name == entry.stored_type) entry.type = entry.known_type = each.type;
  }
  std::int64_t bytes = size_of(entry.known_type);
  bool overflows = false;
  for (const std::int64_t extent : entry.shape)
    overflows = __builtin_mul_overflow(bytes, extent, &bytes) || overflows;
  if (overflows || (entry.type && bytes != entry.end - entry.begin)) {
    file.refuse_damaged(text("it has ", entry.end - entry.begin, " bytes for ",
                             shortened(entry.stored_type, 16), " ", describe_shape(entry.shape)),
                        name);
  }
  return entry;
}

/// The tensors' bytes follow each other with no gap, from 0.
LOCKSTEP_LAZY
LOCKSTEP_COLD file_header parse_header(const named_file& file, std::string_view header) {
  std::string current;
  const auto refuse = [&](const std::string& fault) {
    file.refuse_damaged("in its header, " + fault, current);
  };
  json_reader json(header, refuse);
  file_header parsed;
  json.members([&](const std::string& name) {
    if (name == metadata_key) {
      if (json.takes("null")) return;
      return json.members([&](const std::string& key) { parsed.metadata[key] = json.string(); });
    }
    if (name.size() > longest_tensor_name || parsed.tensors.size() == most_stored_tensors) {
      file.refuse(text("is past a limit at tensor ", quoted(name)),
                  text("a file may have ", most_stored_tensors, " tensors, with names of ",
                       longest_tensor_name, " bytes"));
    }
    parsed.tensors.push_back(parse_entry(file, json, current = name));
    current.clear();
  });
  json.finish();
  std::sort(parsed.tensors.begin(), parsed.tensors.end(), [](const auto& a, const auto& b) {
    return std::tie(a.begin, a.end, a.name) < std::tie(b.begin, b.end, b.name);
  });
  std::int64_t next = 0;
  for (const header_entry& each : parsed.tensors) {
    if (each.begin != next) {
      file.refuse_damaged(
          text("its bytes start at ", each.begin, ", but those before it end at ", next),
          each.name);
    }
    next = each.end;
  }
  return parsed;
}

/// The file of each tensor, which lies beside the index.
LOCKSTEP_LAZY
LOCKSTEP_COLD std::map<std::string, std::string> parse_index(const named_file& file,
                                                             std::string_view index) {
  if (index.starts_with("\xef\xbb\xbf")) index.remove_prefix(3);
  const auto refuse = [&](const std::string& fault) { file.refuse_damaged(fault); };
  json_reader json(index, refuse);
  std::map<std::string, std::string> files;
  json.members([&](const std::string& key) {
    if (key != "weight_map") return json.skip();
    json.members([&](const std::string& name) {
      const std::string& shard = files[name] = json.string();
      if (shard.empty() || shard.find_first_of("/\0", 0, 2) != std::string::npos) {
        file.refuse(text("puts tensor ", quoted_name(name), " in ", quoted_name(shard)),
                    "an index may name only files in its own folder", name);
      }
    });
  });
  json.finish();
  if (files.empty())
    file.refuse("has no tensors in a \"weight_map\"", "name model.safetensors.index.json");
  return files;
}

/// An open safetensors file, whose length fits its header.
LOCKSTEP_LAZY
struct basic_stored_file : input_file {
  explicit basic_stored_file(const named_file& given) : input_file(given) {
    const std::string start = text_at(0, lesser<std::int64_t>(size, 16));
    std::uint64_t length = 0;
    start.copy(reinterpret_cast<char*>(&length), sizeof length);
    if (length > longest_header) refuse_foreign(start, length);
    const std::int64_t data_start = 8 + static_cast<std::int64_t>(length);
    if (size < data_start)
      name.refuse(text("is cut off in its header, after ", size, " bytes"), name.if_damaged);
    json = text_at(8, data_start - 8);
    header = parse_header(name, json);
    std::int64_t end = 0;
    for (const header_entry& each : header.tensors) {
      if ((end = each.end) <= size - data_start) continue;
      name.refuse(text("is cut off in tensor ", quoted_name(each.name), ", and lacks ",
                       header.tensors.back().end - (size - data_start), " bytes"),
                  name.if_damaged, each.name);
    }
    if (size > data_start + end)
      name.refuse_damaged(text("it has ", size - data_start - end, " bytes after its last tensor"));
  }

  /// Reads a tensor's elements from `begin` to `end - 1`.
  void read_elements(std::byte* to, const header_entry& entry, std::int64_t begin,
                     std::int64_t end) const {
    const std::int64_t each = size_of(entry.known_type);
    read(to, 8 + std::ssize(json) + entry.begin + begin * each, (end - begin) * each);
  }

  std::string json;
  file_header header;

 private:
  [[noreturn]] LOCKSTEP_COLD void refuse_foreign(std::string_view start,
                                                 std::uint64_t length) const {
    if (start.starts_with("version https"))
      name.refuse("is a Git LFS pointer", "run `git lfs pull`");
    if (start.starts_with("PK\3\4"))
      name.refuse("is a zip archive, as torch.save writes", "convert it to safetensors");
    name.refuse(text("is not a safetensors file, or is damaged: it starts with ", quoted(start),
                     ", for a header of ", length, " bytes, of at most ", longest_header),
                name.if_damaged);
  }
};
using stored_file = basic_stored_file<>;

}  // namespace lockstep::detail
