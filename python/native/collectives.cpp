// The communicator, and collectives on whole tensors.
#include <cstdint>
#include <lockstep/comm/connect.hpp>
#include <lockstep/reduce/coalesced.hpp>
#include <lockstep/reduce/collectives.hpp>
#include <utility>
#include <vector>

#include "binding.hpp"
#include "packed_checks.hpp"
#include "python_transport.hpp"
#include "uneven.hpp"

namespace binding {
namespace {

/// Runs Python code during a wait for other ranks, and ends the wait if that code raises.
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

}  // namespace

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

namespace {

using cpu_collective = collective_call<ls::cpu_executor>;

ls::communicator_options options_of(keywords& in) {
  return {in.get<std::optional<double>>("timeout"), in.get<double>("warn_after"), warn,
          check_signals};
}

group connect(keywords& in) {
  const ls::communicator_options options = options_of(in);
  in.release_gil();
  return {ls::connect(options, in.call.site()), ""};
}

group connect_over(keywords& in) {
  const ls::communicator_options options = options_of(in);
  python_transport transport(nb::borrow(in.python["transport"]));
  return {ls::connect_over(std::move(transport), options, in.call.site()), ""};
}

/// Destroys the communicator without the GIL, since closing its connections may wait for peers.
void leave(group& ranks) {
  std::optional leaving(std::move(ranks.comm));
  const nb::gil_scoped_release released;
  leaving.reset();
}

void barrier(keywords& in) {
  const ls::barrier_args args{FIELD(label)};
  const cpu_collective call(in);
  ls::barrier(call.comm, args, call.site);
}

void all_reduce(keywords& in) {
  const ls::any_view tensor = in.view("tensor");
  const ls::all_reduce_args args{FIELD(op), FIELD(label)};
  const cpu_collective call(in);
  ls::all_reduce(call.exec, call.comm, tensor, args, call.site);
}

void all_reduce_coalesced(keywords& in) {
  const std::vector<ls::any_view> tensors = listed_tensors(in);
  const ls::all_reduce_coalesced_args args{FIELD(op), FIELD(bucket_bytes), FIELD(label)};
  const cpu_collective call(in);
  ls::all_reduce_coalesced(call.exec, call.comm, tensors, args, call.site);
}

void all_gather(keywords& in) {
  const ls::any_view tensor = in.view("tensor");
  const ls::all_gather_args<ls::host> args{.out = in.view("out"), FIELD(label)};
  const cpu_collective call(in);
  ls::all_gather(call.exec, call.comm, tensor, args, call.site);
}

void broadcast(keywords& in) {
  const ls::any_view tensor = in.view("tensor");
  const ls::broadcast_args args{FIELD(root), FIELD(label)};
  const cpu_collective call(in);
  ls::broadcast(call.exec, call.comm, tensor, args, call.site);
}

}  // namespace

void bind_collectives(nb::module_& module) {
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
  def_op(module, "connect", connect);
  def_op(module, "connect_over", connect_over);
  def_op(module, "barrier", barrier);
  def_op(module, "all_reduce", all_reduce);
  def_op(module, "all_reduce_coalesced", all_reduce_coalesced);
  def_op(module, "all_gather", all_gather);
  def_op(module, "broadcast", broadcast);
  packed::bind(module);
  uneven::bind(module);
}

}  // namespace binding
