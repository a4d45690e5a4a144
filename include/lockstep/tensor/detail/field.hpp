// The class behind the types of tensor/operands.hpp. A field checks what it can at compile time and
// then erases the type, so that one kernel serves every mixture of dtypes and layouts.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string_view>
#include <type_traits>

#include "lockstep/core/detail/required.hpp"
#include "lockstep/tensor/packed_rows.hpp"

namespace lockstep {

struct no_mask_t;

namespace detail {

/// The element types that a field takes. `ids` are `indices`, or uint16 or uint32.
enum class holds : std::uint8_t { anything, reals, floats, doubles, mask, indices, ids };

/// The axes that a field takes, padded or packed.
enum class per : std::uint8_t {
  anything,
  row,           ///< (batch)
  token,         ///< (batch, seq) or (token)
  token_or_row,  ///< Either of the above.
  like_first,    ///< Either, as the call's first operand has it. A row then counts as one token.
  row_vocab,     ///< (batch, vocab)
  token_or_feature,  ///< As `token` or as `token_feature`.
  token_vocab,       ///< (batch, seq, vocab) or (token, vocab)
  token_feature,
  table_row,     ///< (any axis, feature)
  token_choice,  ///< (batch, seq, choice) or (token, choice)
  row_choice,    ///< (batch, choice)
  vocab,         ///< (vocab)
};

/// Whether a call reads a field or writes it.
enum class use : std::uint8_t { read, write };

constexpr bool allows(holds kind, dtype type) noexcept {
  const bool is_index = type == dtype::i32 || type == dtype::i64;
  switch (kind) {
    case holds::reals: return is_real(type);
    case holds::floats: return type == dtype::f32;
    case holds::doubles: return type == dtype::f64;
    case holds::indices: return is_index;
    case holds::ids: return is_index || type == dtype::u16 || type == dtype::u32;
    case holds::mask:
      return is_index || type == dtype::boolean || type == dtype::u8 || type == dtype::f32;
    default: return true;
  }
}

template <class Source>
inline constexpr bool is_packed_rows = false;
template <class Values>
inline constexpr bool is_packed_rows<packed_rows<Values>> = true;

template <class Axes>
inline constexpr bool is_table = false;
template <class Rows>
inline constexpr bool is_table<axis_list<Rows, axis::feature>> = true;

template <class Axes, bool Packed, class... Inner>
inline constexpr bool is_per_token =
    std::is_same_v<Axes, std::conditional_t<Packed, axis_list<axis::token, Inner...>,
                                            axis_list<axis::batch, axis::seq, Inner...>>>;

template <class View, bool Packed, per Shape>
constexpr void require_axes() noexcept {
  using axes = typename View::axes;
  constexpr bool by_row = !Packed && std::is_same_v<axes, axis_list<axis::batch>>;
  constexpr bool by_token = is_per_token<axes, Packed>;
  static_assert(Shape != per::row || by_row, "lockstep: this argument needs axes (batch)");
  static_assert(Shape != per::token || by_token,
                "lockstep: this argument needs axes (batch, seq), or packed rows of (token)");
  static_assert((Shape != per::token_or_row && Shape != per::like_first) || by_token || by_row,
                "lockstep: this argument needs axes (batch, seq) or (batch), or packed rows");
  static_assert(Shape != per::row_vocab ||
                    (!Packed && std::is_same_v<axes, axis_list<axis::batch, axis::vocab>>),
                "lockstep: this argument needs axes (batch, vocab)");
  static_assert(
      Shape != per::token_or_feature || by_token || is_per_token<axes, Packed, axis::feature>,
      "lockstep: this argument needs axes (batch, seq) or packed (token), then optionally "
      "(feature)");
  static_assert(Shape != per::token_vocab || is_per_token<axes, Packed, axis::vocab>,
                "lockstep: this argument needs axes (batch, seq, vocab), or packed (token, vocab)");
  static_assert(
      Shape != per::token_feature || is_per_token<axes, Packed, axis::feature>,
      "lockstep: this argument needs axes (batch, seq, feature), or packed (token, feature)");
  static_assert(Shape != per::table_row || (!Packed && is_table<axes>),
                "lockstep: a table needs axes (any axis, feature)");
  static_assert(
      Shape != per::token_choice || is_per_token<axes, Packed, axis::choice>,
      "lockstep: this argument needs axes (batch, seq, choice), or packed (token, choice)");
  static_assert(Shape != per::row_choice ||
                    (!Packed && std::is_same_v<axes, axis_list<axis::batch, axis::choice>>),
                "lockstep: this argument needs axes (batch, choice)");
  static_assert(Shape != per::vocab || (!Packed && std::is_same_v<axes, axis_list<axis::vocab>>),
                "lockstep: this argument needs axes (vocab)");
}

template <class View, class Space, holds Kind, use Use>
constexpr void require_elements() noexcept {
  constexpr bool fits = allows(Kind, dtype_of<typename View::element_type>);
  static_assert(std::is_same_v<typename View::space, Space>,
                "lockstep: this argument is in another memory space than the executor's");
  static_assert(Use == use::read || !std::is_const_v<typename View::element_type>,
                "lockstep: this argument is written, so it cannot be const");
  static_assert(Kind != holds::reals || fits, "lockstep: this argument needs float, bf16 or f16");
  static_assert(Kind != holds::floats || fits, "lockstep: this argument needs float");
  static_assert(Kind != holds::doubles || fits, "lockstep: this argument needs double");
  static_assert(Kind != holds::indices || fits, "lockstep: indices need int32 or int64");
  static_assert(Kind != holds::ids || fits,
                "lockstep: indices need int32 or int64, or uint16 or uint32");
  static_assert(Kind != holds::mask || fits,
                "lockstep: a mask needs bool, uint8, int32, int64 or float");
}

/// The base of every field. It is not an `any_rows`, or any field would convert to any other.
struct operand {
  any_view values;
  std::optional<any_view> cu_seqlens;
  bool present = false;
};

/// What a field's type demands, for the checks that an `any_view` leaves to run time.
struct demands {
  memory_space space;
  holds kind;
  per shape;
  use usage;
};

template <class Source>
concept erased_view = std::is_same_v<std::remove_cvref_t<Source>, any_view>;

template <class Source>
concept tensor_argument = lends_view<Source> || erased_view<Source>;

template <class Space, holds Kind, per Shape, use Use>
class field : public operand {
 public:
  static constexpr demands demanded = {Space::value, Kind, Shape, Use};
  static constexpr bool may_be_absent = Kind == holds::mask && Use == use::read;

