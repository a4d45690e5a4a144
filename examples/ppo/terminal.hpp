// Everything that the example prints. Only a terminal gets the progress bar.
#pragma once

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <string>
#include <utility>
#include <vector>

#include "task.hpp"

namespace ppo {

struct step_report {
  ls::reward_summary rewards;
  ls::policy_summary policy;
  ls::value_summary value;
  double beta;
  std::vector<std::int64_t> rollouts;  ///< By rank.
};

/// Prints on rank 0, and does nothing on the others.
class terminal {
 public:
  terminal(const ls::communicator& comm, const corpus& text)
      : text_(text), silent_(comm.rank() != 0) {}

  void begin_fitting(const options& chosen) const {
    if (silent_) return;
    std::printf("Fitting a language model to %s\n", chosen.text.c_str());
    std::printf("  %d characters, %d different, on %d %s\n", text_.size(), text_.vocabulary() - 1,
                chosen.ranks, chosen.ranks == 1 ? "process" : "processes");
    for (const std::string& note : text_.notes()) std::printf("  %s\n", note.c_str());
    std::printf("\n   step   loss per character\n");
  }

  void fitted(int step, int steps, double loss) const {
    if (silent_) return;
    if (begin_row(step, steps, 4)) std::printf("%7d   %.3f\n", step, loss);
    show_progress(step, steps);
  }

  void begin_ppo() const {
    if (silent_) return;
    std::printf(
        "\nPPO: the reward is 1 for a line of %d characters, and 0.5 for %d more or fewer\n",
        target_width, half_score_miss);
    std::printf("\n   step  reward     KL    beta  clipped  value loss  rollouts kept, by rank\n");
  }

  void stepped(int step, int steps, const step_report& report) {
    if (silent_) return;
    history_.push_back(report.rewards);
    const auto [fewest, most] = std::ranges::minmax(report.rollouts);
    uneven_steps_ += fewest != most ? 1 : 0;
    steps_with_empty_rank_ += fewest == 0 ? 1 : 0;
    if (begin_row(step, steps, 10)) {
      const std::size_t since = std::exchange(steps_shown_, history_.size());
      std::printf("%7d  %6.3f  %5.2f  %6.4f  %6.1f%%  %10.4f ", step,
                  mean(&ls::reward_summary::score, since, steps_shown_),
                  mean(&ls::reward_summary::kl_per_row, since, steps_shown_), report.beta,
                  100 * report.policy.clip_fraction, report.value.loss);
      for (const std::int64_t kept : report.rollouts) std::printf(" %2d", static_cast<int>(kept));
      std::printf("\n");
    }
    show_progress(step, steps);
  }

  void end_ppo() const {
    if (silent_) return;
    std::printf("\nThe ranks kept unequal numbers of rollouts in %d of %zu steps", uneven_steps_,
                history_.size());
    std::printf("; a rank kept none in %d.\n\nReward\n", steps_with_empty_rank_);
    show_curve();
  }

  /// A few rows from all over the gathered lines, and so from several ranks.
  void show_samples(const char* when, per_token_view<token> prompts,
                    per_token_view<token> responses) const {
    if (silent_) return;
    std::printf("\nSamples %s, as width and [prompt]response\n", when);
    constexpr int shown = 6;
    for (int i = 0; i < shown; ++i) {
      const std::int64_t row = i * prompts.extent(ax::batch{}) / shown;
      int width = 0;
      const auto spell = [&](per_token_view<token> tokens) {
        std::string spelled;
        for (std::int64_t column = 0; column < tokens.extent(ax::seq{}); ++column) {
          spelled += text_.spelling(tokens(row, column));
          width += tokens(row, column) != end_token ? 1 : 0;
        }
        return spelled;
      };
      const std::string sample = '[' + spell(prompts) + ']' + spell(responses);
      std::printf("%7d   %s\n", width, sample.c_str());
    }
  }

  void show_result(double before, double after) const {
    if (!silent_) std::printf("\nMean reward: %.3f before PPO, %.3f after\n", before, after);
  }

 private:
  /// Whether this step gets a row in a table of about `rows`. If so, it wipes the progress bar.
  [[nodiscard]] bool begin_row(int step, int steps, int rows) const {
    const bool due = step == 1 || step * rows / steps != (step - 1) * rows / steps;
    if (due && interactive_) std::printf("\r\x1B[K");
    return due;
  }

  void show_progress(int step, int steps) const {
    constexpr int width = 40;
    if (interactive_ && step < steps) {
      const std::string done(static_cast<std::size_t>(width * step / steps), '#');
      std::printf("\r  [%-*s] %d/%d", width, done.c_str(), step, steps);
    }
    static_cast<void>(std::fflush(stdout));
  }

  /// The mean over the rollouts of steps [first, last), or 0 if they kept none.
  [[nodiscard]] double mean(double ls::reward_summary::* figure, std::size_t first,
                            std::size_t last) const {
    double sum = 0;
    double rollouts = 0;
    for (std::size_t step = first; step < last; ++step) {
      sum += history_[step].*figure * static_cast<double>(history_[step].rows);
      rollouts += static_cast<double>(history_[step].rows);
    }
    return sum / std::max(rollouts, 1.0);
  }

  void show_curve() const {
    constexpr int height = 10;
    constexpr const char* eighths[] = {" ", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
    const std::size_t steps = history_.size();
    const std::size_t width = std::min<std::size_t>(steps, 60);
    for (int level = height - 1; level >= 0; --level) {
      std::printf("%7.1f |", (level + 1.0) / height);
      for (std::size_t x = 0; x < width; ++x) {
        const double bar =
            height * mean(&ls::reward_summary::score, x * steps / width, (x + 1) * steps / width);
        std::printf("%s", eighths[std::clamp(std::lround(8 * (bar - level)), 0L, 8L)]);
      }
      std::printf("\n");
    }
    std::printf("        +%s\n         steps 1 to %zu\n", std::string(width, '-').c_str(), steps);
  }

  const corpus& text_;
  bool silent_;
  bool interactive_ = ::isatty(STDOUT_FILENO) != 0;
  std::vector<ls::reward_summary> history_;
  std::size_t steps_shown_ = 0;
  int uneven_steps_ = 0;
  int steps_with_empty_rank_ = 0;
};

}  // namespace ppo
