// Assertions that the tests share.
#pragma once

#include <doctest/doctest.h>

#include <bit>
#include <cstdint>
#include <cstdlib>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "support/expect.hpp"

/// Every element within `tolerance * (1 + |expected|)`, or the same infinity, or NaN.
#define CHECK_CLOSE(...) CHECK(first_difference(__VA_ARGS__) == no_difference)

inline const std::string_view no_difference = "none";

std::string first_difference(const numbers& actual, const numbers& expected,
                             double tolerance = 2e-6);

inline std::string first_difference(double actual, double expected, double tolerance = 2e-6) {
  return first_difference(numbers{actual}, numbers{expected}, tolerance);
}

/// The error that `body` throws. Anything else fails the test.
template <class Error, class Body>
Error thrown_by(const Body& body) {
  try {
    body();
  } catch (const Error& thrown) {
    return thrown;
  }
  throw std::logic_error("nothing was thrown");
}

/// "" if the error's message holds every part, else the message.
template <class... Parts>
std::string unless_it_says(const std::exception& thrown, const Parts&... parts) {
  const std::string message = thrown.what();
  return ((message.find(parts) != std::string::npos) && ...) ? "" : message;
}

#define CHECK_SAYS(...) CHECK(unless_it_says(__VA_ARGS__) == std::string_view())

/// Checks the type of what `statement` throws, and that the message holds each further argument.
#define CHECK_REFUSED(Error, statement, ...) \
  CHECK_SAYS(thrown_by<Error>([&] { static_cast<void>(statement); }), __VA_ARGS__)

/// Sets or unsets an environment variable while it lives.
class scoped_variable {
 public:
  scoped_variable(const char* name, const char* value) : name_(name) {
    if (const char* const old = std::getenv(name)) old_ = old;
    set(value);
  }
  scoped_variable(const scoped_variable&) = delete;
  scoped_variable& operator=(const scoped_variable&) = delete;
  ~scoped_variable() { set(old_ ? old_->c_str() : nullptr); }

 private:
  void set(const char* value) const {
    value == nullptr ? ::unsetenv(name_) : ::setenv(name_, value, 1);
  }

  const char* name_;
  std::optional<std::string> old_;
};

template <>
struct doctest::StringMaker<std::string> {
  static String convert(const std::string& text) { return text.c_str(); }
};

template <>
struct doctest::StringMaker<std::string_view> {
  static String convert(std::string_view text) { return std::string(text).c_str(); }
};
