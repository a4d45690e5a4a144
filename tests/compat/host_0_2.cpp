// The calls of 0.2.0 on the CPU, and its other calls, members and constants. It only has to
// compile.
#include <complex>

#include "calls_0_2.hpp"

#define ON_CPU(Form)                                                                     \
  template void every_call_of_0_2(ls::cpu_executor&, ls::communicator&, operands<Form>&, \
                                  list_operands<Form>&)
ON_CPU(as_tensors);
ON_CPU(as_views<ls::host>);
ON_CPU(as_packed<ls::host>);
ON_CPU(as_any_views);
ON_CPU(as_any_rows);

static_assert(ls::dtype_of<std::complex<float>> == ls::dtype::complex64 &&
              ls::dtype_of<std::byte> == ls::dtype::byte &&
              ls::dtype_of<ls::f8_e4m3fn> == ls::dtype::f8_e4m3fn);
static_assert(ls::checkpointable<ls::running_moments> && !ls::checkpointable<int>);
static_assert(std::is_same_v<ls::policy_stats::summary_type, ls::policy_summary>);

void other_calls(ls::cpu_executor& exec, ls::communicator& comm, std::vector<float>& values) {
  ls::all_reduce(exec, comm, values);
  is<std::uint8_t>(ls::f8_e5m2{0x3c}.bits);
  values[0] = static_cast<float>(ls::f8_e5m2{0x3c});
  is<std::uint64_t>(ls::random_seed(-1).bits);
  try {
    is<ls::safetensors_contents>(ls::list_safetensors("run"));
  } catch (const ls::file_error& cause) {
    is<std::string>(cause.path);
    is<std::string>(cause.tensor);
    is<int>(cause.code);
    is<int>(static_cast<const ls::error&>(cause).line);
  } catch (const ls::replica_mismatch& cause) {
    is<std::string>(cause.tensor);
    is<std::int64_t>(cause.element);
    is<std::vector<int>>(cause.ranks);
    is<int>(static_cast<const ls::error&>(cause).line);
  }
}

void checker_calls(const std::vector<int>& members, ls::call_site site) {
  ls::call_checker checker({.rank = 0, .size = 2}, site);
  is<std::string>(checker.address());
  checker.connect(checker.address());
  checker.connect(checker.address(), "node0");
  is<bool>(checker.is_connected());
  is<int>(checker.add_group("tensor", members));
  checker.check({.operation = "all_reduce", .arguments = "f32 [8]"}, site);
  checker.note("train.py:3");
  is<bool>(checker.has_failed());
  checker.throw_if_failed();
  checker.abort("reason");
  checker.leave();
  checker.leave("reason");
}
