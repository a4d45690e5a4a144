// Argument checks that the collectives share: how an operand divides into one part for each rank,
// and the terms on which the ranks must agree.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/comm/detail/collective_call.hpp"
#include "lockstep/core/arguments.hpp"
#include "lockstep/exec/detail/operation.hpp"
#include "lockstep/reduce/detail/reduced_type.hpp"

namespace lockstep::detail {

LOCKSTEP_LAZY
int require_rank(const collective_call& coll, const char* name, std::int64_t rank) {
  if (rank < 0 || rank >= coll.size()) {
    coll.call().refuse(name, text(rank), text("give a rank from 0 to ", coll.size() - 1));
  }
  return static_cast<int>(rank);
}

LOCKSTEP_LAZY
void require_same_type(const call_info& call, std::string_view name, const any_view& operand,
                       std::string_view other_name, const any_view& other) {
  if (operand.type() == other.type()) return;
  call.refuse(name, name_of(operand.type()),
              text("give it the ", name_of(other.type()), " of ", other_name));
}

/// The bytes in one row, which is one index of the first axis. There need not be any rows.
LOCKSTEP_LAZY
std::int64_t row_bytes_of(const call_info& call, std::string_view name, const any_view& values) {
  if (values.rank() == 0) {
    call.refuse_shape(name, "()", "must have", "an axis of rows", "give it a first axis");
  }
  std::int64_t bytes = size_of(values.type());
  for (const std::int64_t extent : values.extents().subspan(1))
    bytes = checked_multiply(call, bytes, extent);
  return bytes;
}

inline bool same_extents(extent_span a, extent_span b) noexcept {
  return std::equal(a.data(), a.data() + a.size(), b.data(), b.data() + b.size());
}

/// Whether `whole` has the shape of `ranks` copies of `part`, stacked along a new first axis or
/// concatenated along the existing one.
LOCKSTEP_LAZY
bool holds_equal_parts(const any_view& whole, const any_view& part, int ranks) noexcept {
  const extent_span ours = part.extents();
  const extent_span all = whole.extents();
  if (all.size() == ours.size() + 1) return all[0] == ranks && same_extents(all.subspan(1), ours);
  return all.size() == ours.size() && !all.empty() && all[0] % ranks == 0 &&
         all[0] / ranks == ours[0] && same_extents(all.subspan(1), ours.subspan(1));
}

/// `if_unequal` is the remedy for parts that differ in their rows.
LOCKSTEP_LAZY
void require_equal_parts(const call_info& call, std::string_view name, const any_view& whole,
                         const any_view& part, int ranks, std::string_view if_unequal) {
  if (holds_equal_parts(whole, part, ranks)) return;
  const std::size_t axes = part.extents().size();
  std::int64_t wanted[max_rank + 1] = {ranks};
  std::copy_n(part.extents().data(), axes, wanted + 1);
  const std::string stacked = describe_shape({wanted, axes + 1});
  if (axes == 0) {
    call.refuse_shape(name, whole.shape_text(), "must be", stacked, "give it that shape");
  }
  wanted[1] = checked_multiply(call, wanted[1], ranks);
  call.refuse_shape(name, whole.shape_text(), "must be",
                    text(stacked, " or ", describe_shape({wanted + 1, axes})),
                    text("give it such a shape, or, ", if_unequal));
}

/// A shape for a signature, in which the ranks may have different numbers of rows.
struct any_rows_shape {
  explicit any_rows_shape(const any_view& values) noexcept : rank(values.extents().size()) {
    for (std::size_t i = 1; i < rank; ++i) extents[i] = values.extents()[i];
    extents[0] = any_extent;
  }

  operator extent_span() const noexcept { return {extents, rank}; }

  std::int64_t extents[max_rank] = {};
  std::size_t rank;
};

/// Throws unless `operand` has the shape of `like`, but with `rows` rows.
LOCKSTEP_LAZY
void require_rows(const call_info& call, std::string_view name, const any_view& operand,
                  const any_view& like, std::int64_t rows, std::string_view remedy) {
  any_rows_shape wanted(like);
  wanted.extents[0] = rows;
  if (same_extents(operand.extents(), wanted)) return;
  call.refuse_shape(name, operand.shape_text(), "must be", describe_shape(wanted), remedy);
}

/// A division of contiguous bytes into one part for each rank.
class rank_partition {
 public:
  /// Equal parts.
  explicit rank_partition(std::int64_t part_bytes) noexcept : longest_(part_bytes) {}

