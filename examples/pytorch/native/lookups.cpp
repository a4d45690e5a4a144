// The calls that index by token: log-probs, embeddings, and the preflight that guards them.
#include <cstdint>
#include <lockstep/embed/embed.hpp>
#include <lockstep/embed/position_ids.hpp>
#include <lockstep/embed/preflight.hpp>
#include <lockstep/rl/logprobs.hpp>
#include <vector>

#include "binding.hpp"

namespace binding {
namespace {

using optional_index = std::optional<std::int64_t>;

void token_logprobs(const context& call, const operand& logits, const operand& tokens,
                    const operand& mask, const operand& logprobs, const operand& entropy,
                    const operand& logsumexp, double temperature, optional_index ignore_index,
                    bool refuse_non_finite, const std::string& name) {
  const ls::token_logprobs_args<> args{.tokens = tokens,
                                       .mask = mask,
                                       .logprobs = logprobs,
                                       .entropy = entropy,
                                       .logsumexp = logsumexp,
                                       .temperature = temperature,
                                       .ignore_index = ignore_index,
                                       .refuse_non_finite = refuse_non_finite,
                                       .name = name};
  ls::token_logprobs(call.exec, logits, args, call.site());
}

void token_logprobs_grad(const context& call, const operand& logits, const operand& tokens,
                         const operand& mask, const operand& grad_logprobs,
                         const operand& grad_entropy, const operand& logsumexp,
                         const operand& entropy, const operand& grad, double temperature,
                         optional_index ignore_index) {
  const ls::token_logprobs_grad_args<> args{.tokens = tokens,
                                            .mask = mask,
                                            .grad_logprobs = grad_logprobs,
                                            .grad_entropy = grad_entropy,
                                            .saved_logsumexp = logsumexp,
                                            .saved_entropy = entropy,
                                            .grad = grad,
                                            .temperature = temperature,
                                            .ignore_index = ignore_index};
  ls::token_logprobs_grad(call.exec, logits, args, call.site());
}

void embed(const context& call, const operand& table, const operand& indices, const operand& mask,
           const operand& out, const std::string& name) {
  ls::embed(call.exec, table.values, {.indices = indices, .mask = mask, .out = out, .name = name},
            call.site());
}

void embed_grad(const context& call, const operand& grad_table, const operand& indices,
                const operand& mask, const operand& grad_out, optional_index padding_index,
                const std::string& name) {
  ls::embed_grad(call.exec, grad_table.values,
                 {.indices = indices,
                  .mask = mask,
                  .grad_out = grad_out,
                  .padding_index = padding_index,
                  .name = name},
                 call.site());
}

void position_ids(const context& call, const operand& mask, const operand& positions,
                  optional_index fill) {
  ls::position_ids(call.exec, {.mask = mask, .positions = positions, .fill = fill}, call.site());
}

ls::preflight_report preflight(const context& call,
                               const std::vector<const ls::model_limits*>& models,
                               const operand& tokens, const operand& mask,
                               std::int64_t new_tokens) {
  std::vector<ls::model_limits> limits;
  limits.reserve(models.size());
  for (const ls::model_limits* model : models) limits.push_back(*model);
  return ls::preflight(call.exec, limits,
                       {.tokens = tokens, .mask = mask, .new_tokens = new_tokens}, call.site());
}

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

  module.def("preflight", preflight, "call"_a, "models"_a, "tokens"_a, "mask"_a, "new_tokens"_a,
             without_gil());
}

}  // namespace

void bind_lookups(nb::module_& module) {
  module.def("token_logprobs", token_logprobs, "call"_a, "logits"_a, "tokens"_a, "mask"_a,
             "logprobs"_a, "entropy"_a, "logsumexp"_a, "temperature"_a, "ignore_index"_a.none(),
             "refuse_non_finite"_a, "name"_a, without_gil());
  module.def("token_logprobs_grad", token_logprobs_grad, "call"_a, "logits"_a, "tokens"_a, "mask"_a,
             "grad_logprobs"_a, "grad_entropy"_a, "logsumexp"_a, "entropy"_a, "grad"_a,
             "temperature"_a, "ignore_index"_a.none(), without_gil());
  module.def("embed", embed, "call"_a, "table"_a, "indices"_a, "mask"_a, "out"_a, "name"_a,
             without_gil());
  module.def("embed_grad", embed_grad, "call"_a, "grad_table"_a, "indices"_a, "mask"_a,
             "grad_out"_a, "padding_index"_a.none(), "name"_a, without_gil());
  module.def("position_ids", position_ids, "call"_a, "mask"_a, "positions"_a, "fill"_a.none(),
             without_gil());
  bind_preflight(module);
}

}  // namespace binding
