// Tensors of one shape that the ranks reduce in different orders. The conformance suite repeats the
// main cases on every transport.
#include <array>
#include <lockstep/comm/split.hpp>
#include <lockstep/reduce/async.hpp>
#include <memory>

#include "comm/jobs.hpp"

namespace {

thread_local std::vector<std::string> warnings;

/// Keeps the warnings of blocking calls.
ls::communicator_options with_sink() {
  return {.timeout = 120,
          .warning_sink = [](std::string_view said) { warnings.emplace_back(said); }};
}

/// Two layers that hold 1 and 100.
struct layers {
  explicit layers(ls::communicator& group) : comm(group) {}

  [[nodiscard]] ls::coalesced_plan plan(std::size_t i) { return ls::coalesced_plan(comm, {at[i]}); }

  /// Calls `reduce(i)` on both, and on the last rank in the opposite order.
  template <class Reduce>
  void in_opposite_orders(const Reduce& reduce) const {
    for (const std::size_t i : {0U, 1U}) reduce(comm.rank() == comm.size() - 1 ? 1 - i : i);
  }

  [[nodiscard]] bool hold(float first, float second) const {
    return at[0](0) == first && at[1](0) == second;
  }

  ls::communicator& comm;
  ls::cpu_executor exec{{.threads = 1}};
  std::array<flat<>, 2> at = {flat_of({1}), flat_of({100})};
};

}  // namespace

TEST_CASE("unnamed plans in opposite orders draw one warning for each line") {
  for (const int ranks : {2, 3}) {
    check_on_ranks(
        ranks,
        [&](ls::communicator& comm) {
          layers model(comm);
          const std::array plans = {model.plan(0), model.plan(1)};
          model.in_opposite_orders([&](std::size_t i) {
            ls::all_reduce_coalesced(model.exec, comm, plans[i], {}, {"train.cpp", 42});
          });
          EXPECT(warnings.size() == 1 && !comm.has_failed());
          EXPECT_SAYS(std::runtime_error(warnings[0]), "train.cpp:42", ": plan 1 of that layout",
                      ls::detail::text("rank ", ranks - 1, ": plan 2 of that layout"), ".name");
          EXPECT(ranks > 2 || model.hold(101, 101));  // The call goes on.
          model.in_opposite_orders(
              [&](std::size_t i) { ls::broadcast_coalesced(model.exec, comm, plans[i]); });
          flat<> out(ranks);
          model.in_opposite_orders([&](std::size_t i) {
            ls::all_gather_coalesced(model.exec, comm, plans[i], {.out = {out}});
          });
          EXPECT(warnings.size() == 3);
        },
        with_sink());
  }
}

TEST_CASE("a plan that one rank rebuilt draws no warning, and hides no later swap") {
  using owner = std::unique_ptr<ls::coalesced_plan>;
  const std::vector<std::function<void(layers&, owner&)>> rebuilds = {
      [](layers& model, owner& plan) { *plan = model.plan(0); },
      [](layers& model, owner& plan) {
        plan = std::make_unique<ls::coalesced_plan>(model.plan(0));
      },
      [](layers& model, owner& plan) {
        plan.reset();
        plan = std::make_unique<ls::coalesced_plan>(model.plan(0));
      },
      [](layers& model, owner& plan) {
        model.at[0] = flat_of({model.at[0](0)});
        *plan = model.plan(0);
      }};
  for (const auto& rebuild : rebuilds) {
    for (const int rebuilt_at : {0, 1}) {
      const auto body = [&](ls::communicator& comm) {
        layers model(comm);
        std::array<owner, 2> plans;
        for (const std::size_t i : {0U, 1U})
          plans[i] = std::make_unique<ls::coalesced_plan>(model.plan(i));
        const auto reduce = [&](std::size_t i) {
          ls::all_reduce_coalesced(model.exec, comm, *plans[i]);
        };
        for (int step = 0; step < 2; ++step) {
          if (comm.rank() == 0 && step == rebuilt_at) rebuild(model, plans[0]);
          reduce(0), reduce(1);
        }
        EXPECT(warnings.empty() && model.hold(4, 400));
        model.in_opposite_orders(reduce);
        EXPECT(rebuilt_at == 0 || warnings.size() == 1);
      };
      check_on_ranks(2, body, with_sink());
    }
  }
}

TEST_CASE("plans that all ranks rebuild are still compared") {
  const auto body = [](ls::communicator& comm) {
    for (int step = 0; step < 3; ++step) {
      layers model(comm);
      const std::array plans = {model.plan(0), model.plan(1)};
      const auto reduce = [&](std::size_t i) {
        ls::all_reduce_coalesced(model.exec, comm, plans[i]);
      };
      reduce(0), reduce(1);
      EXPECT(warnings.empty());
      if (step == 2) model.in_opposite_orders(reduce);
    }
    EXPECT(warnings.size() == 1);
  };
  check_on_ranks(2, body, with_sink());
}

TEST_CASE("copies, lists, other layouts and other groups leave the order of plans alone") {
  const auto body = [](ls::communicator& comm) {
    ls::communicator twin = ls::split(comm, {.color = 0});
    layers model(comm);
    flat<> other(1);
    std::vector<ls::coalesced_plan> extra;
    if (comm.rank() == 0) {
      static_cast<void>(model.plan(1));
      extra.emplace_back(comm, ls::tensor_list{other, other});
      extra.emplace_back(twin, ls::tensor_list{other});
    }
    const std::array plans = {model.plan(0), model.plan(1)};
    extra.push_back(plans[1]);
    ls::all_reduce_coalesced(model.exec, comm, comm.rank() == 0 ? extra.back() : plans[1]);
    const auto reduce = [&](const auto& tensors) {
      ls::all_reduce_coalesced(model.exec, comm, tensors, {.label = "either"});
    };
    comm.rank() == 0 ? reduce(ls::tensor_list{model.at[1]}) : reduce(plans[1]);
    comm.rank() == 0 ? reduce(model.plan(1)) : reduce(plans[1]);
    EXPECT(warnings.empty() && model.hold(1, 800));
  };
  check_on_ranks(2, body, with_sink());
}

