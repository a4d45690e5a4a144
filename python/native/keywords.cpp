// Reads Python's arguments. The `Call` of _call.py checks tensors, and words the errors.
#include <stdexcept>
#include <string>
#include <type_traits>

#include "binding.hpp"

namespace binding {
namespace {

/// `_scalars.py` turns this `TypeError` into an `ArgumentError` with a remedy.
template <class Value>
Value convert(nb::handle object, const char* name) {
  constexpr bool is_number = std::is_arithmetic_v<Value> && !std::is_same_v<Value, bool>;
  Value value{};
  if ((is_number && nb::isinstance<nb::bool_>(object)) || !nb::try_cast(object, value)) {
    throw nb::type_error(nb::str("lockstep: {} cannot be {!r}").format(name, object).c_str());
  }
  return value;
}

template <class Value>
Value attribute(nb::handle object, const char* name) {
  return convert<Value>(nb::object(object.attr(name)), name);
}

/// A tensor that shares the matrix's memory, and must not outlive the product.
nb::object as_tensor(const ls::any_view& matrix, int device) {
  using code = nb::dlpack::dtype_code;
  const nb::dlpack::dtype type{
      static_cast<std::uint8_t>(matrix.type() == ls::dtype::bf16 ? code::Bfloat : code::Float),
      static_cast<std::uint8_t>(8 * ls::size_of(matrix.type())), 1};
  const std::size_t extents[] = {static_cast<std::size_t>(matrix.extents()[0]),
                                 static_cast<std::size_t>(matrix.extents()[1])};
  const int kind =
      matrix.space() == ls::memory_space::host ? nb::device::cpu::value : nb::device::cuda::value;
  return nb::cast(nb::ndarray<nb::pytorch>(matrix.data(), 2, extents, {}, matrix.strides().data(),
                                           type, kind, device),
                  nb::rv_policy::reference);
}

/// What `Call.borrow` or `Call.borrow_rows` would give, if they have nothing to copy or refuse.
std::optional<ls::any_rows> plain_rows(python_call& python, nb::handle tensor, packing form,
                                       ls::call_site site) {
  if (!python.facts) {
    const nb::object device = python.call.attr("dlpack_device");
    if (device.is_none()) return std::nullopt;
    python.facts = {{nb::cast<std::int32_t>(device[0]), nb::cast<std::int32_t>(device[1])},
                    python.call.attr("cu_seqlens"),
                    nb::cast<bool>(python.call.attr("is_flat"))};
  }
  const auto& [device, cu_seqlens, is_flat] = *python.facts;
  if (is_flat && form != packing::never) return std::nullopt;
  const bool is_packed = form != packing::never && !cu_seqlens.is_none();
  const auto offsets = is_packed ? plain_view(cu_seqlens, device, site) : std::nullopt;
  const auto values = plain_view(tensor, device, site);
  if (!values || (is_packed && !offsets)) return std::nullopt;
  return ls::any_rows{*values, offsets, true};
}

}  // namespace

nb::handle python_call::operator[](const char* name) const {
  if (released) throw std::logic_error(std::string(name) + " is read without the GIL");
  const nb::handle value = PyDict_GetItemString(arguments.ptr(), name);
  if (!value.is_valid()) throw nb::key_error(name);
  return value;
}

template <class Value>
Value keywords::cast(const char* name) {
  return convert<Value>(python[name], name);
}
template double keywords::cast(const char*);
template std::uint64_t keywords::cast(const char*);
template std::string_view keywords::cast(const char*);
template std::vector<std::int64_t> keywords::cast(const char*);
template std::variant<std::int64_t, double> keywords::cast(const char*);
template any_stats keywords::cast(const char*);

template <>
ls::real keywords::cast(const char* name) {
  return cast<double>(name);
}

template <>
ls::integer keywords::cast(const char* name) {
  return cast<std::int64_t>(name);
}

template <>
ls::flag keywords::cast(const char* name) {
  return cast<bool>(name);
}

template <>
ls::normalizer keywords::cast(const char* name) {
  const nb::handle checked =
      python.operands.emplace_back(python.call.attr("normalizer")(python[name]));
  if (!nb::isinstance<operand>(checked)) return nb::cast<double>(checked);
  const void* const on_device = nb::cast<const operand&>(checked).values.data();
  return ls::detail::access::make<ls::normalizer>(
      ls::detail::device_divisor{static_cast<const double*>(on_device)});
}

/// context.py has replaced the argument by its group, and added the other two.
template <>
ls::context_shard keywords::cast(const char* name) {
  auto& across = nb::cast<group&>(python[name]);
  if (&across != ranks_) context_scope_.emplace(across.comm.scope(across.scope));
  return {across.comm, get<ls::context_layout>("context.layout"),
          cast<std::string_view>("context.label")};
}

template <>
ls::vocab_shard keywords::cast(const char* name) {
  const nb::handle shard = python[name];
  return {ranks().comm, attribute<std::int64_t>(shard, "first"),
          attribute<std::int64_t>(shard, "vocabulary")};
}

/// The function holds no reference to the Python callable, so that copying it needs no GIL.
template <>
ls::product_function keywords::cast(const char* name) {
  return [multiply = python[name], device = cast<int>("device")](const ls::matrix_product& work) {
    const nb::gil_scoped_acquire gil;
    multiply(as_tensor(work.left, device), as_tensor(work.right, device),
             as_tensor(work.out, device), work.accumulate);
  };
}

template <>
std::vector<ls::model_limits> keywords::cast(const char* name) {
  std::vector<ls::model_limits> models;
  for (const nb::handle model : python[name]) {
    models.push_back({attribute<std::string>(model, "name"),
                      attribute<std::int64_t>(model, "vocabulary"),
                      attribute<std::optional<std::int64_t>>(model, "positions"),
                      attribute<bool>(model, "generates")});
  }
  return models;
}

ls::any_rows keywords::tensor(const char* name, packing form) {
  nb::handle value = python[name];
  if (const auto rows = plain_rows(python, value, form, call.site())) return *rows;
  if (!nb::isinstance<operand>(value)) {
    const char* const method = form == packing::never ? "borrow" : "borrow_rows";
    value = python.operands.emplace_back(python.call.attr(method)(name, value));
  }
  return nb::cast<const operand&>(value);
}

std::vector<ls::any_rows> keywords::operands(const char* name) {
  std::vector<ls::any_rows> all;
  for (const nb::handle each : python[name]) all.push_back(nb::cast<const operand&>(each));
  return all;
}

const ls::preset* keywords::preset() {
  using namespace ls::presets;
  static constexpr choice names[] = {{"none", 0},           {"verl", 1},
                                     {"openrlhf", 2},       {"trl", 3},
                                     {"trlx", 4},           {"trlx_distributed", 5},
                                     {"deepspeed_chat", 6}, {"verl_0_9", 7},
                                     {"trl_1_21", 8},       {"openrlhf_0_11", 9}};
  static constexpr const ls::preset* presets[] = {
      nullptr,           &verl,           &openrlhf, &trl,      &trlx,
      &trlx_distributed, &deepspeed_chat, &verl_0_9, &trl_1_21, &openrlhf_0_11};
  return presets[choose("preset", names)];
}

void keywords::release_gil() { python.released.emplace(); }

bool keywords::is_none(const char* name) { return python[name].is_none(); }

int keywords::choose(const char* name, std::span<const choice> choices) {
  const nb::handle value = python[name];
  if (std::string_view given; nb::try_cast(value, given)) {
    for (const choice& each : choices) {
      if (each.name == given) return each.value;
    }
  }
  std::string remedy;
  for (const choice& each : choices) {
    remedy.append(remedy.empty() ? "give one of " : ", ").append(each.name);
  }
  python.call.attr("refuse")(name, nb::repr(value), remedy);
  throw std::logic_error("Call.refuse returned");
}

any_stats keywords::stats_like(any_stats kind) {
  const nb::handle value = python["stats"];
  if (value.is_none()) return kind;
  const auto read = [&]<class Shared>(Shared* /*kind*/) -> any_stats {
    const auto is_here = [&](const std::string& at) { return at.empty() || at == call.location(); };
    if (!nb::isinstance<Shared>(value) || !is_here(nb::cast<Shared*>(value)->location())) {
      python.call.attr("require_stats")(value, nb::type<Shared>());  // It words the error.
    }
    return nb::cast<Shared*>(value);
  };
  return std::visit(read, kind);
}

}  // namespace binding
