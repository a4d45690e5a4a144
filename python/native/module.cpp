// The module's entry point, and its executors.
#include <cstddef>
#include <string>

#include "binding.hpp"

namespace binding {
namespace {

ls::detail::cpu_engine::threads_function run_on_torch_threads = nullptr;

/// The package calls it at import. The module itself must load without PyTorch, since pip generates
/// its stub in an environment that has none.
void find_pytorch() {
  find_torch_tensors();
  run_on_torch_threads = torch_threads();
}

void bind_executors(nb::module_& module) {
  module.def("find_pytorch", find_pytorch);
  nb::class_<ls::cpu_executor>(module, "Executor")
      .def(
          "__init__",
          [](ls::cpu_executor* self, int threads, const std::string& file, int line) {
            new (self) ls::cpu_executor({.threads = threads}, {file.c_str(), line});
            ls::detail::engine_of(*self).run_on_framework = run_on_torch_threads;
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
  binding::bind_executors(module);
  binding::bind_tensors(module);
  binding::bind_checker(module);
  binding::bind_collectives(module);
  binding::bind_preflight(module);
  binding::bind_statistics(module);
  binding::bind_workers(module);
  binding::bind_ops(module);
}
