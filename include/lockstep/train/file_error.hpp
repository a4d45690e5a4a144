// The error for a file of tensors that cannot be written, read or used.
#pragma once

#include <string>

#include "lockstep/core/detail/error_codec.hpp"
#include "lockstep/core/error.hpp"

namespace lockstep {

/// The system refused, or a file is damaged, foreign or of another model. In a collective every
/// rank throws the same one, and the communicator stays usable.
class LOCKSTEP_SHARED file_error : public error {
 public:
  using error::error;
  std::string path;
  std::string tensor;  ///< The tensor at fault, if one is.
  int code = 0;        ///< The `errno`, such as ENOSPC, or 0 if the contents are at fault.

 private:
  friend void for_each_field(file_error& e, auto& visit) { visit(e.path, e.tensor, e.code); }
  static inline detail::registered_error registration{detail::codec_of<file_error>()};
};

}  // namespace lockstep
