// What only a kernel can see gives zeros and a later error, and never a trap.
#include "cuda/device.cuh"
#include "support/reference.hpp"
#include "support/transports.hpp"

using ls::dtype;

namespace {

struct lookup : gpu {
  on_device table{dtype::f32, {3, 2}, {1, 2, 3, 4, 5, 6}};
  on_device ids{dtype::i64, {2, 2}, {2, 0, 3, -1}};
  on_device out{dtype::f32, {2, 2, 2}};

  void run(std::string_view name = "critic.wpe") {
    ls::embed(exec, table.values, {.indices = ids, .out = out, .name = name}, {"train.cpp", 7});
  }
  ls::index_error fault() {
    return thrown_by<ls::index_error>([&] { exec.synchronize(); });
  }
};

}  // namespace

TEST_CASE_FIXTURE(lookup,
                  "a bad index gives zeros, the CPU's error, and a device that still works") {
  run();
  const ls::index_error got = fault();
  CHECK(out.read() == numbers{5, 6, 1, 2, 0, 0, 0, 0});

  ls::cpu_executor cpu;
  const ls::tensor<float, ax::vocab, ax::feature> host_table(3, 2);
  const auto host_ids = filled(ls::tensor<int64_t, ax::batch, ax::seq>(2, 2), ids.read());
  ls::tensor<float, ax::batch, ax::seq, ax::feature> host_out(2, 2, 2);
  const auto expected = thrown_by<ls::index_error>([&] {
    ls::embed(cpu, host_table, {.indices = host_ids, .out = host_out, .name = "critic.wpe"},
              {"train.cpp", 7});
  });
  CHECK(std::string(got.what()) == std::string(expected.what()));
  CHECK((got.table == "critic.wpe" && got.row == 1 && got.column == 0 && got.value == 3 &&
         got.bound == 3));
  CHECK((got.operation == "embed" && got.file == "train.cpp" && got.line == 7));

  ids.write({0, 1, 2, 1});
  run();
  CHECK_NOTHROW(exec.synchronize());
  CHECK(out.read() == numbers{1, 2, 3, 4, 5, 6, 3, 4});
}

TEST_CASE_FIXTURE(
    lookup, "an earlier call's fault comes before a later one's, and a replay's is kept too") {
  const graph replayed(stream, [&] { run("replayed"); });
  run("first");
  ids.write({9, 9, 9, 9});
  run("second");
  replayed.replay();
  CHECK(fault().table == "first");
  replayed.replay();
  CHECK(fault().table == "replayed");
  CHECK_NOTHROW(exec.synchronize());
}

TEST_CASE_FIXTURE(lookup,
                  "of thousands of bad indices the first by position is kept, in every kernel") {
  const on_device many(dtype::i32, {40, 100}, reference::each(4000, [](std::size_t i) {
                         return i < 1234 ? 1 : static_cast<double>(i);
                       }));
  const on_device vectors(dtype::f32, {40, 100, 2}, numbers(8000, 1));
  const on_device scores(dtype::f32, {40, 100}, numbers(4000, 1));
  const auto expect_first = [&](const char* operation) {
    const ls::index_error got = fault();
    CHECK((got.operation == operation && got.row == 12 && got.column == 34 && got.value == 1234));
  };
  const auto zero_from = [](const on_device& array, int64_t first) {
    const numbers all = array.read();
    return all[0] != 0 && std::count(all.begin() + first, all.end(), 0) == std::ssize(all) - first;
  };
  ls::embed_grad(exec, table.values, {.indices = many, .grad_out = vectors});
  expect_first("embed_grad");
  CHECK(table.read() == numbers{0, 0, 1234, 1234, 0, 0});
  ls::token_logprobs_grad(exec, vectors,
                          {.tokens = many, .grad_logprobs = scores, .grad = vectors});
  expect_first("token_logprobs_grad");
  CHECK(zero_from(vectors, 2 * 1234));
  ls::token_logprobs(exec, vectors, {.tokens = many, .logprobs = scores});
  expect_first("token_logprobs");
  CHECK(zero_from(scores, 1234));
  ls::embed(exec, table.values, {.indices = many, .out = vectors});
  expect_first("embed");
}

