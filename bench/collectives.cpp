// The collectives, for bench/compare. It prints one line of JSON for each case.
//
//   mpiexec -n 2 PROGRAM race [LIBRARY]   lockstep beside MPI and peers/deepspeed.cpp's library
//   PROGRAM crowd RANKS                   more ranks than cores
//   PROGRAM idle                          what waiting costs; under mpiexec, idle-over-mpi
#include <dlfcn.h>
#include <malloc.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstring>
#include <ctime>
#include <functional>
#include <lockstep/comm/detail/transport/shm/segment.hpp>
#include <lockstep/mpi.hpp>
#include <memory>
#include <string>
#include <thread>
#include <vector>

namespace ls = lockstep;
using ls::detail::steady_seconds;
using ls::detail::text;
using std::int64_t;

namespace {

using floats = ls::tensor<float, ls::axis::flat>;

constexpr int64_t kib = 1 << 10;
constexpr int64_t mib = 1 << 20;

struct contender {
  const char* name;
  std::function<void()> call;
  bool sums = true;
  int batch = 1;
  std::vector<double> samples = {};
};

double cpu_seconds() {
  timespec used = {};
  ::clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
  return static_cast<double>(used.tv_sec) + 1e-9 * static_cast<double>(used.tv_nsec);
}

double reduced(ls::communicator& comm, double value, ls::op op) {
  ls::cpu_executor exec({.threads = 1});
  ls::all_reduce(exec, comm, ls::view<double>(&value), {.op = op});
  return value;
}

/// Seconds for one call, on the slowest rank. An untimed call first warms the contender's buffers.
double sample(ls::communicator& comm, const contender& timed) {
  timed.call();
  ls::barrier(comm);
  const double began = steady_seconds();
  for (int i = 0; i < timed.batch; ++i) timed.call();
  return reduced(comm, steady_seconds() - began, ls::op::max) / timed.batch;
}

/// Checks each contender's sum, and then times them in turn. They add zeros, which cannot overflow.
void race(ls::communicator& comm, const std::string& name, std::vector<floats>& tensors,
          std::vector<contender> contenders, double seconds) {
  const auto sum = static_cast<float>(comm.size() * (comm.size() + 1)) / 2;
  for (contender& each : contenders) {
    for (floats& values : tensors) std::ranges::fill(values, comm.rank() + 1);
    each.call();
    for (floats& values : tensors) {
      if (each.sums && std::ranges::count(values, sum) != values.size()) {
        throw std::logic_error(text(each.name, " gave a wrong sum for ", name));
      }
      std::ranges::fill(values, 0);
    }
  }
  for (const double began = steady_seconds();
       contenders[0].samples.size() < 5 ||
       reduced(comm, steady_seconds() - began, ls::op::max) < seconds;) {
    for (contender& each : contenders) {
      each.samples.push_back(sample(comm, each));
      // From the fastest so far, since one disturbed sample would leave the batch too short.
      each.batch =
          static_cast<int>(std::clamp(300e-6 / std::ranges::min(each.samples), 1.0, 2000.0));
    }
  }
  std::string line = text(R"({"case": ")", name, "\"");
  for (contender& each : contenders) {
    std::ranges::sort(each.samples);
    line += text(", \"", each.name, "\": ", 1e6 * each.samples[each.samples.size() / 2], ", \"",
                 each.name, " min\": ", 1e6 * each.samples.front());
  }
  if (comm.rank() == 0) std::puts((line + "}").c_str());
}

void sum_by_mpi(floats& values) {
  MPI_Allreduce(MPI_IN_PLACE, values.data(), static_cast<int>(values.size()), MPI_FLOAT, MPI_SUM,
                MPI_COMM_WORLD);
}

/// Two ranks trade their bytes through shared memory, with no sum and no check. It shows what the
/// link between the cores costs at that moment.
class bare_exchange {
 public:
  explicit bare_exchange(int rank) : rank_(rank) {
    std::size_t room = 2 * sizeof(shared);
    void* memory = nullptr;
    MPI_Win_allocate_shared(rank == 0 ? static_cast<MPI_Aint>(room) : 0, 1, MPI_INFO_NULL,
                            MPI_COMM_WORLD, static_cast<void*>(&memory), &window_);
    MPI_Aint bytes = 0;
    int unit = 0;
    MPI_Win_shared_query(window_, 0, &bytes, &unit, static_cast<void*>(&memory));
    shared_ = static_cast<shared*>(std::align(alignof(shared), sizeof(shared), memory, room));
    if (rank == 0) std::construct_at(shared_);
    MPI_Barrier(MPI_COMM_WORLD);
  }
  bare_exchange(const bare_exchange&) = delete;
  bare_exchange& operator=(const bare_exchange&) = delete;
  ~bare_exchange() { MPI_Win_free(&window_); }

