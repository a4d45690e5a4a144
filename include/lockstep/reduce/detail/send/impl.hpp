// The definitions of reduce/send.hpp.
#pragma once

#include <cstdint>
#include <string_view>

#include "lockstep/comm/detail/run_collective.hpp"
#include "lockstep/exec/detail/operation.hpp"
#include "lockstep/reduce/detail/argument_checks.hpp"
#include "lockstep/reduce/detail/byte_collectives.hpp"
#include "lockstep/reduce/send.hpp"

namespace lockstep {
namespace detail::inline LOCKSTEP_BUILD {

/// Sends `values` to the rank `other`, or receives them from it.
template <class Engine>
void send_or_receive(const collective_call& coll, Engine& engine, const any_view& values,
                     bool sends, std::int64_t other, std::string_view label) {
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
  const contiguous_operand flat(coll.call(), engine, values);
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

inline namespace LOCKSTEP_ABI {

template <executor Exec>
void send(Exec& exec, communicator& comm, const collective_input<typename Exec::space>& values,
          const send_args& args, call_site site) {
  using namespace detail;
  run_collective({"send", site}, comm, [&](const collective_call& coll) {
    send_or_receive(coll, engine_of(exec), usable(coll.call(), "values", values), true, args.to,
                    args.label);
  });
}

template <executor Exec>
void receive(Exec& exec, communicator& comm, const collective_output<typename Exec::space>& values,
             const receive_args& args, call_site site) {
  using namespace detail;
  run_collective({"receive", site}, comm, [&](const collective_call& coll) {
    send_or_receive(coll, engine_of(exec), usable(coll.call(), "values", values), false, args.from,
                    args.label);
  });
}

}  // namespace LOCKSTEP_ABI
}  // namespace lockstep
