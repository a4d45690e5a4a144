// What an `adamw` holds. The interface names no executor, so that the class need be no template.
#pragma once

#include <memory>

#include "lockstep/core/call_site.hpp"
#include "lockstep/train/named_tensor.hpp"

namespace lockstep {

class gradient_reducer;
struct adamw_options;
struct adamw_step_args;
struct adamw_summary;

namespace detail {

class adamw_interface {
 public:
  adamw_interface() = default;
  adamw_interface(const adamw_interface&) = delete;
  adamw_interface& operator=(const adamw_interface&) = delete;
  virtual ~adamw_interface() = default;

  virtual void step(const adamw_step_args& args, call_site site) = 0;
  [[nodiscard]] virtual adamw_summary summary(call_site site) const = 0;
  [[nodiscard]] virtual const named_tensors& state() const noexcept = 0;
  [[nodiscard]] virtual const named_tensors& masters(call_site site) = 0;
};

inline namespace LOCKSTEP_ABI {

template <class Exec>
std::unique_ptr<adamw_interface> make_adamw(Exec& exec, gradient_reducer& reducer,
                                            const adamw_options& options, call_site site);

}  // namespace LOCKSTEP_ABI
}  // namespace detail
}  // namespace lockstep
