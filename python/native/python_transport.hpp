// A `lockstep::Transport` whose all-gather is a Python object's: see process_group.py.
#pragma once

#include <lockstep/comm/connect_over.hpp>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include "binding.hpp"

namespace binding {

/// The constructor needs the GIL. `start_all_gather`, `wait` and the destructor acquire it.
class python_transport {
 public:
  explicit python_transport(nb::object transport) : transport_(std::move(transport)) {}
  python_transport(python_transport&&) noexcept = default;
  ~python_transport() {
    const nb::gil_scoped_acquire gil;
    transport_.reset();
    result_.reset();
  }

  [[nodiscard]] int rank() const { return nb::cast<int>(transport_.attr("rank")); }
  [[nodiscard]] int size() const { return nb::cast<int>(transport_.attr("size")); }

  void start_all_gather(std::span<const std::byte> mine) {
    with_gil([&] { transport_.attr("start_all_gather")(nb::bytearray(mine.data(), mine.size())); });
  }

  std::optional<std::span<const std::byte>> wait(double seconds) {
    std::optional<std::span<const std::byte>> all;
    with_gil([&] {
      result_ = transport_.attr("wait")(seconds);
      if (result_.is_none()) return;
      const auto bytes = nb::cast<nb::bytearray>(result_);
      all.emplace(static_cast<const std::byte*>(bytes.data()), bytes.size());
    });
    return all;
  }

 private:
  template <class Body>
  static void with_gil(const Body& body) {
    const nb::gil_scoped_acquire gil;
    try {
      body();
    } catch (nb::python_error& raised) {
      const std::string reason = nb::str(raised.value()).c_str();
      if (raised.matches(PyExc_KeyboardInterrupt)) PyErr_SetInterrupt();  // Python raises it again.
      ls::peer_failure failure("lockstep: the process group failed: " + reason);
      failure.reason = reason;
      throw std::move(failure);
    }
  }

  nb::object transport_;
  nb::object result_;
};

}  // namespace binding
