// The failure channel over MPI: the messages that ranks send outside their collectives, to report a
// failure, a wait, a mismatched signature, or that they leave.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

#include "lockstep/comm/detail/transport/mpi/requests.hpp"
#include "lockstep/comm/detail/transport/transport.hpp"

namespace lockstep::detail {

/// It has no thread: messages move when the rank waits in a call, or asks `has_failed`.
class mpi_failure_channel final : public failure_channel {
 public:
  /// How many rounds a rank had announced to this one when it left a group.
  struct departure {
    std::int64_t channel;
    std::int64_t group_rounds;
    std::int64_t pair_rounds;
  };

  /// `comm` is ours alone. It is never freed: a message that nobody received could otherwise turn
  /// up in a later communicator. The channel must live until `MPI_Finalize`; see finalize.hpp.
  explicit mpi_failure_channel(MPI_Comm comm) : comm_(comm) {
    int level = 0;
    check_mpi(MPI_Comm_set_errhandler(comm_, MPI_ERRORS_RETURN), "MPI_Comm_set_errhandler");
    MPI_Comm_rank(comm_, &rank_);
    MPI_Comm_size(comm_, &size_);
    MPI_Query_thread(&level);
    allows_threads_ = level == MPI_THREAD_MULTIPLE;
    open_peers_ = size_ - 1;
    post_receive();
  }

  mpi_failure_channel(const mpi_failure_channel&) = delete;
  mpi_failure_channel& operator=(const mpi_failure_channel&) = delete;

  ~mpi_failure_channel() override = default;

  [[nodiscard]] MPI_Comm comm() const noexcept { return comm_; }
  [[nodiscard]] int rank() const noexcept { return rank_; }
  [[nodiscard]] int size() const noexcept { return size_; }
  [[nodiscard]] bool allows_threads() const noexcept { return allows_threads_; }

  /// Below `MPI_THREAD_MULTIPLE`, only the thread that made the last collective may call MPI.
  void set_calling_thread() noexcept {
    calling_thread_.store(std::this_thread::get_id(), std::memory_order_relaxed);
  }

  /// The first of two tags on which this rank receives a new group's rounds.
  int new_tags(const call_info& call) {
    const std::scoped_lock lock(mutex_);
    int* highest = nullptr;
    int is_known = 0;
    MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, static_cast<void*>(&highest), &is_known);
    if (next_tag_ >= (is_known != 0 ? *highest : 32767) - 1) {
      call.refuse("comm", text("out of MPI tags after ", next_tag_ / 2, " groups"),
                  "split once, and keep the groups");
    }
    return std::exchange(next_tag_, next_tag_ + 2);
  }

  void report(const failure_record& notice) noexcept override {
    const std::scoped_lock lock(mutex_);
    if (first_report() != nullptr) return;
    store_notice(notice);
    must_send_notice_ = true;
    if (may_call_mpi()) ignoring_errors([&] { send_notice(); });
  }

  [[nodiscard]] const failure_record* first_report() const noexcept override {
    return has_notice_.load(std::memory_order_acquire) ? &notice_ : nullptr;
  }

  void poll() override {
    if (!may_call_mpi()) return;
    const std::scoped_lock lock(mutex_);
    send_notice();
    for (MPI_Status status; open_peers_ > 0 && is_complete(receiving_, &status); post_receive())
      handle_message(status.MPI_SOURCE);
    outgoing_.remove_if([](pending_send& sent) { return is_complete(sent.request); });
  }

  void publish_wait(const wait_record* note) override {
    const std::scoped_lock lock(mutex_);
    ignoring_errors(
        [&] { note != nullptr ? send_to_all(kind::note, *note) : send_to_all(kind::no_note, 0); });
  }

  [[nodiscard]] std::vector<wait_record> published_waits() override {
    const std::scoped_lock lock(mutex_);
    std::vector<wait_record> posted;
    posted.reserve(waits_.size());
    for (const auto& [rank, note] : waits_) posted.push_back(note);
    return posted;
  }

  void send_signature(int to, const signature& call) {
    const std::scoped_lock lock(mutex_);
    send(to, serialize(kind::call, call));
  }

  [[nodiscard]] std::optional<signature> last_call(int rank) {
    const std::scoped_lock lock(mutex_);
    if (const auto sent = signatures_.find(rank); sent != signatures_.end()) return sent->second;
    const auto note = waits_.find(rank);
    return note != waits_.end() ? std::optional(note->second.call) : std::nullopt;
  }

  /// Any notice goes first, even another rank's, so that nobody takes the departure for the cause.
  void send_departure(int to, const departure& rounds) noexcept {
    const std::scoped_lock lock(mutex_);
    ignoring_errors([&] {
      if (first_report() != nullptr) send(to, serialize(kind::notice, notice_));
      send(to, serialize(kind::departure, rounds));
    });
  }

  [[nodiscard]] std::optional<departure> departure_of(int rank, std::int64_t channel) {
    const std::scoped_lock lock(mutex_);
    const auto found = departures_.find({rank, channel});
    return found != departures_.end() ? std::optional(found->second) : std::nullopt;
  }

  /// Small messages leave at once unless a peer has stopped reading, so this waits only a moment.
  void flush() noexcept {
    ignoring_errors([&] {
      for (const double began = now(); poll(), !is_flushed() && now() < began + 0.5;)
        back_off(now() - began);
    });
  }

  /// `close` calls `leave`, unless the group has been removed by then.
  void add_group(const void* group, std::function<void()> leave) {
    const std::scoped_lock lock(mutex_);
    groups_[group] = std::move(leave);
  }

