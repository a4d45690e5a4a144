#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "lockstep/tensor/view.hpp"

namespace lockstep {

/// Memory as another framework describes it.
struct any_view_args {
  const void* data = nullptr;
  std::optional<dtype> type = {};  ///< Required.
  std::span<const std::int64_t> extents = {};
  std::span<const std::int64_t> strides = {};  ///< In elements. Row-major if empty.
  memory_space space = memory_space::host;
  bool writable = false;
};

/// A view whose element type, rank, memory space and constness are run-time values. Calls accept it
/// wherever they accept a typed view, and check at run time what the type would have promised.
class any_view {
 public:
  /// No elements.
  any_view() = default;

  /// From a view or a tensor.
  template <detail::lends_view Source>
  any_view(Source&& source) noexcept {
    detail::require_lasting<Source>();
    using typed = detail::lent_view<Source>;
    const typed lent = source.view();
    data_ = const_cast<std::remove_const_t<typename typed::element_type>*>(lent.data());
    names_ = typed::axes::names;
    type_ = dtype_of<typename typed::element_type>;
    space_ = typed::space::value;
    writable_ = !std::is_const_v<typename typed::element_type>;
    set_geometry(lent.extents(), lent.strides().data());
  }

  /// Checks what `basic_view`'s constructors check.
  explicit any_view(const any_view_args& args, call_site site = call_site::here())
      : data_(const_cast<void*>(args.data)),
        type_(args.type.value_or(dtype::f32)),
        space_(args.space),
        writable_(args.writable) {
    const detail::call_info call{"any_view", site};
    if (!args.type || type_ > dtype::f64) {
      call.refuse("type", args.type ? detail::text(static_cast<int>(type_)) : "missing",
                  "give a lockstep::dtype");
    }
    if (args.extents.size() > std::size_t{max_rank}) {
      call.refuse_shape("the shape", detail::describe_shape(args.extents), "a view has at most",
                        detail::text(max_rank, " axes"), "merge some axes");
    }
    if (!args.strides.empty() && args.strides.size() != args.extents.size()) {
      call.refuse_shape("strides", detail::describe_shape(args.strides), "extents is",
                        detail::describe_shape(args.extents), "give one stride for each axis");
    }
    std::int64_t row_major[max_rank] = {};
    detail::row_major_strides(call, args.extents, row_major);
    const std::int64_t* const steps = args.strides.empty() ? row_major : args.strides.data();
    detail::require_addressable(call, data_, type_, args.extents, steps);
    set_geometry(args.extents, steps);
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
  void set_geometry(detail::extent_span lengths, const std::int64_t* steps) noexcept {
    rank_ = static_cast<std::uint8_t>(lengths.size());
    size_ = 1;
    for (std::size_t i = 0; i < lengths.size(); ++i) {
      extents_[i] = lengths[i];
      strides_[i] = steps[i];
      size_ *= lengths[i];
    }
    contiguous_ = detail::is_row_major(lengths, steps);
  }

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

namespace detail {

inline std::byte* bytes_of(const any_view& values) noexcept {
  return static_cast<std::byte*>(values.data());
}

/// Calls `visit(offset, count, stride)` for each run along the last axis, in row-major order.
/// A contiguous view is one run. All three count elements.
template <class Visitor>
void for_each_run(const any_view& values, Visitor&& visit) {
  if (values.size() == 0) return;
  if (values.is_contiguous()) return visit(std::int64_t{0}, values.size(), std::int64_t{1});
  const extent_span extents = values.extents();
  const extent_span strides = values.strides();
  std::int64_t index[max_rank] = {};
  std::int64_t offset = 0;
  for (std::int64_t runs = values.size() / extents.back(); runs > 0; --runs) {
    visit(offset, extents.back(), strides.back());
    for (std::size_t at = extents.size() - 1; at-- > 0;) {
      if (++index[at] < extents[at]) {
        offset += strides[at];
        break;
      }
      offset -= (extents[at] - 1) * strides[at];
      index[at] = 0;
    }
  }
}

}  // namespace detail
}  // namespace lockstep
