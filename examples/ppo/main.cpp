// PPO on a small language model, over processes that hold different numbers of rollouts.
//
// Every rank runs `train`. Calls that take `comm` are collectives, and every rank makes the same
// ones, whether it has many rollouts or none. All other calls are local.
#include <algorithm>
#include <cstdint>
#include <exception>
#include <iostream>
#include <lockstep/lockstep.hpp>
#include <numeric>
#include <random>
#include <vector>

#include "options.hpp"
#include "task.hpp"
#include "terminal.hpp"

namespace ppo {
namespace {

// Numbers of lines are over all ranks, so more ranks share the same work.
constexpr int examples_per_step = 32;
constexpr int prompts_per_step = 64;
constexpr int prompts_to_evaluate = 256;
constexpr int micro_batch_rows = 8;
constexpr int epochs_per_step = 2;
constexpr float fit_rate = 0.01F;
constexpr float actor_rate = 0.001F;
constexpr float critic_rate = 0.003F;

class trainer {
 public:
  trainer(ls::communicator& comm, const corpus& text, std::uint32_t seed)
      : comm_(comm),
        text_(text),
        random_(std::uint64_t{seed} << 32 | static_cast<std::uint64_t>(comm.rank())),
        evaluation_seed_(random_()),
        actor_(text.vocabulary(), text.vocabulary(), random_),
        critic_(text.vocabulary(), 1, random_) {
    // The ranks start from the same weights and add the same gradients, so they stay equal.
    for (const ls::any_view& weights : actor_.weights()) ls::broadcast(exec_, comm_, weights);
    for (const ls::any_view& weights : critic_.weights()) ls::broadcast(exec_, comm_, weights);
  }

  [[nodiscard]] const network& actor() const { return actor_; }

  /// One step of next-token prediction. Returns the loss.
  double fit_step(float learning_rate) {
    const batch examples(exec_, draw_examples(text_, random_, my_share(examples_per_step)));
    const window all = examples.responses();
    const auto count = ls::count_tokens(exec_, comm_, {.mask = all.mask});
    per_token<float> logprobs(all.mask.extents());
    per_token<float> grad(all.mask.extents());
    std::ranges::fill(grad, -1 / static_cast<float>(count.tokens()));

    activations pass = actor_.forward(exec_, all);
    ls::token_logprobs_grad(exec_, pass.outputs,
                            {.tokens = all.tokens(),
                             .mask = all.mask,
                             .grad_logprobs = grad,
                             .grad = pass.outputs,
                             .logprobs = logprobs});
    actor_.backward(exec_, all, pass);
    ls::all_reduce_coalesced(exec_, comm_, actor_.gradients());
    actor_.descend(learning_rate);
    return -ls::masked_moments(exec_, comm_, {.values = logprobs, .mask = all.mask}).mean;
  }

  step_report ppo_step(const network& reference) {
    // 1. Roll out, and drop the empty responses. Long prompts can leave a rank with none.
    const int prompt_length = random_between(random_, 1, target_width);
    std::vector<line> lines = roll_out(prompts_per_step, prompt_length, random_);
    std::erase_if(lines, has_empty_response);
    const batch rollouts(exec_, lines);
    const window all = rollouts.responses();

    // 2. Reward each line by its score, less a penalty for straying from the reference.
    const auto scores = score(lines);
    const per_token<float> ref_logprobs = logprobs_of(reference, all);
    const per_token<float> logprobs = logprobs_of(actor_, all);
    per_token<float> rewards(all.mask.extents());
    ls::reward_stats reward_stats(exec_);
    ls::kl_rewards(exec_, {.logprobs = logprobs,
                           .ref_logprobs = ref_logprobs,
                           .scores = scores,
                           .mask = all.mask,
                           .rewards = rewards,
                           .stats = reward_stats,
                           .beta = kl_.beta()});

    // 3. Estimate the advantages, and whiten them over the tokens of all ranks.
    activations judged = critic_.forward(exec_, all);
    per_token<float> advantages(all.mask.extents());
    per_token<float> returns(all.mask.extents());
    ls::gae(exec_, {.rewards = rewards,
                    .values = judged.values(),
                    .mask = all.mask,
                    .advantages = advantages,
                    .returns = returns,
                    .gamma = 1,
                    .lambda = 0.95});
    ls::whiten(exec_, comm_, {.values = advantages, .mask = all.mask, .out = advantages});

    // 4. Learn. Nothing communicates inside the inner loop, so its length may differ by rank.
    const auto count = ls::count_tokens(exec_, comm_, {.mask = all.mask});
    ls::policy_stats policy_stats(exec_);
    ls::value_stats value_stats(exec_);
    for (int epoch = 0; epoch < epochs_per_step; ++epoch) {
      policy_stats.reset();
      value_stats.reset();
      for (std::int64_t first = 0; first < all.rows(); first += micro_batch_rows) {
        const std::int64_t last = std::min(first + micro_batch_rows, all.rows());
        const auto part = [&](per_token_view<float> whole) {
          return whole.slice(ax::batch{}, first, last);
        };
        const window micro = all.slice_rows(first, last);
        add_actor_gradient(micro, part(logprobs), part(advantages), count, policy_stats);
        add_critic_gradient(micro, part(judged.values()), part(returns), count, value_stats);
      }
      // A sum, not a mean: the losses have divided by the tokens of all ranks.
      ls::all_reduce_coalesced(exec_, comm_, actor_.gradients(), {.op = ls::op::sum});
      ls::all_reduce_coalesced(exec_, comm_, critic_.gradients(), {.op = ls::op::sum});
      actor_.descend(actor_rate);
      critic_.descend(critic_rate);
    }

    // 5. Reduce the statistics. Every rank gets the same bits, and so the same next beta.
    const auto summary = ls::reduce_stats(exec_, comm_, reward_stats);
    return {.rewards = summary,
            .policy = ls::reduce_stats(exec_, comm_, policy_stats),
            .value = ls::reduce_stats(exec_, comm_, value_stats),
            .beta = kl_.update(summary.kl_per_row, summary.rows),
            .rollouts = ls::gather_rows(exec_, comm_, scores).counts};
  }

