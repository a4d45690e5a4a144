#pragma once

#include <cstddef>
#include <initializer_list>
#include <iterator>
#include <span>
#include <type_traits>
#include <vector>

#include "lockstep/tensor/any_view.hpp"

namespace lockstep {

namespace detail {

using view_span = std::span<const any_view>;

}  // namespace detail

/// A list of tensors as an argument: `{a, b, c}`, or a range of `any_view`, views or tensors.
/// It borrows a named array or vector of `any_view`, and keeps its own views of any other list.
/// That allocates only for more than 8. A temporary list of tensors does not compile.
class tensor_list {
 public:
  template <class Range>
    requires(!std::is_base_of_v<tensor_list, std::remove_cvref_t<Range>>) &&
            requires(Range& tensors) { any_view(*std::begin(tensors)); }
  tensor_list(Range&& tensors) {
    using plain = std::remove_cvref_t<Range>;
    if constexpr (!std::is_lvalue_reference_v<Range> && !std::ranges::enable_view<plain>) {
      detail::require_lasting<std::remove_cvref_t<decltype(*std::begin(tensors))>>();
    }
    if constexpr (std::is_lvalue_reference_v<Range> &&
                  std::is_constructible_v<detail::view_span, Range&>) {
      all_ = detail::view_span(tensors);
    } else {
      keep(tensors);
    }
  }

  // Without it, nvcc takes a field's `= {}` for a list of one empty view.
  tensor_list() noexcept = default;
  tensor_list(std::initializer_list<any_view> tensors) { keep(tensors); }

  tensor_list(const tensor_list&) = delete;
  tensor_list& operator=(const tensor_list&) = delete;

  [[nodiscard]] const any_view* begin() const noexcept { return all_.data(); }
  [[nodiscard]] const any_view* end() const noexcept { return all_.data() + all_.size(); }
  [[nodiscard]] std::size_t size() const noexcept { return all_.size(); }
  [[nodiscard]] bool empty() const noexcept { return all_.empty(); }
  const any_view& operator[](std::size_t at) const noexcept { return all_[at]; }

 private:
  template <class Range>
  void keep(Range& tensors) {
    std::size_t count = 0;
    for (auto&& each : tensors) {
      if (count == std::size(few_)) many_.assign(std::begin(few_), std::end(few_));
      (count < std::size(few_) ? few_[count] : many_.emplace_back()) = any_view(each);
      ++count;
    }
    all_ = {many_.empty() ? few_ : many_.data(), count};
  }

  detail::view_span all_;
  any_view few_[8];
  std::vector<any_view> many_;
};

}  // namespace lockstep
