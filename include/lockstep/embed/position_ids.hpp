// Position ids from an attention mask.
#pragma once

#include <optional>

#include "lockstep/exec/cpu_executor.hpp"
#include "lockstep/tensor/operands.hpp"

namespace lockstep {

template <class Space = host>
struct position_ids_args {
  mask_input<Space> mask;         ///< The attention mask.
  index_output<Space> positions;  ///< Each token's position in its row.
  /// What masked places get. By default, the position of the last live token before them, else 0.
  std::optional<integer> pad_value = {};
  /// The mask numbers documents, as for `document_offsets`. Each then starts from 0, and masked
  /// places get 0 by default.
  flag documents = false;
};

inline namespace LOCKSTEP_ABI {

/// Numbers each row's live tokens from 0, so that padding on either side moves no token.
///
///   mask (batch, seq) -> positions (batch, seq), int32 or int64
///
/// By default a masked place gets a position that is in range wherever the live ones are.
template <executor Exec>
void position_ids(Exec& exec, const position_ids_args<typename Exec::space>& args,
                  call_site site = call_site::here());

}  // namespace LOCKSTEP_ABI
}  // namespace lockstep

#if !defined(LOCKSTEP_SEPARATE_COMPILATION)
#include "lockstep/embed/detail/position_ids/impl.hpp"
#endif
