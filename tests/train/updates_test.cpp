// What reaches a rollout worker's memory. These run on a device too.
#include <algorithm>
#include <cstring>
#include <deque>
#include <lockstep/comm/run_threads.hpp>
#include <numeric>

#include "train/rollouts.hpp"

using ls::dtype;
using ls::detail::text;
using ls::detail::to_size;

namespace {

int64_t product(const shape& extents) {
  return std::accumulate(extents.begin(), extents.end(), int64_t{1}, std::multiplies());
}

/// Calls `visit(offset)` for each element of a box in row-major order.
template <class Visitor>
void for_each_offset(std::span<const int64_t> extents, std::span<const int64_t> strides,
                     int64_t offset, const Visitor& visit) {
  if (extents.empty()) return visit(offset);
  for (int64_t i = 0; i < extents[0]; ++i)
    for_each_offset(extents.subspan(1), strides.subspan(1), offset + i * strides[0], visit);
}

/// One side's tensors or parts, each in memory of its own.
class model {
 public:
  void add(const std::string& name, dtype type, const shape& whole, const shape& extents,
           const shape& offsets, dice* scramble = nullptr) {
    tensors.push_back(
        {name, memory_.emplace_back(type, extents, numbers{}, scramble).any(), whole, offsets});
  }
  void add(const std::string& name, dtype type, const shape& whole) {
    add(name, type, whole, whole, {});
  }

  /// The elements of `tensors[at]`, out of those of its whole.
  [[nodiscard]] numbers share_of(std::size_t at, const numbers& all) const {
    const auto& [name, values, whole, offsets, refresh] = tensors[at];
    shape strides(values.extents().size(), 1);
    for (std::size_t axis = strides.size(); axis-- > 1;)
      strides[axis - 1] = strides[axis] * whole[axis];
    numbers own;
    for_each_offset(values.extents(), strides,
                    std::inner_product(offsets.begin(), offsets.end(), strides.begin(), int64_t{0}),
                    [&](int64_t index) { own.push_back(all[to_size(index)]); });
    return own;
  }

  void write(std::size_t at, const numbers& all) const {
    const ls::any_view& values = tensors[at].values;
    const numbers own = share_of(at, all);
    ls::detail::visit_dtype(values.type(), [&]<class T>(T) {
      auto next = own.begin();
      for_each_offset(values.extents(), values.strides(), 0, [&](int64_t offset) {
        static_cast<T*>(values.data())[offset] = static_cast<T>(*next++);
      });
    });
  }

  [[nodiscard]] numbers read(std::size_t at) const {
    EXPECT(memory_[at].guards_are_intact());
    return memory_[at].read();
  }

  ls::named_tensors tensors;

 private:
  std::deque<stored> memory_;
};

numbers rounded(numbers values, dtype type) {
  ls::detail::visit_dtype(type, [&]<class T>(T) {
    for (double& each : values) each = static_cast<double>(static_cast<T>(each));
  });
  return values;
}

/// A pool and a worker in this process, which have met.
struct both_sides {
  both_sides(const ls::named_tensors& trained, const ls::named_tensors& served,
             ls::worker_pool_options sending = {}, ls::rollout_worker_options taking = {.id = 0})
      : pool(trainer_exec, ls::local, trained, (sending.address = address, sending)),
        worker(worker_exec, served, (taking.address = address, taking)) {}

  ls::publish_result publish(int64_t version) {
    if (!std::exchange(has_met, true)) join(pool, worker);
    return publish_to(pool, version, {&worker});
  }

