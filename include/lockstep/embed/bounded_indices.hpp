// Indices that were validated once, and carry their bound.
#pragma once

#include <cstdint>
#include <string_view>

#include "lockstep/core/detail/access.hpp"
#include "lockstep/embed/detail/indices/types.hpp"
#include "lockstep/exec/cpu_executor.hpp"
#include "lockstep/tensor/operands.hpp"
#include "lockstep/tensor/tensor.hpp"

namespace lockstep {

/// Indices that all lie in [0, bound). They are an immutable copy, so a call on a table of at least
/// `bound` rows need not check them again. Make them with `bound_indices`.
class bounded_indices {
 public:
  [[nodiscard]] std::int64_t bound() const noexcept { return internals_.bound; }

  /// Every token, row after row.
  [[nodiscard]] view<const std::int64_t, axis::token> values() const& noexcept {
    return internals_.values;
  }
  void values() const&& = delete;

 private:
  friend struct detail::access;

  LOCKSTEP_LAZY
  bounded_indices() : internals_{} {}

  struct storage {
    std::int64_t rows;
    std::int64_t longest;
    std::int64_t bound;
    tensor<std::int64_t, axis::token> values;
    tensor<std::int64_t, axis::batch> cu_seqlens;  // Empty for padded rows.
  } internals_;
};

/// An `index_input` that also takes `bounded_indices`.
template <class Space>
using bounded_input = detail::bounded_field<Space>;

template <class Space = host>
struct bound_indices_args {
  index_input<Space> indices;
  optional_operand<mask_input<Space>> mask = {};  ///< Masked indices become 0.
  integer bound;                    ///< The fewest rows of any table that they are for.
  std::string_view name = "table";  ///< What errors call the table.
};

/// Checks and copies padded or packed indices, for use with any number of tables.
/// Throws `index_error` for the first live index outside [0, bound).
template <executor Exec>
[[nodiscard]] bounded_indices bound_indices(Exec& exec,
                                            const bound_indices_args<typename Exec::space>& args,
                                            call_site site = call_site::here());

}  // namespace lockstep

#include "lockstep/embed/detail/indices/wrappers.hpp"

#if !defined(LOCKSTEP_SEPARATE_COMPILATION)
#include "lockstep/embed/detail/indices/impl.hpp"
#endif
