#include <algorithm>
#include <cmath>
#include <lockstep/reduce/norm.hpp>
#include <mutex>

#include "comm/jobs.hpp"
#include "support/arrays.hpp"
#include "support/transports.hpp"

TEST_CASE("shards count on every rank and copies once, and all are clipped alike") {
  check_on_ranks(3, [](ls::communicator& comm) {
    ls::cpu_executor exec;
    auto shard =
        flat_of(std::vector<numbers>{{3}, {}, {0, -4}}[static_cast<std::size_t>(comm.rank())]);
    auto copy = flat_of<ls::bf16>({12});
    EXPECT(ls::gradient_norm(exec, comm, {.sharded = {shard}}) == 5);
    EXPECT(ls::gradient_norm(exec, comm, {.replicated = {copy, copy}}) == 12);
    const auto clip = [&](double most) {
      return ls::clip_gradient_norm(
          exec, comm, {.sharded = {shard, shard}, .replicated = {copy}, .max_norm = most});
    };
    EXPECT(clip(13) == 13 && copy(0) == 12.0F);
    EXPECT(clip(6.5) == 13 && clip(100) == 6.5 && copy(0) == 6.0F);
    if (comm.rank() == 1) copy(0) = NAN;
    EXPECT(std::isnan(clip(1)) && (comm.rank() != 0 || shard(0) == 1.5F));
  });
}

TEST_CASE("shards that two pipeline stages both hold count once, and are clipped on both") {
  check_on_ranks(4, [](ls::communicator& comm) {
    ls::cpu_executor exec;
    const double held = comm.rank() % 2 == 0 ? 3 : 4;
    auto own = flat_of({1});
    auto tied = flat_of({held});
    std::vector<ls::any_view> sharded = {own};
    std::vector<ls::any_view> uncounted;
    (comm.rank() < 2 ? sharded : uncounted).emplace_back(tied);
    const double norm = ls::gradient_norm(exec, comm, {.sharded = sharded, .uncounted = uncounted});
    EXPECT(std::abs(norm - 5.385164807) < 1e-9);
    const auto clip = [&](double most) {
      return ls::clip_gradient_norm(exec, comm,
                                    {.sharded = sharded, .max_norm = most, .uncounted = uncounted});
    };
    EXPECT(clip(norm / 2) == norm && own(0) == 0.5F && tied(0) == held / 2);
    for (const float broken : {NAN, INFINITY}) {
      if (comm.rank() == 3) tied(0) = broken;
      EXPECT(!std::isfinite(clip(0.1)) && own(0) == 0.5F);
    }
  });
}

TEST_CASE("the form that writes its norm counts each list alike, and clips alike") {
  check_on_ranks(3, [](ls::communicator& comm) {
    ls::cpu_executor exec;
    auto shard =
        flat_of(std::vector<numbers>{{3}, {}, {0, -4}}[static_cast<std::size_t>(comm.rank())]);
    auto copy = flat_of<ls::bf16>({12});
    auto tied = flat_of({8});
    flat<> narrow(1);
    flat<double> wide(1);
    const auto clip = [&](double most, const ls::any_view& norm) {
      ls::clip_gradients(exec, comm, {{shard}, {copy}, most, norm, {}, {tied}});
    };
    clip(13, narrow);
    EXPECT(narrow(0) == 13 && copy(0) == 12.0F);
    clip(6.5, wide);
    EXPECT(wide(0) == 13 && copy(0) == 6.0F && tied(0) == 4);
    if (comm.rank() == 1) tied(0) = NAN;
    clip(1, narrow);
    EXPECT(std::isnan(narrow(0)) && (comm.rank() != 0 || shard(0) == 1.5F));
  });
}

TEST_CASE("replicas that plainly differ get one warning, and those that nearly agree get none") {
  const auto warnings_for = [](const std::vector<numbers>& replicas) {
    std::mutex mutex;
    std::vector<std::string> warnings;
    ls::communicator_options options = test_options();
    options.warning_sink = [&](std::string_view message) {
      const std::scoped_lock held(mutex);
      warnings.emplace_back(message);
    };
    const auto rank = [&](ls::communicator& comm) {
      ls::cpu_executor exec;
      auto copy = flat_of(replicas[static_cast<std::size_t>(comm.rank())]);
      const std::vector<ls::any_view> list(copy.empty() ? 0 : 1, copy);
      for (int step = 0; step < 3; ++step)
        ls::clip_gradient_norm(exec, comm, {.replicated = list, .max_norm = 100});
    };
    over_threads::run(static_cast<int>(replicas.size()), rank, options);
    return warnings;
  };
  const std::vector<std::string> warnings = warnings_for({{3}, {3}, {}, {4}});
  REQUIRE(warnings.size() == 1);
  CHECK_SAYS(std::runtime_error(warnings[0]), "clip_gradient_norm", "norm_test.cpp", "3 on rank 0",
             "4 on rank 3", ".uncounted");
  CHECK_SAYS(std::runtime_error(warnings_for({{}, {5}, {0}, {5}, {0}}).at(0)),
             "0 on rank 2 and 5 on rank 1");
  CHECK(warnings_for({{0}, {1e-20}}).size() == 1);
  CHECK(warnings_for({{3}, {3.031}}).size() == 1);
  CHECK(warnings_for({{3}, {3.029}, {}}).empty());
  CHECK(warnings_for({{0}, {0}}).empty());
  CHECK(warnings_for({{3}, {INFINITY}}).empty());  // The norm shows that.
}

