// The two sides of rollout workers, for workers.py.
#include <nanobind/stl/pair.h>

#include <cstddef>
#include <cstdint>
#include <lockstep/train/rollout_worker.hpp>
#include <lockstep/train/worker_pool.hpp>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "binding.hpp"

namespace binding {
namespace {

using extents = std::vector<std::int64_t>;
using optional_number = std::optional<std::int64_t>;
using any_tuple = nb::typed<nb::tuple, nb::any, nb::ellipsis>;

/// A pool or a worker, with what it borrows. Its executor is its own, since its calls are long.
class rollout_side {
 public:
  /// `weights` are names, `Operand`s, whole shapes and offsets. `stream` is that of GPU tensors.
  rollout_side(const context& call, const nb::list& weights, const stream_executor* stream)
      : exec_({.threads = call.exec.threads()}, call.site()) {
    if (stream != nullptr) stream_ = *stream;
    for (const nb::handle each : weights) {
      const operand& values = operands_.emplace_back(nb::cast<const operand&>(each[1]));
      weights_.push_back({nb::cast<std::string>(each[0]), values.values, nb::cast<extents>(each[2]),
                          nb::cast<extents>(each[3])});
    }
  }

  void open_pool(const context& call, group& ranks, const ls::worker_pool_options& options) {
    const nb::gil_scoped_release released;
    const ls::scope_guard scope = ranks.comm.scope(ranks.scope);
    side_ = ls::detail::make_worker_pool({"WorkerPool", call.site()}, kernels(), ranks.comm,
                                         weights_, options);
  }

  void open_worker(const context& call, const ls::rollout_worker_options& options) {
    const nb::gil_scoped_release released;
    side_ = ls::detail::make_rollout_worker({"RolloutWorker", call.site()}, kernels(), weights_,
                                            options);
  }

  [[nodiscard]] ls::detail::rollout_side& side() const { return *side_; }
  [[nodiscard]] auto& pool() const { return static_cast<ls::detail::pool_interface&>(*side_); }
  [[nodiscard]] auto& worker() const { return static_cast<ls::detail::worker_interface&>(*side_); }

  /// It waits for what was sent to leave, and then lets go of the tensors.
  void close(std::string_view failure) {
    {
      const nb::gil_scoped_release released;
      if (side_ && !failure.empty()) side_->fail(failure);
      side_.reset();
    }
    operands_.clear();
  }

 private:
  std::shared_ptr<ls::detail::update_kernels> kernels() {
    return stream_.exec ? update_kernels_on(stream_) : ls::detail::kernels_for(exec_);
  }

