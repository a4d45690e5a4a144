// Reductions of counts, moments and statistics over ranks, and the wait for a stream.
#pragma once

#include <cstddef>
#include <cstring>
#include <lockstep/rl/count_rollouts.hpp>
#include <lockstep/rl/whiten.hpp>
#include <stdexcept>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "../keywords.hpp"

namespace binding {

/// On a GPU, in the order of the executor's stream.
template <class Exec>
void copy_bytes(const local_call<Exec>& call, void* to, const void* from, std::size_t bytes) {
  if constexpr (std::is_same_v<Exec, ls::cpu_executor>) {
    std::memcpy(to, from, bytes);
  } else {
    ls::detail::engine_of(call.exec).stream.copy({"copy", call.site}, to, from, bytes);
  }
}

/// The memory of a tensor that carries the int64 words of a count or of statistics.
inline void* words_of(const ls::any_view& tensor, std::size_t bytes) {
  if (tensor.type() != ls::dtype::i64 || !tensor.is_contiguous() ||
      std::cmp_not_equal(tensor.size_bytes(), bytes))
    throw std::invalid_argument("lockstep: these sums are of another kind of statistics");
  return tensor.data();
}

template <class Exec, class Counted>
void copy_to_tensor(const local_call<Exec>& call, Counted&& counted, const ls::any_view& tensor) {
  const auto stored = ls::detail::access::internals(counted).target();
  copy_bytes(call, words_of(tensor, stored.layout.bytes), stored.words, stored.layout.bytes);
}

template <class Exec, class Space = typename Exec::space>
void add_statistics(op_table& ops) {
  ops.add("count_tokens", [](keywords& in) {
    const std::vector<ls::any_rows> masks = in.operands("masks");
    const ls::count_tokens_args<Space> args{.mask = masks, FIELD(label), FIELD(context)};
    const ls::any_view counts = in.view("counts");
    const collective_call<Exec> call(in);
    copy_to_tensor(call, ls::count_tokens(call.exec, call.comm, args, call.site), counts);
  });

  ops.add("count_rollouts", [](keywords& in) {
    const ls::count_rollouts_args<Space> args{FIELD(mask), NOT_PACKED(rollouts),
                                              NOT_PACKED(rollout_tokens), FIELD(label)};
    const ls::any_view counts = in.view("counts");
    const collective_call<Exec> call(in);
    copy_to_tensor(call, ls::count_rollouts(call.exec, call.comm, args, call.site), counts);
  });

  ops.add("write_sums", [](keywords& in) {
    const auto stats = in.cast<any_stats>("stats");
    const ls::any_view sums = in.view("sums");
    const local_call<Exec> call(in);
    const auto write = [&](const auto* shared) {
      copy_to_tensor(call, shared->snapshot(call.exec, call.site), sums);
    };
    std::visit(write, stats);
  });

  ops.add("add_sums", [](keywords& in) {
    const auto stats = in.cast<any_stats>("stats");
    const ls::any_view sums = in.view("sums");
    const local_call<Exec> call(in);
    const auto add = [&]<class Stats>(shared_stats<Stats>* shared) {
      Stats of_call(call.exec, call.site);
      auto& stored = ls::detail::access::internals(of_call);
      const std::size_t bytes = stored.target().layout.bytes;
      copy_bytes(call, stored.target().words, words_of(sums, bytes), bytes);
      stored.calls() = 1;
      shared->add(in.call, std::move(of_call));
    };
    std::visit(add, stats);
  });

  ops.add("masked_moments", [](keywords& in) {
    const ls::masked_moments_args<Space> args{FIELD(values), FIELD(mask), FIELD(label)};
    const collective_call<Exec> call(in);
    return ls::masked_moments(call.exec, call.comm, args, call.site);
  });

  ops.add("reduce_stats", [](keywords& in) {
    const auto stats = in.cast<any_stats>("stats");
    const ls::reduce_stats_args args{FIELD(label)};
    const collective_call<Exec> call(in);
    const auto reduce = [&](const auto* shared) -> any_summary {
      return ls::reduce_stats(call.exec, call.comm, shared->snapshot(call.exec, call.site), args,
                              call.site);
    };
    return std::visit(reduce, stats);
  });

  ops.add("synchronize", [](keywords& in) {
    const local_call<Exec> call(in);
    if constexpr (!std::is_same_v<Exec, ls::cpu_executor>) call.exec.synchronize(call.site);
  });
}

}  // namespace binding
