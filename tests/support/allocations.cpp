#include "support/allocations.hpp"

#include <cstdlib>
#include <new>

thread_local std::int64_t allocations_on_this_thread = 0;

// Weak, so that a sanitizer's own can take their place.
[[gnu::weak]] void* operator new(std::size_t bytes) {
  ++allocations_on_this_thread;
  void* const memory = std::malloc(bytes == 0 ? 1 : bytes);
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}
[[gnu::weak]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::weak]] void operator delete(void* memory, std::size_t /*bytes*/) noexcept {
  std::free(memory);
}

bool allocations_are_counted() {
  const std::int64_t before = allocations_on_this_thread;
  void* volatile memory = ::operator new(1);
  ::operator delete(memory);
  return allocations_on_this_thread > before;
}
