// Indices that were validated once, and carry their bound.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <type_traits>
#include <utility>

#include "lockstep/embed/detail/indices/check.hpp"
#include "lockstep/exec/cpu_executor.hpp"
#include "lockstep/tensor/detail/row_checker.hpp"
#include "lockstep/tensor/tensor.hpp"

namespace lockstep {

/// Indices that all lie in [0, bound). They are a copy that nobody can change, so a call on a table
/// of at least `bound` rows need not read them twice. Make them with `bound_indices`.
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

  /// For `bound_indices`, which has checked `all`.
  bounded_indices(const detail::call_info& call, const detail::live_indices& all,
                  std::int64_t bound)
      : internals_{all.rows.count,
                   all.rows.longest,
                   bound,
                   tensor<std::int64_t, axis::token>(all.rows.tokens, call.site),
                   {}} {
    all.rows.for_each_token(0, all.rows.tokens, [&](const auto& row, auto column, auto number) {
      internals_.values.data()[number] = all.at(row, column).value;
    });
    if (all.rows.offsets == nullptr) return;
    internals_.cu_seqlens = tensor<std::int64_t, axis::batch>(all.rows.count + 1, call.site);
    for (std::int64_t row = 0; row <= all.rows.count; ++row) {
      internals_.cu_seqlens(row) = all.rows.offset(row);
    }
  }

  struct {
    std::int64_t rows;
    std::int64_t longest;
    std::int64_t bound;
    tensor<std::int64_t, axis::token> values;
    tensor<std::int64_t, axis::batch> cu_seqlens;  // Empty for padded rows.
  } internals_;
};

template <class Space = host>
struct bound_indices_args {
  index_input<Space> indices;
  optional_operand<mask_input<Space>> mask = {};  ///< Masked indices become 0.
  integer bound;
  std::string_view name = "table";  ///< What errors call the table.
};

namespace detail {

/// Indices, plain or bounded.
template <class Space>
class bounded_field : public index_input<Space> {
 public:
  using index_input<Space>::index_input;

  bounded_field(const bounded_indices& indices) : index_input<Space>(any_view{}) {
    static_assert(std::is_same_v<Space, host>, "lockstep: bounded_indices are in host memory");
    const auto& held = access::internals(indices);
    bound_ = held.bound;
    if (held.cu_seqlens.empty()) {
      this->values = view<const std::int64_t, axis::batch, axis::seq>(held.values.data(), held.rows,
                                                                      held.longest);
    } else {
      this->values = held.values;
      this->cu_seqlens = any_view(held.cu_seqlens);
    }
  }

  /// The indices need no reading if their own bound settles the matter.
  [[nodiscard]] index_limit limit(const char* argument, std::string_view table,
                                  std::int64_t rows) const noexcept {
    return {argument, table, rows, bound_ && *bound_ <= rows};
  }

 private:
  std::optional<std::int64_t> bound_;
};

}  // namespace detail

/// An `index_input` that also takes `bounded_indices`.
template <class Space>
using bounded_input = detail::bounded_field<Space>;

/// Checks and copies padded or packed indices, for use with any number of tables.
/// Throws `index_error` for the first live index outside [0, bound).
template <executor Exec>
[[nodiscard]] bounded_indices bound_indices(Exec& /*exec*/,
                                            const bound_indices_args<detail::space_of<Exec>>& args,
                                            call_site site = call_site::here()) {
  using namespace detail;
  static_assert(std::is_same_v<space_of<Exec>, host>,
                "lockstep: on a device every kernel checks its own indices; pass them as they are");
  const call_info call{"bound_indices", site};
  row_checker check(call);
  const token_array indices = check.take("indices", args.indices);
  const live_indices all{check.rows(), indices, check.take("mask", args.mask)};
  require_in_range(call, all,
                   {"indices", args.name, require_at_least(call, "bound", args.bound, 1)});
  return access::make<bounded_indices>(call, all, args.bound);
}

}  // namespace lockstep
