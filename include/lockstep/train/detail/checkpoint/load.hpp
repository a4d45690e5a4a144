// Loads a checkpoint. Rank 0 reads it twice: to check every byte, and then to send it.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "lockstep/train/detail/checkpoint/directory.hpp"
#include "lockstep/train/detail/checkpoint/impl.hpp"
#include "lockstep/train/detail/safetensors/match.hpp"
#include "lockstep/train/detail/safetensors/ranks.hpp"
#include "lockstep/train/detail/safetensors/windows.hpp"

namespace lockstep::detail {

inline constexpr const char* if_checkpoint_damaged =
    "load an earlier step, or remove this checkpoint's folder";

/// The folder of `step`, or of the latest if that is -1. It is empty if there is no checkpoint.
LOCKSTEP_LAZY
LOCKSTEP_COLD std::string find_checkpoint(const named_file& directory, std::int64_t step) {
  const std::vector<step_folder> steps = steps_in(directory);
  for (const step_folder& each : steps) {
    if (step < 0 || each.step == step) return directory.child(each.name()).path;
  }
  if (steps.empty() &&
      (directory.child(manifest_name).exists() || directory.child(tensor_file_names[1]).exists()))
    return directory.path;
  if (step < 0) return {};
  directory.refuse(text("holds no checkpoint of step ", step),
                   steps.empty() ? "name another directory" : "its latest is " + steps[0].name());
}

/// Rank 0's open files.
LOCKSTEP_LAZY
struct basic_open_checkpoint {
  std::string folder;
  std::string json;
  std::vector<stored_file> files;

  /// A job that is saving there may remove the folder just found. Then a later one is taken.
  void open(const named_file& directory, std::int64_t step) {
    for (folder = find_checkpoint(directory, step); !folder.empty();) {
      try {
        return open_folder({directory.call, folder, if_checkpoint_damaged}, step);
      } catch (const file_error&) {
        if (std::exchange(folder, find_checkpoint(directory, step)) == folder || folder.empty())
          throw;
      }
    }
  }

  void open_folder(const named_file& at, std::int64_t step) {
    const auto present = [&](std::string_view name) {
      named_file file = at.child(name);
      if (!file.exists() && errno == ENOENT)
        at.refuse(text("is damaged, or not a lockstep checkpoint: it lacks ", name), at.if_damaged);
      return file;
    };
    const input_file source(present(manifest_name));
    json = source.whole_text(longest_manifest);
    const manifest contents = parse_manifest(source.name, json);
    if (step >= 0 && contents.step != step)
      at.refuse(text("holds step ", contents.step, ", not ", step), "ask for that step");
    files.clear();
    for (std::size_t i = 0; i < tensor_file_count; ++i) {
      const stored_file& file = files.emplace_back(present(tensor_file_names[i]));
      if (sha256_hex(file.json) != contents.files[i].header_sha256)
        file.name.refuse_damaged("its header is not the one that the manifest describes");
    }
  }
};
using open_checkpoint = basic_open_checkpoint<>;

/// One file of tensors, as every rank knows it.
struct file_to_load {
  named_file name;
  file_header header;
  std::map<std::string, std::uint64_t> digests;
  std::vector<const listed_tensor*> targets = {};  ///< This rank's, or null, for each stored one.
};

inline namespace LOCKSTEP_BUILD {

/// With a disk for each machine, rank 0 may have moved, and would silently start from an old step.
/// The others look first, so that a job which is saving there cannot put them ahead.
LOCKSTEP_LAZY
LOCKSTEP_COLD open_checkpoint open_on_first_rank(const collective_call& coll,
                                                 const named_file& directory, std::int64_t step) {
  const auto latest_here = [&]() -> std::int64_t {
    try {
      const std::vector<step_folder> steps = steps_in(directory);
      return steps.empty() ? -1 : steps[0].step;
    } catch (const file_error&) {
      return -1;
    }
  };
  const std::vector<std::int64_t> seen = coll.share(step < 0 ? latest_here() : -1);
  open_checkpoint found;
  on_first_rank(coll, [&] {
    const auto latest = std::max_element(seen.begin(), seen.end());
    if (*latest > seen[0] && *latest > latest_here()) {
      const std::vector<int> members = coll.members();
      directory.refuse(
          text("holds step ", *latest, " as rank ", members[to_size(latest - seen.begin())],
               " sees it, but not as rank ", members[0], " does, which reads it"),
          "copy that checkpoint to its machine, or use a shared file system");
    }
    found.open(directory, step);
  });
  broadcast_text(coll, found.folder);
  broadcast_text(coll, found.json);
  return found;
}

/// Sets `targets`. Every listed tensor must be stored, and every stored one listed by some rank.
LOCKSTEP_LAZY
LOCKSTEP_COLD void match_file(const collective_call& coll, file_to_load& file,
                              const std::vector<listed_tensor>& tensors) {
  constexpr const char* remedy = "load a checkpoint of this model and optimizer";
  const std::vector<header_entry>& entries = file.header.tensors;
  tensor_catalog catalog;
  for (const header_entry& each : entries) catalog.emplace(each.name, catalog_entry{&each, 0});
  // A digest is a key times a number that depends only on the bytes.
  const auto are_equal = [&](const catalog_entry& a, const catalog_entry& b) {
    return file.digests[a.entry->name] * stored_digest(*b.entry, 0) ==
           file.digests[b.entry->name] * stored_digest(*a.entry, 0);
  };
  file.targets.resize(entries.size());
  together(coll, [&] {
    const matched_list matched =
        match_tensors(file.name, catalog, tensors, match_rules{.are_equal = are_equal});
    if (!matched.missing.empty())
      file.name.refuse("lacks " + describe_names(matched.missing), remedy, matched.missing[0]);
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      if (const catalog_entry* const source = matched.sources[i])
        file.targets[to_size(source->entry - entries.data())] = &tensors[i];
    }
  });
  std::vector<std::int64_t> is_listed;
  for (const auto& [name, each] : catalog) is_listed.push_back(each.is_listed ? 1 : 0);
  all_reduce_words(coll, is_listed.data(), is_listed.size() * sizeof is_listed[0], op::max);
  std::vector<std::string> unlisted;
  for (std::size_t i = 0; const auto& [name, each] : catalog) {
    if (is_listed[i++] == 0) unlisted.emplace_back(name);
  }
  if (!unlisted.empty())
    file.name.refuse("has the unlisted " + describe_names(unlisted), remedy, unlisted[0]);
}

/// Rank 0 reads `source` and checks its digests. With `fills`, all ranks fill their targets too.
LOCKSTEP_LAZY
void read_checkpoint_file(const collective_call& coll, tensor_mover& mover,
                          const window_buffers& buffers, const stored_file* source,
                          file_to_load& file, bool fills) {
  std::byte* const bytes = buffers.window.data();
  for (std::size_t i = 0; i < file.targets.size(); ++i) {
    const header_entry& entry = file.header.tensors[i];
    const std::int64_t size = size_of(entry.known_type);
    std::uint64_t sum = 0;
    buffers.for_each(entry.elements(), size, [&](element_range window) {
      on_first_rank(coll, [&] {
        source->read_elements(bytes, entry, window.begin, window.end);
        sum += digest_sum_of_bytes(mover.level, bytes, window.begin * size, window.size() * size);
        if (window.end < entry.elements() || stored_digest(entry, sum) == file.digests[entry.name])
          return;
        file.name.refuse_damaged(fills
                                     ? "it changed during the load, which has written some tensors"
                                     : "its bytes do not have the manifest's digest",
                                 entry.name);
      });
      if (!fills) return;
      broadcast_window(coll, mover, {bytes, window.size() * size});
      if (file.targets[i] != nullptr)
        fill_parts(mover, *file.targets[i], buffers, entry.known_type, window);
    });
  }
}

}  // namespace LOCKSTEP_BUILD

