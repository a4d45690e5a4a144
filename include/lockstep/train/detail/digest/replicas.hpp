// Compares the ranks' tensors by their digests, and finds the first element that differs.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/comm/detail/checks/rank_lines.hpp"
#include "lockstep/core/detail/codec/hex.hpp"
#include "lockstep/reduce/detail/byte_collectives.hpp"
#include "lockstep/train/detail/digest/sums.hpp"

namespace lockstep::detail {

/// The first place at which the ranks' `words` differ, or their count. All ranks give as many.
LOCKSTEP_LAZY
std::size_t first_unequal(const collective_call& coll, std::vector<std::uint64_t> words) {
  std::vector<std::uint64_t> most = words;
  all_reduce_words(coll, most.data(), most.size() * sizeof most[0], op::max);
  all_reduce_words(coll, words.data(), words.size() * sizeof words[0], op::min);
  return to_size(std::mismatch(words.begin(), words.end(), most.begin()).first - words.begin());
}

/// Such as: "wte", f32 (50257, 768), a part (1024) from 0
LOCKSTEP_LAZY_COLD std::string describe_listed(const listed_tensor& tensor) {
  std::string line = text("\"", printable(tensor.name), "\", ", name_of(tensor.type), " ",
                          describe_shape(tensor.shape));
  for (const tensor_part& part : tensor.parts) {
    if (tensor.is_whole) break;
    line += text(", a part ", describe_shape(part.values.extents()), " from ", part.place.first);
  }
  return line;
}

/// The tensors' places by name. It throws `collective_mismatch` unless all ranks list the same.
LOCKSTEP_LAZY
std::vector<std::size_t> agreed_order(const collective_call& coll,
                                      const std::vector<listed_tensor>& tensors) {
  std::map<std::string_view, std::size_t> by_name;
  for (std::size_t i = 0; i < tensors.size(); ++i) by_name.emplace(tensors[i].name, i);
  std::vector<std::size_t> order;
  std::vector<std::uint64_t> keys;
  for (const auto& [name, at] : by_name) {
    order.push_back(at);
    keys.push_back(tensor_key(describe_listed(tensors[at]), {}, {}));
  }
  auto longest = std::int64_t{std::ssize(keys)};
  all_reduce_words(coll, &longest, sizeof longest, op::max);
  keys.resize(to_size(longest));
  const std::size_t at = first_unequal(coll, keys);
  if (at == keys.size()) return order;
  const std::string mine = at < order.size() ? describe_listed(tensors[order[at]]) : "no more";
  coll.disagree("the ranks list different tensors; by name, the first that differs is",
                lines_by_rank(coll.members(), coll.share_text(shortened(mine, 400))),
                "Give every rank the same names, dtypes and shapes.");
}

/// Such as: 0.5 (bytes 003f)
LOCKSTEP_LAZY_COLD std::string describe_element(dtype type, const char* bytes) {
  std::string hex = text("bytes ", in_hex({bytes, to_size(size_of(type))}));
  if (!is_real(type)) return hex;
  float value = 0;
  visit_real(type, [&]<class Real>(Real each) {
    std::memcpy(static_cast<void*>(&each), bytes, sizeof each);
    value = each;
  });
  return text(value, " (", hex, ")");
}

LOCKSTEP_LAZY_COLD replica_mismatch make_replica_mismatch(const collective_call& coll,
                                                          const listed_tensor& tensor,
                                                          std::int64_t element,
                                                          const std::vector<std::string>& values) {
  const std::vector<int> members = coll.members();
  std::vector<int> minority;
  for (std::size_t rank = 0; rank < values.size(); ++rank) {
    if (2 * std::count(values.begin(), values.end(), values[rank]) <= std::ssize(values))
      minority.push_back(members[rank]);
  }
  if (minority.size() == values.size()) minority.clear();
  minority = sorted_ranks(minority);
  std::vector<std::int64_t> index = tensor.shape;
  std::int64_t rest = element;
  for (std::size_t axis = index.size(); axis-- > 0; rest /= tensor.shape[axis])
    index[axis] = rest % tensor.shape[axis];
  auto made = coll.call().make<replica_mismatch>(
      text("the replicas of \"", shortened(tensor.name, 200), "\" differ",
           minority.empty() ? "" : " on " + rank_list(minority), ", first at ",
           describe_shape(index)),
      lines_by_rank(members, values) +
          "\n  Look for a tensor that only some ranks loaded, reduced or updated. To go on, "
          "broadcast it from a rank that is right, or load a checkpoint.");
  made.tensor = tensor.name;
  made.element = element;
  made.ranks = minority;
  return made;
}

inline namespace LOCKSTEP_BUILD {

/// Finds, by bisection, the first element of a tensor that differs between the ranks.
template <class Engine>
LOCKSTEP_COLD replica_mismatch diagnose_replicas(const collective_call& coll, Engine& engine,
                                                 const listed_tensor& tensor) {
  const call_info& call = coll.call();
  const std::size_t unequal = first_unequal(
      coll, digest_sums(call, engine, tensor.parts.size(), [&](std::size_t i, std::uint64_t* sum) {
        add_digest_sum(call, engine, tensor.parts[i], sum);
      }));
  // The bound serves a tensor that another thread changes meanwhile.
  const tensor_part& part = tensor.parts[lesser(unequal, tensor.parts.size() - 1)];
  const contiguous_operand<Engine> flat(call, engine, part.values);
  flat.read();
  const element_run all{flat.data(), tensor.type};
  std::int64_t first = 0;
  for (std::int64_t count = part.values.size(); count > 1;) {
    const std::int64_t half = count / 2;
    const tensor_part lower{
        any_view({all.at(first), tensor.type, {&half, 1}, {}, part.values.space()}),
        part_place{.run_length = half, .runs = 1}};
    const auto add = [&](std::size_t, std::uint64_t* sum) {
      add_digest_sum(call, engine, lower, sum);
    };
    const bool is_in_lower = first_unequal(coll, digest_sums(call, engine, 1, add)) == 0;
    first += is_in_lower ? 0 : half;
    count = is_in_lower ? half : count - half;
  }
  char bytes[16] = {};
  if constexpr (on_cpu<Engine>) {
    std::memcpy(bytes, all.at(first), to_size(size_of(tensor.type)));
  } else {
    engine.stream.copy_and_wait(call, bytes, all.at(first), to_size(size_of(tensor.type)));
  }
  const std::int64_t length = part.place.run_length;
  return make_replica_mismatch(coll, tensor, part.place.start_of(first / length) + first % length,
                               coll.share_text(describe_element(tensor.type, bytes)));
}

/// Within a call that has begun: the error to throw if the ranks' `digests` of `tensors` differ.
/// All ranks get the same.
template <class Engine>
std::optional<replica_mismatch> compare_replicas(const collective_call& coll, Engine& engine,
                                                 const std::vector<listed_tensor>& tensors,
                                                 const std::vector<std::uint64_t>& digests) {
  const std::vector<std::uint64_t> totals = coll.share(total_digest(digests));
  if (std::count(totals.begin(), totals.end(), totals[0]) == std::ssize(totals)) return {};
  const std::vector<std::size_t> order = agreed_order(coll, tensors);
  std::vector<std::uint64_t> by_name(order.size());
  for (std::size_t i = 0; i < order.size(); ++i) by_name[i] = digests[order[i]];
  return diagnose_replicas(coll, engine, tensors[order[first_unequal(coll, by_name)]]);
}

}  // namespace LOCKSTEP_BUILD
}  // namespace lockstep::detail
