// Reducing named scalars for a log, where the ranks need not all have the same names.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/comm/communicator.hpp"
#include "lockstep/comm/op.hpp"
#include "lockstep/core/scalar.hpp"

namespace lockstep {

/// One value that this rank gives to `reduce_metrics`.
struct metric {
  std::string name;
  real value;
  lockstep::op op = lockstep::op::mean;  ///< `mean`, `sum`, `min` or `max`.
  /// What the value counts for in a mean, such as its number of tokens. With any reduction, a value
  /// of weight 0 is left out, even NaN.
  real weight = 1;
};

/// What `reduce_metrics` makes of one name.
struct reduced_metric {
  double value = 0;   ///< 0 if there was no weight.
  double weight = 0;  ///< Of all ranks.
  int ranks = 0;      ///< How many gave the name.
};

struct reduce_metrics_args {
  std::string_view label = {};  ///< If given, it is compared in place of the file and line.
};

/// Reduces each name over the ranks that give it, and returns all names on every rank. A rank may
/// give any names, in any order, more than once or not at all. Sums are exact until they pass
/// double's range, and NaN stays visible. A name with two different reductions is a
/// `collective_mismatch`.
LOCKSTEP_LAZY
[[nodiscard]] std::map<std::string, reduced_metric, std::less<>> reduce_metrics(
    communicator& comm, const std::vector<metric>& metrics, const reduce_metrics_args& args = {},
    call_site site = call_site::here());

}  // namespace lockstep

#if !defined(LOCKSTEP_SEPARATE_COMPILATION)
#include "lockstep/reduce/detail/metrics/impl.hpp"
#endif
