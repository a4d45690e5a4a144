// A file's path with the errors about it, and reading and writing that throw those.
#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

#include "lockstep/core/detail/checked_size.hpp"
#include "lockstep/core/detail/whole_file.hpp"
#include "lockstep/train/file_error.hpp"

namespace lockstep::detail {

/// Longer than `quoted`, since tensors' names and paths differ at their ends.
LOCKSTEP_LAZY_COLD std::string quoted_name(std::string_view name) {
  return text("\"", shortened(name, 4096), "\"");
}

LOCKSTEP_LAZY
struct basic_named_file {
  call_info call;
  std::string path;
  const char* if_damaged = "get a whole copy of it";

  /// "<path> <what>; <remedy>"
  [[noreturn]] LOCKSTEP_COLD void refuse(std::string_view what, std::string_view remedy,
                                         std::string_view tensor = {}, int code = 0) const {
    auto made = call.make<file_error>(text(quoted_name(path), " ", what, "; ", remedy));
    made.path = path;
    made.tensor = tensor;
    made.code = code;
    throw std::move(made);
  }

  [[noreturn]] LOCKSTEP_COLD void refuse_damaged(std::string_view how,
                                                 std::string_view tensor = {}) const {
    refuse(text("is damaged", tensor.empty() ? "" : " at tensor " + quoted_name(tensor), ": ", how),
           if_damaged, tensor);
  }

  /// Throws unless the `errno` of `code` is 0. `done` is such as "written".
  void require(const char* done, int code) const {
    if (code == 0) return;
    const char* remedy = "check the path, its permissions and the disk";
    if (code == ENOSPC || code == EDQUOT) remedy = "free some space";
    if (code == EFBIG) remedy = "raise `ulimit -f`, or use another file system";
    if (code == EMFILE) remedy = "raise `ulimit -n`";
    refuse(text("cannot be ", done, ": ", std::generic_category().message(code)), remedy, {}, code);
  }

  /// For the result of a system call, which is negative if it failed.
  void require_call(const char* done, std::int64_t result) const {
    require(done, result < 0 ? errno : 0);
  }

  [[nodiscard]] basic_named_file child(std::string_view name) const {
    return {call, text(path, path.ends_with('/') ? "" : "/", name), if_damaged};
  }

  /// A link counts, even if it leads nowhere.
  [[nodiscard]] bool exists() const noexcept {
    struct stat status = {};
    return ::lstat(path.c_str(), &status) == 0;
  }

  /// Waits until the names in this folder are on disk. One that may not be listed cannot be synced.
  void sync_folder() const {
    const descriptor folder(
        ::open(path.empty() ? "." : path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    if (!folder && errno == EACCES) return;
    require("synced", folder ? write_all(folder, {}) : errno);
  }
};
using named_file = basic_named_file<>;

/// The path that a caller gave as `argument`.
LOCKSTEP_LAZY
LOCKSTEP_COLD named_file given_file(const call_info& call, const char* argument,
                                    const std::string& path) {
  if (path.empty()) call.refuse(argument, "empty", "give a path");
  require_plain_path(call, path);
  return {call, path};
}

/// A regular file. It stays readable if another job removes it.
LOCKSTEP_LAZY
struct basic_input_file {
  explicit basic_input_file(named_file given)
      : name(std::move(given)),
        file(::open(name.path.c_str(), O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC)) {
    name.require_call("opened", file.get());
    struct stat status = {};
    name.require_call("read", ::fstat(file.get(), &status));
    if (!S_ISREG(status.st_mode)) name.refuse("is not a regular file", "name a file on a disk");
    size = status.st_size;
  }

  void read(void* to, std::int64_t from, std::int64_t bytes) const {
    for (std::int64_t done = 0; done < bytes;) {
      const ssize_t got =
          ::pread(file.get(), static_cast<char*>(to) + done, to_size(bytes - done), from + done);
      if (got < 0 && errno == EINTR) continue;
      name.require_call("read", got);
      if (got == 0) name.refuse("was cut off while it was read", "load it once it is written");
      done += got;
    }
  }

  [[nodiscard]] std::string text_at(std::int64_t from, std::int64_t bytes) const {
    std::string out(to_size(bytes), '\0');
    read(out.data(), from, bytes);
    return out;
  }

  [[nodiscard]] std::string whole_text(std::int64_t most) const {
    if (size > most) name.refuse(text("has ", size, " bytes, of at most ", most), name.if_damaged);
    return text_at(0, size);
  }

  named_file name;
  descriptor file;
  std::int64_t size = 0;
};
using input_file = basic_input_file<>;

/// Appends to a file that starts empty. The disk works meanwhile, so the last sync is short.
LOCKSTEP_LAZY
struct basic_file_appender {
  const named_file& name;
  const descriptor& file;
  std::int64_t written = 0;

  void operator()(std::string_view bytes) {
    constexpr std::int64_t stretch = 8 << 20;
    name.require("written", write_unsynced(file, bytes));
    const std::int64_t from = written / stretch * stretch;
    const std::int64_t to = (written += std::ssize(bytes)) / stretch * stretch;
    // Only a hint. The sync at the end reports any error.
    if (to > from) ::sync_file_range(file.get(), from, to - from, SYNC_FILE_RANGE_WRITE);
  }
};
using file_appender = basic_file_appender<>;

}  // namespace lockstep::detail
