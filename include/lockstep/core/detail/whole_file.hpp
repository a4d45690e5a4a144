// Files that are written whole or not at all.
#pragma once

#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <cstdio>
#include <string>
#include <string_view>
#include <system_error>

#include "lockstep/core/error.hpp"

namespace lockstep::detail {

[[noreturn]] LOCKSTEP_COLD void refuse_path(const call_info& call, const std::string& path,
                                            int code, std::string_view remedy) {
  call.refuse("path", text("\"", path, "\""),
              text(std::generic_category().message(code), ", so ", remedy));
}

/// The system would read such a path only up to its NUL, and so name another file.
inline void require_plain_path(const call_info& call, const std::string& path) {
  if (path.find('\0') != std::string::npos) {
    call.refuse("path", text("\"", path.c_str(), "\" with a NUL byte and more"),
                "remove that byte");
  }
}

/// Through a draft of its own, so that writers on any machines may name the same file.
inline void write_whole_file(const call_info& call, const std::string& path,
                             std::string_view bytes) {
  require_plain_path(call, path);
  unsigned long long nonce = 0;
  if (::getentropy(&nonce, sizeof nonce) != 0) nonce = static_cast<unsigned>(::gettid());
  const std::string draft = text(path, ".", nonce >> 16, ".tmp");
  std::FILE* const file = std::fopen(draft.c_str(), "wxe");
  if (file == nullptr)
    refuse_path(call, path, errno, "name a file in a folder that can be written");
  bool is_written = std::fwrite(bytes.data(), 1, bytes.size(), file) == bytes.size() &&
                    std::fflush(file) == 0 && (::fsync(::fileno(file)) == 0 || errno == EINVAL);
  is_written = std::fclose(file) == 0 && is_written;
  if (is_written && std::rename(draft.c_str(), path.c_str()) == 0) return;
  const int code = errno;
  static_cast<void>(std::remove(draft.c_str()));
  refuse_path(call, path, code, "name a file in a folder that can be written");
}

/// At most `most` bytes from its start.
inline std::string read_file_start(const call_info& call, const std::string& path,
                                   std::size_t most) {
  require_plain_path(call, path);
  std::string bytes(most, '\0');
  std::FILE* const file = std::fopen(path.c_str(), "re");
  if (file == nullptr) refuse_path(call, path, errno, "name a file that can be read");
  bytes.resize(std::fread(bytes.data(), 1, most, file));
  const int code = std::ferror(file) != 0 ? errno : 0;
  static_cast<void>(std::fclose(file));
  if (code != 0) refuse_path(call, path, code, "name a file that can be read");
  return bytes;
}

}  // namespace lockstep::detail