  void operator()(floats& values) {
    for (int64_t at = 0; at < values.size(); at += piece) {
      const int64_t count = std::min(piece, values.size() - at);
      const int64_t turn = ++round_ & 1;
      line& mine = shared_->lines[rank_][turn];
      line& theirs = shared_->lines[1 - rank_][turn];
      const bool is_small = count <= std::ssize(mine.values);
      std::copy_n(values.data() + at, count, is_small ? mine.values : shared_->large[rank_ ^ turn]);
      mine.round.store(round_, std::memory_order_release);
      while (theirs.round.load(std::memory_order_acquire) != round_) continue;
      std::copy_n(is_small ? theirs.values : shared_->large[(1 - rank_) ^ turn], count,
                  values.data() + at);
    }
  }

 private:
  static constexpr int64_t piece = 64 * kib;
  struct alignas(128) line {
    std::atomic<int64_t> round;
    float values[14];
  };
  struct alignas(4096) shared {
    float large[2][piece];
    line lines[2][2];
  };

  int rank_;
  int64_t round_ = 0;
  MPI_Win window_ = MPI_WIN_NULL;
  shared* shared_ = nullptr;
};

using sum_function = void (*)(float* values, int64_t count);

/// Starts DeepSpeed's all-reduce from the library of peers/deepspeed.cpp.
sum_function start_deepspeed(const char* library, ls::communicator& comm, const std::string& job) {
  void* const loaded = ::dlopen(library, RTLD_NOW);
  if (loaded == nullptr) throw std::runtime_error(::dlerror());
  reinterpret_cast<void (*)(int, int, const char*, void (*)())>(::dlsym(loaded, "deepspeed_start"))(
      comm.size(), comm.rank(), job.c_str(), [] { MPI_Barrier(MPI_COMM_WORLD); });
  return reinterpret_cast<sum_function>(::dlsym(loaded, "deepspeed_sum"));
}

/// The same ranks on shared memory, through the variables that torchrun would have set.
ls::communicator connect_beside(ls::communicator& over_mpi, const std::string& job) {
  for (const char* name : {"RANK", "LOCAL_RANK"}) ::setenv(name, text(over_mpi.rank()).c_str(), 1);
  for (const char* name : {"WORLD_SIZE", "LOCAL_WORLD_SIZE"})
    ::setenv(name, text(over_mpi.size()).c_str(), 1);
  ::setenv("MASTER_ADDR", "127.0.0.1", 1);
  ::setenv("MASTER_PORT", "29500", 1);
  ::setenv("TORCHELASTIC_RUN_ID", job.c_str(), 1);
  return ls::connect();
}

