// Vectorized loads and stores by a warp, at any element-aligned address.
//
// Which lane holds which element depends only on the elements' indices. The loads are aligned, and
// shuffles then undo the address' offset. Only a chunk that straddles an end is moved element by
// element.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "lockstep/exec/detail/cuda/warp.cuh"

namespace lockstep::detail {

/// Elements [0, count), of a size that the tile knows.
struct element_span {
  std::byte* data;
  std::int64_t count;
  std::int64_t stride = 1;
};

/// What one lane moves at once.
template <int Words>
struct alignas(4 * Words) chunk {
  std::uint32_t word[Words];
};

/// `Size`-byte elements, `Count` to a chunk. Step s of lane l is chunk 32 s + l.
template <int Size, int Count = 16 / Size, int Steps = 4>
class tile {
 public:
  static constexpr int steps = Steps;
  static constexpr int words = Size * Count / 4;
  static constexpr int elements = steps * warp_lanes * Count;
  using piece = chunk<words>;

  piece step[steps];

  /// How many elements lie between an address that is a multiple of `bytes` and the span's start.
  /// Tiles that are stored must start that much earlier.
  static LOCKSTEP_FORMULA int head_of(const element_span& span, unsigned bytes = Size * Count) {
    const auto past = static_cast<int>(reinterpret_cast<std::uintptr_t>(span.data) % bytes);
    return span.stride == 1 ? past / Size : 0;
  }

  /// The elements from `first` on. Those outside the span get their bytes from `filler`.
  LOCKSTEP_DEVICE void load(const element_span& span, std::int64_t first,
                            std::uint32_t filler = 0) {
    const int shift =
        span.stride == 1 ? static_cast<int>((head_of(span) + first) & (Count - 1)) : 0;
    const window from(span, first - shift, elements + shift);
    piece beyond;
    const auto each = [&](auto read) {
#pragma unroll
      for (int s = 0; s < steps; ++s) read(step[s], start_of(s));
      read(beyond, start_of(steps));
    };
    each([&](piece& into, int at) {
#pragma unroll
      for (int w = 0; w < words; ++w) into.word[w] = filler;
      if (from.holds_whole(at)) into = *reinterpret_cast<const piece*>(from.origin + at * Size);
    });
    if (from.has_partial_chunks()) {
      each([&](piece& into, int at) {
        if (from.holds_part(at)) load_elements(from, at, into);
      });
    }
    if (shift != 0) realign<0, words / 2>(shift * Size, beyond);
  }

  /// Writes the elements that lie within the span. `first` plus its head is a multiple of `Count`.
  LOCKSTEP_DEVICE void store(const element_span& span, std::int64_t first) {
    change_and_store(span, first, [](std::uint32_t word) { return word; });
  }

  /// The same for `change(word)`. Step by step, so that few results are in registers at once.
  template <class Change>
  LOCKSTEP_DEVICE void change_and_store(const element_span& span, std::int64_t first,
                                        const Change& change) {
    const window to(span, first, elements);
#pragma unroll
    for (int s = 0; s < steps; ++s) {
#pragma unroll
      for (int w = 0; w < words; ++w) step[s].word[w] = change(step[s].word[w]);
      if (to.holds_whole(start_of(s))) {
        *reinterpret_cast<piece*>(to.origin + start_of(s) * Size) = step[s];
      }
    }
    if (!to.has_partial_chunks()) return;
#pragma unroll
    for (int s = 0; s < steps; ++s) {
      if (to.holds_part(start_of(s))) store_elements(to, start_of(s), step[s]);
    }
  }

  /// `load` and `store` with a shortcut for a tile that is aligned and within the span.
  LOCKSTEP_DEVICE void load_quickly(const element_span& span, std::int64_t first,
                                    std::uint32_t filler) {
    if (!is_plain(span, first)) return load(span, first, filler);
#pragma unroll
    for (int s = 0; s < steps; ++s) step[s] = own_piece(span, first)[s * warp_lanes];
  }
  LOCKSTEP_DEVICE void store_quickly(const element_span& span, std::int64_t first) {
    if (!is_plain(span, first)) return store(span, first);
#pragma unroll
    for (int s = 0; s < steps; ++s) own_piece(span, first)[s * warp_lanes] = step[s];
  }

