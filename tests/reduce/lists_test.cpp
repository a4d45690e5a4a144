// Plans and asynchronous calls. The conformance suite has their results on random lists.
#include <algorithm>
#include <chrono>
#include <cstddef>
#include <lockstep/comm/split.hpp>
#include <lockstep/reduce/async.hpp>
#include <numeric>
#include <thread>

#include "support/allocations.hpp"
#include "support/arrays.hpp"
#include "support/transports.hpp"

namespace {

/// Tensors of `sizes` floats, laid end to end.
std::vector<ls::any_view> pieces_of(flat<>& memory, const shape& sizes) {
  std::vector<ls::any_view> pieces;
  pieces.reserve(sizes.size());
  int64_t begin = 0;
  for (const int64_t size : sizes) {
    pieces.emplace_back(memory.slice(ax::flat{}, begin, begin + size));
    begin += size;
  }
  return pieces;
}

int64_t sum_of(const shape& sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), int64_t{0});
}

/// The ranks' shards of `sizes` floats are gathered. Returns the workspace that it took.
/// Rank r's shards lie in its parameters if `layout` has an 'i' at r, beside them for a 'b', and
/// over other ranks' parts of them for an 'o'.
int64_t gather_shards(ls::communicator& comm, const shape& sizes, std::string_view layout,
                      int64_t bucket_bytes) {
  ls::cpu_executor exec({.threads = 1});
  const char mine = layout[static_cast<std::size_t>(comm.rank())];
  flat<> parameters(comm.size() * sum_of(sizes));
  flat<> beside(sum_of(sizes));
  std::vector<ls::any_view> shards = pieces_of(mine == 'o' ? parameters : beside, sizes);
  std::vector<ls::any_view> outs;
  std::vector<float> wanted;
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    const int64_t begin = std::ssize(wanted);
    outs.emplace_back(parameters.slice(ax::flat{}, begin, begin + comm.size() * sizes[i]));
    for (int64_t at = 0; at < comm.size() * sizes[i]; ++at)
      wanted.push_back(static_cast<float>(begin + at));
    const int64_t own = begin + comm.rank() * sizes[i];
    if (mine == 'i') shards[i] = parameters.slice(ax::flat{}, own, own + sizes[i]);
    std::copy_n(wanted.data() + own, sizes[i], static_cast<float*>(shards[i].data()));
  }
  shards.push_back(shards[0]);  // A tied parameter.
  outs.push_back(outs[0]);
  ls::all_gather_coalesced(exec, comm, shards, {.out = outs, .bucket_bytes = bucket_bytes});
  EXPECT(std::ranges::equal(parameters, wanted));
  return exec.workspace_bytes();
}

}  // namespace

TEST_CASE("a plan allocates nothing after its first use" *
          doctest::skip(!allocations_are_counted())) {
  check_on_ranks(3, [](ls::communicator& comm) {
    ls::cpu_executor exec({.threads = 1});
    per_token<> weights(300, 301);
    flat<ls::bf16> bias(7);
    per_token<> all_weights(900, 300);
    flat<ls::bf16> all_biases(21);
    const auto columns = weights.slice(ax::seq{}, 0, 300);
    const ls::coalesced_plan plan(comm, {columns, bias, bias}, {.bucket_bytes = 1024});
    const std::vector<ls::any_view> outs = {all_weights, all_biases, all_biases};
    const ls::coalesced_plan wholes(comm, outs);
    const std::vector<ls::any_view> parts = {columns, bias, bias};
    int64_t before = 0;
    int64_t workspace = 0;
    for (int step = 0; step < 3; ++step) {
      if (step == 1)
        std::tie(before, workspace) = std::pair(allocations_on_this_thread, exec.workspace_bytes());
      ls::reduce_scatter_coalesced(exec, comm, wholes, {.out = parts});
      bias(6) = static_cast<float>(comm.rank());
      ls::all_gather_coalesced(exec, comm, plan, {.out = outs});
      ls::all_reduce_coalesced(exec, comm, plan);
      ls::broadcast_coalesced(exec, comm, plan);
      ls::all_reduce(exec, comm, columns);
    }
    EXPECT(allocations_on_this_thread == before && exec.workspace_bytes() == workspace);
    EXPECT(plan.bucket_count() == 2 && bias(6) == 3.0F && all_biases(20) == 2.0F);
  });
}

