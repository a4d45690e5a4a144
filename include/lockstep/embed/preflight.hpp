// Checking a batch against several models' vocabularies and position tables before any of them
// runs.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "lockstep/exec/cpu_executor.hpp"
#include "lockstep/tensor/operands.hpp"

namespace lockstep {

/// The sizes of one model's tables.
struct model_limits {
  std::string name;
  integer vocabulary;
  std::optional<integer> positions = {};  ///< Leave it out for a model with no limit.
  flag generates = false;  ///< It samples tokens, from its whole vocabulary, for the other models.
};

/// One table that the batch, or what is generated from it, would overrun.
struct exceeded_limit {
  enum class table_kind : bool { vocabulary, positions };

  std::string model;
  table_kind table;
  std::int64_t row;     ///< The batch row, or -1 for a token that may yet be generated.
  std::int64_t column;  ///< The token's column, or -1 if the fault lies in no single one.
  std::int64_t value;   ///< The index that would be looked up.
  std::int64_t bound;
  std::string message;
};

/// What `preflight` found.
struct preflight_report {
  std::vector<exceeded_limit> exceeded;  ///< In the models' order.
  std::int64_t longest_row = 0;          ///< Live tokens in the batch's longest row.
  /// The longest sequence that every model takes. Empty if none has a limit.
  std::optional<std::int64_t> fitting_length;
  /// The most tokens that can be added to the longest row within that length, and at least 0.
  std::optional<std::int64_t> fitting_new_tokens;

  [[nodiscard]] bool ok() const noexcept { return exceeded.empty(); }

  /// Unless `ok()`, throws an `index_error` that lists every finding, with the first one's fields.
  void require_ok(call_site site = call_site::here()) const {
    if (!ok()) throw_findings(site);
  }

 private:
  LOCKSTEP_LAZY
  [[noreturn]] void throw_findings(call_site site) const;
};

template <class Space = host>
struct preflight_args {
  index_input<Space> tokens;  ///< The batch, such as its prompts.
  /// With a mask, a row's length is its live tokens, as `position_ids` numbers them.
  optional_operand<mask_input<Space>> mask = {};
  integer new_tokens = 0;  ///< How many will be generated after each row.
};

inline namespace LOCKSTEP_ABI {

/// Says which of the models' tables the batch, with `new_tokens` more in each row, would overrun,
/// and what length fits them all. It throws only for bad arguments; see `require_ok`.
/// It waits for a device.
template <executor Exec>
[[nodiscard]] preflight_report preflight(Exec& exec, const std::vector<model_limits>& models,
                                         const preflight_args<typename Exec::space>& args,
                                         call_site site = call_site::here());

}  // namespace LOCKSTEP_ABI
}  // namespace lockstep

#if !defined(LOCKSTEP_SEPARATE_COMPILATION)
#include "lockstep/embed/detail/preflight/impl.hpp"
#endif