 private:
  static LOCKSTEP_DEVICE bool is_plain(const element_span& span, std::int64_t first) {
    return span.stride == 1 && first >= 0 && first + elements <= span.count &&
           ((head_of(span) + first) & (Count - 1)) == 0;
  }
  static LOCKSTEP_DEVICE piece* own_piece(const element_span& span, std::int64_t first) {
    return reinterpret_cast<piece*>(span.data + first * Size) + lane_index();
  }

  using bits = std::conditional_t<Size == 1, std::uint8_t,
                                  std::conditional_t<Size == 2, std::uint16_t, std::uint32_t>>;

  /// The span as seen from a lane's first chunk: the elements [begin, end) may be touched.
  struct window {
    LOCKSTEP_DEVICE window(const element_span& span, std::int64_t first, int wanted)
        : stride(span.stride) {
      const int own = lane_index() * Count;
      const std::int64_t reach = (wanted + Count - 1) / Count * Count;
      origin = span.data + (first + own) * stride * Size;
      begin = static_cast<int>(clamp_between<std::int64_t>(-first, 0, reach)) - own;
      end = static_cast<int>(clamp_between<std::int64_t>(span.count - first, 0, reach)) - own;
    }

    [[nodiscard]] LOCKSTEP_DEVICE bool holds_whole(int at) const {
      return stride == 1 && at >= begin && at + Count <= end;
    }
    [[nodiscard]] LOCKSTEP_DEVICE bool holds_part(int at) const {
      return at + Count > begin && at < end && !holds_whole(at);
    }
    [[nodiscard]] LOCKSTEP_DEVICE bool has_partial_chunks() const {
      return stride != 1 || ((begin | end) & (Count - 1)) != 0;
    }
    [[nodiscard]] LOCKSTEP_DEVICE bits* element(int at) const {
      return at >= begin && at < end ? reinterpret_cast<bits*>(origin) + at * stride : nullptr;
    }

    std::byte* origin;
    std::int64_t stride;
    int begin;
    int end;
  };

  static LOCKSTEP_DEVICE constexpr int start_of(int s) { return s * warp_lanes * Count; }

  /// Drops the first element and appends another. Indexing would put the chunk in local memory.
  static LOCKSTEP_DEVICE void push(piece& into, std::uint32_t element) {
#pragma unroll
    for (int w = 0; w < words; ++w) {
      const std::uint32_t next = w + 1 < words ? into.word[(w + 1) % words] : element;
      into.word[w] = __funnelshift_rc(into.word[w], next, 8 * Size);
    }
  }

  static LOCKSTEP_DEVICE void load_elements(const window& from, int at, piece& into) {
#pragma unroll 1
    for (int i = 0; i < Count; ++i) {
      const bits* const source = from.element(at + i);
      push(into, source != nullptr ? *source : into.word[0]);
    }
  }

  static LOCKSTEP_DEVICE void store_elements(const window& to, int at, piece from) {
#pragma unroll 1
    for (int i = 0; i < Count; ++i) {
      if (bits* const target = to.element(at + i)) *target = static_cast<bits>(from.word[0]);
      push(from, 0);
    }
  }

  /// Moves everything `bytes` toward the start. Each chunk is completed from the next lane's.
  /// The number of whole words is found bit by bit, since comparisons would become a jump table.
  template <int Whole, int Bit>
  LOCKSTEP_DEVICE void realign(int bytes, const piece& beyond) {
    if constexpr (Bit > 0) {
      if ((bytes & 4 * Bit) != 0) return realign<Whole + Bit, Bit / 2>(bytes, beyond);
      return realign<Whole, Bit / 2>(bytes, beyond);
    } else {
      shift_by<Whole>(bytes, beyond);
    }
  }

  template <int Whole>
  LOCKSTEP_DEVICE void shift_by(int bytes, const piece& beyond) {
#pragma unroll
    for (int s = 0; s < steps; ++s) {
      const piece& later = s + 1 < steps ? step[(s + 1) % steps] : beyond;
      std::uint32_t joined[words + Whole + 1];
#pragma unroll
      for (int w = 0; w < words; ++w) joined[w] = step[s].word[w];
#pragma unroll
      for (int w = 0; w <= Whole; ++w) {
        const std::uint32_t offered = lane_index() == 0 ? later.word[w] : joined[w];
        joined[words + w] = __shfl_sync(all_lanes, offered, lane_index() + 1);
      }
#pragma unroll
      for (int w = 0; w < words; ++w) {
        step[s].word[w] = __funnelshift_r(joined[w + Whole], joined[w + Whole + 1],
                                          static_cast<unsigned>(8 * bytes));
      }
    }
  }
};

}  // namespace lockstep::detail
