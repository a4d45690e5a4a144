// The work of train/safetensors.hpp. It reaches tensors only through a `tensor_mover`.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <set>
#include <string>
#include <vector>

#include "lockstep/train/detail/safetensors/impl.hpp"
#include "lockstep/train/detail/safetensors/match.hpp"
#include "lockstep/train/detail/safetensors/write.hpp"

namespace lockstep {
namespace detail {

/// One open file, or all that an index names.
LOCKSTEP_LAZY
struct basic_stored_model {
  basic_stored_model(const call_info& call, const std::string& path)
      : name(file_to_read(given_file(call, "path", path))) {
    std::map<std::string, std::string> index;
    if (name.path.ends_with(".json")) {
      index = parse_index(name, as_utf8(input_file(name).whole_text(longest_header)));
    } else {
      files.emplace_back(name);
    }
    std::set<std::string> shards;
    for (const auto& [tensor, shard] : index) shards.insert(folder_of(name.path) + shard);
    for (const std::string& shard : shards) files.emplace_back(named_file{call, shard});
    for (std::size_t i = 0; i < files.size(); ++i) {
      metadata.insert(files[i].header.metadata.begin(), files[i].header.metadata.end());
      for (const header_entry& each : files[i].header.tensors) {
        const auto [found, is_new] = catalog.emplace(each.name, catalog_entry{&each, i});
        if (is_new) continue;
        name.refuse_damaged(text("it is in both ", quoted_name(files[found->second.file].name.path),
                                 " and ", quoted_name(files[i].name.path)),
                            each.name);
      }
    }
    for (const auto& [tensor, shard] : index) {
      if (!catalog.contains(tensor))
        name.refuse_damaged(text("it is not in ", quoted_name(shard)), tensor);
    }
  }

  /// In a folder, the single file comes before the index, as in transformers.
  static named_file file_to_read(const named_file& given) {
    struct stat status = {};
    if (::stat(given.path.c_str(), &status) != 0 || !S_ISDIR(status.st_mode)) return given;
    const named_file single = given.child(model_file_name);
    const named_file index = given.child(text(model_file_name, ".index.json"));
    return !single.exists() && index.exists() ? index : single;
  }

  void read(std::byte* to, const catalog_entry& from, element_range window) const {
    files[from.file].read_elements(to, *from.entry, window.begin, window.end);
  }

  named_file name;
  std::vector<stored_file> files;
  tensor_catalog catalog;
  file_metadata metadata;
};
using stored_model = basic_stored_model<>;

/// Refuses the names that `args` do not allow to differ.
LOCKSTEP_LAZY
LOCKSTEP_COLD void require_same_names(const named_file& file, const load_safetensors_result& result,
                                      const load_safetensors_args& args) {
  if (!args.allow_missing && !result.missing.empty()) {
    const bool has_others = !result.unexpected.empty();
    file.refuse(
        text("lacks ", describe_names(result.missing),
             has_others ? ", and has the unlisted " + describe_names(result.unexpected) : ""),
        "load a file of this model, give its prefix, or set allow_missing", result.missing[0]);
  }
  if (!args.allow_unexpected && !result.unexpected.empty()) {
    file.refuse("has the unlisted " + describe_names(result.unexpected),
                "list them, add their endings to ignore, or set allow_unexpected",
                result.unexpected[0]);
  }
}

inline namespace LOCKSTEP_ABI {

LOCKSTEP_LAZY_DEFINITION
void save_file(tensor_mover& mover, const named_tensors& tensors,
               const save_safetensors_args& args) {
  const call_info& call = mover.call;
  const named_file name = given_file(call, "path", args.path);
  require_metadata(call, args.metadata, true);
  const std::vector<listed_tensor> listed =
      list_tensors(call, "tensors", tensors, mover.space, use::read, mover.probe);
  const collective_call alone(call, nullptr);
  const file_plan plan = plan_file(alone, mover, "tensors", listed, args.metadata);
  const window_buffers buffers(call, default_window_bytes);

  struct stat old = {};
  const bool exists = ::stat(name.path.c_str(), &old) == 0;
  name.require("written", exists || errno == ENOENT ? 0 : errno);
  bool appends = false;
  const std::string target = final_name_of(name.path, appends);
  if (target.empty() || (exists && !S_ISREG(old.st_mode)))
    name.refuse("is not a regular file", "name a file on a disk");
  name.require("written",
               replace_file(target, exists ? &old : nullptr, [&](const descriptor& file) {
                 write_planned_file(alone, mover, buffers, plan, listed, {name, file},
                                    [](std::size_t, element_range, const std::byte*) {});
                 return write_all(file, {});
               }));
  named_file{call, folder_of(target)}.sync_folder();
}

LOCKSTEP_LAZY_DEFINITION
load_safetensors_result load_file(tensor_mover& mover, const named_tensors& tensors,
                                  const load_safetensors_args& args) {
  const call_info& call = mover.call;
  const std::vector<listed_tensor> listed =
      list_tensors(call, "tensors", tensors, mover.space, use::write, mover.probe);
  stored_model model(call, args.path);
  const window_buffers buffers(call, default_window_bytes);
  const auto are_equal = [&](const catalog_entry& a, const catalog_entry& b) {
    const std::int64_t size = size_of(a.entry->known_type);
    bool is_equal = true;
    buffers.for_each(a.entry->elements(), size, [&](element_range window) {
      model.read(buffers.window.data(), a, window);
      model.read(buffers.packed.data(), b, window);
      is_equal = is_equal && std::memcmp(buffers.window.data(), buffers.packed.data(),
                                         to_size(window.size() * size)) == 0;
    });
    return is_equal;
  };
  const matched_list matched =
      match_tensors(model.name, model.catalog, listed,
                    {args.prefix, args.convert, "give it that dtype, or set convert", are_equal});
  load_safetensors_result result{matched.missing, {}, model.metadata};
  for (const auto& stored : model.catalog) {
    const auto ends = [&](const std::string& ending) { return stored.first.ends_with(ending); };
    if (!stored.second.is_listed && std::none_of(args.ignore.begin(), args.ignore.end(), ends))
      result.unexpected.emplace_back(stored.first);
  }
  require_same_names(model.name, result, args);

  for (std::size_t i = 0; i < listed.size(); ++i) {
    if (matched.sources[i] == nullptr) continue;
    const listed_tensor& tensor = listed[i];
    const dtype type = matched.sources[i]->entry->known_type;
    const std::int64_t widest = greater(size_of(type), size_of(tensor.type));
    buffers.for_each(tensor.elements, widest, [&](element_range window) {
      const auto is_in = [&](const tensor_part& part) {
        return own_range(part.place, window).size() > 0;
      };
      if (std::none_of(tensor.parts.begin(), tensor.parts.end(), is_in)) return;
      model.read(buffers.window.data(), *matched.sources[i], window);
      fill_parts(mover, tensor, buffers, type, window);
    });
  }
  return result;
}

}  // namespace LOCKSTEP_ABI
}  // namespace detail

inline namespace LOCKSTEP_ABI {

LOCKSTEP_LAZY_DEFINITION
safetensors_contents list_safetensors(const std::string& path, call_site site) {
  const detail::stored_model model({"list_safetensors", site}, path);
  safetensors_contents contents{{}, model.metadata};
  for (const auto& [name, found] : model.catalog)
    contents.tensors.push_back(static_cast<const stored_tensor&>(*found.entry));
  return contents;
}

}  // namespace LOCKSTEP_ABI
}  // namespace lockstep
