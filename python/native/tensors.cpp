// Views of PyTorch's tensors, by DLPack.
#include <bit>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>

#include "binding.hpp"

namespace binding {
namespace {

std::optional<ls::dtype> element_type(nb::dlpack::dtype type) {
  using code = nb::dlpack::dtype_code;
  using enum ls::dtype;
  const auto is = [&](code kind, ls::dtype candidate) {
    return type.code == static_cast<std::uint8_t>(kind) && type.lanes == 1 &&
           type.bits == 8 * ls::size_of(candidate);
  };
  for (const ls::dtype candidate : {f16, f32, f64}) {
    if (is(code::Float, candidate)) return candidate;
  }
  for (const ls::dtype candidate : {i8, i16, i32, i64}) {
    if (is(code::Int, candidate)) return candidate;
  }
  for (const ls::dtype candidate : {u8, u16, u32, u64}) {
    if (is(code::UInt, candidate)) return candidate;
  }
  if (is(code::Bfloat, bf16)) return bf16;
  if (is(code::Bool, boolean)) return boolean;
  return std::nullopt;
}

/// The dtype that the package names, for elements that it has passed as others of their size.
std::optional<ls::dtype> named_type(std::string_view name, nb::dlpack::dtype carrier) {
  for (std::size_t i = 0; i < std::size(ls::detail::dtype_names); ++i) {
    const auto type = static_cast<ls::dtype>(i);
    if (ls::name_of(type) == name && 8 * ls::size_of(type) == carrier.bits) return type;
  }
  return std::nullopt;
}

ls::memory_space space_of(int device_type) {
  const bool on_host =
      device_type == nb::device::cpu::value || device_type == nb::device::cuda_host::value;
  return on_host ? ls::memory_space::host : ls::memory_space::device;
}

operand borrow(const context& call, const nb::capsule& dlpack, const operand* offsets,
               std::string_view name) {
  const auto array = nb::cast<nb::ndarray<>>(dlpack, false);
  const auto type = name.empty() ? element_type(array.dtype()) : named_type(name, array.dtype());
  if (!type) throw nb::type_error("lockstep has no such dtype");
  const ls::any_view values({.data = array.data(),
                             .type = type,
                             .extents = {array.shape_ptr(), array.ndim()},
                             .strides = {array.stride_ptr(), array.ndim()},
                             .space = space_of(array.device_type()),
                             .writable = true},
                            call.site());
  return {{values, offsets == nullptr ? std::nullopt : std::optional(offsets->values), true},
          std::make_shared<nb::ndarray<>>(array)};
}

/// The start of `DLPackExchangeAPI`, the table of C functions that DLPack 1.3 specifies.
struct exchange_api {
  std::uint32_t major;
  std::uint32_t minor;
  const void* earlier_version;
  const void* other_functions[3];
  int (*describe)(void* tensor, nb::dlpack::dltensor* out);
};

/// Its references are never released.
struct {
  nb::handle tensor;
  nb::handle parameter;
  nb::handle is_neg;
  nb::handle storage_offset;
  decltype(exchange_api::describe) describe = nullptr;  ///< Null with an older PyTorch.
} pytorch;

std::optional<nb::dlpack::dltensor> describe_plain(nb::handle tensor, nb::dlpack::device device) {
  const nb::handle kind = tensor.type();
  if (pytorch.describe == nullptr || !(kind.is(pytorch.tensor) || kind.is(pytorch.parameter))) {
    return std::nullopt;
  }
  nb::dlpack::dltensor found;
  if (pytorch.describe(tensor.ptr(), &found) != 0) {  // As for a sparse or nested tensor.
    PyErr_Clear();
    return std::nullopt;
  }
  const bool is_there =
      found.device.device_type == device.device_type && found.device.device_id == device.device_id;
  if (!element_type(found.dtype) || !is_there || found.data == nullptr) return std::nullopt;
  found.data = static_cast<std::byte*>(found.data) + found.byte_offset;
  const auto address = std::bit_cast<std::uintptr_t>(found.data);
  const unsigned size = found.dtype.bits / 8U;
  if (address % size != 0 || nb::cast<bool>(pytorch.is_neg(tensor))) return std::nullopt;
  // The address of a view of a freed storage is its offset.
  if (address == size * nb::cast<std::uintptr_t>(pytorch.storage_offset(tensor))) {
    return std::nullopt;
  }
  return found;
}

}  // namespace

void find_torch_tensors() {
  const nb::module_ torch = nb::module_::import_("torch");
  pytorch.tensor = nb::object(torch.attr("Tensor")).release();
  pytorch.parameter = nb::object(torch.attr("nn").attr("Parameter")).release();
  pytorch.is_neg = nb::object(pytorch.tensor.attr("is_neg")).release();
  pytorch.storage_offset = nb::object(pytorch.tensor.attr("storage_offset")).release();
  const char* const name = "dlpack_exchange_api";
  const nb::object table = nb::getattr(pytorch.tensor, "__dlpack_c_exchange_api__", nb::none());
  if (PyCapsule_IsValid(table.ptr(), name) == 0) return;
  const auto* const api = static_cast<const exchange_api*>(PyCapsule_GetPointer(table.ptr(), name));
  if (api->major == 1) pytorch.describe = api->describe;
}

std::optional<ls::any_view> plain_view(nb::handle tensor, nb::dlpack::device device,
                                       ls::call_site site) {
  const auto found = describe_plain(tensor, device);
  if (!found) return std::nullopt;
  const auto rank = static_cast<std::size_t>(found->ndim);
  return ls::any_view({.data = found->data,
                       .type = element_type(found->dtype),
                       .extents = {found->shape, rank},
                       .strides = {found->strides, rank},
                       .space = space_of(device.device_type),
                       .writable = true},
                      site);
}

void bind_tensors(nb::module_& module) {
  module.def(
      "is_plain",
      [](nb::handle tensor, std::int32_t device_type, std::int32_t index) {
        return describe_plain(tensor, {device_type, index}).has_value();
      },
      nb::arg().none(), nb::arg(), nb::arg());
  nb::class_<operand>(module, "Operand").def_prop_ro("address", [](const operand& self) {
    return std::bit_cast<std::uintptr_t>(self.values.data());
  });
  module.def("borrow", borrow, "call"_a, "dlpack"_a, "offsets"_a.none(), "type"_a = "",
             nb::keep_alive<0, 3>(),
             nb::sig("def borrow(call: Context, dlpack: object, offsets: Operand | None, "
                     "type: str = '') -> Operand"));
}

}  // namespace binding
