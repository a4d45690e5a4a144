// Finds a list's tensors among the stored ones, and refuses those of another model.
#pragma once

#include <cstddef>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/train/detail/safetensors/format.hpp"

namespace lockstep::detail {

struct catalog_entry {
  const header_entry* entry;
  std::size_t file;  ///< Which of the model's files holds it.
  bool is_listed = false;
};

using tensor_catalog = std::map<std::string_view, catalog_entry>;

struct match_rules {
  std::string_view prefix = {};
  bool converts = false;
  const char* if_other_dtype = "give it that dtype";
  /// Whether two tensors of one dtype and shape have the same bytes.
  function_ref<bool(const catalog_entry&, const catalog_entry&)> are_equal;
};

struct matched_list {
  /// For each listed tensor, what fills it. It is null for the later names of a tie.
  std::vector<const catalog_entry*> sources;
  std::vector<std::string> missing;
};

/// Such as: tensor "a", and 2 more: "b", "c"
LOCKSTEP_LAZY_COLD std::string describe_names(const std::vector<std::string>& names) {
  std::string out = "tensor " + quoted_name(names[0]);
  for (std::size_t i = 1; i < lesser<std::size_t>(names.size(), 4); ++i)
    out += (i == 1 ? text(" and ", names.size() - 1, " more: ") : ", ") + quoted_name(names[i]);
  return names.size() > 4 ? out + ", ..." : out;
}

LOCKSTEP_LAZY
LOCKSTEP_COLD void require_fit(const named_file& file, const header_entry& entry,
                               const listed_tensor& tensor, const match_rules& rules) {
  const bool can_convert = entry.type && is_real(entry.known_type) && is_real(tensor.type);
  const bool has_shape = entry.shape == tensor.shape;
  if (has_shape && (entry.type == tensor.type || (rules.converts && can_convert))) return;
  const char* remedy = can_convert ? rules.if_other_dtype : "give it that dtype";
  if (!has_shape) remedy = "load a file of this model";
  if (!entry.type) remedy = "lockstep has no such dtype";
  file.refuse(text("has tensor ", quoted_name(entry.name), " as ",
                   entry.type ? name_of(entry.known_type) : shortened(entry.stored_type, 16), " ",
                   describe_shape(entry.shape), ", but it is listed as ", name_of(tensor.type), " ",
                   describe_shape(tensor.shape)),
              remedy, entry.name);
}

/// Marks what the list names in `catalog`.
LOCKSTEP_LAZY
LOCKSTEP_COLD matched_list match_tensors(const named_file& file, tensor_catalog& catalog,
                                         const std::vector<listed_tensor>& tensors,
                                         const match_rules& rules) {
  std::set<std::string_view> names;
  for (const listed_tensor& each : tensors) names.insert(each.name);
  const auto find = [&](const std::string& name) -> catalog_entry* {
    auto found = catalog.find(name);
    if (found == catalog.end()) {
      const std::string other = name.starts_with(rules.prefix) ? name.substr(rules.prefix.size())
                                                               : text(rules.prefix, name);
      if (!names.contains(other)) found = catalog.find(other);
    }
    return found == catalog.end() ? nullptr : &found->second;
  };
  matched_list matched{std::vector<const catalog_entry*>(tensors.size()), {}};
  for (const listed_tensor& each : tensors) {
    catalog_entry* const found = find(each.name);
    if (found == nullptr) continue;
    require_fit(file, *found->entry, each, rules);
    found->is_listed = true;
    const catalog_entry*& source = matched.sources[each.tied_to];
    if (source == nullptr) source = found;
    if (source == found) continue;
    if (source->entry->type != found->entry->type || !rules.are_equal(*source, *found)) {
      file.refuse(text("has different values in tensors ", quoted_name(source->entry->name),
                       " and ", quoted_name(found->entry->name), ", which the list ties"),
                  "give each its own memory", found->entry->name);
    }
  }
  for (const listed_tensor& each : tensors) {
    // With only empty parts, a tie cannot be seen. A rank that has elements of it will speak.
    if (matched.sources[each.tied_to] == nullptr && (each.is_whole || !each.parts.empty()))
      matched.missing.push_back(each.name);
  }
  return matched;
}

}  // namespace lockstep::detail
