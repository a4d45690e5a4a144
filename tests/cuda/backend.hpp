// The shared test bodies' operands in managed memory, which both they and the kernels can touch.
#pragma once

#include <cuda_runtime_api.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <lockstep/tensor/tensor.hpp>
#include <new>
#include <tuple>
#include <vector>

using test_space = lockstep::device;

template <class T>
struct operand_allocator {
  using value_type = T;

  static T* allocate(std::size_t count) {
    void* block = nullptr;
    if (cudaMallocManaged(&block, count * sizeof(T)) != cudaSuccess) throw std::bad_alloc();
    return static_cast<T*>(block);
  }
  static void deallocate(T* block, std::size_t /*count*/) { cudaFree(block); }
  bool operator==(const operand_allocator&) const = default;
};

/// As much of `lockstep::tensor` as the bodies use. Its views are device views.
template <class T, class... Axes>
class owned {
  template <class U>
  using view_of = lockstep::device_view<U, Axes...>;
  using shape = std::array<std::int64_t, sizeof...(Axes)>;

 public:
  using element_type = T;

  explicit owned(lockstep::integer_for<Axes>... lengths) : owned(shape{lengths...}) {}
  explicit owned(const shape& lengths)
      : extents_(lengths), bytes_(static_cast<std::size_t>(size()) * sizeof(T)) {}

  [[nodiscard]] const shape& extents() const { return extents_; }
  [[nodiscard]] std::int64_t size() const {
    return std::apply([](auto... each) { return (each * ...); }, extents_);
  }
  [[nodiscard]] T* data() const {
    return reinterpret_cast<T*>(const_cast<std::byte*>(bytes_.data()));
  }
  [[nodiscard]] T* begin() const { return data(); }
  [[nodiscard]] T* end() const { return data() + size(); }

  [[nodiscard]] view_of<T> view() { return as<view_of<T>>(); }
  [[nodiscard]] view_of<const T> view() const { return as<view_of<const T>>(); }
  [[nodiscard]] auto slice(auto axis, std::int64_t from, std::int64_t to) {
    return view().slice(axis, from, to);
  }
  [[nodiscard]] auto slice(auto axis, std::int64_t from, std::int64_t to) const {
    return view().slice(axis, from, to);
  }

  T& operator()(lockstep::integer_for<Axes>... indices) const {
    return as<lockstep::view<T, Axes...>>()(indices...);
  }

 private:
  template <class View>
  [[nodiscard]] View as() const {
    return std::apply([&](auto... each) { return View(data(), each...); }, extents_);
  }

  shape extents_;
  std::vector<std::byte, operand_allocator<std::byte>> bytes_;
};

#if defined(__CUDACC__)
#include <lockstep/cuda.cuh>

using test_executor = lockstep::cuda_executor;

/// Its calls finish and throw before they return, as the bodies expect.
inline test_executor default_executor() {
  return test_executor(cudaStreamPerThread, {.synchronous = true});
}

inline test_executor executor_with_threads(int /*threads*/) { return default_executor(); }
#endif
