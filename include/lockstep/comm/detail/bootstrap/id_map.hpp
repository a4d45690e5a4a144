// An ordered map with integer keys that is cheap to compile.
//
// The bootstrap has a dozen maps, and each distinct std::map is compiled anew in every file that
// calls `connect`. These all share one, which holds pointers to the values.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <stdexcept>
#include <vector>

#include "lockstep/core/config.hpp"

namespace lockstep::detail {

/// One integer, or two in lexicographic order.
struct map_key {
  map_key(std::int64_t high, std::int64_t low = 0) noexcept : first(high), second(low) {}
  bool operator<(const map_key& other) const noexcept {
    return first != other.first ? first < other.first : second < other.second;
  }
  std::int64_t first;
  std::int64_t second;
};

/// The part of `id_map` that does not depend on the type of the values.
template <class Pointer = void*>
class untyped_id_map {
 public:
  untyped_id_map(const untyped_id_map&) = delete;
  untyped_id_map& operator=(const untyped_id_map&) = delete;

  [[nodiscard]] bool empty() const noexcept { return values_.empty(); }
  [[nodiscard]] std::size_t size() const noexcept { return values_.size(); }

  /// The keys, ascending, for a loop that erases.
  [[nodiscard, gnu::noinline]] std::vector<std::int64_t> ids() const {
    std::vector<std::int64_t> all;
    all.reserve(values_.size());
    for (const auto& entry : values_) all.push_back(entry.first.first);
    return all;
  }

  /// Says whether the key was there.
  [[gnu::noinline]] bool erase(map_key key) noexcept {
    const auto found = values_.find(key);
    if (found == values_.end()) return false;
    destroy_(found->second);
    values_.erase(found);
    return true;
  }

  [[gnu::noinline]] void clear() noexcept {
    for (const auto& entry : values_) destroy_(entry.second);
    values_.clear();
  }

  [[gnu::noinline]] void swap(untyped_id_map& other) noexcept { values_.swap(other.values_); }

 protected:
  using position = typename std::map<map_key, Pointer>::const_iterator;

  explicit untyped_id_map(void (*destroy)(Pointer) noexcept) noexcept : destroy_(destroy) {}
  ~untyped_id_map() { clear(); }

  [[nodiscard]] position first() const noexcept { return values_.begin(); }
  [[nodiscard]] position last() const noexcept { return values_.end(); }

  [[nodiscard, gnu::noinline]] Pointer lookup(map_key key, bool must_exist) const {
    const auto found = values_.find(key);
    if (found != values_.end()) return found->second;
    if (must_exist) throw std::out_of_range("id_map::at");
    return nullptr;
  }

  /// Takes ownership of `value`, even if it throws. The key must be new.
  [[gnu::noinline]] Pointer insert(map_key key, Pointer value) {
    try {
      values_.insert({key, value});
    } catch (...) {
      destroy_(value);
      throw;
    }
    return value;
  }

 private:
  std::map<map_key, Pointer> values_;
  void (*destroy_)(Pointer) noexcept;
};

/// As in std::map, a value stays where it is until it is erased.
template <class Value>
class id_map : public untyped_id_map<> {
 public:
  struct entry {
    std::int64_t id;  ///< The key's first integer.
    Value& value;
  };

  struct iterator {
    position at;
    entry operator*() const noexcept { return {at->first.first, *static_cast<Value*>(at->second)}; }
    void operator++() noexcept { ++at; }
    bool operator!=(const iterator& other) const noexcept { return at != other.at; }
  };

  id_map() noexcept
      : untyped_id_map([](void* value) noexcept { delete static_cast<Value*>(value); }) {}

  [[nodiscard]] iterator begin() const noexcept { return {first()}; }
  [[nodiscard]] iterator end() const noexcept { return {last()}; }

  /// Null if the key is absent.
  [[nodiscard]] Value* find(map_key key) const { return static_cast<Value*>(lookup(key, false)); }
  [[nodiscard]] Value& at(map_key key) const { return *static_cast<Value*>(lookup(key, true)); }

  /// Constructs the value from `arguments`, unless the key has one already.
  template <class... Arguments>
  [[gnu::noinline]] Value& emplace(map_key key, Arguments&&... arguments) {
    if (Value* const found = find(key)) return *found;
    return *static_cast<Value*>(insert(key, new Value(static_cast<Arguments&&>(arguments)...)));
  }

  Value& operator[](map_key key) { return emplace(key); }
};

}  // namespace lockstep::detail
