// What a `call_checker` holds. It is abstract, so that the rest can be compiled once.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "lockstep/core/detail/unique_pointer.hpp"
#include "lockstep/core/error.hpp"

namespace lockstep {
struct call_checker_options;
struct checked_call;
}  // namespace lockstep

namespace lockstep::detail {

/// `call_checker` documents the calls.
class checker {
 public:
  virtual ~checker() = default;
  [[nodiscard]] virtual std::string address() const = 0;
  virtual void connect(const call_info& call, std::string_view address, std::string_view host) = 0;
  [[nodiscard]] virtual bool is_connected() const = 0;
  virtual int add_group(const call_info& call, std::string_view name,
                        std::span<const int> members) = 0;
  virtual void check(const checked_call& call, call_site site) = 0;
  virtual void note(std::string_view place) = 0;
  [[nodiscard]] virtual bool has_failed() const = 0;
  virtual void throw_if_failed() = 0;
  virtual void abort(std::string_view reason) = 0;
  virtual void leave(std::string_view reason) = 0;
  /// Leaves, and deletes this object.
  virtual void destroy() noexcept = 0;
};

struct destroy_checker {
  void operator()(checker* owned) const noexcept { owned->destroy(); }
};
using checker_handle = unique_pointer<checker, destroy_checker>;

LOCKSTEP_LAZY
checker* make_checker(const call_info& call, const call_checker_options& options);

}  // namespace lockstep::detail
