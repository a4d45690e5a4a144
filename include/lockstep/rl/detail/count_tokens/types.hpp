// The layout of a `token_count`, and the type of the field that takes a list of masks.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <type_traits>
#include <utility>
#include <vector>

#include "lockstep/core/config.hpp"
#include "lockstep/tensor/operands.hpp"

namespace lockstep::detail {

/// What a normalizer's rows are, so that a loss can refuse to take them for something else.
enum class count_basis : std::uint8_t { number, rows, cut_rows, rollouts };

struct count_accumulator {
  struct {
    std::int64_t tokens = 0;
    std::int64_t rows = 0;
  } sums;

  [[nodiscard]] LOCKSTEP_FORMULA double divisor(bool by_tokens) const noexcept {
    return static_cast<double>(by_tokens ? sums.tokens : sums.rows);
  }
};

/// One mask, or one for each micro-batch.
template <class Space>
class mask_list {
 public:
  template <class Source>
    requires(tensor_argument<Source> || is_packed_rows<std::remove_cvref_t<Source>> ||
             std::is_base_of_v<any_rows, std::remove_cvref_t<Source>>)
  mask_list(Source&& mask) : masks_{mask_input<Space>(std::forward<Source>(mask))} {}

  template <class Range>
    requires requires(const Range& masks) { mask_input<Space>(*std::begin(masks)); }
  mask_list(const Range& masks) : masks_(std::begin(masks), std::end(masks)) {}

  mask_list() = delete;  // Or a forgotten mask would count as an empty list.
  mask_list(std::initializer_list<mask_input<Space>> masks) : masks_(masks) {}

  [[nodiscard]] const auto& masks() const noexcept { return masks_; }

 private:
  std::vector<mask_input<Space>> masks_;
};

}  // namespace lockstep::detail
