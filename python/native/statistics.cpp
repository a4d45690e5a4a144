// Running statistics, their summaries, and the controllers that read them.
#include <cstdint>
#include <lockstep/rl/kl_controller.hpp>
#include <lockstep/rl/running_moments.hpp>

#include "binding.hpp"

namespace binding {
namespace {

/// A `repr` such as "Spread(max=1.0, mean=0.5, min=0.0, std=0.5)".
nb::str list_fields(nb::handle self) {
  nb::list fields;
  for (const nb::handle name : nb::module_::import_("builtins").attr("dir")(self)) {
    if (nb::str(name).c_str()[0] == '_') continue;
    fields.append(nb::str("{}={!r}").format(name, self.attr(name)));
  }
  return nb::str("{}({})").format(self.type().attr("__name__"), nb::str(", ").attr("join")(fields));
}

template <class Accumulator>
constexpr std::size_t words_in(const ls::basic_stats<Accumulator>* /*stats*/) {
  return sizeof(Accumulator) / sizeof(std::int64_t);
}

template <class Stats>
void bind_stats(nb::module_& module, const char* name, const char* doc) {
  using shared = shared_stats<Stats>;
  nb::class_<shared>(module, name, doc, nb::dynamic_attr(), nb::is_weak_referenceable())
      .def("__init__",
           [](nb::pointer_and_handle<shared> self) {
             nb::module_::import_("lockstep_torch._handles").attr("give_handle")(self.h);
             new (self.p) shared();
           })
      .def("reset", &shared::reset,
           "Clears the statistics, which stay on their device and stream.");
  module.def("location_of", [](const shared& stats) { return stats.location(); }, "value"_a);
  module.def(
      "words_of", [](const shared& /*stats*/) { return words_in(static_cast<Stats*>(nullptr)); },
      "stats"_a);
}

void bind_summaries(nb::module_& module) {
  nb::class_<ls::token_origin>(
      module, "TokenOrigin",
      "A token's rank, row and column, and which call with these statistics it was in.")
      .def_ro("rank", &ls::token_origin::rank)
      .def_ro("call", &ls::token_origin::call)
      .def_ro("row", &ls::token_origin::row)
      .def_ro("column", &ls::token_origin::column)
      .def("__repr__", list_fields);

  using counts = ls::batch_counts;
  nb::class_<counts>(module, "BatchCounts", "Live tokens, rows with one, and non-finite inputs.")
      .def_ro("tokens", &counts::tokens)
      .def_ro("rows", &counts::rows)
      .def_ro("non_finite", &counts::non_finite)
      .def_ro("first_non_finite", &counts::first_non_finite)
      .def("__repr__", list_fields);

  using policy = ls::policy_summary;
  nb::class_<policy, counts>(module, "PolicySummary", "The loss, and means over live tokens.")
      .def_ro("loss", &policy::loss)
      .def_ro("clip_fraction", &policy::clip_fraction)
      .def_ro("clip_low_fraction", &policy::clip_low_fraction)
      .def_ro("clip_high_fraction", &policy::clip_high_fraction)
      .def_ro("dual_clip_fraction", &policy::dual_clip_fraction)
      .def_ro("approx_kl_k1", &policy::approx_kl_k1)
      .def_ro("approx_kl_k2", &policy::approx_kl_k2)
      .def_ro("approx_kl_k3", &policy::approx_kl_k3)
      .def_ro("ratio_mean", &policy::ratio_mean)
      .def_ro("ratio_min", &policy::ratio_min)
      .def_ro("ratio_max", &policy::ratio_max)
      .def_ro("row_clip_low_fraction", &policy::row_clip_low_fraction)
      .def_ro("row_clip_high_fraction", &policy::row_clip_high_fraction)
      .def_ro("cispo_clip_fraction", &policy::cispo_clip_fraction)
      .def_ro("kl_per_token", &policy::kl_per_token)
      .def_ro("kl_per_row", &policy::kl_per_row)
      .def_ro("entropy", &policy::entropy);

  nb::class_<ls::value_spread>(module, "Spread", "Over live tokens. The deviation is divided by N.")
      .def_ro("mean", &ls::value_spread::mean)
      .def_ro("std", &ls::value_spread::std)
      .def_ro("min", &ls::value_spread::min)
      .def_ro("max", &ls::value_spread::max)
      .def("__repr__", list_fields);

  using value = ls::value_summary;
  nb::class_<value, counts>(module, "ValueSummary", "The loss, and means over live tokens.")
      .def_ro("loss", &value::loss)
      .def_ro("clip_fraction", &value::clip_fraction)
      .def_ro("mean_squared_error", &value::mean_squared_error)
      .def_ro("explained_variance", &value::explained_variance)
      .def_ro("values", &value::values)
      .def_ro("returns", &value::returns);

  nb::class_<ls::loss_summary, counts>(module, "LossSummary", "The aggregated loss.")
      .def_ro("loss", &ls::loss_summary::loss);

  using reward = ls::reward_summary;
  nb::class_<reward, counts>(module, "RewardSummary", "Means over the rows with a live token.")
      .def_ro("kl_per_token", &reward::kl_per_token)
      .def_ro("kl_per_row", &reward::kl_per_row)
      .def_ro("kl_per_row_token", &reward::kl_per_row_token)
      .def_ro("score", &reward::score);

  using pairs = ls::preference_summary;
  nb::class_<pairs, counts>(module, "PreferenceSummary", "The loss, and means over pairs.")
      .def_ro("loss", &pairs::loss)
      .def_ro("accuracy", &pairs::accuracy)
      .def_ro("chosen_reward", &pairs::chosen_reward)
      .def_ro("rejected_reward", &pairs::rejected_reward);

  using weights = ls::importance_summary;
  nb::class_<weights, counts>(module, "ImportanceSummary",
                              "Over live tokens. A gap is |old - rollout|.")
      .def_ro("gap_mean", &weights::gap_mean)
      .def_ro("gap_max", &weights::gap_max)
      .def_ro("weight_mean", &weights::weight_mean)
      .def_ro("effective_fraction", &weights::effective_fraction)
      .def_ro("outside_fraction", &weights::outside_fraction);

  nb::class_<ls::moments>(module, "Moments", "The moments of the live values of all ranks.")
      .def_ro("count", &ls::moments::count)
      .def_ro("mean", &ls::moments::mean)
      .def_ro("variance", &ls::moments::variance)
      .def_ro("unbiased_variance", &ls::moments::unbiased_variance)
      .def("__repr__", list_fields);
}

template <class State>
nb::class_<State> bind_state(nb::module_& module, const char* name) {
  return nb::class_<State>(module, name)
      .def("state_bytes",
           [](const State& self) {
             const std::string bytes = ls::state_bytes(self);
             return nb::bytes(bytes.data(), bytes.size());
           })
      .def(
          "restore",
          [](State& self, const context& call, const nb::bytes& bytes) {
            ls::restore_state(self, {bytes.c_str(), bytes.size()}, call.site());
          },
          "call"_a, "saved"_a)
      .def(
          "save",
          [](const State& self, const context& call, const std::string& path) {
            ls::save_state(self, path, call.site());
          },
          "call"_a, "path"_a)
      .def(
          "load",
          [](State& self, const context& call, const std::string& path) {
            ls::load_state(self, path, call.site());
          },
          "call"_a, "path"_a);
}

void bind_controllers(nb::module_& module) {
  using controller = ls::adaptive_kl_controller;
  bind_state<controller>(module, "AdaptiveKLController")
      .def_prop_ro("beta", &controller::beta)
      .def(
          "update",
          [](controller& self, const context& call, double kl, std::int64_t sequences) {
            return self.update(kl, sequences, call.site());
          },
          "call"_a, "kl"_a, "sequences"_a);
  def_op<controller>(module, "adaptive_kl_controller", [](keywords& in) {
    const ls::adaptive_kl_options args{FIELD(beta), FIELD(target), FIELD(horizon)};
    return controller(args, in.call.site());
  });

  using fixed = ls::fixed_kl_controller;
  bind_state<fixed>(module, "FixedKLController").def_prop_ro("beta", &fixed::beta);
  def_op<fixed>(module, "fixed_kl_controller",
                [](keywords& in) { return fixed(in.get<ls::real>("beta"), in.call.site()); });

  using running = ls::running_moments;
  bind_state<running>(module, "RunningMoments")
      .def(nb::init<>())
      .def_prop_ro("total", &running::total)
      .def_prop_ro("scale", &running::scale)
      .def(
          "update",
          [](running& self, const context& call, const ls::moments& batch) {
            self.update(batch, call.site());
          },
          "call"_a, "batch"_a);
}

}  // namespace

void bind_statistics(nb::module_& module) {
  bind_summaries(module);
  bind_stats<ls::policy_stats>(module, "PolicyStats", "Sums that `policy_loss` adds to.");
  bind_stats<ls::value_stats>(module, "ValueStats", "Sums that `value_loss` adds to.");
  bind_stats<ls::loss_stats>(module, "LossStats", "Sums that `aggregate_loss` adds to.");
  bind_stats<ls::reward_stats>(module, "RewardStats", "Sums that `kl_rewards` adds to.");
  bind_stats<ls::preference_stats>(module, "PreferenceStats",
                                   "Sums that the losses on pairs add to.");
  bind_stats<ls::importance_stats>(module, "ImportanceStats",
                                   "Sums that `importance_weights` adds to.");
  def_op<std::int64_t>(module, "count_rows", [](keywords& in) {
    const auto rows = in.get<ls::integer>("rows");
    const ls::count_rows_args args{FIELD(label)};
    const collective_call<ls::cpu_executor> call(in);
    return ls::count_rows(call.comm, rows, args, call.site);
  });
  bind_controllers(module);
}

}  // namespace binding
