using namespace ls::detail;

#include "docs/internals/architecture.md.1"

void squared_error(ls::cpu_executor& exec, const call_info& call, row_checker& check,
                   const row_params& params, const ls::aggregate_loss_args<>& args) {
  run_loss(call, engine_of(exec), params, check_loss(call, engine_of(exec), check, params, args),
           simple_loss_program<squared_error_formula>{});
}
