// Carries an error, with its type and fields, from a forked rank to its parent.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <exception>
#include <string>
#include <type_traits>
#include <vector>

#include "lockstep/core/error.hpp"

namespace lockstep::detail {

/// Calls `visit` on each field of an error.
template <class Error, class Visitor>
void for_each_field(Error& e, Visitor&& visit) {
  const auto each = [&](auto&... fields) { (visit(fields), ...); };
  each(e.operation, e.file, e.line);
  if constexpr (std::is_same_v<Error, argument_error>) each(e.argument, e.value);
  if constexpr (std::is_same_v<Error, shape_error>) each(e.argument, e.actual, e.expected);
  if constexpr (std::is_same_v<Error, index_error>)
    each(e.table, e.row, e.column, e.value, e.bound);
  if constexpr (std::is_same_v<Error, collective_mismatch>) each(e.sequence, e.calls);
  if constexpr (std::is_same_v<Error, peer_failure>) each(e.rank, e.reason);
  if constexpr (std::is_same_v<Error, timeout_error>) each(e.missing, e.seconds);
  if constexpr (std::is_same_v<Error, launch_error>) each(e.setting);
}

/// Lives in zeroed shared memory. What does not fit is cut.
class error_parcel {
 public:
  /// False, with nothing stored, if `thrown` is not one of lockstep's errors.
  bool store(const std::exception_ptr& thrown) {
    for_each_kind([&]<class Error>(int kind, const Error*) {
      if (kind_ != 0) return;
      try {
        std::rethrow_exception(thrown);
      } catch (Error& cause) {
        cursor writer{bytes_, true};
        std::string message = cause.what();
        writer(message);
        for_each_field(cause, writer);
        kind_ = kind;
      } catch (...) {
        return;  // A later kind may match.
      }
    });
    return kind_ != 0;
  }

  /// Null if nothing was stored.
  std::exception_ptr load() {
    std::exception_ptr thrown;
    for_each_kind([&]<class Error>(int kind, const Error*) {
      if (kind != kind_) return;
      cursor reader{bytes_, false};
      std::string message;
      reader(message);
      Error cause(message);
      for_each_field(cause, reader);
      thrown = std::make_exception_ptr(cause);
    });
    return thrown;
  }

 private:
  static constexpr std::size_t capacity = std::size_t{256} << 10;

  /// Writes or reads fields in turn. Both directions cut at the same places.
  struct cursor {
    char* bytes;
    bool writing;
    std::size_t used = 0;

    void move(void* field, std::size_t size) noexcept {
      if (size > capacity - used) return;
      writing ? std::memcpy(bytes + used, field, size) : std::memcpy(field, bytes + used, size);
      used += size;
    }

    template <class Field>
    void operator()(Field& field) {
      if constexpr (std::is_arithmetic_v<Field>) {
        move(&field, sizeof field);
      } else {
        std::size_t count = std::min(field.size(), capacity / 4);
        move(&count, sizeof count);
        count = std::min(count, capacity - used);
        if (!writing) field.resize(count);
        for (std::size_t i = 0; i < count; ++i) (*this)(field[i]);
      }
    }
  };

  template <class Visitor>
  static void for_each_kind(const Visitor& visit) {
    [&]<class... Errors>(const Errors*... types) {
      int kind = 0;
      (visit(++kind, types), ...);
    }(tag<argument_error>, tag<shape_error>, tag<index_error>, tag<collective_mismatch>,
      tag<peer_failure>, tag<timeout_error>, tag<launch_error>, tag<error>);
  }

  template <class Error>
  static constexpr const Error* tag = nullptr;

  int kind_;
  char bytes_[capacity];
};

}  // namespace lockstep::detail
