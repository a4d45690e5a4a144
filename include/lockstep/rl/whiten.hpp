#pragma once

#include <cmath>
#include <string_view>

#include "lockstep/reduce/moments.hpp"

namespace lockstep {

template <class Space = host>
struct whiten_args {
  token_input<Space> values;
  mask_input<Space> mask;
  token_output<Space> out;      ///< It may be `values`.
  real eps = 1e-8;              ///< Added to the variance, under the root.
  real variance_floor = 0;      ///< The least variance, before `eps` is added.
  flag unbiased = true;         ///< Divide the variance by N - 1, and not by N.
  flag keep_mean = false;       ///< Add the mean back afterwards.
  flag per_row = false;         ///< Use each row's own mean and variance.
  std::string_view label = {};  ///< If given, it is compared in place of the file and line.
};

namespace detail {

struct whiten_formula : token_formula {
  float centre;
  float scale;
  float shift;

  template <class Token>
  LOCKSTEP_FORMULA void operator()(const Token& token) const noexcept {
    token.write(0, fma(token.read(0) - centre, scale, shift));
  }
};

struct whiten_settings {
  double eps;
  double variance_floor;
  bool unbiased;
  bool keep_mean;

  /// Those that are not the defaults, for the ranks to compare.
  [[nodiscard]] std::string unusual() const {
    std::string words;
    if (eps != 1e-8) words += text(", eps=", eps);
    if (variance_floor != 0) words += text(", variance_floor=", variance_floor);
    if (!unbiased) words += ", biased";
    if (keep_mean) words += ", keep_mean";
    return words.erase(0, 2);
  }

  LOCKSTEP_PORTABLE whiten_formula operator()(const moments& of) const noexcept {
    const double spread =
        greater(unbiased ? of.unbiased_variance : of.variance, variance_floor) + eps;
    const double scale = spread == 0 ? 0 : 1 / std::sqrt(spread);
    // A large mean has more digits than a float. The rest goes into the shift.
    const auto centre = static_cast<float>(of.mean);
    const double shift =
        (static_cast<double>(centre) - of.mean) * scale + (keep_mean ? of.mean : 0);
    return {{}, centre, static_cast<float>(scale), static_cast<float>(shift)};
  }

  LOCKSTEP_PORTABLE whiten_formula operator()(moments_accumulator& all) const noexcept {
    return (*this)(all.sums.values.use_up(all.sums.count));
  }
};

struct whiten_each_program {
  using accumulator = no_accumulator;
  whiten_settings settings;

  template <class Row>
  LOCKSTEP_PORTABLE void operator()(Row& row, accumulator& /*sums*/) const noexcept {
    row.map(settings(shifted_sums_of(row).own_moments()));
  }
};

struct whiten_all_program {
  using accumulator = no_accumulator;
  const whiten_formula* formula;  ///< In the engine's memory.

  template <class Row>
  LOCKSTEP_PORTABLE void operator()(Row& row, accumulator& /*sums*/) const noexcept {
    row.map(whiten_formula(*formula));
  }
};

}  // namespace detail

inline namespace LOCKSTEP_BUILD {

/// (x - mean) / sqrt(variance + eps), with the moments of the live values of all ranks.
///
///   values (batch, seq), mask (batch, seq) -> out (batch, seq)
///
/// One collective. The ranks may have any numbers of rows, or none, and each token's result has the
/// same bits however the rows are split. Masked positions get 0. A single live value has variance 0
/// and gives 0. A live NaN makes every live result NaN.
template <executor Exec>
void whiten(Exec& exec, communicator& comm, const whiten_args<detail::space_of<Exec>>& args,
            call_site site = call_site::here()) {
  using namespace detail;
  run_collective({"whiten", site}, comm, [&](const collective_call& coll) {
    const call_info& call = coll.call();
    row_checker check(call, engine_of(exec).probe());
    const token_array values = check.take("values", args.values);
    row_params params{
        check.rows(), check.take("mask", args.mask), {values}, {check.take("out", args.out)}};
    const whiten_settings settings{
        require_non_negative(call, "eps", args.eps),
        require_non_negative(call, "variance_floor", args.variance_floor), args.unbiased,
        args.keep_mean};
    const std::string remark = coll.is_alone() ? "" : settings.unusual();
    coll.begin(call_terms{
        .label = args.label, .reduction = args.per_row ? "per_row" : "", .remark = remark});
    if (args.per_row) {
      coll.exchange();
      return for_each_row(call, engine_of(exec), params, whiten_each_program{settings});
    }
    auto& engine = engine_of(exec);
    const auto sums = global_sums(coll, engine, params);
    auto* const formula = engine.template spare<whiten_formula>();
    derive_into<moments_accumulator>(call, engine, sums.words(), settings, formula);
    params.spans = span_memo::reuse;
    for_each_row(call, engine, params, whiten_all_program{formula});
  });
}

}  // namespace LOCKSTEP_BUILD
}  // namespace lockstep
