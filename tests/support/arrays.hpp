// Seeded operands in every form that frameworks hand out.
#pragma once

#include <deque>
#include <initializer_list>
#include <lockstep/tensor/field.hpp>
#include <random>

#include "support/check.hpp"

class dice {
 public:
  explicit dice(int64_t seed) : engine_(static_cast<std::uint64_t>(seed)) {}

  /// Both ends included.
  int64_t between(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(engine_() % static_cast<std::uint64_t>(high - low + 1));
  }
  bool one_in(int64_t odds) { return between(1, odds) == 1; }
  double uniform(double low, double high) {
    return low + (high - low) * static_cast<double>(engine_() >> 11) * 0x1p-53;
  }

  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[between(0, std::ssize(choices) - 1)];
  }
  ls::dtype real_type() {
    return pick({ls::dtype::f32, ls::dtype::f32, ls::dtype::bf16, ls::dtype::f16});
  }
  ls::dtype index_type() { return pick({ls::dtype::i32, ls::dtype::i64}); }
  /// For an input that has no negative values, nor any above 65535.
  ls::dtype id_type() {
    return pick({ls::dtype::i32, ls::dtype::i64, ls::dtype::u16, ls::dtype::u32});
  }

  /// Values that `type` holds exactly.
  numbers values(int64_t count, double low, double high, ls::dtype type = ls::dtype::f32);

 private:
  std::mt19937_64 engine_;
};

using shape = std::vector<int64_t>;

/// An array of any dtype. With dice it lies at a random offset, with random gaps along each axis.
/// All that surrounds its elements is a guard.
class stored {
 public:
  /// With no values, the elements hold the guard pattern too.
  stored(ls::dtype type, const shape& extents, const numbers& values = {},
         dice* scramble = nullptr);
  stored(stored&&) = default;

  [[nodiscard]] const ls::any_view& any() const { return view_; }
  [[nodiscard]] numbers read() const;
  [[nodiscard]] bool guards_are_intact() const;
  [[nodiscard]] bool is_unwritten() const;

 private:
  [[nodiscard]] std::vector<std::size_t> byte_offsets() const;

  std::vector<unsigned char, operand_allocator<unsigned char>> memory_;
  ls::any_view view_;
};

/// A per-token operand, padded or packed. It converts to any field.
struct token_operand : ls::any_rows {
  stored elements;
  std::vector<std::size_t> places;  ///< Where each element lies among the padded values.
  std::size_t padded_size;

  /// Padded with zeros. Fails if anything around the elements was written.
  [[nodiscard]] numbers read() const;
};

/// A random batch: its shape, its mask, and whether it is padded or packed.
class batch {
 public:
  batch(dice& random, int64_t most_rows, int64_t longest);
  /// With a given mask. Packed rows keep only as much of each row as reaches its last live token.
  batch(dice& random, int64_t row_count, int64_t row_length, numbers live);

  int64_t rows;
  int64_t width;
  numbers mask;  ///< 0 or 1, padded.

  [[nodiscard]] int64_t size() const { return rows * width; }

  /// `values` are padded, `inner` to a token. Masked ones are replaced by junk: NaN, or a wild
  /// index.
  const token_operand& input(const numbers& values, ls::dtype type = ls::dtype::f32,
                             int64_t inner = -1);
  const token_operand& output(ls::dtype type = ls::dtype::f32, int64_t inner = -1);
  const token_operand& mask_operand();
  const ls::any_view& row_input(const numbers& values, ls::dtype type = ls::dtype::f32);

 private:
  const token_operand& make(const numbers* values, ls::dtype type, int64_t inner);
  void choose_form();

  dice& random_;
  shape lengths_;
  std::optional<stored> cu_seqlens_;
  std::deque<token_operand> operands_;
  std::deque<stored> row_operands_;
};
