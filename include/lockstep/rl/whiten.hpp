#pragma once

#include <algorithm>
#include <cmath>
#include <string_view>

#include "lockstep/reduce/moments.hpp"

namespace lockstep {

template <class Space = host>
struct whiten_args {
  detail::token_input<Space> values;
  detail::mask_input<Space> mask;
  detail::token_output<Space> out;  ///< It may be `values`.
  real eps = 1e-8;                  ///< Added to the variance, under the root.
  real variance_floor = 0;          ///< The least variance, before `eps` is added.
  flag unbiased = true;             ///< Divide the variance by N - 1, and not by N.
  flag keep_mean = false;           ///< Add the mean back afterwards.
  flag per_row = false;             ///< Use each row's own mean and variance.
  std::string_view label = {};      ///< If given, it is compared in place of the file and line.
};

namespace detail {

struct whiten_formula : token_formula {
  float centre;
  float scale;
  float shift;

  template <class Args>
  static whiten_formula from(const moments& of, const Args& args) noexcept {
    const double variance = args.unbiased ? of.unbiased_variance : of.variance;
    const double spread = std::max<double>(variance, args.variance_floor) + args.eps;
    const double scale = spread == 0 ? 0 : 1 / std::sqrt(spread);
    // A large mean has more digits than a float. The rest goes into the shift.
    const auto centre = static_cast<float>(of.mean);
    const double shift =
        (static_cast<double>(centre) - of.mean) * scale + (args.keep_mean ? of.mean : 0);
    return {{}, centre, static_cast<float>(scale), static_cast<float>(shift)};
  }

  template <class Token>
  LOCKSTEP_INLINE void operator()(const Token& token) const noexcept {
    token.write(0, fma(token.read(0) - centre, scale, shift));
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
  run_collective({"whiten", site}, comm, [&](const collective& step) {
    const context& call = step.call();
    row_checker check(call);
    const token_array values = check.take("values", args.values);
    row_job job{
        check.rows(), check.take("mask", args.mask), {values}, {check.take("out", args.out)}};
    require_non_negative(call, "eps", args.eps);
    require_non_negative(call, "variance_floor", args.variance_floor);
    step.begin(call_terms{.label = args.label, .reduction = args.per_row ? "per_row" : ""});
    if (args.per_row) {
      step.exchange();
      return for_each_row(call, engine_of(exec), job, [&](auto& row) {
        row.map(whiten_formula::from(shifted_sums_of(row).own_moments(), args));
      });
    }
    const auto formula = whiten_formula::from(global_moments(step, engine_of(exec), job), args);
    for_each_row(call, engine_of(exec), job, [&](auto& row) { row.map(formula); });
  });
}

}  // namespace LOCKSTEP_BUILD
}  // namespace lockstep
