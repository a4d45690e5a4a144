// Translates lockstep's errors to the exceptions of lockstep_torch.errors, with the same fields.
#include <exception>
#include <initializer_list>
#include <utility>

#include "binding.hpp"

namespace binding {
namespace {

using field = std::pair<const char*, nb::object>;

void raise(const char* type_name, const ls::error& cause, std::initializer_list<field> fields) {
  const nb::object type = nb::module_::import_("lockstep_torch.errors").attr(type_name);
  const nb::object raised = type(lenient_str(cause.what()));
  raised.attr("operation") = lenient_str(cause.operation);
  raised.attr("file") = lenient_str(cause.file);
  raised.attr("line") = cause.line;
  for (const auto& [name, value] : fields) raised.attr(name) = value;
  PyErr_SetObject(type.ptr(), raised.ptr());
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const interruption& cause) {
    if (PyErr_Occurred() == nullptr) raise("LockstepError", cause, {});
  } catch (const ls::argument_error& cause) {
    raise("ArgumentError", cause,
          {{"argument", lenient_str(cause.argument)}, {"value", lenient_str(cause.value)}});
  } catch (const ls::shape_error& cause) {
    raise("ShapeError", cause,
          {{"argument", lenient_str(cause.argument)},
           {"actual", lenient_str(cause.actual)},
           {"expected", lenient_str(cause.expected)}});
  } catch (const ls::index_error& cause) {
    raise("IndexOutOfRange", cause,
          {{"table", lenient_str(cause.table)},
           {"row", nb::cast(cause.row)},
           {"column", nb::cast(cause.column)},
           {"value", nb::cast(cause.value)},
           {"bound", nb::cast(cause.bound)}});
  } catch (const ls::collective_mismatch& cause) {
    nb::list calls;
    for (const std::string& each : cause.calls) calls.append(lenient_str(each));
    raise("CollectiveMismatch", cause, {{"sequence", nb::cast(cause.sequence)}, {"calls", calls}});
  } catch (const ls::peer_failure& cause) {
    raise("PeerFailure", cause,
          {{"rank", nb::cast(cause.rank)}, {"reason", lenient_str(cause.reason)}});
  } catch (const ls::timeout_error& cause) {
    raise("PeerTimeout", cause,
          {{"missing", nb::cast(cause.missing)}, {"seconds", nb::cast(cause.seconds)}});
  } catch (const ls::launch_error& cause) {
    raise("LaunchError", cause, {{"setting", lenient_str(cause.setting)}});
  } catch (const ls::error& cause) {
    if (const auto status = cuda_status_of(cause)) {
      return raise("CudaError", cause, {{"status", nb::cast(*status)}});
    }
    raise("LockstepError", cause, {});
  }
}

}  // namespace

nb::str lenient_str(std::string_view text) {
  return nb::str(nb::bytes(text.data(), text.size()).attr("decode")("utf-8", "replace"));
}

void translate_errors() { nb::register_exception_translator(translate); }

}  // namespace binding
