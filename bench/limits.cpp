// The machine's limits: the best rates at which these threads read, write, copy and
// exponentiate, and the time that a cache line takes between two cores.
#include <atomic>
#include <lockstep/exec/detail/cpu/copy.hpp>
#include <lockstep/exec/detail/cpu/table_exp.hpp>
#include <thread>

#include "harness.hpp"
#include "read_kernel.hpp"

using namespace ls::detail;

namespace {

constexpr int64_t past_the_caches = int64_t{512} << 20;

struct exp_kernel {
  template <class V>
  static LOCKSTEP_INLINE void run(float* to, const float* from, int64_t count) {
    for (int64_t at = 0; at < count; at += lane_count)
      table_exp2<V>(V::load(from + at), 1.44F).value().store(to + at);
  }
};

/// Calls `body(first, count)` on an equal share of `count` floats in each thread.
template <class Body>
void on_each_thread(int64_t count, const Body& body) {
  const int threads = executor().threads();
  const int64_t share = count / threads / lane_count * lane_count;
  engine_of(executor()).parallel_for(threads, threads, [&](int64_t begin, int64_t end, int) {
    body(begin * share, (end - begin) * share);
    finish_streaming();
  });
}

template <int Streams>
void read(benchmark::State& state, int64_t bytes) {
  const auto data = normal(ls::tensor<float, ax::flat>(bytes / 4));
  measure(state, {.bytes_read = bytes}, [&] {
    on_each_thread(data.size(), [&](int64_t first, int64_t count) {
      benchmark::DoNotOptimize(
          run_kernel<read_kernel<Streams>>(executor().simd(), data.data() + first, count));
    });
  });
}

void write(benchmark::State& state, stores mode) {
  ls::tensor<float, ax::flat> data(past_the_caches / 4);
  measure(state, {.bytes_written = past_the_caches}, [&] {
    on_each_thread(data.size(), [&](int64_t first, int64_t count) {
      zero_run(executor().simd(), run_of(data.data() + first), count, mode);
    });
  });
}

/// With cached stores it is the C library's memcpy.
void copy(benchmark::State& state, stores mode, int64_t lookahead) {
  const auto from = normal(ls::tensor<float, ax::flat>(past_the_caches / 4));
  ls::tensor<float, ax::flat> to(from.size());
  measure(state, {past_the_caches, past_the_caches}, [&] {
    on_each_thread(to.size(), [&](int64_t first, int64_t count) {
      element_run source = run_of(from.data() + first);
      source.lookahead = lookahead;
      copy_run(executor().simd(), run_of(to.data() + first), source, count, mode);
    });
  });
}

void round_trip(benchmark::State& state) {
  constexpr int trips = 1000;
  enum class holder : std::uint8_t { here, there, nobody };
  alignas(128) std::atomic<holder> ball = holder::here;
  const auto await_other_than = [&](holder last) {
    for (int spins = 0; ball.load(std::memory_order_acquire) == last; ++spins) {
      if (spins > 100'000) std::this_thread::yield();  // The other thread may have no core.
    }
  };
  const std::jthread other([&] {
    for (holder seen = holder::there; seen == holder::there;) {
      await_other_than(holder::here);
      ball.compare_exchange_strong(seen, holder::here);
    }
  });
  measure(state, {}, [&] {
    for (int trip = 0; trip < trips; ++trip) {
      ball.store(holder::there, std::memory_order_release);
      await_other_than(holder::there);
    }
  });
  ball = holder::nobody;
  state.counters["trips"] = trips;
}

void exponentiate(benchmark::State& state) {
  constexpr int64_t count = 2048;
  constexpr int64_t repeats = 1000;
  const auto from = normal(ls::tensor<float, ax::flat>(count), 1, -20);
  ls::tensor<float, ax::flat> to(count * executor().threads());
  measure(state, {.exponentials = to.size() * repeats}, [&] {
    on_each_thread(to.size(), [&](int64_t first, int64_t) {
      for (int64_t i = 0; i < repeats; ++i)
        run_kernel<exp_kernel>(executor().simd(), to.data() + first, from.data(), count);
    });
  });
}

}  // namespace

void add_limit_benchmarks() {
  for (int64_t bytes = int64_t{256} << 10; bytes <= past_the_caches;
       bytes *= bytes < (16 << 20) ? 2 : 32) {
    add(text("limit/read/", bytes, "/1"), read<1>, bytes);
    add(text("limit/read/", bytes, "/4"), read<4>, bytes);
  }
  add("limit/write/cached", write, stores::cached);
  add("limit/write/streaming", write, stores::streaming);
  add("limit/copy/memcpy", copy, stores::cached, 0);
  for (const int64_t lookahead : {0, 4096})
    add(text("limit/copy/streaming/", lookahead), copy, stores::streaming, lookahead);
  add("limit/exp", exponentiate);
  add("limit/round_trip", round_trip);
}
