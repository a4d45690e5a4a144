// What a file of tensors says of itself.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "lockstep/core/dtype.hpp"

namespace lockstep {

/// Strings that are stored beside the tensors.
using file_metadata = std::map<std::string, std::string>;

/// A tensor as a file describes it.
struct stored_tensor {
  std::string name;
  std::optional<dtype> type;  ///< Empty if lockstep has no such type, as for "F4".
  std::string stored_type;    ///< As the file spells it, such as "BF16".
  std::vector<std::int64_t> shape;
};

}  // namespace lockstep
