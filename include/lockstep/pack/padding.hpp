// Converting padded rows to packed (variable-length) ones, and back. Each is the other's gradient.
#pragma once

#include "lockstep/exec/cpu_executor.hpp"
#include "lockstep/tensor/operands.hpp"
#include "lockstep/tensor/padding_value.hpp"

namespace lockstep {

/// Int32 or int64, with any axes.
template <class Space>
using offsets_output =
    detail::field<Space, detail::holds::indices, detail::per::anything, detail::use::write>;

template <class Space = host>
struct row_offsets_args {
  mask_input<Space> mask;
  /// One axis, one longer than the batch. Its last element is the number of live tokens.
  offsets_output<Space> cu_seqlens;
};

inline namespace LOCKSTEP_ABI {

/// The offsets that a mask's live tokens have as packed rows.
///
///   mask (batch, seq) -> cu_seqlens (batch + 1)
template <executor Exec>
void row_offsets(Exec& exec, const row_offsets_args<typename Exec::space>& args,
                 call_site site = call_site::here());

}  // namespace LOCKSTEP_ABI

/// Any element type, with axes (batch, seq[, feature]), or packed rows of (token[, feature]).
template <class Space>
using token_or_feature_input =
    detail::field<Space, detail::holds::anything, detail::per::token_or_feature, detail::use::read>;

/// The types and axes of `token_or_feature_input`.
template <class Space>
using token_or_feature_output = detail::field<Space, detail::holds::anything,
                                              detail::per::token_or_feature, detail::use::write>;

template <class Space = host>
struct remove_padding_args {
  mask_input<Space> mask;
  token_or_feature_output<Space> out;  ///< Packed, by the mask's `row_offsets`.
};

inline namespace LOCKSTEP_ABI {

/// Copies the live tokens of padded rows, of any dtype, into packed ones.
///
///   values (batch, seq[, feature]), mask (batch, seq) -> out (token[, feature])
///
/// Throws `shape_error`, before writing anything, if a packed row is not as long as the mask says.
/// On a device that row is cut or filled with zeros, and the executor throws the error later.
template <executor Exec>
void remove_padding(Exec& exec, const token_or_feature_input<typename Exec::space>& values,
                    const remove_padding_args<typename Exec::space>& args,
                    call_site site = call_site::here());

}  // namespace LOCKSTEP_ABI

template <class Space = host>
struct restore_padding_args {
  /// Where the tokens go. Without it they lie at one end of each row.
  optional_operand<mask_input<Space>> mask = {};
  token_or_feature_output<Space> out;  ///< Padded rows.
  element_value pad_value = 0;
  lockstep::side side = lockstep::side::right;  ///< Where the padding goes, without a mask.
};

inline namespace LOCKSTEP_ABI {

/// Copies packed rows, of any dtype, into padded ones. It throws as `remove_padding` does.
///
///   values (token[, feature]), mask (batch, seq) -> out (batch, seq[, feature])
template <executor Exec>
void restore_padding(Exec& exec, const token_or_feature_input<typename Exec::space>& values,
                     const restore_padding_args<typename Exec::space>& args,
                     call_site site = call_site::here());

}  // namespace LOCKSTEP_ABI
}  // namespace lockstep

#if !defined(LOCKSTEP_SEPARATE_COMPILATION)
#include "lockstep/pack/detail/padding/impl.hpp"
#endif
