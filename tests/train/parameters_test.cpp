#include <algorithm>
#include <cmath>
#include <lockstep/comm/run_threads.hpp>
#include <lockstep/train/detail/digest/formula.hpp>
#include <lockstep/train/detail/shard_layout.hpp>
#include <lockstep/train/digest.hpp>
#include <lockstep/train/flat_parameters.hpp>
#include <numeric>
#include <set>

#include "support/arrays.hpp"

using ls::dtype;

namespace {

numbers counting(int64_t count, double from = 0) {
  numbers values(static_cast<std::size_t>(count));
  std::iota(values.begin(), values.end(), from);
  return values;
}

/// Any view's elements, through memory that the host can read.
numbers read(const ls::any_view& values) {
  const stored copy(values.type(), {values.size()});
  const auto bytes = static_cast<std::size_t>(values.size_bytes());
#if defined(LOCKSTEP_TEST_ON_CUDA)
  cudaMemcpy(copy.any().data(), values.data(), bytes, cudaMemcpyDefault);
#else
  std::copy_n(static_cast<const char*>(values.data()), bytes,
              static_cast<char*>(copy.any().data()));
#endif
  return copy.read();
}

int64_t offset_of(const ls::any_view& values, const ls::any_view& origin) {
  return static_cast<char*>(values.data()) - static_cast<char*>(origin.data());
}

std::uint64_t digest_of(const numbers& values, const char* name = "w", dtype type = dtype::f32) {
  test_executor exec = default_executor();
  return ls::weight_digest(exec, {{name, stored(type, {std::ssize(values)}, values).any()}});
}

}  // namespace

TEST_CASE("flat parameters copy their tensors in, aligned, and keep ties") {
  test_executor exec = default_executor();
  dice random(1);
  const stored table(dtype::bf16, {7, 30}, counting(210), &random);
  const stored bias(dtype::f32, {3}, {1, 2, 3});
  const stored positions(dtype::i64, {2}, {5, 6});
  const stored none(dtype::f16, {0, 4});
  const ls::flat_parameters params(exec,
                                   {{"wte", table.any()},
                                    {"positions", positions.any()},
                                    {"bias", bias.any()},
                                    {"none", none.any()},
                                    {"head", table.any()}},
                                   {.frozen = {"positions"}});
  CHECK(read(params.weight("wte")) == counting(210));
  CHECK(read(params.weight("bias")) == numbers{1, 2, 3});
  CHECK(read(params.weight("positions")) == numbers{5, 6});
  CHECK(read(params.gradient("wte")) == numbers(210));
  CHECK(params.weight("head").shape_text() == "(7, 30)");
  CHECK(params.weight("head").data() == params.weight("wte").data());
  CHECK(params.gradient("head").data() == params.gradient("wte").data());
  CHECK(params.gradient("bias").type() == dtype::f32);
  CHECK(params.index_of("head") == 4);
  CHECK(params.gradients().size() == 4);
  CHECK(params.bucket_count() == 2);
  CHECK(offset_of(params.weight("wte"), params.weight("bias")) == 4096);
  for (const ls::named_tensor& each : params.weights())
    CHECK(reinterpret_cast<std::uintptr_t>(each.values.data()) % 256 == 0);

  CHECK_REFUSED(ls::argument_error, params.weight("wpe"), "\"wpe\"", "such as \"wte\"");
  CHECK_REFUSED(ls::argument_error, params.gradient("positions"), "frozen");
}

TEST_CASE("flat parameters refuse what they cannot hold") {
  test_executor exec = default_executor();
  using specs = std::vector<ls::parameter_spec>;
  const auto make = [&](const auto& list, const ls::flat_parameters_options& options = {}) {
    return ls::flat_parameters(exec, list, options);
  };
  const ls::parameter_spec one{"a", dtype::f32, {2}};
  CHECK_REFUSED(ls::argument_error, make(specs{one, one}), "specs[\"a\"] is listed twice");
  CHECK_REFUSED(ls::argument_error, make(specs{{"", dtype::f32, {2}}}), "specs[0].name");
  CHECK_REFUSED(ls::argument_error, make(specs{{"\xff", dtype::f32, {2}}}), "UTF-8");
  CHECK_REFUSED(ls::argument_error, make(specs{{"a", dtype::f64, {2}}}), "f64", "frozen");
  CHECK_REFUSED(ls::shape_error, make(specs{{"a", dtype::f32, {-2}}}), "(-2)");
  CHECK_REFUSED(ls::shape_error, make(specs{{"a", dtype::f32, {1LL << 31, 1LL << 31}}}), " x 4");
  CHECK_REFUSED(ls::argument_error, make(specs{one, {"b", dtype::f32, {3}, "a"}}), "tied_to");
  CHECK_REFUSED(ls::argument_error, make(specs{one}, {.frozen = {"b"}}), "frozen is \"b\"");
  CHECK_REFUSED(ls::argument_error, make(specs{one}, {.bucket_bytes = 0}), "bucket_bytes");

  flat<> all(8);
  CHECK_REFUSED(ls::argument_error,
                make(ls::named_tensors{{"qkv", all}, {"q", all.slice(ax::flat{}, 0, 4)}}),
                "tensors[\"q\"]", "overlaps");
  CHECK_REFUSED(ls::argument_error, make(ls::named_tensors{{"a", all, {9}, {1}}}), "a part");
}

