// Copies an error to bytes and back, so that `run_processes` can rethrow a child's in the parent.
// Each error type lists its own fields in a friend, `for_each_field`.
#pragma once

#include <cstddef>
#include <cstring>
#include <exception>
#include <string>
#include <type_traits>

#include "lockstep/core/detail/text.hpp"

namespace lockstep::detail {

/// Writes or reads fields in turn. What does not fit is cut, at the same place in both directions.
struct error_archive {
  static constexpr std::size_t capacity = std::size_t{256} << 10;

  char* bytes;
  bool is_writing;
  std::size_t used = 0;

  template <class... Fields>
  void operator()(Fields&... fields) {
    (copy(fields), ...);
  }

  /// A number, or a string or vector of what it takes.
  template <class Field>
  LOCKSTEP_COLD void copy(Field& field) {
    if constexpr (std::is_scalar_v<Field>) {
      if (sizeof field > capacity - used) return;
      is_writing ? std::memcpy(bytes + used, &field, sizeof field)
                 : std::memcpy(&field, bytes + used, sizeof field);
      used += sizeof field;
    } else {
      std::size_t count = field.size() < capacity / 4 ? field.size() : capacity / 4;
      if constexpr (std::is_same_v<Field, std::string>)
        count = whole_characters(field, count).size();
      copy(count);
      if (count > capacity - used) count = capacity - used;
      if (!is_writing) field.resize(count);
      for (std::size_t i = 0; i < count; ++i) copy(field[i]);
    }
  }
};

/// False, with nothing written, unless `thrown` is an `Error`.
template <class Error>
LOCKSTEP_COLD bool save_error(const std::exception_ptr& thrown, error_archive out) {
  try {
    std::rethrow_exception(thrown);
  } catch (Error& cause) {
    std::string message = cause.what();
    out(message, cause.operation, cause.file, cause.line);
    for_each_field(cause, out);
    return true;
  } catch (...) {
    return false;
  }
}

template <class Error>
LOCKSTEP_COLD std::exception_ptr load_error(error_archive in) {
  std::string message;
  in(message);
  Error made(message);
  in(made.operation, made.file, made.line);
  for_each_field(made, in);
  return std::make_exception_ptr(made);
}

struct error_codec {
  bool (*save)(const std::exception_ptr& thrown, error_archive out);
  std::exception_ptr (*load)(error_archive in);
};

template <class Error>
constexpr error_codec codec_of() noexcept {
  return {save_error<Error>, load_error<Error>};
}

/// Makes known an error type from an optional header, which `run_processes` cannot include. It is
/// a static member of that type. The list changes only while a program or library loads or unloads.
class LOCKSTEP_SHARED registered_error {
 public:
  explicit registered_error(error_codec functions) noexcept : codec(functions) { first = this; }
  registered_error(const registered_error&) = delete;
  registered_error& operator=(const registered_error&) = delete;

  ~registered_error() {
    registered_error** link = &first;
    while (*link != nullptr && *link != this) link = &(*link)->next;
    if (*link == this) *link = next;
  }

  static inline registered_error* first = nullptr;
  error_codec codec;
  registered_error* next = first;
};

}  // namespace lockstep::detail
