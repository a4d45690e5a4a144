// A collective in progress: what operations and data planes use to check, exchange and wait.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "lockstep/comm/detail/call_terms.hpp"
#include "lockstep/comm/detail/group.hpp"
#include "lockstep/comm/detail/transport/data_plane.hpp"
#include "lockstep/core/detail/checked_size.hpp"
#include "lockstep/core/detail/digest.hpp"

namespace lockstep::detail {

/// With `local` there is no group and no peer, and nothing is checked or moved.
class collective_call {
 public:
  collective_call(const call_info& call, detail::group* comm,
                  const call_scope* queued_scope = nullptr) noexcept
      : call_(call), group_(comm), queued_scope_(queued_scope) {}
  collective_call(const collective_call&) = delete;
  collective_call& operator=(const collective_call&) = delete;
  ~collective_call() {
    if (group_ != nullptr) group_->end();
  }

  [[nodiscard]] const call_info& call() const noexcept { return call_; }
  [[nodiscard]] int rank() const noexcept { return group_ != nullptr ? group_->rank() : 0; }
  [[nodiscard]] int size() const noexcept { return group_ != nullptr ? group_->size() : 1; }
  [[nodiscard]] bool is_alone() const noexcept { return size() == 1; }
  [[nodiscard]] detail::group* group() const noexcept { return group_; }

  /// Whether the transport carries device memory.
  [[nodiscard]] bool has_device_plane() const noexcept {
    return group_ != nullptr && group_->has_device_plane();
  }

  /// States the call's terms. Call it after the validation, and before any method below.
  void begin(const call_terms& terms) const {
    if (group_ != nullptr) group_->begin(call_, terms, queued_scope_);
  }

  /// One round of the control plane. It returns once all ranks have made it with the same terms.
  void exchange() const {
    if (group_ != nullptr) group_->exchange(call_);
  }

  /// An `exchange`, unless the call has made one.
  void agree() const {
    if (group_ != nullptr) group_->agree(call_);
  }

  /// Calls `finish` until it succeeds, with the warnings, failures and deadline of any other wait.
  void wait(wait_attempt finish) const { group_->wait(call_, finish); }

  /// The plane for memory in `space`, ready for one operation. Null if the rank is alone and has
  /// only its own copy to make; the call has then been recorded.
  [[nodiscard]] data_plane* plane_for(memory_space space) const {
    return group_ != nullptr ? group_->plane_for(call_, space) : nullptr;
  }

  /// `region_of(rank)` for each rank. `which` is 0 or 1, for one of the group's two reused lists.
  template <class RegionOf>
  [[nodiscard]] regions list_regions(std::size_t which, const RegionOf& region_of) const {
    const std::span<region> list = group_->spare_regions(which);
    for (int peer = 0; peer < size(); ++peer) list[to_size(peer)] = region_of(peer);
    return list;
  }

  /// All-gathers host values: every rank's `mine`, in rank order. Rank r gives `counts[r]` values.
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

  /// Each rank's bytes, which may have any length.
  LOCKSTEP_LAZY
  [[nodiscard]] std::vector<std::string> share_text(std::string_view mine) const {
    const std::vector<std::int64_t> lengths = share(std::int64_t{std::ssize(mine)});
    const std::vector<char> all = share(std::span(mine).data(), lengths);
    std::vector<std::string> texts;
    auto next = all.begin();
    for (const std::int64_t length : lengths) {
      texts.emplace_back(next, next + length);
      next += length;
    }
    return texts;
  }

  /// How the job numbers the group's ranks, which is how messages name them.
  LOCKSTEP_LAZY
  [[nodiscard]] std::vector<int> members() const {
    return group_ != nullptr ? group_->members() : std::vector<int>{0};
  }

  /// Throws a mismatch that the signatures could not show. All ranks must call it alike.
  LOCKSTEP_LAZY_COLD [[noreturn]] void disagree(std::string_view headline, std::string_view lines,
                                                std::string_view remedy) const {
    if (group_ == nullptr)
      throw call_.make<collective_mismatch>(headline, text(lines, "\n  ", remedy));
    group_->disagree(call_, headline, lines, remedy);
    __builtin_unreachable();
  }

  /// After a mismatch: whether all ranks are here and differ only in their lists of tensors. If so,
  /// every rank gets true, and they can go on communicating until they `disagree`.
  [[nodiscard]] bool resumes_despite_lists() const noexcept {
    return group_ != nullptr && group_->resumes_despite_lists();
  }

  /// In a catch block: fails the job with that exception, and throws it again.
  [[noreturn]] LOCKSTEP_COLD void fail_and_rethrow() const {
    if (group_ != nullptr) group_->fail();
    throw;
  }

 private:
  call_info call_;
  detail::group* group_;
  const call_scope* queued_scope_;
};

}  // namespace lockstep::detail
