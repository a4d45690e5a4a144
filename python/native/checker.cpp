// The call checker, for lockstep_torch.check.
#include <bit>
#include <cstdint>
#include <lockstep/comm/call_checker.hpp>
#include <lockstep/core/detail/digest.hpp>
#include <string_view>
#include <vector>

#include "binding.hpp"

// It needs Python.h first.
#include <frameobject.h>

namespace binding {
namespace {

/// Equal for two stacks that stand at the same instructions. A loop in Python takes three times as
/// long. A freed code object's address may be used again, so its file and line count too.
std::int64_t stack_digest(nb::object frame) {
  ls::detail::digest whole;
  while (frame.is_valid() && PyFrame_Check(frame.ptr())) {
    auto* const current = reinterpret_cast<PyFrameObject*>(frame.ptr());
    PyCodeObject* const code = PyFrame_GetCode(current);
    whole.add(std::bit_cast<std::int64_t>(code)).add(PyObject_Hash(code->co_filename));
    whole.add(code->co_firstlineno);
    Py_DECREF(code);
#if PY_VERSION_HEX >= 0x030b0000
    whole.add(PyFrame_GetLasti(current));
#else
    whole.add(current->f_lasti);
#endif
    frame = nb::steal(reinterpret_cast<PyObject*>(PyFrame_GetBack(current)));
  }
  return whole.value();
}

}  // namespace

void bind_checker(nb::module_& module) {
  module.def("stack_digest", stack_digest, "frame"_a.none());
  using ls::call_checker;
  using ls::detail::nowhere;
  using text = std::string_view;
  // The calls that keep the GIL never wait, or only for a mismatch. To release it would let
  // another thread take it for milliseconds, and is unsafe on a daemon thread at exit.
  nb::class_<call_checker>(module, "CallChecker")
      .def(
          "__init__",
          [](call_checker* self, int rank, int size, bool strict) {
            new (self) call_checker({.rank = rank, .size = size, .strict = strict}, nowhere);
          },
          "rank"_a, "size"_a, "strict"_a)
      .def_prop_ro("address", &call_checker::address)
      .def_prop_ro("is_connected", &call_checker::is_connected)
      .def_prop_ro("has_failed", &call_checker::has_failed)
      .def(
          "connect",
          [](call_checker& self, text address, text host) { self.connect(address, host, nowhere); },
          "address"_a, "host"_a)
      .def(
          "add_group",
          [](call_checker& self, text name, const std::vector<int>& members) {
            return self.add_group(name, members, nowhere);
          },
          "name"_a, "members"_a)
      .def(
          "check",
          [](call_checker& self, text reduction, text operation, text arguments, text place,
             bool compares_place, bool blocks, int group) {
            self.check({operation, arguments, reduction, place, compares_place, blocks, group},
                       nowhere);
          },
          nb::sig("def check(self, reduction: str, operation: str, arguments: str, place: str, "
                  "compares_place: bool, blocks: bool, group: int, /) -> None"))
      .def("note", &call_checker::note, "place"_a)
      .def("throw_if_failed", &call_checker::throw_if_failed)
      .def("abort", &call_checker::abort, "reason"_a, without_gil())
      .def("leave", &call_checker::leave, "reason"_a, without_gil());
}

}  // namespace binding
