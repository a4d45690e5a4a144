// The memory that the ranks of one machine share. It holds a header, each rank's flight record and
// failure, the whole job's `shm_group`, and then those of the subgroups.
#pragma once

#include <fcntl.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <climits>
#include <cstddef>
#include <cstdint>
#include <ctime>
#include <forward_list>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>

#include "lockstep/comm/detail/transport/shm/group.hpp"
#include "lockstep/comm/detail/transport/transport.hpp"
#include "lockstep/core/detail/clock.hpp"
#include "lockstep/core/detail/descriptor.hpp"
#include "lockstep/core/detail/signals.hpp"

namespace lockstep::detail {

/// What belongs to one rank, whichever group it is busy in. Others write only `wake_count`.
struct rank_state {
  alignas(128) std::atomic<std::uint32_t> wake_count;  ///< The futex on which others wait for it.
  alignas(128) std::atomic<pid_t> process;
  std::atomic<bool> has_wait;
  seqlocked<wait_record> wait;
  failure_record failure;
  alignas(128) flight_ring record;

  /// Wakes the sleepers whose mask has a bit in common with this one.
  void wake(std::uint32_t wake_mask = FUTEX_BITSET_MATCH_ANY) noexcept {
    wake_count.fetch_add(1);
    ::syscall(SYS_futex, &wake_count, FUTEX_WAKE_BITSET, INT_MAX, nullptr, nullptr, wake_mask);
  }

  /// Sleeps towards a time by `now()`, unless `wake_count` is no longer `seen_count`.
  void futex_wait(std::uint32_t seen_count, std::uint32_t wake_mask, double until) noexcept {
    const double at = steady_seconds() + sleep_seconds_until(until);
    const auto seconds = static_cast<std::time_t>(at);
    const timespec end{seconds, static_cast<long>((at - static_cast<double>(seconds)) * 1e9)};
    ::syscall(SYS_futex, &wake_count, FUTEX_WAIT_BITSET, seen_count, &end, nullptr, wake_mask);
  }
};

struct unmap {
  std::size_t bytes;
  void operator()(void* address) const noexcept { ::munmap(address, bytes); }
};
using mapping = std::unique_ptr<void, unmap>;

/// The mapping of a subgroup's `shm_group`, and its offset in the segment's file.
struct subgroup_memory {
  mapping memory;
  std::int64_t offset;
};

/// Zeroed memory that survives `fork` as shared; or a part of `file`, if that is given.
LOCKSTEP_LAZY_COLD mapping map_shared(const call_info& call, std::size_t bytes, int file = -1,
                                      std::int64_t offset = 0) {
  const int flags = MAP_SHARED | (file < 0 ? MAP_ANONYMOUS : 0);
  void* const address = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, flags, file, offset);
  if (address == MAP_FAILED) call.refuse_system(text("map ", bytes, " shared bytes"), errno);
  return {address, unmap{bytes}};
}

/// Whether a signal or a debugger has stopped a process, by what /proc says after its name.
LOCKSTEP_LAZY_COLD bool is_stopped(pid_t process) {
  const descriptor file(::open(text("/proc/", process, "/stat").c_str(), O_RDONLY | O_CLOEXEC));
  char line[128];
  const ssize_t length = file ? ::read(file.get(), line, sizeof line) : 0;
  const std::string_view stat_line(line, to_size(std::max<ssize_t>(length, 0)));
  const std::size_t name_end = stat_line.rfind(") ");
  return name_end != std::string_view::npos && name_end + 2 < stat_line.size() &&
         (stat_line[name_end + 2] == 'T' || stat_line[name_end + 2] == 't');
}

/// All zeros is its starting state. It has no name in any file system, so it cannot be left behind,
/// other users cannot open it, and the size of /dev/shm does not limit it.
LOCKSTEP_LAZY
class basic_shm_segment {
 public:
  /// For threads, and for processes that are forked later and watched by their parent.
  LOCKSTEP_COLD basic_shm_segment(const call_info& call, int size)
      : size_(size), file_(make_file(call, size)) {
    memory_ = map_shared(call, bytes_for(size), file_.get());
  }