inline namespace LOCKSTEP_ABI {

LOCKSTEP_LAZY_DEFINITION
std::optional<checkpoint_info> load_folder(tensor_mover& mover, communicator& comm,
                                           const load_checkpoint_args& args) {
  const call_info& call = mover.call;
  std::optional<checkpoint_info> loaded;
  run_on_files(call, comm, [&](const collective_call& coll) {
    const named_file directory = given_file(call, "directory", args.directory);
    const std::int64_t step = args.step ? require_at_least(call, "step", *args.step, 0) : -1;
    const window_buffers buffers(call, require_bucket_bytes(call, args.bucket_bytes));
    const named_tensors* const lists[] = {&args.weights.given(), &args.state};
    std::vector<listed_tensor> listed[tensor_file_count];
    for (std::size_t i = 0; i < tensor_file_count; ++i) {
      listed[i] =
          list_tensors(call, tensor_list_names[i], *lists[i], mover.space, use::write, mover.probe);
    }
    coll.begin(call_terms{.label = args.label,
                          .settings = {{{"step", step}, {"bucket_bytes", args.bucket_bytes}}}});
    const open_checkpoint found = open_on_first_rank(coll, directory, step);
    if (found.folder.empty()) return;
    const named_file folder{call, found.folder, if_checkpoint_damaged};
    const manifest contents = parse_manifest(folder.child(manifest_name), found.json);

    std::int64_t wanted = args.state.empty() ? 1 : 2;
    all_reduce_words(coll, &wanted, sizeof wanted, op::max);
    const bool is_root = coll.rank() == 0;
    std::vector<file_to_load> files;
    for (std::size_t i = 0; i < to_size(wanted); ++i) {
      const named_file name = folder.child(tensor_file_names[i]);
      std::string json = is_root ? found.files[i].json : "";
      broadcast_text(coll, json);
      files.push_back({name, parse_header(name, json), contents.files[i].digests});
      match_file(coll, files[i], listed[i]);
    }
    for (const bool fills : {false, true}) {
      for (std::size_t i = 0; i < files.size(); ++i) {
        read_checkpoint_file(coll, mover, buffers, is_root ? &found.files[i] : nullptr, files[i],
                             fills);
      }
    }
    loaded = {contents.step, contents.metadata, found.folder};
  });
  return loaded;
}

}  // namespace LOCKSTEP_ABI
}  // namespace lockstep::detail