TEST_CASE("a plan that does not suit its call is refused") {
  ls::cpu_executor exec;
  const auto values = flat_of({1, 2});
  flat<> out(2);
  const ls::coalesced_plan read_only(ls::local, {values});
  ls::all_gather_coalesced(exec, ls::local, read_only, {.out = {out}});
  CHECK(values_of(out) == numbers{1, 2});
  CHECK_REFUSED(ls::argument_error, ls::all_reduce_coalesced(exec, ls::local, read_only),
                "tensors[0] is read-only");
  CHECK_REFUSED(ls::shape_error,
                ls::all_gather_coalesced(exec, ls::local, read_only, {.out = {out, out}}),
                "out is a list of 2");
  CHECK_REFUSED(
      ls::shape_error,
      ls::all_gather_coalesced(exec, ls::local, {out.slice(ax::flat{}, 0, 1)}, {.out = {out}}),
      "out[0] is (flat=2)");
  CHECK_REFUSED(ls::argument_error,
                over_threads::run(2,
                                  [&](ls::communicator& comm) {
                                    ls::cpu_executor own;
                                    ls::broadcast_coalesced(own, comm,
                                                            ls::coalesced_plan(ls::local, {}));
                                  }),
                "plan is for 1 ranks");
}

TEST_CASE("gathered lists may overlap their outputs") {
  check_on_ranks(2, [](ls::communicator& comm) {
    ls::cpu_executor exec;
    auto memory = comm.rank() == 0 ? flat_of({1, 2, 0, 0}) : flat_of({10, 20, 0, 0});
    const auto part = [&](int begin, int end) { return memory.slice(ax::flat{}, begin, end); };
    ls::all_gather_coalesced(exec, comm, {part(0, 1), part(1, 2)},
                             {.out = {part(0, 2), part(2, 4)}, .bucket_bytes = 1});
    EXPECT(values_of(memory) == numbers{1, 10, 2, 20});
  });
}

TEST_CASE("a gather keeps one bucket at most, and copies no large tensor") {
  check_on_ranks(3, [](ls::communicator& comm) {
    for (const char* layout : {"iii", "bbb", "ibi"}) {
      EXPECT(gather_shards(comm, shape(40, 2048), layout, 4096) == 0);
      EXPECT(gather_shards(comm, shape(100, 250), layout, 16384) <= 16384);
    }
    EXPECT(gather_shards(comm, shape(3, 65536), "ibi", ls::default_bucket_bytes) == 0);
  });
}

TEST_CASE("each rank lays out a gathered list in its own way") {
  check_on_ranks(3, [](ls::communicator& comm) {
    for (const int bucket_bytes : {0, 1, 500}) {
      gather_shards(comm, {5, 0, 33, 65537, 1, 300, 7, 7, 0}, "iob", bucket_bytes);
    }
  });
}

TEST_CASE("large tensors are reduced and broadcast in place, among small ones") {
  check_on_ranks(2, [](ls::communicator& comm) {
    ls::cpu_executor exec({.threads = 1});
    const shape sizes = {3, 17, 65537, 0, 65536, 5, 301, 2};
    flat<> memory(sum_of(sizes));
    std::vector<ls::any_view> list = pieces_of(memory, sizes);
    list.push_back(list[1]);
    const auto ramp = [&](int step) {
      flat<> values(memory.size());
      for (int64_t at = 0; at < values.size(); ++at)
        values.data()[at] = static_cast<float>(step * at);
      return values;
    };
    std::ranges::copy(ramp(1 + comm.rank()), memory.begin());
    ls::all_reduce_coalesced(exec, comm, list);
    EXPECT(std::ranges::equal(memory, ramp(3)));
    std::ranges::copy(ramp(1 + comm.rank()), memory.begin());
    ls::broadcast_coalesced(exec, comm, list, {.root = 1});
    EXPECT(std::ranges::equal(memory, ramp(2)));
    EXPECT(exec.workspace_bytes() <= 2048);
  });
}

