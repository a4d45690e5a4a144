// A model's weights and gradients in flat memory, cut into buckets for their reduction.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/core/detail/access.hpp"
#include "lockstep/exec/cpu_executor.hpp"
#include "lockstep/pack/buckets.hpp"
#include "lockstep/train/detail/flat_parameters/types.hpp"
#include "lockstep/train/named_tensor.hpp"

namespace lockstep {

/// A parameter that has no values yet.
struct parameter_spec {
  std::string name;
  dtype type;
  std::vector<std::int64_t> shape;
  std::string tied_to =
      {};  ///< An earlier name of the same dtype and shape, whose memory it shares.
};

struct flat_parameters_options {
  /// The most bytes in a bucket, rounded down to whole blocks of 1,024 elements, and at least one.
  integer bucket_bytes = default_bucket_bytes;
  /// Names that get no gradient and are never updated, such as buffers. They may have any dtype.
  /// Freezing one name of a tie freezes all of them.
  std::vector<std::string> frozen = {};
};

/// Owns the weights and gradients, in the executor's memory. Make the model's tensors views of
/// them. Each tensor is contiguous and aligned to 256 bytes, and no offset depends on the number of
/// ranks. A trainable tensor is f32, bf16 or f16; its gradient has its dtype, and starts at zero.
///
/// A copy shares the memory, which lasts as long as any copy, reducer or optimizer of it.
class flat_parameters {
 public:
  /// Copies whole tensors in. For a device, contiguous ones may be in host memory. The copies are
  /// queued on the executor's stream.
  template <executor Exec>
  flat_parameters(Exec& exec, const named_tensors& tensors,
                  const flat_parameters_options& options = {}, call_site site = call_site::here());

  /// The weights start at zero, for the caller to initialise or load.
  template <executor Exec>
  flat_parameters(Exec& exec, const std::vector<parameter_spec>& specs,
                  const flat_parameters_options& options = {}, call_site site = call_site::here());

  flat_parameters(const flat_parameters&) = default;
  flat_parameters& operator=(const flat_parameters&) = default;
  ~flat_parameters() = default;

  /// In the order given, with every name of a tie.
  [[nodiscard]] const named_tensors& weights() const noexcept { return internals_->weights; }
  /// The same without the frozen ones.
  [[nodiscard]] const named_tensors& gradients() const noexcept { return internals_->gradients; }

  /// A name's place in `weights()`. These three refuse an unknown name.
  LOCKSTEP_LAZY
  [[nodiscard]] std::size_t index_of(std::string_view name,
                                     call_site site = call_site::here()) const;
  LOCKSTEP_LAZY
  [[nodiscard]] const any_view& weight(std::string_view name,
                                       call_site site = call_site::here()) const;
  /// It refuses a frozen name too.
  LOCKSTEP_LAZY
  [[nodiscard]] const any_view& gradient(std::string_view name,
                                         call_site site = call_site::here()) const;

  [[nodiscard]] std::int64_t bucket_count() const noexcept {
    return static_cast<std::int64_t>(internals_->layout.buckets.size());
  }

 private:
  friend struct detail::access;

  std::shared_ptr<const detail::flat_state> internals_;
};

}  // namespace lockstep

#if !defined(LOCKSTEP_SEPARATE_COMPILATION)
#include "lockstep/train/detail/flat_parameters/impl.hpp"
#endif
