// The embedding of a table whose rows are divided among a tensor-parallel group.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "lockstep/embed/embed.hpp"
#include "lockstep/embed/vocab_shard.hpp"
#include "lockstep/exec/detail/cpu/loops.hpp"
#include "lockstep/reduce/detail/exchange.hpp"

namespace lockstep {

template <class Space = host>
struct sharded_embed_args {
  vocab_shard shard;
  bounded_input<Space> indices;  ///< Into the whole table.
  optional_operand<mask_input<Space>> mask = {};
  feature_output<Space> out;
  std::string_view name = "table";  ///< What errors call the table.
  std::string_view label = {};      ///< If given, it is compared in place of the file and line.
};

/// As `embed_grad_args`, with indices into the whole table.
template <class Space = host>
struct sharded_embed_grad_args {
  vocab_shard shard;
  bounded_input<Space> indices;
  optional_operand<mask_input<Space>> mask = {};
  feature_input<Space> grad_out;
  std::optional<integer> padding_index = {};
  flag accumulate = false;
  std::string_view name = "table";
};

namespace detail {

/// Each index as a row of this shard, or -1.
struct localise_index {
  live_indices all;
  vocab_window window;
  std::int64_t* local;

  LOCKSTEP_FORMULA void operator()(std::int64_t number) const noexcept {
    const live_index index = all.within(number, window.vocabulary);
    const std::int64_t row = index.value - window.first;
    local[number] = index && row >= 0 && row < window.count ? row : -1;
  }
};

/// Checks the indices against the whole table, and gives the job those of the shard.
template <class Engine, class Args>
void localise(const call_info& call, Engine& engine, const Args& args, const vocab_window& window,
              embed_params& params) {
  const row_layout& rows = params.indices.rows;
  check_indices(call, engine, params.indices,
                args.indices.limit("indices", args.name, window.vocabulary));
  auto* const local = engine.held.template reserve<std::int64_t>(call, rows.tokens);
  for_each_index(call, engine, rows.tokens, localise_index{params.indices, window, local});
  params.indices = {rows, token_array::over(local, sizeof *local, rows), {}, {true, -1}};
  params.limit.is_known_to_hold = true;
}

}  // namespace detail

inline namespace LOCKSTEP_BUILD {

/// `embed`, where `table` is this rank's shard. Every rank of the group gets the whole result.
///
/// One collective: an all-reduce of `out`, to which only an index's owner adds anything.
template <executor Exec>
void sharded_embed(Exec& exec, const table_input<detail::space_of<Exec>>& table,
                   const sharded_embed_args<detail::space_of<Exec>>& args,
                   call_site site = call_site::here()) {
  using namespace detail;
  run_collective({"sharded_embed", site}, args.shard.group, [&](const collective_call& coll) {
    const call_info& call = coll.call();
    auto& engine = engine_of(exec);
    embed_params params =
        check_embedding(call, engine.probe(), "table", table, args, "out", args.out);
    const vocab_window window = vocab_window::of(call, args.shard, params.table_rows());
    localise(call, engine, args, window, params);
    const any_view& out = args.out.values;
    coll.begin(call_terms{.label = args.label,
                          .type = name_of(out.type()),
                          .shape = out.extents(),
                          .settings = {setting{"vocabulary", window.vocabulary}}});
    require_tiling(coll, window);
    static_cast<void>(
        coll.plane_for(space_of<Exec>::value));  // It may refuse, so before any write.
    gather_vectors(call, engine, params);
    if (coll.is_alone()) return;
    const flattened flat(call, engine, engine.staging, out);
    flat.read();
    all_reduce_bytes(coll, engine, flat.bytes(), out.type(), op::sum);
    flat.write_back();
    engine.conclude(call);
  });
}

/// `embed_grad` for this rank's shard of the table. It does not communicate.
template <executor Exec>
void sharded_embed_grad(Exec& exec, const table_output<detail::space_of<Exec>>& grad_table,
                        const sharded_embed_grad_args<detail::space_of<Exec>>& args,
                        call_site site = call_site::here()) {
  using namespace detail;
  const call_info call{"sharded_embed_grad", site};
  auto& engine = engine_of(exec);
  embed_params params = check_embedding(call, engine.probe(), "grad_table", grad_table, args,
                                        "grad_out", args.grad_out);
  const vocab_window window = vocab_window::of(call, args.shard, params.table_rows());
  params.indices.ignored = check_padding_index(call, args, window.vocabulary);
  localise(call, engine, args, window, params);
  scatter_gradients(call, engine, params, args.accumulate);
}

}  // namespace LOCKSTEP_BUILD
}  // namespace lockstep