  /// For unrelated processes. `rank` holds a lock on its own byte of `file`, which the kernel drops
  /// when the process dies, even before it is reaped, and which a forked child does not inherit.
  LOCKSTEP_COLD basic_shm_segment(const call_info& call, int size, descriptor file, int rank)
      : size_(size), file_(std::move(file)), has_locks_(true) {
    struct stat status = {};
    if (::fstat(file_.get(), &status) != 0 || to_size(status.st_size) != bytes_for(size)) {
      call.refuse_launch(
          "", "rank 0 sent memory of another size; build every rank from the same lockstep");
    }
    memory_ = map_shared(call, bytes_for(size), file_.get());
    struct flock lock = lock_of(rank);
    if (::fcntl(file_.get(), F_SETLK, &lock) != 0)
      call.refuse_system("lock the shared memory", errno);
  }

  static descriptor make_file(const call_info& call, int size) {
    return make_file_of(call, bytes_for(size));
  }

  LOCKSTEP_COLD static descriptor make_file_of(const call_info& call, std::size_t bytes) {
    descriptor file(::memfd_create("lockstep", MFD_CLOEXEC));
    if (!file || ::fchmod(file.get(), S_IRUSR | S_IWUSR) != 0)
      call.refuse_system("create shared memory", errno);
    reserve(call, file, 0, bytes);
    return file;
  }

  /// What a job of `size` ranks takes in all, before any `split`.
  static std::size_t bytes_for(int size) noexcept {
    return whole_pages(world_offset(size) + shm_group::bytes_for(size));
  }

  [[nodiscard]] int size() const noexcept { return size_; }
  [[nodiscard]] const descriptor& file() const noexcept { return file_; }
  [[nodiscard]] rank_state& operator[](int rank) const noexcept {
    return reinterpret_cast<rank_state*>(&header() + 1)[rank];
  }

  /// The group of all the segment's ranks.
  [[nodiscard]] shm_group world_group() const noexcept {
    return {static_cast<std::byte*>(memory_.get()) + world_offset(size_), size_};
  }

  /// Adds memory for a subgroup, and returns its offset in the file. It reuses a range that this
  /// process has added before, or else the file would grow past `ulimit -f`.
  [[nodiscard]] std::int64_t add_group(const call_info& call, int ranks) const {
    const std::size_t bytes = whole_pages(shm_group::bytes_for(ranks));
    const std::scoped_lock lock(mutex_);
    auto range = added_.begin();
    while (range != added_.end() && (range->bytes != bytes || is_in_use(range->offset))) ++range;
    if (range == added_.end()) {
      const std::size_t end = bytes_for(size_) + header().added.fetch_add(bytes);
      added_.push_front({static_cast<std::int64_t>(end), bytes});
      range = added_.begin();
    }
    // This waits for a `free_group` that is under way, since both take the file's lock.
    reserve(call, file_, range->offset, bytes);
    if (::pwrite(file_.get(), "\1", 1, range->offset + shm_group::in_use_byte) != 1)
      call.refuse_system("write to the shared memory", errno);
    mapped_.remove_if([&](const auto& each) {
      const auto memory = each.lock();
      return memory && memory->offset == range->offset;
    });
    return range->offset;
  }

  /// Threads get the same address, so that a race detector can follow them.
  [[nodiscard]] std::shared_ptr<const subgroup_memory> map_group(const call_info& call,
                                                                 std::int64_t offset,
                                                                 int ranks) const {
    const std::scoped_lock lock(mutex_);
    mapped_.remove_if([](const auto& each) { return each.expired(); });
    for (const auto& each : mapped_) {
      if (auto memory = each.lock(); memory && memory->offset == offset) return memory;
    }
    auto memory = std::make_shared<const subgroup_memory>(subgroup_memory{
        map_shared(call, shm_group::bytes_for(ranks), file_.get(), offset), offset});
    mapped_.emplace_front(memory);
    return memory;
  }

  void free_group(std::int64_t offset, int ranks) const noexcept {
    static_cast<void>(::fallocate(file_.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset,
                                  static_cast<off_t>(whole_pages(shm_group::bytes_for(ranks)))));
  }

  /// Rank 0 calls it once every rank holds its lock or has died.
  void mark_all_attached() const noexcept { header().all_attached.store(true); }

