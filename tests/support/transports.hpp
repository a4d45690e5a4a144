// Runs one test body over every transport.
#pragma once

#include <functional>
#include <lockstep/comm/run_processes.hpp>
#include <lockstep/comm/run_threads.hpp>

#include "support/check.hpp"

using rank_function = std::function<void(ls::communicator&)>;

/// Short enough that a test which would hang fails instead.
inline ls::communicator_options test_options() { return {.timeout = 120}; }

struct over_threads {
  static void run(int ranks, const rank_function& body,
                  const ls::communicator_options& options = test_options()) {
    ls::run_threads(ranks, body, options);
  }
};

struct over_processes {
  static void run(int ranks, const rank_function& body,
                  const ls::communicator_options& options = test_options()) {
    ls::run_processes(ranks, body, options);
  }
};

TYPE_TO_STRING(over_threads);
TYPE_TO_STRING(over_processes);

/// Runs `body` on `ranks` threads and then on as many processes. It asserts with EXPECT.
inline void check_on_ranks(int ranks, const rank_function& body,
                           const ls::communicator_options& options = test_options()) {
  CAPTURE(ranks);
  CHECK_NOTHROW(over_threads::run(ranks, body, options));
  CHECK_NOTHROW(over_processes::run(ranks, body, options));
}

#define EXPECT_SAYS(...)                                            \
  if (const auto said = unless_it_says(__VA_ARGS__); !said.empty()) \
  throw std::logic_error("it said: " + said)