  test_executor trainer_exec = default_executor();
  test_executor worker_exec = default_executor();
  ls::rollout_address address = new_address();
  ls::worker_pool pool;
  ls::rollout_worker worker;
  bool has_met = false;
};

/// A whole tensor, cut into ranges or into boxes along two axes. Each part goes to `keep`.
template <class Keep>
void cut(dice& random, const shape& whole, const Keep& keep) {
  const int64_t elements = product(whole);
  if (whole.empty() || elements == 0 || random.one_in(4)) return keep(whole, shape{});
  if (random.one_in(3)) {
    for (int64_t begin = 0, count = 0; begin < elements; begin += count)
      keep(shape{count = random.between(1, elements - begin)}, shape{begin});
    return;
  }
  std::vector<std::pair<shape, shape>> boxes = {{whole, shape(whole.size())}};
  for (int cuts = 0; cuts < 3; ++cuts) {
    auto& [extents, offsets] = boxes[to_size(random.between(0, std::ssize(boxes) - 1))];
    const std::size_t axis = to_size(random.between(0, std::ssize(whole) - 1));
    std::pair rest(extents, offsets);
    extents[axis] = random.between(0, extents[axis]);
    rest.first[axis] -= extents[axis];
    rest.second[axis] += extents[axis];
    boxes.push_back(rest);
  }
  for (const auto& [extents, offsets] : boxes) keep(extents, offsets);
}

}  // namespace

TEST_CASE("a worker gets the trainers' values for any sharding, strides, dtypes and bucket size") {
  for (int seed = 0; seed < (on_host ? 30 : 4); ++seed) {
    CAPTURE(seed);
    dice random(seed);
    const int ranks = 1 + seed % 3;
    std::deque<model> trainers(to_size(ranks));
    model served;
    std::vector<numbers> values;
    std::vector<dtype> types;
    for (int at = 0; at < 5; ++at) {
      shape whole(to_size(at == 0 ? 1 : random.between(0, 3)));
      for (int64_t& extent : whole) extent = random.between(at == 0 ? 1 : 0, 9);
      const dtype type = types.emplace_back(at == 4 ? dtype::i64 : random.real_type());
      const dtype wanted = at == 4 ? type : random.real_type();
      values.push_back(random.values(product(whole), -100, 100, type));
      cut(random, whole, [&](const shape& extents, const shape& offsets) {
        const int64_t owner = random.between(0, ranks - 1);
        for (int rank = 0; rank < ranks; ++rank) {
          if (rank == owner || random.one_in(4))
            trainers[to_size(rank)].add(text(at), type, whole, extents, offsets, &random);
        }
      });
      bool is_first = true;
      cut(random, whole, [&](const shape& extents, const shape& offsets) {
        if (std::exchange(is_first, false) || !random.one_in(4))
          served.add(text(at), wanted, whole, extents, offsets, &random);
      });
    }
    const auto whole_of = [&](const ls::named_tensor& part) -> numbers& {
      return values[to_size(part.name[0] - '0')];
    };
    const ls::worker_pool_options sending{.address = new_address(),
                                          .deltas = seed % 4 != 0,
                                          .bucket_bytes = random.pick({1, 50, 333, 100000})};
    test_executor worker_exec = default_executor();
    ls::rollout_worker worker(worker_exec, served.tensors,
                              {.address = sending.address,
                               .id = 7,
                               .staged = seed % 5 < 2,
                               .shared_memory = seed % 2 == 0});
    ls::run_threads(ranks, [&](ls::communicator& comm) {
      test_executor exec = default_executor();
      const model& own = trainers[to_size(comm.rank())];
      ls::worker_pool pool(exec, comm, own.tensors, sending);
      if (comm.rank() == 0) join(pool, worker);
      for (int64_t version = 0; version < 2; ++version) {
        ls::barrier(comm);
        for (std::size_t at = 0; at < own.tensors.size(); ++at)
          own.write(at, whole_of(own.tensors[at]));
        const auto result = publish_to(
            pool, version,
            comm.rank() == 0 ? std::vector{&worker} : std::vector<ls::rollout_worker*>{});
        EXPECT(result.updated == ids{7} && result.lost.empty());
        if (comm.rank() != 0) continue;
        EXPECT(pool.workers()[0].transport == (seed % 2 == 0 ? "shared memory" : "TCP"));
        for (std::size_t at = 0; at < served.tensors.size(); ++at) {
          const ls::named_tensor& part = served.tensors[at];
          EXPECT(served.read(at) ==
                 rounded(served.share_of(at, whole_of(part)), part.values.type()));
        }
        for (numbers& tensor : values) {
          for (double& each : tensor) each = random.one_in(8) ? -each : each;
        }
      }
    });
    CHECK(await(worker, event_kind::trainers_ended).reason.empty());
  }
}