TEST_CASE("an asynchronous call returns before its peers come, and keeps its place and scope") {
  check_on_ranks(2, [](ls::communicator& comm) {
    ls::cpu_executor exec;
    ls::communicator signal = ls::split(comm, {.color = 0});
    auto values = flat_of({1});
    const ls::coalesced_plan plan(comm, {values});
    if (comm.rank() == 1) ls::barrier(signal);
    std::vector<ls::pending> calls;
    for (int layer = 0; layer < 3; ++layer) {
      const auto scope = comm.scope("layer", layer);
      calls.push_back(
          ls::all_reduce_coalesced_async(exec, comm, plan, {.label = std::string(40, 'x')}));
    }
    if (comm.rank() == 0) {
      // Long enough for a note, were the worker's wait taken for the program's.
      std::this_thread::sleep_for(std::chrono::milliseconds(300));
      EXPECT(!calls.front().is_done());
      ls::barrier(signal);
    }
    ls::all_reduce(exec, comm, values);
    EXPECT(calls.back().is_done() && values(0) == 16);
    // The barrier ran beside the worker's calls, so it may stand anywhere among them.
    std::vector<std::string> record = comm.flight_record();
    std::erase_if(record, [](const auto& call) { return call.find("barrier") != call.npos; });
    EXPECT(record.end()[-2].ends_with("in layer 2"));
  });
}

TEST_CASE("an asynchronous call's error comes from wait, and stays on the communicator") {
  check_on_ranks(2, [](ls::communicator& comm) {
    ls::cpu_executor exec;
    flat<> values(1 + comm.rank());
    const ls::pending call = ls::all_reduce_async(exec, comm, values);
    EXPECT_SAYS(thrown_by<ls::collective_mismatch>([&] { call.wait(); }), "lists_test.cpp",
                "f32 [1]", "f32 [2]");
    thrown_by<ls::collective_mismatch>([&] { ls::barrier(comm); });
  });
}

