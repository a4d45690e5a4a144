// conformance.hpp as a user of 0.1.0 wrote for it. This file only has to compile.
#include <functional>
#include <lockstep/conformance.hpp>
#include <stdexcept>
#include <string_view>
#include <type_traits>
#include <vector>

namespace ls = lockstep;

using cpu_check = ls::conformance_check<ls::cpu_executor>;

static_assert(std::is_convertible_v<ls::conformance_failure*, std::logic_error*>);
static_assert(!std::is_base_of_v<ls::error, ls::conformance_failure>);
static_assert(std::is_same_v<decltype(ls::conformance_checks()), std::vector<cpu_check>>);
static_assert(std::is_same_v<decltype(cpu_check::name), std::string_view>);
static_assert(std::is_same_v<decltype(cpu_check::run),
                             std::function<void(ls::cpu_executor&, ls::communicator&)>>);

constexpr ls::conformance_needs least = {};
static_assert(least.ranks == 1 && !least.messages && !least.subgroups && !least.failure_reports &&
              !least.wait_notes);

// NOLINTBEGIN(misc-use-internal-linkage)
ls::communicator own_communicator(const ls::communicator_options& options);

void check_transport(int ranks) {
  std::vector<cpu_check> checks = ls::conformance_checks<ls::cpu_executor>();
  checks.push_back(
      {.name = "a check of one's own",
       .needs = {.ranks = 2,
                 .messages = true,
                 .subgroups = true,
                 .failure_reports = true,
                 .wait_notes = true},
       .run = [](ls::cpu_executor&, ls::communicator&) { throw ls::conformance_failure("wrong"); },
       .options = {.timeout = 1}});
  for (const auto& check : checks) {
    if (ranks < check.needs.ranks) continue;
    ls::communicator comm = own_communicator(check.options);
    ls::cpu_executor exec;
    check.run(exec, comm);
  }
}
// NOLINTEND(misc-use-internal-linkage)