  template <tensor_argument Source>
  field(Source&& source) noexcept : operand{std::forward<Source>(source), {}, true} {
    if constexpr (lends_view<Source>) check<lent_view<Source>, false>();
  }

  template <class Values>
    requires(Shape != per::anything)
  field(const packed_rows<Values>& rows) noexcept : operand{rows.values, rows.cu_seqlens, true} {
    if constexpr (lends_view<Values>) check<Values, true>();
  }

  field(const any_rows& rows) noexcept
    requires(Shape != per::anything)
      : operand{rows.values, rows.cu_seqlens, rows.present} {}

  template <per Narrower>
    requires(Shape == per::like_first && (Narrower == per::token || Narrower == per::row))
  field(const field<Space, Kind, Narrower, Use>& other) noexcept : operand(other) {}

  field(const no_mask_t& /*none*/) noexcept
    requires may_be_absent
  {}

  template <class Lazy = void>
  field(std::initializer_list<left_out> /*nothing*/) noexcept {
    constexpr bool is_output = Use == use::write;
    static_assert(is_given<Lazy> || Kind != holds::mask || is_output,
                  "lockstep: the required field `.mask` is missing; for none, give ls::no_mask");
    static_assert(is_given<Lazy> || !is_output,
                  "lockstep: a required output is missing; g++ -Wextra names it");
    static_assert(is_given<Lazy> || Kind == holds::mask || is_output,
                  "lockstep: a required input is missing; g++ -Wextra names it");
  }

 protected:
  struct absent {};
  /// Not inlined, since most calls leave several operands out.
  [[gnu::noinline]] explicit field(absent /*tag*/) noexcept {}

 private:
  template <class View, bool Packed>
  static constexpr void check() noexcept {
    require_axes<View, Packed, Shape>();
    require_elements<View, Space, Kind, Use>();
  }
};

/// A field that may be left out, or given as a `std::optional`.
template <class Field>
class optional_field : public Field {
 public:
  static constexpr bool may_be_absent = true;

  using Field::Field;
  optional_field() noexcept : Field(typename Field::absent{}) {}

  optional_field(std::nullopt_t /*none*/) noexcept : optional_field() {}

  template <class Source>
  optional_field(std::optional<Source>& source) noexcept
      : optional_field(source ? optional_field(*source) : optional_field()) {}

  template <class Source>
  optional_field(const std::optional<Source>& source) noexcept
      : optional_field(source ? optional_field(*source) : optional_field()) {}
};

/// How an executor checks that memory is where a view says. The CPU's has nothing to check.
struct memory_probe {
  void (*require_on)(int device, const call_info&, std::string_view name,
                     const any_view&) = nullptr;
  int device = 0;

  void operator()(const call_info& call, std::string_view name, const any_view& values) const {
    if (require_on != nullptr) require_on(device, call, name, values);
  }
};

/// Calls `visitor(T{})` for the element type of a leading operand of reals. Only an `any_view`
/// compiles the kernel for all three.
template <class Source, class Visitor>
void visit_operand_type(const Source& source, dtype type, Visitor&& visitor) {
  if constexpr (is_packed_rows<Source>) {
    visit_operand_type(source.values, type, visitor);
  } else if constexpr (lends_view<const Source>) {
    using element_type = kernel_type<typename lent_view<const Source>::element_type>;
    if constexpr (is_real(dtype_of<element_type>)) visitor(element_type{});
  } else {
    visit_real(type, visitor);
  }
}

}  // namespace detail
}  // namespace lockstep
