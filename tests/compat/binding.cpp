// What the author of a binding wrote for 0.1.0: pointers to members, whose types are deduced, in an
// environment with its own <iconv.h>. This file only has to compile.
#include <functional>
#include <lockstep/lockstep.hpp>

namespace ls = lockstep;

const auto require_ok = std::mem_fn(&ls::preflight_report::require_ok);
const auto leave = std::mem_fn(&ls::communicator::leave);
const auto transport_name = std::mem_fn(&ls::communicator::transport_name);
const auto wait_for = std::mem_fn(&ls::pending::wait);
const auto bucket_count = std::mem_fn(&ls::coalesced_plan::bucket_count);
const auto update_kl = std::mem_fn(&ls::adaptive_kl_controller::update);
const auto update_moments = std::mem_fn(&ls::running_moments::update);
