// Ranks as forked processes with a GPU each, and their operands. The host's compiler takes it too.
#pragma once

#include <atomic>
#include <chrono>
#include <lockstep/nccl.cuh>
#include <memory>
#include <thread>

#include "comm/jobs.hpp"

/// The stream waits for no other, and lasts as long as the process.
inline ls::cuda_executor executor_on_new_stream() {
  cudaStream_t stream = nullptr;
  EXPECT(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking) == cudaSuccess);
  return ls::cuda_executor(stream);
}

using gpu_body = std::function<void(ls::cuda_executor&, ls::communicator&)>;

inline std::vector<child_process> launch_on_gpus(int ranks, const rank_function& body,
                                                 const ls::communicator_options& options,
                                                 const ls::nccl_options& gpu = {}) {
  const std::string job = new_job_name();
  std::vector<child_process> children;
  children.reserve(ls::detail::to_size(ranks));
  for (int rank = 0; rank < ranks; ++rank) {
    children.emplace_back([&] {
      pose_as_rank(job, rank, ranks);
      bool has_started = false;
      try {
        ls::nccl::run([&](ls::communicator& comm) { has_started = true, body(comm); }, gpu,
                      options);
      } catch (const ls::error& thrown) {
        if (has_started) throw;
        throw std::logic_error(ls::detail::text("rank ", rank, " did not start: ", thrown.what()));
      }
    });
  }
  return children;
}

/// Whether every rank's process ends, and well. What one throws is printed.
inline bool passes(int ranks, const gpu_body& body,
                   const ls::communicator_options& options = test_options(),
                   const ls::nccl_options& gpu = {}) {
  const auto rank = [&](ls::communicator& comm) {
    ls::cuda_executor exec = executor_on_new_stream();
    try {
      body(exec, comm);
    } catch (const ls::error& thrown) {
      throw std::logic_error(thrown.what());
    }
    comm.leave();
    ::_exit(0);  // An abort that a test has made on purpose is no failure of the test.
  };
  return all_succeed(launch_on_gpus(ranks, rank, options, gpu));
}

/// Holds up a stream until it is opened, or for so long that a test which would hang fails instead.
class gate {
 public:
  explicit gate(const ls::cuda_executor& exec) : stream_(exec.stream()) {
    const cudaHostFn_t block = [](void* flag) {
      for (int left = 20'000; left > 0 && !static_cast<std::atomic<bool>*>(flag)->load(); --left)
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
    };
    EXPECT(cudaLaunchHostFunc(stream_, block, &is_open_) == cudaSuccess);
  }
  gate(const gate&) = delete;
  gate& operator=(const gate&) = delete;
  ~gate() {
    open();
    cudaStreamSynchronize(stream_);
  }

  void open() { is_open_.store(true); }

  /// Late enough that a caller which does not wait comes first.
  void open_soon() {
    opener_ = std::jthread([this] {
      std::this_thread::sleep_for(std::chrono::milliseconds(100));
      open();
    });
  }

 private:
  cudaStream_t stream_;
  std::atomic<bool> is_open_ = false;
  std::jthread opener_;
};

/// Values on the device, `skip` elements past an aligned address.
template <class T>
class on_gpu {
 public:
  explicit on_gpu(const std::vector<T>& values, std::size_t skip = 0) : count_(values.size()) {
    void* block = nullptr;
    EXPECT(cudaMalloc(&block, (skip + count_) * sizeof(T) + (count_ == 0 ? 1 : 0)) == cudaSuccess);
    memory_.reset(block, cudaFree);
    data_ = static_cast<T*>(block) + skip;
    for (std::size_t at = 0; at < count_ && std::is_same_v<T, bool>; ++at) {
      EXPECT(cudaMemset(data_ + at, values[at] != T{} ? 1 : 0, 1) == cudaSuccess);
    }
    if constexpr (!std::is_same_v<T, bool>) {
      EXPECT(cudaMemcpy(data_, values.data(), count_ * sizeof(T), cudaMemcpyDefault) ==
             cudaSuccess);
    }
    EXPECT(cudaDeviceSynchronize() == cudaSuccess);
  }

  [[nodiscard]] T* data() const { return data_; }
  [[nodiscard]] ls::device_view<T, ax::flat> view() const { return {data_, count_}; }
  [[nodiscard]] ls::device_view<T, ax::batch, ax::seq> row() const { return {data_, 1, count_}; }

  template <class As = double>
  [[nodiscard]] std::vector<As> read(const ls::cuda_executor& exec) const {
    exec.synchronize();
    flat<T> copy(count_);
    EXPECT(cudaMemcpy(copy.data(), data_, count_ * sizeof(T), cudaMemcpyDefault) == cudaSuccess);
    return {copy.begin(), copy.end()};
  }

 private:
  std::shared_ptr<void> memory_;
  T* data_;
  std::size_t count_;
};

template <class T>
on_gpu<T> gpu_of(const numbers& values, std::size_t skip = 0) {
  std::vector<T> converted;
  converted.reserve(values.size());
  for (const double value : values) converted.push_back(static_cast<T>(value));
  return on_gpu<T>(converted, skip);
}
