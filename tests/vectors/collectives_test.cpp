#include <lockstep/comm/run_threads.hpp>
#include <lockstep/reduce/coalesced.hpp>
#include <lockstep/reduce/uneven.hpp>
#include <sstream>

#include "vectors/vectors.hpp"

using ls::detail::to_size;

namespace {

template <class View>
void pad_and_gather(vector_case& c, const std::vector<View>& values) {
  std::vector<numbers> padded(values.size());
  std::vector<numbers> gathered(values.size());
  const ls::pad_to_common_args args{
      .axis = static_cast<int>(c.number("dim")),
      .pad_value = c.number("pad_value"),
      .side = c.is("pad_first", "true") ? ls::side::left : ls::side::right};
  ls::run_threads(values.size(), [&](ls::communicator& comm) {
    ls::cpu_executor exec;
    const auto mine = ls::pad_to_common(exec, comm, values[to_size(comm.rank())], args);
    padded[to_size(comm.rank())] = values_of(mine);
    gathered[to_size(comm.rank())] = values_of(ls::gather_rows(exec, comm, mine).rows);
  });
  for (std::size_t rank = 0; rank < values.size(); ++rank) {
    c.expect(of_rank("padded", static_cast<int>(rank)), padded[rank], 0);
    c.expect("gathered", gathered[rank], 0);
  }
}

template <class... Axes>
void pad_and_gather_as(vector_case& c) {
  std::vector<ls::tensor<int64_t, Axes...>> values;
  for (int rank = 0; rank < c.number("world_size"); ++rank) {
    const vector_tensor& input = c.inputs.at(of_rank("values", rank));
    std::array<int64_t, sizeof...(Axes)> extents = {};
    EXPECT(input.extents.size() == extents.size());
    std::ranges::copy(input.extents, extents.begin());
    values.push_back(filled(ls::tensor<int64_t, Axes...>(extents), input.data));
  }
  pad_and_gather(c, values);
}

}  // namespace

TEST_CASE("padding and gathering") {
  for_each_case({"pad_gather_accelerate"}, [](vector_case& c) {
    const std::size_t rank = c.inputs.at("values.0").extents.size();
    if (rank == 1) return pad_and_gather_as<ax::batch>(c);
    rank == 2 ? pad_and_gather_as<ax::batch, ax::seq>(c)
              : pad_and_gather_as<ax::batch, ax::seq, ax::feature>(c);
  });
}

TEST_CASE("all-reduce of mixed dtypes") {
  for_each_case({"all_reduce_params_mmengine"}, [](vector_case& c) {
    const std::map<std::string, ls::op> ops = {
        {"sum", ls::op::sum}, {"mean", ls::op::mean}, {"min", ls::op::min}, {"max", ls::op::max}};
    const auto ranks = static_cast<int>(c.number("world_size"));
    std::vector<std::vector<ls::any_view>> lists(to_size(ranks));
    std::multimap<std::string, const stored*> results;
    for (int rank = 0; rank < ranks; ++rank) {
      for (int tensor = 0; tensor < c.number("tensors"); ++tensor) {
        const std::string name = "t" + std::to_string(tensor);
        lists[to_size(rank)].push_back(
            results.emplace(name, &c.in(of_rank(name, rank)))->second->any());
      }
    }
    ls::run_threads(ranks, [&](ls::communicator& comm) {
      ls::cpu_executor exec;
      ls::all_reduce_coalesced(exec, comm, lists[to_size(comm.rank())],
                               {.op = ops.at(c.params.at("op"))});
    });
    for (const auto& result : results) {
      // The files print 12 digits, which name one value of the tensor's dtype.
      vector_tensor& expected = c.outputs.at(result.first);
      expected.data = c.make(expected.extents, expected.data, result.second->any().type()).read();
      c.expect(result.first, result.second->read(), 0);
    }
  });
}

TEST_CASE("buckets") {
  for_each_case({"buckets_mmengine"}, [](vector_case& c) {
    std::istringstream names(c.params.at("dtypes"));
    std::vector<ls::any_view> tensors;
    const double one_element = 0;
    const shape no_step = {0};
    for (const int64_t count : c.inputs["counts"].integers) {
      std::string name;
      std::getline(names, name, ',');
      tensors.emplace_back(
          ls::any_view_args{&one_element, dtype_named(name), {&count, 1}, no_step});
    }
    const auto limit = static_cast<int64_t>(std::max(0.0, c.number("bucket_size_mb")) * (1 << 20));
    numbers places(tensors.size(), -1);
    double number = 0;
    for (const ls::bucket& sent : ls::plan_buckets(tensors, {.bucket_bytes = limit})) {
      for (const std::size_t member : sent.members) places[member] = number;
      ++number;
    }
    c.expect("bucket", places, 0);
  });
}
