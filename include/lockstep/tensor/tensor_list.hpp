// A list of tensors as one argument.
#pragma once

#include <cstddef>
#include <initializer_list>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

#include "lockstep/tensor/any_view.hpp"

namespace lockstep {

/// A list of tensors as an argument: `{a, b, c}`, or a range of `any_view`, views or tensors.
/// It borrows a named array or vector of `any_view`, and keeps its own views of any other list.
/// That allocates only for more than 8. A temporary list of tensors does not compile.
class tensor_list {
 public:
  // With a requires-clause, nvcc 12.1 refuses a struct with such a field.
  template <class Range,
            class = std::enable_if_t<!std::is_base_of_v<tensor_list, std::remove_cvref_t<Range>>>,
            class = decltype(any_view(*std::begin(std::declval<Range&>())))>
  tensor_list(Range&& tensors) {
    take<Range>(tensors);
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
  /// `Range` is as a forwarding reference deduced it.
  template <class Range>
  void take(Range& tensors);
  template <class Range>
  void keep(Range& tensors);
  /// Makes room for one view after the first `count`, once `few_` is full.
  LOCKSTEP_LAZY
  any_view& spill(std::size_t count);

  std::span<const any_view> all_;
  any_view few_[8];
  std::vector<any_view> many_;
};

}  // namespace lockstep

#include "lockstep/tensor/detail/tensor_list_members.hpp"
#if !defined(LOCKSTEP_SEPARATE_COMPILATION)
#include "lockstep/tensor/detail/tensor_list_impl.hpp"
#endif
