// Log-probs at given tokens. With incoming gradients g_k, and G their sum:
//
//   d loss / d z_j = (the sum of g_k where token k is j - G * p_j) / temperature
//
// That is the gradient of one token's log-prob with the weight G, except at the listed columns.
// Those are worked out apart, in double, since near a distillation's optimum their terms cancel.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>

#include "lockstep/exec/detail/skeletons/logits.hpp"
#include "lockstep/rl/detail/log_softmax/partials.hpp"
#include "lockstep/rl/detail/token_lists/lists.hpp"

namespace lockstep::detail {

/// A record's target is its first token. The backward pass gives none where all g_k are 0.
struct read_given_tokens {
  token_lists lists;
  token_array mask;
  token_array grads;  ///< Absent in the forward pass.
  float* values;      ///< Gets each entry's incoming gradient, or 0.

  template <class Team>
  LOCKSTEP_FORMULA void operator()(const Team& team, std::int64_t number,
                                   std::byte* scratch) const noexcept {
    const token_address position = lists.rows.address_of(number);
    list_record record;
    const std::int64_t first =
        mask.is_live(position.row, position.column) ? lists.read(team, number, -1, record) : -1;
    float* const own = values + number * lists.width();
    std::uint32_t has_gradient = 0;
    share_out(team, lists.width(), [&](std::int64_t at) {
      const bool is_read = first >= 0 && grads.present && lists.token_at(position, at) >= 0;
      own[at] = is_read ? read_real(vector_of(grads, position).at(at), grads.type) : 0;
      record.grad += own[at];
      has_gradient |= own[at] != 0 ? 1U : 0U;
    });
    record.grad = team.sum(record.grad);
    record.rounded_grad = static_cast<float>(record.grad);
    if (first >= 0 && (!grads.present || team.greatest(has_gradient) != 0)) {
      record.target = lists.token_at(position, first);
      if (grads.present) lists.drop_repeats(team, number, scratch, own);
    }
    lists.close(team, number, record);
  }
};

/// Goes through the listed columns that lie in a tile of logits, or of their gradient.
struct visit_given_tokens {
  enum class step : std::uint8_t { gather, differentiate, scatter };

  token_lists lists;
  step what;
  float* values;
  row_layout rows;  ///< Of the tile.
  token_array tile;
  std::int64_t first_column;
  token_array numbers;  ///< Each row's position. If absent, the tile has them all in order.
  token_array saved_logsumexp;
  softmax_scale scale;

  template <class Team>
  LOCKSTEP_FORMULA void operator()(const Team& team, std::int64_t row,
                                   std::byte* /*scratch*/) const noexcept {
    const token_address in_tile = rows.address_of(row);
    const std::int64_t number = numbers.present ? *numbers.at<std::int64_t>(in_tile) : row;
    if (number < 0 || lists.records[number].target < 0) return;
    const element_run run = vector_of(tile, in_tile);
    row_distribution distribution = {};
    if (what == step::differentiate) {
      distribution = row_distribution::from_saved(
          *saved_logsumexp.at<double>(lists.rows.address_of(number)), 0, scale);
    }
    share_out(team, lists.width(), [&](std::int64_t at) {
      const std::int64_t entry = number * lists.width() + at;
      const std::int64_t column = lists.columns[entry] - first_column;
      if (column < 0 || column >= tile.inner) return;
      if (what == step::scatter) return write_real(run.at(column), run.type, values[entry]);
      float value = read_real(run.at(column), run.type);
      if (what == step::differentiate) {
        const double p = std::exp(distribution.logprob(value, scale));
        value =
            static_cast<float>((values[entry] - lists.records[number].grad * p) * scale.inverse);
      }
      values[entry] = value;
    });
  }
};

struct write_given_logprobs {
  token_lists lists;
  partial_table table;
  const float* logits;  ///< Each rank's, of all entries. Only the rank that has a token gives one.
  softmax_scale scale;
  token_array logprobs;
  token_array logsumexp;

  template <class Team>
  LOCKSTEP_FORMULA void operator()(const Team& team, std::int64_t number,
                                   std::byte* /*scratch*/) const noexcept {
    const token_address position = lists.rows.address_of(number);
    const softmax_partial whole = table.merged(number, scale);
    const bool is_live = whole.token >= 0 && lists.records[number].target >= 0;
    const auto distribution =
        is_live ? row_distribution::from_sums(whole.sums, scale) : row_distribution{};
    if (team.rank() == 0 && logsumexp.present)
      *logsumexp.at<double>(position) = distribution.logsumexp(scale);
    share_out(team, lists.width(), [&](std::int64_t at) {
      float logit = 0;
      for (int rank = 0; rank < table.ranks; ++rank)
        logit += logits[rank * lists.entries() + number * lists.width() + at];
      const bool is_given = is_live && lists.token_at(position, at) >= 0;
      logprobs.at<float>(position)[at * logprobs.inner_stride] =
          is_given ? static_cast<float>(distribution.logprob(logit, scale)) : 0;
    });
  }
};

}  // namespace lockstep::detail
