// What the parts of the extension module share. Its functions write to tensors that the Python
// package has allocated, and the package documents them.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <string_view>

#include "objects.hpp"

namespace binding {

namespace nb = nanobind;
using nb::literals::operator""_a;  // NOLINT(misc-unused-using-decls): the includers use it.
using without_gil = nb::call_guard<nb::gil_scoped_release>;

/// Ends a wait in which Python code raised. The first time it is caught, that exception is still
/// pending, and is what the caller sees. A `python_error` cannot serve, since a failed communicator
/// throws its first error again and again.
struct interruption : ls::error {
  using ls::error::error;
};

/// Messages are cut to fixed sizes on their way between ranks, perhaps inside a character.
nb::str lenient_str(std::string_view text);

void translate_errors();
void bind_collectives(nb::module_& module);
void bind_lookups(nb::module_& module);
void bind_statistics(nb::module_& module);
void bind_losses(nb::module_& module);
void bind_advantages(nb::module_& module);
void bind_rows(nb::module_& module);
void bind_vocabulary(nb::module_& module);

}  // namespace binding
