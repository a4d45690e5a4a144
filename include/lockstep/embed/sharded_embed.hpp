// The embedding of a table whose rows are divided among a tensor-parallel group.
#pragma once

#include <optional>
#include <string_view>

#include "lockstep/embed/embed.hpp"
#include "lockstep/embed/vocab_shard.hpp"

namespace lockstep {

template <class Space = host>
struct sharded_embed_args {
  vocab_shard shard;
  bounded_input<Space> indices;  ///< Into the whole table.
  optional_operand<mask_input<Space>> mask = {};
  feature_output<Space> out;        ///< As in `embed_args`.
  std::string_view name = "table";  ///< What errors call the table.
  std::string_view label = {};      ///< If given, it is compared in place of the file and line.
};

inline namespace LOCKSTEP_ABI {

/// `embed`, where `table` is this rank's shard. Every rank of the group gets the whole result.
///
/// One collective: an all-reduce of `out`, to which only an index's owner adds anything.
template <executor Exec>
void sharded_embed(Exec& exec, const table_input<typename Exec::space>& table,
                   const sharded_embed_args<typename Exec::space>& args,
                   call_site site = call_site::here());

}  // namespace LOCKSTEP_ABI

/// As `embed_grad_args`, with indices into the whole table.
template <class Space = host>
struct sharded_embed_grad_args {
  vocab_shard shard;
  bounded_input<Space> indices;
  optional_operand<mask_input<Space>> mask = {};
  feature_input<Space> grad_out;              ///< The gradient of `sharded_embed`'s `out`.
  std::optional<integer> padding_index = {};  ///< A row that gets no gradient.
  flag accumulate = false;  ///< Add to the table's gradient, instead of overwriting it all.
  std::string_view name = "table";
};

inline namespace LOCKSTEP_ABI {

/// `embed_grad` for this rank's shard of the table. It does not communicate.
template <executor Exec>
void sharded_embed_grad(Exec& exec, const table_output<typename Exec::space>& grad_table,
                        const sharded_embed_grad_args<typename Exec::space>& args,
                        call_site site = call_site::here());

}  // namespace LOCKSTEP_ABI
}  // namespace lockstep

#if !defined(LOCKSTEP_SEPARATE_COMPILATION)
#include "lockstep/embed/detail/sharded_embed/impl.hpp"
#endif
