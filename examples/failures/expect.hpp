// Each program here checks what it shows, and exits with 1 if it sees anything else.
#pragma once

#include <exception>
#include <iostream>
#include <stdexcept>
#include <string>

inline void expect(bool seen, const std::string& what) {
  if (!seen) throw std::runtime_error("expected " + what);
}

/// The error that `attempt` must throw.
template <class Error, class Attempt>
Error error_from(const Attempt& attempt) {
  try {
    attempt();
  } catch (const Error& caught) {
    return caught;
  }
  throw std::runtime_error("expected an error, but the call returned");
}

template <class Example>
int exit_status_of(const Example& example) {
  try {
    example();
    return 0;
  } catch (const std::exception& cause) {
    std::cerr << "FAILED: " << cause.what() << '\n';
    return 1;
  }
}
