// The argument checks that the plain and the sharded embedding share.
#pragma once

#include <cstdint>

#include "lockstep/embed/detail/embed/params.hpp"
#include "lockstep/exec/detail/operation.hpp"

namespace lockstep::detail::inline LOCKSTEP_BUILD {

/// Checks a (rows, feature) operand, and returns it.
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

/// Checks the operands of a lookup or of its gradient, and returns the kernel's parameters.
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
  check.require_disjoint(table_name, rows, Table::demanded.usage);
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
  if (padding.is_outside(rows)) {
    call.refuse("padding_index", text(padding.value),
                text("give a row of '", args.name, "', from 0 to ", rows - 1));
  }
  return padding;
}

}  // namespace lockstep::detail::inline LOCKSTEP_BUILD
