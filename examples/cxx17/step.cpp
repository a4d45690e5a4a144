// The one C++20 file.
#include "step.hpp"

#include <lockstep/rl/gae.hpp>
#include <lockstep/rl/whiten.hpp>

namespace ls = lockstep;
namespace ax = ls::axis;

std::string estimate_advantages(const rollouts& batch, double gamma) try {
  static thread_local ls::cpu_executor exec;
  const auto per_token = [&]<class T>(T* data) {
    return ls::view<T, ax::batch, ax::seq>(data, batch.rows, batch.length);
  };
  const auto mask = per_token(batch.mask);
  const auto advantages = per_token(batch.advantages);
  ls::gae(exec, {.rewards = per_token(batch.rewards),
                 .values = per_token(batch.values),
                 .mask = mask,
                 .advantages = advantages,
                 .gamma = gamma,
                 .lambda = 1});
  ls::whiten(exec, ls::local, {.values = advantages, .mask = mask, .out = advantages});
  return "";
} catch (const ls::error& cause) {
  return cause.what();
}
