// The report of `preflight`.
#include "binding.hpp"

namespace binding {

void bind_preflight(nb::module_& module) {
  using finding = ls::exceeded_limit;
  nb::class_<finding>(module, "ExceededLimit", "One table that a batch would overrun.")
      .def_ro("model", &finding::model)
      .def_prop_ro("table",
                   [](const finding& self) {
                     return self.table == finding::table_kind::positions ? "positions"
                                                                         : "vocabulary";
                   })
      .def_ro("row", &finding::row)
      .def_ro("column", &finding::column)
      .def_ro("value", &finding::value)
      .def_ro("bound", &finding::bound)
      .def_ro("message", &finding::message);

  using report = ls::preflight_report;
  nb::class_<report>(module, "Report")
      .def_ro("exceeded", &report::exceeded)
      .def_ro("longest_row", &report::longest_row)
      .def_ro("fitting_length", &report::fitting_length)
      .def_ro("fitting_new_tokens", &report::fitting_new_tokens)
      .def(
          "require_ok",
          [](const report& self, const context& call) { self.require_ok(call.site()); }, "call"_a);
}

}  // namespace binding
