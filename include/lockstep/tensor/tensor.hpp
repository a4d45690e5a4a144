// Host memory that owns its elements, and lends views of them.
#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <utility>

#include "lockstep/core/detail/aligned_memory.hpp"
#include "lockstep/tensor/view.hpp"

namespace lockstep {

/// Zeroed, row-major host memory that owns its elements and lends views of them. Copies are deep.
/// Moving keeps lent views valid; the tensor moved from can only be assigned to or destroyed.
/// Constructors throw `shape_error` for a negative extent, or a size that memory cannot hold.
template <element T, class... Axes>
class tensor {
  static_assert(!std::is_const_v<T>, "lockstep: a tensor's elements cannot be const");

 public:
  using element_type = T;
  using view_type = basic_view<T, host, Axes...>;
  using const_view_type = basic_view<const T, host, Axes...>;
  static constexpr int rank = sizeof...(Axes);

  /// Every extent that is not `fixed` is 0. With no axes, there is one element.
  tensor() : tensor(view_type::complete_extents({}), detail::nowhere) {}

  /// From one extent for each axis.
  explicit tensor(integer_for<Axes>... extents, call_site site = call_site::here())
    requires(rank > 0)
      : tensor(numbers{extents...}, site) {}

  /// From the extents of the axes that are not `fixed`.
  template <std::convertible_to<integer>... Extents>
    requires(sizeof...(Extents) == view_type::dynamic_count && sizeof...(Extents) > 0 &&
             sizeof...(Extents) < sizeof...(Axes))
  explicit tensor(Extents... dynamic_extents)
      : tensor(view_type::complete_extents({integer(dynamic_extents)...}), detail::nowhere) {}

  /// From the extents in braces: `tensor<float, batch, seq>({8, 512})`.
  template <std::integral Extent, std::size_t Count>
  explicit tensor(const Extent (&extents)[Count], call_site site = call_site::here())
      : tensor(listed(extents), site) {}

  /// The same, for a mixture of signed types. Without braces, any mixture works.
  template <std::size_t Count>
  explicit tensor(const std::int64_t (&extents)[Count], call_site site = call_site::here())
      : tensor(listed(extents), site) {}

  /// With the extents of another view or tensor: `tensor<float, batch, seq>(mask.extents())`.
  explicit tensor(const std::array<std::int64_t, sizeof...(Axes)>& extents,
                  call_site site = call_site::here())
      : view_(typename view_type::unchecked{}, nullptr, extents, {}) {
    allocate({"tensor", site});
  }

  tensor(const tensor& other) : tensor(other.extents(), detail::nowhere) {
    if (!empty()) std::memcpy(memory_.data(), other.data(), detail::to_size(size()) * sizeof(T));
  }
  tensor(tensor&& other) noexcept
      : memory_(std::move(other.memory_)),
        view_(std::exchange(other.view_, {typename view_type::unchecked{}, nullptr, {}, {}})) {}
  tensor& operator=(tensor other) noexcept {
    std::swap(memory_, other.memory_);
    std::swap(view_, other.view_);
    return *this;
  }
  ~tensor() = default;

  [[nodiscard]] view_type view() & noexcept { return view_; }
  [[nodiscard]] const_view_type view() const& noexcept { return view_; }
  void view() const&& = delete;

  [[nodiscard]] T* data() noexcept { return view_.data(); }
  [[nodiscard]] const T* data() const noexcept { return view_.data(); }
  [[nodiscard]] T* begin() noexcept { return data(); }
  [[nodiscard]] const T* begin() const noexcept { return data(); }
  [[nodiscard]] T* end() noexcept { return data() + size(); }
  [[nodiscard]] const T* end() const noexcept { return data() + size(); }
  [[nodiscard]] std::int64_t size() const noexcept { return view_.size(); }
  [[nodiscard]] bool empty() const noexcept { return view_.empty(); }
  [[nodiscard]] const auto& extents() const noexcept { return view_.extents(); }

  template <class Axis>
  [[nodiscard]] std::int64_t extent(Axis axis) const noexcept {
    return view_.extent(axis);
  }

  template <class Axis>
  [[nodiscard]] std::int64_t stride(Axis axis) const noexcept {
    return view_.stride(axis);
  }

  /// One element. Throws `index_error` outside the extents.
  T& operator()(integer_for<Axes>... indices, call_site site = call_site::here()) {
    return view_(indices..., site);
  }
  const T& operator()(integer_for<Axes>... indices, call_site site = call_site::here()) const {
    return view_(indices..., site);
  }

  // As `basic_view`'s. A temporary tensor has none of these.
  template <class Axis>
  [[nodiscard]] auto slice(Axis axis, integer from, integer to,
                           call_site site = call_site::here()) & {
    return view().slice(axis, from, to, site);
  }
  template <class Axis>
  [[nodiscard]] auto slice(Axis axis, integer from, integer to,
                           call_site site = call_site::here()) const& {
    return view().slice(axis, from, to, site);
  }
  template <class Axis>
  void slice(Axis, integer, integer, call_site = {}) const&& = delete;

  template <class Axis>
  [[nodiscard]] auto select(Axis axis, integer index, call_site site = call_site::here()) & {
    return view().select(axis, index, site);
  }
  template <class Axis>
  [[nodiscard]] auto select(Axis axis, integer index, call_site site = call_site::here()) const& {
    return view().select(axis, index, site);
  }
  template <class Axis>
  void select(Axis, integer, call_site = {}) const&& = delete;

 private:
  using numbers = std::array<std::int64_t, sizeof...(Axes)>;

  template <class Extent, std::size_t Count>
  static numbers listed(const Extent (&extents)[Count]) noexcept {
    static_assert(Count == sizeof...(Axes), "lockstep: a tensor needs one extent for each axis");
    numbers all = {};
    for (std::size_t i = 0; i < Count; ++i) all[i] = integer(extents[i]);
    return all;
  }

  void allocate(const detail::call_info& call) {
    const std::int64_t count =
        detail::row_major_strides(call, view_.extent_list(), view_.strides_.data());
    memory_ = {call, detail::checked_multiply(call, count, std::int64_t{sizeof(T)})};
    view_.data_ = reinterpret_cast<T*>(memory_.data());
    view_.validate(call);
  }

  detail::aligned_memory memory_;
  view_type view_;
};

}  // namespace lockstep
