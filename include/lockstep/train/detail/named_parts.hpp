// Checks a list of named tensors, finds its ties, and places each part in its whole tensor.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/core/detail/codec/unicode.hpp"
#include "lockstep/exec/detail/operation.hpp"
#include "lockstep/exec/detail/skeletons/element_run.hpp"
#include "lockstep/tensor/detail/list_overlap.hpp"
#include "lockstep/train/named_tensor.hpp"

namespace lockstep::detail {

inline constexpr std::size_t longest_tensor_name = 1024;

/// Where a part lies in its whole. In row-major order its elements are `runs` runs of `run_length`,
/// each of which is consecutive in the whole too.
struct part_place {
  std::int64_t first = 0;  ///< The index in the whole of its first element.
  std::int64_t run_length = 0;
  std::int64_t runs = 0;
  int axes = 0;  ///< Those that the runs lie along, innermost first.
  std::int64_t extents[max_rank] = {};
  std::int64_t strides[max_rank] = {};  ///< In the whole.

  [[nodiscard]] LOCKSTEP_FORMULA std::int64_t start_of(std::int64_t run) const noexcept {
    std::int64_t index = first;
    for (int axis = 0; axis < axes; run /= extents[axis++]) {
      index += run % extents[axis] * strides[axis];
    }
    return index;
  }

  bool operator==(const part_place&) const = default;
};

struct tensor_part {
  any_view values;
  part_place place;
};

/// All that a list holds under one name.
struct listed_tensor {
  std::string name;
  dtype type;
  std::vector<std::int64_t> shape;  ///< Of the whole.
  std::int64_t elements;            ///< Of the whole.
  bool is_whole;                    ///< It was given with no offsets.
  std::size_t tied_to;              ///< The first tensor with the same parts. It may be this one.
  std::vector<tensor_part> parts = {};  ///< None is empty. They are not checked for gaps.
};

/// Such as: tensors["wte"]
LOCKSTEP_LAZY_COLD std::string name_in_list(std::string_view list, std::string_view name) {
  return text(list, "[\"", printable(shortened(name, 200)), "\"]");
}

LOCKSTEP_LAZY
void require_tensor_name(const call_info& call, std::string_view list, std::size_t at,
                         const std::string& name) {
  if (!name.empty() && name.size() <= longest_tensor_name && is_utf8(name)) return;
  call.refuse(text(list, "[", at, "].name"), quoted(name),
              text("give 1 to ", longest_tensor_name, " bytes of UTF-8"));
}

/// Refuses a part that does not lie within `shape`.
LOCKSTEP_LAZY
part_place place_of(const call_info& call, std::string_view list, const named_tensor& given,
                    extent_span shape) {
  const extent_span extents = given.values.extents();
  const extent_span offsets = given.offsets;
  const auto refuse = [&](const char* remedy) {
    call.refuse_shape(name_in_list(list, given.name),
                      text(describe_shape(extents), " at offsets ", describe_shape(offsets)),
                      "its whole_shape is", describe_shape(shape), remedy);
  };
  if (shape.size() > std::size_t{max_rank}) refuse("merge some axes");
  std::int64_t strides[max_rank] = {};
  const std::int64_t elements = row_major_strides(call, shape, strides);
  part_place place{.run_length = given.values.size(), .runs = given.values.size() > 0 ? 1 : 0};
  if (offsets.empty()) {
    if (!std::equal(shape.begin(), shape.end(), extents.begin(), extents.end()))
      refuse("give the offsets of a part, or no whole_shape");
    return place;
  }
  const bool is_range = offsets.size() == 1 && extents.size() == 1;
  if (!is_range && (offsets.size() != shape.size() || extents.size() != shape.size()))
    refuse("give a box with an offset for each axis, or a range with one axis and one offset");
  for (std::size_t axis = 0; axis < offsets.size(); ++axis) {
    if (offsets[axis] < 0 || offsets[axis] > (is_range ? elements : shape[axis]) - extents[axis])
      refuse("a part must lie within its whole");
    place.first += offsets[axis] * (is_range ? 1 : strides[axis]);
  }
  if (is_range || place.runs == 0) return place;
  std::size_t axis = shape.size() - 1;
  place.run_length = extents[axis];
  while (axis > 0 && extents[axis] == shape[axis]) place.run_length *= extents[--axis];
  place.runs = given.values.size() / place.run_length;
  while (axis-- > 0) {
    if (extents[axis] == 1) continue;
    place.extents[place.axes] = extents[axis];
    place.strides[place.axes++] = strides[axis];
  }
  return place;
}

LOCKSTEP_LAZY
bool are_tied(const listed_tensor& a, const listed_tensor& b) {
  if (a.shape != b.shape || a.parts.size() != b.parts.size()) return false;
  for (std::size_t i = 0; i < a.parts.size(); ++i) {
    if (a.parts[i].place != b.parts[i].place ||
        !same_elements(a.parts[i].values, b.parts[i].values))
      return false;
  }
  return true;
}

/// Sets `tied_to`, which is each tensor's own place before.
LOCKSTEP_LAZY
void find_ties(std::vector<listed_tensor>& tensors) {
  std::multimap<const void*, std::size_t> by_address;
  for (std::size_t at = 0; at < tensors.size(); ++at) {
    listed_tensor& each = tensors[at];
    if (each.parts.empty()) continue;
    const void* const address = each.parts[0].values.data();
    for (auto [other, end] = by_address.equal_range(address); other != end; ++other) {
      if (are_tied(each, tensors[other->second])) each.tied_to = other->second;
    }
    if (each.tied_to == at) by_address.emplace(address, at);
  }
}

LOCKSTEP_LAZY
void require_only_ties_overlap(const call_info& call, std::string_view list,
                               const std::vector<listed_tensor>& tensors) {
  std::vector<any_view> views;
  std::vector<std::size_t> owners;
  for (std::size_t at = 0; at < tensors.size(); ++at) {
    if (tensors[at].tied_to != at) continue;
    for (const tensor_part& part : tensors[at].parts) {
      views.push_back(part.values);
      owners.push_back(at);
    }
  }
  for_each_possible_overlap(views, [&](std::size_t earlier, std::size_t later) {
    if (!overlap(views[earlier], views[later])) return false;
    call.refuse(name_in_list(list, tensors[owners[later]].name),
                text("in memory that overlaps ", name_in_list(list, tensors[owners[earlier]].name)),
                "give it memory of its own, or the same view for a tie");
  });
}

/// A list's distinct `refresh` functions.
class list_refresher {
 public:
  LOCKSTEP_LAZY
  explicit list_refresher(const named_tensors& list) {
    for (const named_tensor& each : list) {
      if (each.refresh && std::count(all_.begin(), all_.end(), each.refresh) == 0)
        all_.push_back(each.refresh);
    }
  }