  void remove_group(const void* group) noexcept {
    const std::scoped_lock lock(mutex_);
    groups_.erase(group);
  }

  /// Leaves the groups that are still open, and sends each peer this rank's last message.
  void close() noexcept {
    set_calling_thread();
    std::unique_lock lock(mutex_);
    const auto open = std::exchange(groups_, {});
    lock.unlock();
    for (const auto& [group, leave] : open) leave();
    lock.lock();
    ignoring_errors([&] {
      send_notice();
      send_to_all(kind::last, 0);
    });
    is_closed_ = true;
  }

  /// After `close`: receives up to each peer's last message, for `seconds` at most.
  void drain(double seconds) noexcept {
    ignoring_errors([&] {
      const double began = now();
      while (poll(), (open_peers_ > 0 || !is_flushed()) && now() < began + seconds) {
        back_off(now() - began);
      }
    });
    abandon_request(receiving_, true);
    for (pending_send& unsent : outgoing_) abandon_request(unsent.request, false);
  }

 private:
  enum class kind : std::int64_t { notice, note, no_note, call, departure, last };
  using shared_bytes = std::shared_ptr<std::vector<std::byte>>;

  struct pending_send {
    shared_bytes contents;
    MPI_Request request = MPI_REQUEST_NULL;
  };

  static constexpr int control_tag = 0;
  static constexpr std::size_t longest_message =
      sizeof(kind) + std::max(sizeof(failure_record), sizeof(wait_record));

  /// For a rank that is already failing or leaving. If MPI fails too, the deadline still holds.
  template <class Body>
  static void ignoring_errors(const Body& body) noexcept {
    try {
      body();
    } catch (const std::exception&) {
      return;
    }
  }

  [[nodiscard]] bool may_call_mpi() const noexcept {
    return (allows_threads_ ||
            calling_thread_.load(std::memory_order_relaxed) == std::this_thread::get_id()) &&
           mpi_is_running();
  }

  [[nodiscard]] bool is_flushed() {
    const std::scoped_lock lock(mutex_);
    return outgoing_.empty();
  }

  void store_notice(const failure_record& notice) noexcept {
    notice_ = notice;
    has_notice_.store(true, std::memory_order_release);  // Publishes `notice_`.
  }

  template <class Body>
  static shared_bytes serialize(kind what, const Body& body) {
    auto bytes = std::make_shared<std::vector<std::byte>>(sizeof what + sizeof body);
    std::memcpy(bytes->data(), &what, sizeof what);
    std::memcpy(bytes->data() + sizeof what, &body, sizeof body);
    return bytes;
  }

  template <class Body>
  [[nodiscard]] Body deserialize(std::size_t offset = sizeof(kind)) const noexcept {
    Body body;
    std::memcpy(&body, incoming_.data() + offset, sizeof body);
    return body;
  }

  void send(int to, const shared_bytes& contents) {
    if (is_closed_) return;
    pending_send& next = outgoing_.emplace_back(pending_send{contents});
    check_mpi(MPI_Isend(contents->data(), static_cast<int>(contents->size()), MPI_BYTE, to,
                        control_tag, comm_, &next.request),
              "MPI_Isend");
    if (is_complete(next.request)) outgoing_.pop_back();
  }

  template <class Body>
  void send_to_all(kind what, const Body& body) {
    const shared_bytes contents = serialize(what, body);
    for (int peer = 0; peer < size_; ++peer) {
      if (peer != rank_) send(peer, contents);
    }
  }

  void send_notice() {
    if (std::exchange(must_send_notice_, false)) send_to_all(kind::notice, notice_);
  }

  void post_receive() {
    if (open_peers_ == 0) return;
    check_mpi(MPI_Irecv(incoming_.data(), static_cast<int>(longest_message), MPI_BYTE,
                        MPI_ANY_SOURCE, control_tag, comm_, &receiving_),
              "MPI_Irecv");
  }

  void handle_message(int from) {
    switch (deserialize<kind>(0)) {
      case kind::notice:
        if (first_report() == nullptr) store_notice(deserialize<failure_record>());
        break;
      case kind::note: waits_[from] = deserialize<wait_record>(); break;
      case kind::no_note: waits_.erase(from); break;
      case kind::call: signatures_[from] = deserialize<signature>(); break;
      case kind::departure:
        departures_[{from, deserialize<departure>().channel}] = deserialize<departure>();
        break;
      case kind::last: --open_peers_; break;
    }
  }

  MPI_Comm comm_;
  int rank_ = 0;
  int size_ = 0;
  bool allows_threads_ = false;
  std::atomic<std::thread::id> calling_thread_ = std::this_thread::get_id();
  std::atomic<bool> has_notice_ = false;
  std::mutex mutex_;  // For all that follows.
  failure_record notice_ = {};
  bool must_send_notice_ = false;
  bool is_closed_ = false;
  int open_peers_ = 0;  // Those whose last message has not come.
  std::map<const void*, std::function<void()>> groups_;
  int next_tag_ = control_tag + 1;
  std::vector<std::byte> incoming_ = std::vector<std::byte>(longest_message);
  MPI_Request receiving_ = MPI_REQUEST_NULL;
  std::list<pending_send> outgoing_;
  std::map<int, wait_record> waits_;
  std::map<int, signature> signatures_;
  std::map<std::pair<int, std::int64_t>, departure> departures_;
};

}  // namespace lockstep::detail
