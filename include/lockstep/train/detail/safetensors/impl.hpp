// The definitions of train/safetensors.hpp that take an executor. host.hpp does the work.
#pragma once

#include "lockstep/train/detail/safetensors/mover.hpp"
#include "lockstep/train/safetensors.hpp"

namespace lockstep {
namespace detail::inline LOCKSTEP_ABI {

LOCKSTEP_LAZY
void save_file(tensor_mover& mover, const named_tensors& tensors,
               const save_safetensors_args& args);

LOCKSTEP_LAZY
load_safetensors_result load_file(tensor_mover& mover, const named_tensors& tensors,
                                  const load_safetensors_args& args);

}  // namespace detail::inline LOCKSTEP_ABI

inline namespace LOCKSTEP_ABI {

template <executor Exec>
void save_safetensors(Exec& exec, const named_tensors& tensors, const save_safetensors_args& args,
                      call_site site) {
  detail::engine_mover mover({"save_safetensors", site}, detail::engine_of(exec));
  detail::save_file(mover, tensors, args);
}

template <executor Exec>
load_safetensors_result load_safetensors(Exec& exec, const named_tensors& tensors,
                                         const load_safetensors_args& args, call_site site) {
  detail::engine_mover mover({"load_safetensors", site}, detail::engine_of(exec));
  return detail::load_file(mover, tensors, args);
}

}  // namespace LOCKSTEP_ABI
}  // namespace lockstep

#if !defined(LOCKSTEP_SEPARATE_COMPILATION)
#include "lockstep/train/detail/safetensors/host.hpp"
#endif