TEST_CASE("the shards of any number of ranks hold each trainable element once") {
  test_executor exec = default_executor();
  for (int seed = 0; seed < 40; ++seed) {
    CAPTURE(seed);
    dice random(seed);
    std::vector<ls::parameter_spec> specs;
    for (int64_t left = random.between(0, 9); left > 0; --left)
      specs.push_back({std::to_string(left), random.real_type(), {random.between(0, 5000)}});
    const int64_t bucket_bytes = random.between(1, 30000);
    const ls::flat_parameters params(exec, specs, {.bucket_bytes = bucket_bytes});
    const ls::detail::flat_layout& layout = ls::detail::access::internals(params)->layout;
    std::size_t earliest = specs.size();
    for (const ls::detail::flat_bucket& bucket : layout.buckets) {
      CHECK((bucket.blocks == 1 || bucket.blocks * 1024 * size_of(bucket.type) <= bucket_bytes));
      CHECK(bucket.tensors[0] <= std::exchange(earliest, bucket.tensors[0]));
    }
    const auto ranks = static_cast<int>(random.between(1, 9));
    std::vector<numbers> held(specs.size());
    for (std::size_t i = 0; i < specs.size(); ++i)
      held[i].resize(static_cast<std::size_t>(specs[i].shape[0]));
    for (int rank = 0; rank < ranks; ++rank) {
      const ls::detail::shard_layout shard(layout, rank, ranks);
      int64_t end = 0;
      for (const ls::detail::shard_piece& piece : shard.pieces) {
        CHECK(piece.shard_offset == end);
        CHECK(piece.offset == layout.tensors[piece.tensor].offset +
                                  piece.first * size_of(specs[piece.tensor].type));
        end += (piece.count + 1023) / 1024 * 1024;
        std::for_each_n(held[piece.tensor].begin() + piece.first, piece.count,
                        [](double& times) { ++times; });
      }
      CHECK(shard.elements == end);
    }
    for (const numbers& times : held) CHECK(times == numbers(times.size(), 1));
  }
}

TEST_CASE("the digest is the one that checkpoints store") {
  test_executor exec = default_executor();
  const stored table(dtype::f32, {50, 61}, counting(3050, -1000));
  const stored small(dtype::f16, {3}, {1, -2, 0.5});
  // From the definition, in Python's integers.
  CHECK(ls::weight_digest(exec, {{"é", small.any()}, {"wte", table.any()}}) == 0x11993097972d157aU);
  std::set<std::uint32_t> keys;
  for (std::uint32_t word = 0; word < 1024; ++word) keys.insert(ls::detail::word_key(word));
  CHECK(keys.size() == 1024);
}

TEST_CASE("the digest tells order, signs, names and dtypes apart") {
  CHECK(digest_of({1, 2, 3, 3}) != digest_of({2, 1, 7, 7}));
  CHECK(digest_of({1, 2}) != digest_of({2, 1}));
  CHECK(digest_of({0.0}) != digest_of({-0.0}));
  CHECK(digest_of({1, 1}) != digest_of({-1, -1}));
  CHECK(digest_of({0, 0}) != digest_of({0}));
  CHECK(digest_of({0}, "a") != digest_of({0}, "b"));
  CHECK(digest_of({0}, "a", dtype::f16) != digest_of({0}, "a", dtype::bf16));
  CHECK(digest_of({std::nan("")}) == digest_of({std::nan("")}));
  numbers blocks(2048);
  blocks[5] = 1;
  const std::uint64_t in_first = digest_of(blocks);
  std::swap(blocks[5], blocks[1029]);
  CHECK(digest_of(blocks) != in_first);
}

