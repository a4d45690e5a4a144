// The helpers for ranks that have different amounts of work: see uneven.py.
#pragma once

#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <lockstep/reduce/agreement.hpp>
#include <lockstep/reduce/detail/uneven/impl.hpp>
#include <lockstep/reduce/metrics.hpp>
#include <lockstep/reduce/rebalance.hpp>
#include <lockstep/reduce/uneven.hpp>
#include <stdexcept>
#include <string>
#include <tuple>
#include <utility>
#include <variant>
#include <vector>

#include "binding.hpp"

namespace binding::uneven {

using host_call = collective_call<ls::cpu_executor>;

inline std::int64_t agree_on_steps(keywords& in) {
  const auto steps = in.get<ls::integer>("steps");
  const ls::agree_on_steps_args args{FIELD(rule), FIELD(label)};
  const host_call call(in);
  return ls::agree_on_steps(call.comm, steps, args, call.site);
}

inline std::vector<std::pair<std::int64_t, std::int64_t>> minibatches(keywords& in) {
  const ls::minibatches_args args{FIELD(rows), FIELD(size), FIELD(rule), FIELD(label)};
  const host_call call(in);
  std::vector<std::pair<std::int64_t, std::int64_t>> ranges;
  for (const auto [begin, end] : ls::minibatches(call.comm, args, call.site)) {
    ranges.emplace_back(begin, end);
  }
  return ranges;
}

inline int count_ranks(keywords& in) {
  const auto condition = in.get<ls::flag>("condition");
  const ls::count_ranks_args args{FIELD(label)};
  const host_call call(in);
  return ls::count_ranks(call.comm, condition, args, call.site);
}

inline void require_equal(keywords& in) {
  using given = std::variant<std::int64_t, std::uint64_t, double, std::string>;
  const auto name = in.get<std::string_view>("name");
  const ls::comparable_value value =
      std::visit([](const auto& each) { return ls::comparable_value(each); },
                 nb::cast<given>(in.python["value"], false));
  const host_call call(in);
  ls::require_equal(call.comm, {.name = name, .value = value}, call.site);
}

inline ls::row_plan balance_by_count(keywords& in) {
  const auto rows = in.get<ls::integer>("rows");
  const ls::balance_args args{FIELD(label)};
  const host_call call(in);
  return ls::balance_by_count(call.comm, rows, args, call.site);
}

inline ls::row_plan balance_by_tokens(keywords& in) {
  const auto lengths = in.cast<std::vector<std::int64_t>>("lengths");
  const ls::balance_args args{FIELD(label)};
  const host_call call(in);
  return ls::balance_by_tokens(call.comm, lengths, args, call.site);
}

template <bool Restores>
void move_rows(keywords& in) {
  const ls::any_view tensor = in.view("tensor");
  const ls::any_view out = in.view("out");
  const ls::rebalance_rows_args args{.plan = nb::cast<const ls::row_plan&>(in.python["plan"]),
                                     FIELD(label)};
  const host_call call(in);
  const ls::any_tensor moved =
      Restores ? ls::restore_rows(call.exec, call.comm, tensor, args, call.site)
               : ls::rebalance_rows(call.exec, call.comm, tensor, args, call.site);
  if (moved.any().size_bytes() != out.size_bytes()) throw std::logic_error("out has another size");
  std::copy_n(ls::detail::bytes_of(moved.any()), out.size_bytes(), ls::detail::bytes_of(out));
}

/// The checks and the communication of `pad_to_common`. It reads no element, so that PyTorch can
/// pad on any device.
inline std::vector<std::int64_t> common_shape(keywords& in) {
  const ls::any_view tensor = in.view("tensor");
  ls::gather_rows_args args{
      .axis = std::int64_t{in.get<ls::integer>("dim")}, FIELD(side), FIELD(label)};
  std::visit([&](auto given) { args.pad_value = given; },
             in.cast<std::variant<std::int64_t, double>>("pad_value"));
  const host_call call(in);
  return ls::detail::run_collective({"pad_to_common", call.site}, call.comm, [&](const auto& coll) {
    ls::detail::padder<> ours(coll.call(), tensor.space(), {tensor, {}}, args);
    ours.share_extents(coll, args.label);
    return ours.extents();
  });
}

/// Takes (name, value, op, weight) for each metric, and returns (name, value, weight, ranks).
inline std::vector<std::tuple<std::string, double, double, int>> reduce_metrics(keywords& in) {
  using given = std::tuple<std::string, double, std::string, double>;
  std::vector<ls::metric> metrics;
  for (const auto& [name, value, op, weight] : nb::cast<std::vector<given>>(in.python["metrics"])) {
    for (const choice& each : choices_of(ls::op{})) {
      if (each.name == op) metrics.push_back({name, value, ls::op(each.value), weight});
    }
  }
  const ls::reduce_metrics_args args{FIELD(label)};
  const host_call call(in);
  std::vector<std::tuple<std::string, double, double, int>> reduced;
  for (const auto& [name, all] : ls::reduce_metrics(call.comm, metrics, args, call.site)) {
    reduced.emplace_back(name, all.value, all.weight, all.ranks);
  }
  return reduced;
}

inline void bind(nb::module_& module) {
  nb::class_<ls::row_plan>(module, "RowPlan",
                           "Where every row goes. One plan serves all the tensors of a batch.")
      .def_prop_ro("rows", &ls::row_plan::rows, "How many rows this rank has after rebalancing.")
      .def_prop_ro(
          "rows_before",
          [](const ls::row_plan& self) {
            return ls::detail::access::internals(self).send_order.size();
          },
          "How many it had.")
      .def_prop_ro("origins", &ls::row_plan::origins,
                   "The index of each new row among all ranks' rows, in rank order. They ascend.");
  def_op(module, "agree_on_steps", agree_on_steps);
  def_op(module, "minibatches", minibatches);
  def_op(module, "count_ranks", count_ranks);
  def_op(module, "require_equal", require_equal);
  def_op(module, "balance_by_count", balance_by_count);
  def_op(module, "balance_by_tokens", balance_by_tokens);
  def_op(module, "rebalance_rows", move_rows<false>);
  def_op(module, "restore_rows", move_rows<true>);
  def_op(module, "common_shape", common_shape);
  def_op(module, "reduce_metrics", reduce_metrics);
}

}  // namespace binding::uneven
