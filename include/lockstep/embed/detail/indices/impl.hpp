// The definition of `bound_indices`.
#pragma once

#include <cstdint>

#include "lockstep/embed/bounded_indices.hpp"
#include "lockstep/embed/detail/indices/check.hpp"
#include "lockstep/exec/detail/operation.hpp"

namespace lockstep::detail {

LOCKSTEP_LAZY_DEFINITION
bounded_indices check_and_copy(const bound_indices_args<host>& args, call_site site) {
  const call_info call{"bound_indices", site};
  row_checker check(call);
  const token_array indices = check.take("indices", args.indices);
  const live_indices all{check.rows(), indices, check.take("mask", args.mask)};
  require_in_range(call, all,
                   {"indices", args.name, require_at_least(call, "bound", args.bound, 1)});
  const row_layout& rows = all.rows;
  auto result = access::make<bounded_indices>();
  auto& copy = access::internals(result);
  copy = {rows.count,
          rows.longest,
          args.bound,
          tensor<std::int64_t, axis::token>(rows.tokens, site),
          {}};
  rows.for_each_token(0, rows.tokens, [&](const row_span& row, auto column, auto number) {
    copy.values.data()[number] = all.at(row, column).value;
  });
  if (rows.offsets != nullptr) {
    copy.cu_seqlens = tensor<std::int64_t, axis::batch>(rows.count + 1, site);
    for (std::int64_t row = 0; row <= rows.count; ++row)
      copy.cu_seqlens.data()[row] = rows.offset(row);
  }
  return result;
}

}  // namespace lockstep::detail
