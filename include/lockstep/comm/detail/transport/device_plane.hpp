// What a data plane for device memory tells the kernels that pack its operands.
#pragma once

#include "lockstep/comm/detail/transport/data_plane.hpp"

namespace lockstep::detail {

/// A reduction of f32, bf16 or f16 as three steps: scaling into `plain.type`, a reduction that the
/// plane does with no kernel of its own, and scaling back.
struct scaled_reduction {
  reduction plain;
  double before;
  double after;
};

/// Every plane for device memory is one.
class device_plane : public data_plane {
 public:
  /// For a sum, a mean or a product. The steps give the bits that `how` itself would.
  [[nodiscard]] virtual scaled_reduction steps_of(const reduction& how,
                                                  int ranks) const noexcept = 0;
};

}  // namespace lockstep::detail
