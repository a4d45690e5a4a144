// Rollout workers: processes that generate for the trainers, and may die without harming them.
// A message is a `group`, which goes out with its number and comes back filled.
#pragma once

#include <algorithm>
#include <cinttypes>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <lockstep/train/rollout_worker.hpp>
#include <lockstep/train/worker_pool.hpp>
#include <map>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "rollouts.hpp"

namespace grpo {

inline std::span<const std::byte> message_of(const group& one) {
  return std::as_bytes(std::span(&one, 1));
}

inline group group_in(const std::vector<std::byte>& message) {
  if (message.size() != sizeof(group)) throw std::runtime_error("a message is not a group");
  group one;
  std::memcpy(&one, message.data(), sizeof one);
  return one;
}

/// A worker's whole life. It reads no weights from disk: `receive` brings the trainers'.
template <class Exec>
void serve(Exec& exec, at::Device device, const pretrained& sizes, const task& data,
           std::uint64_t seed, const std::string& job, int id) {
  const std::vector<ls::parameter_spec> specs = parameters_of(sizes);
  ls::flat_parameters_options no_gradients;
  for (const ls::parameter_spec& spec : specs) no_gradients.frozen.push_back(spec.name);
  const ls::flat_parameters parameters(exec, specs, no_gradients);
  const gpt2 model(sizes, parameters, device);
  const sampler<Exec> local{exec, model, sizes, data, seed};

  ls::rollout_worker worker(exec, parameters.weights(), {.address = {.job = job}, .id = id});
  while (const std::optional<ls::rollout_event> event = worker.receive()) {
    if (event->kind == ls::rollout_event_kind::trainers_ended) return;
    if (event->kind != ls::rollout_event_kind::message) continue;
    group asked = group_in(event->message);
    local.roll_out(asked);
    worker.send(message_of(asked));
  }
}

/// The trainers' side. Every rank makes its calls, and rank 0 talks to the workers.
class dispatcher {
 public:
  template <class Exec>
  dispatcher(Exec& exec, ls::communicator& comm, const ls::named_tensors& weights, int workers,
             const std::string& job)
      : pool_(exec, comm, weights, {.address = {.job = job}}), leads_(comm.rank() == 0) {
    if (!leads_) return;
    for (int id = 0; id < workers; ++id) rollouts_[id] = 0;
    // One that comes later than this gets the next step's weights.
    while (pool_.workers().size() < rollouts_.size()) {
      const std::optional<ls::rollout_event> event = pool_.receive({.timeout = seconds_to_join});
      if (!event) break;
      if (event->kind == ls::rollout_event_kind::lost) show_loss(*event);
    }
  }

  /// Sends the weights, and has the workers fill rank 0's groups, one at a time each. A lost
  /// worker's group goes to another. Groups stay undone only if no worker is left.
  void roll_out(std::int64_t version, step_groups& groups) {
    pool_.publish({.version = version});
    if (!leads_) return;
    std::vector<group*> waiting;
    for (group& next : groups) waiting.push_back(&next);
    std::map<std::int64_t, group*> busy;  // By worker.
    while (true) {
      for (const std::int64_t id : ready_workers(version)) {
        if (waiting.empty() || busy.contains(id) || !pool_.send(id, message_of(*waiting.back())))
          continue;
        busy[id] = waiting.back();
        waiting.pop_back();
      }
      const auto event = pool_.receive({.timeout = busy.empty() ? 0 : seconds_to_answer});
      if (!event && busy.empty()) return;
      if (!event) {
        for (const auto& late : busy) pool_.drop(late.first, "its rollouts are overdue");
        continue;
      }
      const auto asked = busy.find(event->worker);
      if (event->kind == ls::rollout_event_kind::lost) {
        show_loss(*event);
        if (asked == busy.end()) continue;
        waiting.push_back(asked->second);
        busy.erase(asked);
      } else if (event->kind == ls::rollout_event_kind::message && asked != busy.end()) {
        const group answer = group_in(event->message);
        if (event->version != version || answer.number != asked->second->number) continue;
        *asked->second = answer;
        rollouts_[event->worker] += group_size;
        busy.erase(asked);
      }
    }
  }

  void report() const {
    for (const auto& [id, rollouts] : rollouts_)
      std::printf("worker %" PRId64 ": %" PRId64 " rollouts\n", id, rollouts);
  }

 private:
  static constexpr int seconds_to_join = 5;
  static constexpr int seconds_to_answer = 60;

  /// Those that have proved this version, with the one that has done least first.
  std::vector<std::int64_t> ready_workers(std::int64_t version) {
    std::vector<std::int64_t> ids;
    for (const ls::worker_status& worker : pool_.workers())
      if (worker.version == version) ids.push_back(worker.id);
    std::ranges::sort(ids, {}, [&](std::int64_t id) { return std::pair(rollouts_[id], id); });
    return ids;
  }

  static void show_loss(const ls::rollout_event& event) {
    std::printf("lost worker %" PRId64 " (%s)\n", event.worker, event.reason.c_str());
  }

  ls::worker_pool pool_;
  bool leads_;
  std::map<std::int64_t, std::int64_t> rollouts_;  ///< By worker, and only on rank 0.
};

}  // namespace grpo
