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

/// Writes a temporary file with a random name and renames it, so that writers on several machines
/// may name the same file.
LOCKSTEP_LAZY
void write_whole_file(const call_info& call, const std::string& path, std::string_view bytes) {
  require_plain_path(call, path);
  unsigned long long nonce = 0;
  if (::getentropy(&nonce, sizeof nonce) != 0) nonce = static_cast<unsigned>(::gettid());
  const std::string temporary = text(path, ".", nonce >> 16, ".tmp");
  std::FILE* const file = std::fopen(temporary.c_str(), "wxe");
  if (file == nullptr)
    refuse_path(call, path, errno, "name a file in a folder that can be written");
  bool is_written = std::fwrite(bytes.data(), 1, bytes.size(), file) == bytes.size() &&
                    std::fflush(file) == 0 && (::fsync(::fileno(file)) == 0 || errno == EINVAL);
  is_written = std::fclose(file) == 0 && is_written;
  if (is_written && std::rename(temporary.c_str(), path.c_str()) == 0) return;
  const int code = errno;
  static_cast<void>(std::remove(temporary.c_str()));
  refuse_path(call, path, code, "name a file in a folder that can be written");
}

/// Reads the first `max_bytes` of a file, or all of a shorter one.
LOCKSTEP_LAZY
std::string read_file_start(const call_info& call, const std::string& path, std::size_t max_bytes) {
  require_plain_path(call, path);
  std::string bytes(max_bytes, '\0');
  std::FILE* const file = std::fopen(path.c_str(), "re");
  if (file == nullptr) refuse_path(call, path, errno, "name a file that can be read");
  bytes.resize(std::fread(bytes.data(), 1, max_bytes, file));
  const int code = std::ferror(file) != 0 ? errno : 0;
  static_cast<void>(std::fclose(file));
  if (code != 0) refuse_path(call, path, code, "name a file that can be read");
  return bytes;
}

}  // namespace lockstep::detail