  void operator()() const {
    for (const auto& each : all_) (*each)();
  }

 private:
  std::vector<decltype(named_tensor::refresh)> all_;
};

/// The list's tensors, in the order in which their names first appear. `list` is the argument's
/// name. `probe` is the engine's.
LOCKSTEP_LAZY
std::vector<listed_tensor> list_tensors(const call_info& call, std::string_view list,
                                        const named_tensors& given, memory_space space, use usage,
                                        const memory_probe& probe = {}) {
  std::vector<listed_tensor> tensors;
  std::map<std::string_view, std::size_t> by_name;
  for (std::size_t i = 0; i < given.size(); ++i) {
    const named_tensor& each = given[i];
    require_tensor_name(call, list, i, each.name);
    const auto name = [&] { return name_in_list(list, each.name); };
    const demands demanded = {space, holds::anything, per::anything, usage};
    if (!is_usable(each.values, demanded)) require_usable(call, name(), each.values, demanded);
    if (space != memory_space::host) probe(call, name(), each.values);

    const bool is_whole = each.offsets.empty();
    const extent_span shape =
        is_whole && each.whole_shape.empty() ? each.values.extents() : each.whole_shape;
    const part_place place = place_of(call, list, each, shape);
    const auto [found, is_new] = by_name.emplace(each.name, tensors.size());
    if (is_new) {
      std::int64_t strides[max_rank] = {};
      tensors.push_back({each.name,
                         each.values.type(),
                         {shape.begin(), shape.end()},
                         row_major_strides(call, shape, strides),
                         is_whole,
                         tensors.size()});
    }
    listed_tensor& whole = tensors[found->second];
    if (!is_new && (is_whole || whole.is_whole))
      call.refuse(name(), "listed twice", "give each tensor its own name, or each part offsets");
    if (whole.type != each.values.type() ||
        !std::equal(shape.begin(), shape.end(), whole.shape.begin(), whole.shape.end())) {
      call.refuse_shape(
          name(), text("a part of ", name_of(each.values.type()), " ", describe_shape(shape)),
          "an earlier part is of", text(name_of(whole.type), " ", describe_shape(whole.shape)),
          "give all parts of a name one dtype and whole_shape");
    }
    if (place.runs > 0) whole.parts.push_back({each.values, place});
  }
  find_ties(tensors);
  if (usage == use::write) require_only_ties_overlap(call, list, tensors);
  if (usage == use::read) list_refresher{given}();
  return tensors;
}

/// Calls `visit(index, run, count)` for each stretch of a part that is consecutive in the whole,
/// from `index` on, and evenly strided in memory. They come in ascending order.
template <class Visitor>
void for_each_part_run(const tensor_part& part, const Visitor& visit) {
  const dtype type = part.values.type();
  const std::int64_t length = part.place.run_length;
  std::int64_t done = 0;
  for_each_run(part.values, [&](std::int64_t offset, std::int64_t count, std::int64_t stride) {
    const element_run all{bytes_of(part.values) + offset * size_of(type), type, stride};
    for (std::int64_t at = 0; at < count;) {
      const std::int64_t taken = lesser(count - at, length - done % length);
      visit(part.place.start_of(done / length) + done % length,
            element_run{all.at(at), type, stride}, taken);
      at += taken;
      done += taken;
    }
  });
}

}  // namespace lockstep::detail
