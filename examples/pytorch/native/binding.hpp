// What the parts of the extension module share. Its functions write to tensors that the Python
// package has allocated, and the package documents them.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <lockstep/comm/communicator.hpp>
#include <lockstep/exec/cpu_executor.hpp>
#include <lockstep/tensor/field.hpp>
#include <optional>
#include <string>
#include <string_view>

namespace binding {

namespace ls = lockstep;
namespace nb = nanobind;
using nb::literals::operator""_a;  // NOLINT(misc-unused-using-decls): the includers use it.
using without_gil = nb::call_guard<nb::gil_scoped_release>;

/// The executor that one call has to itself, and the Python line that made the call.
struct context {
  ls::cpu_executor& exec;
  std::string file;
  int line;

  [[nodiscard]] ls::call_site site() const noexcept { return {file.c_str(), line}; }
};

/// A borrowed tensor, padded or packed, or one that was left out.
struct operand : ls::any_rows {
  nb::ndarray<> owner;
};

/// A communicator, and the scopes that Python's `with` blocks hold open.
struct group {
  ls::communicator comm{ls::communicator::world_of_one{}};
  std::string scope;

  [[nodiscard]] ls::scope_guard open_scope() { return comm.scope(scope); }
};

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
void bind_ppo_math(nb::module_& module);

}  // namespace binding
