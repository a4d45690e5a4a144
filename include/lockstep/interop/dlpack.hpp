// DLPack, 0.6 or later, in both directions. `as_view`, `as_device_view` and `as_any_view` take a
// `DLTensor`, `DLManagedTensor` or `DLManagedTensorVersioned`, and never call its deleter.
#pragma once

#include <concepts>
#include <memory>
#include <optional>
#include <utility>

#include "lockstep/interop/detail/dlpack_adapter.hpp"
#include "lockstep/tensor/as_view.hpp"

namespace lockstep {

/// Owns a `DLManagedTensor` or `DLManagedTensorVersioned`, and calls its deleter.
template <class Managed>
using dlpack_ptr = std::unique_ptr<Managed, detail::dlpack_deleter>;

struct as_dlpack_args {
  std::optional<integer> device = {};      ///< The GPU that holds a device view's memory.
  std::shared_ptr<const void> owner = {};  ///< Kept until the consumer calls the deleter.
};

/// A view, tensor or `any_view` as a `DLManagedTensor` or `DLManagedTensorVersioned`, with no copy.
/// `release()` the result to a consumer. The memory must outlive it, which `.owner` can ensure.
///
/// Only the versioned form can say that memory is read-only, so the other takes none that is.
/// Throws `argument_error` for that, and unless `.device` is given exactly for device memory.
template <class Managed, class Source>
  requires std::convertible_to<Source, any_view>
[[nodiscard]] dlpack_ptr<Managed> as_dlpack(Source&& source, const as_dlpack_args& args = {},
                                            call_site site = call_site::here()) {
  return detail::export_dlpack<Managed>(std::forward<Source>(source), args.device, args.owner,
                                        site);
}

}  // namespace lockstep
