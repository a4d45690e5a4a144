// The trainers' tensors, as all ranks know them: which rank sends each part, the ties, and the
// scales of float8 tensors.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/comm/detail/collective_call.hpp"
#include "lockstep/train/detail/rollout_workers/messages.hpp"

namespace lockstep::detail {

struct source_part {
  int rank;
  std::size_t memory;  ///< Equal for the names of a tie on that rank.
  part_place place;
  any_view values;  ///< Only on that rank.

  bool operator==(const source_part& other) const noexcept {
    return rank == other.rank && memory == other.memory && place == other.place;
  }
};

struct source_tensor {
  std::string name;
  dtype type;
  std::vector<std::int64_t> shape;
  std::int64_t elements;
  std::size_t tied_to;  ///< The first name of its tie, which alone has `parts`.
  std::vector<source_part> parts = {};
  std::optional<std::size_t> scales = {};
};

using scale_names = std::vector<std::pair<std::string, std::string>>;

LOCKSTEP_LAZY
class basic_source_tensors {
 public:
  /// Every rank calls it, and all refuse alike what they hold together.
  basic_source_tensors(const collective_call& coll, const std::vector<listed_tensor>& own,
                       const scale_names& scales) {
    const call_info& call = coll.call();
    body_writer described;
    write_tensors(described, own);
    // A replica of a lower rank has nothing to add.
    const std::vector<std::int64_t> digests = coll.share(digest().add(described).value());
    const auto mine = digests.begin() + coll.rank();
    if (std::find(digests.begin(), mine, *mine) != mine) described.clear();
    const std::vector<std::string> all = coll.share_text(described);
    for (int rank = 0; rank < coll.size(); ++rank) {
      body_reader body(all[to_size(rank)]);
      if (!body.at_end()) add(call, rank, rank == coll.rank() ? own : read_tensors(body));
    }
    if (tensors.empty()) call.refuse("weights", "empty on every rank", "give the model's tensors");
    for (source_tensor& each : tensors) choose_parts(call, each);
    join_ties();
    find_scales(call, scales);
  }

  [[nodiscard]] const source_tensor* find(std::string_view name) const {
    const auto found = by_name_.find(name);
    return found == by_name_.end() ? nullptr : &tensors[found->second];
  }

  /// Room for all of them, so that a small model takes small buckets. `most` is a multiple of 16.
  [[nodiscard]] std::int64_t bytes_up_to(std::int64_t most) const noexcept {
    std::int64_t bytes = slot_alignment;
    for (const source_tensor& each : tensors)
      bytes += padded_bytes(lesser(each.elements, most) * size_of(each.type));
    return lesser(bytes, most);
  }

  std::vector<source_tensor> tensors;

 private:
  void add(const call_info& call, int rank, const std::vector<listed_tensor>& listed) {
    for (const listed_tensor& each : listed) {
      const auto [found, is_new] = by_name_.emplace(each.name, tensors.size());
      if (is_new)
        tensors.push_back({each.name, each.type, each.shape, each.elements, tensors.size()});
      source_tensor& whole = tensors[found->second];
      if (whole.type != each.type || whole.shape != each.shape) {
        call.refuse_shape(name_in_list("weights", each.name),
                          text(describe_operand(name_of(each.type), each.shape), " on rank ", rank),
                          "a lower rank has", describe_operand(name_of(whole.type), whole.shape),
                          "give it one dtype and whole_shape on all ranks");
      }
      for (const auto& [values, place] : each.parts)
        whole.parts.push_back({rank, each.tied_to, place, values});
    }
  }

  /// Keeps one of each set of equal parts, and requires those to cover the tensor once.
  static void choose_parts(const call_info& call, source_tensor& whole) {
    std::vector<source_part> kept;
    std::int64_t covered = 0;
    for (const source_part& part : whole.parts) {
      if (elements_of(part.place) < whole.elements) continue;
      whole.parts = {source_part(part)};
      return;
    }
    for (const source_part& part : whole.parts) {
      const auto other = std::find_if(kept.begin(), kept.end(), [&](const source_part& earlier) {
        return share_elements(earlier.place, part.place, whole.shape);
      });
      if (other == kept.end()) {
        kept.push_back(part);
        covered += elements_of(part.place);
      } else if (other->place != part.place) {
        call.refuse(name_in_list("weights", whole.name),
                    text("in parts that overlap, on ranks ", other->rank, " and ", part.rank),
                    "give parts that are either equal or apart");
      }
    }
    if (covered != whole.elements) {
      call.refuse_shape(name_in_list("weights", whole.name),
                        text(covered, " elements on all ranks together"), "its whole_shape is",
                        describe_shape(whole.shape), "give each part of it on some rank");
    }
    whole.parts = std::move(kept);
  }

  void join_ties() {
    std::map<std::pair<int, std::size_t>, std::size_t> by_memory;
    for (source_tensor& each : tensors) {
      if (each.parts.empty()) continue;
      const auto [first, is_new] =
          by_memory.emplace(std::pair(each.parts[0].rank, each.parts[0].memory), each.tied_to);
      if (is_new || tensors[first->second].parts != each.parts) continue;
      each.tied_to = first->second;
      each.parts.clear();
    }
  }

  void find_scales(const call_info& call, const scale_names& given) {
    std::vector<char> is_settled(tensors.size());
    const auto settle = [&](std::size_t at, const source_tensor* scales) {
      is_settled[at] = 1;
      if (scales == nullptr) return;
      tensors[at].scales = scales->tied_to;
      is_settled[scales->tied_to] = 1;  // Scales may be float8 themselves.
    };
    for (const auto& [values, scales] : given) {
      if (find(values) == nullptr || (!scales.empty() && find(scales) == nullptr)) {
        call.refuse("a name in scales", quoted(find(values) == nullptr ? values : scales),
                    "give the name of one of the weights");
      }
      settle(find(values)->tied_to, find(scales));
    }
    for (const source_tensor& each : tensors) {
      if (!is_float8(each.type) || is_settled[each.tied_to] != 0) continue;
      for (const char* suffix : {"_scale_inv", "_scale"}) {
        if (const source_tensor* scales = find(each.name + suffix)) settle(each.tied_to, scales);
      }
    }
    for (const source_tensor& each : tensors) {
      if (!is_float8(each.type) || is_settled[each.tied_to] != 0) continue;
      call.refuse(name_in_list("weights", each.name), text(name_of(each.type), ", with no scales"),
                  text("list them as ", quoted(each.name + "_scale"), ", or name them in scales"));
    }
  }

  std::map<std::string, std::size_t, std::less<>> by_name_;
};
using source_tensors = basic_source_tensors<>;

}  // namespace lockstep::detail
