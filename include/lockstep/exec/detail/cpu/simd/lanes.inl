// Sixteen float lanes, written once over an instruction set's primitives.
// Included inside the namespace of each set; it has no include guard. A `part` is one native
// register, which holds `width` of the lanes.
//
// Kernels are plain templates over `floats`, so a call may cross from code without this target to
// code with it (at -O0, every call does). The user-provided copies make both sides pass these
// types in memory; without them, the two would disagree about registers. They also keep g++ from
// copying a register through the stack in halves, which doubled the AVX2 kernels' time.

inline constexpr int parts = lane_count / width;

#define LOCKSTEP_COPY_BY_PARTS(type)                                                            \
  LOCKSTEP_LANE_OP type(const type& other) noexcept { LOCKSTEP_EACH_PART(of[k] = other.of[k]) } \
  LOCKSTEP_LANE_OP type& operator=(const type& other) noexcept {                                \
    LOCKSTEP_EACH_PART(of[k] = other.of[k])                                                     \
    return *this;                                                                               \
  }

/// One truth value a lane.
struct alignas(part_flags) flags {
  part_flags of[parts];

  /// Bit i is set where lane i is true.
  LOCKSTEP_LANE_OP unsigned bits() const noexcept {
    unsigned all_bits = 0;
    LOCKSTEP_EACH_PART(all_bits |= bits_of(of[k]) << k * width)
    return all_bits;
  }
  flags() = default;
  LOCKSTEP_COPY_BY_PARTS(flags)
};

LOCKSTEP_LANE_OP flags operator&(const flags& a, const flags& b) noexcept {
  flags r;
  LOCKSTEP_EACH_PART(r.of[k] = both(a.of[k], b.of[k]))
  return r;
}
LOCKSTEP_LANE_OP flags operator|(const flags& a, const flags& b) noexcept {
  flags r;
  LOCKSTEP_EACH_PART(r.of[k] = either(a.of[k], b.of[k]))
  return r;
}

LOCKSTEP_PART_OP part load_part(const void* from) {
  part x;
  std::memcpy(&x, from, sizeof x);
  return x;
}
LOCKSTEP_PART_OP void store_part(void* to, part x) { std::memcpy(to, &x, sizeof x); }

/// Rounds to nearest even, leaving a bf16 in the upper half of each lane. A NaN survives only if
/// its lower half is zero.
LOCKSTEP_PART_OP part_bits round_to_bf16(part x) {
  return part_bits(x) + 0x7fffU + ((part_bits(x) >> 16) & 1U);
}

/// As `bf16_format::narrow`, for any NaN too.
LOCKSTEP_PART_OP part_bits narrow_to_bf16(part x) {
  return part_bits(choose(differ(x, x), part(part_bits(x) | 0x400000U), part(round_to_bf16(x)))) >>
         16;
}

/// A sum, modulo 2^64, of products of 32-bit words.
struct alignas(4 * width) word_products {
  part_wide of[parts] = {};

  /// Adds the products of 16 words at `a` with those at `b`.
  LOCKSTEP_LANE_OP void add(const void* a, const void* b) noexcept {
    LOCKSTEP_EACH_PART(
        const auto x = part_wide(load_part(static_cast<const float*>(a) + k * width));
        const auto y = part_wide(load_part(static_cast<const float*>(b) + k * width));
        of[k] += multiply_low_words(x, y) + multiply_low_words(x >> 32, y >> 32))
  }
  LOCKSTEP_LANE_OP std::uint64_t total() const noexcept {
    part_wide folded = {};
    LOCKSTEP_EACH_PART(folded += of[k])
    std::uint64_t sum = 0;
    for (int i = 0; i < width / 2; ++i) sum += folded[i];
    return sum;
  }
};

struct alignas(4 * width) floats {
  using mask = flags;
  using product_sums = word_products;
  /// Whether a kernel should spend code on being fast with these lanes.
  static constexpr bool is_tuned = is_tuned_level;
  static constexpr int registers = parts;
  part of[parts];

  floats() = default;
  LOCKSTEP_LANE_OP floats(float x) noexcept { LOCKSTEP_EACH_PART(of[k] = splat(x)) }
  LOCKSTEP_COPY_BY_PARTS(floats)

  /// Lane i is true where bit i is set.
  static LOCKSTEP_LANE_OP flags lanes_of(unsigned bits) noexcept {
    flags r;
    LOCKSTEP_EACH_PART(r.of[k] = flags_from(bits >> k * width))
    return r;
  }

