// What the trainer prints. Each line is flushed, so that a pipe or a log has it at once.
#pragma once

#include <chrono>
#include <cinttypes>
#include <cstdint>
#include <cstdio>
#include <cwchar>
#include <cwctype>
#include <lockstep/rl/policy_loss.hpp>
#include <lockstep/train/adamw.hpp>
#include <lockstep/train/checkpoint.hpp>
#include <optional>
#include <string>
#include <string_view>

#include "options.hpp"
#include "rollouts.hpp"

namespace grpo {

/// A model may write line breaks, control characters and halves of characters. They become spaces.
inline std::string printable(std::string_view text) {
  std::string line;
  while (!text.empty()) {
    std::mbstate_t state = {};
    wchar_t letter = 0;
    const std::size_t length = std::mbrtowc(&letter, text.data(), text.size(), &state);
    const bool shown = length <= text.size() && std::iswprint(static_cast<wint_t>(letter)) != 0;
    line += shown ? text.substr(0, length) : " ";
    text.remove_prefix(shown ? length : 1);
  }
  return line;
}

/// Prints on rank 0, and does nothing on the others.
class terminal {
 public:
  terminal(const ls::communicator& comm, const options& chosen, const pretrained& tokenizer,
           const task& data)
      : comm_(comm), chosen_(chosen), tokenizer_(tokenizer), data_(data) {}

  void begin(const std::optional<ls::checkpoint_info>& found, bool on_gpus) {
    if (comm_.rank() != 0) return;
    std::printf("GRPO on %d %s %s. The reward is a half for each cheerful word, up to 1.\n",
                comm_.size(), on_gpus ? "GPU" : "CPU", comm_.size() == 1 ? "rank" : "ranks");
    if (found) std::printf("resumed from step %" PRId64 "\n", found->step);
    began_ = clock::now();
  }

  void stepped(std::int64_t step, const step_groups& groups, const ls::policy_summary& policy,
               const ls::adamw_summary& optimizer) {
    if (comm_.rank() != 0) return;
    double sum = 0;
    for (const group& next : groups) {
      for (const float reward : next.rewards) sum += reward;
      if (chosen_.trace) trace(next);
    }
    last_ = {step, sum / (groups_per_step * group_size)};
    if (first_.step == 0) first_ = last_;
    // The ratios compare this pass's log-probs with the sampler's, and so stay near 1.
    std::printf("step %" PRId64
                "/%d  reward %.3f  gradient norm %.3f%s  ratio %.4f to %.4f  %.0f s\n",
                step, chosen_.steps, last_.reward, optimizer.norm,
                optimizer.last_was_skipped ? " (skipped)" : "", policy.ratio_min, policy.ratio_max,
                std::chrono::duration<double>(clock::now() - began_).count());
    for (const group* shown : {&groups.front(), &groups.back()}) {
      std::printf("    [%s]%s\n", tokenizer_.decode(data_.prompt_of(shown->number)).c_str(),
                  printable(tokenizer_.decode(shown->tokens[0])).c_str());
    }
  }

  void saved(std::int64_t step) const {
    if (comm_.rank() == 0) std::printf("saved step %" PRId64 "\n", step);
  }

  void end() const {
    if (comm_.rank() != 0) return;
    if (last_.step > first_.step) {
      std::printf("Mean reward: %.3f at step %" PRId64 ", %.3f at step %" PRId64 "\n",
                  first_.reward, first_.step, last_.reward, last_.step);
    }
    std::printf("The model is in %s\n", chosen_.out.c_str());
  }

 private:
  using clock = std::chrono::steady_clock;

  struct result {
    std::int64_t step = 0;
    double reward = 0;
  };

  void trace(const group& one) const {
    for (std::int64_t row = 0; row < group_size; ++row) {
      std::printf("group %" PRId64 "; reward %.9g; prompt", one.number, double{one.rewards[row]});
      for (const token next : data_.prompt_of(one.number)) std::printf(" %" PRId64, next);
      std::printf("; response");
      for (const token next : one.tokens[row]) std::printf(" %" PRId64, next);
      std::printf("; logprobs");
      for (const double next : one.logprobs[row]) std::printf(" %.9g", next);
      std::printf("\n");
    }
  }

  const ls::communicator& comm_;
  const options& chosen_;
  const pretrained& tokenizer_;
  const task& data_;
  clock::time_point began_;
  result first_;
  result last_;
};

}  // namespace grpo
