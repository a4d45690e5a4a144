// Copying tensors into one aligned buffer, and back.
#pragma once

#include "lockstep/exec/cpu_executor.hpp"
#include "lockstep/pack/detail/pack/types.hpp"
#include "lockstep/pack/layout.hpp"
#include "lockstep/tensor/operands.hpp"

namespace lockstep {

/// Takes any layout from `make_layout`, which must outlive the call.
using layout_input = detail::layout_ref;

template <class Space = host>
struct pack_args {
  layout_input layout;
  /// Contiguous, of any dtype, 16-byte aligned, and at least `layout.bytes()` long.
  any_output<Space> buffer;
};

inline namespace LOCKSTEP_ABI {

/// Copies each tensor, in row-major order, to its slot in `buffer`, and zeroes the gaps and the
/// tail.
///
/// Tensors may be strided, empty or at any element-aligned address. Bits are kept, except that a
/// real tensor is rounded if its slot has another real type. Throws before writing anything if a
/// tensor does not fit its slot or overlaps the buffer.
template <executor Exec>
void pack(Exec& exec, const tensor_list& tensors, const pack_args<typename Exec::space>& args,
          call_site site = call_site::here());

}  // namespace LOCKSTEP_ABI

template <class Space = host>
struct unpack_args {
  layout_input layout;
  any_input<Space> buffer;  ///< As in `pack_args`.
};

inline namespace LOCKSTEP_ABI {

/// The reverse of `pack`. Where tensors overlap each other, the later one's values stay.
template <executor Exec>
void unpack(Exec& exec, const tensor_list& tensors, const unpack_args<typename Exec::space>& args,
            call_site site = call_site::here());

}  // namespace LOCKSTEP_ABI
}  // namespace lockstep

#if !defined(LOCKSTEP_SEPARATE_COMPILATION)
#include "lockstep/pack/detail/pack/impl.hpp"
#endif
