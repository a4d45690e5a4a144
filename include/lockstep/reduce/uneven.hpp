// Padding and gathering for ranks whose operands differ in length.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "lockstep/exec/cpu_executor.hpp"
#include "lockstep/reduce/exchange.hpp"
#include "lockstep/tensor/field.hpp"
#include "lockstep/tensor/tensor.hpp"

namespace lockstep {

/// Where padding goes.
enum class side : bool { right, left };

namespace detail {

/// An axis given by its tag or by its place; -1 is the last.
class axis_field {
 public:
  template <std::integral Place>
  axis_field(Place place) noexcept : place_(integer(place)) {}

  template <class Axis>
    requires std::is_empty_v<Axis>
  axis_field(Axis /*tag*/) noexcept : tag_(&axis_traits<Axis>::name) {}

  template <class... Tags>
  [[nodiscard]] std::size_t place_in(const context& call, const any_view& values,
                                     axis_list<Tags...> /*axes*/) const {
    const char* const* const tags[] = {&axis_traits<Tags>::name..., nullptr};
    for (int place = 0; place < values.rank(); ++place) {
      const bool found = tag_ != nullptr ? tag_ == tags[place]
                                         : place_ == place || place_ == place - values.rank();
      if (found) return to_size(place);
    }
    call.refuse("axis", tag_ != nullptr ? text("'", *tag_, "'") : text(place_),
                text("give an axis of ", values.shape_text(), ", or its place"));
  }

 private:
  std::int64_t place_ = 0;
  const char* const* tag_ = nullptr;  // Each axis has its name at an address of its own.
};

/// A number for an element whose type is known only later. It keeps every int64 and double.
class element_field {
 public:
  template <element Number>
  element_field(Number number) noexcept : value_(static_cast<long double>(number)) {}

  template <class T>
  [[nodiscard]] T as(const context& call, const char* name) const {
    if constexpr (std::is_integral_v<T>) {
      using limits = std::numeric_limits<T>;
      if (!(value_ >= limits::min() && value_ <= limits::max() && value_ == std::trunc(value_))) {
        call.refuse(name, text(static_cast<double>(value_)),
                    text("give a value that ", name_of(dtype_of<T>), " can hold"));
      }
    }
    return static_cast<T>(value_);
  }

