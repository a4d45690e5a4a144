// Advantages and returns from per-token rewards.
#pragma once

#include <optional>

#include "lockstep/exec/cpu_executor.hpp"
#include "lockstep/rl/context_shard.hpp"
#include "lockstep/tensor/operands.hpp"

namespace lockstep {

/// How the recursion treats holes: masked steps between live ones, such as a tool's output.
enum class hole_rule : bool {
  skip,  ///< "Next" is the next live step. A masked step has no discount and no reward.
  zero,  ///< A masked step has reward 0 and value 0.
};

template <class Space = host>
struct gae_args {
  token_input<Space> rewards;  ///< Each token's, as from `kl_rewards`.
  token_input<Space> values;   ///< The critic's, at rollout time.
  mask_input<Space> mask;
  token_output<Space> advantages;                      ///< Each token's A_t.
  optional_operand<token_output<Space>> returns = {};  ///< The critic's targets.
  real gamma = 1;
  real lambda = 0.95;  ///< From 0 to 1.
  hole_rule holes = hole_rule::skip;
  /// For each row, the value after its last live step: for responses that a length limit cut.
  optional_operand<row_input<Space>> bootstrap = {};
  /// One for each row, in the place of `lambda`.
  optional_operand<row_input<Space>> row_lambdas = {};
  /// A separate lambda for `returns`, which then cannot share memory with an input.
  std::optional<real> returns_lambda = {};
  std::optional<context_shard> context = {};  ///< Give it if the rows are cut across ranks.
};

inline namespace LOCKSTEP_ABI {

/// Generalised advantage estimation, backwards along each row:
///
///   delta_t = r_t + gamma * V_next - V_t
///   A_t = delta_t + gamma * lambda * A_next        return_t = A_t + V_t
///
///   rewards, values, mask (batch, seq) -> advantages, returns (batch, seq)
///
/// Masked positions get 0, whatever they hold. Either output may be either input.
template <executor Exec>
void gae(Exec& exec, const gae_args<typename Exec::space>& args,
         call_site site = call_site::here());

}  // namespace LOCKSTEP_ABI

template <class Space = host>
struct discounted_returns_args {
  token_input<Space> rewards;  ///< Each token's, as from `kl_rewards`.
  mask_input<Space> mask;
  optional_operand<token_output<Space>> advantages = {};  ///< The returns minus the baseline.
  optional_operand<token_output<Space>> returns = {};     ///< Each token's G_t.
  /// One for each row, such as ReMax's score of the greedy answer.
  optional_operand<row_input<Space>> baselines = {};
  real gamma = 1;
  hole_rule holes = hole_rule::skip;
  std::optional<context_shard> context = {};  ///< Give it if the rows are cut across ranks.
};

inline namespace LOCKSTEP_ABI {

/// The returns of REINFORCE++ and ReMax, G_t = r_t + gamma * G_next, and G_t - baseline.
///
///   rewards, mask (batch, seq), baselines (batch) -> returns, advantages (batch, seq)
///
/// Masked positions get 0. Either output may be the rewards.
template <executor Exec>
void discounted_returns(Exec& exec, const discounted_returns_args<typename Exec::space>& args,
                        call_site site = call_site::here());

}  // namespace LOCKSTEP_ABI
}  // namespace lockstep

#if !defined(LOCKSTEP_SEPARATE_COMPILATION)
#include "lockstep/rl/detail/gae/impl.hpp"
#endif
