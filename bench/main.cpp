#include <cstdio>
#include <string>
#include <string_view>

#include "harness.hpp"

namespace {
int threads = 1;
}

ls::cpu_executor& executor() {
  static ls::cpu_executor shared({.threads = threads});
  return shared;
}

int main(int argc, char** argv) try {
  benchmark::Initialize(&argc, argv);
  constexpr std::string_view flag = "--threads=";
  if (argc > 1 && std::string_view(argv[argc - 1]).starts_with(flag)) {
    threads = std::stoi(argv[--argc] + flag.size());
  }
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 2;
  benchmark::AddCustomContext("lockstep_simd", std::string(name_of(executor().simd())));
  benchmark::AddCustomContext("compiler", __VERSION__);
  add_limit_benchmarks();
  add_logprob_benchmarks();
  add_token_benchmarks();
  add_trainer_benchmarks();
  add_turn_benchmarks();
  add_list_benchmarks();
  add_sampling_benchmarks();
  add_distillation_benchmarks();
  add_embed_benchmarks();
  add_pack_benchmarks();
  return benchmark::RunSpecifiedBenchmarks() > 0 ? 0 : 2;
} catch (const std::exception& cause) {
  std::fprintf(stderr, "%s\n", cause.what());
  return 2;
}
