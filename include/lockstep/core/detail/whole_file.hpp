// Files that are written whole or not at all.
#pragma once

#include <fcntl.h>
#include <pthread.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <cstddef>
#include <cstdio>
#include <ctime>
#include <string>
#include <string_view>
#include <system_error>

#include "lockstep/core/detail/descriptor.hpp"
#include "lockstep/core/detail/environment.hpp"
#include "lockstep/core/detail/signals.hpp"
#include "lockstep/core/error.hpp"

namespace lockstep::detail {

LOCKSTEP_LAZY_COLD [[noreturn]] void refuse_path(const call_info& call, const std::string& path,
                                                 int code, std::string_view remedy) {
  call.refuse("path", text("\"", path, "\""),
              text(std::generic_category().message(code), ", so ", remedy));
}

/// Refuses a path with a NUL byte. The system would stop reading there, and so open another file.
LOCKSTEP_LAZY
void require_plain_path(const call_info& call, const std::string& path) {
  if (path.find('\0') != std::string::npos) {
    call.refuse("path", text("\"", path.c_str(), "\" with a NUL byte and more"),
                "remove that byte");
  }
}

/// Up to and including the last slash.
inline std::string folder_of(const std::string& path) {
  return path.substr(0, path.rfind('/') + 1);
}

/// Where the symbolic links at `path` lead, whether or not a file is there. It is empty if one of
/// them is a descriptor's, as /dev/stdout is: the descriptor would not follow a file that is
/// replaced. `appends` then says whether that descriptor does, as after `>> job.log`.
LOCKSTEP_LAZY
std::string final_name_of(std::string path, bool& appends) {
  constexpr int most_links = 40;  // The kernel's limit.
  struct stat proc = {};
  const bool has_proc = ::stat("/proc/self", &proc) == 0;
  for (int links = 0; links < most_links; ++links) {
    std::string target(PATH_MAX, '\0');
    const ssize_t length = ::readlink(path.c_str(), target.data(), target.size());
    if (length <= 0) break;
    struct stat link = {};
    if (has_proc && ::lstat(path.c_str(), &link) == 0 && link.st_dev == proc.st_dev) {
      const int flags =
          ::fcntl(parse_number(path.substr(path.rfind('/') + 1), 0, INT_MAX).value_or(-1), F_GETFL);
      appends = flags >= 0 && (flags & O_APPEND) != 0;
      return {};
    }
    target.resize(static_cast<std::size_t>(length));
    path = target[0] == '/' ? target : folder_of(path).append(target);
  }
  return path;
}

/// Returns 0, or the `errno` of the failure.
LOCKSTEP_LAZY
int write_unsynced(const descriptor& file, std::string_view bytes) noexcept {
  while (!bytes.empty()) {
    const ssize_t written = ::write(file.get(), bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) return errno;
    if (written > 0) bytes.remove_prefix(static_cast<std::size_t>(written));
  }
  return 0;
}

/// Also waits until the file, or the folder, is on disk.
LOCKSTEP_LAZY
int write_all(const descriptor& file, std::string_view bytes) noexcept {
  if (const int code = write_unsynced(file, bytes)) return code;
  return ::fsync(file.get()) == 0 || errno == EINVAL ? 0 : errno;
}

/// For a FIFO, a device or a descriptor's file. It does not wait for a FIFO to get a reader.
LOCKSTEP_LAZY
int write_in_place(const std::string& path, std::string_view bytes, bool appends) noexcept {
  const descriptor file(
      ::open(path.c_str(), O_WRONLY | (appends ? 0 : O_TRUNC) | O_NOCTTY | O_NONBLOCK | O_CLOEXEC));
  if (!file || ::fcntl(file.get(), F_SETFL, appends ? O_APPEND : 0) != 0) return errno;
  const sigpipe_ignored guard;
  return write_all(file, bytes);
}

/// Copies the owner and the mode, as far as this process and the file system can.
LOCKSTEP_LAZY
void copy_permissions(const struct stat& old, const descriptor& file) noexcept {
  const bool has_group = ::fchown(file.get(), old.st_uid, old.st_gid) == 0 ||
                         ::fchown(file.get(), static_cast<uid_t>(-1), old.st_gid) == 0;
  // Another group gets only what everyone had.
  ::fchmod(file.get(),
           has_group ? old.st_mode & 0777U : (old.st_mode & 0707U) | (old.st_mode & 07U) << 3);
}

/// For a temporary file or folder. It is random, so that writers on several machines do not meet.
LOCKSTEP_LAZY
unsigned long long temporary_number() noexcept {
  unsigned long long nonce = 0;
  return ::getentropy(&nonce, sizeof nonce) == 0 ? nonce >> 16 : static_cast<unsigned>(::gettid());
}

/// Writes a temporary file with a random name and renames it, so that writers on several machines
/// may name the same file. `old` describes the file that is there, if any. `fill` writes the bytes,
/// and returns as `write_all` does.
LOCKSTEP_LAZY
int replace_file(const std::string& name, const struct stat* old,
                 function_ref<int(const descriptor& file)> fill) {
  if (old != nullptr && ::faccessat(AT_FDCWD, name.c_str(), W_OK, AT_EACCESS) != 0 &&
      errno == EACCES)
    return EACCES;
  const std::string temporary = text(folder_of(name), ".lockstep.", temporary_number(), ".tmp");
  int code = 0;
  try {
    const descriptor file(::open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                                 old != nullptr ? 0600 : 0666));
    if (!file) return errno;
    if (old != nullptr) copy_permissions(*old, file);
    code = fill(file);
  } catch (...) {
    ::unlink(temporary.c_str());
    throw;
  }
  if (code == 0 && std::rename(temporary.c_str(), name.c_str()) != 0) code = errno;
  if (code != 0) ::unlink(temporary.c_str());
  return code;
}

