// The assertion that the fuzz targets use.
#pragma once

#include <lockstep/core/error.hpp>
#include <stdexcept>

#define PROPERTY(...) \
  ((__VA_ARGS__) ? void() : throw std::logic_error("does not hold: " #__VA_ARGS__))

namespace properties {

namespace ls = lockstep;

/// A parser may refuse with one of lockstep's errors, and in no other way.
template <class Parse>
bool accepts(const Parse& parse) {
  try {
    parse();
    return true;
  } catch (const ls::error&) {
    return false;
  }
}

}  // namespace properties
