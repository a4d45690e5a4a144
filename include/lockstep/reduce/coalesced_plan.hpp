// A list of tensors, checked and sorted into buckets once.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "lockstep/comm/communicator.hpp"
#include "lockstep/comm/detail/checks/diagnosis.hpp"
#include "lockstep/pack/buckets.hpp"
#include "lockstep/tensor/operands.hpp"

namespace lockstep {
namespace detail {

/// Marks each tensor that is listed again later. Only the last mention may be written, or a later
/// bucket would reduce what is reduced already. Mentions stay in the buckets all the same, since
/// another rank's tensors may not be tied. Any other overlap is refused.
template <class Name>
std::vector<bool> find_repeats(const call_info& call, view_span tensors, const Name& name_at) {
  struct mention {
    address_range bounds;
    std::size_t index;
  };
  std::vector<mention> by_address;
  by_address.reserve(tensors.size());
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (tensors[i].size() > 0) by_address.push_back({bounds_of(tensors[i]), i});
  }
  std::sort(by_address.begin(), by_address.end(),
            [](const mention& a, const mention& b) { return a.bounds.begin < b.bounds.begin; });
  std::vector<bool> repeated(tensors.size());
  for (auto a = by_address.begin(); a != by_address.end(); ++a) {
    for (auto b = a + 1; b != by_address.end() && b->bounds.begin < a->bounds.end; ++b) {
      const std::size_t earlier = std::min(a->index, b->index);
      const std::size_t later = std::max(a->index, b->index);
      if (same_elements(tensors[earlier], tensors[later])) {
        repeated[earlier] = true;
      } else if (overlap(tensors[earlier], tensors[later])) {
        call.refuse(name_at(later), "in memory that overlaps " + name_at(earlier),
                    "list the storage once, or as the same view each time");
      }
    }
  }
  return repeated;
}

LOCKSTEP_LAZY
void require_each_usable(const call_info& call, const char* name, view_span tensors,
                         demands demanded) {
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (!is_usable(tensors[i], demanded))
      require_usable(call, text(name, "[", i, "]"), tensors[i], demanded);
  }
}

LOCKSTEP_LAZY
std::int64_t digest_of_shape(const any_view& values) noexcept {
  digest contents;
  contents.add(static_cast<std::int64_t>(values.type())).add(values.rank());
  for (const std::int64_t extent : values.extents()) contents.add(extent);
  return contents.value();
}

class list_plan {
 public:
  struct load : bucket {
    std::vector<any_view> sources;
    std::vector<any_view> last_mentions;  ///< Empty if they all are.

    [[nodiscard]] view_span targets() const noexcept {
      return last_mentions.empty() ? sources : last_mentions;
    }
  };

  list_plan(const call_info& call, view_span tensors, memory_space space, use usage,
            std::int64_t bucket_bytes, int ranks)
      : length_(tensors.size()),
        space_(space),
        usage_(usage),
        bucket_bytes_(require_at_least(call, "bucket_bytes", bucket_bytes, 0)),
        ranks_(ranks) {
    require_each_usable(call, "tensors", tensors, {space, holds::anything, per::anything, usage});
    const auto name_at = [](std::size_t i) { return text("tensors[", i, "]"); };
    const std::vector<bool> repeated =
        usage == use::write ? find_repeats(call, tensors, name_at) : std::vector<bool>(length_);
    digest contents;
    for (const any_view& values : tensors) contents.add(digest_of_shape(values));
    digest_ = contents.value();
    for (bucket& planned : plan_buckets(tensors, {bucket_bytes, ranks}, call.site)) {
      load next{std::move(planned), {}, {}};
      next.sources.reserve(next.members.size());
      for (const std::size_t index : next.members) next.sources.push_back(tensors[index]);
      for (std::size_t i = 0; i < next.members.size(); ++i) {
        if (!repeated[next.members[i]]) continue;
        if (next.last_mentions.empty()) next.last_mentions = next.sources;
        next.last_mentions[i] = {};
      }
      loads_.push_back(std::move(next));
    }
  }

  [[nodiscard]] std::size_t length() const noexcept { return length_; }
  [[nodiscard]] const std::vector<load>& loads() const noexcept { return loads_; }

  /// Room that an all-gather keeps from call to call.
  [[nodiscard]] std::vector<any_view>& spare_views() const noexcept { return spare_views_; }

