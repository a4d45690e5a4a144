// The body of `all_gather_coalesced`.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "lockstep/pack/detail/pack/cpu.hpp"
#include "lockstep/reduce/coalesced.hpp"
#include "lockstep/reduce/detail/argument_checks.hpp"
#include "lockstep/reduce/detail/byte_collectives.hpp"
#include "lockstep/reduce/detail/coalesced/checks.hpp"
#include "lockstep/reduce/detail/coalesced/transfers.hpp"

namespace lockstep::detail::inline LOCKSTEP_BUILD {

/// The part of a checked `out` that holds `rank`'s copy of `like`.
LOCKSTEP_LAZY
any_view part_of(const any_view& out, const any_view& like, int rank) {
  if (like.size() == 0) return {};
  const bool stacked = out.rank() > like.rank();
  const std::int64_t first = rank * (stacked ? 1 : like.extents()[0]) * out.strides()[0];
  return any_view(any_view_args{.data = bytes_of(out) + first * size_of(out.type()),
                                .type = out.type(),
                                .extents = like.extents(),
                                .strides = out.strides().subspan(stacked ? 1 : 0),
                                .space = out.space(),
                                .writable = true});
}

LOCKSTEP_LAZY
void require_gather_outputs(const collective_call& coll, const list_plan& plan, view_span outs,
                            memory_space space) {
  const call_info& call = coll.call();
  if (outs.size() != plan.sources.size()) {
    call.refuse_shape("out", text("a list of ", outs.size()), "there are",
                      text(plan.sources.size(), " tensors"), "give one for each");
  }
  require_each_usable(call, "out", outs, {space, holds::anything, per::anything, use::write});
  const any_view* source = plan.sources.data();
  for (const bucket& next : plan.buckets) {
    for (const std::size_t index : next.members) {
      const any_view& part = *source++;
      const any_view& out = outs[index];
      if (out.type() == next.type && holds_equal_parts(out, part, coll.size())) continue;
      const std::string name = text("out[", index, "]");
      require_same_type(call, name, out, "its tensor", part);
      require_equal_parts(call, name, out, part, coll.size(),
                          "for unequal parts, use all_gather with .counts");
    }
  }
}

/// Whether writing the outputs could change a tensor before it is sent. It cannot if each tensor
/// that lies within an output's bounds is this rank's own part of it, and is what goes there.
LOCKSTEP_LAZY
bool outputs_may_overwrite(const list_plan& plan, view_span outs, int rank) {
  // Kept between calls, so that a call with a plan allocates nothing.
  thread_local std::vector<numbered_range> read;
  thread_local std::vector<numbered_range> written;
  thread_local std::vector<const any_view*> out_of;
  read.clear();
  written.clear();
  out_of.clear();
  for (const bucket& next : plan.buckets) {
    for (const std::size_t index : next.members) {
      const std::size_t at = out_of.size();
      out_of.push_back(&outs[index]);
      if (outs[index].size() == 0) continue;
      read.push_back({bounds_of(plan.sources[at]), at});
      written.push_back({bounds_of(outs[index]), at});
    }
  }
  sort_by_address(read.data(), read.data() + read.size());
  sort_by_address(written.data(), written.data() + written.size());
  const auto is_harmless = [&](const numbered_range& from, const numbered_range& to) {
    const any_view& sent = plan.sources[to.index];
    return same_elements(plan.sources[from.index], sent) &&
           same_elements(sent, part_of(*out_of[to.index], sent, rank));
  };
  // The range that starts first meets those of the other list that start before its end.
  for (std::size_t r = 0, w = 0, count = read.size(); r < count && w < count;) {
    if (read[r].bounds.begin < written[w].bounds.begin) {
      for (std::size_t at = w; at < count && written[at].bounds.begin < read[r].bounds.end; ++at) {
        if (!is_harmless(read[r], written[at])) return true;
      }
      ++r;
    } else {
      for (std::size_t at = r; at < count && read[at].bounds.begin < written[w].bounds.end; ++at) {
        if (!is_harmless(read[at], written[w])) return true;
      }
      ++w;
    }
  }
  return false;
}

/// A lone tensor is received straight into a contiguous output.
inline bool receives_in_place(const transfer& next, view_span outs) noexcept {
  return next.is_lone() && outs[next.members[0]].is_contiguous();
}

/// `packed` is null unless the tensors have been packed already. `buffer` has room for what is not
/// in place: a part for each rank, or only this rank's.
template <class Engine>
void gather_transfer(const collective_call& coll, Engine& engine, const transfer& next,
                     view_span outs, const std::byte* packed, std::byte* buffer,
                     std::vector<any_view>& parts) {
  const call_info& call = coll.call();
  const bool in_place = receives_in_place(next, outs);
  const any_view& first_out = outs[next.members[0]];
  const auto place_of = [&](int rank) {
    return region{
        in_place ? bytes_of(first_out) + rank * next.bytes() : buffer + rank * next.layout.bytes,
        next.bytes()};
  };
  if (in_place) engine.probe()(call, "an output", first_out);
  if (packed == nullptr && sends_in_place(next)) {
    engine.probe()(call, "a tensor", next.sources[0]);
    packed = bytes_of(next.sources[0]);
  } else if (packed == nullptr) {
    std::byte* const own = in_place ? buffer : place_of(coll.rank()).data;
    copy_slots<direction::to_flat, /*Converts=*/false>(call, engine, next.sources, next.layout,
                                                       own);
    packed = own;
  }
  all_gather_bytes(coll, engine, packed, place_of);
  for (int rank = 0; rank < coll.size() && !in_place; ++rank) {
    parts.clear();
    for (std::size_t i = 0; i < next.members.size(); ++i)
      parts.push_back(part_of(outs[next.members[i]], next.sources[i], rank));
    copy_slots<direction::from_flat, /*Converts=*/false>(call, engine, parts, next.layout,
                                                         place_of(rank).data);
  }
}

template <class Engine>
void all_gather_list(const collective_call& coll, Engine& engine, const list_plan& plan,
                     const all_gather_coalesced_args& args) {
  const call_info& call = coll.call();
  const memory_space space = device_context_of(engine).space;
  const view_span outs = args.out.given();
  require_gather_outputs(coll, plan, outs, space);
  begin_with_plan(coll, plan, call_terms{.label = args.label}, space, use::read);
  // All ranks' parts of a transfer together fill one bucket.
  const std::int64_t share = plan.bucket_bytes / coll.size() / slot_alignment * slot_alignment;
  const auto for_each = [&](function_ref<void(const transfer&)> visit) {
    for_each_transfer(plan, plan.bucket_bytes == 0 ? INT64_MAX : share, visit);
  };
  const bool packs_first = outputs_may_overwrite(plan, outs, coll.rank());
  std::int64_t total = 0;
  std::int64_t largest = 0;
  for_each([&](const transfer& next) {
    const int copies = !receives_in_place(next, outs) ? coll.size() : sends_in_place(next) ? 0 : 1;
    largest = std::max(largest, checked_multiply(call, next.layout.bytes, copies));
    if (packs_first) total = checked_add(call, total, next.layout.bytes);
  });
  workspace_scope scope(call, engine.workspace);
  std::byte* const buffer = scope.take(checked_add(call, largest, total));
  std::byte* packed = nullptr;
  if (packs_first) {
    packed = buffer + largest;
    for_each([&](const transfer& next) {
      copy_slots<direction::to_flat, /*Converts=*/false>(call, engine, next.sources, next.layout,
                                                         packed);
      packed += next.layout.bytes;
    });
    packed -= total;
  }
  with_list_diagnosis(coll, plan, [&] {
    for_each([&](const transfer& next) {
      gather_transfer(coll, engine, next, outs, packed, buffer, plan.spare_views);
      if (packs_first) packed += next.layout.bytes;
    });
  });
  engine.conclude(call);
}

}  // namespace lockstep::detail::inline LOCKSTEP_BUILD
