// The communicator, and collectives on whole tensors.
#include <cstdint>
#include <lockstep/comm/connect.hpp>
#include <lockstep/reduce/coalesced.hpp>
#include <lockstep/reduce/collectives.hpp>
#include <utility>
#include <vector>

#include "binding.hpp"
#include "python_transport.hpp"

namespace binding {
namespace {

/// Runs Python code in the middle of a wait, which ends if the code raises.
template <class Body>
void call_python(const Body& body) {
  const nb::gil_scoped_acquire gil;
  try {
    body();
  } catch (nb::python_error& raised) {
    const auto name = nb::cast<std::string>(raised.type().attr("__name__"));
    raised.restore();
    throw interruption("lockstep: a wait was interrupted by " + name);
  }
}

void check_signals() {
  call_python([] {
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  });
}

void warn(std::string_view message) {
  call_python([&] {
    const nb::object category = nb::module_::import_("lockstep_torch.errors").attr("WaitWarning");
    nb::module_::import_("warnings").attr("warn")(lenient_str(message), category, 2);
  });
}

ls::communicator_options patience(std::optional<double> timeout, double warn_after) {
  return {timeout, warn_after, warn, check_signals};
}

group connect(const context& call, std::optional<double> timeout, double warn_after) {
  return {ls::connect(patience(timeout, warn_after), call.site()), ""};
}

group connect_over(const context& call, nb::object transport, std::optional<double> timeout,
                   double warn_after) {
  return {ls::connect_over(python_transport(std::move(transport)), patience(timeout, warn_after),
                           call.site()),
          ""};
}

/// Only destruction ends a link between machines, and that may wait for the other ranks.
void leave(group& ranks) {
  std::optional leaving(std::move(ranks.comm));
  const nb::gil_scoped_release released;
  leaving.reset();
}

void barrier(const context& call, group& ranks, const std::string& label) {
  const auto scope = ranks.open_scope();
  ls::barrier(ranks.comm, {.label = label}, call.site());
}

void all_reduce(const context& call, group& ranks, const operand& tensor, ls::op op,
                const std::string& label) {
  const auto scope = ranks.open_scope();
  ls::all_reduce(call.exec, ranks.comm, tensor.values, {.op = op, .label = label}, call.site());
}

void all_reduce_coalesced(const context& call, group& ranks,
                          const std::vector<const operand*>& tensors, ls::op op,
                          std::int64_t bucket_bytes, const std::string& label) {
  std::vector<ls::any_view> views;
  views.reserve(tensors.size());
  for (const operand* tensor : tensors) views.push_back(tensor->values);
  const auto scope = ranks.open_scope();
  ls::all_reduce_coalesced(call.exec, ranks.comm, views,
                           {.op = op, .bucket_bytes = bucket_bytes, .label = label}, call.site());
}

void all_gather(const context& call, group& ranks, const operand& tensor, const operand& out,
                const std::string& label) {
  const auto scope = ranks.open_scope();
  ls::all_gather(call.exec, ranks.comm, tensor.values, {.out = out.values, .label = label},
                 call.site());
}

void broadcast(const context& call, group& ranks, const operand& tensor, std::int64_t root,
               const std::string& label) {
  const auto scope = ranks.open_scope();
  ls::broadcast(call.exec, ranks.comm, tensor.values, {.root = root, .label = label}, call.site());
}

}  // namespace

void bind_collectives(nb::module_& module) {
  nb::enum_<ls::op>(module, "Op")
      .value("sum", ls::op::sum)
      .value("mean", ls::op::mean)
      .value("min", ls::op::min)
      .value("max", ls::op::max);

  nb::class_<group>(module, "Group")
      .def(nb::init<>())
      .def_rw("scope", &group::scope)
      .def_prop_ro("rank", [](const group& self) { return self.comm.rank(); })
      .def_prop_ro("size", [](const group& self) { return self.comm.size(); })
      .def_prop_ro("has_failed", [](const group& self) { return self.comm.has_failed(); })
      .def("flight_record",
           [](const group& self) {
             std::vector<nb::str> calls;
             for (const auto& each : self.comm.flight_record()) calls.push_back(lenient_str(each));
             return calls;
           })
      .def(
          "abort",
          [](group& self, const std::string& reason, const std::string& file, int line) {
            self.comm.abort(reason, {file.c_str(), line});
          },
          "reason"_a, "file"_a, "line"_a)
      .def("leave", leave);

  module.attr("DEFAULT_BUCKET_BYTES") = ls::default_bucket_bytes;
  module.def("connect", connect, "call"_a, "timeout"_a.none(), "warn_after"_a, without_gil());
  module.def("connect_over", connect_over, "call"_a, "transport"_a, "timeout"_a.none(),
             "warn_after"_a);
  module.def("barrier", barrier, "call"_a, "group"_a, "label"_a, without_gil());
  module.def("all_reduce", all_reduce, "call"_a, "group"_a, "tensor"_a, "op"_a, "label"_a,
             without_gil());
  module.def("all_reduce_coalesced", all_reduce_coalesced, "call"_a, "group"_a, "tensors"_a, "op"_a,
             "bucket_bytes"_a, "label"_a, without_gil());
  module.def("all_gather", all_gather, "call"_a, "group"_a, "tensor"_a, "out"_a, "label"_a,
             without_gil());
  module.def("broadcast", broadcast, "call"_a, "group"_a, "tensor"_a, "root"_a, "label"_a,
             without_gil());
}

}  // namespace binding
