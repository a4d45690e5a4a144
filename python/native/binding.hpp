// What the files that use nanobind share. The module's functions write to tensors that the Python
// package has allocated, and the package documents them.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <optional>
#include <string_view>
#include <vector>

#include "keywords.hpp"

namespace binding {

namespace nb = nanobind;
using nb::literals::operator""_a;  // NOLINT(misc-unused-using-decls): the includers use it.
using without_gil = nb::call_guard<nb::gil_scoped_release>;

/// The Python objects behind a `keywords`.
struct python_call {
  nb::handle call;       ///< A `Call` of _call.py.
  nb::handle arguments;  ///< A dict.
  std::vector<nb::object> operands = {};
  /// What the `Call` knows of its tensors, from when it has chosen its device.
  struct tensor_facts {
    nb::dlpack::device device;
    nb::object cu_seqlens;
    bool is_flat;
  };
  std::optional<tensor_facts> facts = {};
  /// It is the last member, so that the GIL is held again when `operands` are freed.
  std::optional<nb::gil_scoped_release> released = {};

  nb::handle operator[](const char* name) const;
};

/// A view of a plain, aligned tensor on `device`, taken with no Python code. It is valid for as
/// long as the tensor. Anything else gives nothing, and is for `Call.borrow` to copy or refuse.
std::optional<ls::any_view> plain_view(nb::handle tensor, nb::dlpack::device device,
                                       ls::call_site site);

/// Until it is called, `plain_view` describes no tensor.
void find_torch_tensors();

/// Null if PyTorch does not use OpenMP.
ls::detail::cpu_engine::threads_function torch_threads();

/// Defines a function for `Call.run`. It runs `on_cuda` if the call's tensors are on a GPU.
template <class Result>
void def_op(nb::module_& module, const char* name, op<Result> on_cpu,
            op<Result> on_cuda = nullptr) {
  const auto run = [=](const context& where, group* ranks, nb::handle call,
                       const nb::typed<nb::dict, nb::str, nb::any>& arguments) {
    python_call python{call, arguments};
    keywords in(where, ranks, python);
    return (where.stream && on_cuda != nullptr ? on_cuda : on_cpu)(in);
  };
  module.def(name, run, "context"_a, "group"_a.none(), "call"_a, "arguments"_a);
}

/// Thrown to end a wait in which Python code raised. The Python exception is still pending when
/// this is first caught, and the caller sees that one. A `python_error` could be restored only
/// once, but a failed communicator rethrows its first error in every later call.
struct interruption : ls::error {
  using ls::error::error;
};

/// Replaces invalid UTF-8. A message from another rank may be truncated inside a character.
nb::str lenient_str(std::string_view text);

/// A wait's `while_waiting` and `warning_sink`. They take the GIL.
void check_signals();
void warn(std::string_view message);

void translate_errors();
void bind_checker(nb::module_& module);
void bind_collectives(nb::module_& module);
void bind_preflight(nb::module_& module);
void bind_statistics(nb::module_& module);
void bind_tensors(nb::module_& module);
void bind_workers(nb::module_& module);

}  // namespace binding
