// The memory that the ranks of one machine share: their flight records, failures and mailboxes.
#pragma once

#include <fcntl.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <climits>
#include <cstddef>
#include <cstdint>
#include <ctime>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>

#include "lockstep/comm/detail/bootstrap/descriptor.hpp"
#include "lockstep/comm/detail/transport/shm/group.hpp"
#include "lockstep/comm/detail/transport/transport.hpp"
#include "lockstep/core/detail/clock.hpp"

namespace lockstep::detail {

/// What belongs to one rank, whichever group it is busy in. Others write only its doorbell.
struct berth {
  alignas(128) std::atomic<std::uint32_t> doorbell;
  alignas(128) std::atomic<pid_t> process;
  std::atomic<bool> has_note;
  seqlocked<wait_note> note;
  failure_notice notice;
  alignas(128) flight_ring record;

  /// Wakes those that sleep on any of the `tones`.
  void ring(std::uint32_t tones = FUTEX_BITSET_MATCH_ANY) noexcept {
    doorbell.fetch_add(1);
    ::syscall(SYS_futex, &doorbell, FUTEX_WAKE_BITSET, INT_MAX, nullptr, nullptr, tones);
  }

  /// Sleeps until a time by `now()`, unless the doorbell has rung since it read `heard`.
  void sleep(std::uint32_t heard, std::uint32_t tone, double until) noexcept {
    const auto seconds = static_cast<std::time_t>(until);
    const timespec end{seconds, static_cast<long>((until - static_cast<double>(seconds)) * 1e9)};
    ::syscall(SYS_futex, &doorbell, FUTEX_WAIT_BITSET, heard, &end, nullptr, tone);
  }
};

struct unmap {
  std::size_t bytes;
  void operator()(void* address) const noexcept { ::munmap(address, bytes); }
};
using mapping = std::unique_ptr<void, unmap>;

/// Zeroed memory that survives `fork` as shared; or a part of `file`, if that is given.
LOCKSTEP_LAZY
mapping map_shared(const call_info& call, std::size_t bytes, int file = -1,
                   std::int64_t offset = 0) {
  const int flags = MAP_SHARED | (file < 0 ? MAP_ANONYMOUS : 0);
  void* const address = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, flags, file, offset);
  if (address == MAP_FAILED) call.refuse_system(text("map ", bytes, " shared bytes"), errno);
  return {address, unmap{bytes}};
}

/// Whether a signal or a debugger has stopped a process, by what /proc says after its name.
LOCKSTEP_COLD bool is_stopped(pid_t process) {
  const descriptor file(::open(text("/proc/", process, "/stat").c_str(), O_RDONLY | O_CLOEXEC));
  char line[128];
  const ssize_t length = file ? ::read(file.get(), line, sizeof line) : 0;
  const std::string_view facts(line, to_size(std::max<ssize_t>(length, 0)));
  const std::size_t name_end = facts.rfind(") ");
  return name_end != std::string_view::npos && name_end + 2 < facts.size() &&
         (facts[name_end + 2] == 'T' || facts[name_end + 2] == 't');
}

/// All zeros is its starting state. It has no name in any file system, so it cannot be left behind,
/// other users cannot open it, and the size of /dev/shm does not limit it.
class shm_segment {
 public:
  /// For threads, and for processes that are forked later and watched by their parent.
  shm_segment(const call_info& call, int size) : size_(size), file_(make_file(call, size)) {
    memory_ = map_shared(call, bytes_for(size), file_.get());
  }

