// Translates between DLPack's structs and `any_view`.
#pragma once

// All copies of dlpack.h share one include guard, and libtorch compiles only with its own.
#if !defined(DLPACK_DLPACK_H_)
#if __has_include(<ATen/dlpack.h>)
#include <ATen/dlpack.h>
#else
#include <dlpack/dlpack.h>
#endif
#endif

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <optional>
#include <type_traits>
#include <utility>

#include "lockstep/tensor/as_view.hpp"

namespace lockstep::detail {

/// DLPack's code for each `dtype`, or -1. They are numbers, since older headers lack most names.
inline constexpr int dlpack_codes[] = {6,  1,  1,  1,  1,  0,  0, 0, 0,  // bool and the integers
                                       2,  4,  2,  2,                    // The floats
                                       5,  -1, 5,  5,                    // The complex numbers
                                       1,  // A byte goes as uint8, and comes back as that.
                                       10, 11, 12, 13, 14, -1, 7, 8, 9};
static_assert(std::size(dlpack_codes) == std::size(dtype_names));

inline DLDataType dlpack_type(const call_info& call, dtype type) {
  const int code = dlpack_codes[static_cast<int>(type)];
  if (code < 0)
    call.refuse("source", name_of(type), "DLPack has no such type, so view it as an integer");
  return {static_cast<std::uint8_t>(code), static_cast<std::uint8_t>(8 * size_of(type)), 1};
}

inline dtype dtype_from(const call_info& call, DLDataType given) {
  if (given.lanes != 1) {
    call.refuse("source", text("of a type with ", given.lanes, " lanes"),
                "a view needs 1, so make the lanes a last axis");
  }
  for (std::size_t i = 0; i < std::size(dtype_names); ++i) {
    const auto known = static_cast<dtype>(i);
    if (dlpack_codes[i] == int{given.code} && 8 * size_of(known) == int{given.bits}) return known;
  }
  call.refuse("source", text("of DLPack type code ", given.code, " with ", given.bits, " bits"),
              convert_to_an_element);
}

inline memory_space space_from(const call_info& call, const DLDevice& given,
                               borrow_request wanted) {
  // A newer producer may send a number that this header's enum cannot hold.
  std::int32_t type = 0;
  std::memcpy(&type, &given.device_type, sizeof type);
  if (type == kDLCPU || type == kDLCUDAHost || type == kDLROCMHost) return memory_space::host;
  if (type == kDLCUDA) return memory_space::device;
  if (type == kDLCUDAManaged) return wanted.space;
  call.refuse("source", text("on DLPack device type ", type), copy_to_a_known_device);
}

template <>
struct adapter<DLTensor> {
  static constexpr bool owns = false;
  static constexpr const char* read_only_remedy = "ask for const elements";

  static any_view borrow(const call_info& call, const DLTensor& source, borrow_request wanted) {
    require_viewable_rank(call, source.ndim);
    const std::size_t rank = to_size(source.ndim);
    if (rank > 0 && source.shape == nullptr)
      call.refuse("the shape of source", "null", text("give its ", rank, " extents"));
    if (source.byte_offset > std::uint64_t{PTRDIFF_MAX}) {
      call.refuse("the byte_offset of source", text(source.byte_offset),
                  "give one below 2^63, from the start of the memory");
    }
    const auto* const start = static_cast<const std::byte*>(source.data);
    return foreign_view(
        call, any_view_args{.data = start == nullptr ? start : start + source.byte_offset,
                            .type = dtype_from(call, source.dtype),
                            .extents = {source.shape, rank},
                            .strides = {source.strides, source.strides == nullptr ? 0 : rank},
                            .space = space_from(call, source.device, wanted),
                            .writable = wanted.may_write});
  }
};

template <>
struct adapter<DLManagedTensor> : adapter<DLTensor> {
  static any_view borrow(const call_info& call, const DLManagedTensor& source,
                         borrow_request wanted) {
    return adapter<DLTensor>::borrow(call, source.dl_tensor, wanted);
  }
};

template <class Managed>
inline constexpr bool is_versioned = false;

#if defined(DLPACK_MAJOR_VERSION)
template <>
inline constexpr bool is_versioned<DLManagedTensorVersioned> = true;

template <>
struct adapter<DLManagedTensorVersioned> : adapter<DLTensor> {
  static any_view borrow(const call_info& call, const DLManagedTensorVersioned& source,
                         borrow_request wanted) {
    // Under another major version, the fields after the deleter may lie elsewhere.
    if (source.version.major != DLPACK_MAJOR_VERSION) {
      call.refuse("source",
                  text("of DLPack version ", source.version.major, ".", source.version.minor),
                  text("ask its producer for version ", DLPACK_MAJOR_VERSION));
    }
    if ((source.flags & DLPACK_FLAG_BITMASK_READ_ONLY) != 0) wanted.may_write = false;
    return adapter<DLTensor>::borrow(call, source.dl_tensor, wanted);
  }
};

inline void set_version_and_flags(DLManagedTensorVersioned& managed, bool writable) noexcept {
  managed.version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION};
  managed.flags = writable ? 0 : DLPACK_FLAG_BITMASK_READ_ONLY;
}
#endif

