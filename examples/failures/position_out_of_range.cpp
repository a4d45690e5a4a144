// The actor has 2048 positions and the critic 1024. A long rollout makes the critic look up
// position 1024, which on a GPU is a device assert that names nothing and kills the context.
#include <algorithm>
#include <cstdint>
#include <iostream>
#include <lockstep/lockstep.hpp>

#include "expect.hpp"

namespace ls = lockstep;
namespace ax = ls::axis;

namespace {

constexpr int critic_positions = 1024;
constexpr int prompt_length = 1000;

/// Embeds the positions of two rollouts. The first is shorter, and padded on the left.
void run_critic(ls::cpu_executor& exec, std::int64_t length) {
  const ls::tensor<float, ax::position, ax::feature> table(critic_positions, 8);
  ls::tensor<bool, ax::batch, ax::seq> mask(2, length);
  std::fill(mask.begin() + 500, mask.end(), true);
  ls::tensor<std::int64_t, ax::batch, ax::seq> positions(2, length);
  ls::tensor<float, ax::batch, ax::seq, ax::feature> hidden(2, length, 8);
  ls::position_ids(exec, {.mask = mask, .positions = positions});
  ls::embed(exec, table, {.indices = positions, .out = hidden, .name = "critic.wpe"});
}

void show() {
  constexpr int new_tokens = 100;
  ls::cpu_executor exec;
  const auto fault =
      error_from<ls::index_error>([&] { run_critic(exec, prompt_length + new_tokens); });
  std::cout << "The lookup is refused:\n" << fault.what() << "\n\n";
  expect(fault.table == "critic.wpe" && fault.row == 1 && fault.column == 1024 &&
             fault.value == 1024 && fault.bound == critic_positions,
         "the table, the place, the value and the bound");

  const ls::tensor<std::int64_t, ax::batch, ax::seq> prompts(2, prompt_length);
  const ls::preflight_report report =
      ls::preflight(exec, {{"actor", 50257, 2048}, {"critic", 50257, critic_positions}},
                    {.tokens = prompts, .new_tokens = new_tokens});
  std::cout << "The preflight finds it before a token is generated:\n"
            << error_from<ls::index_error>([&] { report.require_ok(); }).what() << "\n\n";
  expect(report.exceeded.size() == 1 && report.exceeded[0].model == "critic", "only the critic");

  const std::int64_t room = report.fitting_new_tokens.value();
  expect(prompt_length + room == critic_positions, "room up to the critic's last position");
  run_critic(exec, prompt_length + room);
  std::cout << "With " << room << " new tokens, the same executor runs the critic.\n";
}

}  // namespace

int main() { return exit_status_of(show); }
