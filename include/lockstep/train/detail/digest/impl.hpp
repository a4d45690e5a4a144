// The definitions of train/digest.hpp.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "lockstep/train/detail/digest/replicas.hpp"
#include "lockstep/train/digest.hpp"

namespace lockstep::inline LOCKSTEP_ABI {

template <executor Exec>
std::uint64_t weight_digest(Exec& exec, const named_tensors& tensors, call_site site) {
  using namespace detail;
  const call_info call{"weight_digest", site};
  auto& engine = engine_of(exec);
  return total_digest(digests_of(
      call, engine,
      list_tensors(call, "tensors", tensors, Exec::space::value, use::read, engine.probe())));
}

template <executor Exec>
std::uint64_t check_replicas(Exec& exec, communicator& comm, const named_tensors& tensors,
                             const check_replicas_args& args, call_site site) {
  using namespace detail;
  std::vector<std::uint64_t> digests;
  // It is thrown after the collective, which leaves the communicator usable for a repair.
  const std::optional<replica_mismatch> found =
      run_collective({"check_replicas", site}, comm, [&](const collective_call& coll) {
        auto& engine = engine_of(exec);
        const std::vector<listed_tensor> listed = list_tensors(
            coll.call(), "tensors", tensors, Exec::space::value, use::read, engine.probe());
        coll.begin(call_terms{.label = args.label});
        digests = digests_of(coll.call(), engine, listed);
        return compare_replicas(coll, engine, listed, digests);
      });
  if (found) throw replica_mismatch(*found);
  return total_digest(digests);
}

}  // namespace lockstep::inline LOCKSTEP_ABI
