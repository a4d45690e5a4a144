// The digest of a tensor. Checkpoints store it, so it may never change.
//
// The tensor's bytes, in row-major order, are little-endian 32-bit words in blocks of 4 KiB. Its
// *sum* adds each word times its place's `word_key` times its block's `block_key`, modulo 2^64.
// That is linear in the bytes, so parts may be cut anywhere, and it costs one product a word. All
// keys are odd, so a change to one word always shows. Any other is missed about once in 2^31 at
// worst.
#pragma once

#include <cstdint>

#include "lockstep/core/config.hpp"

namespace lockstep::detail {

inline constexpr std::int64_t digest_block_bytes = 4096;

/// `word` is from 0 to 1023. The keys all differ, so exchanging two words shows too.
LOCKSTEP_FORMULA constexpr std::uint32_t word_key(std::uint32_t word) noexcept {
  const std::uint32_t spread = (word + 1) * 0x9e3779b1U;
  return (spread ^ spread >> 15) * 0x85ebca77U | 1;
}

/// SplitMix64's output for the state `number`.
LOCKSTEP_FORMULA constexpr std::uint64_t scrambled(std::uint64_t number) noexcept {
  number = (number ^ number >> 30) * 0xbf58476d1ce4e5b9U;
  number = (number ^ number >> 27) * 0x94d049bb133111ebU;
  return number ^ number >> 31;
}

LOCKSTEP_FORMULA constexpr std::uint64_t block_key(std::int64_t block) noexcept {
  return scrambled(static_cast<std::uint64_t>(block + 1) * 0x9e3779b97f4a7c15U) | 1;
}

}  // namespace lockstep::detail
