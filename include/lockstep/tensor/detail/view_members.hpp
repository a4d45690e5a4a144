// The longer members of `basic_view`. They are inline in every mode; their errors are not.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "lockstep/tensor/view.hpp"

namespace lockstep {

template <element T, class Space, class... Axes>
auto basic_view<T, Space, Axes...>::strided(T* data,
                                            const std::array<integer, sizeof...(Axes)>& extents,
                                            const std::array<integer, sizeof...(Axes)>& strides,
                                            call_site site) -> basic_view {
  basic_view made(unchecked{}, data, {}, {});
  for (std::size_t i = 0; i < extents.size(); ++i) {
    made.extents_[i] = extents[i];
    made.strides_[i] = strides[i];
  }
  made.validate({"view", site});
  return made;
}

template <element T, class Space, class... Axes>
inline T& basic_view<T, Space, Axes...>::operator()(integer_for<Axes>... indices,
                                                    [[maybe_unused]] call_site site) const {
  static_assert(std::is_same_v<Space, host>, "lockstep: the host cannot index device memory");
  std::int64_t offset = 0;
  [[maybe_unused]] std::size_t at = 0;
  ((offset += offset_along(at++, indices, site)), ...);
  return data_[offset];
}

template <element T, class Space, class... Axes>
template <class Axis>
inline auto basic_view<T, Space, Axes...>::slice(Axis /*axis*/, integer begin, integer end,
                                                 call_site site) const {
  constexpr std::size_t at = place<Axis>;
  if (begin < 0 || end < begin || end > extents_[at]) {
    detail::refuse_slice(site, axes::names[at], begin, end, extents_[at]);
  }
  numbers kept = extents_;
  kept[at] = end - begin;
  using result =
      basic_view<T, Space,
                 std::conditional_t<std::is_same_v<detail::tag_of<Axes>, Axis>, Axis, Axes>...>;
  const bool nothing = empty() || begin == end;
  return result(typename result::unchecked{}, nothing ? data_ : data_ + begin * strides_[at], kept,
                strides_);
}

template <element T, class Space, class... Axes>
template <class Axis>
inline auto basic_view<T, Space, Axes...>::select(Axis /*axis*/, integer index,
                                                  call_site site) const {
  using result = typename detail::without_axis<basic_view<T, Space>, Axis, Axes...>::type;
  const std::int64_t offset = offset_along(place<Axis>, index, site);
  result made(typename result::unchecked{}, empty() ? data_ : data_ + offset, {}, {});
  for (std::size_t from = 0, to = 0; from < extents_.size(); ++from) {
    if (from == place<Axis>) continue;
    made.extents_[to] = extents_[from];
    made.strides_[to++] = strides_[from];
  }
  return made;
}

template <element T, class Space, class... Axes>
template <class... Order>
inline auto basic_view<T, Space, Axes...>::permute(Order... /*order*/) const noexcept {
  static_assert((0U | ... | (1U << place<Order>)) == (1U << rank) - 1 && sizeof...(Order) == rank,
                "lockstep: permute needs each axis once");
  using result = basic_view<T, Space, Order...>;
  return result(typename result::unchecked{}, data_, {extents_[place<Order>]...},
                {strides_[place<Order>]...});
}

template <element T, class Space, class... Axes>
constexpr auto basic_view<T, Space, Axes...>::complete_extents(
    const std::array<std::int64_t, dynamic_count>& dynamic_extents) noexcept -> numbers {
  numbers all = static_extents;
  auto next = dynamic_extents.begin();
  for (std::int64_t& length : all) length = length == dynamic_extent ? *next++ : length;
  return all;
}

template <element T, class Space, class... Axes>
inline void basic_view<T, Space, Axes...>::make_row_major(const detail::call_info& call) {
  detail::row_major_strides(call, extent_list(), strides_.data());
  validate(call);
}

template <element T, class Space, class... Axes>
inline void basic_view<T, Space, Axes...>::validate(const detail::call_info& call) const {
  detail::require_addressable(call, data_, dtype_of<T>, extent_list(), strides_.data());
  if constexpr (dynamic_count < sizeof...(Axes)) {
    for (std::size_t i = 0; i < extents_.size(); ++i) {
      if (static_extents[i] == dynamic_extent || static_extents[i] == extents_[i]) continue;
      detail::refuse_fixed_extent(call, axes::names[i], extents_[i], static_extents[i]);
    }
  }
}

template <element T, class Space, class... Axes>
inline std::int64_t basic_view<T, Space, Axes...>::offset_along(std::size_t at, std::int64_t index,
                                                                call_site site) const {
  if (index < 0 || index >= extents_[at]) {
    // NOLINTNEXTLINE(clang-analyzer-security.ArrayBound): `at` is below the rank.
    detail::refuse_coordinate(site, axes::names[at], index, extents_[at]);
  }
  return index * strides_[at];
}

}  // namespace lockstep