TEST_CASE("a fused q, k, v of a tensor-parallel rank, after 3 f16 values, at any bucket size") {
  model trained;
  trained.add("bias", dtype::f16, {3});
  trained.write(0, {1, 2, 3});
  numbers expected(3 * 2 * 5);
  for (std::size_t which = 0; which < 3; ++which) {
    numbers all(4 * 5);
    std::iota(all.begin(), all.end(), 100 * static_cast<double>(which));
    trained.add(std::string(1, "qkv"[which]), dtype::f32, {4, 5});
    trained.write(1 + which, all);
    std::copy(all.begin() + 10, all.end(), &expected[10 * which]);
  }
  for (const int bucket_bytes : {7, 48, 1001}) {
    const stored bias(dtype::f16, {3});
    const stored fused(dtype::f32, {6, 5});
    const auto rows = fused.any();
    ls::named_tensors served = {{"bias", bias.any()}};
    for (int64_t which = 0; which < 3; ++which) {
      const ls::any_view own({static_cast<float*>(rows.data()) + 10 * which,
                              dtype::f32,
                              shape{2, 5},
                              {},
                              rows.space(),
                              true});
      served.push_back({std::string(1, "qkv"[which]), own, {4, 5}, {2, 0}});
    }
    both_sides(trained.tensors, served, {.bucket_bytes = bucket_bytes}).publish(1);
    CHECK(bias.read() == numbers{1, 2, 3});
    CHECK(fused.read() == expected);
  }
}

TEST_CASE("ties may differ") {
  dice random(1);
  const numbers values = random.values(1000, -1, 1);
  const stored one(dtype::f32, {1000}, values);
  const stored wte(dtype::f32, {1000});
  const stored head(dtype::f32, {1000});

  // A tie of the trainers' is sent once, and written to both copies or under either name.
  const ls::named_tensors tied = {{"wte", one.any()}, {"head", one.any()}};
  CHECK(both_sides(tied, {{"wte", wte.any()}, {"head", head.any()}}).publish(1).bytes < 4100);
  CHECK((wte.read() == values && head.read() == values));
  const stored only(dtype::f32, {1000});
  both_sides(tied, {{"head", only.any()}}).publish(1);
  CHECK(only.read() == values);

  // A tie of the worker's holds only while the trainers' two are equal.
  for (const bool staged : {false, true}) {
    const stored copy(dtype::f32, {1000}, values);
    both_sides sides({{"wte", one.any()}, {"head", copy.any()}},
                     {{"wte", wte.any()}, {"head", wte.any()}}, {}, {.id = 0, .staged = staged});
    sides.publish(1);
    static_cast<float*>(copy.any().data())[999] += 1;
    auto loss =
        std::async(std::launch::async, [&] { return await(sides.worker, event_kind::lost); });
    CHECK(sides.pool.publish({.version = 2}).lost.size() == 1);
    CHECK(
        says(loss.get().reason, R"(["head"] lacks the digest of version 2: it is tied to "wte")"));
    CHECK(!sides.worker.version());
  }
}

