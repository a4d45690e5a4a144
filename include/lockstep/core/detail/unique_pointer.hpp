// A `std::unique_ptr` for headers that must stay light: <memory> is slow to compile.
#pragma once

#include <utility>

namespace lockstep::detail {

/// Owns a `T`, and ends with `Release{}(pointer)` unless that is null.
template <class T, class Release>
class unique_pointer {
 public:
  unique_pointer() = default;
  explicit unique_pointer(T* owned) noexcept : owned_(owned) {}
  unique_pointer(unique_pointer&& other) noexcept : owned_(other.owned_) { other.owned_ = nullptr; }
  unique_pointer& operator=(unique_pointer&& other) noexcept {
    unique_pointer taken(std::move(other));
    std::swap(owned_, taken.owned_);
    return *this;
  }
  ~unique_pointer() {
    if (owned_ != nullptr) Release{}(owned_);
  }

  [[nodiscard]] T* get() const noexcept { return owned_; }

 private:
  T* owned_ = nullptr;
};

}  // namespace lockstep::detail
