// The definitions of embed/embed.hpp: they validate, and call the executor's kernel.
#pragma once

#include "lockstep/embed/detail/embed/checks.hpp"
#include "lockstep/embed/detail/embed/cpu.hpp"
#include "lockstep/embed/embed.hpp"
#include "lockstep/exec/detail/operation.hpp"

namespace lockstep {
inline namespace LOCKSTEP_ABI {

template <executor Exec>
void embed(Exec& exec, const table_input<typename Exec::space>& table,
           const embed_args<typename Exec::space>& args, call_site site) {
  using namespace detail;
  const call_info call{"embed", site};
  gather_vectors(
      call, engine_of(exec),
      check_embedding(call, engine_of(exec).probe(), "table", table, args, "out", args.out));
}

template <executor Exec>
void embed_grad(Exec& exec, const table_output<typename Exec::space>& grad_table,
                const embed_grad_args<typename Exec::space>& args, call_site site) {
  using namespace detail;
  const call_info call{"embed_grad", site};
  embed_params params = check_embedding(call, engine_of(exec).probe(), "grad_table", grad_table,
                                        args, "grad_out", args.grad_out);
  params.indices.ignored = check_padding_index(call, args, params.table_rows());
  scatter_gradients(call, engine_of(exec), params, args.accumulate);
}

}  // namespace LOCKSTEP_ABI
}  // namespace lockstep
