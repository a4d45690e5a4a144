// The primitives on 128-bit registers that the baseline and NEON both write as plain vector code.
// Included inside the namespace of each; it has no include guard.

inline constexpr int width = 4;
using part = float __attribute__((vector_size(16)));
using part_bits = std::uint32_t __attribute__((vector_size(16)));
using part_wide = std::uint64_t __attribute__((vector_size(16)));
using part_flags = std::int32_t __attribute__((vector_size(16)));

LOCKSTEP_PART_OP part unfused(part x) {
#if defined(__x86_64__)
  __asm__("" : "+x"(x));
#elif defined(__aarch64__)
  __asm__("" : "+w"(x));
#else
  __asm__("" : "+m"(x));
#endif
  return x;
}
LOCKSTEP_PART_OP part splat(float x) { return part{x, x, x, x}; }
LOCKSTEP_PART_OP part times_exp2(part x, part /*n*/, part biased) {
  return unfused(x * part(part_bits(biased) << 23));
}
LOCKSTEP_PART_OP part_wide multiply_low_words(part_wide a, part_wide b) {
  return (a & 0xffffffffU) * (b & 0xffffffffU);
}

LOCKSTEP_PART_OP part_flags less(part a, part b) { return a < b; }
LOCKSTEP_PART_OP part_flags differ(part a, part b) { return a != b; }
LOCKSTEP_PART_OP part_flags both(part_flags a, part_flags b) { return a & b; }
LOCKSTEP_PART_OP part_flags either(part_flags a, part_flags b) { return a | b; }
LOCKSTEP_PART_OP part_flags flags_from(unsigned bits) {
  const part_bits lane_bits = {1, 2, 4, 8};
  return (lane_bits & bits) == lane_bits;
}
LOCKSTEP_PART_OP part choose(part_flags f, part yes, part no) {
  return part((f & part_flags(yes)) | (~f & part_flags(no)));
}
LOCKSTEP_PART_OP unsigned bits_of(part_flags f) {
  const part_bits set = part_bits(f) & part_bits{1, 2, 4, 8};
  return set[0] | set[1] | set[2] | set[3];
}
LOCKSTEP_PART_OP part larger(part a, part b) { return choose(b < a, a, b); }
LOCKSTEP_PART_OP part smaller(part a, part b) { return choose(a < b, a, b); }

template <int Lanes>
LOCKSTEP_PART_OP part slide(part low, part high) {
  float joined[8];
  std::memcpy(joined, &low, sizeof low);
  std::memcpy(joined + 4, &high, sizeof high);
  return part{joined[Lanes], joined[Lanes + 1], joined[Lanes + 2], joined[Lanes + 3]};
}

// Lane by lane and out of line: these sets have no masked access, and inlining would only add code.
__attribute__((noinline)) inline part load_if(part_flags f, const float* from) noexcept {
  part x = {};
  for (int i = 0; i < width; ++i) x[i] = f[i] != 0 ? from[i] : 0.0F;
  return x;
}
__attribute__((noinline)) inline void store_if(part_flags f, float* to, part x) noexcept {
  for (int i = 0; i < width; ++i) {
    if (f[i] != 0) to[i] = x[i];
  }
}

LOCKSTEP_PART_OP part_bits load_halves(const void* from) {
  std::uint16_t x[width];
  std::memcpy(x, from, sizeof x);
  return part_bits{x[0], x[1], x[2], x[3]};
}
template <stores Mode>
LOCKSTEP_PART_OP void store_halves(void* to, part_bits x) {
  std::uint16_t halves[width];
  for (int i = 0; i < width; ++i) halves[i] = static_cast<std::uint16_t>(x[i]);
  std::memcpy(to, halves, sizeof halves);
}
LOCKSTEP_PART_OP void stream_part(float* to, part x) { std::memcpy(to, &x, sizeof x); }

template <class Word>
__attribute__((noinline)) unsigned nonzero_words(const std::byte* from, Word significant) noexcept {
  unsigned bits = 0;
  for (int i = 0; i < lane_count; ++i, from += sizeof(Word)) {
    Word word;
    std::memcpy(&word, from, sizeof word);
    bits |= ((word & significant) != 0 ? 1U : 0U) << i;
  }
  return bits;
}
LOCKSTEP_PART_OP unsigned nonzero_8(const std::byte* from) {
  return nonzero_words<std::uint8_t>(from, UINT8_MAX);
}
LOCKSTEP_PART_OP unsigned nonzero_32(const std::byte* from, std::uint32_t significant) {
  return nonzero_words(from, significant);
}
LOCKSTEP_PART_OP std::uint64_t nonzero_32_word(const std::byte* from, std::uint32_t significant) {
  std::uint64_t word = 0;
  for (int at = 0; at < 64; at += lane_count, from += 4 * lane_count)
    word |= std::uint64_t{nonzero_words(from, significant)} << at;
  return word;
}
LOCKSTEP_PART_OP unsigned nonzero_64(const std::byte* from) {
  return nonzero_words<std::uint64_t>(from, UINT64_MAX);
}
