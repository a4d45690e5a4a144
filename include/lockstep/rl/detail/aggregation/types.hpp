// What only a binding may give to a `normalizer`.
#pragma once

namespace lockstep::detail {

/// A number that a framework holds in device memory, which the host must not wait for.
struct device_divisor {
  const double* address = nullptr;
};

}  // namespace lockstep::detail
