// The definitions of core/detail/call_info.hpp.
#pragma once

#include <system_error>
#include <utility>

#include "lockstep/core/detail/call_info.hpp"

namespace lockstep::detail {

LOCKSTEP_LAZY_DEFINITION
std::string call_info::message(std::string_view what, std::string_view details) const {
  const std::string place =
      site.line == 0 ? "" : text(" (called at ", site.file_name(), ":", site.line, ")");
  return printable(text("lockstep::", operation, ": ", what, place)) + printable(details, true);
}

LOCKSTEP_LAZY_DEFINITION
void call_info::set_place(error& made) const {
  made.operation = operation;
  made.file = site.file_name();
  made.line = site.line;
}

LOCKSTEP_LAZY_DEFINITION
void call_info::refuse(std::string_view argument, std::string_view value,
                       std::string_view remedy) const {
  auto made = make<argument_error>(text(argument, " is ", value, "; ", remedy));
  made.argument = argument;
  made.value = value;
  throw std::move(made);
}

LOCKSTEP_LAZY_DEFINITION
void call_info::refuse_shape(std::string_view argument, std::string_view actual,
                             std::string_view rule, std::string_view expected,
                             std::string_view remedy) const {
  auto made =
      make<shape_error>(text(argument, " is ", actual, " but ", rule, " ", expected, "; ", remedy));
  made.argument = argument;
  made.actual = actual;
  made.expected = expected;
  throw std::move(made);
}

LOCKSTEP_LAZY_DEFINITION
void call_info::refuse_launch(std::string_view setting, std::string_view what) const {
  auto made = make<launch_error>(what);
  made.setting = setting;
  throw std::move(made);
}

LOCKSTEP_LAZY_DEFINITION
void call_info::refuse_system(std::string_view attempt, int code) const {
  refuse_launch("",
                text("cannot ", attempt, ": ", std::generic_category().message(code),
                     code == EMFILE ? "; raise `ulimit -n`"
                                    : "; check the limits on memory, open files and processes"));
}

}  // namespace lockstep::detail
