// The tensor that a collective returns where the type of its operand is not known at compile time.
#pragma once

#include <cstddef>
#include <memory>
#include <utility>

#include "lockstep/tensor/any_view.hpp"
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

}  // namespace lockstep