  /// One bit for each of 16 elements of `Bytes` bytes, set where the element is not zero.
  /// Of 4-byte elements, only the `significant` bits count.
  template <int Bytes>
  static LOCKSTEP_LANE_OP unsigned nonzero(const std::byte* from,
                                           std::uint32_t significant) noexcept {
    if constexpr (Bytes == 1) return nonzero_8(from);
    if constexpr (Bytes == 4) return nonzero_32(from, significant);
    return nonzero_64(from);
  }

  /// The same for 64 elements of 4 bytes.
  static LOCKSTEP_LANE_OP std::uint64_t nonzero_word(const std::byte* from,
                                                     std::uint32_t significant) noexcept {
    return nonzero_32_word(from, significant);
  }

  static LOCKSTEP_LANE_OP floats load(const float* from) noexcept {
    floats r;
    LOCKSTEP_EACH_PART(r.of[k] = load_part(from + k * width))
    return r;
  }
  static LOCKSTEP_LANE_OP floats load(const bf16* from) noexcept {
    floats r;
    LOCKSTEP_EACH_PART(r.of[k] = part(load_halves(from + k * width) << 16))
    return r;
  }
  static LOCKSTEP_LANE_OP floats load(const f16* from) noexcept {
    floats r;
    LOCKSTEP_EACH_PART(r.of[k] = load_f16(from + k * width))
    return r;
  }
  /// The other lanes are 0, and their memory is not touched.
  static LOCKSTEP_LANE_OP floats load_where(const flags& where, const float* from) noexcept {
    floats r;
    LOCKSTEP_EACH_PART(r.of[k] = load_if(where.of[k], from + k * width))
    return r;
  }

  LOCKSTEP_LANE_OP void store(float* to) const noexcept {
    LOCKSTEP_EACH_PART(store_part(to + k * width, of[k]))
  }
  LOCKSTEP_LANE_OP void store(bf16* to) const noexcept {
    LOCKSTEP_EACH_PART(store_halves<stores::cached>(to + k * width, narrow_to_bf16(of[k])))
  }
  LOCKSTEP_LANE_OP void store(f16* to) const noexcept {
    LOCKSTEP_EACH_PART(store_f16<stores::cached>(to + k * width, of[k]))
  }
  LOCKSTEP_LANE_OP void store_where(const flags& where, float* to) const noexcept {
    LOCKSTEP_EACH_PART(store_if(where.of[k], to + k * width, of[k]))
  }
  /// Writes a whole, aligned cache line past the caches. Follow with `finish_streaming`.
  LOCKSTEP_LANE_OP void stream(float* to) const noexcept {
    LOCKSTEP_EACH_PART(stream_part(to + k * width, of[k]))
  }
  /// These two write half a line, whose other half must come next.
  LOCKSTEP_LANE_OP void stream(bf16* to) const noexcept {
    LOCKSTEP_EACH_PART(store_halves<stores::streaming>(to + k * width, narrow_to_bf16(of[k])))
  }
  LOCKSTEP_LANE_OP void stream(f16* to) const noexcept {
    LOCKSTEP_EACH_PART(store_f16<stores::streaming>(to + k * width, of[k]))
  }

  // Lanes that hold 32 bf16 split into the even and the odd ones, and join again, with no shuffle.
  LOCKSTEP_LANE_OP floats even_bf16() const noexcept {
    floats r;
    LOCKSTEP_EACH_PART(r.of[k] = part(part_bits(of[k]) << 16))
    return r;
  }
  LOCKSTEP_LANE_OP floats odd_bf16() const noexcept {
    floats r;
    LOCKSTEP_EACH_PART(r.of[k] = part(part_bits(of[k]) & 0xffff0000U))
    return r;
  }
  /// Any NaN must have come from a bf16, or be the default one.
  static LOCKSTEP_LANE_OP floats join_bf16(const floats& even, const floats& odd) noexcept {
    floats r;
    LOCKSTEP_EACH_PART(r.of[k] = part((round_to_bf16(even.of[k]) >> 16) |
                                      (round_to_bf16(odd.of[k]) & 0xffff0000U)))
    return r;
  }

  /// Lanes `Lanes` to 15 of these, followed by the first `Lanes` of `next`.
  template <int Lanes>
  LOCKSTEP_LANE_OP floats followed_by(const floats& next) const noexcept {
    floats r;
    LOCKSTEP_EACH_PART(constexpr int at = k + Lanes / width;
                       r.of[k] =
                           slide<Lanes % width>((at < parts ? of : next.of)[at % parts],
                                                (at + 1 < parts ? of : next.of)[(at + 1) % parts]))
    return r;
  }
  LOCKSTEP_LANE_OP float first() const noexcept { return of[0][0]; }
};

