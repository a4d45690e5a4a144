// A scan along the rows of a mask that numbers its documents, and the loop bodies that use it.
//
//   scan_documents(call, engine, rows, mask, body)
//       body.visit(row, column, count, live, seen)   `count` tokens of one number, which `seen`
//                                                    includes
//       body.finish(row, seen)
#pragma once

#include <cstdint>

#include "lockstep/exec/detail/operation.hpp"
#include "lockstep/exec/detail/skeletons/loops.hpp"

namespace lockstep::detail {

/// What some consecutive tokens hold. All zeros means no live token.
struct document_run {
  std::int64_t first_number;
  std::int64_t last_number;
  std::int64_t documents;
  std::int64_t live;
  std::int64_t live_in_last;  ///< The live tokens of the last document.

  LOCKSTEP_FORMULA static document_run of(std::int64_t number, std::int64_t count) noexcept {
    return number == 0 ? document_run{} : document_run{number, number, 1, count, count};
  }

  /// These tokens and the next. It is associative.
  [[nodiscard]] LOCKSTEP_FORMULA document_run then(const document_run& next) const noexcept {
    if (live == 0) return next;
    if (next.live == 0) return *this;
    const bool joins = last_number == next.first_number;
    return {first_number, next.last_number, documents + next.documents - (joins ? 1 : 0),
            live + next.live,
            next.live_in_last + (joins && next.documents == 1 ? live_in_last : 0)};
  }
};

/// A float's bits stand for it.
LOCKSTEP_FORMULA std::int64_t document_number(const token_array& mask, const row_span& row,
                                              std::int64_t column) noexcept {
  if (!mask.is_live(row, column)) return 0;
  if (mask.type == dtype::f32) return bit_cast<std::int32_t>(*mask.at<float>(row, column));
  if (mask.type == dtype::boolean) return 1;
  return mask.type == dtype::u8 ? *mask.at<std::uint8_t>(row, column) : mask.index_at(row, column);
}

struct document_totals {
  std::int64_t documents;
  std::int64_t live;
};

struct count_documents {
  document_totals* of_rows;

  LOCKSTEP_FORMULA void visit(const row_span& /*row*/, std::int64_t /*column*/,
                              std::int64_t /*count*/, bool /*live*/,
                              const document_run& /*seen*/) const noexcept {}
  LOCKSTEP_FORMULA void finish(const row_span& row, const document_run& seen) const noexcept {
    of_rows[row.index] = {seen.documents, seen.live};
  }
};

/// Replaces each row's totals by those before it, and appends those of all rows. One thread runs
/// it.
struct accumulate_documents {
  document_totals* of_rows;
  std::int64_t rows;

  LOCKSTEP_FORMULA void operator()(std::int64_t /*only*/) const noexcept {
    document_totals before{};
    for (std::int64_t row = 0; row < rows; ++row) {
      const document_totals own = of_rows[row];
      of_rows[row] = before;
      before = {before.documents + own.documents, before.live + own.live};
    }
    of_rows[rows] = before;
  }
};

struct document_room_test {
  const document_totals* all;
  std::int64_t room;

  LOCKSTEP_FORMULA check_result operator()(std::int64_t /*only*/) const noexcept {
    return {all->documents > room, {0, 0, all->documents, room}};
  }
  [[noreturn]] static void refuse(const call_info& call, const fault_details& facts) {
    call.refuse_shape("cu_seqlens", text("(", facts.bound + 1, ")"), "the mask has",
                      text(facts.value, " documents"),
                      "give it at least one element more than there are documents");
  }
};

struct write_document_starts {
  const document_totals* before;
  token_array offsets;
  std::int64_t room;

  LOCKSTEP_FORMULA void visit(const row_span& row, std::int64_t /*column*/, std::int64_t count,
                              bool live, const document_run& seen) const noexcept {
    if (!live || seen.live_in_last != count) return;
    const std::int64_t document = before[row.index].documents + seen.documents - 1;
    if (document < room)
      offsets.set_integer(whole_row(document), 0, before[row.index].live + seen.live - count);
  }
  LOCKSTEP_FORMULA void finish(const row_span& /*row*/,
                               const document_run& /*seen*/) const noexcept {}
};

/// Writes the offsets from the end of the last document on, and the count.
struct write_document_ends {
  const document_totals* all;
  token_array offsets;
  token_array count;
  std::int64_t room;

  LOCKSTEP_FORMULA void operator()(std::int64_t at) const noexcept {
    if (at == 0) count.set_integer(whole_row(0), 0, all->documents);
    if (at >= all->documents || at == room) offsets.set_integer(whole_row(at), 0, all->live);
  }
};

}  // namespace lockstep::detail
