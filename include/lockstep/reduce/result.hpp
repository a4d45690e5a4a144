// The tensors that collectives return, where the caller cannot know the shape beforehand.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <type_traits>
#include <utility>

#include "lockstep/tensor/operands.hpp"
#include "lockstep/tensor/tensor.hpp"

namespace lockstep {

/// Row-major memory whose dtype, shape and space are run-time values. It is the result where the
/// operand was an `any_view`, or on a device. Copies share the memory, and the last one frees it.
class any_tensor {
 public:
  /// No elements.
  any_tensor() = default;
  /// Keeps `memory` alive for `all`, which views it.
  any_tensor(std::shared_ptr<std::byte> memory, const any_view& all) noexcept
      : memory_(std::move(memory)), all_(all) {}

  /// Valid while a copy of this lives.
  [[nodiscard]] const any_view& any() const& noexcept { return all_; }
  void any() const&& = delete;

 private:
  std::shared_ptr<std::byte> memory_;
  any_view all_;
};

namespace detail {

template <class View>
struct owner_of {
  using type = any_tensor;
};
template <class T, class... Axes>
struct owner_of<basic_view<T, host, Axes...>> {
  using type = tensor<std::remove_const_t<T>, tag_of<Axes>...>;
};

template <class Source>
struct result_for : owner_of<void> {};
template <lends_view Source>
struct result_for<Source> : owner_of<lent_view<const Source>> {};

/// What holds a copy of `Source`: a `tensor` with no static extents, or else an `any_tensor`.
template <class Source>
using tensor_like = typename result_for<Source>::type;

inline const any_view& erased(const any_tensor& result) noexcept { return result.any(); }

template <class T, class... Axes>
any_view erased(tensor<T, Axes...>& result) noexcept {
  return result;
}

/// A result of `like`'s dtype and space. Its elements are not set.
template <class Result, class Engine>
Result make_result(const call_info& call, Engine& engine, const any_view& like,
                   extent_span extents) {
  if constexpr (std::is_same_v<Result, any_tensor>) {
    std::int64_t strides[max_rank];
    const std::int64_t count = row_major_strides(call, extents, strides);
    const auto memory =
        allocate_result(call, engine, checked_multiply(call, count, size_of(like.type())));
    return {memory, any_view({.data = memory.get(),
                              .type = like.type(),
                              .extents = extents,
                              .space = like.space(),
                              .writable = true})};
  } else {
    std::array<std::int64_t, Result::rank> lengths;
    std::copy(extents.begin(), extents.end(), lengths.begin());
    return Result(lengths, call.site);
  }
}

}  // namespace detail
}  // namespace lockstep
