// Policy losses of verl, TRL and OpenRLHF that lockstep has no option for. Copy the one you need.
#pragma once

#include <algorithm>
#include <cmath>

#include "batch.hpp"

namespace recipes {

/// verl's `dppo_tv` and `dppo_kl`: no gradient for a token whose probability has moved too far.
struct dppo {
  bool by_kl = false;
  float low = 0.2F;
  float high = 0.2F;
  float most_ratio = 3;

  template <class X>
  LOCKSTEP_PORTABLE X operator()(const X& logprob, const X& old, const X& advantage) const {
    const X p = exp(logprob);
    const X q = exp(old);
    const X distance =
        by_kl ? q * (old - logprob) + (1 - q) * log((1 - q + 1e-8F) / (1 - p + 1e-8F)) : abs(p - q);
    const auto too_far =
        (advantage > 0 && p > q && distance > high) || (advantage <= 0 && p < q && distance > low);
    const X ratio = stop_gradient(min(exp(logprob - old), most_ratio));
    return select(too_far, 0, -advantage * ratio * logprob);
  }
};

/// verl's `dro`.
struct dro {
  float beta;

  template <class X>
  LOCKSTEP_PORTABLE X operator()(const X& logprob, const X& old, const X& advantage) const {
    return beta / 2 * (logprob - old) * (logprob - old) - advantage * logprob;
  }
};

/// OpenRLHF's `unbiased_gradient`: the value of any estimator, with k2's gradient times the ratio.
/// `estimate` is from `token_kl`.
struct unbiased_kl {
  template <class X>
  LOCKSTEP_PORTABLE X operator()(const X& logprob, const X& old, const X& ref,
                                 const X& estimate) const {
    const X slope = stop_gradient(min(exp(logprob - old), 10) * (logprob - ref));
    return estimate + slope * (logprob - stop_gradient(logprob));
  }
};

/// A token's log-ratio, bounded on the side toward which its advantage pushes, or else on both.
struct bounded_log_ratio {
  float low;
  float high;
  bool on_both_sides = false;

  template <class X>
  LOCKSTEP_PORTABLE X operator()(const X& logprob, const X& old, const X& advantage) const {
    const X x = logprob - old;
    if (on_both_sides) return clamp(x, -low, high);
    return select(advantage > 0, min(x, high), select(advantage < 0, max(x, -low), 0));
  }
};

struct geo_mean_token {
  bounded_log_ratio bounded;

  template <class X>
  LOCKSTEP_PORTABLE X operator()(const X& logprob, const X& old, const X& advantage,
                                 const X& row_mean) const {
    const X own = bounded(logprob, old, advantage);
    return -advantage * exp(row_mean + (own - stop_gradient(own)));
  }
};

/// verl's `geo_mean`, for advantages that are equal along a row.
template <class Exec>
void geo_mean_loss(Exec& exec, const batch& b, float low = 0.2F, float high = 0.2F) {
  const bounded_log_ratio bounded{low, high};
  map_tokens(exec, bounded, b.mask, b.token_scratch, b.logprobs, b.old_logprobs, b.advantages);
  ls::sum_tokens(exec,
                 {.values = b.token_scratch, .mask = b.mask, .out = b.row_scratch, .mean = true});
  add_loss(exec, b, ls::aggregation::seq_mean_token_mean, geo_mean_token{bounded}, b.old_logprobs,
           b.advantages, b.row_scratch);
}

struct vespo {
  float k_positive = 2;
  float lambda_positive = 3;
  float k_negative = 3;
  float lambda_negative = 2;

  template <class X>
  LOCKSTEP_PORTABLE X operator()(const X& logprob, const X& advantage, const X& row_sum) const {
    const X log_w = clamp(row_sum, -18.420681F, 20);  // From 1e-8.
    const X weight = select(advantage < 0, lambda_negative * (1 - exp(log_w)) + k_negative * log_w,
                            lambda_positive * (1 - exp(log_w)) + k_positive * log_w);
    return -exp(weight) * advantage * logprob;
  }
};

/// TRL's `vespo`.
template <class Exec>
void vespo_loss(Exec& exec, const batch& b, const vespo& settings = {}) {
  map_tokens(exec, bounded_log_ratio{20, 20, true}, b.mask, b.token_scratch, b.logprobs,
             b.old_logprobs, b.advantages);
  ls::sum_tokens(exec, {.values = b.token_scratch, .mask = b.mask, .out = b.row_scratch});
  add_loss(exec, b, ls::aggregation::token_mean, settings, b.advantages, b.row_scratch);
}

struct covariance {
  float mean_logprob;
  float mean_advantage;

