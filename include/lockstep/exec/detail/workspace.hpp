// An executor's temporary memory, on the host or a device. It is an arena that calls take from and
// give back to like a stack, and it is kept, so that the steady state allocates nothing.
#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include "lockstep/core/detail/checked_size.hpp"
#include "lockstep/core/detail/portable.hpp"
#include "lockstep/core/detail/unique_pointer.hpp"

namespace lockstep::detail {

/// One allocation, aligned to 256 bytes. A subclass owns the memory.
struct workspace_block {
  struct release {
    void operator()(workspace_block* block) const noexcept { delete block; }
  };
  using pointer = unique_pointer<workspace_block, release>;

  virtual ~workspace_block() = default;

  std::byte* data = nullptr;
  std::int64_t bytes = 0;
  pointer next;
};

/// A request takes the first room after the last live one. So once a sequence of requests has been
/// served, neither it nor a smaller one allocates again.
class workspace {
 public:
  using allocator = workspace_block* (*)(const call_info& call, const void* state,
                                         std::int64_t bytes);

  /// With `keeps_addresses` no block is ever freed, since a CUDA graph may use it.
  workspace(allocator allocate, const void* state, bool keeps_addresses) noexcept
      : allocate_(allocate), state_(state), keeps_addresses_(keeps_addresses) {}

  [[nodiscard]] std::int64_t allocated_bytes() const noexcept {
    std::int64_t bytes = 0;
    for (const auto* block = first_.get(); block != nullptr; block = block->next.get()) {
      bytes += block->bytes;
    }
    return bytes;
  }

  /// The most that was in use at once. One block of this size would have served every request.
  [[nodiscard]] std::int64_t peak_bytes() const noexcept { return peak_bytes_; }

 private:
  friend class workspace_scope;

  struct position {
    workspace_block* block = nullptr;
    std::int64_t offset = 0;
    std::int64_t bytes_in_use = 0;
  };

  LOCKSTEP_LAZY
  [[gnu::noinline]] std::byte* take(const call_info& call, std::int64_t count, std::int64_t size) {
    const std::int64_t bytes = checked_round_up(call, checked_multiply(call, count, size), 256);
    if (bytes == 0) return nullptr;
    if (top_.block == nullptr || bytes > top_.block->bytes - top_.offset) {
      top_ = {unused_block(call, bytes), 0, top_.bytes_in_use};
    }
    top_.bytes_in_use += bytes;
    peak_bytes_ = greater(peak_bytes_, top_.bytes_in_use);
    return top_.block->data + std::exchange(top_.offset, top_.offset + bytes);
  }

  LOCKSTEP_LAZY
  workspace_block* unused_block(const call_info& call, std::int64_t bytes) {
    workspace_block::pointer* const unused = top_.block == nullptr ? &first_ : &top_.block->next;
    workspace_block::pointer* place = unused;
    std::int64_t grown = 0;
    for (; place->get() != nullptr; place = &place->get()->next) {
      const std::int64_t own = place->get()->bytes;
      if (own >= bytes) return place->get();
      // Doubling bounds the blocks that stay. One that replaces others holds all that they did.
      grown = keeps_addresses_ ? greater(grown, 2 * own) : grown + own;
    }
    if (!keeps_addresses_) *(place = unused) = {};
    bytes = greater(bytes, grown);
    *place = workspace_block::pointer(allocate_(call, state_, bytes));
    place->get()->bytes = bytes;
    return place->get();
  }

  allocator allocate_;
  const void* state_;
  bool keeps_addresses_;
  workspace_block::pointer first_;
  position top_;
  std::int64_t peak_bytes_ = 0;
};

/// Takes memory from a workspace, and gives it all back when it ends. Take only from the innermost
/// scope. On a device it may end before its kernels, since the stream orders them with later ones.
class workspace_scope {
 public:
  workspace_scope(const call_info& call, workspace& memory) noexcept
      : call_(call), memory_(memory), before_(memory.top_) {}
  workspace_scope(const workspace_scope&) = delete;
  workspace_scope& operator=(const workspace_scope&) = delete;
  ~workspace_scope() { memory_.top_ = before_; }

  /// Uninitialised elements, aligned and padded to 256 bytes. Null for none.
  template <class T = std::byte>
  [[nodiscard]] T* take(std::int64_t count) {
    return reinterpret_cast<T*>(memory_.take(call_, count, std::int64_t{sizeof(T)}));
  }

 private:
  const call_info& call_;
  workspace& memory_;
  workspace::position before_;
};

}  // namespace lockstep::detail
