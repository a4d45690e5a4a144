// Reads a libtorch tensor into an `any_view`.
#pragma once

#include <ATen/core/TensorBase.h>
#include <c10/core/GradMode.h>

#include <concepts>
#include <cstddef>
#include <string_view>

#include "lockstep/tensor/as_view.hpp"

namespace lockstep::detail {

inline dtype dtype_from(const call_info& call, c10::ScalarType given) {
  switch (given) {
    case c10::ScalarType::Bool: return dtype::boolean;
    case c10::ScalarType::Byte: return dtype::u8;
    case c10::ScalarType::UInt16: return dtype::u16;
    case c10::ScalarType::UInt32: return dtype::u32;
    case c10::ScalarType::UInt64: return dtype::u64;
    case c10::ScalarType::Char: return dtype::i8;
    case c10::ScalarType::Short: return dtype::i16;
    case c10::ScalarType::Int: return dtype::i32;
    case c10::ScalarType::Long: return dtype::i64;
    case c10::ScalarType::Half: return dtype::f16;
    case c10::ScalarType::BFloat16: return dtype::bf16;
    case c10::ScalarType::Float: return dtype::f32;
    case c10::ScalarType::Double: return dtype::f64;
    case c10::ScalarType::ComplexHalf: return dtype::complex32;
    case c10::ScalarType::ComplexFloat: return dtype::complex64;
    case c10::ScalarType::ComplexDouble: return dtype::complex128;
    default: break;
  }
  // By name, since each release of libtorch has other ones.
  constexpr std::string_view float8_prefix = "Float8_";
  const std::string_view name = c10::toString(given);
  if (name == "BComplex32") return dtype::bcomplex32;
  for (std::size_t i = 0; name.starts_with(float8_prefix) && i < std::size(dtype_names); ++i) {
    if (dtype_names[i].starts_with("f8_") &&
        dtype_names[i].substr(3) == name.substr(float8_prefix.size()))
      return static_cast<dtype>(i);
  }
  call.refuse("source", name, convert_to_an_element);
}

/// Refuses a tensor whose values are not simply what its pointer and strides lead to.
inline void require_plain(const call_info& call, const at::TensorBase& source) {
  const auto refuse = [&](std::string_view what, std::string_view remedy) {
    call.refuse("source", what, text("a view needs its values in strided memory, so ", remedy));
  };
  if (!source.defined()) refuse("undefined", "give a tensor that has some");
  if (source.is_nested()) refuse("nested", "pad it, or give its values and offsets to packed");
  if (source.layout() != c10::kStrided)
    refuse(c10::str("of layout ", source.layout()), "call to_dense()");
  if (!source.is_cpu() && !source.is_cuda())
    call.refuse("source", text("on device ", source.device().str()), copy_to_a_known_device);
  if (source.is_conj()) refuse("lazily conjugated", "call resolve_conj()");
  if (source.is_neg()) refuse("lazily negated", "call resolve_neg()");
  if (source._is_zerotensor()) refuse("a zero tensor with no memory", "call clone()");
  if (!source.has_storage()) refuse("a wrapper with no memory", "give the tensor that it wraps");
}

template <std::derived_from<at::TensorBase> Tensor>
struct adapter<Tensor> {
  static constexpr bool owns = true;
  static constexpr const char* read_only_remedy =
      "ask for const elements, or detach() it: it requires grad, and autograd would miss a write";

  static any_view borrow(const call_info& call, const at::TensorBase& source,
                         borrow_request wanted) {
    require_plain(call, source);
    require_viewable_rank(call, source.dim());
    const bool is_tracked = source.requires_grad() && c10::GradMode::is_enabled();
    const bool writable = wanted.may_write && !is_tracked;
    any_view_args args = {.type = dtype_from(call, source.scalar_type()),
                          .space = source.is_cuda() ? memory_space::device : memory_space::host,
                          .writable = writable};
    try {
      // Asking for a mutable pointer gives a copy-on-write tensor memory of its own.
      args.data = writable ? source.mutable_data_ptr() : source.const_data_ptr();
      args.extents = {source.sizes().data(), source.sizes().size()};
      args.strides = {source.strides().data(), source.strides().size()};
    } catch (const c10::Error& thrown) {
      call.refuse(
          "source", "a tensor whose memory libtorch withholds",
          text("give one that is not fake, symbolic or freed: ", thrown.what_without_backtrace()));
    }
    return foreign_view(call, args);
  }
};

}  // namespace lockstep::detail