#undef LOCKSTEP_COPY_BY_PARTS

#define LOCKSTEP_BINARY(result, name, expression)                           \
  LOCKSTEP_LANE_OP result name(const floats& a, const floats& b) noexcept { \
    result r;                                                               \
    LOCKSTEP_EACH_PART(r.of[k] = (expression))                              \
    return r;                                                               \
  }
LOCKSTEP_BINARY(floats, operator+, a.of[k] + b.of[k])
LOCKSTEP_BINARY(floats, operator-, a.of[k] - b.of[k])
LOCKSTEP_BINARY(floats, operator/, a.of[k] / b.of[k])
// `unfused` hides the product from the compiler, which would otherwise fuse it with an addition on
// some instruction sets only.
LOCKSTEP_BINARY(floats, operator*, unfused(a.of[k] * b.of[k]))
// Both give `b` if either is NaN.
LOCKSTEP_BINARY(floats, max, larger(a.of[k], b.of[k]))
LOCKSTEP_BINARY(floats, min, smaller(a.of[k], b.of[k]))
LOCKSTEP_BINARY(flags, operator<, less(a.of[k], b.of[k]))
LOCKSTEP_BINARY(flags, operator>, less(b.of[k], a.of[k]))
LOCKSTEP_BINARY(flags, operator!=, differ(a.of[k], b.of[k]))
#undef LOCKSTEP_BINARY

LOCKSTEP_LANE_OP floats operator-(const floats& x) noexcept {
  floats r;
  LOCKSTEP_EACH_PART(r.of[k] = -x.of[k])
  return r;
}
LOCKSTEP_LANE_OP floats abs(const floats& x) noexcept {
  floats r;
  LOCKSTEP_EACH_PART(r.of[k] = part(part_bits(x.of[k]) & float_magnitude_bits))
  return r;
}
LOCKSTEP_LANE_OP floats square_root(const floats& x) noexcept {
  floats r;
  LOCKSTEP_EACH_PART(r.of[k] = root(x.of[k]))
  return r;
}
LOCKSTEP_LANE_OP floats fma(const floats& a, const floats& b, const floats& c) noexcept {
  floats r;
  LOCKSTEP_EACH_PART(r.of[k] = fused(a.of[k], b.of[k], c.of[k]))
  return r;
}
LOCKSTEP_LANE_OP floats select(const flags& where, const floats& yes, const floats& no) noexcept {
  floats r;
  LOCKSTEP_EACH_PART(r.of[k] = choose(where.of[k], yes.of[k], no.of[k]))
  return r;
}
// A positive, normal x is fraction_of(x) * 2^exponent_of(x), with a fraction in [1, 2).
LOCKSTEP_LANE_OP floats fraction_of(const floats& x) noexcept {
  floats r;
  LOCKSTEP_EACH_PART(r.of[k] = part((part_bits(x.of[k]) & 0x007fffffU) | 0x3f800000U))
  return r;
}
LOCKSTEP_LANE_OP floats exponent_of(const floats& x) noexcept {
  floats r;
  LOCKSTEP_EACH_PART(r.of[k] = part(part_bits(x.of[k]) >> 23 | 0x4b000000U) - splat(0x1p23F + 127))
  return r;
}
/// x * 2^n, for a whole n from -126 to 127 and a normal result. The low bits of `biased` hold
/// n + 127; each instruction set uses the form that costs it less.
LOCKSTEP_LANE_OP floats times_power_of_two(const floats& x, const floats& n,
                                           const floats& biased) noexcept {
  floats r;
  LOCKSTEP_EACH_PART(r.of[k] = times_exp2(x.of[k], n.of[k], biased.of[k]))
  return r;
}
/// With 8 * n + i in the low bits of `eighths`, this is 2^n times entry i of a table of floats.
/// `table[i]` holds that entry's bits minus i << 20. The result must be normal.
LOCKSTEP_LANE_OP floats power_from_table(const std::uint32_t* table,
                                         const floats& eighths) noexcept {
  floats r;
  LOCKSTEP_EACH_PART(const auto bits = part_bits(eighths.of[k]);
                     r.of[k] = part(one_of_8(table, bits) + (bits << 20)))
  return r;
}

/// Compiles `Kernel::run<floats>` for this instruction set.
template <class Kernel, class... Args>
LOCKSTEP_KERNEL_ENTRY auto run(const Args&... args) noexcept {
  return Kernel::template run<floats>(args...);
}
