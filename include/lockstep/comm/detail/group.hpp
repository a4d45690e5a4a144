// What a communicator holds. It is abstract, so that only the files which make a communicator
// compile the checks and the transports.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lockstep/core/detail/function_ref.hpp"
#include "lockstep/core/error.hpp"
#include "lockstep/tensor/axis.hpp"

namespace lockstep::detail {

struct call_scope;
struct call_terms;
class data_plane;
struct plan_order;
struct region;

/// Tries to finish a wait, for about so many seconds at most.
using wait_attempt = function_ref<bool(double seconds)>;

/// This rank's handle to a process group. `checked_group` is its implementation.
class group {
 public:
  group(const group&) = delete;
  group& operator=(const group&) = delete;
  virtual ~group() = default;

  [[nodiscard]] int rank() const noexcept { return rank_; }
  [[nodiscard]] int size() const noexcept { return static_cast<int>(members_.size()); }
  /// Each rank's number in the job.
  [[nodiscard]] const std::vector<int>& members() const noexcept { return members_; }

  /// Returns what `close_scope` takes.
  [[nodiscard]] virtual std::size_t open_scope(std::string_view name) = 0;
  virtual void close_scope(std::size_t outer_length) noexcept = 0;

  /// Numbers an unnamed plan, as `plan_registry` describes. Any thread may call it.
  [[nodiscard]] virtual std::function<plan_order()> add_plan(std::int64_t layout,
                                                             std::int64_t addresses) = 0;

  // `communicator` documents these.
  [[nodiscard]] virtual bool has_failed() const = 0;
  [[nodiscard]] virtual std::string transport_name() const = 0;
  [[nodiscard]] virtual std::vector<std::string> flight_record() const = 0;
  virtual void abort(const call_info& call, std::string_view reason) = 0;
  virtual void leave() = 0;
  [[nodiscard]] virtual bool has_left() const noexcept = 0;

  /// Starts a blocking call. It waits for the asynchronous ones, since calls must keep their order,
  /// and throws the job's first error, if this rank or any other has had one.
  virtual void enter(const call_info& call) = 0;
  /// Fails the job with the exception that is being handled.
  virtual void fail() = 0;
  /// Closes the call's entry in the flight record.
  virtual void end() noexcept = 0;

  // `collective_call` documents these. `queued_scope` is the scope in which an asynchronous call
  // was issued, and null for the others.
  virtual void begin(const call_info& call, const call_terms& terms,
                     const call_scope* queued_scope) = 0;
  virtual void exchange(const call_info& call) = 0;
  virtual void agree(const call_info& call) = 0;
  virtual void wait(const call_info& call, wait_attempt finish) = 0;
  [[nodiscard]] virtual bool has_device_plane() const noexcept = 0;
  [[nodiscard]] virtual data_plane* plane_for(const call_info& call, memory_space space) = 0;
  /// One of two lists with a region for each rank, kept so that no call allocates one.
  [[nodiscard]] virtual std::span<region> spare_regions(std::size_t which) = 0;
  /// Never returns.
  virtual void disagree(const call_info& call, std::string_view headline, std::string_view lines,
                        std::string_view remedy) = 0;
  [[nodiscard]] virtual bool resumes_despite_lists() noexcept = 0;

 protected:
  group(int rank, std::vector<int> members) noexcept : rank_(rank), members_(std::move(members)) {}

 private:
  int rank_;
  std::vector<int> members_;
};

/// Owns a communicator's group. It is not a `std::unique_ptr`, since <memory> is slow to parse.
class group_handle {
 public:
  /// For `local`, which has no group.
  constexpr group_handle() noexcept = default;
  explicit group_handle(group* owned) noexcept : group_(owned), is_local_(false) {}
  group_handle(group_handle&& other) noexcept
      : group_(std::exchange(other.group_, nullptr)), is_local_(other.is_local_) {}

  group_handle& operator=(group_handle&& other) noexcept {
    delete std::exchange(group_, std::exchange(other.group_, nullptr));
    is_local_ = other.is_local_;
    return *this;
  }
  ~group_handle() { delete group_; }

  /// Null for `local`, and after a move.
  [[nodiscard]] group* get() const noexcept { return group_; }
  [[nodiscard]] bool is_local() const noexcept { return is_local_; }

 private:
  group* group_ = nullptr;
  bool is_local_ = true;
};

}  // namespace lockstep::detail
