// Embedding lookups with bounds checks on every index, and their gradient.
#pragma once

#include <optional>
#include <string_view>

#include "lockstep/embed/bounded_indices.hpp"
#include "lockstep/exec/cpu_executor.hpp"
#include "lockstep/tensor/operands.hpp"

namespace lockstep {

template <class Space = host>
struct embed_args {
  bounded_input<Space> indices;
  /// A masked position gets zeros, whatever its index.
  optional_operand<mask_input<Space>> mask = {};
  feature_output<Space> out;        ///< float, bf16 or f16, whatever the table is.
  std::string_view name = "table";  ///< What errors call the table.
};

inline namespace LOCKSTEP_ABI {

/// Copies the table's row for each index.
///
///   table (any axis, feature), indices (batch, seq) -> out (batch, seq, feature)
///
/// Throws `index_error`, before writing anything, for the first live index outside the table.
/// On a device that position gets zeros, and the executor throws the error later.
template <executor Exec>
void embed(Exec& exec, const table_input<typename Exec::space>& table,
           const embed_args<typename Exec::space>& args, call_site site = call_site::here());

}  // namespace LOCKSTEP_ABI

template <class Space = host>
struct embed_grad_args {
  bounded_input<Space> indices;
  optional_operand<mask_input<Space>> mask = {};  ///< A masked position adds nothing.
  feature_input<Space> grad_out;                  ///< The gradient of `embed`'s `out`.
  std::optional<integer> padding_index = {};      ///< A row that gets no gradient.
  flag accumulate = false;          ///< Add to the table's gradient, instead of overwriting it all.
  std::string_view name = "table";  ///< What errors call the table.
};

inline namespace LOCKSTEP_ABI {

/// The gradient of `embed` with respect to its table.
///
///   indices (batch, seq), grad_out (batch, seq, feature) -> grad_table (any axis, feature)
///
/// Each row is summed in float, in token order, and rounded once, so every run and every number of
/// threads gives the same bits. Throws `index_error` as `embed` does.
template <executor Exec>
void embed_grad(Exec& exec, const table_output<typename Exec::space>& grad_table,
                const embed_grad_args<typename Exec::space>& args,
                call_site site = call_site::here());

}  // namespace LOCKSTEP_ABI
}  // namespace lockstep

#if !defined(LOCKSTEP_SEPARATE_COMPILATION)
#include "lockstep/embed/detail/embed/impl.hpp"
#endif
