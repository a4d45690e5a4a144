// Padding and gathering for ranks whose operands differ in length.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <optional>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "lockstep/exec/cpu_executor.hpp"
#include "lockstep/reduce/detail/exchange.hpp"
#include "lockstep/reduce/detail/parts.hpp"
#include "lockstep/reduce/result.hpp"
#include "lockstep/tensor/padding_value.hpp"

namespace lockstep {

namespace detail {

/// An axis given by its tag or by its place; -1 is the last.
class axis_field {
 public:
  template <std::integral Place>
  axis_field(Place place) noexcept : place_(integer(place)) {}

  template <class Axis>
    requires std::is_empty_v<Axis>
  axis_field(Axis /*tag*/) noexcept : tag_(&axis_traits<Axis>::name) {}

  /// Only a typed view has tags.
  template <class Source>
  [[nodiscard]] std::size_t place_in(const call_info& call, const any_view& values) const {
    if constexpr (lends_view<const Source>) {
      return place_among(call, values, typename lent_view<const Source>::axes{});
    } else {
      return place_among(call, values, axis_list<>{});
    }
  }

 private:
  template <class... Tags>
  [[nodiscard]] std::size_t place_among(const call_info& call, const any_view& values,
                                        axis_list<Tags...> /*axes*/) const {
    const char* const* const tags[max_rank] = {&axis_traits<Tags>::name...};
    for (int place = 0; place < values.rank(); ++place) {
      const bool found = tag_ != nullptr ? tag_ == tags[place]
                                         : place_ == place || place_ == place - values.rank();
      if (found) return to_size(place);
    }
    // Another shared library has its tags at other addresses.
    const std::string_view name = tag_ != nullptr ? *tag_ : "";
    for (std::size_t place = 0; !name.empty() && place != sizeof...(Tags); ++place) {
      if (name == *tags[place]) return place;
    }
    call.refuse("axis", tag_ != nullptr ? text("'", *tag_, "'") : text(place_),
                text("give an axis of ", values.shape_text(), ", or its place"));
  }

  std::int64_t place_ = 0;
  const char* const* tag_ = nullptr;  // Each axis has its name at an address of its own.
};

}  // namespace detail

struct pad_to_common_args {
  detail::axis_field axis = -1;  ///< A tag such as `axis::seq{}`, or a place; -1 is the last.
  element_value pad_value = 0;
  lockstep::side side = lockstep::side::right;
  std::string_view label = {};  ///< If given, it is compared in place of the file and line.
};

struct gather_rows_args {
  /// The axis that may differ besides the first. It is padded to the longest.
  detail::axis_field axis = -1;
  /// Without it, the ranks may differ only in their number of rows.
  std::optional<element_value> pad_value = {};
  lockstep::side side = lockstep::side::right;
  std::string_view label = {};  ///< If given, it is compared in place of the file and line.
};

template <class Tensor>
struct gathered_rows {
  Tensor rows;                        ///< Rank 0's rows, then rank 1's, and so on.
  std::vector<std::int64_t> counts;   ///< How many rows each rank gave.
  std::vector<std::int64_t> lengths;  ///< Each rank's extent along `axis`, before padding.
};

namespace detail::inline LOCKSTEP_BUILD {

/// One rank's operand, and how it is to be padded.
class padder {
 public:
  template <class Source, class Args>
  padder(const call_info& call, memory_space space, const Source& source, const Args& args,
         const std::optional<element_field>& pad_value)
      : values_(source),
        axis_(args.axis.template place_in<Source>(call, values_)),
        pads_(pad_value.has_value()),
        is_left_(pads_ && args.side == side::left),
        filler_(pad_value.value_or(0).as(call, "pad_value", values_.type())),
        extents_(values_.extents().begin(), values_.extents().end()) {
    require_usable(call, "values", values_, {space, holds::anything, per::anything, use::read});
  }

  [[nodiscard]] const any_view& values() const noexcept { return values_; }

  /// The operand's, with the longest rank's along the axis.
  [[nodiscard]] const std::vector<std::int64_t>& extents() const noexcept { return extents_; }

  /// Begins the call, and shares the first extent and the one along the axis. The first is free to
  /// differ, and so is the other if it is padded; the signature holds the rest.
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
    for (const auto& theirs : coll.share(std::array{extents_[0], extents_[axis_]})) {
      counts.push_back(theirs[0]);
      lengths.push_back(theirs[1]);
    }
    extents_[axis_] = std::ranges::max(lengths);
  }

  /// Fills `rows`, a stretch of the row-major `result`, with the operand and its padding.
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
    const any_view inner({.data = rows.data + skipped * size_of(values_.type()),
                          .type = values_.type(),
                          .extents = values_.extents(),
                          .strides = result.strides(),
                          .space = values_.space(),
                          .writable = true});
    const flattened flat(call, engine, engine.scratch, values_);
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
  alignas(8) std::array<std::byte, 8> filler_;
  std::vector<std::int64_t> extents_;
};

}  // namespace detail::inline LOCKSTEP_BUILD

inline namespace LOCKSTEP_BUILD {

/// A copy of `values`, padded along one axis to the longest extent that any rank has there.
/// The ranks may differ along that axis and the first, and may be empty. The result is a `tensor`
/// for a typed operand on the host, and otherwise an `any_tensor`.
template <executor Exec, detail::tensor_argument Source>
[[nodiscard]] auto pad_to_common(Exec& exec, communicator& comm, const Source& values,
                                 const pad_to_common_args& args = {},
                                 call_site site = call_site::here()) {
  using namespace detail;
  return run_collective({"pad_to_common", site}, comm, [&](const collective_call& coll) {
    auto& engine = engine_of(exec);
    padder ours(coll.call(), space_of<Exec>::value, values, args, args.pad_value);
    ours.share_extents(coll, args.label);
    auto padded =
        make_result<tensor_like<Source>>(coll.call(), engine, ours.values(), ours.extents());
    const any_view all = erased(padded);
    ours.write(coll.call(), engine, all, {bytes_of(all), all.size_bytes()});
    return padded;
  });
}

/// Every rank's rows, joined along the first axis in rank order, on every rank. The ranks may have
/// different numbers of rows, or none; with a `pad_value`, they may differ along `axis` too.
template <executor Exec, detail::tensor_argument Source>
[[nodiscard]] auto gather_rows(Exec& exec, communicator& comm, const Source& values,
                               const gather_rows_args& args = {},
                               call_site site = call_site::here()) {
  using namespace detail;
  return run_collective({"gather_rows", site}, comm, [&](const collective_call& coll) {
    const call_info& call = coll.call();
    auto& engine = engine_of(exec);
    padder ours(call, space_of<Exec>::value, values, args, args.pad_value);
    ours.share_extents(coll, args.label);
    std::vector<std::int64_t> extents = ours.extents();
    extents[0] = division(coll, "counts", ours.counts, 0).rows();
    auto rows = make_result<tensor_like<Source>>(call, engine, ours.values(), extents);
    const any_view all = erased(rows);
    const division parts(coll, "counts", ours.counts, row_bytes_of(call, "values", all));
    const region own = parts.part(bytes_of(all), coll.rank());
    ours.write(call, engine, all, own);
    all_gather_bytes(coll, engine, own.data, parts.of(bytes_of(all)));
    return gathered_rows<decltype(rows)>{std::move(rows), std::move(ours.counts),
                                         std::move(ours.lengths)};
  });
}

}  // namespace LOCKSTEP_BUILD
}  // namespace lockstep
