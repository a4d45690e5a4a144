// A fast 64-bit hash of words and strings.
#pragma once

#include <cstdint>
#include <cstring>
#include <string_view>

#include "lockstep/core/config.hpp"

namespace lockstep::detail {

/// A 64-bit summary by which ranks compare what they were asked to do. Each step is a bijection, so
/// inputs that differ in one word never collide. It detects mistakes, not attacks.
class digest {
 public:
  digest& add(std::int64_t word) noexcept {
    state_ = (state_ ^ static_cast<std::uint64_t>(word)) * 0x9e3779b97f4a7c15U;
    state_ ^= state_ >> 29;
    return *this;
  }

  digest& add(std::string_view characters) noexcept {
    add(static_cast<std::int64_t>(characters.size()));
    std::int64_t word = 0;
    for (; characters.size() >= sizeof word; characters.remove_prefix(sizeof word)) {
      std::memcpy(&word, characters.data(), sizeof word);
      add(word);
    }
    word = 0;
    for (const char character : characters)
      word = word << 8 | static_cast<unsigned char>(character);
    return add(word);
  }

  [[nodiscard]] std::int64_t value() const noexcept { return static_cast<std::int64_t>(state_); }

 private:
  std::uint64_t state_ = 1;
};

}  // namespace lockstep::detail
