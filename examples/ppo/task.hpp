// The task: continue a prompt, and end the line at a given width. It suits every language.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <lockstep/lockstep.hpp>
#include <random>
#include <vector>

#include "model.hpp"

namespace ppo {

inline constexpr int target_width = 30;
inline constexpr int half_score_miss = 4;

inline bool has_empty_response(const line& written) {
  return written.response.front() == end_token;
}

/// For each line, 1 at the target width, and less the further it misses.
inline ls::tensor<float, ax::batch> score(const std::vector<line>& lines) {
  ls::tensor<float, ax::batch> scores(lines.size());
  std::ranges::transform(lines, scores.begin(), [](const line& each) {
    const bool ended = each.response.back() == end_token;
    const auto width = std::ssize(each.prompt) + std::ssize(each.response) - (ended ? 1 : 0);
    return half_score_miss / static_cast<float>(half_score_miss + std::abs(width - target_width));
  });
  return scores;
}

/// What the model is first fitted to: pieces of every width, so that it favours none.
inline std::vector<line> draw_examples(const corpus& text, random_bits& random, int count) {
  constexpr int longest = most_positions - corpus::longest_word - 1;
  std::vector<line> lines(static_cast<std::size_t>(count));
  for (line& each : lines) {
    each.response = text.piece(random, random_between(random, 1, longest));
    each.response.push_back(end_token);
  }
  return lines;
}

/// Prompts of about one length, as a sampler that groups by length deals them to a rank.
inline std::vector<line> draw_prompts(const corpus& text, random_bits& random, int count,
                                      int length) {
  std::vector<line> lines(static_cast<std::size_t>(count));
  for (line& each : lines) each.prompt = text.piece(random, length);
  return lines;
}

inline token sample(ls::view<const float, ax::vocab> logits, random_bits& random) {
  std::vector<float> sums(logits.data(), logits.data() + logits.size());
  const float largest = std::ranges::max(sums);
  float total = 0;
  for (float& sum : sums) sum = total += std::exp(sum - largest);
  const float drawn = std::uniform_real_distribution<float>(0, total)(random);
  return static_cast<token>(std::upper_bound(sums.begin(), sums.end() - 1, drawn) - sums.begin());
}

/// The lines, each with a response of at most `room` tokens that `actor` has sampled. It is
/// empty if the actor ends the line at once, or if the prompt has filled it already.
inline std::vector<line> generate(ls::cpu_executor& exec, const network& actor,
                                  std::vector<line> lines, std::int64_t room, random_bits& random) {
  for (line& each : lines) each.response.assign(static_cast<std::size_t>(room), end_token);
  batch draft(exec, lines);
  for (line& each : lines) each.response.clear();
  for (std::int64_t step = 0; step < room; ++step) {
    const activations pass = actor.forward(exec, draft.responses().slice_columns(step, step + 1));
    const auto logits = pass.outputs.view().select(ax::seq{}, 0);
    const std::int64_t column = draft.first_response + step;
    for (std::size_t row = 0; row < lines.size(); ++row) {
      if (!draft.mask(row, column)) continue;
      const bool full = std::ssize(lines[row].prompt) >= target_width;
      const token next = full ? end_token : sample(logits.select(ax::batch{}, row), random);
      lines[row].response.push_back(next);
      draft.tokens(row, column) = next;
      for (std::int64_t rest = step + 1; next == end_token && rest < room; ++rest) {
        draft.mask(row, draft.first_response + rest) = false;
      }
    }
  }
  return lines;
}

}  // namespace ppo