TEST_CASE("the digest is the same for any strides, ties, boxes and ranges") {
  for (int seed = 0; seed < 40; ++seed) {
    CAPTURE(seed);
    dice random(seed);
    test_executor exec = executor_with_threads(2);
    const dtype type = random.pick({dtype::u8, dtype::bf16, dtype::f32, dtype::f64});
    const shape whole = {random.between(1, 3), random.between(1, 5),
                         seed == 0 ? 70000 : random.between(1, 900)};
    const int64_t count = whole[0] * whole[1] * whole[2];
    const numbers values = random.values(count, 0, 200, type);
    const stored dense(type, whole, values);
    const std::uint64_t expected = ls::weight_digest(exec, {{"w", dense.any()}});
    const stored strided(type, whole, values, &random);
    CHECK(ls::weight_digest(exec, {{"w", strided.any()}}) == expected);
    CHECK(ls::weight_digest(exec, {{"w", dense.any()}, {"v", dense.any()}}) ==
          expected + ls::weight_digest(exec, {{"v", strided.any()}}));

    const int64_t cut = random.between(0, count);
    const stored head(type, {cut}, {values.begin(), values.begin() + cut}, &random);
    const stored tail(type, {count - cut}, {values.begin() + cut, values.end()});
    CHECK(ls::weight_digest(
              exec, {{"w", tail.any(), whole, {cut}}, {"w", head.any(), whole, {0}}}) == expected);

    const auto axis = static_cast<std::size_t>(random.between(0, 2));
    const int64_t edge = random.between(0, whole[axis]);
    const int64_t inner = axis == 2 ? 1 : whole[2] * (axis == 0 ? whole[1] : 1);
    std::uint64_t sum = 0;
    for (const bool is_upper : {false, true}) {
      shape extents = whole;
      shape offsets(3);
      extents[axis] = is_upper ? whole[axis] - edge : edge;
      offsets[axis] = is_upper ? edge : 0;
      numbers inside;
      for (int64_t i = 0; i < count; ++i) {
        if ((i / inner % whole[axis] >= edge) == is_upper) inside.push_back(values.begin()[i]);
      }
      const stored box(type, extents, inside, random.one_in(2) ? &random : nullptr);
      sum += ls::weight_digest(exec, {{"w", box.any(), whole, offsets}});
    }
    CHECK(sum == expected);
  }
}

TEST_CASE("a part must fit its whole") {
  test_executor exec = default_executor();
  const stored box(dtype::f32, {2, 3});
  const auto digest = [&](const ls::named_tensors& list) { return ls::weight_digest(exec, list); };
  CHECK_REFUSED(ls::shape_error, digest({{"w", box.any(), {3, 3}, {2, 0}}}), "within its whole");
  CHECK_REFUSED(ls::shape_error, digest({{"w", box.any(), {3, 3}, {-1, 0}}}), "within its whole");
  CHECK_REFUSED(ls::shape_error, digest({{"w", box.any(), {3, 3}, {0}}}), "each axis");
  CHECK_REFUSED(ls::shape_error, digest({{"w", box.any(), {3, 3}}}), "give the offsets");
  CHECK_REFUSED(ls::shape_error,
                digest({{"w", box.any(), {4, 3}, {0, 0}}, {"w", box.any(), {5, 3}, {2, 0}}}),
                "an earlier part is of f32 (4, 3)");
}

TEST_CASE("a replica that has drifted is named with its tensor and element") {
  ls::run_threads(3, [](ls::communicator& comm) {
    test_executor exec = default_executor();
    const stored bias(dtype::f32, {2}, {1, 2});
    numbers values = counting(60);
    const stored good(dtype::bf16, {3, 20}, values);
    const ls::named_tensors same = {{"bias", bias.any()}, {"wte", good.any()}};
    const ls::named_tensors reversed = {same[1], same[0]};
    EXPECT(ls::check_replicas(exec, comm, comm.rank() == 1 ? reversed : same) ==
           ls::weight_digest(exec, same));

    if (comm.rank() == 2) values[47] = values[55] = 0.5;
    dice random(comm.rank());
    const stored drifted(dtype::bf16, {3, 20}, values, &random);
    const auto thrown = thrown_by<ls::replica_mismatch>(
        [&] { ls::check_replicas(exec, comm, {{"wte", drifted.any()}, same[0]}); });
    EXPECT(thrown.tensor == "wte" && thrown.element == 47 && thrown.ranks == std::vector{2});
    EXPECT(unless_it_says(thrown, "\"wte\" differ on rank 2, first at (2, 7)", "ranks 0-1: 47",
                          "rank 2: 0.5 (bytes 003f)")
               .empty());

    const stored own(dtype::i32, {1}, {1.0 * comm.rank()});
    EXPECT(thrown_by<ls::replica_mismatch>([&] {
             ls::check_replicas(exec, comm, {{"step", own.any()}});
           }).ranks.empty());

    const auto unlike = thrown_by<ls::collective_mismatch>([&] {
      ls::check_replicas(exec, comm, comm.rank() == 0 ? ls::named_tensors{same[0]} : same);
    });
    EXPECT(unless_it_says(unlike, "rank 0: no more", "ranks 1-2: \"wte\", bf16 (3, 20)").empty());
  });
}
