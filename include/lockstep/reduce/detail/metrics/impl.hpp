// The definition of `reduce_metrics`. Every rank gathers all the metrics, and reduces them itself.
#pragma once

#include <cmath>
#include <cstdint>
#include <iterator>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lockstep/comm/detail/run_collective.hpp"
#include "lockstep/core/detail/exact_sum.hpp"
#include "lockstep/reduce/metrics.hpp"

namespace lockstep {
namespace detail {

/// A metric as the ranks exchange it. The names are exchanged separately, end to end.
struct metric_entry {
  double value;
  double weight;
  std::int64_t reduction;
  std::int64_t name_length;
};

/// The running reduction of one name.
struct metric_total {
  op reduction;
  int first_rank;
  int last_rank = -1;
  int ranks = 0;
  exact_sum sum = {};
  exact_sum weight = {};
  double extreme = 0;
  bool is_empty = true;

  void add(int rank, const metric_entry& entry) noexcept {
    ranks += std::exchange(last_rank, rank) != rank ? 1 : 0;
    if (entry.weight == 0) return;
    weight.add(entry.weight);
    sum.add_product(entry.value, reduction == op::mean ? entry.weight : 1);
    if (std::exchange(is_empty, false) || std::isnan(entry.value) ||
        (reduction == op::min ? entry.value < extreme : entry.value > extreme)) {
      extreme = entry.value;
    }
  }

  [[nodiscard]] reduced_metric result() const noexcept {
    const double value = reduction == op::sum    ? sum.value()
                         : reduction == op::mean ? sum.value() / weight.value()
                                                 : extreme;
    return {is_empty ? 0 : value, weight.value(), ranks};
  }
};

/// Validates a metric.
LOCKSTEP_LAZY
metric_entry entry_of(const call_info& call, const metric& given) {
  if (given.op > op::max) {
    call.refuse(text("the op of ", quoted(given.name)),
                given.op > op::logical_or ? "unknown" : name_of(given.op),
                "give mean, sum, min or max");
  }
  if (!(given.weight >= 0 && given.weight < infinity)) {
    call.refuse(text("the weight of ", quoted(given.name)), text(double{given.weight}),
                "give a finite number, 0 or more");
  }
  return {given.value, given.weight, static_cast<std::int64_t>(given.op), std::ssize(given.name)};
}

}  // namespace detail

LOCKSTEP_LAZY_DEFINITION
std::map<std::string, reduced_metric, std::less<>> reduce_metrics(
    communicator& comm, const std::vector<metric>& metrics, const reduce_metrics_args& args,
    call_site site) {
  using namespace detail;
  return run_collective({"reduce_metrics", site}, comm, [&](const collective_call& coll) {
    std::vector<metric_entry> own_entries;
    std::string own_names;
    for (const metric& given : metrics) {
      own_entries.push_back(entry_of(coll.call(), given));
      own_names += given.name;
    }
    coll.begin(call_terms{.label = args.label});
    const std::vector<std::int64_t> counts = coll.share(std::int64_t{std::ssize(own_entries)});
    const std::vector<metric_entry> entries = coll.share(own_entries.data(), counts);
    const std::vector<char> names =
        coll.share(own_names.data(), coll.share(std::int64_t{std::ssize(own_names)}));

    std::map<std::string_view, metric_total> totals;
    const metric_entry* entry = entries.data();
    const char* next_name = names.data();
    for (int rank = 0; rank < coll.size(); ++rank) {
      for (std::int64_t i = 0; i < counts[to_size(rank)]; ++i, ++entry) {
        const std::string_view name(next_name, to_size(entry->name_length));
        next_name += name.size();
        const auto reduction = static_cast<op>(entry->reduction);
        metric_total& total = totals.try_emplace(name, metric_total{reduction, rank}).first->second;
        if (total.reduction != reduction) {
          const std::vector<int> members = coll.members();
          coll.disagree(
              text("the ranks disagree about the metric ", quoted(name)),
              text("\n  rank ", members[to_size(total.first_rank)], ": ", name_of(total.reduction),
                   "\n  rank ", members[to_size(rank)], ": ", name_of(reduction)),
              "Give a name the same op wherever it appears.");
        }
        total.add(rank, *entry);
      }
    }
    std::map<std::string, reduced_metric, std::less<>> results;
    for (const auto& [name, total] : totals) results.emplace(name, total.result());
    return results;
  });
}

}  // namespace lockstep
