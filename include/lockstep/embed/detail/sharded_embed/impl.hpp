// The definitions of embed/sharded_embed.hpp. They map the indices to the shard's rows, and then
// run the plain embedding's kernels.
#pragma once

#include <cstdint>

#include "lockstep/comm/detail/run_collective.hpp"
#include "lockstep/embed/detail/embed/checks.hpp"
#include "lockstep/embed/detail/embed/cpu.hpp"
#include "lockstep/embed/detail/vocab_window.hpp"
#include "lockstep/embed/sharded_embed.hpp"
#include "lockstep/exec/detail/cpu/loops.hpp"
#include "lockstep/exec/detail/operation.hpp"
#include "lockstep/reduce/detail/byte_collectives.hpp"

namespace lockstep {
namespace detail {

/// Writes each index as a row of this shard, or -1 if the shard does not hold it.
struct shard_row_of_index {
  live_indices all;
  vocab_window window;
  std::int64_t* local;

  LOCKSTEP_FORMULA void operator()(std::int64_t number) const noexcept {
    const live_index index = all.within(number, window.vocabulary);
    const std::int64_t row = index.value - window.first;
    local[number] = index && row >= 0 && row < window.count ? row : -1;
  }
};

/// Checks the indices against the whole table, and replaces those in `params` by the shard's rows.
template <class Engine, class Args>
void map_to_shard(const call_info& call, Engine& engine, workspace_scope& scope, const Args& args,
                  const vocab_window& window, embed_params& params) {
  const row_layout& rows = params.indices.rows;
  check_indices(call, engine, params.indices,
                args.indices.limit("indices", args.name, window.vocabulary));
  auto* const local = scope.take<std::int64_t>(rows.tokens);
  for_each_index(call, engine, rows.tokens, shard_row_of_index{params.indices, window, local});
  params.indices = {rows, token_array::over(local, sizeof *local, rows), {}, {true, -1}};
  params.limit.already_checked = true;
}

}  // namespace detail

inline namespace LOCKSTEP_ABI {

template <executor Exec>
void sharded_embed(Exec& exec, const table_input<typename Exec::space>& table,
                   const sharded_embed_args<typename Exec::space>& args, call_site site) {
  using namespace detail;
  run_collective({"sharded_embed", site}, args.shard.group, [&](const collective_call& coll) {
    const call_info& call = coll.call();
    auto& engine = engine_of(exec);
    embed_params params =
        check_embedding(call, engine.probe(), "table", table, args, "out", args.out);
    const vocab_window window = vocab_window::of(call, args.shard, params.table_rows());
    workspace_scope scope(call, engine.workspace);
    map_to_shard(call, engine, scope, args, window, params);
    const any_view& out = args.out.values;
    coll.begin(call_terms{.label = args.label,
                          .type = name_of(out.type()),
                          .shape = out.extents(),
                          .settings = {setting{"vocabulary", window.vocabulary}}});
    require_full_coverage(coll, window);
    // `plane_for` throws if the transport cannot carry this memory, so ask before any write.
    static_cast<void>(coll.plane_for(Exec::space::value));
    gather_vectors(call, engine, params);
    if (coll.is_alone()) return;
    const contiguous_operand flat(call, engine, out);
    flat.read();
    all_reduce_bytes(coll, engine, flat.bytes(), out.type(), op::sum);
    flat.write_back();
    engine.conclude(call);
  });
}

template <executor Exec>
void sharded_embed_grad(Exec& exec, const table_output<typename Exec::space>& grad_table,
                        const sharded_embed_grad_args<typename Exec::space>& args, call_site site) {
  using namespace detail;
  const call_info call{"sharded_embed_grad", site};
  auto& engine = engine_of(exec);
  embed_params params = check_embedding(call, engine.probe(), "grad_table", grad_table, args,
                                        "grad_out", args.grad_out);
  const vocab_window window = vocab_window::of(call, args.shard, params.table_rows());
  params.indices.ignored = check_padding_index(call, args, window.vocabulary);
  workspace_scope scope(call, engine.workspace);
  map_to_shard(call, engine, scope, args, window, params);
  scatter_gradients(call, engine, params, args.accumulate);
}

}  // namespace LOCKSTEP_ABI
}  // namespace lockstep
