// A group's open scopes, and what they and its parents' add to the signature of a call.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>

#include "lockstep/comm/detail/checks/signature.hpp"

namespace lockstep::detail {

/// The group's thread uses it. Its subgroups read it from theirs, and keep it alive.
LOCKSTEP_LAZY
class basic_scope_stack {
 public:
  /// `parent` is null for the whole job.
  basic_scope_stack(std::shared_ptr<const basic_scope_stack> parent, bool compares_parents)
      : parent_(std::move(parent)), compares_parents_(compares_parents) {}

  /// Returns what `close` takes.
  std::size_t open(std::string_view name) {
    const std::scoped_lock lock(mutex_);
    const std::size_t outer_length = names_.size();
    append(names_, name);
    version_.fetch_add(1, std::memory_order_relaxed);
    return outer_length;
  }

  void close(std::size_t outer_length) noexcept {
    const std::scoped_lock lock(mutex_);
    if (outer_length < names_.size()) names_.erase(outer_length);
    version_.fetch_add(1, std::memory_order_relaxed);
  }

  /// For a call that is issued now. It takes no lock unless a scope has opened or closed.
  [[nodiscard]] const call_scope& current() {
    std::uint64_t version = 0;
    for (const basic_scope_stack* each = this; each != nullptr; each = each->parent_.get())
      version += each->version_.load(std::memory_order_relaxed);
    if (version != current_version_) update(version);
    return current_;
  }

 private:
  static void append(std::string& names, std::string_view name) {
    names.append(names.empty() || name.empty() ? "" : " > ").append(name);
  }

  void append_with_parents(std::string& names) const {
    if (parent_) parent_->append_with_parents(names);
    const std::scoped_lock lock(mutex_);
    append(names, names_);
  }

  __attribute__((noinline)) void update(std::uint64_t version) {
    with_parents_.clear();
    append_with_parents(with_parents_);
    current_ = {{}, digest().add(compares_parents_ ? with_parents_ : names_).value()};
    current_.shown.assign(with_parents_);
    current_version_ = version;
  }

  std::shared_ptr<const basic_scope_stack> parent_;
  bool compares_parents_;
  std::atomic<std::uint64_t> version_ = 1;  // Relaxed, since the names are behind the mutex.
  mutable std::mutex mutex_;                // For `names_`.
  std::string names_;
  std::string with_parents_;  // Kept for its memory.
  std::uint64_t current_version_ = 0;
  call_scope current_ = {};
};
using scope_stack = basic_scope_stack<>;

}  // namespace lockstep::detail
