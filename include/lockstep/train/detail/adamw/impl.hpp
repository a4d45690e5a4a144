// The definitions of train/adamw.hpp.
#pragma once

#include <charconv>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "lockstep/comm/detail/run_collective.hpp"
#include "lockstep/exec/detail/cpu/loops.hpp"
#include "lockstep/exec/detail/operation.hpp"
#include "lockstep/reduce/detail/global_accumulator.hpp"
#include "lockstep/train/adamw.hpp"
#include "lockstep/train/detail/adamw/cpu.hpp"
#include "lockstep/train/detail/adamw/tensors.hpp"

namespace lockstep {
namespace detail {

LOCKSTEP_LAZY
adamw_settings settings_of(const call_info& call, const adamw_options& options) {
  const auto beta = [&](const char* name, double value) {
    // The kernels multiply by it as a float.
    return require_between(call, name, value, 0, 1 - 0x1p-24, "a number from 0 to below 1");
  };
  require_non_negative(call, "weight_decay", options.weight_decay);
  return {beta("beta1", options.beta1), beta("beta2", options.beta2),
          require_positive(call, "eps", options.eps),
          require_between(call, "max_norm", options.max_norm.value_or(infinity), 0x1p-126, infinity,
                          "a number above 0, or std::nullopt for no clipping")};
}

/// One for each tensor of the layout.
LOCKSTEP_LAZY
std::vector<float> decays_of(const call_info& call, const adamw_options& options,
                             const flat_state& flat) {
  std::vector<float> decays(flat.layout.tensors.size(), static_cast<float>(options.weight_decay));
  for (std::size_t at = 0; options.weight_decay_of && at < flat.weights.size(); ++at) {
    const flat_tensor& tensor = flat.layout.tensors[flat.layout.tensor_of[at]];
    if (!tensor.is_trainable) continue;
    const std::string name = text("weight_decay_of(", quoted(flat.weights[at].name), ")");
    const auto decay = static_cast<float>(
        require_non_negative(call, name.c_str(), options.weight_decay_of(flat.weights[at])));
    float& kept = decays[flat.layout.tensor_of[at]];
    if (at != tensor.listed_at && decay != kept) {
      call.refuse(name, text(decay),
                  text("it is tied to ", quoted(flat.weights[tensor.listed_at].name),
                       ", so give it the same ", kept));
    }
    kept = decay;
  }
  return decays;
}

/// What the ranks compare at each step. Its text is rewritten in place, to allocate nothing.
class adamw_terms {
 public:
  LOCKSTEP_LAZY
  adamw_terms(const adamw_settings& settings, const std::vector<float>& decays)
      : fixed_(text(" betas=", settings.beta1, ",", settings.beta2, " eps=", settings.eps,
                    " max_norm=", settings.max_norm)) {
    for (const float decay : decays) decays_.add(bit_cast<std::int32_t>(decay));
    remark_.reserve(fixed_.size() + 128);
  }

  LOCKSTEP_LAZY
  call_terms of(const adamw_step_args& args) {
    const auto append = [&](const char* name, double value) {
      char digits[32];
      remark_.append(name).append(digits, std::to_chars(digits, digits + sizeof digits, value).ptr);
    };
    remark_.clear();
    append("lr=", args.learning_rate);
    if (args.loss_scale != 1) append(" loss_scale=", args.loss_scale);
    remark_ += fixed_;
    return {
        .label = args.label, .settings = {{{"decay_digest", decays_.value()}}}, .remark = remark_};
  }

