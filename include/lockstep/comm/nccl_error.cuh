// The error for a failed call into NCCL.
#pragma once

#include <nccl.h>

#include "lockstep/core/detail/error_codec.hpp"
#include "lockstep/core/error.hpp"

#if NCCL_VERSION_CODE < 21800
#error "lockstep needs NCCL 2.18 or later"
#endif

namespace lockstep {

/// NCCL refused a call, or reported a fault.
class LOCKSTEP_SHARED nccl_error : public error {
 public:
  using error::error;
  ncclResult_t status = ncclSuccess;

 private:
  friend void for_each_field(nccl_error& e, auto& visit) { visit(e.status); }
  static inline detail::registered_error registration{detail::codec_of<nccl_error>()};
};

}  // namespace lockstep