TEST_CASE_FIXTURE(lookup,
                  "packed rows name the row and column, and bad offsets come before all else") {
  const on_device offsets(dtype::i32, {4}, {0, 1, 1, 4});
  const on_device tokens(dtype::i32, {4}, {0, 1, 7, 2});
  const on_device vectors(dtype::f32, {4, 2});
  const on_device values(dtype::f32, {4}, {1, 2, 3, 4});
  const auto rows = [&](const on_device& array) {
    return ls::packed(array.values, offsets.values);
  };
  const auto look_up = [&] {
    ls::embed(exec, table.values, {.indices = rows(tokens), .out = rows(vectors)});
  };
  const auto estimate = [&] {
    ls::gae(exec, {rows(values), rows(values), ls::no_mask, rows(values)});
  };
  look_up();
  CHECK_SAYS(fault(), "holds 7 at batch row 2, column 1");
  const std::pair<numbers, const char*> cases[] = {
      {{-5, 1, 1, 4}, "cu_seqlens[0] of"},
      {{0, 2e9, 1, 4}, "is 1 but must be at least 2000000000"},
      {{0, 1, 1, 9}, "is 9 but the number of tokens is 4"}};
  for (const auto& each : cases) {
    offsets.write(each.first);
    look_up();
    CHECK_REFUSED(ls::shape_error, exec.synchronize(), each.second, "of indices");
    estimate();
    CHECK_REFUSED(ls::shape_error, exec.synchronize(), each.second, "of rewards");
  }
  const on_device twin(dtype::i32, {4}, offsets.read());
  CHECK_REFUSED(
      ls::shape_error,
      ls::embed(exec, table.values,
                {.indices = rows(tokens), .out = ls::packed(vectors.values, twin.values)}),
      "the very same cu_seqlens");
}

TEST_CASE("reduce_stats throws a kernel's fault on every rank") {
  const auto job = [](ls::communicator& comm) {
    lookup mine;
    if (comm.rank() == 1) mine.run();
    const auto reduce = [&] {
      static_cast<void>(ls::reduce_stats(mine.exec, comm, ls::loss_stats(mine.exec)));
    };
    if (comm.rank() == 1) {
      EXPECT(thrown_by<ls::index_error>(reduce).value == 3);
    } else {
      EXPECT_SAYS(thrown_by<ls::peer_failure>(reduce), "rank 1", "'critic.wpe' has 3 entries");
    }
  };
  CHECK_NOTHROW(over_threads::run(3, job));
}

TEST_CASE_FIXTURE(lookup, "host memory in a device view is refused before any launch") {
  std::vector<int64_t> pageable(4);
  void* pinned = nullptr;
  CUDA_OK(cudaMallocHost(&pinned, 32));
  const auto from = [&](void* memory) {
    return ls::device_view<int64_t, ax::batch, ax::seq>(static_cast<int64_t*>(memory), 2, 2);
  };
  const auto look_up = [&](void* memory) {
    ls::embed(exec, table.values, {.indices = from(memory), .out = out});
  };
  CHECK_REFUSED(ls::argument_error, look_up(pageable.data()), "indices is a device view of host",
                "copy it to device 0");
  CHECK_REFUSED(ls::argument_error, look_up(pinned), "pinned host memory");
  const std::vector<ls::any_view> list = {table.values, from(pageable.data())};
  const on_device buffer(dtype::u8, {64});
  CHECK_REFUSED(ls::argument_error, ls::pack(exec, list, {ls::make_layout(list), buffer.values}),
                "tensors[1] is a device view of host");
  CHECK_REFUSED(ls::argument_error,
                ls::pack(exec, {table.values}, {ls::make_layout({table.values}), list[1]}),
                "buffer is a device view of host");
  CHECK_NOTHROW(exec.synchronize());
  CUDA_OK(cudaFreeHost(pinned));
}

TEST_CASE_FIXTURE(gpu, "statistics and counts serve the executor that made them") {
  gpu other;
  ls::cpu_executor cpu;
  const on_device losses(dtype::f32, {1, 2}, {1, 3});
  ls::loss_stats ours(exec);
  ls::loss_stats on_cpu(cpu);
  const auto count = ls::count_tokens(exec, ls::local, {.mask = losses});
  CHECK_REFUSED(ls::argument_error, ls::aggregate_loss(exec, {losses, losses, 1, {}, on_cpu}),
                "stats is from a cpu_executor");
  CHECK_REFUSED(ls::argument_error, ls::aggregate_loss(other.exec, {losses, losses, 1, {}, ours}),
                "stats is from another");
  CHECK_REFUSED(ls::argument_error, ls::aggregate_loss(other.exec, {losses, losses, count}),
                "normalizer is from another");
  CHECK_REFUSED(ls::argument_error, ls::reduce_stats(cpu, ls::local, ours),
                "stats is from another");
  CHECK_REFUSED(ls::argument_error, ours.merge(on_cpu), "other is from a cpu_executor");

  ls::aggregate_loss(exec, {losses, losses, count, {}, ours});
  const std::vector<ls::loss_stats> copies(100, ours);
  ours.merge(ours);
  CHECK(ls::reduce_stats(exec, ls::local, ours).loss == 4);
  CHECK(ls::reduce_stats(exec, ls::local, copies.back()).loss == 2);
}

TEST_CASE_FIXTURE(lookup, "a failure of the runtime is thrown with its status and a remedy") {
  const auto refused = thrown_by<ls::cuda_error>([&] { exec.reserve(int64_t{1} << 50); });
  CHECK(refused.status == cudaErrorMemoryAllocation);
  CHECK_SAYS(refused, "cannot allocate 1125899906842624 bytes", "smaller batches");
  CHECK(cudaGetLastError() == cudaSuccess);
  CHECK_NOTHROW(exec.reserve(64));
}
