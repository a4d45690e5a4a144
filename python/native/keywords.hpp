// Fills lockstep's argument structs from the arguments of a Python call, by name.
// This header hides nanobind, so that nvcc never sees it.
#pragma once

#include <cstdint>
#include <lockstep/embed/preflight.hpp>
#include <lockstep/rl/linear_logprobs.hpp>
#include <optional>
#include <span>
#include <string_view>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "choices.hpp"
#include "objects.hpp"

// NOLINTBEGIN(bugprone-macro-parentheses): they expand to designated initializers.
/// In the initializer of a struct named `args`: fills a field from the keyword of the same name in
/// `in`. A tensor is taken as packed rows if the call has `cu_seqlens`.
#define FIELD(name) .name = in.get<decltype(args.name)>(#name)
/// As `FIELD`, for a tensor that `cu_seqlens` does not describe, such as one value for each row.
#define NOT_PACKED(name) .name = in.get<decltype(args.name)>(#name, packing::never)
// NOLINTEND(bugprone-macro-parentheses)

namespace binding {

enum class packing : std::uint8_t { by_cu_seqlens, never };

struct python_call;

/// The arguments of one Python call. Reading one needs the GIL, and raises in Python if it has the
/// wrong type. Views and strings stay valid for as long as this object.
class keywords {
 public:
  keywords(const context& call, group* ranks, python_call& python)
      : call(call), python(python), ranks_(ranks) {}

  const context& call;
  python_call& python;

  /// The argument as the type of a field of an argument struct.
  template <class Field>
  Field get(const char* name, packing form = packing::by_cu_seqlens) {
    if constexpr (std::is_constructible_v<Field, ls::any_rows>) {
      constexpr bool takes_none =
          std::is_default_constructible_v<Field> || std::is_constructible_v<Field, ls::no_mask_t>;
      return takes_none && is_none(name) ? ls::any_rows{.present = false} : tensor(name, form);
    } else if constexpr (requires(Field field) { field.has_value(); }) {
      return is_none(name) ? Field() : Field(get<typename Field::value_type>(name));
    } else if constexpr (std::is_enum_v<Field>) {
      static constexpr auto choices = choices_of(Field{1});
      return static_cast<Field>(choose(name, choices));
    } else {
      return cast<Field>(name);
    }
  }

  /// Defined in keywords.cpp, for the types that it lists.
  template <class Value>
  Value cast(const char* name);

  ls::any_rows tensor(const char* name, packing form = packing::by_cu_seqlens);
  ls::any_view view(const char* name) { return tensor(name, packing::never).values; }
  std::optional<ls::any_view> optional_view(const char* name) {
    return is_none(name) ? std::nullopt : std::optional(view(name));
  }
  /// A list of `Operand`s.
  std::vector<ls::any_rows> operands(const char* name);
  /// Null for "none".
  const ls::preset* preset();

  /// Null for `None`.
  template <class Stats>
  shared_stats<Stats>* stats() {
    using pointer = shared_stats<Stats>*;
    return std::get<pointer>(stats_like(any_stats(std::in_place_type<pointer>)));
  }

  /// The call's group, or a world of one if the call has none.
  group& ranks() {
    if (ranks_ == nullptr) ranks_ = &alone_.emplace();
    return *ranks_;
  }

  /// Until the operation returns. No argument can be read after this.
  void release_gil();

 private:
  bool is_none(const char* name);
  int choose(const char* name, std::span<const choice> choices);
  any_stats stats_like(any_stats kind);

  group* ranks_;
  std::optional<group> alone_;
  std::optional<ls::scope_guard> context_scope_;
};

// clang-format off
template <> ls::real keywords::cast(const char* name);
template <> ls::integer keywords::cast(const char* name);
template <> ls::flag keywords::cast(const char* name);
template <> ls::normalizer keywords::cast(const char* name);
template <> ls::context_shard keywords::cast(const char* name);
template <> ls::vocab_shard keywords::cast(const char* name);
template <> ls::product_function keywords::cast(const char* name);
template <> std::vector<ls::model_limits> keywords::cast(const char* name);
// clang-format on

/// Releases the GIL, and gives what every library call takes. Make it after reading the arguments.
template <class Exec>
struct local_call {
  explicit local_call(keywords& in) : exec(in.call.executor<Exec>()), site(in.call.site()) {
    in.release_gil();
  }

  Exec& exec;
  ls::call_site site;
};

/// A `local_call` with the communicator, inside the scopes that Python has opened.
template <class Exec>
struct collective_call : local_call<Exec> {
  explicit collective_call(keywords& in)
      : local_call<Exec>(in), comm(in.ranks().comm), scope(comm.scope(in.ranks().scope)) {}

  ls::communicator& comm;
  ls::scope_guard scope;
};

/// A `local_call` with statistics of its own, which `finish` adds to the argument `stats`.
template <class Exec, class Stats>
struct stats_call : local_call<Exec> {
  explicit stats_call(keywords& in) : stats_call(in, in.stats<Stats>()) {}

  void finish() {
    if (total_ != nullptr) total_->add(call_, std::move(stats));
  }

  Stats stats;

 private:
  stats_call(keywords& in, shared_stats<Stats>* total)
      : local_call<Exec>(in), stats(this->exec, this->site), call_(in.call), total_(total) {}

  const context& call_;
  shared_stats<Stats>* total_;
};

template <class Result>
using op = Result (*)(keywords&);

/// The operations that run on one kind of executor. Every table has the same names in one order.
struct op_table {
  using any_op = std::variant<op<void>, op<ls::moments>, op<any_summary>, op<ls::preflight_report>>;

  template <class Lambda>
  void add(const char* name, Lambda lambda) {
    entries.emplace_back(name, +lambda);
  }

  std::vector<std::pair<const char*, any_op>> entries;
};

op_table cpu_ops();
/// Empty in a build without CUDA.
op_table cuda_ops();

}  // namespace binding