  /// Shows samples and returns the mean score, on short prompts that are the same at every call.
  double evaluate(const terminal& screen, const char* when) {
    random_bits random(evaluation_seed_);
    const std::vector<line> lines = roll_out(prompts_to_evaluate, 4, random);
    const batch written(exec_, lines);
    const auto prompts = ls::gather_rows(exec_, comm_, written.prompts(), {.pad_value = end_token});
    const auto responses =
        ls::gather_rows(exec_, comm_, written.responses().tokens(), {.pad_value = end_token});
    screen.show_samples(when, prompts.rows, responses.rows);
    const auto scores = ls::gather_rows(exec_, comm_, score(lines)).rows;
    return std::accumulate(scores.begin(), scores.end(), 0.0) / prompts_to_evaluate;
  }

 private:
  [[nodiscard]] int my_share(int lines) const { return (lines + comm_.rank()) / comm_.size(); }

  std::vector<line> roll_out(int count, int prompt_length, random_bits& random) {
    const std::vector<line> lines = draw_prompts(text_, random, my_share(count), prompt_length);
    const batch prompts(exec_, lines);
    // Before any model runs: do the prompts fit all of them, and how much room is left?
    const auto fit =
        ls::preflight(exec_,
                      {{"actor", actor_.vocabulary(), most_positions},
                       {"critic", critic_.vocabulary(), most_positions}},
                      {.tokens = prompts.tokens, .mask = prompts.mask, .new_tokens = 1});
    fit.require_ok();
    return generate(exec_, actor_, lines, *fit.fitting_new_tokens, random);
  }

  per_token<float> logprobs_of(const network& model, const window& at) {
    const activations pass = model.forward(exec_, at);
    per_token<float> logprobs(at.mask.extents());
    ls::token_logprobs(exec_, pass.outputs,
                       {.tokens = at.tokens(), .mask = at.mask, .logprobs = logprobs});
    return logprobs;
  }

  void add_actor_gradient(const window& micro, per_token_view<float> old_logprobs,
                          per_token_view<float> advantages, const ls::token_count& count,
                          ls::policy_stats& stats) {
    activations pass = actor_.forward(exec_, micro);
    per_token<float> logprobs(micro.mask.extents());
    // The logits' gradient overwrites them.
    ls::logits_loss(exec_, pass.outputs,
                    {.tokens = micro.tokens(), .logprobs = logprobs, .grad = pass.outputs},
                    {.logprobs = logprobs,
                     .old_logprobs = old_logprobs,
                     .advantages = advantages,
                     .mask = micro.mask,
                     .normalizer = count,
                     .stats = stats});
    actor_.backward(exec_, micro, pass);
  }

  void add_critic_gradient(const window& micro, per_token_view<float> old_values,
                           per_token_view<float> returns, const ls::token_count& count,
                           ls::value_stats& stats) {
    activations pass = critic_.forward(exec_, micro);
    ls::value_loss(exec_, {.values = pass.values(),
                           .old_values = old_values,
                           .returns = returns,
                           .mask = micro.mask,
                           .normalizer = count,
                           .grad = pass.values(),
                           .stats = stats});
    critic_.backward(exec_, micro, pass);
  }

  ls::cpu_executor exec_{{.threads = 1}};  // These tensors are too small to share among threads.
  ls::communicator& comm_;
  const corpus& text_;
  random_bits random_;
  std::uint64_t evaluation_seed_;
  network actor_;
  network critic_;
  ls::adaptive_kl_controller kl_{{.beta = 0.03, .target = 5, .horizon = 3000}};
};

void train(ls::communicator& comm, const corpus& text, const options& chosen) {
  terminal screen(comm, text);
  trainer rank(comm, text, chosen.seed);

  screen.begin_fitting(chosen);
  for (int step = 1; step <= chosen.fit_steps; ++step) {
    const auto scope = comm.scope("fit", step);  // Errors will name the step.
    const float left = 1 - static_cast<float>(step - 1) / static_cast<float>(chosen.fit_steps);
    screen.fitted(step, chosen.fit_steps, rank.fit_step(fit_rate * left));
  }
  const network reference = rank.actor();
  const double before = rank.evaluate(screen, "before PPO");

  screen.begin_ppo();
  for (int step = 1; step <= chosen.steps; ++step) {
    const auto scope = comm.scope("ppo", step);
    screen.stepped(step, chosen.steps, rank.ppo_step(reference));
  }
  screen.end_ppo();
  screen.show_result(before, rank.evaluate(screen, "after PPO"));
}

}  // namespace
}  // namespace ppo

int main(int argc, char** argv) try {
  const ppo::options chosen = ppo::parse_options({argv + 1, argv + argc});
  if (chosen.help) {
    std::cout << ppo::usage;
    return 0;
  }
  const ppo::corpus text(chosen.text);
  lockstep::run_processes(chosen.ranks,
                          [&](lockstep::communicator& comm) { ppo::train(comm, text, chosen); });
} catch (const ppo::usage_error& fault) {
  std::cerr << "ppo: " << fault.what() << '\n';
  return 2;
} catch (const std::exception& fault) {
  std::cerr << "ppo: " << fault.what() << '\n';
  return 1;
}
