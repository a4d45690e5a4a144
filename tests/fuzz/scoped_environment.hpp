// Replaces the environment for the length of a test.
#pragma once

#include <unistd.h>

#include <lockstep/launch/detail/parsing.hpp>
#include <string>
#include <string_view>
#include <vector>

/// Makes lines of NAME=value the whole environment while it lives. The first of a name counts.
class scoped_environment {
 public:
  explicit scoped_environment(std::string_view lines) : saved_(environ) {
    for (; !lines.empty(); lockstep::detail::skip(lines, "\n")) {
      entries_.emplace_back(lockstep::detail::take_until(lines, "\n"));
    }
    for (std::string& entry : entries_) pointers_.push_back(entry.data());
    pointers_.push_back(nullptr);
    environ = pointers_.data();
  }
  scoped_environment(const scoped_environment&) = delete;
  scoped_environment& operator=(const scoped_environment&) = delete;
  ~scoped_environment() { environ = saved_; }

 private:
  char** saved_;
  std::vector<std::string> entries_;
  std::vector<char*> pointers_;
};
