// A directory of checkpoints. Each is a folder that gets its name, step-N, only once it is whole
// and on disk, and that loses its name before any of its files is removed.
#pragma once

#include <dirent.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <cstdio>
#include <memory>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "lockstep/train/detail/checkpoint/manifest.hpp"

namespace lockstep::detail {

/// A step that is saved again gets a new folder, since a folder cannot be replaced at once.
struct step_folder {
  std::int64_t step = -1;
  std::int64_t repeat = 0;

  [[nodiscard]] std::string name() const {
    return repeat == 0 ? text("step-", step) : text("step-", step, ".", repeat);
  }
  auto operator<=>(const step_folder&) const = default;
};

LOCKSTEP_LAZY
LOCKSTEP_COLD std::vector<std::string> names_in(const named_file& folder) {
  struct close {
    void operator()(DIR* open) const noexcept { ::closedir(open); }
  };
  const std::unique_ptr<DIR, close> listing(::opendir(folder.path.c_str()));
  folder.require("listed", listing ? 0 : errno);
  std::vector<std::string> names;
  for (errno = 0; const dirent* const each = ::readdir(listing.get()); errno = 0) {
    const std::string_view name = each->d_name;
    if (name != "." && name != "..") names.emplace_back(name);
  }
  folder.require("listed", errno);
  return names;
}

/// The latest first. There are none in a directory that is absent.
LOCKSTEP_LAZY
LOCKSTEP_COLD std::vector<step_folder> steps_in(const named_file& directory) {
  std::vector<step_folder> steps;
  if (!directory.exists() && errno == ENOENT) return steps;
  for (const std::string_view name : names_in(directory)) {
    if (!name.starts_with("step-")) continue;
    const auto number = [](std::string_view digits) {
      return parse_number<std::int64_t>(digits, 0, INT64_MAX).value_or(0);
    };
    const std::size_t dot = name.find('.');
    const step_folder each{number(name.substr(0, dot).substr(5)), number(name.substr(dot + 1))};
    if (each.name() == name && each.repeat < INT64_MAX) steps.push_back(each);
  }
  std::sort(steps.rbegin(), steps.rend());
  return steps;
}

/// Makes a folder and those above it, and waits until they are on disk.
LOCKSTEP_LAZY
LOCKSTEP_COLD void make_folders(const named_file& folder) {
  for (std::size_t end = 0; end != std::string::npos;) {
    end = folder.path.find('/', end + 1);
    const named_file each{folder.call, folder.path.substr(0, end)};
    if (each.exists()) continue;
    each.require("made", ::mkdir(each.path.c_str(), 0777) == 0 || errno == EEXIST ? 0 : errno);
    named_file{folder.call, folder_of(each.path)}.sync_folder();
  }
}

LOCKSTEP_LAZY
LOCKSTEP_COLD descriptor create_file(const named_file& name) {
  descriptor file(::open(name.path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  name.require_call("made", file.get());
  return file;
}

/// Rank 0's checkpoint in the making. Unless it is committed, nothing is left of it.
LOCKSTEP_LAZY
class basic_checkpoint_draft {
 public:
  basic_checkpoint_draft(named_file directory, std::int64_t step, bool links_weights)
      : directory_(std::move(directory)), folder_(hidden_folder()) {
    if (directory_.child(manifest_name).exists())
      directory_.refuse("is one checkpoint's folder", "name the directory above it");
    make_folders(directory_);
    const bool had_lock = directory_.child(lock_name).exists();
    lock();
    const std::vector<step_folder> steps = steps_in(directory_);
    const step_folder latest = steps.empty() ? step_folder{} : steps[0];
    if (latest.step > step) {
      directory_.refuse(text("holds ", latest.name(), ", which is later than step ", step),
                        "resume from it, remove the later folders, or use another directory");
    }
    // Checkpoints with no lock beside them are a copy, which may have left out the hidden files.
    if (links_weights) claim_link(/*is_copy=*/!had_lock && !steps.empty());
    final_ = {step, latest.step == step ? latest.repeat + 1 : 0};
    for (const std::string& name : names_in(directory_)) {
      if (name.starts_with(hidden_prefix)) remove(directory_.child(name));
    }
    folder_.require_call("made", ::mkdir(folder_.path.c_str(), 0777));
  }

  basic_checkpoint_draft(const basic_checkpoint_draft&) = delete;
  basic_checkpoint_draft& operator=(const basic_checkpoint_draft&) = delete;

  ~basic_checkpoint_draft() {
    remove_hidden(folder_);
    ::flock(lock_.get(), LOCK_UN);  // A child that was forked meanwhile would hold it.
  }

  [[nodiscard]] const named_file& folder() const noexcept { return folder_; }
  [[nodiscard]] std::string final_path() const { return directory_.child(final_.name()).path; }

  /// Before `commit`. After it, a kill at the last step would leave stale weights there for good.
  void link_weights() const {
    const named_file weights = folder_.child(model_file_name);
    const named_file link = folder_.child(link_name);
    if (::link(weights.path.c_str(), link.path.c_str()) != 0) {
      const input_file from(weights);
      const descriptor to = create_file(link);
      while (const ssize_t sent = ::sendfile(to.get(), from.file.get(), nullptr, 1 << 30))
        link.require("written", sent > 0 || errno == EINTR ? 0 : errno);
      link.require("written", write_all(to, {}));
    }
    const named_file target = directory_.child(model_file_name);
    target.require_call("replaced", std::rename(link.path.c_str(), target.path.c_str()));
    directory_.sync_folder();
  }

  /// The folder's files are on disk. Once its name is too, all but `keep` checkpoints are removed.
  void commit(std::int64_t keep) const {
    folder_.sync_folder();
    const named_file target = directory_.child(final_.name());
    target.require_call("made", std::rename(folder_.path.c_str(), target.path.c_str()));
    directory_.sync_folder();
    std::int64_t kept_step = final_.step;
    for (const step_folder& each : steps_in(directory_)) {
      const named_file old = directory_.child(each.name());
      if (each >= final_ || !is_only_ours(old)) continue;
      if (each.step == kept_step || keep == 1) {
        remove(old);
      } else {
        kept_step = each.step;
        --keep;
      }
    }
  }

 private:
  static constexpr std::string_view hidden_prefix = ".lockstep-unfinished-";
  static constexpr std::string_view lock_name = ".lockstep-lock";
  static constexpr std::string_view link_name = "link";
  static constexpr std::string_view own_names[4] = {link_name, tensor_file_names[0],
                                                    tensor_file_names[1], manifest_name};

  [[nodiscard]] named_file hidden_folder() const {
    return directory_.child(text(hidden_prefix, temporary_number()));
  }

  /// The kernel drops it if this process dies. Where the file system has no locks, another job can
  /// make this save fail, by taking its folder away, but cannot damage a checkpoint.
  void lock() {
    const named_file name = directory_.child(lock_name);
    lock_ = descriptor(::open(name.path.c_str(), O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666));
    name.require_call("opened", lock_.get());
    if (::flock(lock_.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
      directory_.refuse("is locked by another job, which is saving there",
                        "end that job, or give each its own directory", {}, EWOULDBLOCK);
    }
  }

  /// The weights there may be a pretrained model's only copy. They are a save's if the lock's file
  /// is not empty, which is on disk before the first link.
  void claim_link(bool is_copy) const {
    const named_file weights = directory_.child(model_file_name);
    const bool has_weights = weights.exists();
    const named_file mark = directory_.child(lock_name);
    struct stat status = {};
    mark.require_call("read", ::fstat(lock_.get(), &status));
    if (status.st_size > 0) return;
    if (has_weights && !is_copy) {
      weights.refuse("is not a checkpoint's, and link_weights would replace it",
                     "save to another directory, or remove that file", {}, EEXIST);
    }
    mark.require("written", write_all(lock_, "linked\n"));
  }

  static bool is_folder(const named_file& name) noexcept {
    struct stat status = {};
    return ::lstat(name.path.c_str(), &status) == 0 && S_ISDIR(status.st_mode);
  }

  /// Whether a folder is no link, and holds a manifest of this version and no one else's file.
  static bool is_only_ours(const named_file& folder) {
    if (!is_folder(folder)) return false;
    try {
      for (const std::string& name : names_in(folder)) {
        if (std::count(own_names + 1, std::end(own_names), name) == 0) return false;
      }
      const std::string start = manifest_start();
      return input_file(folder.child(manifest_name)).text_at(0, std::ssize(start)) == start;
    } catch (const file_error&) {
      return false;
    }
  }

  /// What cannot be removed stays, and the next save tries again. So does a link to a folder.
  void remove(const named_file& folder) const {
    const named_file hidden = hidden_folder();
    if (is_folder(folder) && std::rename(folder.path.c_str(), hidden.path.c_str()) == 0)
      remove_hidden(hidden);
  }

  static void remove_hidden(const named_file& hidden) noexcept {
    const descriptor folder(
        ::open(hidden.path.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
    if (!folder) return;
    // Each name is a whole literal, and so ends with a NUL.
    for (const std::string_view name : own_names) ::unlinkat(folder.get(), &name.front(), 0);
    ::rmdir(hidden.path.c_str());
  }

  named_file directory_;
  named_file folder_;
  descriptor lock_;
  step_folder final_;
};
using checkpoint_draft = basic_checkpoint_draft<>;

}  // namespace lockstep::detail
