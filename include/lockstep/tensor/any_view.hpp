// A view whose element type, rank and memory space are run-time values.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include "lockstep/tensor/view.hpp"

namespace lockstep {

/// Memory as another framework describes it.
struct any_view_args {
  const void* data = nullptr;                  ///< The first element.
  std::optional<dtype> type = {};              ///< Required.
  std::span<const std::int64_t> extents = {};  ///< One for each axis.
  std::span<const std::int64_t> strides = {};  ///< In elements. Row-major if empty.
  memory_space space = memory_space::host;     ///< Where the memory is.
  bool writable = false;                       ///< Whether it may be an output.
};

/// A view whose element type, rank, memory space and constness are run-time values. Calls accept it
/// wherever they accept a typed view, and check at run time what the type would have promised.
class any_view {
 public:
  /// No elements.
  any_view() = default;

  /// From a view or a tensor.
  template <detail::lends_view Source>
  any_view(Source&& source) noexcept
      : any_view(source.view(), std::make_index_sequence<detail::lent_view<Source>::rank>{}) {
    detail::require_not_temporary<Source>();
  }

  /// Checks what `basic_view`'s constructors check.
  explicit any_view(const any_view_args& args, call_site site = call_site::here()) {
    assign(args, site);
  }

  /// Write through it only if `is_writable()`.
  [[nodiscard]] void* data() const noexcept { return data_; }
  [[nodiscard]] dtype type() const noexcept { return type_; }
  [[nodiscard]] memory_space space() const noexcept { return space_; }
  [[nodiscard]] bool is_writable() const noexcept { return writable_; }
  [[nodiscard]] bool is_contiguous() const noexcept { return contiguous_; }
  [[nodiscard]] int rank() const noexcept { return rank_; }
  [[nodiscard]] std::span<const std::int64_t> extents() const noexcept { return {extents_, rank_}; }
  [[nodiscard]] std::span<const std::int64_t> strides() const noexcept { return {strides_, rank_}; }
  [[nodiscard]] std::int64_t size() const noexcept { return size_; }
  [[nodiscard]] std::int64_t size_bytes() const noexcept { return size_ * size_of(type_); }

  /// Such as "(batch=8, seq=512)".
  [[nodiscard]] std::string shape_text() const { return detail::describe_shape(extents(), names_); }

 private:
  /// Not inlined: a call has a dozen operands, and a copy for each is slow to compile and no
  /// faster.
  template <class View, std::size_t... Axis>
  [[gnu::noinline]] any_view(const View& typed, std::index_sequence<Axis...> axes) noexcept;

  LOCKSTEP_LAZY
  void assign(const any_view_args& args, call_site site);

  void* data_ = nullptr;
  std::int64_t size_ = 0;
  dtype type_ = dtype::f32;
  memory_space space_ = memory_space::host;
  bool writable_ = false;
  bool contiguous_ = true;
  std::uint8_t rank_ = 1;
  const char* const* names_ = nullptr;
  std::int64_t extents_[max_rank] = {};
  std::int64_t strides_[max_rank] = {1};
};

}  // namespace lockstep

#include "lockstep/tensor/detail/any_view_members.hpp"
#if !defined(LOCKSTEP_SEPARATE_COMPILATION)
#include "lockstep/tensor/detail/any_view_impl.hpp"
#endif
