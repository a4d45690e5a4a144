// The weights and the address of the tests of rollout workers that run only on the CPU.
#pragma once

#include <lockstep/train/named_tensor.hpp>
#include <lockstep/train/rollout_event.hpp>

#include "comm/jobs.hpp"
#include "launch/loopback_job.hpp"

inline constexpr int elements = 1 << 16;

/// One tensor, in pages of its own.
class weights {
 public:
  [[nodiscard]] ls::view<float, ax::flat> first(int count) const { return {&values_[0], count}; }
  [[nodiscard]] ls::named_tensors tensors() const { return {{"w", first(elements)}}; }
  void set_last(float value) const { values_[elements - 1] = value; }
  void fill(float value) const { std::fill_n(&values_[0], elements, value); }
  [[nodiscard]] bool are_all(float value) const {
    return std::count(&values_[0], &values_[0] + elements, value) == elements;
  }

  /// This process gets `signal` when an update is half way through.
  void raise_in_the_middle(int signal) const {
    static int raised = 0;
    static float* middle = nullptr;
    raised = signal;
    middle = &values_[elements / 2];
    std::signal(SIGSEGV, [](int) {
      // NOLINTNEXTLINE(bugprone-signal-handler): it is a plain system call.
      ::mprotect(middle, 1, PROT_READ | PROT_WRITE);
      std::raise(raised);
    });
    EXPECT(::mprotect(middle, 1, PROT_NONE) == 0);
  }

 private:
  shared_array<float> values_{elements};
};

inline ls::rollout_address address_of(const loopback_job& port) {
  return {"job", "127.0.0.1", port.port()};
}