  /// Checks that the plan suits a call, and begins it.
  void begin(const collective_call& coll, call_terms terms, memory_space space, use usage) const {
    if (space != space_ || usage > usage_) {
      require_each_usable(coll.call(), "tensors", in_order(),
                          {space, holds::anything, per::anything, usage});
    }
    if (coll.size() != ranks_) {
      coll.call().refuse("plan", text("for ", ranks_, " ranks"),
                         text("make it for this communicator, which has ", coll.size()));
    }
    terms.settings[1] = {"bucket_bytes", bucket_bytes_};
    terms.list_length = static_cast<std::int64_t>(length_);
    terms.list_digest = digest_;
    coll.begin(terms);
  }

  /// Runs `transfer`. If that shows the lists to differ, the error names the first tensor that
  /// does.
  template <class Transfer>
  void naming_differences(const collective_call& coll, const Transfer& transfer) const {
    try {
      transfer();
      coll.agree();
    } catch (const collective_mismatch&) {
      if (!coll.resumes_despite_lists()) throw;
      explain_difference(coll);
    }
  }

 private:
  [[nodiscard]] std::vector<any_view> in_order() const {
    std::vector<any_view> tensors(length_);
    for (const load& each : loads_) {
      for (std::size_t i = 0; i < each.members.size(); ++i)
        tensors[each.members[i]] = each.sources[i];
    }
    return tensors;
  }

  [[noreturn]] LOCKSTEP_COLD void explain_difference(const collective_call& coll) const {
    const std::vector<any_view> tensors = in_order();
    std::vector<std::int64_t> ours(length_);
    std::transform(tensors.begin(), tensors.end(), ours.begin(), digest_of_shape<>);
    std::vector<std::int64_t> lengths = coll.share(static_cast<std::int64_t>(length_));
    std::fill(lengths.begin() + 1, lengths.end(), 0);
    const std::vector<std::int64_t> rank_zeros = coll.share(ours.data(), lengths);
    std::int64_t first = std::ranges::mismatch(ours, rank_zeros).in1 - ours.begin();
    first = std::ranges::min(coll.share(ours == rank_zeros ? INT64_MAX : first));

    short_text<128> mine = {};
    mine.assign(to_size(first) < length_
                    ? signature::describe_operand(name_of(tensors[to_size(first)].type()),
                                                  tensors[to_size(first)].extents())
                    : text("none, in a list of ", length_));
    std::vector<std::string> all;
    for (const auto& theirs : coll.share(mine)) all.emplace_back(theirs.view());
    coll.disagree(text("the ranks' lists first differ at tensors[", first, "]"),
                  lines_by_rank(coll.members(), all, [&](std::size_t i) { return all[i]; }),
                  same_lists_remedy);
  }

  std::size_t length_;
  memory_space space_;
  use usage_;
  std::int64_t bucket_bytes_;
  int ranks_;
  std::int64_t digest_ = 0;
  std::vector<load> loads_;
  mutable std::vector<any_view> spare_views_;
};

}  // namespace detail

struct coalesced_plan_options {
  integer bucket_bytes = default_bucket_bytes;  ///< As in `bucket_options`. It changes no result.
};

/// Takes a list's place in the coalesced calls, which then check nothing about the tensors again,
/// and allocate nothing after the first. It keeps views, so the tensors must outlive its use. It
/// serves one call at a time. Making it does not communicate.
class coalesced_plan {
 public:
  explicit coalesced_plan(const communicator& comm, const tensor_list& tensors,
                          const coalesced_plan_options& options = {},
                          call_site site = call_site::here())
      : internals_({"coalesced_plan", site}, tensors,
                   tensors.empty() ? memory_space::host : tensors[0].space(), usage_of(tensors),
                   options.bucket_bytes, comm.size()) {}

  [[nodiscard]] std::int64_t bucket_count() const noexcept {
    return std::ssize(internals_.loads());
  }

 private:
  friend struct detail::access;

  /// Read-only tensors can still be gathered.
  static detail::use usage_of(detail::view_span tensors) {
    const bool writable = std::all_of(tensors.begin(), tensors.end(), [](const any_view& each) {
      return each.is_writable() || each.size() == 0;
    });
    return writable ? detail::use::write : detail::use::read;
  }

  detail::list_plan internals_;
};

}  // namespace lockstep
