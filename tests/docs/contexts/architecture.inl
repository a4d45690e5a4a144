using namespace ls::detail;

#include "docs/architecture.md.1"

void squared_error(ls::cpu_executor& exec, const call_info& call, const row_params& job,
                   const ls::aggregate_loss_args<>& args) {
  run_loss(call, engine_of(exec), args, job, squared_error_program{});
}
