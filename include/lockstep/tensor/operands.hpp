// The types of the tensor fields in argument structs.
//
// Each takes a view, a tensor that outlives the call or an `any_view`, in the memory space `Space`.
// Per-token ones also take `packed` rows and `any_rows`. None copies or owns an element. The axes,
// element type, space and constness of a typed operand are checked at compile time, and those of an
// `any_view` by the call. An output cannot be const.
#pragma once

#include "lockstep/tensor/detail/field.hpp"

namespace lockstep {

/// The type of `no_mask`.
struct no_mask_t {};

/// As a mask: every position is live.
inline constexpr no_mask_t no_mask;

/// An `Operand` that may be left out, or given as a `std::optional`.
template <class Operand>
using optional_operand = detail::optional_field<Operand>;

/// @name Per token: axes (batch, seq), or packed rows of (token).
/// @{

/// Float, bf16 or f16.
template <class Space>
using token_input =
    detail::field<Space, detail::holds::reals, detail::per::token, detail::use::read>;

/// Float.
template <class Space>
using token_output =
    detail::field<Space, detail::holds::floats, detail::per::token, detail::use::write>;

/// Bool, uint8, int32, int64 or float, where nonzero means live; or `no_mask`.
template <class Space>
using mask_input = detail::field<Space, detail::holds::mask, detail::per::token, detail::use::read>;

/// Any type of `mask_input`. It gets 1 or 0.
template <class Space>
using mask_output =
    detail::field<Space, detail::holds::mask, detail::per::token, detail::use::write>;

/// Int32, int64, uint16 or uint32.
template <class Space>
using index_input = detail::field<Space, detail::holds::ids, detail::per::token, detail::use::read>;

/// Int32 or int64.
template <class Space>
using index_output =
    detail::field<Space, detail::holds::indices, detail::per::token, detail::use::write>;

/// @}

/// @name Per row: axes (batch).
/// @{

/// Float, bf16 or f16.
template <class Space>
using row_input = detail::field<Space, detail::holds::reals, detail::per::row, detail::use::read>;

/// Float.
template <class Space>
using row_output =
    detail::field<Space, detail::holds::floats, detail::per::row, detail::use::write>;

/// Any type of `mask_input`.
template <class Space>
using row_mask_input =
    detail::field<Space, detail::holds::mask, detail::per::row, detail::use::read>;

/// Any type of `mask_input`. It gets 1 or 0.
template <class Space>
using row_mask_output =
    detail::field<Space, detail::holds::mask, detail::per::row, detail::use::write>;

/// Any type of `index_input`.
template <class Space>
using row_index_input =
    detail::field<Space, detail::holds::ids, detail::per::row, detail::use::read>;

/// Int32 or int64.
template <class Space>
using row_index_output =
    detail::field<Space, detail::holds::indices, detail::per::row, detail::use::write>;

/// @}

/// @name Per token or per row.
/// @{

/// Float, bf16 or f16. The value of a row stands for each of its tokens.
template <class Space>
using token_or_row_input =
    detail::field<Space, detail::holds::reals, detail::per::token_or_row, detail::use::read>;

/// Float, bf16 or f16, with the axes of the call's first operand. A row counts as one token.
template <class Space>
using item_input =
    detail::field<Space, detail::holds::reals, detail::per::like_first, detail::use::read>;

/// Float, with the axes of an `item_input`.
template <class Space>
using item_output =
    detail::field<Space, detail::holds::floats, detail::per::like_first, detail::use::write>;

/// Any type of `mask_input`, with the axes of an `item_input`.
template <class Space>
using item_mask_input =
    detail::field<Space, detail::holds::mask, detail::per::like_first, detail::use::read>;

/// @}

/// @name With an inner axis. All are float, bf16 or f16.
/// @{

/// Axes (batch, seq, vocab), or packed rows of (token, vocab).
template <class Space>
using logits_input =
    detail::field<Space, detail::holds::reals, detail::per::token_vocab, detail::use::read>;

/// The axes of `logits_input`.
template <class Space>
using logits_output =
    detail::field<Space, detail::holds::reals, detail::per::token_vocab, detail::use::write>;

/// Axes (batch, seq, feature), or packed rows of (token, feature).
template <class Space>
using feature_input =
    detail::field<Space, detail::holds::reals, detail::per::token_feature, detail::use::read>;

/// The axes of `feature_input`.
template <class Space>
using feature_output =
    detail::field<Space, detail::holds::reals, detail::per::token_feature, detail::use::write>;

/// Axes (any axis, feature).
template <class Space>
using table_input =
    detail::field<Space, detail::holds::reals, detail::per::table_row, detail::use::read>;

/// The axes of `table_input`.
template <class Space>
using table_output =
    detail::field<Space, detail::holds::reals, detail::per::table_row, detail::use::write>;

/// @}

/// @name A list for each token: axes (batch, seq, choice), or packed rows of (token, choice).
/// @{

/// Any type of `index_input`. A negative entry is padding.
template <class Space>
using choice_index_input =
    detail::field<Space, detail::holds::ids, detail::per::token_choice, detail::use::read>;

/// Float, bf16 or f16.
template <class Space>
using choice_input =
    detail::field<Space, detail::holds::reals, detail::per::token_choice, detail::use::read>;

/// Float.
template <class Space>
using choice_output =
    detail::field<Space, detail::holds::floats, detail::per::token_choice, detail::use::write>;

/// @}

/// @name Any element type and any axes.
/// @{

/// It is only read.
template <class Space>
using any_input =
    detail::field<Space, detail::holds::anything, detail::per::anything, detail::use::read>;

/// It is written, and may be read first.
template <class Space>
using any_output =
    detail::field<Space, detail::holds::anything, detail::per::anything, detail::use::write>;

/// @}

}  // namespace lockstep
