// The definitions of embed/preflight.hpp.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "lockstep/embed/detail/indices/check.hpp"
#include "lockstep/embed/preflight.hpp"
#include "lockstep/exec/detail/operation.hpp"

namespace lockstep {
namespace detail {

/// Builds the report from indices in host memory.
LOCKSTEP_LAZY
class limit_checker {
 public:
  limit_checker(const call_info& call, const std::vector<model_limits>& models,
                const live_indices& tokens, std::int64_t new_tokens)
      : tokens_(tokens), new_tokens_(new_tokens) {
    measure_rows();
    length_ = checked_add(call, report_.longest_row, new_tokens);
    for (const model_limits& model : models) {
      require_at_least(call, text("the vocabulary of '", printable(model.name), "'").c_str(),
                       model.vocabulary, 1);
      if (model.generates && (generator_ == nullptr || model.vocabulary > generator_->vocabulary)) {
        generator_ = &model;
      }
      if (!model.positions) continue;
      const std::int64_t positions =
          require_at_least(call, text("the positions of '", printable(model.name), "'").c_str(),
                           *model.positions, 1);
      fitting_length_ = std::min(fitting_length_, positions);
      report_.fitting_length = fitting_length_;
      report_.fitting_new_tokens = fitting_new_tokens();
    }
    for (const model_limits& model : models) {
      check_vocabulary(model);
      if (model.positions && length_ > *model.positions) report_positions(model, *model.positions);
    }
  }

  [[nodiscard]] const preflight_report& report() const noexcept { return report_; }

 private:
  using kind = exceeded_limit::table_kind;

  [[nodiscard]] std::int64_t fitting_new_tokens() const noexcept {
    return std::max<std::int64_t>(fitting_length_ - report_.longest_row, 0);
  }

  void measure_rows() {
    std::int64_t live = 0;
    tokens_.rows.for_each_token(
        0, tokens_.rows.tokens, [&](const row_span& row, auto column, auto) {
          live = (column == 0 ? 0 : live) + (tokens_.mask.is_live(row, column) ? 1 : 0);
          if (live <= report_.longest_row) return;
          report_.longest_row = live;
          longest_index_ = row.index;
        });
  }

  void check_vocabulary(const model_limits& model) {
    const std::int64_t bound = model.vocabulary;
    const std::string has =
        text("'", printable(model.name), "' has a vocabulary of ", bound, ", but ");
    const char* const remedy = "; resize its embedding, or give the models one tokenizer";
    if (const auto bad = find_bad_index(tokens_, bound)) {
      report_.exceeded.push_back({model.name, kind::vocabulary, bad->row, bad->column, bad->value,
                                  bound,
                                  text(has, "batch row ", bad->row, ", column ", bad->column,
                                       " holds token ", bad->value, remedy)});
    } else if (new_tokens_ > 0 && generator_ != nullptr && generator_->vocabulary > bound) {
      const std::int64_t last = generator_->vocabulary - 1;
      report_.exceeded.push_back(
          {model.name, kind::vocabulary, -1, -1, last, bound,
           text(has, "'", printable(generator_->name), "' can generate token ", last, remedy)});
    }
  }

  void report_positions(const model_limits& model, std::int64_t bound) {
    const std::string remedy = fitting_new_tokens() > 0
                                   ? text("generate at most ", fitting_new_tokens(),
                                          fitting_new_tokens() == 1 ? " token" : " tokens")
                                   : std::string("shorten the rows");
    report_.exceeded.push_back(
        {model.name, kind::positions, longest_index_, -1, length_ - 1, bound,
         text("'", printable(model.name), "' has ", bound, " positions, but batch row ",
              longest_index_, " needs ", length_, " (", report_.longest_row, " tokens and ",
              new_tokens_, " new); a length of ", fitting_length_, " fits every model, so ",
              remedy)});
  }

  live_indices tokens_;
  std::int64_t new_tokens_;
  std::int64_t length_ = 0;
  std::int64_t longest_index_ = 0;
  std::int64_t fitting_length_ = INT64_MAX;
  const model_limits* generator_ = nullptr;
  preflight_report report_;
};

/// Calls `body` with the indices in host memory, where on the CPU they already are.
template <class Body>
auto with_host_indices(const call_info& /*call*/, cpu_engine& /*engine*/, const live_indices& all,
                       const Body& body) {
  return body(all);
}

}  // namespace detail

LOCKSTEP_LAZY_DEFINITION
void preflight_report::throw_findings(call_site site) const {
  std::string lines;
  for (const exceeded_limit& finding : exceeded) lines += "\n  " + finding.message;
  const exceeded_limit& first = exceeded.front();
  const bool of_positions = first.table == exceeded_limit::table_kind::positions;
  detail::throw_index_error(detail::call_info{"preflight", site}.make<index_error>(
                                "the batch does not fit every model", lines),
                            first.model + (of_positions ? ".positions" : ".vocabulary"),
                            {first.row, first.column, first.value, first.bound});
}

inline namespace LOCKSTEP_ABI {

template <executor Exec>
preflight_report preflight(Exec& exec, const std::vector<model_limits>& models,
                           const preflight_args<typename Exec::space>& args, call_site site) {
  using namespace detail;
  const call_info call{"preflight", site};
  row_checker check(call, engine_of(exec).probe());
  const token_array tokens = check.take("tokens", args.tokens);
  const live_indices all{check.rows(), tokens, check.take("mask", args.mask)};
  const std::int64_t new_tokens = require_at_least(call, "new_tokens", args.new_tokens, 0);
  return with_host_indices(call, engine_of(exec), all, [&](const live_indices& readable) {
    return limit_checker<>(call, models, readable, new_tokens).report();
  });
}

}  // namespace LOCKSTEP_ABI
}  // namespace lockstep
