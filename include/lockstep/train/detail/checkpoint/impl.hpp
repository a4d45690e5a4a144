// The definitions of train/checkpoint.hpp. save.hpp and load.hpp do the work.
#pragma once

#include <optional>

#include "lockstep/train/checkpoint.hpp"
#include "lockstep/train/detail/safetensors/mover.hpp"

namespace lockstep {
namespace detail::inline LOCKSTEP_ABI {

/// `check_whole` is `check_replicas`.
LOCKSTEP_LAZY
checkpoint_info save_folder(tensor_mover& mover, communicator& comm,
                            const save_checkpoint_args& args,
                            function_ref<void(const named_tensors&)> check_whole);

LOCKSTEP_LAZY
std::optional<checkpoint_info> load_folder(tensor_mover& mover, communicator& comm,
                                           const load_checkpoint_args& args);

}  // namespace detail::inline LOCKSTEP_ABI

inline namespace LOCKSTEP_ABI {

template <executor Exec>
checkpoint_info save_checkpoint(Exec& exec, communicator& comm, const save_checkpoint_args& args,
                                call_site site) {
  detail::engine_mover mover({"save_checkpoint", site}, detail::engine_of(exec));
  return detail::save_folder(mover, comm, args, [&](const named_tensors& whole) {
    check_replicas(exec, comm, whole, check_replicas_args{.label = args.label}, site);
  });
}

template <executor Exec>
std::optional<checkpoint_info> load_checkpoint(Exec& exec, communicator& comm,
                                               const load_checkpoint_args& args, call_site site) {
  detail::engine_mover mover({"load_checkpoint", site}, detail::engine_of(exec));
  return detail::load_folder(mover, comm, args);
}

}  // namespace LOCKSTEP_ABI
}  // namespace lockstep

#if !defined(LOCKSTEP_SEPARATE_COMPILATION)
#include "lockstep/train/detail/checkpoint/load.hpp"
#include "lockstep/train/detail/checkpoint/save.hpp"
#endif
