// Carries an error, with its type and fields, from a forked rank to its parent.
#pragma once

#include <exception>

#include "lockstep/core/detail/error_codec.hpp"
#include "lockstep/core/error.hpp"

namespace lockstep::detail {

/// Lives in zeroed shared memory.
LOCKSTEP_LAZY
class basic_serialized_error {
 public:
  /// False, with nothing stored, if `thrown` is not one of lockstep's errors.
  LOCKSTEP_COLD bool store(const std::exception_ptr& thrown) {
    load_ =
        find_codec([&](const error_codec& codec) { return codec.save(thrown, {bytes_, true}); });
    return load_ != nullptr;
  }

  /// Null if nothing was stored.
  LOCKSTEP_COLD std::exception_ptr load() {
    if (load_ == nullptr) return nullptr;
    // A codec from a library that the child loaded after the fork does not exist in the parent.
    const bool exists = find_codec([&](const error_codec& codec) { return codec.load == load_; });
    return (exists ? load_ : load_error<error>)({bytes_, false});
  }

 private:
  using loader = decltype(error_codec::load);

  /// The `load` of the first codec that `is_wanted` accepts, or null. Base classes come last.
  template <class Predicate>
  static loader find_codec(const Predicate& is_wanted) {
    for (const auto* each = registered_error::first; each != nullptr; each = each->next) {
      if (is_wanted(each->codec)) return each->codec.load;
    }
    for (const error_codec& codec :
         {codec_of<argument_error>(), codec_of<shape_error>(), codec_of<index_error>(),
          codec_of<collective_mismatch>(), codec_of<peer_failure>(), codec_of<timeout_error>(),
          codec_of<launch_error>(), codec_of<replica_mismatch>(), codec_of<error>()}) {
      if (is_wanted(codec)) return codec.load;
    }
    return nullptr;
  }

  loader load_;  // A fork keeps the addresses of functions.
  char bytes_[error_archive::capacity];
};
using serialized_error = basic_serialized_error<>;

}  // namespace lockstep::detail
