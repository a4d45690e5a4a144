// Messages between two ranks, with the checks of a collective.
#pragma once

#include <string_view>

#include "lockstep/exec/cpu_executor.hpp"
#include "lockstep/reduce/detail/exchange.hpp"
#include "lockstep/reduce/detail/parts.hpp"

namespace lockstep {

struct send_args {
  integer to;
  std::string_view label = {};  ///< The receive's must be the same.
};

struct receive_args {
  integer from;
  std::string_view label = {};  ///< The send's must be the same.
};

namespace detail::inline LOCKSTEP_BUILD {

template <class Engine>
void pass_message(const collective_call& coll, Engine& engine, const any_view& values, bool sends,
                  std::int64_t other, std::string_view label) {
  const char* const name = sends ? "to" : "from";
  const int partner = require_rank(coll, name, other);
  if (partner == coll.rank()) {
    coll.call().refuse(name, text(partner), "that is this rank, so give another");
  }
  call_terms terms = terms_for(values, label);
  terms.place = place_rule::any_line;
  terms.partner = partner;
  terms.settings[0] = {"from", sends ? coll.rank() : partner};
  terms.settings[1] = {"to", sends ? partner : coll.rank()};
  coll.begin(terms);
  const flattened flat(coll.call(), engine, engine.staging, values);
  const device_context where = device_context_of(engine);
  if (sends) {
    flat.read();
    coll.plane_for(where.space)->send(coll, where, flat.bytes(), partner);
  } else {
    coll.plane_for(where.space)->receive(coll, where, flat.bytes(), partner);
    flat.write_back();
  }
}

}  // namespace detail::inline LOCKSTEP_BUILD

inline namespace LOCKSTEP_BUILD {

/// Sends `values` to one rank, and always waits for its `receive`. So a program that needs messages
/// to be buffered fails at any size, with an error that names the ranks which wait for each other.
/// The two must agree on dtype, shape, label and scope. The other ranks take no part.
template <executor Exec>
void send(Exec& exec, communicator& comm, const any_input<detail::space_of<Exec>>& values,
          const send_args& args, call_site site = call_site::here()) {
  using namespace detail;
  run_collective({"send", site}, comm, [&](const collective_call& coll) {
    pass_message(coll, engine_of(exec), usable(coll.call(), "values", values), true, args.to,
                 args.label);
  });
}

/// Replaces `values` by what that rank sends next to this one.
template <executor Exec>
void receive(Exec& exec, communicator& comm, const any_output<detail::space_of<Exec>>& values,
             const receive_args& args, call_site site = call_site::here()) {
  using namespace detail;
  run_collective({"receive", site}, comm, [&](const collective_call& coll) {
    pass_message(coll, engine_of(exec), usable(coll.call(), "values", values), false, args.from,
                 args.label);
  });
}

}  // namespace LOCKSTEP_BUILD
}  // namespace lockstep
