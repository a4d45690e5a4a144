// The mathematics of RL training, with the tensors that it takes: log-probs, sampling, rewards,
// advantages and losses. It has no launcher or transport, so it cannot make a communicator.
#pragma once

#include "lockstep/rl/aggregate_loss.hpp"
#include "lockstep/rl/aggregation.hpp"
#include "lockstep/rl/count_tokens.hpp"
#include "lockstep/rl/full_kl.hpp"
#include "lockstep/rl/gae.hpp"
#include "lockstep/rl/group_advantages.hpp"
#include "lockstep/rl/importance_weights.hpp"
#include "lockstep/rl/kl.hpp"
#include "lockstep/rl/kl_controller.hpp"
#include "lockstep/rl/kl_rewards.hpp"
#include "lockstep/rl/linear_logprobs.hpp"
#include "lockstep/rl/logprobs.hpp"
#include "lockstep/rl/matrix_product.hpp"
#include "lockstep/rl/policy_loss.hpp"
#include "lockstep/rl/preference_loss.hpp"
#include "lockstep/rl/presets.hpp"
#include "lockstep/rl/response_mask.hpp"
#include "lockstep/rl/row_values.hpp"
#include "lockstep/rl/running_moments.hpp"
#include "lockstep/rl/sample_tokens.hpp"
#include "lockstep/rl/saved_state.hpp"
#include "lockstep/rl/shape_scores.hpp"
#include "lockstep/rl/sharded_logprobs.hpp"
#include "lockstep/rl/soft_cap.hpp"
#include "lockstep/rl/stats.hpp"
#include "lockstep/rl/token_filters.hpp"
#include "lockstep/rl/value_loss.hpp"
#include "lockstep/rl/whiten.hpp"
#include "lockstep/rl/write_loss.hpp"
#include "lockstep/tensor/as_view.hpp"
#include "lockstep/tensor/tensor.hpp"

// Under LOCKSTEP_SEPARATE_COMPILATION, only a file that names this header pays for its kernel.
#define LOCKSTEP_ONLY_DECLARE_CUSTOM_LOSS
#include "lockstep/rl/custom_loss.hpp"
#undef LOCKSTEP_ONLY_DECLARE_CUSTOM_LOSS
