// The definition of `document_offsets`: validation, and the launch of the kernels.
#pragma once

#include <cstdint>

#include "lockstep/pack/detail/documents/cpu.hpp"
#include "lockstep/pack/detail/padding/impl.hpp"
#include "lockstep/pack/documents.hpp"

namespace lockstep {
inline namespace LOCKSTEP_ABI {

template <executor Exec>
void document_offsets(Exec& exec, const document_offsets_args<typename Exec::space>& args,
                      call_site site) {
  using namespace detail;
  const call_info call{"document_offsets", site};
  auto& engine = engine_of(exec);
  if (!args.mask.present) call.refuse("mask", "no_mask", "only a mask can number documents");
  if (!args.cu_seqlens.present && !args.count.present)
    call.refuse("cu_seqlens", "missing", "give it, or count, or both");
  row_checker check(call, engine.probe());
  const token_array mask = check.take("mask", args.mask);
  const token_array offsets = take_offsets(call, engine, check, "cu_seqlens", args.cu_seqlens);
  const token_array count = take_offsets(call, engine, check, "count", args.count);
  const any_view& listed = args.cu_seqlens.values;
  if (offsets.present && (listed.rank() != 1 || listed.size() == 0)) {
    call.refuse_shape("cu_seqlens", listed.shape_text(), "must be", "(documents + 1)",
                      "give it at least one element more than there are documents");
  }
  if (count.present && args.count.values.size() != 1)
    call.refuse_shape("count", args.count.values.shape_text(), "must hold", "1 element",
                      "slice it");
  if (count.present && offsets.present && overlap(listed, args.count.values))
    refuse_overlap(call, "count", "cu_seqlens");

  const row_layout& rows = check.rows();
  workspace_scope scope(call, engine.workspace);
  auto* const totals = scope.take<document_totals>(rows.count + 1);
  scan_documents(call, engine, rows, mask, count_documents{totals});
  for_each_index(call, engine, 1, accumulate_documents{totals, rows.count});
  const std::int64_t room = offsets.present ? listed.size() - 1 : 0;
  if (offsets.present) {
    require_each(call, engine, 1, document_room_test{totals + rows.count, room});
    scan_documents(call, engine, rows, mask, write_document_starts{totals, offsets, room});
  }
  for_each_index(call, engine, room + 1,
                 write_document_ends{totals + rows.count, offsets, count, room});
  engine.conclude(call);
}

}  // namespace LOCKSTEP_ABI
}  // namespace lockstep