  /// For unrelated processes. `rank` holds a lock on its own byte of `file`, which the kernel drops
  /// when the process dies, even before it is reaped, and which a forked child does not inherit.
  shm_segment(const call_info& call, int size, descriptor file, int rank)
      : size_(size), file_(std::move(file)), has_locks_(true) {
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

  static descriptor make_file(const call_info& call, int size) {
    descriptor file(::memfd_create("lockstep", MFD_CLOEXEC));
    if (!file || ::fchmod(file.get(), S_IRUSR | S_IWUSR) != 0)
      call.refuse_system("create shared memory", errno);
    reserve(call, file, 0, bytes_for(size));
    return file;
  }

  /// What a job of `size` ranks takes in all, before any `split`.
  static std::size_t bytes_for(int size) noexcept {
    return whole_pages(room_offset(size) + room::bytes_for(size));
  }

  [[nodiscard]] int size() const noexcept { return size_; }
  [[nodiscard]] const descriptor& file() const noexcept { return file_; }
  [[nodiscard]] berth& operator[](int rank) const noexcept {
    return reinterpret_cast<berth*>(&common() + 1)[rank];
  }

  /// The room of all the board's ranks.
  [[nodiscard]] room main_room() const noexcept {
    return {static_cast<std::byte*>(memory_.get()) + room_offset(size_), size_};
  }

  /// Makes a room for a subgroup, and returns its place in the file.
  [[nodiscard]] std::int64_t add_room(const call_info& call, int ranks) const {
    const std::size_t bytes = whole_pages(room::bytes_for(ranks));
    const auto place =
        static_cast<std::int64_t>(bytes_for(size_) + common().added.fetch_add(bytes));
    reserve(call, file_, place, bytes);
    return place;
  }

  /// Threads get the same address, so that a race detector can follow them.
  [[nodiscard]] std::shared_ptr<void> map_room(const call_info& call, std::int64_t place,
                                               int ranks) const {
    const std::scoped_lock lock(mutex_);
    std::erase_if(rooms_, [](const auto& each) { return each.second.expired(); });
    std::shared_ptr<void> memory = rooms_[place].lock();
    if (!memory)
      rooms_[place] = memory = map_shared(call, room::bytes_for(ranks), file_.get(), place);
    return memory;
  }

  void free_room(std::int64_t place, int ranks) const noexcept {
    static_cast<void>(::fallocate(file_.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, place,
                                  static_cast<off_t>(whole_pages(room::bytes_for(ranks)))));
  }

  /// Rank 0 says so once every rank holds its lock or has died.
  void declare_all_seated() const noexcept { common().all_seated.store(true); }

  /// `dead` only on a board with locks. It takes system calls, and more of them to tell `stopped`.
  [[nodiscard]] presence presence_of(int rank, bool tell_stopped) const {
    pid_t process = (*this)[rank].process.load();
    if (has_locks_) {
      struct flock lock = lock_of(rank);
      if (::fcntl(file_.get(), F_GETLK, &lock) != 0) return presence::alive;
      if (lock.l_type == F_UNLCK)
        return rank == 0 || common().all_seated.load() ? presence::dead : presence::alive;
      process = lock.l_pid;  // As this process's namespace numbers it.
    }
    return tell_stopped && process > 0 && process != ::getpid() && is_stopped(process)
               ? presence::stopped
               : presence::alive;
  }

  /// The rank whose notice came first, or -1.
  [[nodiscard]] int first_reporter() const noexcept { return common().first_reporter.load() - 1; }

  [[nodiscard]] const failure_notice* first_report() const noexcept {
    const int reporter = first_reporter();
    return reporter < 0 ? nullptr : &(*this)[reporter].notice;
  }

  /// Fails the job, unless it has failed already. The notice is complete before it can be found, so
  /// a reporter that dies halfway leaves nothing half written. One thread at a time speaks for it.
  void report(int reporter, const failure_notice& notice) const noexcept {
    if (first_reporter() >= 0) return;
    (*this)[reporter].notice = notice;
    int nobody = 0;
    common().first_reporter.compare_exchange_strong(nobody, reporter + 1);
    for (int rank = 0; rank < size_; ++rank) (*this)[rank].ring();
  }

  /// Reports for a rank that cannot speak for itself.
  void blame(int culprit, std::string_view reason) const noexcept {
    report(culprit, failure_notice::of_rank(culprit, reason));
  }

  /// How many ranks have a note posted.
  [[nodiscard]] std::atomic<int>& note_count() const noexcept { return common().notes; }

 private:
  // These are seldom written, so they are all sequentially consistent.
  struct alignas(128) common_part {
    std::atomic<int> first_reporter;  // Plus one.
    std::atomic<bool> all_seated;
    std::atomic<std::size_t> added;
    std::atomic<int> notes;
  };
  static_assert(std::atomic<std::int64_t>::is_always_lock_free,
                "atomics must work across processes");

  static std::size_t whole_pages(std::size_t bytes) noexcept {
    constexpr std::size_t largest_page = 64 << 10;
    return (bytes + largest_page - 1) / largest_page * largest_page;
  }

  static std::size_t room_offset(int size) noexcept {
    return sizeof(common_part) + to_size(size) * sizeof(berth);
  }

  /// Takes the pages now, so that a shortage is an error here and never a SIGBUS later.
  static void reserve(const call_info& call, const descriptor& file, std::int64_t place,
                      std::size_t bytes) {
    rlimit limit = {};  // Going past it would raise SIGXFSZ.
    if (::getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < to_size(place) + bytes) {
      call.refuse_launch("", text("cannot reserve ", to_size(place) + bytes,
                                  " shared bytes, since files are limited to ", limit.rlim_cur,
                                  "; raise `ulimit -f`"));
    }
    int code = EINTR;
    while (code == EINTR) code = ::posix_fallocate(file.get(), place, static_cast<off_t>(bytes));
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

  [[nodiscard]] common_part& common() const noexcept {
    return *static_cast<common_part*>(memory_.get());
  }

  int size_;
  descriptor file_;
  bool has_locks_ = false;
  mapping memory_ = {nullptr, unmap{0}};
  mutable std::mutex mutex_;
  mutable std::map<std::int64_t, std::weak_ptr<void>> rooms_;
};

}  // namespace lockstep::detail
