// The call checker, for lockstep_torch.check.
#include <lockstep/comm/call_checker.hpp>
#include <optional>
#include <string_view>
#include <vector>

#include "binding.hpp"

namespace binding {

void bind_checker(nb::module_& module) {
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
          [](call_checker& self, text operation, text arguments, text reduction, text place,
             bool compares_place, bool blocks, int group) {
            self.check({operation, arguments, reduction, place, compares_place, blocks, group},
                       nowhere);
          },
          nb::sig("def check(self, operation: str, arguments: str, reduction: str, place: str, "
                  "compares_place: bool, blocks: bool, group: int, /) -> None"))
      .def("note", &call_checker::note, "place"_a)
      .def("throw_if_failed", &call_checker::throw_if_failed)
      .def("abort", &call_checker::abort, "reason"_a, without_gil())
      .def("leave", &call_checker::leave, "reason"_a, without_gil());
}

}  // namespace binding