  /// Only a segment with locks gives `dead`. It takes system calls, and more to tell `stopped`.
  [[nodiscard]] liveness liveness_of(int rank, bool tell_stopped) const {
    pid_t process = (*this)[rank].process.load();
    if (has_locks_) {
      struct flock lock = lock_of(rank);
      if (::fcntl(file_.get(), F_GETLK, &lock) != 0) return liveness::alive;
      if (lock.l_type == F_UNLCK)
        return rank == 0 || header().all_attached.load() ? liveness::dead : liveness::alive;
      process = lock.l_pid;  // As this process's namespace numbers it.
    }
    return tell_stopped && process > 0 && process != ::getpid() && is_stopped(process)
               ? liveness::stopped
               : liveness::alive;
  }

  /// The rank whose failure came first, or -1.
  [[nodiscard]] int first_reporter() const noexcept { return header().first_reporter.load() - 1; }

  [[nodiscard]] const failure_record* first_report() const noexcept {
    const int reporter = first_reporter();
    return reporter < 0 ? nullptr : &(*this)[reporter].failure;
  }

  /// Fails the job, unless it has failed already. The failure is complete before it can be found,
  /// so a reporter that dies halfway leaves nothing half written. One thread at a time reports for
  /// a rank.
  void report(int reporter, const failure_record& failure) const noexcept {
    if (first_reporter() >= 0) return;
    (*this)[reporter].failure = failure;
    int nobody = 0;
    header().first_reporter.compare_exchange_strong(nobody, reporter + 1);
    for (int rank = 0; rank < size_; ++rank) (*this)[rank].wake();
  }

  /// Reports for a rank that is dead or never started.
  void report_for(int culprit, std::string_view reason) const noexcept {
    report(culprit, failure_record::of_rank(culprit, reason));
  }

  /// How many ranks have published a wait.
  [[nodiscard]] std::atomic<int>& wait_count() const noexcept { return header().waits; }

 private:
  struct file_range {
    std::int64_t offset;
    std::size_t bytes;
  };

  // These are seldom written, so they are all sequentially consistent.
  struct alignas(128) segment_header {
    std::atomic<int> first_reporter;  // Plus one.
    std::atomic<bool> all_attached;
    std::atomic<std::size_t> added;  // Bytes, for subgroups.
    std::atomic<int> waits;
  };
  static_assert(std::atomic<std::int64_t>::is_always_lock_free,
                "atomics must work across processes");

  static std::size_t whole_pages(std::size_t bytes) noexcept {
    constexpr std::size_t largest_page = 64 << 10;
    return (bytes + largest_page - 1) / largest_page * largest_page;
  }

  /// `free_group` zeroes the byte.
  [[nodiscard]] bool is_in_use(std::int64_t offset) const noexcept {
    char byte = 1;
    return ::pread(file_.get(), &byte, 1, offset + shm_group::in_use_byte) != 1 || byte != 0;
  }

  static std::size_t world_offset(int size) noexcept {
    return sizeof(segment_header) + to_size(size) * sizeof(rank_state);
  }

  /// Takes the pages now, so that a shortage is an error here and never a SIGBUS later.
  LOCKSTEP_COLD static void reserve(const call_info& call, const descriptor& file,
                                    std::int64_t offset, std::size_t bytes) {
    rlimit limit = {};  // Going past it would raise SIGXFSZ.
    if (::getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < to_size(offset) + bytes) {
      call.refuse_launch("", text("cannot reserve ", to_size(offset) + bytes,
                                  " shared bytes, since files are limited to ", limit.rlim_cur,
                                  "; raise `ulimit -f`"));
    }
    const signals_blocked blocked;  // A signal undoes the work, so frequent ones would starve it.
    int code = EINTR;
    while (code == EINTR) code = ::posix_fallocate(file.get(), offset, static_cast<off_t>(bytes));
    if (code != 0) call.refuse_system(text("reserve ", bytes, " shared bytes"), code);
  }

  static struct flock lock_of(int rank) noexcept {
    struct flock lock = {};
    lock.l_type = F_WRLCK;
    lock.l_whence = SEEK_SET;
    lock.l_start = rank;
    lock.l_len = 1;
    return lock;
  }

  [[nodiscard]] segment_header& header() const noexcept {
    return *static_cast<segment_header*>(memory_.get());
  }

  int size_;
  descriptor file_;
  bool has_locks_ = false;
  mapping memory_ = {nullptr, unmap{0}};
  mutable std::mutex mutex_;
  mutable std::forward_list<file_range> added_;
  mutable std::forward_list<std::weak_ptr<const subgroup_memory>> mapped_;
};
using shm_segment = basic_shm_segment<>;

}  // namespace lockstep::detail
