// The definitions of train/gradient_reducer.hpp. A step is one collective, which stays open while
// the program computes. Its rounds go to the engine's `bucket_scheduler`.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "lockstep/train/detail/digest/replicas.hpp"
#include "lockstep/train/detail/flat_parameters/impl.hpp"
#include "lockstep/train/detail/gradient_reducer/checks.hpp"
#include "lockstep/train/detail/gradient_reducer/cpu.hpp"
#include "lockstep/train/gradient_reducer.hpp"

namespace lockstep::detail {
inline namespace LOCKSTEP_BUILD {

template <class Engine>
class engine_reducer final : public reducer_state {
 public:
  template <class Exec>
  engine_reducer(const call_info& call, Exec& exec, communicator& group,
                 const flat_parameters& given, const gradient_reducer_options& options)
      : reducer_state(&exec, group, given),
        engine_(engine_of(exec)),
        flat_(*access::internals(parameters)),
        name_(options.name),
        shard_(flat_.layout, group.rank(), group.size()),
        memory_(allocate_zeros(call, engine_, 4 * shard_.elements)),
        round_{flat_,
               shard_,
               reinterpret_cast<float*>(memory_.get()),
               options.sum == gradient_sum::ordered,
               group.rank(),
               group.size()},
        marks_(flat_.layout),
        scheduler_(call, engine_, round_) {
    sum = flat_view(round_.sum, dtype::f32, shard_.elements);
    for (const shard_piece& piece : shard_.pieces) {
      const named_tensor& whole = flat_.weights[flat_.layout.tensors[piece.tensor].listed_at];
      const extent_span shape = whole.values.extents();
      shards_.push_back(
          {{whole.name,
            flat_view(flat_.weight_memory.get() + piece.offset, whole.values.type(), piece.count),
            {shape.begin(), shape.end()},
            {piece.first}},
           flat_view(round_.sum + piece.shard_offset, dtype::f32, piece.count)});
    }
    scheduler_.zero_gradients(call);  // An earlier reducer's failed step may have left some.
  }

  /// Under an exception the call stays open on the communicator, which refuses any other. So the
  /// job fails with that exception's own message, or at the program's next call.
  ~engine_reducer() override {
    if (group() == nullptr || group()->is_inherited()) return;
    if (std::uncaught_exceptions() <= exceptions_at_begin_ && !group()->job().has_failed()) {
      group()->abort(step_->call(),
                     "its gradient_reducer was destroyed between begin_step and end_step");
    }
    scheduler_.stop();
  }

  strided_range begin_step(std::int64_t micro_batches, call_site site) override {
    guarded({"begin_step", site}, [&](const call_info& call) {
      require_no_step(call);
      if (phase == step_phase::reduced && has_lent_shards_.load()) {
        call.refuse("the last step", "without a gather_weights",
                    "once you use shards(), call it after every end_step, or the replicas drift");
      }
      micro_batches_ = require_at_least(call, "micro_batches", micro_batches, 0);
      file_ = site.file_name();
      step_.emplace(call_info{"gradient step", {file_.c_str(), site.line}},
                    enter_group(call, *comm));
      require_same_group(*step_);
      const bool is_first = !std::exchange(has_begun_, true);
      phase = step_phase::in_step;
      exceptions_at_begin_ = std::uncaught_exceptions();
      round_.coll = &*step_;
      call_terms terms{.label = name_,
                       .place = place_rule::any_line,
                       .reduction = round_.is_ordered ? "ordered" : "by_rank",
                       .settings = {{{"micro_batches", micro_batches}}}};
      if (is_first) terms.settings[1] = {"is_first", 1};
      round_.plane = begin_on_parameters(*step_, flat_, terms);
      if (is_first && round_.ranks > 1) require_equal_weights(*step_);
      if (micro_batches == 0) round_.plane = nullptr;
      if (group() != nullptr) group()->state().stays_open = true;
      own_ = micro_batches / round_.ranks + (round_.rank < micro_batches % round_.ranks ? 1 : 0);
      ended_ = 0;
      prepare_round(0);
    });
    return {round_.rank, round_.ranks, own_};
  }

  void ready(std::string_view name, call_site site) override {
    guarded({"ready", site},
            [&](const call_info& call) { mark(call, index_in(call, "name", flat_, name)); });
  }

  void ready(std::int64_t index, call_site site) override {
    guarded({"ready", site}, [&](const call_info& call) {
      if (index < 0 || index >= std::ssize(flat_.weights)) {
        call.refuse("index", text(index),
                    text("give a place in weights(), which has ", flat_.weights.size()));
      }
      mark(call, to_size(index));
    });
  }

  void end_micro_batch(call_site site) override {
    guarded({"end_micro_batch", site}, [&](const call_info& call) {
      require_micro_batch(call);
      if (is_sent()) finish_round(call);
      marks_.clear();
      ++ended_;
    });
  }

  void end_step(call_site site) override {
    guarded({"end_step", site}, [&](const call_info& call) {
      require_step(call);
      if (ended_ < own_) {
        call.refuse("the step", progress(),
                    "call end_micro_batch for each micro-batch that begin_step returned");
      }
      // This rank has no gradient for the last round, if there is one, and only receives.
      if (rounds_ == 0 || round_.senders > 0) finish_round(call);
      if (group() != nullptr) group()->state().stays_open = false;
      step_.reset();
      phase = step_phase::reduced;
    });
  }

  void gather_weights(const gather_weights_args& args, call_site site) override {
    guarded({"gather_weights", site}, [&](const call_info& call) {
      require_no_step(call);
      run_collective(call, *comm, [&](const collective_call& coll) {
        require_same_group(coll);
        data_plane* const plane =
            begin_on_parameters(coll, flat_, call_terms{.label = args.label, .remark = name_});
        if (plane == nullptr) return;
        for (const flat_bucket& bucket : flat_.layout.buckets) {
          const regions slices = coll.list_regions(0, [&](int rank) {
            return slice_in(flat_.weight_memory.get(), bucket, rank, coll.size());
          });
          plane->all_gather(coll, device_context_of(engine_), slices[to_size(coll.rank())].data,
                            slices);
        }
      });
      phase = step_phase::idle;
    });
  }

  [[nodiscard]] const std::vector<parameter_shard>& shards() const noexcept override {
    has_lent_shards_.store(true);
    return shards_;
  }
  [[nodiscard]] const shard_layout& layout() const noexcept override { return shard_; }

 private:
  /// Null outside a step, and for `local`.
  [[nodiscard]] checked_group* group() const noexcept {
    return step_ ? as_checked(step_->group()) : nullptr;
  }

  [[nodiscard]] any_view flat_view(const void* data, dtype type, std::int64_t count) const {
    return any_view({data, type, {&count, 1}, {}, flat_.space, true});
  }

  /// Whatever `body` throws fails the job, so that no peer is left waiting for this rank.
  void guarded(const call_info& call, function_ref<void(const call_info&)> body) {
    if (failure_) std::rethrow_exception(failure_);
    try {
      if (checked_group* const open = group()) {
        if (open != group_of(call, *comm) || open->is_inherited()) {
          call.refuse("comm", "replaced in mid-step, or a copy in a forked child",
                      "end the step on the communicator that began it");
        }
        open->require_healthy(call);
      }
      body(call);
    } catch (...) {
      failure_ = std::current_exception();
      phase = step_phase::in_step;
      if (checked_group* const current = as_checked(access::internals(*comm).get())) {
        current->fail();
        current->job().mark_failure_awaited();
      }
      throw;
    }
  }

  void require_same_group(const collective_call& coll) const {
    if (coll.rank() == round_.rank && coll.size() == round_.ranks) return;
    coll.call().refuse("comm", text("now rank ", coll.rank(), " of ", coll.size()),
                       "make a new gradient_reducer for a new communicator");
  }

  /// The first `gather_weights` would blend the ranks' weights, and no later check could tell.
  LOCKSTEP_COLD void require_equal_weights(const collective_call& coll) const {
    named_tensors trainable;
    for (const flat_tensor& each : flat_.layout.tensors) {
      if (each.is_trainable) trainable.push_back(flat_.weights[each.listed_at]);
    }
    const std::vector<listed_tensor> listed =
        list_tensors(coll.call(), "weights", trainable, flat_.space, use::read, engine_.probe());
    const std::optional<replica_mismatch> found =
        compare_replicas(coll, engine_, listed, digests_of(coll.call(), engine_, listed));
    if (found) throw replica_mismatch(*found);
  }

  [[nodiscard]] std::string progress() const {
    return text("unfinished, with ", ended_, " of this rank's ", own_, " micro-batches ended");
  }

  void require_no_step(const call_info& call) const {
    if (!step_) return;
    call.refuse(text("the step begun at ", file_, ":", step_->call().site.line), progress(),
                "a step cannot be abandoned, so call end_step first");
  }

  void require_step(const call_info& call) const {
    if (!step_) call.refuse("the reducer", "not in a step", "call begin_step first");
  }

  void require_micro_batch(const call_info& call) const {
    require_step(call);
    if (ended_ < own_) return;
    call.refuse("the reducer", text("past this rank's ", own_, " micro-batches"),
                "run only those that begin_step returned, and then call end_step");
  }

  /// Whether the micro-batch in progress ends with a round.
  [[nodiscard]] bool is_sent() const noexcept { return round_.is_ordered || ended_ + 1 == own_; }

  void prepare_round(std::int64_t rounds_ended) noexcept {
    rounds_ = rounds_ended;
    round_.is_first = rounds_ == 0;
    const bool has_more = round_.is_first || round_.is_ordered;
    round_.senders = static_cast<int>(std::clamp<std::int64_t>(
        has_more ? micro_batches_ - rounds_ * round_.ranks : 0, 0, round_.ranks));
  }

  void finish_round(const call_info& call) {
    scheduler_.finish(call);
    prepare_round(rounds_ + 1);
  }

  void mark(const call_info& call, std::size_t index) {
    require_micro_batch(call);
    const std::size_t tensor = flat_.layout.tensor_of[index];
    const auto name = [&] { return quoted(flat_.weights[index].name); };
    if (!flat_.layout.tensors[tensor].is_trainable)
      call.refuse(name(), "frozen", "mark only the tensors that have a gradient");
    const std::size_t before = marks_.complete_buckets();
    if (!marks_.mark(flat_.layout, tensor)) {
      call.refuse(text("the gradient of ", name()), "marked ready twice in one micro-batch",
                  "mark a tensor or a tie once, and end each backward pass with end_micro_batch");
    }
    if (round_.plane != nullptr && is_sent() && marks_.complete_buckets() > before)
      scheduler_.start(call, marks_.complete_buckets());
  }

  Engine& engine_;
  const flat_state& flat_;
  std::string name_;
  shard_layout shard_;
  std::shared_ptr<std::byte> memory_;
  std::vector<parameter_shard> shards_;
  reduction_round round_;
  ready_marks marks_;
  bucket_scheduler<Engine> scheduler_;
  std::exception_ptr failure_;
  bool has_begun_ = false;
  mutable std::atomic<bool> has_lent_shards_ = false;
  // The step in progress.
  std::string file_;
  std::optional<collective_call> step_;
  int exceptions_at_begin_ = 0;
  std::int64_t micro_batches_ = 0;
  std::int64_t own_ = 0;     // This rank's micro-batches,
  std::int64_t ended_ = 0;   // and those of them that have ended.
  std::int64_t rounds_ = 0;  // That have ended.
};

}  // namespace LOCKSTEP_BUILD

inline namespace LOCKSTEP_ABI {

template <class Exec>
std::unique_ptr<reducer_state> make_reducer(Exec& exec, communicator& comm,
                                            const flat_parameters& parameters,
                                            const gradient_reducer_options& options,
                                            call_site site) {
  const call_info call{"gradient_reducer", site};
  if (options.sum > gradient_sum::by_rank)
    call.refuse("sum", text(static_cast<int>(options.sum)), "give a lockstep::gradient_sum");
  auto& engine = engine_of(exec);
  for (const named_tensor& each : parameters.gradients()) {
    require_usable(call, "parameters", each.values,
                   {Exec::space::value, holds::anything, per::anything, use::write});
    engine.probe()(call, "parameters", each.values);
  }
  return std::make_unique<engine_reducer<std::remove_reference_t<decltype(engine)>>>(
      call, exec, comm, parameters, options);
}

}  // namespace LOCKSTEP_ABI
}  // namespace lockstep::detail