  template <class X>
  LOCKSTEP_PORTABLE X operator()(const X& logprob, const X& advantage) const {
    return (logprob - mean_logprob) * (advantage - mean_advantage);
  }
};

/// Over this micro-batch, as in verl. It waits for a device.
template <class Exec>
covariance covariance_of(Exec& exec, const batch& b) {
  const auto mean = [&](const ls::any_rows& values) {
    return static_cast<float>(
        ls::masked_moments(exec, ls::local, {.values = values, .mask = b.mask}).mean);
  };
  return {mean(b.logprobs), mean(b.advantages)};
}

/// Sets `token_scratch` to 1 for the `share` of tokens, at least one, where it is largest, else 0.
template <class Exec>
void mark_largest(Exec& exec, const batch& b, double share) {
  const auto count =
      static_cast<double>(ls::count_tokens(exec, ls::local, {.mask = b.mask}).tokens());
  const double others = count - std::max(std::floor(share * count), 1.0);
  ls::keep_above_quantile(exec, ls::local,
                          {.values = b.token_scratch,
                           .mask = b.mask,
                           .out = b.token_scratch,
                           .quantile = others > 0 ? (others - 0.5) / (count - 1) : 0});
}

struct kl_cov_token {
  float kl_weight;

  template <class X>
  LOCKSTEP_PORTABLE X operator()(const X& logprob, const X& old, const X& advantage,
                                 const X& marked) const {
    return -advantage * exp(logprob - old) + kl_weight * marked * abs(logprob - old);
  }
};

/// verl's `kl_cov`: a penalty on the tokens whose log-prob and advantage covary most.
template <class Exec>
void kl_cov_loss(Exec& exec, const batch& b, double share = 2e-4, float kl_weight = 0.1F) {
  map_tokens(exec, covariance_of(exec, b), b.mask, b.token_scratch, b.logprobs, b.advantages);
  mark_largest(exec, b, share);
  add_loss(exec, b, ls::aggregation::token_mean, kl_cov_token{kl_weight}, b.old_logprobs,
           b.advantages, b.token_scratch);
}

/// A token's `noise` if PPO has not clipped it and its covariance is within bounds, else -1.
struct clip_cov_draw {
  covariance of;
  float clip = 0.2F;
  float lowest = 1;
  float highest = 5;

  template <class X>
  LOCKSTEP_PORTABLE X operator()(const X& logprob, const X& old, const X& advantage,
                                 const X& noise) const {
    const X ratio = exp(logprob - old);
    const X cov = of(logprob, advantage);
    const auto is_clipped = advantage * clamp(ratio, 1 - clip, 1 + clip) < advantage * ratio;
    return select(!is_clipped && cov > lowest && cov < highest, noise, -1);
  }
};

struct clip_cov_token {
  clip_cov_draw draw;

  template <class X>
  LOCKSTEP_PORTABLE X operator()(const X& logprob, const X& old, const X& advantage, const X& noise,
                                 const X& marked) const {
    const X ratio = exp(logprob - old);
    const X loss = max(-advantage * ratio, -advantage * clamp(ratio, 1 - draw.clip, 1 + draw.clip));
    return select(marked > 0 && draw(logprob, old, advantage, noise) >= 0, 0, loss);
  }
};

/// verl's `clip_cov`: PPO's loss, less some tokens of high covariance. `noise`, uniform in [0, 1)
/// for each token, chooses them.
template <class Exec>
void clip_cov_loss(Exec& exec, const batch& b, const ls::any_rows& noise, double share = 2e-4) {
  const clip_cov_draw draw{covariance_of(exec, b)};
  map_tokens(exec, draw, b.mask, b.token_scratch, b.logprobs, b.old_logprobs, b.advantages, noise);
  mark_largest(exec, b, share);
  add_loss(exec, b, ls::aggregation::token_mean, clip_cov_token{draw}, b.old_logprobs, b.advantages,
           noise, b.token_scratch);
}

struct engine_distance {
  bool by_kl;

  template <class X>
  LOCKSTEP_PORTABLE X operator()(const X& old, const X& rollout) const {
    const X p = clamp(exp(rollout), 1e-6F, 1 - 1e-6F);
    const X q = clamp(exp(old), 1e-6F, 1 - 1e-6F);
    return by_kl ? p * log(p / q) + (1 - p) * log((1 - p) / (1 - q)) : abs(p - q);
  }
};

struct gated_ratio {
  float most;

  template <class X>
  LOCKSTEP_PORTABLE X operator()(const X& old, const X& rollout, const X& distance) const {
    return select(distance <= most, exp(old - rollout), 0);
  }
};

struct gate {
  bool by_kl;   ///< `binary_kl`, or else `tv`.
  bool by_row;  ///< Judge each row by its mean distance.
  float most;
};

/// OpenRLHF's `binary_kl` and `tv` gates. `token_scratch` gets the `weights` for `policy_loss`.
template <class Exec>
void gate_weights(Exec& exec, const batch& b, const ls::any_rows& rollout_logprobs, gate rule) {
  const ls::any_rows& out = b.token_scratch;
  map_tokens(exec, engine_distance{rule.by_kl}, b.mask, out, b.old_logprobs, rollout_logprobs);
  if (rule.by_row) {
    ls::sum_tokens(exec, {.values = out, .mask = b.mask, .out = b.row_scratch, .mean = true});
    ls::spread_to_tokens(exec, {.values = b.row_scratch, .mask = b.mask, .out = out});
  }
  map_tokens(exec, gated_ratio{rule.most}, b.mask, out, b.old_logprobs, rollout_logprobs, out);
}

}  // namespace recipes
