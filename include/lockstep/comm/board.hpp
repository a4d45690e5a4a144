// The memory that the ranks of one machine share: their mailboxes, flight records and failures.
#pragma once

#include <fcntl.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <climits>
#include <cstddef>
#include <cstdint>
#include <ctime>
#include <memory>
#include <string_view>
#include <utility>

#include "lockstep/comm/signature.hpp"
#include "lockstep/launch/rendezvous.hpp"

namespace lockstep::detail {

/// What one rank says in one round. A small payload shares the flag's cache line, so that flag,
/// signature and data cross between cores in one transfer.
struct alignas(128) mailbox {
  static constexpr std::int64_t capacity = std::int64_t{256} << 10;

  std::atomic<std::int64_t> round;  ///< Stored last, with release; it publishes the rest.
  std::int64_t digest;
  std::byte small[48];
  std::byte large[capacity];

  [[nodiscard]] std::byte* payload(std::int64_t bytes) noexcept {
    return bytes <= std::int64_t{sizeof small} ? small : large;
  }
};

/// Why the job failed, as one rank reports it.
struct failure_notice {
  std::int32_t culprit;  ///< -1 for a timeout.
  double seconds;
  rank_set missing;
  short_text<4096> reason;
};

/// One rank's part of the board. Only that rank writes it, but for the doorbell.
struct seat {
  static constexpr std::int64_t remembered_calls = 32;

  /// Rounds alternate between two mailboxes. No rank can be more than one round ahead of another,
  /// so a mailbox is never rewritten while it is read, and a round needs no closing barrier.
  mailbox mailboxes[2];
  alignas(128) std::atomic<std::uint32_t> doorbell;
  std::atomic<std::uint32_t> sleepers;
  alignas(128) std::atomic<std::int64_t> calls;  ///< How many `flight_record` has seen.
  std::atomic<bool> has_left;
  signature flight_record[remembered_calls];
  failure_notice notice;

  [[nodiscard]] signature& call(std::int64_t sequence) noexcept {
    return flight_record[sequence % remembered_calls];
  }

  void ring() noexcept {
    doorbell.fetch_add(1);
    ::syscall(SYS_futex, &doorbell, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0);
  }

  /// Sleeps for under a second, unless the doorbell has rung since it read `heard`.
  void sleep(std::uint32_t heard, double seconds) noexcept {
    const timespec nap{0, static_cast<long>(seconds * 1e9)};
    ::syscall(SYS_futex, &doorbell, FUTEX_WAIT, heard, &nap, nullptr, 0);
  }
};

struct unmap {
  std::size_t bytes;
  void operator()(void* address) const noexcept { ::munmap(address, bytes); }
};
using mapping = std::unique_ptr<void, unmap>;

/// Zeroed memory that survives `fork` as shared; or `file`'s, if that is given.
inline mapping map_shared(const context& call, std::size_t bytes, int file = -1) {
  const int flags = MAP_SHARED | (file < 0 ? MAP_ANONYMOUS : 0);
  void* const address = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, flags, file, 0);
  if (address == MAP_FAILED) call.refuse_system(text("map ", bytes, " shared bytes"), errno);
  return {address, unmap{bytes}};
}

/// All zeros is its starting state. It has no name in any file system, so it cannot be left behind,
/// and the size of /dev/shm does not limit it.
class board {
 public:
  /// For threads, and for processes that are forked later.
  board(const context& call, int size) : size_(size), memory_(map_shared(call, bytes_for(size))) {}

  /// For unrelated processes. `rank` holds a lock on its own byte of `file`, which the kernel drops
  /// when the process dies, even before it is reaped, and which a forked child does not inherit.
  board(const context& call, int size, descriptor file, int rank)
      : size_(size), file_(std::move(file)) {
    struct stat facts = {};
    if (::fstat(file_.get(), &facts) != 0 || to_size(facts.st_size) != bytes_for(size)) {
      call.refuse_launch(
          "", "rank 0 sent memory of another size; build every rank from the same lockstep");
    }
    memory_ = map_shared(call, bytes_for(size), file_.get());
    struct flock lock = lock_of(rank);
    if (::fcntl(file_.get(), F_SETLK, &lock) != 0)
      call.refuse_system("lock the shared memory", errno);
  }

  /// Its pages are reserved now, so that a shortage is an error here and never a SIGBUS later.
  static descriptor make_file(const context& call, int size) {
    descriptor file(::memfd_create("lockstep", MFD_CLOEXEC));
    int code = file ? EINTR : errno;
    while (code == EINTR)
      code = ::posix_fallocate(file.get(), 0, static_cast<off_t>(bytes_for(size)));
    if (code != 0) call.refuse_system(text("reserve ", bytes_for(size), " shared bytes"), code);
    return file;
  }

  [[nodiscard]] int size() const noexcept { return size_; }
  [[nodiscard]] const descriptor& file() const noexcept { return file_; }
  [[nodiscard]] seat& operator[](int rank) const noexcept {
    return reinterpret_cast<seat*>(&common() + 1)[rank];
  }

  /// Rank 0 says so once every rank holds its lock or has died.
  void declare_all_seated() const noexcept { common().all_seated.store(true); }

  /// Only for a board with a file. Forked ranks are watched by their parent instead.
  [[nodiscard]] bool has_died(int rank) const noexcept {
    if (!file_ || (rank != 0 && !common().all_seated.load())) return false;
    struct flock lock = lock_of(rank);
    return ::fcntl(file_.get(), F_GETLK, &lock) == 0 && lock.l_type == F_UNLCK;
  }

  /// The rank whose notice came first, or -1.
  [[nodiscard]] int first_reporter() const noexcept { return common().first_reporter.load() - 1; }

  /// Fails the job, unless it has failed already. The notice is complete before it can be found, so
  /// a reporter that dies halfway leaves nothing half written.
  void report(int reporter, failure_notice notice, std::string_view reason) const noexcept {
    if (first_reporter() >= 0) return;
    notice.reason.assign(reason);
    (*this)[reporter].notice = notice;
    int nobody = 0;
    common().first_reporter.compare_exchange_strong(nobody, reporter + 1);
    for (int rank = 0; rank < size_; ++rank) (*this)[rank].ring();
  }

  void blame(int reporter, int culprit, std::string_view reason) const noexcept {
    report(reporter, {culprit, 0, {}, {}}, reason);
  }

 private:
  struct alignas(128) common_part {
    std::atomic<int> first_reporter;  // Plus one.
    std::atomic<bool> all_seated;
  };
  static_assert(std::atomic<std::int64_t>::is_always_lock_free,
                "atomics must work across processes");

  static std::size_t bytes_for(int size) noexcept {
    return sizeof(common_part) + to_size(size) * sizeof(seat);
  }

  static struct flock lock_of(int rank) noexcept {
    struct flock lock = {};
    lock.l_type = F_WRLCK;
    lock.l_whence = SEEK_SET;
    lock.l_start = rank;
    lock.l_len = 1;
    return lock;
  }

  [[nodiscard]] common_part& common() const noexcept {
    return *static_cast<common_part*>(memory_.get());
  }

  int size_;
  descriptor file_;
  mapping memory_ = {nullptr, unmap{0}};
};

}  // namespace lockstep::detail
