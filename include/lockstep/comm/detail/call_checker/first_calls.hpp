// A table in shared memory, of the first call that a rank of this machine made at each position.
// It tells a later rank, before the backend sees its call, that the server will find a mismatch.
// An entry may be overwritten, or be of another position, since the server has the last word.
#pragma once

#include <fcntl.h>
#include <sys/mman.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <string>

#include "lockstep/comm/detail/call_checker/messages.hpp"
#include "lockstep/core/detail/descriptor.hpp"

namespace lockstep::detail {

LOCKSTEP_LAZY
class basic_first_calls {
 public:
  /// It has a name, so that no rank waits for another to hand it over. Where the system gives no
  /// shared memory it stays empty, and the ranks are compared as if on different machines.
  LOCKSTEP_COLD explicit basic_first_calls(std::int64_t key)
      : name_(text("/lockstep-check-", ::geteuid(), "-", digest().add(key).value() >> 8)) {
    const descriptor file(::shm_open(name_.c_str(), O_RDWR | O_CREAT, 0600));
    if (!file || ::posix_fallocate(file.get(), 0, sizeof(table)) != 0) return;
    void* const mapped =
        ::mmap(nullptr, sizeof(table), PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
    if (mapped != MAP_FAILED) table_ = static_cast<table*>(mapped);
  }
  basic_first_calls(const basic_first_calls&) = delete;
  basic_first_calls& operator=(const basic_first_calls&) = delete;

  ~basic_first_calls() {
    remove_name();
    if (table_ != nullptr) ::munmap(table_, sizeof(table));
  }

  /// Call it once every rank has come, or the job is over, so that a killed job leaves no file.
  void remove_name() const noexcept { ::shm_unlink(name_.c_str()); }

  /// Records the first `parts` digests, and says whether an earlier rank's were different.
  bool differs(const posted_call& mine, std::size_t parts) const noexcept {
    if (table_ == nullptr) return false;
    constexpr std::uint64_t low = 0xffffffff;
    const auto [channel, sequence] = mine.position;
    const auto tag = static_cast<std::uint64_t>(digest().add(channel).add(sequence).value()) & ~low;
    auto& entry = table_->entries[static_cast<std::uint64_t>(channel ^ sequence) % capacity];
    for (std::size_t part = 0; part < parts; ++part) {
      if (mine.digests[part] == 0) continue;
      const std::uint64_t word = tag | (static_cast<std::uint64_t>(mine.digests[part]) & low);
      std::uint64_t first = entry[part].load();
      while ((first & ~low) != tag && !entry[part].compare_exchange_weak(first, word)) {
      }
      if ((first & ~low) == tag && first != word) return true;
    }
    return false;
  }

  /// The server dies or stops with rank 0, so that rank keeps its last call here too.
  void set_last_of_rank_0(const posted_call& mine) const noexcept {
    if (table_ == nullptr) return;
    table_->sequence = mine.position.sequence;
    table_->call.assign(mine.call);
    table_->place.assign(mine.place);
  }

  /// Empty if rank 0 is on another machine, or has made no call.
  [[nodiscard]] LOCKSTEP_COLD std::string last_of_rank_0() const {
    if (table_ == nullptr || table_->sequence == 0) return "";
    return text("#", table_->sequence, " ", show_call(table_->call.view(), table_->place.view()));
  }

 private:
  static constexpr std::size_t capacity = 1024;

  struct table {
    /// The high half of a word names the position, and the low half is a digest.
    std::atomic<std::uint64_t> entries[capacity][std::tuple_size_v<call_digests>];
    std::int64_t sequence;
    short_text<256> call;
    short_text<longest_place> place;
  };

  std::string name_;
  table* table_ = nullptr;
};
using first_calls = basic_first_calls<>;

}  // namespace lockstep::detail
