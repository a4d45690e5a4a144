// The definitions of train/flat_parameters.hpp.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/core/detail/digest.hpp"
#include "lockstep/reduce/detail/local/cpu.hpp"
#include "lockstep/train/detail/flat_parameters/layout.hpp"
#include "lockstep/train/detail/named_parts.hpp"
#include "lockstep/train/flat_parameters.hpp"

namespace lockstep {
namespace detail {

/// A name's place in `weights`. `argument` is what the caller gave it as.
LOCKSTEP_LAZY
std::size_t index_in(const call_info& call, std::string_view argument, const flat_state& state,
                     std::string_view name) {
  const auto name_at = [&](std::size_t at) -> std::string_view { return state.weights[at].name; };
  const auto found = std::partition_point(state.by_name.begin(), state.by_name.end(),
                                          [&](std::size_t at) { return name_at(at) < name; });
  if (found != state.by_name.end() && name_at(*found) == name) return *found;
  if (state.by_name.empty()) call.refuse(argument, quoted(name), "there are no parameters");
  call.refuse(argument, quoted(name),
              text("give the name of a parameter, such as ",
                   quoted(name_at(found == state.by_name.end() ? found[-1] : *found))));
}

/// Checks one spec, and adds it to the layout as a tensor or a tie.
LOCKSTEP_LAZY
void add_parameter(const call_info& call, const char* list, flat_layout& layout,
                   const std::vector<parameter_spec>& specs,
                   std::map<std::string_view, std::size_t>& places) {
  const std::size_t at = places.size();
  const parameter_spec& spec = specs[at];
  require_tensor_name(call, list, at, spec.name);
  const auto name = [&] { return name_in_list(list, spec.name); };
  if (spec.shape.size() > std::size_t{max_rank} ||
      std::any_of(spec.shape.begin(), spec.shape.end(), [](auto extent) { return extent < 0; })) {
    call.refuse_shape(name(), describe_shape(spec.shape), "a shape has at most",
                      text(max_rank, " extents, none negative"), "correct it");
  }
  if (spec.tied_to.empty()) {
    std::int64_t strides[max_rank] = {};
    layout.tensor_of.push_back(layout.tensors.size());
    layout.tensors.push_back({at, spec.type, row_major_strides(call, spec.shape, strides), true});
  } else {
    const auto other = places.find(spec.tied_to);
    if (other == places.end() || specs[other->second].type != spec.type ||
        specs[other->second].shape != spec.shape) {
      call.refuse(name() + ".tied_to", quoted(spec.tied_to),
                  "give an earlier parameter of the same dtype and shape");
    }
    layout.tensor_of.push_back(layout.tensor_of[other->second]);
  }
  if (!places.emplace(spec.name, at).second)
    call.refuse(name(), "listed twice", "give each tensor its own name");
}

/// All but the memory and the views of it.
LOCKSTEP_LAZY
void plan_parameters(const call_info& call, const char* list, flat_state& state,
                     const std::vector<parameter_spec>& specs,
                     const flat_parameters_options& options) {
  flat_layout& layout = state.layout;
  std::map<std::string_view, std::size_t> places;
  for (const parameter_spec& spec : specs) {
    add_parameter(call, list, layout, specs, places);
    state.weights.push_back({spec.name, {}});
  }
  for (const auto& [name, at] : places) state.by_name.push_back(at);
  for (const std::string& name : options.frozen)
    layout.tensors[layout.tensor_of[index_in(call, "frozen", state, name)]].is_trainable = false;

  digest contents;
  for (std::size_t at = 0; at < specs.size(); ++at) {
    const flat_tensor& each = layout.tensors[layout.tensor_of[at]];
    if (each.is_trainable && !is_real(each.type)) {
      call.refuse(name_in_list(list, specs[at].name), name_of(each.type),
                  "a trainable tensor is f32, bf16 or f16; convert it, or list it in frozen");
    }
    contents.add(specs[at].name).add(name_of(each.type)).add(each.is_trainable ? 1 : 0);
    contents.add(static_cast<std::int64_t>(each.listed_at)).add(std::ssize(specs[at].shape));
    for (const std::int64_t extent : specs[at].shape) contents.add(extent);
  }
  lay_out(call, layout, require_at_least(call, "bucket_bytes", options.bucket_bytes, 1));
  for (const flat_bucket& bucket : layout.buckets) contents.add(bucket.blocks);
  layout.digest = contents.value();
}

LOCKSTEP_LAZY
void make_views(const call_info& call, flat_state& state,
                const std::vector<parameter_spec>& specs) {
  for (std::size_t at = 0; at < specs.size(); ++at) {
    const flat_tensor& each = state.layout.tensors[state.layout.tensor_of[at]];
    const auto view_in = [&](const std::shared_ptr<std::byte>& memory) {
      return any_view(any_view_args{.data = memory.get() + each.offset,
                                    .type = each.type,
                                    .extents = specs[at].shape,
                                    .space = state.space,
                                    .writable = true},
                      call.site);
    };
    state.weights[at].values = view_in(state.weight_memory);
    state.gradient_of.push_back(state.gradients.size());
    if (each.is_trainable)
      state.gradients.push_back({specs[at].name, view_in(state.gradient_memory)});
  }
}

/// The specs of whole tensors, with their ties.
LOCKSTEP_LAZY
std::vector<parameter_spec> specs_of(const call_info& call, const named_tensors& tensors,
                                     memory_space space, const memory_probe& probe) {
  const bool are_on_host = !tensors.empty() && tensors[0].values.space() == memory_space::host;
  const std::vector<listed_tensor> listed = list_tensors(
      call, "tensors", tensors, are_on_host ? memory_space::host : space, use::read, probe);
  std::vector<parameter_spec> specs;
  for (const listed_tensor& each : listed) {
    const auto name = [&] { return name_in_list("tensors", each.name); };
    if (!each.is_whole) call.refuse(name(), "a part", "give whole tensors, with no offsets");
    if (const any_view& values = tensors[specs.size()].values;
        values.space() != space && !values.is_contiguous())
      call.refuse(name(), "strided, in host memory",
                  "make it contiguous, or move it to the device");
    const bool is_tied = each.tied_to != specs.size();
    specs.push_back({each.name, each.type, each.shape, is_tied ? listed[each.tied_to].name : ""});
  }
  require_only_ties_overlap(call, "tensors", listed);  // Their copies would drift apart.
  return specs;
}

inline namespace LOCKSTEP_BUILD {

/// Memory of the engine's kind, aligned to 256 bytes.
template <class Engine>
std::shared_ptr<std::byte> allocate_zeros(const call_info& call, Engine& engine,
                                          std::int64_t bytes) {
  std::shared_ptr<std::byte> memory = allocate_result(call, engine, bytes);
  if constexpr (!on_cpu<Engine>) engine.stream.zero(call, memory.get(), to_size(bytes));
  return memory;
}

template <class Exec>
std::shared_ptr<flat_state> make_flat_state(const call_info& call, const char* list, Exec& exec,
                                            const std::vector<parameter_spec>& specs,
                                            const flat_parameters_options& options) {
  auto state = std::make_shared<flat_state>();
  state->space = Exec::space::value;
  plan_parameters(call, list, *state, specs, options);
  state->weight_memory = allocate_zeros(call, engine_of(exec), state->layout.bytes);
  state->gradient_memory = allocate_zeros(call, engine_of(exec), state->layout.trainable_bytes);
  make_views(call, *state, specs);
  return state;
}

}  // namespace LOCKSTEP_BUILD
}  // namespace detail

template <executor Exec>
flat_parameters::flat_parameters(Exec& exec, const named_tensors& tensors,
                                 const flat_parameters_options& options, call_site site) {
  using namespace detail;
  const call_info call{"flat_parameters", site};
  auto& engine = engine_of(exec);
  internals_ = make_flat_state(
      call, "tensors", exec, specs_of(call, tensors, Exec::space::value, engine.probe()), options);
  for (const flat_tensor& each : internals_->layout.tensors) {
    const any_view& from = tensors[each.listed_at].values;
    std::byte* const to = internals_->weight_memory.get() + each.offset;
    if (!from.is_contiguous()) {
      move_flat(call, engine, from, direction::to_flat, to);
    } else if (from.size() > 0) {
      copy_bytes(call, engine, {to, from.size_bytes()}, bytes_of(from));
    }
  }
  engine.conclude(call);
}

template <executor Exec>
flat_parameters::flat_parameters(Exec& exec, const std::vector<parameter_spec>& specs,
                                 const flat_parameters_options& options, call_site site)
    : internals_(
          detail::make_flat_state({"flat_parameters", site}, "specs", exec, specs, options)) {
  detail::engine_of(exec).conclude({"flat_parameters", site});
}

LOCKSTEP_LAZY_DEFINITION
std::size_t flat_parameters::index_of(std::string_view name, call_site site) const {
  return detail::index_in({"flat_parameters::index_of", site}, "name", *internals_, name);
}

LOCKSTEP_LAZY_DEFINITION
const any_view& flat_parameters::weight(std::string_view name, call_site site) const {
  return weights()[detail::index_in({"flat_parameters::weight", site}, "name", *internals_, name)]
      .values;
}

LOCKSTEP_LAZY_DEFINITION
const any_view& flat_parameters::gradient(std::string_view name, call_site site) const {
  const detail::call_info call{"flat_parameters::gradient", site};
  const std::size_t at = detail::index_in(call, "name", *internals_, name);
  if (!internals_->layout.tensors[internals_->layout.tensor_of[at]].is_trainable)
    call.refuse("name", detail::quoted(name), "it is frozen, so it has no gradient");
  return gradients()[internals_->gradient_of[at]].values;
}

}  // namespace lockstep
