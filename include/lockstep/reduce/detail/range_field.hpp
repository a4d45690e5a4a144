// The class behind the types of reduce/operands.hpp.
#pragma once

#include <type_traits>
#include <utility>

#include "lockstep/tensor/as_view.hpp"
#include "lockstep/tensor/detail/field.hpp"

namespace lockstep::detail {

template <class Source, class Field>
concept converts_to_field = std::is_convertible_v<Source, Field>;

/// A `tensor` is a range too, but keeps its axes.
template <class Source, class Field>
concept plain_range =
    !converts_to_field<Source, Field> && flat_source<Source> &&
    element<
        std::remove_pointer_t<decltype(traits_of_range<Source>::data(std::declval<Source&>()))>>;

/// A field that also takes a contiguous range. It is a type of its own, since a program may have
/// overloads for a `Field` and for a `std::span`, between which a vector must stay unambiguous.
template <class Field>
class range_field : public Field {
 public:
  template <converts_to_field<Field> Source>
  range_field(Source&& source) : Field(std::forward<Source>(source)) {}

  template <plain_range<Field> Range>
  range_field(Range&& range, call_site site = call_site::here())
      : Field(lockstep::as_view<axis::flat>(std::forward<Range>(range), site)) {}

 protected:
  using absent = typename Field::absent;
  explicit range_field(absent tag) noexcept : Field(tag) {}
};

}  // namespace lockstep::detail
