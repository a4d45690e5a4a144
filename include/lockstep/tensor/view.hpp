// Typed views: borrowed memory with an element type, a memory space and named axes.
#pragma once

#include <array>
#include <concepts>
#include <cstdint>
#include <type_traits>

#include "lockstep/core/scalar.hpp"
#include "lockstep/tensor/axis.hpp"
#include "lockstep/tensor/detail/geometry.hpp"
#include "lockstep/tensor/detail/view_traits.hpp"

namespace lockstep {

/// An `integer`, for parameter lists that have one for each axis.
template <class Axis>
using integer_for = integer;

/// Borrowed memory with an element type, a memory space and named axes. Copy it freely; the memory
/// must outlive it. Strides count elements. Constructors throw `shape_error` for a negative extent
/// or stride or a size past 2^63, and `argument_error` for a null or misaligned pointer.
template <element T, class Space, class... Axes>
class basic_view {
  static_assert(sizeof...(Axes) <= max_rank, "lockstep: a view has at most 8 axes");
  using numbers = std::array<std::int64_t, sizeof...(Axes)>;
  static constexpr std::size_t dynamic_count =
      (0U + ... + unsigned{detail::axis_traits<Axes>::extent == dynamic_extent});

 public:
  using element_type = T;
  using space = Space;
  using axes = detail::axis_list<detail::tag_of<Axes>...>;
  static constexpr int rank = sizeof...(Axes);
  /// For each axis, its compile-time extent or `dynamic_extent`.
  static constexpr numbers static_extents = {detail::axis_traits<Axes>::extent...};

  /// An empty view.
  constexpr basic_view() noexcept
    requires(dynamic_count > 0)
      : extents_{
            (detail::axis_traits<Axes>::extent < 0 ? 0 : detail::axis_traits<Axes>::extent)...} {}

  /// Row-major, from one extent for each axis.
  explicit(rank == 0)
      basic_view(T* data, integer_for<Axes>... extents, call_site site = call_site::here())
      : data_(data), extents_{extents...} {
    make_row_major({"view", site});
  }

  /// Row-major, from the extents of the axes that are not `fixed`.
  template <std::convertible_to<integer>... Extents>
    requires(sizeof...(Extents) == dynamic_count && dynamic_count < sizeof...(Axes))
  explicit basic_view(T* data, Extents... dynamic_extents)
      : data_(data), extents_(complete_extents({integer(dynamic_extents)...})) {
    make_row_major({"view", detail::nowhere});
  }

  /// From a tensor, or from a view with the same axes. It may add const and forget static extents.
  template <detail::converts_to_view<basic_view> Source>
  basic_view(Source&& source) noexcept {
    detail::require_not_temporary<Source>();
    const auto lent = source.view();
    data_ = lent.data();
    extents_ = lent.extents();
    strides_ = lent.strides();
  }

  /// With any strides that are not negative: `view<float, batch, seq>::strided(p, {2, 3}, {8, 1})`.
  static basic_view strided(T* data, const std::array<integer, sizeof...(Axes)>& extents,
                            const std::array<integer, sizeof...(Axes)>& strides,
                            call_site site = call_site::here());

  [[nodiscard]] constexpr T* data() const noexcept { return data_; }
  [[nodiscard]] constexpr const numbers& extents() const noexcept { return extents_; }
  [[nodiscard]] constexpr const numbers& strides() const noexcept { return strides_; }
  [[nodiscard]] constexpr basic_view view() const noexcept { return *this; }

  template <class Axis>
  [[nodiscard]] constexpr std::int64_t extent(Axis /*axis*/) const noexcept {
    return extents_[place<Axis>];
  }
  template <class Axis>
  [[nodiscard]] constexpr std::int64_t stride(Axis /*axis*/) const noexcept {
    return strides_[place<Axis>];
  }

  /// The number of elements.
  [[nodiscard]] constexpr std::int64_t size() const noexcept {
    std::int64_t count = 1;
    for (const std::int64_t length : extents_) count *= length;
    return count;
  }
  [[nodiscard]] constexpr bool empty() const noexcept { return size() == 0; }

  /// Whether the elements are row-major with no gaps.
  [[nodiscard]] constexpr bool is_contiguous() const noexcept {
    return detail::is_row_major(extent_list(), strides_.data());
  }

  /// One element of host memory. Throws `index_error` outside the extents.
  T& operator()(integer_for<Axes>... indices, call_site site = call_site::here()) const;

  /// The part [begin, end) of one axis, with no copy. Throws `shape_error` outside the extent.
  template <class Axis>
  [[nodiscard]] auto slice(Axis axis, integer begin, integer end,
                           call_site site = call_site::here()) const;

  /// The view at one index of an axis, without that axis. Throws `index_error` outside the extent.
  template <class Axis>
  [[nodiscard]] auto select(Axis axis, integer index, call_site site = call_site::here()) const;

  /// The same elements with the axes in another order, with no copy.
  template <class... Order>
  [[nodiscard]] auto permute(Order... order) const noexcept;

 private:
  template <element, class, class...>
  friend class basic_view;
  template <element, class...>
  friend class tensor;
  struct unchecked {};  ///< Selects the constructor that validates nothing.

  template <class Axis>
  static constexpr auto place = static_cast<std::size_t>(axes::template index_of<Axis>());

  static constexpr numbers complete_extents(
      const std::array<std::int64_t, dynamic_count>& dynamic_extents) noexcept;

  constexpr basic_view(unchecked /*tag*/, T* data, const numbers& extents,
                       const numbers& strides) noexcept
      : data_(data), extents_(extents), strides_(strides) {}

  [[nodiscard]] constexpr detail::extent_span extent_list() const noexcept {
    return {extents_.data(), extents_.size()};
  }
  void make_row_major(const detail::call_info& call);
  void validate(const detail::call_info& call) const;
  [[nodiscard]] std::int64_t offset_along(std::size_t at, std::int64_t index, call_site site) const;

  T* data_ = nullptr;
  numbers extents_ = {};
  numbers strides_ = {};
};

/// A view of host memory.
template <class T, class... Axes>
using view = basic_view<T, host, Axes...>;

/// A view of GPU memory.
template <class T, class... Axes>
using device_view = basic_view<T, device, Axes...>;

}  // namespace lockstep

#include "lockstep/tensor/detail/view_members.hpp"