 private:
  std::string fixed_;
  std::string remark_;
  digest decays_;
};

LOCKSTEP_LAZY
void require_reduced(const call_info& call, step_phase phase) {
  if (phase == step_phase::reduced) return;
  call.refuse("the reducer", phase == step_phase::idle ? "without a new sum" : "within a step",
              "step the optimizer once after each end_step, and leave gather_weights to it");
}

inline namespace LOCKSTEP_BUILD {

template <class Exec>
class adamw_on final : public adamw_interface {
 public:
  adamw_on(const call_info& call, Exec& exec, reducer_state& reducer, const flat_state& flat,
           const adamw_settings& settings, const std::vector<float>& decays)
      : exec_(exec),
        reducer_(reducer.self),
        parameters_(reducer.parameters),
        settings_(settings),
        terms_(settings, decays),
        tensors_(call, engine_of(exec), flat, reducer.layout(),
                 static_cast<const float*>(reducer.sum.data()), decays),
        sums_(call, engine_of(exec)) {
    refresh(call);
  }

  void step(const adamw_step_args& args, call_site site) override {
    const call_info call{"adamw::step", site};
    if (reducer_.expired())
      call.refuse("the reducer", "destroyed or replaced", "make a new adamw for a new reducer");
    reducer_state& reducer = **reducer_.lock();
    run_collective(call, *reducer.comm, [&](const collective_call& coll) {
      require_reduced(call, reducer.phase);
      require_non_negative(call, "learning_rate", args.learning_rate);
      require_positive(call, "loss_scale", args.loss_scale);
      coll.begin(terms_.of(args));

      auto& engine = engine_of(exec_);
      auto* const sums = static_cast<step_accumulator*>(sums_.target().words);
      sums_.clear(call);
      add_shard_squares(call, engine, tensors_.shard, sums);
      all_reduce_stored(coll, engine, sums_);
      for_each_index(
          call, engine, 1,
          plan_step{sums, tensors_.shard.record, settings_, args.learning_rate, args.loss_scale});
      update_shard(call, engine, tensors_.shard);
    });
    // Also after a skipped update, of which the host knows nothing.
    reducer.gather_weights(gather_weights_args{.label = args.label}, site);
  }

  [[nodiscard]] adamw_summary summary(call_site site) const override {
    exec_.synchronize(site);
    const adamw_record record =
        read_back({"adamw::summary", site}, engine_of(exec_), tensors_.shard.record);
    return {record.steps, record.skipped_steps, record.norm, record.factors.skips};
  }

  [[nodiscard]] const named_tensors& state() const noexcept override { return tensors_.state; }

  [[nodiscard]] const named_tensors& masters(call_site site) override {
    refresh({"adamw::masters", site});
    named_tensors& all = tensors_.masters;
    if (tensors_.master_elements > 0 && !all[0].refresh) {
      const auto again = std::make_shared<const std::function<void()>>(
          [this] { refresh({"adamw::masters", nowhere}); });
      for (named_tensor& each : all) each.refresh = again;
    }
    return all;
  }

 private:
  void refresh(const call_info& call) {
    if (tensors_.master_elements > 0) {
      for_each_index(call, engine_of(exec_), tensors_.shard.block_count * block_elements,
                     refresh_masters{tensors_.shard.blocks});
    }
    engine_of(exec_).conclude(call);
  }

  Exec& exec_;
  std::weak_ptr<reducer_state*> reducer_;
  flat_parameters parameters_;  // `tensors_` points into its memory.
  adamw_settings settings_;
  adamw_terms terms_;
  adamw_tensors tensors_;
  stored_accumulator<step_accumulator> sums_;
};

}  // namespace LOCKSTEP_BUILD

inline namespace LOCKSTEP_ABI {

template <class Exec>
std::unique_ptr<adamw_interface> make_adamw(Exec& exec, gradient_reducer& reducer,
                                            const adamw_options& options, call_site site) {
  const call_info call{"adamw", site};
  reducer_state* const state = access::internals(reducer).get();
  if (state == nullptr) call.refuse("reducer", "moved from", "use the one that it was moved to");
  if (state->executor != &exec)
    call.refuse("exec", "not the reducer's", "give the executor that the reducer was made with");
  const adamw_settings settings = settings_of(call, options);
  const flat_state& flat = *access::internals(state->parameters);
  return std::make_unique<adamw_on<Exec>>(call, exec, *state, flat, settings,
                                          decays_of(call, options, flat));
}

}  // namespace LOCKSTEP_ABI
}  // namespace detail
}  // namespace lockstep
