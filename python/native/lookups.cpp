// The Python names of lookups.hpp.
#include "binding.hpp"
#include "local_math.hpp"

namespace binding {
namespace {

void bind_preflight(nb::module_& module) {
  nb::class_<ls::model_limits>(module, "Limits")
      .def(
          "__init__",
          [](ls::model_limits* self, const std::string& name, std::int64_t vocabulary,
             optional_index positions, bool generates) {
            new (self) ls::model_limits{name, vocabulary, positions, generates};
          },
          "name"_a, "vocabulary"_a, "positions"_a.none(), "generates"_a);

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

  module.def("preflight", dispatch(&local_math::preflight), "call"_a, "models"_a, "tokens"_a,
             "mask"_a, "new_tokens"_a, without_gil());
}

}  // namespace

void bind_lookups(nb::module_& module) {
  module.def("token_logprobs", dispatch(&local_math::token_logprobs), "call"_a, "logits"_a,
             "tokens"_a, "mask"_a, "logprobs"_a, "entropy"_a, "logsumexp"_a, "temperature"_a,
             "ignore_index"_a.none(), "refuse_non_finite"_a, "name"_a, without_gil());
  module.def("token_logprobs_grad", dispatch(&local_math::token_logprobs_grad), "call"_a,
             "logits"_a, "tokens"_a, "mask"_a, "grad_logprobs"_a, "grad_entropy"_a, "logsumexp"_a,
             "entropy"_a, "grad"_a, "temperature"_a, "ignore_index"_a.none(), without_gil());
  module.def("embed", dispatch(&local_math::embed), "call"_a, "table"_a, "indices"_a, "mask"_a,
             "out"_a, "name"_a, without_gil());
  module.def("embed_grad", dispatch(&local_math::embed_grad), "call"_a, "grad_table"_a, "indices"_a,
             "mask"_a, "grad_out"_a, "padding_index"_a.none(), "name"_a, without_gil());
  module.def("position_ids", dispatch(&local_math::position_ids), "call"_a, "mask"_a, "positions"_a,
             "pad_value"_a.none(), without_gil());
  bind_preflight(module);
}

}  // namespace binding
