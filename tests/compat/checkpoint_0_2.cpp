// Loads all of saved/checkpoint.v1, a tiny GPT-2 with a tied head. saved/ is the working folder.
#include <cstdint>
#include <deque>
#include <lockstep/rl/kl_controller.hpp>
#include <lockstep/tensor/tensor.hpp>
#include <lockstep/train/checkpoint.hpp>
#include <lockstep/train/safetensors.hpp>
#include <vector>

#include "expect.hpp"

namespace ls = lockstep;

int main() {
  std::deque<std::vector<float>> memory;
  ls::named_tensors weights;
  for (const ls::stored_tensor& each : ls::list_safetensors("checkpoint.v1").tensors) {
    std::size_t count = 1;
    for (const std::int64_t extent : each.shape) count *= static_cast<std::size_t>(extent);
    const ls::any_view values({.data = memory.emplace_back(count, -1.0F).data(),
                               .type = each.type,
                               .extents = each.shape,
                               .writable = true});
    weights.push_back({each.name, values});
  }
  expect("the number of weights", static_cast<double>(weights.size()), 16);
  weights.push_back({"lm_head.weight", weights.back().values});
  ls::tensor<ls::bf16, ls::axis::flat> moment(2500);
  ls::tensor<std::int64_t, ls::axis::flat> count(1);

  ls::cpu_executor exec;
  const ls::checkpoint_info found =
      ls::load_checkpoint(exec, ls::local,
                          {.directory = "checkpoint.v1",
                           .weights = weights,
                           .state = {{"moment", moment}, {"count", count}}})
          .value();
  expect("the step", static_cast<double>(found.step), 7);
  for (const std::vector<float>& weight : memory) {
    double place = 0;
    for (const float value : weight) expect("a weight", value, place++ / 64);
  }
  for (int i = 0; i < 2500; ++i) expect("a moment", static_cast<float>(moment(i)), i % 100);
  expect("the count", static_cast<double>(count(0)), 7);
  expect("the note's difference", found.metadata.at("note").compare("caf\xc3\xa9 \"1\"\n"), 0);
  ls::fixed_kl_controller controller(0);
  ls::restore_state(controller, found.metadata.at("kl"));
  expect("beta", controller.beta(), 0.25);
  return 0;
}