void race_peers(ls::communicator& over_mpi, const char* deepspeed_library) {
  const std::string job =
      text("lockstep-bench-", static_cast<int64_t>(reduced(over_mpi, ::getpid(), ls::op::max)));
  ls::communicator comm = connect_beside(over_mpi, job);
  ls::cpu_executor exec({.threads = 1});
  bare_exchange bare(comm.rank());
  const sum_function deepspeed =
      deepspeed_library != nullptr ? start_deepspeed(deepspeed_library, comm, job) : nullptr;
  const auto sum_by_deepspeed = [&](floats& values) { deepspeed(values.data(), values.size()); };

  for (const int64_t bytes :
       {int64_t{8}, int64_t{64}, kib, 64 * kib, 256 * kib, mib, 8 * mib, 64 * mib}) {
    std::vector<floats> one;
    floats& values = one.emplace_back(bytes / 4);
    std::vector<contender> contenders = {
        {"lockstep", [&] { ls::all_reduce(exec, comm, values); }},
        {"mpi", [&] { sum_by_mpi(values); }},
        {"over_mpi", [&] { ls::all_reduce(exec, over_mpi, values); }},
        {"bare", [&] { bare(values); }, false}};
    if (deepspeed != nullptr)
      contenders.push_back({"deepspeed", [&] { sum_by_deepspeed(values); }});
    race(comm, text(bytes), one, contenders, 0.08);
  }

  // As in peers/gloo.py: 1 to 4096 elements each, many of them odd, and 421 KiB in all.
  std::vector<floats> tensors;
  int64_t total = 0;
  for (int64_t i = 0; i < 300; ++i)
    total += tensors.emplace_back(1 + i * 2654435761 % (4 << i % 11)).size();
  const std::vector<ls::any_view> list(tensors.begin(), tensors.end());
  const ls::coalesced_plan plan(comm, list);
  floats bucket(total);
  const auto in_bucket = [&](const auto& sum) {
    float* next = bucket.data();
    for (const floats& values : tensors) next = std::ranges::copy(values, next).out;
    sum(bucket);
    next = bucket.data();
    for (floats& values : tensors)
      next = std::ranges::copy_n(next, values.size(), values.data()).in;
  };
  std::vector<contender> contenders = {
      {"lockstep", [&] { ls::all_reduce_coalesced(exec, comm, plan); }},
      {"unplanned", [&] { ls::all_reduce_coalesced(exec, comm, list); }},
      {"mpi", [&] { in_bucket(sum_by_mpi); }},
      {"over_mpi", [&] { ls::all_reduce_coalesced(exec, over_mpi, plan); }}};
  if (deepspeed != nullptr)
    contenders.push_back({"deepspeed", [&] { in_bucket(sum_by_deepspeed); }});
  race(comm, "coalesced", tensors, contenders, 0.08);
}

/// Besides the wall clock, a rank's own time on a core and its share of the memory.
void crowd(ls::communicator& comm) {
  ls::cpu_executor exec({.threads = 1});
  for (const int64_t bytes : {int64_t{8}, 64 * kib, mib}) {
    std::vector<floats> one;
    floats& values = one.emplace_back(bytes / 4);
    int calls = 0;
    const double before = cpu_seconds();
    race(comm, text(bytes), one,
         {{"lockstep", [&] { ++calls, ls::all_reduce(exec, comm, values); }}}, 0.5);
    const double used = reduced(comm, cpu_seconds() - before, ls::op::mean);
    if (comm.rank() != 0) continue;
    std::puts(text(R"({"case": "cost of )", bytes, R"(", "cpu": )", 1e6 * used / calls,
                   R"(, "shared": )",
                   ls::detail::shm_segment::bytes_for(comm.size()) /
                       static_cast<std::size_t>(comm.size()),
                   "}")
                  .c_str());
  }
}

void idle(ls::communicator& comm) {
  constexpr int seconds = 3;
  ls::barrier(comm);
  const double before = cpu_seconds();
  if (comm.rank() == 1) std::this_thread::sleep_for(std::chrono::seconds(seconds));
  ls::barrier(comm);
  if (comm.rank() == 0)
    std::puts(
        text(R"({"case": "idle", "share": )", (cpu_seconds() - before) / seconds, "}").c_str());
}

}  // namespace

int main(int argc, char** argv) try {
  // The heap keeps freed pages, so that MPI's large temporaries cost it no page faults.
  ::mallopt(M_MMAP_MAX, 0);
  ::mallopt(M_TRIM_THRESHOLD, 1 << 30);
  const std::string_view mode = argc > 1 ? argv[1] : "";
  if (mode == "race" || mode == "idle-over-mpi") {
    MPI_Init(&argc, &argv);
    ls::mpi::run(MPI_COMM_WORLD, [&](ls::communicator& comm) {
      mode == "race" ? race_peers(comm, argv[2]) : idle(comm);
    });
    MPI_Finalize();
  } else if (mode == "crowd" && argc == 3) {
    ls::run_processes(std::stoi(argv[2]), crowd);
  } else if (mode == "idle") {
    ls::run_processes(2, idle);
  } else {
    throw std::invalid_argument("give race, crowd RANKS, idle or idle-over-mpi");
  }
} catch (const std::exception& cause) {
  std::fprintf(stderr, "%s\n", cause.what());
  return 2;
}
