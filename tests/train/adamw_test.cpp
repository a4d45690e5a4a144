#include <malloc.h>

#include <atomic>
#include <cmath>
#include <lockstep/train/digest.hpp>
#include <numeric>

#include "train/adamw_trainer.hpp"
#include "train/rollouts.hpp"
#include "vectors/vectors.hpp"

#if defined(LOCKSTEP_TEST_ON_CUDA)
#include "cuda/device.cuh"
#include "cuda/runtime_calls.hpp"
#else
#include "support/allocations.hpp"
#include "support/transports.hpp"
#include "train/files.hpp"
#endif

using ls::dtype;

namespace {

struct adamw_alone {
  test_executor exec = default_executor();

  adamw_trainer of(dtype type, const numbers& weights, const ls::adamw_options& options = {}) {
    return {exec, ls::local, {{"w", type, {std::ssize(weights)}}}, weights, options};
  }
};

/// What five clipped steps leave of 100,003 elements in three dtypes: the digest of the weights,
/// this rank's part of that of the moments and masters, and the bits of the last norm.
template <class Exec>
std::vector<std::uint64_t> bits_after_five_steps(Exec& exec, ls::communicator& comm,
                                                 int64_t bucket_bytes) {
  dice random(5);
  const int64_t count = 100'003;
  adamw_trainer run(exec, comm,
                    {{"a", dtype::bf16, {250, 200}},
                     {"b", dtype::f32, {40'001}},
                     {"scalar", dtype::bf16, {}},
                     {"none", dtype::f32, {0}},
                     {"c", dtype::f16, {10'001}}},
                    random.values(count, -1, 1), {.max_norm = 1}, bucket_bytes);
  double norm = 0;
  for (int step = 1; step <= 5; ++step)
    norm = run.step(random.values(count, -step, step), 0.01).norm;
  ls::named_tensors parts = run.optimizer.state();
  std::erase_if(parts, [](const ls::named_tensor& each) { return each.offsets.empty(); });
  return {ls::weight_digest(exec, run.params.weights()), ls::weight_digest(exec, parts),
          std::bit_cast<std::uint64_t>(norm)};
}

}  // namespace

TEST_CASE("AdamW matches PyTorch's, with clipping, a loss scale, and decay by tensor") {
  for_each_case({"adamw_torch"}, [](vector_case& c) {
    const dtype type = dtype_named(c.inputs.at("weights").type);
    const auto decay = [&](const ls::named_tensor& weight) {
      return c.number(weight.values.rank() == 2 ? "matrix_decay" : "bias_decay");
    };
    adamw_trainer run(c.exec, ls::local, {{"matrix", type, {3, 4}}, {"bias", type, {4}}},
                      c.inputs.at("weights").data,
                      {.beta1 = c.number("beta1"),
                       .beta2 = c.number("beta2"),
                       .eps = c.number("epsilon"),
                       .weight_decay_of = decay,
                       .max_norm = c.option("max_norm")});
    numbers norms;
    auto next = c.inputs.at("gradients").data.begin();
    for (const double rate : c.inputs.at("rates").data) {
      norms.push_back(run.step({next, next + 16}, rate, c.option("loss_scale").value_or(1)).norm);
      next += 16;
    }
    c.expect("norms", norms, 3e-7);
    c.expect("masters", run.masters(), 3e-7);
    c.expect("exp_avg", read_all(run.optimizer.state(), "exp_avg/"), 3e-7);
    c.expect("exp_avg_sq", read_all(run.optimizer.state(), "exp_avg_sq/"), 3e-7);
    CHECK(run.weights() == stored(type, {16}, run.masters()).read());
  });
}

TEST_CASE_FIXTURE(adamw_alone, "a first step, and decay that is too small for bf16") {
  adamw_trainer first = of(dtype::f32, {0.5}, {.weight_decay = 0.1});
  first.step({0.1}, 0.001);
  CHECK_CLOSE(first.weights(), {0.49895}, 3e-8);
  CHECK(first.optimizer.masters()[0].values.data() == first.params.weight("w").data());
  CHECK(read_all(first.optimizer.state(), "master/").empty());

  adamw_trainer decayed = of(dtype::bf16, {1}, {.weight_decay = 0.1});
  decayed.step({0}, 0.001);
  CHECK(decayed.weights() == numbers{1});
  for (int step = 1; step < 30; ++step) decayed.step({0}, 0.001);
  CHECK_CLOSE(decayed.masters(), {std::pow(0.9999, 30)}, 5e-7);
  CHECK(decayed.weights() == numbers{1 - 0x1p-8});
}

TEST_CASE_FIXTURE(adamw_alone, "the bias is corrected by the step's number, also after a resume") {
  adamw_trainer whole = of(dtype::bf16, {1, -2});
  for (const double gradient : {1.0, -3.0, 0.5}) whole.step({gradient, 1}, 0.01);
  adamw_trainer resumed = of(dtype::bf16, whole.weights());
  write_all(resumed.optimizer.state(), read_all(whole.optimizer.state()));
  whole.step({2, 2}, 0.01);
  CHECK(resumed.step({2, 2}, 0.01).steps == 4);
  CHECK(read_all(resumed.optimizer.state()) == read_all(whole.optimizer.state()));

  for (const double step : {2.0, 1000.0, 1e12}) {
    adamw_trainer late = of(dtype::f32, {0});
    write_all({late.optimizer.state()[0]}, {step - 1});
    late.step({1}, 1);
    const double second = 0.001 / (1 - std::pow(0.999, step));
    CHECK_CLOSE(late.weights(), {-0.1 / (1 - std::pow(0.9, step)) / std::sqrt(second)}, 5e-7);
  }
}

TEST_CASE_FIXTURE(adamw_alone, "a weight that is changed between steps replaces its master") {
  for (const dtype type : {dtype::bf16, dtype::f16}) {
    adamw_trainer run = of(type, {1, 1, 1}, {.weight_decay = 0});
    CHECK(run.masters() == numbers{1, 1, 1});
    run.step({1, 1, 1}, 1e-4);
    write_all(run.params.weights(), {1, 3, 1});
    run.step({1, 1, 1}, 1e-4);
    CHECK_CLOSE(read_all(run.optimizer.state(), "master/"), {0.9998, 2.9999, 0.9998}, 1e-7);
    write_all(run.params.weights(), {1, 3, -5});
    CHECK_CLOSE(run.masters(), {0.9998, 2.9999, -5}, 1e-7);

    const ls::named_tensors held = run.optimizer.masters();
    write_all(run.params.weights(), {2, 4, 6});
    const stored expected(dtype::f32, {3}, {2, 4, 6});
    CHECK(ls::weight_digest(exec, held) == ls::weight_digest(exec, {{"w", expected.any()}}));
  }
}

TEST_CASE_FIXTURE(adamw_alone, "a pool sends the masters of weights that were loaded later") {
  adamw_trainer run = of(dtype::bf16, {1, 1});
  const ls::rollout_address address = new_address();
  ls::worker_pool pool(exec, ls::local, run.optimizer.masters(), {.address = address});
  const stored served(dtype::f32, {2});
  test_executor theirs = default_executor();
  ls::rollout_worker worker(theirs, {{"w", served.any()}}, {.address = address, .id = 0});
  join(pool, worker);
  write_all(run.params.weights(), {2, 3});
  publish_to(pool, 0, {&worker});
  CHECK(served.read() == numbers{2, 3});
}

TEST_CASE_FIXTURE(adamw_alone, "a step that is not finite changes nothing, and is not counted") {
  adamw_trainer run = of(dtype::bf16, {1, 2});
  adamw_trainer undisturbed = of(dtype::bf16, {1, 2});
  CHECK(run.optimizer.summary().norm == 0);
  run.step({1, -1}, 0.1);
  int64_t skipped = 0;
  for (const double broken : {double{NAN}, -double{INFINITY}, 1e20}) {
    const ls::adamw_summary got = run.step({1, broken}, 0.1);
    CHECK((got.last_was_skipped && got.steps == 1 && got.skipped_steps == ++skipped));
    CHECK(std::isfinite(got.norm) == std::isfinite(broken));
  }
  const ls::adamw_summary got = run.step({3, 4}, 0.1);
  CHECK((!got.last_was_skipped && got.steps == 2 && got.skipped_steps == 3 && got.norm == 5));
  undisturbed.step({1, -1}, 0.1);
  undisturbed.step({3, 4}, 0.1);
  CHECK(run.masters() == undisturbed.masters());
}

TEST_CASE_FIXTURE(adamw_alone, "an infinite weight stays as it is, as in PyTorch") {
  for (const dtype type : {dtype::f32, dtype::bf16, dtype::f16}) {
    for (const double decay : {0.0, 0.5}) {
      adamw_trainer run = of(type, {-HUGE_VAL, HUGE_VAL, 1}, {.weight_decay = decay});
      run.step({0, 1, 0}, 1);
      CHECK(run.weights() == numbers{-HUGE_VAL, HUGE_VAL, 1 - decay});
    }
  }
}

TEST_CASE_FIXTURE(adamw_alone, "an optimizer that outlives its reducer refuses to step") {
  adamw_trainer run = of(dtype::f32, {1, 2});
  run.params = ls::flat_parameters(exec, {{"other", dtype::f32, {1}}});
  run.reducer = ls::gradient_reducer(exec, ls::local, run.params);
  CHECK_REFUSED(ls::argument_error, run.step({1}, 1), "reducer is destroyed or replaced");
  CHECK(run.masters() == numbers{1, 2});
}

TEST_CASE_FIXTURE(adamw_alone, "the norm holds over float's whole range") {
  for (const double unit : {0.0, 0x1p-120, 0x1p-70, 0x1p63, 0x1p120}) {
    adamw_trainer run = of(dtype::f32, {0, 0}, {.beta1 = 0, .max_norm = 5});
    CHECK(run.step({3 * unit, -4 * unit}, 0.1).norm == 5 * unit);
    if (unit > 1) CHECK(read_all(run.optimizer.state(), "exp_avg/") == numbers{3, -4});
  }
}

TEST_CASE("a tie has one state and all its names among the masters, and a frozen tensor neither") {
  test_executor exec = default_executor();
  ls::flat_parameters params(
      exec,
      {{"wte", dtype::bf16, {2}}, {"wpe", dtype::f32, {2}}, {"head", dtype::bf16, {2}, "wte"}},
      {.frozen = {"wpe"}});
  write_all(params.weights(), {1, 2, 3, 4, 1, 2});
  ls::gradient_reducer reducer(exec, ls::local, params);
  ls::adamw optimizer(exec, reducer, {.weight_decay = 0.5});
  CHECK(read_all(optimizer.state(), "master/wte") == numbers{1, 2});
  reducer.begin_step(1);
  reducer.end_micro_batch();
  reducer.end_step();
  optimizer.step({.learning_rate = 1});
  CHECK(read_all(params.weights()) == numbers{0.5, 1, 3, 4, 0.5, 1});
  std::string names;
  for (const ls::named_tensor& each : optimizer.state()) names += each.name + " ";
  for (const ls::named_tensor& each : optimizer.masters()) names += each.name + " ";
  CHECK(names == "step skipped_steps exp_avg/wte exp_avg_sq/wte master/wte wte head ");
  CHECK_FALSE(optimizer.masters()[0].values.is_writable());

  const auto by_name = [](const ls::named_tensor& weight) {
    return weight.name == "wte" ? 0.5 : 0;
  };
  CHECK_REFUSED(ls::argument_error, ls::adamw(exec, reducer, {.weight_decay_of = by_name}),
                "weight_decay_of(\"head\") is 0", "tied to \"wte\"", "0.5");
}

TEST_CASE_FIXTURE(adamw_alone, "AdamW refuses bad options, and a step without a new sum") {
  adamw_trainer run = of(dtype::f32, {1});
  const auto make = [&](const ls::adamw_options& options) {
    ls::adamw(exec, run.reducer, options);
  };
  CHECK_REFUSED(ls::argument_error, make({.beta1 = 1}), "beta1 is 1", "below 1");
  CHECK_REFUSED(ls::argument_error, make({.beta2 = NAN}), "beta2 is nan");
  CHECK_REFUSED(ls::argument_error, make({.eps = 0}), "eps is 0", "above 0");
  CHECK_REFUSED(ls::argument_error, make({.weight_decay = -1}), "weight_decay is -1");
  CHECK_REFUSED(ls::argument_error, make({.weight_decay_of = [](auto&) { return -1.0; }}),
                "weight_decay_of(\"w\") is -1");
  CHECK_REFUSED(ls::argument_error, make({.max_norm = 0}), "max_norm is 0", "no clipping");
  test_executor other = default_executor();
  CHECK_REFUSED(ls::argument_error, ls::adamw(other, run.reducer), "exec is not the reducer's");

  CHECK_REFUSED(ls::argument_error, run.optimizer.step({1}), "without a new sum", "end_step");
  run.reducer.begin_step(1);
  run.reducer.end_micro_batch();
  CHECK_REFUSED(ls::argument_error, run.optimizer.step({1}), "within a step", "end_step");
  run.reducer.end_step();
  CHECK_REFUSED(ls::argument_error, run.optimizer.step({-1}), "learning_rate is -1");
  CHECK_REFUSED(ls::argument_error, run.optimizer.step({1, 0}), "loss_scale is 0");
  CHECK(run.weights() == numbers{1});
  run.optimizer.step({1});
  CHECK_REFUSED(ls::argument_error, run.optimizer.step({1}), "without a new sum");
  CHECK(run.optimizer.summary().steps == 1);
}

TEST_CASE("AdamW gives the bits of the baseline at every SIMD level and on a device") {
  test_executor exec = default_executor();
  ls::cpu_executor plain({.threads = 1, .simd = ls::simd_level::baseline});
  CHECK(bits_after_five_steps(exec, ls::local, 1 << 20) ==
        bits_after_five_steps(plain, ls::local, 1 << 20));
}

#if defined(LOCKSTEP_TEST_ON_CUDA)

TEST_CASE_FIXTURE(gpu, "AdamW skips its steps while a device fault has not been thrown") {
  adamw_trainer run(exec, ls::local, {{"w", dtype::f32, {1, 1}}}, {1});
  const on_device ids(dtype::i64, {1, 1}, {7});
  const on_device out(dtype::f32, {1, 1, 1});
  ls::embed(exec, run.params.weight("w"), {.indices = ids, .out = out});
  run.reduce({1});
  run.optimizer.step({.learning_rate = 0.1});
  CHECK(thrown_by<ls::index_error>([&] { static_cast<void>(run.optimizer.summary()); }).value == 7);
  CHECK(run.optimizer.summary().last_was_skipped);
  CHECK(run.weights() == numbers{1});
  CHECK(run.step({1}, 0.1).steps == 1);
}

TEST_CASE_FIXTURE(gpu, "a step of AdamW neither allocates nor waits for the device") {
  adamw_trainer run(exec, ls::local, {{"w", dtype::bf16, {3}}}, {1, 2, 3}, {.max_norm = 1});
  run.reduce({1, 2, 3});
  const int before = costly_runtime_calls();
  run.optimizer.step({.learning_rate = 0.1});
  CHECK(costly_runtime_calls() == before);
  CHECK(run.optimizer.summary().steps == 1);
}

#else

TEST_CASE("100,003 elements get the same bits whole and in 7 shards, in buckets of any size") {
  ls::cpu_executor alone({.threads = 1});
  const std::vector<std::uint64_t> whole = bits_after_five_steps(alone, ls::local, 1 << 20);
  std::atomic<std::uint64_t> state = 0;
  over_threads::run(7, [&](ls::communicator& comm) {
    ls::cpu_executor exec;
    const std::vector<std::uint64_t> own = bits_after_five_steps(exec, comm, 20'000);
    EXPECT(own[0] == whole[0] && own[2] == whole[2]);
    state += own[1];
  });
  CHECK(state == whole[1]);
}

TEST_CASE("a shard that is large enough for threads gets the same bits from three as from one") {
  const auto digest_with = [](int threads) {
    ls::cpu_executor exec({.threads = threads});
    ls::flat_parameters params(exec, {{"w", dtype::f32, {1100, 1000}}});
    ls::gradient_reducer reducer(exec, ls::local, params);
    ls::adamw optimizer(exec, reducer, {.max_norm = 1});
    reducer.begin_step(1);
    auto* const gradient = static_cast<float*>(params.gradient("w").data());
    std::iota(gradient, gradient + 1'100'000, 1.0F);
    reducer.end_micro_batch();
    reducer.end_step();
    optimizer.step({.learning_rate = 0.1});
    return ls::weight_digest(exec, optimizer.state()) + ls::weight_digest(exec, params.weights());
  };
  CHECK(digest_with(3) == digest_with(1));
}

TEST_CASE("shards with norms of 3 and 4 are both clipped by 5, and one NaN stops all ranks") {
  // Of three ranks, the first has no shard.
  check_on_ranks(3, [](ls::communicator& comm) {
    ls::cpu_executor exec;
    adamw_trainer run(exec, comm, {{"a", dtype::f32, {1}}, {"b", dtype::f32, {1}}}, {1, 2},
                      {.beta1 = 0, .weight_decay = 0, .max_norm = 2.5});
    EXPECT(run.step({3, -4}, 0.5).norm == 5);
    const std::vector<numbers> clipped = {{}, {1.5}, {-2}};
    EXPECT(read_all(run.optimizer.state(), "exp_avg/") ==
           clipped[ls::detail::to_size(comm.rank())]);
    const numbers stepped = run.weights();
    EXPECT(first_difference(stepped, {0.5, 2.5}) == no_difference);
    const ls::adamw_summary got = run.step({1, NAN}, 0.5);
    EXPECT(got.last_was_skipped && got.steps == 1 && run.weights() == stepped);
  });
}

TEST_CASE("ranks whose AdamW settings differ get a mismatch, and keep their weights") {
  const auto said = [](const ls::adamw_options& options, const ls::adamw_step_args& args) {
    return thrown_by<ls::collective_mismatch>([&] {
      over_threads::run(2, [&](ls::communicator& comm) {
        ls::cpu_executor exec;
        const bool is_odd = comm.rank() == 1;
        adamw_trainer run(exec, comm, {{"w", dtype::f32, {1}}}, {1},
                          is_odd ? options : ls::adamw_options{});
        run.reduce({1});
        const auto thrown = thrown_by<ls::collective_mismatch>(
            [&] { run.optimizer.step(is_odd ? args : ls::adamw_step_args{1}); });
        if (run.weights() != numbers{1}) std::abort();  // The job's first cause hides any other.
        throw ls::collective_mismatch(thrown);
      });
    });
  };
  CHECK_SAYS(said({}, {0.25}), "lr=1 ", "lr=0.25 ");
  CHECK_SAYS(said({}, {1, 8}), "loss_scale=8");
  CHECK_SAYS(said({.beta1 = 0.5}, {1}), "betas=0.5,0.999");
  CHECK_SAYS(said({.beta2 = 0.5}, {1}), "betas=0.9,0.5");
  CHECK_SAYS(said({.eps = 0.5}, {1}), "eps=0.5");
  CHECK_SAYS(said({.max_norm = 2}, {1}), "max_norm=2", "max_norm=inf");
  CHECK_SAYS(said({.weight_decay = 0}, {1}), "decay_digest=");
}

TEST_CASE("one rank's masters are not saved as if they were the model") {
  over_threads::run(2, [](ls::communicator& comm) {
    ls::cpu_executor exec;
    const scratch_folder own;
    adamw_trainer run(exec, comm, {{"a", dtype::bf16, {1}}, {"b", dtype::bf16, {1}}}, {1, 2});
    EXPECT_SAYS(thrown_by<ls::argument_error>([&] {
                  ls::save_safetensors(exec, run.optimizer.masters(), {.path = own / "f32"});
                }),
                comm.rank() == 0 ? "\"b\"" : "\"a\"", "leave out element 0");
  });
}

TEST_CASE("AdamW takes 12 bytes for each 16-bit weight over the ranks, and none at a step" *
          doctest::skip(!allocations_are_counted())) {
  for (const int ranks : {1, 4}) {
    over_processes::run(ranks, [](ls::communicator& comm) {
      const auto heap = [] {
        return static_cast<double>(mallinfo2().uordblks + mallinfo2().hblkhd);
      };
      ls::cpu_executor exec;
      ls::flat_parameters params(exec, {{"w", dtype::bf16, {1 << 20}}});
      ls::gradient_reducer reducer(exec, comm, params);
      const double without = heap();
      ls::adamw optimizer(exec, reducer, {.max_norm = 1});
      EXPECT(std::abs((heap() - without) * comm.size() / (1 << 20) - 12) < 0.2);
      for (const double rate : {0.5, 1.2345678e-5}) {
        if (reducer.begin_step(1).size() == 1) reducer.end_micro_batch();
        reducer.end_step();
        const int64_t before = allocations_on_this_thread;
        optimizer.step({.learning_rate = rate});
        EXPECT(rate == 0.5 || allocations_on_this_thread == before);
      }
    });
  }
}

#endif