  /// Rank r has `counts[r]` rows.
  LOCKSTEP_LAZY
  rank_partition(const collective_call& coll, const char* name,
                 const std::vector<std::int64_t>& counts, std::int64_t row_bytes) {
    const call_info& call = coll.call();
    if (std::ssize(counts) != coll.size()) {
      call.refuse_shape(name, text("a list of ", counts.size()), "the communicator has",
                        text(coll.size(), " ranks"), "give one count for each");
    }
    starts_.push_back(0);
    for (const std::int64_t count : counts) {
      rows_ = checked_add(call, rows_, require_at_least(call, name, count, 0));
      starts_.push_back(checked_multiply(call, rows_, row_bytes));
      longest_ = std::max(longest_, count * row_bytes);
    }
  }

  [[nodiscard]] std::int64_t longest() const noexcept { return longest_; }
  [[nodiscard]] std::int64_t rows() const noexcept { return rows_; }  ///< Only with counts.

  [[nodiscard]] region part(std::byte* whole, int rank) const noexcept {
    if (starts_.empty()) return {whole + rank * longest_, longest_};
    const std::int64_t start = starts_[to_size(rank)];
    return {whole + start, starts_[to_size(rank) + 1] - start};
  }

  /// A function from a rank to its part.
  [[nodiscard]] auto of(std::byte* whole) const noexcept {
    return [this, whole](int rank) { return part(whole, rank); };
  }

 private:
  std::vector<std::int64_t> starts_;
  std::int64_t longest_ = 0;
  std::int64_t rows_ = 0;
};

struct named_view {
  const char* name;
  const any_view* values;  ///< Null on a rank that does not use this operand.
};

/// Checks a rank's own `part` and the `whole` that holds every rank's, and begins the call.
LOCKSTEP_LAZY
rank_partition begin_partitioned(const collective_call& coll, call_terms terms, named_view part,
                                 named_view whole, const number_list& counts) {
  const call_info& call = coll.call();
  const any_view& own = *part.values;
  rank_partition parts =
      counts.empty() ? rank_partition(own.size_bytes())
                     : rank_partition(coll, "counts", counts, row_bytes_of(call, part.name, own));
  if (!counts.empty()) {
    require_rows(call, part.name, own, own, counts[to_size(coll.rank())],
                 "give it this rank's count of rows");
  }
  if (whole.values != nullptr) {
    const any_view& all = *whole.values;
    const bool gathers = std::string_view(whole.name) == "out";
    require_same_type(call, "out", gathers ? all : own, "values", gathers ? own : all);
    counts.empty() ? require_equal_parts(call, whole.name, all, own, coll.size(),
                                         "for unequal parts, list each rank's rows in .counts")
                   : require_rows(call, whole.name, all, own, parts.rows(),
                                  "give it as many rows as the counts add up to");
    if (own.is_contiguous() && all.is_contiguous() &&
        own.data() != parts.part(bytes_of(all), coll.rank()).data && overlap(own, all)) {
      refuse_overlap(call, "out", "values, other than as this rank's own part");
    }
  }
  const any_rows_shape free_rows(own);
  const std::string remark =
      counts.empty() ? "" : text("counts=", describe_shape({counts.data(), counts.size()}));
  terms.type = name_of(own.type());
  terms.shape = counts.empty() ? own.extents() : extent_span(free_rows);
  terms.remark = remark;
  coll.begin(terms);
  return parts;
}

/// The terms of a call on one operand.
inline call_terms terms_for(const any_view& values, std::string_view label) noexcept {
  return {.label = label, .type = name_of(values.type()), .shape = values.extents()};
}

/// Adds the root to `terms`. Rooted calls are often written in two branches, so they match from any
/// line.
inline call_terms rooted(call_terms terms, int root) noexcept {
  terms.place = place_rule::any_line;
  terms.settings[0] = {"root", root};
  return terms;
}

LOCKSTEP_LAZY
std::string_view checked_name(const call_info& call, op how) {
  if (how > op::logical_or) call.refuse("op", text(static_cast<int>(how)), "give a lockstep::op");
  return name_of(how);
}

/// Adds the reduction to `terms`.
LOCKSTEP_LAZY
call_terms reducing(const call_info& call, call_terms terms, op how) {
  terms.reduction = checked_name(call, how);
  return terms;
}

/// The same, having checked that the operand `name` has that reduction.
LOCKSTEP_LAZY
call_terms reducing(const call_info& call, call_terms terms, op how, std::string_view name,
                    const any_view& values) {
  terms.reduction = checked_name(call, how);
  reduced_type(call, name, values.type(), how);
  return terms;
}

}  // namespace lockstep::detail
