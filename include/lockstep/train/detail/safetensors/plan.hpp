// From the ranks' lists of tensors and parts to one file's header. Rank 0 checks that they fit.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <queue>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "lockstep/train/detail/safetensors/format.hpp"
#include "lockstep/train/detail/safetensors/ranks.hpp"

namespace lockstep::detail {

struct held_part {
  int rank;
  part_place place;
};

/// What all ranks hold under one name.
struct held_tensor {
  dtype type;
  std::vector<std::int64_t> shape;
  int first_rank;
  int whole_on = 0;            ///< How many ranks list it whole.
  std::string stored_as = {};  ///< The first name of its tie, once a rank has elements of it.
  std::vector<held_part> parts = {};  ///< In the order of the ranks, and of their lists.
};

using held_tensors = std::map<std::string, held_tensor>;

struct file_plan {
  std::string json;
  file_header header;
  held_tensors held;  ///< Only on rank 0.
};

/// A listed tensor on its way to rank 0. Its name, its tie's name and its places follow.
struct tensor_record {
  std::int64_t shape[max_rank];
  std::size_t axes;
  std::size_t name_bytes;
  std::size_t tie_bytes;
  std::size_t places;
  dtype type;
  bool is_whole;
};

/// Refuses what the format cannot hold.
LOCKSTEP_LAZY
LOCKSTEP_COLD std::string describe_list(const call_info& call, std::string_view list,
                                        const std::vector<listed_tensor>& tensors) {
  std::string out;
  const auto append = [&](const auto& plain) {
    out.append(reinterpret_cast<const char*>(&plain), sizeof plain);
  };
  for (const listed_tensor& each : tensors) {
    if (each.name == metadata_key)
      call.refuse(name_in_list(list, each.name), "under a reserved name", "rename it");
    if (stored_as(each.type) == nullptr) {
      call.refuse(name_in_list(list, each.name), name_of(each.type),
                  "safetensors has no such dtype, so view it as integers or floats");
    }
    const std::string_view tie = each.parts.empty() ? no_text : tensors[each.tied_to].name;
    const std::size_t places = each.is_whole ? 0 : each.parts.size();
    tensor_record record{{},     each.shape.size(), each.name.size(), tie.size(),
                         places, each.type,         each.is_whole};
    std::copy(each.shape.begin(), each.shape.end(), record.shape);
    append(record);
    out.append(each.name).append(tie);
    for (std::size_t i = 0; i < places; ++i) append(each.parts[i].place);
  }
  return out;
}

/// Adds what `describe_list` gave on `rank`.
LOCKSTEP_LAZY
LOCKSTEP_COLD void add_held(const call_info& call, std::string_view list,
                            const std::vector<int>& members, int rank, std::string_view described,
                            held_tensors& held) {
  const auto take = [&](std::size_t bytes) {
    return std::exchange(described, described.substr(bytes)).substr(0, bytes);
  };
  const auto take_plain = [&](auto plain) {
    take(sizeof plain).copy(reinterpret_cast<char*>(&plain), sizeof plain);
    return plain;
  };
  const auto on = [&](int which) { return text(" on rank ", members[to_size(which)]); };
  while (!described.empty()) {
    const tensor_record record = take_plain(tensor_record{});
    const std::string name(take(record.name_bytes));
    const std::string_view tie = take(record.tie_bytes);
    const std::vector<std::int64_t> shape(record.shape, record.shape + record.axes);
    held_tensor& whole = held.emplace(name, held_tensor{record.type, shape, rank}).first->second;
    if (whole.type != record.type || whole.shape != shape) {
      call.refuse_shape(
          name_in_list(list, name),
          text(name_of(record.type), " ", describe_shape(shape), on(rank)), "is",
          text(name_of(whole.type), " ", describe_shape(whole.shape), on(whole.first_rank)),
          "give it one dtype and whole shape");
    }
    if (whole.stored_as.empty()) whole.stored_as = tie;
    if (!tie.empty() && tie != whole.stored_as) {
      call.refuse(name_in_list(list, name),
                  text("first listed as ", quoted_name(tie), on(rank), ", but as ",
                       quoted_name(whole.stored_as), " on a lower rank"),
                  "give all ranks the same ties, with their names in the same order");
    }
    whole.whole_on += record.is_whole ? 1 : 0;
    for (std::size_t i = 0; i < record.places; ++i)
      whole.parts.push_back({rank, take_plain(part_place{})});
  }
}

/// Refuses a tensor unless every rank has it whole, or each element is in exactly one part.
LOCKSTEP_LAZY
LOCKSTEP_COLD void require_covered(const call_info& call, const std::string& argument,
                                   const std::vector<int>& members, const held_tensor& tensor) {
  if (tensor.whole_on == std::ssize(members)) return;
  if (tensor.whole_on > 0) {
    call.refuse(argument, text("whole on ", tensor.whole_on, " of ", members.size(), " ranks"),
                "list it whole on every rank, or give it offsets, which may be zeros");
  }
  using next_run = std::tuple<std::int64_t, std::size_t, std::int64_t>;  // Start, part and run.
  std::priority_queue<next_run, std::vector<next_run>, std::greater<>> runs;
  for (std::size_t i = 0; i < tensor.parts.size(); ++i)
    runs.emplace(tensor.parts[i].place.first, i, 0);
  std::int64_t covered = 0;
  int last_rank = 0;
  while (!runs.empty() && std::get<0>(runs.top()) <= covered) {
    const auto [start, i, run] = runs.top();
    const auto& [rank, place] = tensor.parts[i];
    if (start < covered) {
      call.refuse(argument,
                  text("in parts that overlap at element ", start, ", on ranks ",
                       members[to_size(last_rank)], " and ", members[to_size(rank)]),
                  "give each element in one part only");
    }
    covered += place.run_length;
    last_rank = rank;
    runs.pop();
    if (run + 1 < place.runs) runs.emplace(place.start_of(run + 1), i, run + 1);
  }
  std::int64_t strides[max_rank] = {};
  if (covered < row_major_strides(call, tensor.shape, strides)) {
    call.refuse(
        argument,
        text("in parts that leave out element ", covered, " of ", describe_shape(tensor.shape)),
        "give parts that cover it");
  }
}

inline namespace LOCKSTEP_BUILD {

/// Within a call that has begun. `tensors` are this rank's, from the argument `list`.
LOCKSTEP_LAZY
LOCKSTEP_COLD file_plan plan_file(const collective_call& coll, tensor_mover& mover,
                                  std::string_view list, const std::vector<listed_tensor>& tensors,
                                  const file_metadata& metadata = {}) {
  const call_info& call = coll.call();
  std::string described = describe_list(call, list, tensors);
  const std::vector<std::int64_t> lengths = coll.share(std::int64_t{std::ssize(described)});
  if (coll.rank() == 0) described.resize(to_size(std::reduce(lengths.begin(), lengths.end())));
  gather_bytes(coll, mover, reinterpret_cast<std::byte*>(described.data()), lengths,
               *std::max_element(lengths.begin(), lengths.end()));
  file_plan plan;
  if (coll.rank() == 0) {
    const std::vector<int> members = coll.members();
    std::string_view rest = described;
    for (int rank = 0; rank < coll.size(); rest.remove_prefix(to_size(lengths[to_size(rank++)])))
      add_held(call, list, members, rank, rest.substr(0, to_size(lengths[to_size(rank)])),
               plan.held);
    std::vector<tensor_to_store> stored;
    for (const auto& [name, tensor] : plan.held) {
      if (!tensor.stored_as.empty() && tensor.stored_as != name) continue;
      require_covered(call, name_in_list(list, name), members, tensor);
      stored.push_back({name, stored_as(tensor.type), tensor.shape});
    }
    if (stored.size() > most_stored_tensors)
      call.refuse(list, text(stored.size(), " tensors"),
                  text("give at most ", most_stored_tensors));
    plan.json = header_text(call, stored, metadata);
    if (std::ssize(plan.json) > longest_header) {
      call.refuse(list, text("a list whose header has ", plan.json.size(), " bytes"),
                  text("shorten the names and metadata to a header of ", longest_header));
    }
  }
  broadcast_text(coll, plan.json);
  plan.header = parse_header({call, {}}, plan.json);
  return plan;
}

}  // namespace LOCKSTEP_BUILD
}  // namespace lockstep::detail
