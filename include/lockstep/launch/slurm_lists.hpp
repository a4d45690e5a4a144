// Slurm's two compressed lists: of nodes, and of the tasks on each.
#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lockstep/launch/detail/parsing.hpp"

namespace lockstep {
namespace detail {

LOCKSTEP_LAZY
class node_list_parser {
 public:
  node_list_parser(const call_info& call, const char* setting, std::string_view list) noexcept
      : call_(call), setting_(setting), list_(list), rest_(trimmed(list)) {}

  std::vector<std::string> expand() {
    if (list_.size() > longest_text) refuse(text("is longer than ", longest_text, " bytes"));
    std::vector<std::string> nodes;
    while (!rest_.empty()) {
      if (contains(separators, rest_.front())) {
        rest_.remove_prefix(1);
        continue;
      }
      for (std::string& name : take_names(most_ranks - nodes.size())) {
        if (!is_host_name(name)) refuse(text("holds ", quoted(name), ", not a host name"));
        nodes.push_back(std::move(name));
      }
    }
    if (nodes.empty()) refuse("names no node");
    return nodes;
  }

 private:
  static constexpr std::string_view separators = ", \t\r\n";

  /// One pattern, such as "r[1-2]n[01-02]". The last bracket varies fastest.
  std::vector<std::string> take_names(std::size_t room) {
    if (room == 0) refuse_count();
    std::vector<std::string> names(1);
    while (!rest_.empty() && !contains(separators, rest_.front())) {
      const std::vector<std::string> endings =
          skip(rest_, "[") ? take_numbers(room / names.size())
                           : std::vector{std::string(take_until(rest_, "[, \t\r\n"))};
      std::vector<std::string> longer;
      for (const std::string& name : names) {
        for (const std::string& ending : endings) {
          if (name.size() + ending.size() > longest_host_name) refuse("holds too long a name");
          longer.push_back(name + ending);
        }
      }
      names = std::move(longer);
    }
    return names;
  }

  /// "08-10,3]". A range is padded to the width of its lower bound.
  std::vector<std::string> take_numbers(std::size_t room) {
    std::vector<std::string> numbers;
    do {
      const std::string_view from = trimmed(take_until(rest_, "-,]"));
      const std::string_view to = skip(rest_, "-") ? trimmed(take_until(rest_, ",]")) : from;
      const auto first = parse_number(from, 0U, 999'999'999U);
      const auto last = parse_number(to, first.value_or(0), 999'999'999U);
      if (!first || !last || from.size() > 16) {
        refuse(text("has a range from ", quoted(from), " to ", quoted(to)));
      }
      if (*last - *first >= room - numbers.size()) refuse_count();
      for (unsigned number = *first; number <= *last; ++number) {
        const std::string digits = text(number);
        numbers.push_back(std::string(from.size() - std::min(from.size(), digits.size()), '0') +
                          digits);
      }
    } while (skip(rest_, ","));
    if (!skip(rest_, "]")) refuse("lacks a ]");
    return numbers;
  }

  [[noreturn]] void refuse_count() const { refuse(text("names more than ", most_ranks, " nodes")); }

  [[noreturn]] void refuse(std::string_view fault) const {
    call_.refuse_launch(setting_,
                        text(*setting_ == '\0' ? "the node list" : setting_, " is ", quoted(list_),
                             ", which ", fault, "; write it like head,gpu[08-10,12]"));
  }

  call_info call_;
  const char* setting_;
  std::string_view list_;
  std::string_view rest_;
};

/// SLURM_STEP_TASKS_PER_NODE, where "2(x3),1" means 2, 2, 2, 1. Empty if it is unset.
LOCKSTEP_LAZY
std::vector<int> read_tasks_per_node(const call_info& call) {
  constexpr const char* name = "SLURM_STEP_TASKS_PER_NODE";
  const auto value = read_variable(name);
  std::vector<int> tasks;
  if (!value) return tasks;
  std::string_view rest = *value;
  do {
    std::string_view entry = trimmed(take_until(rest, ","));
    const auto count = parse_number(take_until(entry, "("), 1, most_ranks);
    const bool repeated = skip(entry, "(x");
    const auto nodes = parse_number(repeated ? take_until(entry, ")") : "1", 1,
                                    most_ranks - static_cast<int>(tasks.size()));
    if (!count || !nodes || entry != (repeated ? ")" : "")) {
      call.refuse_launch(name, text(name, " is ", quoted(*value),
                                    "; write it like 2(x3),1, for at most ", most_ranks, " nodes"));
    }
    tasks.insert(tasks.end(), static_cast<std::size_t>(*nodes), *count);
  } while (skip(rest, ","));
  return tasks;
}

}  // namespace detail

/// The names in a Slurm node list, in order: "n[08-10],login" is n08, n09, n10 and login.
/// Throws `launch_error` for a malformed list, or one of more than 65,536 names.
LOCKSTEP_LAZY
[[nodiscard]] std::vector<std::string> expand_node_list(std::string_view list,
                                                        call_site site = call_site::here()) {
  return detail::node_list_parser<>({"expand_node_list", site}, "", list).expand();
}

}  // namespace lockstep