struct dlpack_deleter {
  template <class Managed>
  void operator()(Managed* managed) const noexcept {
    if (managed->deleter != nullptr) managed->deleter(managed);
  }
};

/// An exported tensor, and all that it points to except its elements.
template <class Managed>
struct dlpack_export {
  Managed managed;
  std::int64_t extents[max_rank] = {};
  std::int64_t strides[max_rank] = {};
  std::shared_ptr<const void> owner;
};

inline DLDevice dlpack_device(const call_info& call, memory_space space,
                              std::optional<integer> device) {
  if (space == memory_space::host) {
    if (device) call.refuse("device", text(+*device), "source is in host memory, so leave it out");
    return {kDLCPU, 0};
  }
  if (!device || *device < 0 || *device > INT32_MAX) {
    call.refuse("device", device ? text(+*device) : "missing",
                "source is in device memory, so give the number of its GPU");
  }
  return {kDLCUDA, static_cast<std::int32_t>(*device)};
}

template <class Managed, class Source>
std::unique_ptr<Managed, dlpack_deleter> export_dlpack(Source&& source,
                                                       std::optional<integer> device,
                                                       const std::shared_ptr<const void>& owner,
                                                       call_site site) {
  static_assert(is_versioned<Managed> || std::is_same_v<Managed, DLManagedTensor>,
                "lockstep::as_dlpack makes a DLManagedTensor or a DLManagedTensorVersioned");
  if constexpr (lends_view<Source> && !is_versioned<Managed>) {
    static_assert(!std::is_const_v<typename lent_view<Source>::element_type>,
                  "lockstep::as_dlpack: const elements need a DLManagedTensorVersioned");
  }
  const call_info call{"as_dlpack", site};
  const any_view values = std::forward<Source>(source);
  if (!is_versioned<Managed> && !values.is_writable() && values.size() > 0) {
    call.refuse("source", "read-only",
                "a DLManagedTensor cannot say so; ask for a DLManagedTensorVersioned");
  }
  auto made = std::make_unique<dlpack_export<Managed>>();
  std::copy(values.extents().begin(), values.extents().end(), made->extents);
  std::copy(values.strides().begin(), values.strides().end(), made->strides);
  made->owner = owner;
  made->managed.dl_tensor = {.data = values.size() == 0 ? nullptr : values.data(),
                             .device = dlpack_device(call, values.space(), device),
                             .ndim = values.rank(),
                             .dtype = dlpack_type(call, values.type()),
                             .shape = made->extents,
                             .strides = made->strides,
                             .byte_offset = 0};
  if constexpr (is_versioned<Managed>) set_version_and_flags(made->managed, values.is_writable());
  made->managed.manager_ctx = made.get();
  made->managed.deleter = [](Managed* self) {
    delete static_cast<dlpack_export<Managed>*>(self->manager_ctx);
  };
  return std::unique_ptr<Managed, dlpack_deleter>(&made.release()->managed);
}

}  // namespace lockstep::detail
