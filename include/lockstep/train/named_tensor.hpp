// A model's tensor, or a part of one, under its name.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "lockstep/tensor/any_view.hpp"

namespace lockstep {

/// What flat parameters, digests, checkpoints and weight updates take lists of. It borrows the
/// memory. Two names for the same elements are a tie, as in PyTorch.
///
/// With `offsets`, `values` is a part of a tensor of `whole_shape`, and a list may hold several
/// parts of one name. A part is a box, with an offset for each axis, or a range of the tensor's
/// elements in row-major order, with one axis and one offset.
struct named_tensor {
  std::string name;  ///< UTF-8, and not empty.
  any_view values;
  std::vector<std::int64_t> whole_shape = {};
  std::vector<std::int64_t> offsets = {};
  /// For values that are derived from others, as `adamw::masters` are. A call that reads them runs
  /// it first, once for all the entries that share it.
  std::shared_ptr<const std::function<void()>> refresh = {};
};

/// A model's tensors, as in PyTorch's `state_dict`.
using named_tensors = std::vector<named_tensor>;

}  // namespace lockstep
