// The definitions of reduce/uneven.hpp, on erased operands.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

#include "lockstep/comm/detail/run_collective.hpp"
#include "lockstep/exec/detail/operation.hpp"
#include "lockstep/reduce/detail/argument_checks.hpp"
#include "lockstep/reduce/detail/byte_collectives.hpp"
#include "lockstep/reduce/detail/result/allocate.hpp"
#include "lockstep/reduce/uneven.hpp"

namespace lockstep {
namespace detail::inline LOCKSTEP_BUILD {

/// The index of the axis that `wanted` selects. Throws if there is none.
LOCKSTEP_LAZY
std::size_t find_axis(const call_info& call, const tagged_view& source, const axis_field& wanted) {
  const int rank = source.values.rank();
  for (int at = 0; at < rank; ++at) {
    const bool found = wanted.tag != nullptr ? wanted.tag == source.tags[at]
                                             : wanted.index == at || wanted.index == at - rank;
    if (found) return to_size(at);
  }
  // Another shared library has its tags at other addresses, so compare the names too.
  const std::string_view name = wanted.tag != nullptr ? *wanted.tag : "";
  for (int at = 0; !name.empty() && at < rank && source.tags[at] != nullptr; ++at) {
    if (name == *source.tags[at]) return to_size(at);
  }
  call.refuse("axis", wanted.tag != nullptr ? text("'", name, "'") : text(wanted.index),
              text("give an axis of ", source.values.shape_text(), ", or its place"));
}

/// One rank's operand, and how it is to be padded.
LOCKSTEP_LAZY
class padder {
 public:
  padder(const call_info& call, memory_space space, const tagged_view& source,
         const gather_rows_args& args)
      : values_(source.values),
        axis_(find_axis(call, source, args.axis)),
        pads_(args.pad_value.has_value()),
        is_left_(pads_ && args.side == side::left),
        filler_(args.pad_value.value_or(0).as(call, "pad_value", values_.type())),
        extents_(values_.extents().begin(), values_.extents().end()) {
    require_usable(call, "values", values_, {space, holds::anything, per::anything, use::read});
  }

  /// The operand's extents. After `share_extents`, the axis has the longest of any rank.
  [[nodiscard]] const std::vector<std::int64_t>& extents() const noexcept { return extents_; }

  /// Begins the call, and all-gathers the first extent and the one along the axis. The first may
  /// differ between ranks, and so may the other if it is padded. The signature checks the rest.
  void share_extents(const collective_call& coll, std::string_view label) {
    any_rows_shape shape(values_);
    call_terms terms = terms_for(values_, label);
    if (pads_) {
      shape.extents[axis_] = any_extent;
      terms.settings[0] = {"axis", static_cast<std::int64_t>(axis_)};
    }
    if (is_left_) terms.settings[1] = {"left", 1};
    terms.shape = shape;
    coll.begin(terms);
    const std::int64_t own[] = {extents_[0], extents_[axis_]};
    const std::vector<std::int64_t> all =
        coll.share(own, std::vector<std::int64_t>(to_size(coll.size()), 2));
    for (std::size_t at = 0; at < all.size(); at += 2) {
      counts.push_back(all[at]);
      lengths.push_back(all[at + 1]);
      extents_[axis_] = std::max(extents_[axis_], all[at + 1]);
    }
  }

  /// Fills `rows`, a range of the row-major `result`, with the operand and its padding.
  template <class Engine>
  void write(const call_info& call, Engine& engine, const any_view& result, region rows) {
    if (rows.bytes == 0) return;
    if (rows.bytes > values_.size_bytes())
      fill_elements(call, engine, rows, values_.type(), filler_.data());
    if (values_.size() == 0) return;
    const std::int64_t skipped =
        is_left_ && rows.bytes > values_.size_bytes()
            ? (extents_[axis_] - values_.extents()[axis_]) * result.strides()[axis_]
            : 0;
    const any_view inner(any_view_args{.data = rows.data + skipped * size_of(values_.type()),
                                       .type = values_.type(),
                                       .extents = values_.extents(),
                                       .strides = result.strides(),
                                       .space = values_.space(),
                                       .writable = true});
    const contiguous_operand flat(call, engine, values_);
    flat.read();
    move_flat(call, engine, inner, direction::from_flat, flat.data());
  }

  std::vector<std::int64_t> counts;   ///< Each rank's first extent.
  std::vector<std::int64_t> lengths;  ///< Each rank's extent along the axis.

 private:
  any_view values_;
  std::size_t axis_;
  bool pads_;
  bool is_left_;
  alignas(8) std::array<std::byte, 16> filler_;
  std::vector<std::int64_t> extents_;
};

}  // namespace detail::inline LOCKSTEP_BUILD

namespace detail::inline LOCKSTEP_ABI {

template <executor Exec>
void pad_erased(Exec& exec, communicator& comm, const tagged_view& values,
                const pad_to_common_args& args, result_ref result, call_site site) {
  run_collective({"pad_to_common", site}, comm, [&](const collective_call& coll) {
    const call_info& call = coll.call();
    auto& engine = engine_of(exec);
    padder<> ours(call, Exec::space::value, values, {args.axis, args.pad_value, args.side});
    ours.share_extents(coll, args.label);
    const any_view all = make_result(call, engine, result, values.values, ours.extents());
    ours.write(call, engine, all, {bytes_of(all), all.size_bytes()});
  });
}

template <executor Exec>
void gather_rows_erased(Exec& exec, communicator& comm, const tagged_view& values,
                        const gather_rows_args& args, gathered_rows<result_ref>& result,
                        call_site site) {
  run_collective({"gather_rows", site}, comm, [&](const collective_call& coll) {
    const call_info& call = coll.call();
    auto& engine = engine_of(exec);
    padder<> ours(call, Exec::space::value, values, args);
    ours.share_extents(coll, args.label);
    std::vector<std::int64_t> extents = ours.extents();
    extents[0] = rank_partition(coll, "counts", ours.counts, 0).rows();
    const any_view all = make_result(call, engine, result.rows, values.values, extents);
    const rank_partition parts(coll, "counts", ours.counts, row_bytes_of(call, "values", all));
    const region own = parts.part(bytes_of(all), coll.rank());
    ours.write(call, engine, all, own);
    all_gather_bytes(coll, engine, own.data, parts.of(bytes_of(all)));
    result.counts = std::move(ours.counts);
    result.lengths = std::move(ours.lengths);
  });
}

}  // namespace detail::inline LOCKSTEP_ABI
}  // namespace lockstep