TEST_CASE("a list is reduced and scattered, whatever each rank's strides and places") {
  check_on_ranks(3, [](ls::communicator& comm) {
    ls::cpu_executor exec({.threads = 1});
    const int rank = comm.rank();
    const shape rows = {5, 0, 22'000, 1, 7};  // Of each rank's part.
    for (const int bucket_bytes : {0, 1, 100}) {
      // Rank 0 reduces in place, rank 1 has strided tensors, and rank 2 strided outputs.
      per_token<> memory(3 * sum_of(rows), rank == 1 ? 2 : 1);
      per_token<> beside(sum_of(rows), rank == 2 ? 2 : 1);
      for (int64_t at = 0; at < 3 * sum_of(rows); ++at)
        memory(at, 0) = static_cast<float>(at + rank);
      const auto column = [](per_token<>& of, int64_t first, int64_t count) {
        return of.slice(ax::batch{}, first, first + count).slice(ax::seq{}, 0, 1);
      };
      auto stacked = flat_of<std::int16_t>({1.0 * rank, 10, 20});
      ls::tensor<std::int16_t> scalar;
      std::vector<ls::any_view> tensors = {stacked};
      std::vector<ls::any_view> outs = {scalar};
      for (int64_t first = 0; const int64_t count : rows) {
        tensors.emplace_back(column(memory, 3 * first, 3 * count));
        outs.emplace_back(rank == 0 ? column(memory, 3 * first, count)
                                    : column(beside, first, count));
        first += count;
      }
      ls::reduce_scatter_coalesced(exec, comm, tensors,
                                   {.out = outs, .bucket_bytes = bucket_bytes});
      EXPECT(scalar() == (rank == 0 ? 3 : 30 * rank));
      for (int64_t first = 0; const int64_t count : rows) {
        for (int64_t at = 0; at < count; ++at) {
          const float sum = rank == 0 ? memory(3 * first + at, 0) : beside(first + at, 0);
          EXPECT(sum == static_cast<float>(3 * (3 * first + rank * count + at) + 3));
        }
        first += count;
      }
    }
  });
}

TEST_CASE("a reduce-scatter of a list refuses outputs that do not fit, or that overlap a tensor") {
  ls::cpu_executor exec;
  flat<> a(2);
  flat<> b(2);
  flat<> longer(3);
  CHECK_REFUSED(ls::shape_error,
                ls::reduce_scatter_coalesced(exec, ls::local, {a}, {.out = {longer}}),
                "tensors[0] is (flat=2)", "use reduce_scatter with .counts");
  CHECK_REFUSED(ls::argument_error,
                ls::reduce_scatter_coalesced(exec, ls::local, {a, b}, {.out = {b, b}}),
                "out[0] is in memory that overlaps tensors[1]");
  a(0) = 1;
  const ls::any_view bytes({longer.data(), ls::dtype::f8_e5m2, shape{2}, {}, {}, true});
  CHECK_REFUSED(ls::argument_error,
                ls::reduce_scatter_coalesced(exec, ls::local, {bytes, a}, {.out = {bytes, b}}),
                "tensors[0] is f8_e5m2");
  CHECK(b(0) == 0);
}

TEST_CASE("every asynchronous form keeps its arguments, and runs in the order of issue") {
  check_on_ranks(2, [](ls::communicator& comm) {
    ls::cpu_executor exec;
    const double rank = comm.rank();
    auto whole = flat_of({1 + rank, 10 + rank});
    flat<> part(1);
    const ls::coalesced_plan wholes(comm, {whole});
    const ls::coalesced_plan parts(comm, {part});
    const auto label = [] { return std::string("a label that is gone before the call runs"); };
    const ls::pending calls[] = {
        ls::reduce_scatter_async(exec, comm, whole,
                                 {.out = part, .counts = {1, 1}, .label = label()}),
        ls::all_gather_async(exec, comm, part, {.out = whole, .counts = {1, 1}}),  // 3, 21
        ls::reduce_scatter_coalesced_async(exec, comm, {whole}, {.out = {part}, .label = label()}),
        ls::all_gather_coalesced_async(exec, comm, parts, {.out = {whole}}),  // 6, 42
        ls::reduce_scatter_coalesced_async(exec, comm, wholes,
                                           {.out = {part}, .op = ls::op::product}),
        ls::all_gather_coalesced_async(exec, comm, {part}, {.out = {whole}})};
    calls[5].wait();
    EXPECT(values_of(whole) == numbers{36, 1764});

    part(0) = whole(0) = whole(1) = static_cast<float>(rank);
    auto other = flat_of({rank});
    const ls::pending broadcasts[] = {
        ls::broadcast_async(exec, comm, other, {.root = 1, .label = label()}),
        ls::broadcast_coalesced_async(exec, comm, {whole}, {.root = 1}),
        ls::broadcast_coalesced_async(exec, comm, parts)};
    broadcasts[2].wait();
    EXPECT(other(0) == 1 && values_of(whole) == numbers{1, 1} && part(0) == 0);
    const ls::pending refused =
        ls::all_gather_coalesced_async(exec, ls::local, {part}, {.out = {whole}});
    EXPECT_SAYS(thrown_by<ls::shape_error>([&] { refused.wait(); }), "all_gather_coalesced_async");
  });
}
