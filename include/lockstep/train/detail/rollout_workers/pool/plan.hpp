// Matches a worker's tensors with the trainers', before any byte moves.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/train/detail/rollout_workers/pool/sources.hpp"

namespace lockstep::detail {

/// What travels: a part of one of the trainers' tensors, in the worker's dtype.
struct sent_part {
  std::size_t tensor;
  dtype type;
  part_place place;

  bool operator==(const sent_part&) const = default;
};

struct worker_plan {
  worker_refusal refusal;
  std::vector<sent_part> parts;      ///< All differ, and they ascend by tensor.
  std::vector<std::size_t> numbers;  ///< For each part that the worker lists, its place in `parts`.
};

/// Lists the first few problems, and keeps the facts of the very first.
LOCKSTEP_LAZY
class basic_plan_problems {
 public:
  void add(const std::string& name, const std::string& actual, const std::string& expected) {
    const std::string argument = name_in_list("weights", name);
    if (count_ == 0) found_ = {worker_refusal::tensors, "", argument, actual, expected};
    if (count_++ < most_listed)
      found_.reason += text("\n  ", argument, " is ", actual, " but the trainers have ", expected);
  }

  [[nodiscard]] worker_refusal refusal() const {
    worker_refusal all = found_;
    if (count_ == 0) return all;
    all.reason = text("the worker's weights do not fit the trainers'", all.reason,
                      count_ > most_listed ? text("\n  and ", count_ - most_listed, " more") : "",
                      "\n  Give both sides the same names and whole shapes. Only f32, bf16 and f16 "
                      "convert. A worker that needs only some tensors sets partial.");
    return all;
  }

 private:
  static constexpr int most_listed = 10;

  worker_refusal found_;
  int count_ = 0;
};

LOCKSTEP_LAZY
worker_refusal compare_tensors(const source_tensors& sources,
                               const std::vector<listed_tensor>& wanted, bool is_partial) {
  const auto described = [](const auto& each) {
    return describe_operand(name_of(each.type), each.shape);
  };
  basic_plan_problems<> problems;
  std::vector<const listed_tensor*> taken_as(sources.tensors.size());
  for (const listed_tensor& each : wanted) {
    const source_tensor* const source = sources.find(each.name);
    if (source == nullptr) {
      problems.add(each.name, described(each), "no such tensor");
      continue;
    }
    taken_as[source->tied_to] = &each;
    const bool converts = is_real(each.type) && is_real(source->type);
    if (each.shape != source->shape || (each.type != source->type && !converts))
      problems.add(each.name, described(each), described(*source));
  }
  for (std::size_t at = 0; at < taken_as.size(); ++at) {
    const source_tensor& source = sources.tensors[at];
    if (source.tied_to == at && taken_as[at] == nullptr && !is_partial)
      problems.add(source.name, "missing", described(source));
    if (taken_as[at] == nullptr || !source.scales) continue;
    const source_tensor& scales = sources.tensors[*source.scales];
    const listed_tensor* const own = taken_as[*source.scales];
    if (own == nullptr ? is_partial : own->type != scales.type) {
      problems.add(scales.name, own == nullptr ? "missing" : described(*own),
                   text(described(scales), ", the scales of ", quoted(source.name)));
    }
  }
  return problems.refusal();
}

LOCKSTEP_LAZY
worker_plan plan_for(const source_tensors& sources, const std::vector<listed_tensor>& wanted,
                     bool is_partial) {
  worker_plan plan{compare_tensors(sources, wanted, is_partial), {}, {}};
  if (!plan.refusal.reason.empty()) return plan;
  std::vector<std::vector<std::pair<sent_part, std::size_t>>> by_source(sources.tensors.size());
  for (const listed_tensor& each : wanted) {
    const std::size_t source = sources.find(each.name)->tied_to;
    for (const tensor_part& part : each.parts) {
      by_source[source].push_back({{source, each.type, part.place}, plan.numbers.size()});
      plan.numbers.push_back(0);
    }
  }
  for (const auto& of_source : by_source) {
    const auto first = std::ssize(plan.parts);
    for (const auto& [part, listed_at] : of_source) {
      const auto same = std::find(plan.parts.begin() + first, plan.parts.end(), part);
      plan.numbers[listed_at] = to_size(same - plan.parts.begin());
      if (same == plan.parts.end()) plan.parts.push_back(part);
    }
  }
  return plan;
}

}  // namespace lockstep::detail