  ls::cpu_executor exec_;
  stream_executor stream_;
  std::vector<operand> operands_;
  ls::named_tensors weights_;
  std::unique_ptr<ls::detail::rollout_side> side_;
};

template <class Body>
auto released_for(const Body& body) {
  const nb::gil_scoped_release released;
  return body();
}

std::span<const std::byte> bytes_of(const nb::bytes& message) {
  return {static_cast<const std::byte*>(message.data()), message.size()};
}

/// The fields of a `RolloutEvent`.
any_tuple fields_of(const ls::rollout_event& event) {
  static constexpr const char* kinds[] = {"joined", "updated",        "message",
                                          "lost",   "trainers_ended", "trainers_lost"};
  return nb::borrow<any_tuple>(nb::make_tuple(
      kinds[static_cast<int>(event.kind)], event.worker, event.version,
      nb::bytes(event.message.data(), event.message.size()), lenient_str(event.reason)));
}

ls::rollout_address address_of(keywords& in) {
  return {std::string(in.get<std::string_view>("job")),
          std::string(in.get<std::string_view>("host")),
          in.get<std::optional<ls::integer>>("port")};
}

void open_pool(keywords& in) {
  const ls::worker_pool_options args{.address = address_of(in),
                                     FIELD(timeout),
                                     FIELD(deltas),
                                     FIELD(bucket_bytes),
                                     .scales = nb::cast<decltype(args.scales)>(in.python["scales"]),
                                     .while_waiting = check_signals};
  nb::cast<rollout_side&>(in.python["side"]).open_pool(in.call, in.ranks(), args);
}

void open_worker(keywords& in) {
  const ls::rollout_worker_options args{
      .address = address_of(in),
      FIELD(id),
      FIELD(staged),
      FIELD(partial),
      FIELD(shared_memory),
      .waits = {in.get<std::optional<ls::real>>("timeout"), in.get<ls::real>("warn_after"), warn,
                check_signals}};
  nb::cast<rollout_side&>(in.python["side"]).open_worker(in.call, args);
}

any_tuple publish(keywords& in) {
  const ls::publish_args args{FIELD(version), FIELD(label)};
  auto& pool = nb::cast<rollout_side&>(in.python["side"]).pool();
  const ls::publish_result result = released_for([&] {
    const ls::scope_guard scope = in.ranks().comm.scope(in.ranks().scope);
    return pool.publish({"WorkerPool.publish", in.call.site()}, args);
  });
  nb::list lost;
  for (const ls::rollout_event& each : result.lost) lost.append(fields_of(each));
  return nb::borrow<any_tuple>(nb::make_tuple(result.updated, lost, result.bytes));
}

std::optional<any_tuple> receive(const rollout_side& self, const context& call, const char* name,
                                 std::optional<double> timeout) {
  const auto event =
      released_for([&] { return self.side().receive({name, call.site()}, {timeout}); });
  return event ? std::optional(fields_of(*event)) : std::nullopt;
}

bool send_to_worker(const rollout_side& self, const context& call, std::int64_t worker,
                    const nb::bytes& message) {
  const std::span<const std::byte> bytes = bytes_of(message);
  return released_for(
      [&] { return self.pool().send({"WorkerPool.send", call.site()}, worker, bytes); });
}

bool send_to_trainers(const rollout_side& self, const context& call, const nb::bytes& message,
                      optional_number version) {
  const std::span<const std::byte> bytes = bytes_of(message);
  return released_for(
      [&] { return self.worker().send({"RolloutWorker.send", call.site()}, bytes, {version}); });
}

std::vector<any_tuple> workers(const rollout_side& self, const context& call) {
  std::vector<any_tuple> all;
  for (const ls::worker_status& each : self.pool().workers({"WorkerPool.workers", call.site()}))
    all.emplace_back(nb::make_tuple(each.id, each.version, each.staged, each.transport));
  return all;
}

}  // namespace

void bind_workers(nb::module_& module) {
  nb::class_<rollout_side>(module, "RolloutSide")
      .def(nb::init<const context&, const nb::list&, const stream_executor*>(), "call"_a,
           "weights"_a, "stream"_a.none(),
           nb::sig("def __init__(self, call: Context, weights: object, stream: StreamExecutor | "
                   "None) -> None"))
      .def("close", &rollout_side::close, "failure"_a)
      .def("receive", receive, "call"_a, "name"_a, "timeout"_a.none())
      .def("send_to_worker", send_to_worker, "call"_a, "worker"_a, "message"_a)
      .def("send_to_trainers", send_to_trainers, "call"_a, "message"_a, "version"_a.none())
      .def("workers", workers, "call"_a)
      .def(
          "drop",
          [](const rollout_side& self, const context& call, std::int64_t worker,
             std::string_view reason) {
            return self.pool().drop({"WorkerPool.drop", call.site()}, worker, reason);
          },
          "call"_a, "worker"_a, "reason"_a)
      .def("version", [](const rollout_side& self) { return self.worker().version(); })
      .def(
          "verify",
          [](const rollout_side& self, const context& call) {
            return self.worker().verify({"RolloutWorker.verify", call.site()});
          },
          "call"_a, without_gil());
  def_op(module, "open_pool", open_pool);
  def_op(module, "open_worker", open_worker);
  def_op(module, "publish", publish);
}

}  // namespace binding