TEST_CASE("a plan may outlive the communicator that it was made for") {
  check_on_ranks(2, [](ls::communicator& comm) {
    layers model(comm);
    const ls::coalesced_plan plan(ls::split(comm, {.color = 0}), {model.at[0]});
    ls::all_reduce_coalesced(model.exec, comm, plan);
    EXPECT(model.hold(2, 100));
  });
}

TEST_CASE("unlabelled tensors and lists in opposite orders are summed, with no warning") {
  const auto body = [](ls::communicator& comm) {
    layers model(comm);
    model.in_opposite_orders([&](std::size_t i) { ls::all_reduce(model.exec, comm, model.at[i]); });
    EXPECT(model.hold(101, 101));
    model.in_opposite_orders(
        [&](std::size_t i) { ls::all_reduce_coalesced(model.exec, comm, {model.at[i]}); });
    EXPECT(model.hold(202, 202) && warnings.empty());
  };
  check_on_ranks(2, body, with_sink());
}

TEST_CASE("comparing plans costs no round, even when they differ") {
  const auto body = [](ls::communicator& comm) {
    layers model(comm);
    const std::array plans = {model.plan(0), model.plan(1)};
    model.in_opposite_orders([&](std::size_t i) {
      ls::all_reduce_coalesced(model.exec, comm, plans[i]);
      EXPECT(rounds_of_last_call(comm) == 1 && warnings.size() == 1);
    });
  };
  check_on_ranks(2, body, with_sink());
}

TEST_CASE("a label for each layer tells tensors and plain lists apart") {
  for (const bool as_list : {false, true}) {
    check_on_ranks(2, [&](ls::communicator& comm) {
      layers model(comm);
      std::vector<ls::pending> calls;
      model.in_opposite_orders([&](std::size_t i) {
        const std::string label = ls::detail::text("layer ", i);
        calls.push_back(
            as_list
                ? ls::all_reduce_coalesced_async(model.exec, comm, {model.at[i]}, {.label = label})
                : ls::all_reduce_async(model.exec, comm, model.at[i], {.label = label}));
      });
      for (const ls::pending& call : calls)
        EXPECT_SAYS(thrown_by<ls::collective_mismatch>([&] { call.wait(); }), "layer 0", "layer 1");
      EXPECT(model.hold(1, 100));
    });
  }
}

TEST_CASE("named plans in opposite orders are a mismatch, and so are unnamed ones on request") {
  ls::communicator_options strict = test_options();
  strict.strict_plan_order = true;
  for (const std::string& name : {std::string(), std::string("layer "), std::string(99, 'x')}) {
    for (const bool is_async : {false, true}) {
      const auto body = [&](ls::communicator& comm) {
        layers model(comm);
        std::vector<ls::coalesced_plan> plans;
        for (const std::size_t i : {0U, 1U}) {
          plans.push_back(ls::coalesced_plan(
              comm, {model.at[i]}, {.name = name.empty() ? "" : ls::detail::text(name, i)}));
        }
        const auto reduce = [&](std::size_t i) {
          is_async ? ls::all_reduce_coalesced_async(model.exec, comm, plans[i]).wait()
                   : ls::all_reduce_coalesced(model.exec, comm, plans[i]);
        };
        reduce(0), reduce(1);
        const auto mismatch =
            thrown_by<ls::collective_mismatch>([&] { model.in_opposite_orders(reduce); });
        EXPECT(model.hold(3, 300) && mismatch.sequence == 3 && comm.has_failed());
        EXPECT_SAYS(mismatch, "plans in the same order",
                    name.empty()       ? "rank 2: plan 2 of that layout"
                    : name == "layer " ? "plan=\"layer 1\""
                                       : "xxx...\"");
      };
      check_on_ranks(3, body, name.empty() ? strict : test_options());
    }
  }
}

TEST_CASE("named plans match in whatever order they were made") {
  const auto body = [](ls::communicator& comm) {
    layers model(comm);
    std::array<std::optional<ls::coalesced_plan>, 2> plans;
    model.in_opposite_orders([&](std::size_t i) {
      plans[i] = ls::coalesced_plan(comm, {model.at[i]}, {.name = ls::detail::text("layer ", i)});
    });
    for (const auto& plan : plans) ls::all_reduce_coalesced(model.exec, comm, plan.value());
    EXPECT(warnings.empty() && model.hold(2, 200));
  };
  check_on_ranks(2, body, with_sink());
}

TEST_CASE("a spare plan that one rank made and dropped hides no swap") {
  const auto body = [](ls::communicator& comm) {
    layers model(comm);
    const std::array plans = {model.plan(0), model.plan(1)};
    flat<> spare(1);
    if (comm.rank() == 0) static_cast<void>(ls::coalesced_plan(comm, {spare}));
    model.in_opposite_orders(
        [&](std::size_t i) { ls::all_reduce_coalesced(model.exec, comm, plans[i]); });
    EXPECT(warnings.size() == 1);
  };
  check_on_ranks(2, body, with_sink());
}
