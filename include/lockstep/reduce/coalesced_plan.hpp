// A list of tensors that is checked and sorted into buckets once, for many coalesced collectives.
#pragma once

#include <cstdint>
#include <string_view>

#include "lockstep/comm/communicator.hpp"
#include "lockstep/core/detail/access.hpp"
#include "lockstep/pack/buckets.hpp"
#include "lockstep/reduce/detail/coalesced_plan/types.hpp"
#include "lockstep/tensor/operands.hpp"

namespace lockstep {

struct coalesced_plan_options {
  /// As in `bucket_options`. Only over NCCL can it change a float sum's last digits.
  integer bucket_bytes = default_bucket_bytes;
  /// Such as "layer 3". It is copied, and calls match only if their plans' names are equal.
  std::string_view name = {};
};

/// Replaces a list in the coalesced calls, which then do not check the tensors again. Blocking
/// calls allocate nothing after the first. It keeps views, so the tensors must outlive its use. It
/// serves one call at a time. Making it does not communicate.
///
/// Name each plan that has the dtypes and shapes of another. Unnamed ones are known only by the
/// order in which they were made for `comm`, and ranks that use different ones get a warning, or
/// with `strict_plan_order` an error. A plan that only some ranks have rebuilt gives neither,
/// once its predecessor is destroyed.
class coalesced_plan {
 public:
  LOCKSTEP_LAZY
  explicit coalesced_plan(const communicator& comm, const tensor_list& tensors,
                          const coalesced_plan_options& options = {},
                          call_site site = call_site::here());

  [[nodiscard]] std::int64_t bucket_count() const noexcept {
    return static_cast<std::int64_t>(internals_.buckets.size());
  }

 private:
  friend struct detail::access;

  detail::list_plan internals_;
};

}  // namespace lockstep

#if !defined(LOCKSTEP_SEPARATE_COMPILATION)
#include "lockstep/reduce/detail/coalesced_plan/impl.hpp"
#endif