TEST_CASE("tensors that do not fit are named before any byte moves") {
  model trained;
  model served;
  for (const char* name : {"same", "turned", "absent", "counts"})
    trained.add(name, dtype::f32, {2, 3});
  served.add("turned", dtype::f32, {3, 2});
  served.add("same", dtype::bf16, {2, 3});
  served.add("extra\n", dtype::f32, {1});
  served.add("counts", dtype::i32, {2, 3});
  const numbers before = served.read(1);
  both_sides sides(trained.tensors, served.tensors, {}, {.id = 3});
  const auto refusal = thrown_by<ls::shape_error>([&] { await(sides.worker, event_kind::joined); });
  CHECK(refusal.argument == R"(weights["turned"])");
  CHECK_SAYS(refusal, R"(["turned"] is f32 [3, 2] but the trainers have f32 [2, 3])",
             R"(["extra\x0a"] is f32 [1] but the trainers have no such tensor)",
             R"(["counts"] is int32 [2, 3] but)", R"(["absent"] is missing but)");
  const ls::rollout_event loss = await(sides.pool, event_kind::lost);
  CHECK((loss.worker == 3 && says(loss.reason, R"(["absent"] is missing)")));
  CHECK(sides.pool.publish({.version = 1}).bytes == 0);
  CHECK(served.read(1) == before);

  CHECK(both_sides(trained.tensors, {served.tensors[1]}, {}, {.id = 0, .partial = true})
            .publish(1)
            .updated == ids{0});
}

TEST_CASE("the trainers' parts must cover each tensor once") {
  const auto pool_of = [](const shape& extents, const shape& offsets, dtype type = dtype::f32) {
    ls::run_threads(2, [&](ls::communicator& comm) {
      test_executor exec = default_executor();
      model own;
      comm.rank() == 0 ? own.add("w", dtype::f32, {4, 4}, {4, 2}, {0, 0})
                       : own.add("w", type, {4, 4}, extents, offsets);
      const ls::worker_pool pool(exec, comm, own.tensors, {.address = new_address()});
    });
  };
  CHECK_REFUSED(ls::error, pool_of({3, 2}, {0, 2}), R"(["w"] is 14 elements on all ranks)");
  CHECK_REFUSED(ls::error, pool_of({4, 2}, {0, 1}), "parts that overlap, on ranks 0 and 1");
  CHECK_REFUSED(ls::error, pool_of({8}, {8}), "parts that overlap");
  CHECK_REFUSED(ls::error, pool_of({4, 2}, {0, 2}, dtype::f16), "f16 [4, 4] on rank 1");
}

TEST_CASE("float8 travels as it is, and only with its scales") {
  const auto as_float8 = [](const stored& bytes) {
    return ls::any_view(
        {bytes.any().data(), dtype::f8_e4m3fn, bytes.any().extents(), {}, test_space::value, true});
  };
  numbers codes(256 * 128);  // A block of zeros with a scale of 0, and one of every encoding.
  for (std::size_t at = 128 * 128; at < codes.size(); ++at)
    codes[at] = static_cast<double>(at % 256);
  const stored weight(dtype::u8, {256, 128}, codes);
  const stored scales(dtype::f32, {2, 1}, {0, 0.1F});
  const stored own_weight(dtype::u8, {256, 128});
  const stored own_scales(dtype::f32, {2, 1});
  const ls::named_tensors trained = {{"w", as_float8(weight)}, {"w_scale_inv", scales.any()}};
  const ls::named_tensors served = {{"w", as_float8(own_weight)},
                                    {"w_scale_inv", own_scales.any()}};
  both_sides(trained, served).publish(1);
  CHECK(own_weight.read() == codes);
  CHECK(own_scales.read() == numbers{0, 0.1F});

  CHECK_REFUSED(ls::argument_error, both_sides({trained[0]}, served), "f8_e4m3fn, with no scales");
  CHECK(both_sides({trained[0]}, {served[0]}, {.scales = {{"w", ""}}}).publish(1).lost.empty());
  const auto serve = [&](const ls::named_tensors& tensors) {
    both_sides({trained[0], {"s", scales.any()}}, tensors, {.scales = {{"w", "s"}}},
               {.id = 0, .partial = true})
        .publish(1);
  };
  const stored narrow_scales(dtype::bf16, {2, 1});
  const stored wide(dtype::bf16, {256, 128});
  CHECK_REFUSED(ls::shape_error, serve({served[0]}), R"(["s"] is missing)", R"(scales of "w")");
  CHECK_REFUSED(ls::shape_error, serve({served[0], {"s", narrow_scales.any()}}), "is bf16 [2, 1]");
  CHECK_REFUSED(ls::shape_error, serve({{"w", wide.any()}, {"s", own_scales.any()}}),
                "is bf16 [256");
}

