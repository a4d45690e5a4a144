// How the ranks agree on their flat parameters, and which gradients have been marked ready.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "lockstep/reduce/detail/coalesced/checks.hpp"
#include "lockstep/train/detail/flat_parameters/types.hpp"

namespace lockstep::detail {

LOCKSTEP_LAZY_COLD [[noreturn]] void throw_layout_mismatch(const collective_call& coll,
                                                           const flat_state& flat) {
  std::vector<std::string> entries;
  for (const named_tensor& weight : flat.weights) {
    const flat_tensor& each = flat.layout.tensors[flat.layout.tensor_of[entries.size()]];
    const bool is_tied = each.listed_at != entries.size();
    entries.push_back(text(describe_operand(name_of(each.type), weight.values.extents()),
                           each.is_trainable ? "" : ", frozen",
                           is_tied ? text(", tied to weights[", each.listed_at, "]") : "", ": ",
                           quoted(weight.name)));
  }
  require_equal_lists(coll, "weights", entries,
                      "Every rank must make its flat_parameters from the same names, dtypes, "
                      "shapes and ties, in the same order.");
  std::int64_t largest = 0;
  for (const flat_bucket& bucket : flat.layout.buckets)
    largest = std::max(largest, bucket.blocks * block_elements * size_of(bucket.type));
  entries.clear();
  for (const std::int64_t theirs : coll.share(largest))
    entries.push_back(text("buckets of up to ", theirs, " bytes"));
  coll.disagree("the ranks' flat_parameters differ", lines_by_rank(coll.members(), entries),
                "Every rank must give the same names and bucket_bytes.");
}

/// Begins a call on flat parameters, and returns its plane once the ranks have agreed.
LOCKSTEP_LAZY
data_plane* begin_on_parameters(const collective_call& coll, const flat_state& flat,
                                call_terms terms) {
  terms.list_length = std::ssize(flat.weights);
  terms.list_digest = flat.layout.digest;
  coll.begin(terms);
  try {
    data_plane* const plane = coll.plane_for(flat.space);
    coll.agree();
    return coll.is_alone() ? nullptr : plane;
  } catch (const collective_mismatch&) {
    if (!coll.resumes_despite_lists()) throw;
    throw_layout_mismatch(coll, flat);
  }
}

/// One micro-batch's marks.
class ready_marks {
 public:
  explicit ready_marks(const flat_layout& layout) : marks_(layout.tensors.size()) {}

  /// Returns false if the tensor was marked already.
  bool mark(const flat_layout& layout, std::size_t tensor) noexcept {
    if (marks_[tensor]) return false;
    marks_[tensor] = true;
    while (buckets_ < layout.buckets.size()) {
      const std::vector<std::size_t>& members = layout.buckets[buckets_].tensors;
      while (members_ < members.size() && marks_[members[members_]]) ++members_;
      if (members_ < members.size()) break;
      ++buckets_;
      members_ = 0;
    }
    return true;
  }

  /// How many buckets, from the first on, have all their tensors marked.
  [[nodiscard]] std::size_t complete_buckets() const noexcept { return buckets_; }

  void clear() noexcept {
    std::fill(marks_.begin(), marks_.end(), false);
    buckets_ = members_ = 0;
  }

 private:
  std::vector<bool> marks_;
  std::size_t buckets_ = 0;
  std::size_t members_ = 0;  // Of the next bucket, those that are known to be marked.
};

}  // namespace lockstep::detail
