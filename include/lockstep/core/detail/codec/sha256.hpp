// HMAC-SHA-256 (RFC 2104, FIPS 180-4), with which the TCP rendezvous checks LOCKSTEP_TOKEN.
#pragma once

#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>

#include "lockstep/core/config.hpp"

namespace lockstep::detail {

/// The standard's constants are the fractions of the first primes' square and cube roots.
LOCKSTEP_LAZY
struct basic_sha256_constants {
  std::uint32_t start[8] = {};
  std::uint32_t rounds[64] = {};

  LOCKSTEP_COLD basic_sha256_constants() noexcept {
    const auto fraction = [](double root) {
      return static_cast<std::uint32_t>((root - std::floor(root)) * 0x1p32);
    };
    std::size_t found = 0;
    for (int number = 2; found < 64; ++number) {
      int divisor = 2;
      while (number % divisor != 0) ++divisor;
      if (divisor < number) continue;
      if (found < 8) start[found] = fraction(std::sqrt(number));
      rounds[found++] = fraction(std::cbrt(number));
    }
  }
};
using sha256_constants = basic_sha256_constants<>;

LOCKSTEP_LAZY
LOCKSTEP_COLD std::string sha256(std::string message) {
  static const sha256_constants constants;
  const std::uint64_t bits = message.size() * 8;
  message += '\x80';
  message.append((120 - message.size() % 64) % 64, '\0');
  for (int shift = 56; shift >= 0; shift -= 8) message += static_cast<char>(bits >> shift);

  using std::rotr;
  std::uint32_t state[8];
  std::memcpy(state, constants.start, sizeof state);
  for (std::size_t block = 0; block < message.size(); block += 64) {
    std::uint32_t words[64] = {};
    for (std::size_t i = 0; i < 64; ++i) {
      words[i / 4] = words[i / 4] << 8 | static_cast<unsigned char>(message[block + i]);
    }
    for (std::size_t i = 16; i < 64; ++i) {
      const std::uint32_t far = words[i - 15];
      const std::uint32_t near = words[i - 2];
      words[i] = words[i - 16] + (rotr(far, 7) ^ rotr(far, 18) ^ far >> 3) + words[i - 7] +
                 (rotr(near, 17) ^ rotr(near, 19) ^ near >> 10);
    }
    std::uint32_t mixed[8];
    std::memcpy(mixed, state, sizeof mixed);
    for (std::size_t i = 0; i < 64; ++i) {
      const auto [a, b, c, d, e, f, g, h] = mixed;
      const std::uint32_t first = h + (rotr(e, 6) ^ rotr(e, 11) ^ rotr(e, 25)) +
                                  ((e & f) ^ (~e & g)) + constants.rounds[i] + words[i];
      const std::uint32_t second =
          (rotr(a, 2) ^ rotr(a, 13) ^ rotr(a, 22)) + ((a & b) ^ (a & c) ^ (b & c));
      const std::uint32_t next[8] = {first + second, a, b, c, d + first, e, f, g};
      std::memcpy(mixed, next, sizeof mixed);
    }
    for (std::size_t i = 0; i < 8; ++i) state[i] += mixed[i];
  }
  std::string hash;
  for (const std::uint32_t word : state) {
    for (int shift = 24; shift >= 0; shift -= 8) hash += static_cast<char>(word >> shift);
  }
  return hash;
}

LOCKSTEP_LAZY
LOCKSTEP_COLD std::string hmac(std::string key, std::string_view message) {
  if (key.size() > 64) key = sha256(key);
  key.resize(64);
  const auto masked = [&](char mask) {
    std::string block = key;
    for (char& byte : block) byte = static_cast<char>(byte ^ mask);
    return block;
  };
  return sha256(masked(0x5c).append(sha256(masked(0x36).append(message))));
}

/// Compares in constant time.
LOCKSTEP_LAZY
bool same_secret(std::string_view first, std::string_view second) noexcept {
  if (first.size() != second.size()) return false;
  int difference = 0;
  for (std::size_t i = 0; i < first.size(); ++i) difference |= first[i] ^ second[i];
  return difference == 0;
}

}  // namespace lockstep::detail
