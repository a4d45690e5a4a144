// A trainer that publishes a version after another, or a worker that answers each prompt with its
// last weight. Both print their events, for the tests in Python.
// Usage: rollouts HOST PORT [ID]
#include <algorithm>
#include <iostream>
#include <lockstep/tensor/tensor.hpp>
#include <lockstep/train/rollout_worker.hpp>
#include <lockstep/train/worker_pool.hpp>
#include <string>

namespace ls = lockstep;
using kind = ls::rollout_event_kind;

namespace {

constexpr double timeout = 6;
using weights = ls::tensor<float, ls::axis::flat>;

void train(ls::cpu_executor& exec, weights& own, const ls::rollout_address& address) {
  ls::worker_pool pool(exec, ls::local, {{"w", own}}, {.address = address, .timeout = timeout});
  for (int version = 0;; ++version) {
    std::fill(own.begin(), own.end(), static_cast<float>(version));
    pool.publish({.version = version});
    for (const ls::worker_status& each : pool.workers()) {
      if (pool.send(each.id, {})) std::cout << each.id << " has it by " << each.transport << '\n';
    }
    while (const auto event = pool.receive({.timeout = 0.05})) {
      if (event->kind == kind::lost)
        std::cout << event->worker << " lost: " << event->reason << '\n';
      if (event->kind != kind::message) continue;
      const bool is_right = std::to_integer<int>(event->message.at(0)) == *event->version % 256;
      std::cout << event->worker << (is_right ? " answered\n" : " was wrong\n");
    }
  }
}

void serve(ls::cpu_executor& exec, weights& own, const ls::rollout_address& address, int id) {
  ls::rollout_worker worker(exec, {{"w", own}},
                            {.address = address, .id = id, .waits = {.timeout = timeout}});
  while (true) {
    try {
      const ls::rollout_event event = *worker.receive();
      const auto last = static_cast<std::byte>(static_cast<int>(own.end()[-1]));
      if (event.kind == kind::message) worker.send({&last, 1});
      if (!event.reason.empty()) std::cout << event.worker << " lost: " << event.reason << '\n';
    } catch (const ls::timeout_error& late) {
      std::cout << late.what() << '\n';
    }
  }
}

}  // namespace

int main(int count, char** words) {
  if (count < 3) return 2;
  std::cout << std::unitbuf;
  ls::cpu_executor exec({.threads = 1});
  weights own(1 << 20);
  const ls::rollout_address address{"job", words[1], std::stoi(words[2])};
  count == 3 ? train(exec, own, address) : serve(exec, own, address, std::stoi(words[3]));
}