TEST_CASE("only changed bits are sent, to a worker that has the base") {
  constexpr int64_t count = 20000;
  dice random(2);
  numbers values = random.values(count, 1, 2);
  model trained;
  model served;
  trained.add("w", dtype::f32, {count});
  served.add("w", dtype::bf16, {count});
  both_sides sides(trained.tensors, served.tensors, {.deltas = true, .bucket_bytes = 1 << 14});
  const auto publish = [&](int64_t version) {
    trained.write(0, values);
    const int64_t bytes = sides.publish(version).bytes;
    CHECK(served.read(0) == rounded(values, dtype::bf16));
    return static_cast<double>(bytes) / (2 * count);
  };
  values[1] = 0;
  CHECK(publish(1) > 1);
  for (std::size_t at = 0; at < count; at += 100) values[at] += 1;
  CHECK(publish(2) < 0.04);
  values[1] = -0.0;  // It differs from 0 in its bits alone.
  CHECK(publish(3) < 0.003);
  CHECK(std::signbit(served.read(0)[1]));
  for (double& each : values) each += 0.5;
  CHECK(publish(4) < 1.003);

  // Stale memory fails the digest of version 5. The worker never reports that, and gets 6 whole.
  static_cast<ls::bf16*>(served.tensors[0].values.data())[count - 1] = 9;
  auto loss = std::async(std::launch::async, [&] { return await(sides.worker, event_kind::lost); });
  const ls::publish_result failed = sides.pool.publish({.version = 5});
  REQUIRE((failed.updated.empty() && failed.lost.size() == 1));
  CHECK(says(failed.lost[0].reason, R"(its weights["w"] lacks the digest of version 5)"));
  CHECK(loss.get().reason == await(sides.pool, event_kind::lost).reason);
  CHECK(!sides.worker.version());
  sides.has_met = false;
  CHECK(publish(6) > 1);
  CHECK(publish(7) < 0.003);

  // It wakes with stale weights, and no update comes.
  CHECK(sides.worker.verify());
  static_cast<ls::bf16*>(served.tensors[0].values.data())[0] = 9;
  CHECK(!sides.worker.verify());
  CHECK(!sides.worker.version());
  CHECK(!sides.worker.send({}));
  CHECK(says(await(sides.pool, event_kind::lost).reason, "lacks the digest of version 7"));
}

TEST_CASE("a worker with a staged copy serves its old version until it receives") {
  model trained;
  model served;
  trained.add("w", dtype::f32, {3});
  served.add("w", dtype::f32, {3});
  both_sides sides(trained.tensors, served.tensors, {.deltas = true}, {.id = 0, .staged = true});
  trained.write(0, {1, 2, 3});
  sides.publish(1);
  CHECK(sides.pool.send(0, bytes_of_text("first")));
  trained.write(0, {1, 2, 4});
  CHECK(sides.pool.publish({.version = 2}).updated == ids{0});
  CHECK(sides.pool.send(0, bytes_of_text("second")));
  CHECK((sides.pool.workers()[0].version == 1 && sides.pool.workers()[0].staged == 2));

  CHECK(text_of(await(sides.worker, event_kind::message)) == "first");
  CHECK(served.read(0) == numbers{1, 2, 3});
  CHECK(sides.worker.send({}));
  CHECK(await(sides.worker, event_kind::updated).version == 2);
  CHECK(served.read(0) == numbers{1, 2, 4});
  CHECK(text_of(await(sides.worker, event_kind::message)) == "second");
  CHECK(sides.worker.send({}));
  CHECK(await(sides.pool, event_kind::message).version == 1);
  CHECK(await(sides.pool, event_kind::message).version == 2);
  CHECK((sides.pool.workers()[0].version == 2 && !sides.pool.workers()[0].staged));
}
