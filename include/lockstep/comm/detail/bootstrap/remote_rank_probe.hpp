// Notices ranks on other machines, for a rank 0 that was told `localhost` while they were told its
// real name. Older Kubeflow operators start jobs so.
#pragma once

#include <sys/socket.h>

#include <string_view>

#include "lockstep/comm/detail/bootstrap/tcp_config.hpp"

namespace lockstep::detail {

LOCKSTEP_LAZY
class basic_remote_rank_probe {
 public:
  explicit basic_remote_rank_probe(const world_description& world) noexcept
      : job_(world.job),
        is_needed_(world.launcher == launcher_kind::variables && !world.local_size &&
                   is_localhost(world.master_address)) {}

  /// Whether a relay of this job has called the job's port, which it will do again. The port opens
  /// only after a second, so a job of one machine seldom has it open.
  LOCKSTEP_COLD bool has_caller() {
    if (!is_needed_ || now() < opens_at_) return false;
    if (!listener_) listener_ = listen_everywhere(port_of_job(job_));
    if (!listener_) return false;
    const descriptor caller = accept_socket(listener_);
    if (!caller || !wait_for_socket(caller, max_sleep)) return false;
    char bytes[1024];
    const ssize_t length = ::recv(caller.get(), bytes, sizeof bytes, 0);
    if (length <= 0) return false;
    try {
      const frame first =
          parse_frame({bytes, static_cast<std::size_t>(length)}, job_, sizeof bytes);
      return first && first.kind == frame_kind::hello;
    } catch (const bad_frame&) {
      return false;
    }
  }

 private:
  std::int64_t job_;
  bool is_needed_;
  double opens_at_ = now() + 1;
  descriptor listener_;
};
using remote_rank_probe = basic_remote_rank_probe<>;

}  // namespace lockstep::detail
