// Child processes that do not outlive this one.
#pragma once

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <exception>
#include <functional>
#include <iostream>
#include <string>
#include <system_error>

namespace grpo {

/// The name that `ps` and `top` show.
inline void name_process(const std::string& name) { ::prctl(PR_SET_NAME, name.c_str()); }

/// Runs `body` in a fork. Make it before the program starts a thread or uses CUDA.
class child_process {
 public:
  child_process(const std::string& name, const std::function<void()>& body) {
    const pid_t parent = ::getpid();
    id_ = ::fork();
    if (id_ < 0) throw std::system_error(errno, std::generic_category(), "cannot start " + name);
    if (id_ > 0) return;
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (::getppid() != parent) ::_exit(1);
    name_process(name);
    try {
      body();
    } catch (const std::exception& fault) {
      std::cerr << name + ": " + fault.what() + '\n';
      ::_exit(1);
    }
    ::_exit(0);
  }

  child_process(const child_process&) = delete;
  child_process& operator=(const child_process&) = delete;

  ~child_process() {
    ::kill(id_, SIGKILL);
    ::waitpid(id_, nullptr, 0);
  }

 private:
  pid_t id_ = 0;
};

}  // namespace grpo
