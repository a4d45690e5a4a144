// Resumes from the files in saved/, which is the working folder.
#include <lockstep/lockstep.hpp>

#include "expect.hpp"

namespace ls = lockstep;

int main() {  // NOLINT(misc-use-internal-linkage)
  ls::adaptive_kl_controller adaptive({.beta = 1, .target = 1});
  ls::load_state(adaptive, "adaptive_kl_controller.v1");
  expect("beta", adaptive.beta(), 0.25);
  // The target is 6 and the horizon 1000.
  expect("the next beta", adaptive.update(6.6, 500), 0.25 * (1 + 0.1 * 500 / 1000));

  ls::fixed_kl_controller fixed(0);
  ls::load_state(fixed, "fixed_kl_controller.v1");
  expect("the fixed beta", fixed.beta(), 0.5);

  ls::running_moments running;
  ls::load_state(running, "running_moments.v1");
  expect("the count", static_cast<double>(running.total().count), 5);
  expect("the mean", running.total().mean, -2);
  expect("the deviation", running.scale(), 3);
  return 0;
}