 private:
  long double value_;
};

template <class View>
struct owner_of;
template <class T, class Space, class... Axes>
struct owner_of<basic_view<T, Space, Axes...>> {
  static_assert(std::is_same_v<Space, host>, "lockstep: this argument must be in host memory");
  using type = tensor<std::remove_const_t<T>, tag_of<Axes>...>;
};

/// The tensor type that holds a copy of `Source`, with no static extents.
template <class Source>
using tensor_like = typename owner_of<lent_view<const Source>>::type;

}  // namespace detail

struct pad_to_common_args {
  detail::axis_field axis = -1;  ///< A tag such as `axis::seq{}`, or a place; -1 is the last.
  detail::element_field pad_value = 0;
  lockstep::side side = lockstep::side::right;
  std::string_view label = {};  ///< If given, it is compared in place of the file and line.
};

struct gather_rows_args {
  /// The axis that may differ besides the first. It is padded to the longest.
  detail::axis_field axis = -1;
  /// Without it, the ranks may differ only in their number of rows.
  std::optional<detail::element_field> pad_value = {};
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

struct rank_extents {
  std::vector<std::int64_t> rows;
  std::vector<std::int64_t> along;
};

/// Begins the call, and shares the first extent and the one at `axis`. The first is free to differ,
/// and so is the other if `padded`; the signature holds the rest.
inline rank_extents share_extents(const collective& step, const any_view& values, std::size_t axis,
                                  bool padded, side where, std::string_view label) {
  std::int64_t shape[max_rank] = {};
  std::ranges::copy(values.extents(), shape);
  const std::array<std::int64_t, 2> mine = {shape[0], shape[axis]};
  shape[0] = any_extent;
  if (padded) shape[axis] = any_extent;
  call_terms terms{
      .label = label, .type = name_of(values.type()), .shape = {shape, values.extents().size()}};
  // nvcc 13.0 crashes on `a ? setting{...} : setting{}` inside the braces above.
  if (padded) terms.settings[0] = {"axis", static_cast<std::int64_t>(axis)};
  if (padded && where == side::left) terms.settings[1] = {"left", 1};
  step.begin(terms);
  std::vector<std::array<std::int64_t, 2>> all(to_size(step.size()));
  all_gather_bytes(step, reinterpret_cast<const std::byte*>(&mine), [&](int rank) {
    return destination{reinterpret_cast<std::byte*>(&all[to_size(rank)]), sizeof mine};
  });
  rank_extents shared;
  for (const auto& theirs : all) {
    shared.rows.push_back(theirs[0]);
    shared.along.push_back(theirs[1]);
  }
  return shared;
}

/// Writes `values`, padded along `axis` to the extents of `padded`, from element `first` of it.
template <class Tensor>
void write_padded(const context& call, cpu_engine& engine, const any_view& values, std::size_t axis,
                  side where, Tensor& padded, std::int64_t first) {
  if (values.size() == 0) return;
  const auto whole = padded.view();
  if (where == side::left) {
    first += (whole.extents()[axis] - values.extents()[axis]) * whole.strides()[axis];
  }
  const any_view inner({.data = whole.data() + first,
                        .type = values.type(),
                        .extents = values.extents(),
                        .strides = whole.strides(),
                        .writable = true});
  const flattened<> flat(call, engine.level(), engine.scratch, values);
  flat.read();
  copy_flat(engine.level(), inner, direction::from_flat, {flat.data(), values.type()});
}

}  // namespace detail::inline LOCKSTEP_BUILD

inline namespace LOCKSTEP_BUILD {

/// A copy of `values`, padded along one axis to the longest extent that any rank has there.
/// The ranks may differ along that axis and the first, and may be empty.
template <executor Exec, detail::lends_view Source>
[[nodiscard]] auto pad_to_common(Exec& exec, communicator& comm, const Source& values,
                                 const pad_to_common_args& args = {},
                                 call_site site = call_site::here()) {
  using namespace detail;
  return run_collective({"pad_to_common", site}, comm, [&](const collective& step) {
    using result = tensor_like<Source>;
    const any_view ours = values;
    const std::size_t axis =
        args.axis.place_in(step.call(), ours, typename result::view_type::axes{});
    const auto filler = args.pad_value.as<typename result::element_type>(step.call(), "pad_value");
    auto extents = values.extents();
    extents[axis] =
        std::ranges::max(share_extents(step, ours, axis, true, args.side, args.label).along);
    result padded(extents, site);
    std::fill(padded.begin(), padded.end(), filler);
    write_padded(step.call(), engine_of(exec), ours, axis, args.side, padded, 0);
    return padded;
  });
}

/// Every rank's rows, joined along the first axis in rank order, on every rank. The ranks may have
/// different numbers of rows, or none; with a `pad_value`, they may differ along `axis` too.
template <executor Exec, detail::lends_view Source>
[[nodiscard]] auto gather_rows(Exec& exec, communicator& comm, const Source& values,
                               const gather_rows_args& args = {},
                               call_site site = call_site::here()) {
  using namespace detail;
  return run_collective({"gather_rows", site}, comm, [&](const collective& step) {
    using result = tensor_like<Source>;
    using element_type = typename result::element_type;
    const context& call = step.call();
    const any_view ours = values;
    const std::size_t axis = args.axis.place_in(call, ours, typename result::view_type::axes{});
    const auto filler = args.pad_value.value_or(0).template as<element_type>(call, "pad_value");
    rank_extents shared =
        share_extents(step, ours, axis, args.pad_value.has_value(), args.side, args.label);

    std::vector<std::int64_t> starts = {0};
    for (const std::int64_t rows : shared.rows)
      starts.push_back(checked_add(call, starts.back(), rows));
    auto extents = values.extents();
    extents[axis] = std::ranges::max(shared.along);
    extents[0] = starts.back();
    result rows(extents, site);
    const std::int64_t row_size = rows.empty() ? 0 : rows.size() / extents[0];
    const auto start_of = [&](int rank) { return rows.data() + starts[to_size(rank)] * row_size; };
    std::fill(start_of(step.rank()), start_of(step.rank() + 1), filler);
    write_padded(call, engine_of(exec), ours, axis, axis == 0 ? side::right : args.side, rows,
                 start_of(step.rank()) - rows.data());
    all_gather_bytes(
        step, reinterpret_cast<const std::byte*>(start_of(step.rank())), [&](int rank) {
          return destination{
              rank == step.rank() ? nullptr : reinterpret_cast<std::byte*>(start_of(rank)),
              shared.rows[to_size(rank)] * row_size * std::int64_t{sizeof(element_type)}};
        });
    return gathered_rows<result>{std::move(rows), std::move(shared.rows), std::move(shared.along)};
  });
}

}  // namespace LOCKSTEP_BUILD
}  // namespace lockstep
