// A call in progress, as operations and data planes see it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "lockstep/comm/detail/group.hpp"
#include "lockstep/comm/detail/transport/transport.hpp"

namespace lockstep::detail {

/// With `local` there is no session and no peer, and nothing is checked or moved.
class collective_call {
 public:
  collective_call(const call_info& call, group* joined,
                  const std::string* queued_scope = nullptr) noexcept
      : call_(call), joined_(joined), queued_scope_(queued_scope) {}

  [[nodiscard]] const call_info& call() const noexcept { return call_; }
  [[nodiscard]] int rank() const noexcept { return joined_ != nullptr ? joined_->rank() : 0; }
  [[nodiscard]] int size() const noexcept { return joined_ != nullptr ? joined_->size() : 1; }
  [[nodiscard]] bool is_alone() const noexcept { return size() == 1; }
  [[nodiscard]] group* joined() const noexcept { return joined_; }

  /// Whether the transport carries device memory.
  [[nodiscard]] bool has_device_plane() const noexcept {
    return joined_ != nullptr && joined_->has_device_plane();
  }

  /// States the call's terms. It comes after the validation, and before all that follows here.
  void begin(const call_terms& terms) const {
    if (joined_ != nullptr) joined_->begin(call_, terms, queued_scope_);
  }

  /// One round of the control plane. It returns once all ranks have made it with the same terms.
  void exchange() const {
    if (joined_ != nullptr) joined_->exchange(call_);
  }

  /// An `exchange`, unless the call has made one.
  void agree() const {
    if (joined_ != nullptr) joined_->agree(call_);
  }

  /// Calls `finish` until it succeeds, with the warnings, failures and deadline of any other wait.
  void wait(const attempt& finish) const { joined_->wait(call_, finish); }

  /// The plane for memory in `space`, ready for one operation. Null if the rank is alone and has
  /// only its own copy to make; the call has then been recorded.
  [[nodiscard]] data_plane* plane_for(memory_space space) const {
    return joined_ != nullptr ? joined_->plane_for(call_, space) : nullptr;
  }

  /// `region_of(rank)` for each rank, in the first or the second of two lists that are kept.
  template <class RegionOf>
  [[nodiscard]] regions list_regions(std::size_t which, const RegionOf& region_of) const {
    const std::span<region> list = joined_->spare_regions(which);
    for (int peer = 0; peer < size(); ++peer) list[to_size(peer)] = region_of(peer);
    return list;
  }

  /// Every rank's `mine`, in rank order. Rank r gives `counts[r]` values.
  template <class T>
  [[nodiscard]] std::vector<T> share(const T* mine, const std::vector<std::int64_t>& counts) const {
    static_assert(std::is_trivially_copyable_v<T>);
    std::int64_t total = 0;
    for (const std::int64_t count : counts) total = checked_add(call_, total, count);
    std::vector<T> all(to_size(total));
    data_plane* const plane = plane_for(memory_space::host);
    if (plane == nullptr) return {mine, mine + total};
    auto* next = reinterpret_cast<std::byte*>(all.data());
    plane->all_gather(*this, {}, reinterpret_cast<const std::byte*>(mine),
                      list_regions(0, [&](int peer) {
                        const auto bytes = counts[to_size(peer)] * std::int64_t{sizeof(T)};
                        return region{std::exchange(next, next + bytes), bytes};
                      }));
    return all;
  }

  /// One value from each rank.
  template <class T>
  [[nodiscard]] std::vector<T> share(const T& mine) const {
    return share(&mine, std::vector<std::int64_t>(to_size(size()), 1));
  }

  /// How the job numbers the group's ranks, which is how messages name them.
  [[nodiscard]] std::vector<int> members() const {
    return joined_ != nullptr ? joined_->members() : std::vector<int>{0};
  }

  /// Throws a mismatch that the signatures could not show. Every rank must come to the same.
  [[noreturn]] LOCKSTEP_COLD void disagree(std::string_view headline, std::string_view lines,
                                           std::string_view remedy) const {
    if (joined_ == nullptr)
      throw call_.make<collective_mismatch>(headline, text(lines, "\n  ", remedy));
    joined_->disagree(call_, headline, lines, remedy);
    __builtin_unreachable();
  }

  /// After a mismatch: whether all ranks are here and differ only in their lists of tensors. If so,
  /// they all find that, and can go on communicating until they `disagree`.
  [[nodiscard]] bool resumes_despite_lists() const noexcept {
    return joined_ != nullptr && joined_->resumes_despite_lists();
  }

 private:
  call_info call_;
  group* joined_;
  const std::string* queued_scope_;
};

/// Runs `body(coll)`, which validates, begins and exchanges. Whatever it throws fails the job, so
/// that no peer is left waiting for this rank.
template <class Body>
decltype(auto) run_call(const collective_call& coll, const Body& body) {
  struct record_closer {
    group* joined;
    ~record_closer() {
      if (joined != nullptr) joined->end();
    }
  } const closer{coll.joined()};
  try {
    if (closer.joined != nullptr) closer.joined->require_healthy(coll.call());
    return body(coll);
  } catch (...) {
    if (closer.joined != nullptr) closer.joined->fail(std::current_exception());
    throw;
  }
}

}  // namespace lockstep::detail
