// Masks that number the documents which share a row, such as [1, 1, 1, 2, 3, 3, 0].
#pragma once

#include "lockstep/pack/padding.hpp"

namespace lockstep {

template <class Space = host>
struct document_offsets_args {
  /// 0 pads. A document starts at each live token whose number is not that of the row's live token
  /// before it.
  mask_input<Space> mask;
  /// One axis, longer than there are documents. What is left over describes empty rows.
  optional_operand<offsets_output<Space>> cu_seqlens = {};
  optional_operand<offsets_output<Space>> count = {};  ///< One element: the number of documents.
};

inline namespace LOCKSTEP_ABI {

/// The offsets that make each document a packed row, among the tokens that `remove_padding` keeps.
///
///   mask (batch, seq) -> cu_seqlens (documents + 1 or more), count
///
/// Throws `shape_error`, before writing anything, if `cu_seqlens` is too short. On a device its
/// last row then takes the remaining documents, and the executor throws the error later.
template <executor Exec>
void document_offsets(Exec& exec, const document_offsets_args<typename Exec::space>& args,
                      call_site site = call_site::here());

}  // namespace LOCKSTEP_ABI
}  // namespace lockstep

#if !defined(LOCKSTEP_SEPARATE_COMPILATION)
#include "lockstep/pack/detail/documents/impl.hpp"
#endif
