// Table lookups in which every index is bounded.
#pragma once

#include <optional>
#include <string_view>

#include "lockstep/embed/bounded_indices.hpp"
#include "lockstep/embed/detail/embed/cpu.hpp"

namespace lockstep {

template <class Space = host>
struct embed_args {
  bounded_input<Space> indices;
  /// A masked position gets zeros, whatever its index.
  optional_operand<mask_input<Space>> mask = {};
  feature_output<Space> out;        ///< float, bf16 or f16, whatever the table is.
  std::string_view name = "table";  ///< What errors call the table.
};

template <class Space = host>
struct embed_grad_args {
  bounded_input<Space> indices;
  optional_operand<mask_input<Space>> mask = {};  ///< A masked position adds nothing.
  feature_input<Space> grad_out;                  ///< The gradient of `embed`'s `out`.
  std::optional<integer> padding_index = {};      ///< A row that gets no gradient.
  flag accumulate = false;          ///< Add to the table's gradient, instead of overwriting it all.
  std::string_view name = "table";  ///< What errors call the table.
};

namespace detail::inline LOCKSTEP_BUILD {

template <class Table>
const any_view& check_table(const call_info& call, memory_probe probe, const char* name,
                            const Table& table) {
  const any_view& rows = usable(call, name, table);
  probe(call, name, rows);
  if (rows.rank() != 2 || table.cu_seqlens) {
    call.refuse_shape(name, rows.shape_text(), "needs axes", "(any axis, feature)", "reshape it");
  }
  return rows;
}

template <class Table, class Args, class Vectors>
embed_params check_embedding(const call_info& call, memory_probe probe, const char* table_name,
                             const Table& table, const Args& args, const char* vectors_name,
                             const Vectors& vectors) {
  const any_view& rows = check_table(call, probe, table_name, table);
  row_checker check(call, probe);
  const token_array indices = check.take("indices", args.indices);
  const bool has_steps = rows.size() > 0 && rows.extents()[0] > 1;
  const embed_params params{{check.rows(), indices, check.take("mask", args.mask)},
                            args.indices.limit("indices", args.name, rows.extents()[0]),
                            {bytes_of(rows), rows.type(), rows.strides()[1]},
                            has_steps ? rows.strides()[0] * size_of(rows.type()) : 0,
                            check.take(vectors_name, vectors)};
  check.keep_apart(table_name, rows, Table::demanded.usage);
  if (params.width() != rows.extents()[1]) {
    call.refuse_shape(vectors_name, vectors.values.shape_text(), text(table_name, " is"),
                      rows.shape_text(), "give both the same number of features");
  }
  return params;
}

template <class Args>
live_index check_padding_index(const call_info& call, const Args& args, std::int64_t rows) {
  if (!args.padding_index) return {};
  const live_index padding{true, *args.padding_index};
  if (padding.strays_from(rows)) {
    call.refuse("padding_index", text(padding.value),
                text("give a row of '", args.name, "', from 0 to ", rows - 1));
  }
  return padding;
}

}  // namespace detail::inline LOCKSTEP_BUILD

inline namespace LOCKSTEP_BUILD {

/// Copies the table's row for each index.
///
///   table (any axis, feature), indices (batch, seq) -> out (batch, seq, feature)
///
/// Throws `index_error`, before writing anything, for the first live index outside the table.
/// On a device that position gets zeros, and the executor throws the error later.
template <executor Exec>
void embed(Exec& exec, const table_input<detail::space_of<Exec>>& table,
           const embed_args<detail::space_of<Exec>>& args, call_site site = call_site::here()) {
  using namespace detail;
  const call_info call{"embed", site};
  gather_vectors(
      call, engine_of(exec),
      check_embedding(call, engine_of(exec).probe(), "table", table, args, "out", args.out));
}

/// The gradient of `embed` with respect to its table.
///
///   indices (batch, seq), grad_out (batch, seq, feature) -> grad_table (any axis, feature)
///
/// Each row is summed in float, in token order, and rounded once, so every run and every number of
/// threads gives the same bits. Throws `index_error` as `embed` does.
template <executor Exec>
void embed_grad(Exec& exec, const table_output<detail::space_of<Exec>>& grad_table,
                const embed_grad_args<detail::space_of<Exec>>& args,
                call_site site = call_site::here()) {
  using namespace detail;
  const call_info call{"embed_grad", site};
  embed_params params = check_embedding(call, engine_of(exec).probe(), "grad_table", grad_table,
                                        args, "grad_out", args.grad_out);
  params.indices.ignored = check_padding_index(call, args, params.table_rows());
  scatter_gradients(call, engine_of(exec), params, args.accumulate);
}

}  // namespace LOCKSTEP_BUILD
}  // namespace lockstep
