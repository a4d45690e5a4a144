// Expands Slurm's two compressed lists: of nodes, and of the tasks on each.
#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lockstep/launch/detail/parsing.hpp"
#include "lockstep/launch/slurm_lists.hpp"

namespace lockstep {
namespace detail {

LOCKSTEP_LAZY
class basic_node_list_parser {
 public:
  basic_node_list_parser(const call_info& call, const char* setting, std::string_view list) noexcept
      : call_(call), setting_(setting), list_(list), rest_(trimmed(list)) {}

  LOCKSTEP_COLD std::vector<std::string> expand() {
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
  LOCKSTEP_COLD std::vector<std::string> take_names(std::size_t max_count) {
    if (max_count == 0) refuse_count();
    std::vector<std::string> names(1);
    while (!rest_.empty() && !contains(separators, rest_.front())) {
      std::vector<std::string> endings;
      if (skip(rest_, "[")) {
        endings = take_numbers(max_count / names.size());
      } else {
        endings.push_back(text(take_until(rest_, "[, \t\r\n")));
      }
      std::vector<std::string> longer;
      for (const std::string& name : names) {
        for (const std::string& ending : endings) {
          if (name.size() + ending.size() > longest_host_name) refuse("holds too long a name");
          longer.push_back(text(name, ending));
        }
      }
      names = std::move(longer);
    }
    return names;
  }

  /// "08-10,3]". A range is padded to the width of its lower bound.
  LOCKSTEP_COLD std::vector<std::string> take_numbers(std::size_t max_count) {
    std::vector<std::string> numbers;
    do {
      const std::string_view from = trimmed(take_until(rest_, "-,]"));
      const std::string_view to = skip(rest_, "-") ? trimmed(take_until(rest_, ",]")) : from;
      const auto first = parse_number(from, 0U, 999'999'999U);
      const auto last = parse_number(to, first.value_or(0), 999'999'999U);
      if (!first || !last || from.size() > 16) {
        refuse(text("has a range from ", quoted(from), " to ", quoted(to)));
      }
      if (*last - *first >= max_count - numbers.size()) refuse_count();
      for (unsigned number = *first; number <= *last; ++number) {
        std::string digits = text(number);
        if (digits.size() < from.size()) digits.insert(0, from.size() - digits.size(), '0');
        numbers.push_back(std::move(digits));
      }
    } while (skip(rest_, ","));
    if (!skip(rest_, "]")) refuse("lacks a ]");
    return numbers;
  }

  [[noreturn]] void refuse_count() const { refuse(text("names more than ", most_ranks, " nodes")); }

  [[noreturn]] LOCKSTEP_COLD void refuse(std::string_view fault) const {
    call_.refuse_launch(setting_,
                        text(*setting_ == '\0' ? "the node list" : setting_, " is ", quoted(list_),
                             ", which ", fault, "; write it like head,gpu[08-10,12]"));
  }

  call_info call_;
  const char* setting_;
  std::string_view list_;
  std::string_view rest_;
};
using node_list_parser = basic_node_list_parser<>;

/// SLURM_STEP_TASKS_PER_NODE, where "2(x3),1" means 2, 2, 2, 1. Empty if it is unset.
LOCKSTEP_LAZY
LOCKSTEP_COLD std::vector<int> read_tasks_per_node(const call_info& call) {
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
    for (int node = 0; node < *nodes; ++node) tasks.push_back(*count);
  } while (skip(rest, ","));
  return tasks;
}

}  // namespace detail

LOCKSTEP_LAZY_DEFINITION
std::vector<std::string> expand_node_list(std::string_view list, call_site site) {
  return detail::node_list_parser({"expand_node_list", site}, "", list).expand();
}

}  // namespace lockstep