TEST_CASE("replicas that differ cost no further round") {
  const auto body = [](ls::communicator& comm) {
    const auto rounds_for = [&](double value) {
      ls::cpu_executor exec;
      const auto copy = flat_of({value});
      static_cast<void>(ls::gradient_norm(exec, comm, {.replicated = {copy}}));
      return rounds_of_last_call(comm);
    };
    const auto when_equal = rounds_for(1);
    for (int step = 0; step < 2; ++step) EXPECT(rounds_for(1 + comm.rank()) == when_equal);
  };
  check_on_ranks(2, body, {.timeout = 120, .warning_sink = [](std::string_view) {}});
}

TEST_CASE("the norm of any layout, dtype and magnitude matches long double, on any threads") {
  ls::cpu_executor one({.threads = 1});
  ls::cpu_executor three({.threads = 3});
  dice random(1);
  for (int round = 0; round < 40; ++round) {
    const ls::dtype type = random.one_in(5) ? ls::dtype::f64 : random.real_type();
    const double scale = type == ls::dtype::f16 ? 1 : random.pick({1.0, 1e-30, 1e35});
    const shape extents =
        round == 0 ? shape{600'001} : shape{random.between(1, 3), random.between(1, 2500)};
    const numbers values =
        random.values(extents[0] * (round == 0 ? 1 : extents[1]), -scale, scale, type);
    const stored gradient(type, extents, values, round == 0 ? nullptr : &random);
    long double squares = 0;
    for (const long double value : values) squares += value * value;
    const auto wanted = static_cast<double>(std::sqrt(squares));
    const double norm = ls::gradient_norm(one, ls::local, {.sharded = {gradient.any()}});
    CHECK_CLOSE(norm / wanted, 1, 1e-7);
    const double factor = scale > 1 ? 1e-42 : 0.25;
    CHECK(ls::clip_gradient_norm(three, ls::local,
                                 {.sharded = {gradient.any()}, .max_norm = norm * factor}) == norm);
    numbers restored = gradient.read();
    numbers original = values;
    for (double& value : restored) value /= factor * scale;
    for (double& value : original) value /= scale;
    CHECK_CLOSE(restored, original, size_of(type) == 2 ? 4e-3 : 1e-7);
    CHECK(gradient.guards_are_intact());
  }
}

TEST_CASE("what is no gradient is refused") {
  ls::cpu_executor exec;
  flat<> values(4);
  flat<int> counter(1);
  CHECK_REFUSED(ls::argument_error,
                ls::gradient_norm(exec, ls::local, {.replicated = {values, counter}}),
                "replicated[1] is int32");
  CHECK_REFUSED(
      ls::argument_error,
      ls::gradient_norm(exec, ls::local,
                        {.sharded = {values}, .replicated = {values.slice(ax::flat{}, 1, 2)}}),
      "replicated[0]", "overlaps sharded[0]");
  CHECK_REFUSED(ls::argument_error, ls::gradient_norm(exec, ls::local, {.uncounted = {counter}}),
                "uncounted[0] is int32");
  CHECK_REFUSED(ls::argument_error,
                ls::gradient_norm(exec, ls::local, {.sharded = {values}, .uncounted = {values}}),
                "uncounted[0]", "sharded[0]", "one list");
  CHECK_REFUSED(ls::argument_error, ls::clip_gradient_norm(exec, ls::local, {.max_norm = NAN}),
                "max_norm is nan");
  const auto clip_into = [&](const ls::any_view& norm) {
    ls::clip_gradients(exec, ls::local, {.sharded = {values}, .max_norm = 1, .norm = norm});
  };
  CHECK_REFUSED(ls::argument_error, clip_into(counter), "norm is int32");
  CHECK_REFUSED(ls::shape_error, clip_into(values), "norm", "1 element");
  CHECK_REFUSED(ls::argument_error, clip_into(values.slice(ax::flat{}, 1, 2)), "norm", "overlaps");
}

TEST_CASE("named arguments keep the lists that they were given in braces or as temporaries") {
  ls::cpu_executor exec;
  const auto three = rows_of(1, {3});
  const auto two = rows_of(1, {2});
  const ls::gradient_norm_args args{.sharded = {three},
                                    .replicated = std::vector<ls::any_view>(9, two)};
  const std::vector<ls::any_view> in_the_freed_memory(9);
  CHECK(args.replicated.size() == 9);
  CHECK(
      std::ranges::all_of(args.replicated, [&](auto& each) { return each.data() == two.data(); }));
  CHECK_CLOSE(ls::gradient_norm(exec, ls::local, args), std::sqrt(13));  // A tied one counts once.
}
