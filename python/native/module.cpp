// The module's entry point, and tensors from DLPack.
#include <bit>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>

#include "binding.hpp"

namespace binding {
namespace {

ls::dtype element_type(nb::dlpack::dtype type) {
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
  throw nb::type_error("lockstep has no such dtype");
}

/// The dtype that the package names, for elements that it has passed as others of their size.
ls::dtype named_type(std::string_view name, nb::dlpack::dtype carrier) {
  for (std::size_t i = 0; i < std::size(ls::detail::dtype_names); ++i) {
    const auto type = static_cast<ls::dtype>(i);
    if (ls::name_of(type) == name && 8 * ls::size_of(type) == carrier.bits) return type;
  }
  throw nb::type_error("lockstep has no such dtype");
}

operand borrow(const context& call, const nb::capsule& dlpack, const operand* offsets,
               std::string_view type) {
  const auto array = nb::cast<nb::ndarray<>>(dlpack, false);
  const bool on_host = array.device_type() == nb::device::cpu::value ||
                       array.device_type() == nb::device::cuda_host::value;
  const ls::any_view values(
      {.data = array.data(),
       .type = type.empty() ? element_type(array.dtype()) : named_type(type, array.dtype()),
       .extents = {array.shape_ptr(), array.ndim()},
       .strides = {array.stride_ptr(), array.ndim()},
       .space = on_host ? ls::memory_space::host : ls::memory_space::device,
       .writable = true},
      call.site());
  return {{values, offsets == nullptr ? std::nullopt : std::optional(offsets->values), true},
          std::make_shared<nb::ndarray<>>(array)};
}

void bind_executors_and_operands(nb::module_& module) {
  nb::class_<ls::cpu_executor>(module, "Executor")
      .def(
          "__init__",
          [](ls::cpu_executor* self, int threads, const std::string& file, int line) {
            new (self) ls::cpu_executor({.threads = threads}, {file.c_str(), line});
          },
          "threads"_a, "file"_a, "line"_a)
      .def_prop_ro("threads", &ls::cpu_executor::threads);

  nb::class_<stream_executor>(module, "StreamExecutor")
      .def_ro("location", &stream_executor::location);

  nb::class_<context>(module, "Context")
      .def(
          "__init__",
          [](context* self, ls::cpu_executor& exec, const std::string& file, int line) {
            new (self) context{exec, file, line};
          },
          "executor"_a, "file"_a, "line"_a, nb::keep_alive<1, 2>())
      .def_prop_ro("location", &context::location)
      .def(
          "run_on", [](context& self, const stream_executor& stream) { self.stream = stream; },
          "stream"_a);
  module.def("built_with_cuda", built_with_cuda);
  module.def("open_stream", open_stream, "call"_a, "device"_a, "stream"_a, "location"_a,
             without_gil());

  nb::class_<operand>(module, "Operand").def_prop_ro("address", [](const operand& self) {
    return std::bit_cast<std::uintptr_t>(self.values.data());
  });
  module.def("borrow", borrow, "call"_a, "dlpack"_a, "offsets"_a.none(), "type"_a = "",
             nb::keep_alive<0, 3>(),
             nb::sig("def borrow(call: Context, dlpack: object, offsets: Operand | None, "
                     "type: str = '') -> Operand"));
}

void bind_ops(nb::module_& module) {
  const op_table cpu = cpu_ops();
  const op_table cuda = cuda_ops();
  for (std::size_t i = 0; i < cpu.entries.size(); ++i) {
    const auto define = [&]<class Op>(Op on_cpu) {
      def_op(module, cpu.entries[i].first, on_cpu,
             cuda.entries.empty() ? nullptr : std::get<Op>(cuda.entries[i].second));
    };
    std::visit(define, cpu.entries[i].second);
  }
}

}  // namespace
}  // namespace binding

NB_MODULE(_native, module) {  // NOLINT: the macro's expansion is nanobind's.
  // PyTorch never frees an autograd function's class, and so keeps our modules alive at exit.
  nanobind::set_leak_warnings(false);
  binding::translate_errors();
  binding::bind_executors_and_operands(module);
  binding::bind_checker(module);
  binding::bind_collectives(module);
  binding::bind_preflight(module);
  binding::bind_statistics(module);
  binding::bind_workers(module);
  binding::bind_ops(module);
}