/// Follows symbolic links. Replaces a regular file whole or not at all, and writes through any
/// other.
LOCKSTEP_LAZY
void write_whole_file(const call_info& call, const std::string& path, std::string_view bytes) {
  require_plain_path(call, path);
  constexpr const char* remedy = "name a file in a folder that can be written";
  struct stat old = {};
  const bool exists = ::stat(path.c_str(), &old) == 0;
  if (!exists && errno != ENOENT) refuse_path(call, path, errno, remedy);
  bool appends = false;
  const std::string name = exists && !S_ISREG(old.st_mode) ? "" : final_name_of(path, appends);
  const auto fill = [&](const descriptor& file) { return write_all(file, bytes); };
  const int code = name.empty() ? write_in_place(path, bytes, appends)
                                : replace_file(name, exists ? &old : nullptr, fill);
  if (code == ENXIO && S_ISFIFO(old.st_mode))
    refuse_path(call, path, code, "start its reader first");
  if (code == EACCES && exists) refuse_path(call, path, code, "make it and its folder writable");
  if (code != 0) refuse_path(call, path, code, code == EMFILE ? "raise `ulimit -n`" : remedy);
}

/// Reads the first `max_bytes` of a file, or all of a shorter one. `refuse` gets an `errno`, and
/// throws.
LOCKSTEP_LAZY
std::string read_file_start(const call_info& call, const std::string& path, std::size_t max_bytes,
                            function_ref<void(int code)> refuse) {
  require_plain_path(call, path);
  const descriptor file(::open(path.c_str(), O_RDONLY | O_NOCTTY | O_CLOEXEC));
  if (!file) refuse(errno);
  std::string bytes(max_bytes, '\0');
  std::size_t length = 0;
  while (length < max_bytes) {
    const ssize_t got = ::read(file.get(), bytes.data() + length, max_bytes - length);
    if (got == 0) break;
    if (got < 0 && errno != EINTR) refuse(errno);
    if (got > 0) length += static_cast<std::size_t>(got);
  }
  bytes.resize(length);
  return bytes;
}

}  // namespace lockstep::detail
