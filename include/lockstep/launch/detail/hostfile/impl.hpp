// Parses hostfiles.
#pragma once

#include <algorithm>
#include <cerrno>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include "lockstep/core/detail/whole_file.hpp"
#include "lockstep/launch/detail/parsing.hpp"
#include "lockstep/launch/detail/plain_text.hpp"
#include "lockstep/launch/hostfile.hpp"

namespace lockstep {
namespace detail {

LOCKSTEP_LAZY
class basic_hostfile_parser {
 public:
  basic_hostfile_parser(const call_info& call, std::string_view source, const hostfile_args& args)
      : call_(call), source_(source), default_slots_(args.default_slots), dialect_(args.dialect) {
    if (default_slots_ && (*default_slots_ < 1 || *default_slots_ > most_local_ranks)) {
      call.refuse("default_slots", text(*default_slots_), text("give 1 to ", most_local_ranks));
    }
  }

  host_pool parse(std::string_view bytes) {
    if (bytes.size() > longest_text) {
      call_.refuse_launch("", text(source_, " is longer than ", longest_text,
                                   " bytes; check that it is a hostfile"));
    }
    const std::string plain = plain_text(bytes);
    std::vector<entry> entries;
    std::string_view rest = plain;
    for (int number = 1; !rest.empty(); ++number) {
      std::string_view line = take_until(rest, "\n");
      skip(rest, "\n");
      line = trimmed(take_until(line, "#"));
      if (!line.empty()) entries.push_back(parse_line(entry{.number = number, .line = line}));
    }
    for (const entry& each : entries) ++hosts_[each.host].lines;
    host_pool pool{.dialect = dialect_};
    for (const entry& each : entries) add(pool, each);
    std::erase_if(pool.hosts, [](const host_slots& host) { return host.slots.empty(); });
    if (pool.hosts.empty()) {
      call_.refuse_launch("", text(source_, " has no slots; write a line such as ", example()));
    }
    return pool;
  }

 private:
  struct entry {
    int number = 0;
    std::string_view line = {};
    std::string host = {};
    std::optional<int> slots = {};
    std::optional<int> most = {};
  };

  struct host_record {
    int lines = 0;
    int first_line = 0;
    bool counted = false;
    std::size_t place = 0;
    int slots = 0;
  };

  entry parse_line(entry made) {
    std::string_view rest = made.line;
    std::string_view name = without_user(take_until(rest, " "));
    rest = trimmed(rest);
    std::string_view tail;
    if (skip(name, "[")) {
      tail = name;
      name = take_until(tail, "]");
      if (!skip(tail, "]") || !contains(name, ':')) refuse(made, "only an IPv6 address goes in []");
    } else if (std::count(name.begin(), name.end(), ':') == 1) {
      tail = name;
      name = take_until(tail, ":");
    }
    if (!is_host_name(name)) refuse(made, text(quoted(name), " is not a host name"));
    made.host = lower_case(name);
    if (skip(tail, ":") || (tail.empty() && skip(rest, ":"))) {
      require_dialect(made, hostfile_dialect::mpich, "host:count");
      rest = trimmed(rest);
      set_count(made, made.slots, "the count", tail.empty() ? take_until(rest, " ") : tail);
    } else if (!tail.empty()) {
      refuse(made, text(quoted(tail), " follows the address"));
    }
    while (!(rest = trimmed(rest)).empty()) {
      const std::string key = lower_case(take_until(rest, " ="));
      rest = trimmed(rest);
      if (!skip(rest, "=")) refuse(made, text(quoted(key), " is not a key=value"));
      rest = trimmed(rest);
      read_setting(made, key, take_until(rest, " "));
    }
    if (made.most && made.slots > made.most) refuse(made, "slots is above max_slots");
    if (!made.slots) made.slots = made.most;
    return made;
  }

  void read_setting(entry& made, const std::string& key, std::string_view value) {
    if (key == "slots" || key == "cpu" || key == "count") {
      if (key != "slots") require_dialect(made, hostfile_dialect::open_mpi, key + "=");
      if (dialect_ == hostfile_dialect::mpich) refuse(made, "slots= is not MPICH's form");
      has_slots_key_ = true;
      set_count(made, made.slots, "slots", value);
    } else if (key == "max_slots" || key == "max-slots") {
      // DeepSpeed ignores it after slots=.
      if (dialect_ == hostfile_dialect::mpich || !made.slots) {
        require_dialect(made, hostfile_dialect::open_mpi, key + "=");
      }
      set_count(made, made.most, "max_slots", value);
    } else if (key == "binding" || key == "ifhn" || key == "user") {
      require_dialect(made, hostfile_dialect::mpich, key + "=");
    } else if (key == "username" || key == "port") {
      require_dialect(made, hostfile_dialect::open_mpi, key + "=");
    } else {
      refuse(made, text(quoted(key), " is not a known key"));
    }
  }

  void set_count(const entry& at, std::optional<int>& count, std::string_view what,
                 std::string_view digits) const {
    if (count) refuse(at, text(what, " is given twice"));
    count = parse_number(digits, 0, most_local_ranks);
    if (!count) {
      refuse(at, text(what, " is ", quoted(digits), ", not a number from 0 to ", most_local_ranks));
    }
  }

  /// The first form that only one launcher knows settles the file's dialect.
  void require_dialect(const entry& at, hostfile_dialect needed, std::string_view form) {
    const bool mpich = needed == hostfile_dialect::mpich;
    if (dialect_ == hostfile_dialect::any && !(mpich && has_slots_key_)) dialect_ = needed;
    if (dialect_ != needed) {
      refuse(at, text(form, " is ", mpich ? "MPICH" : "Open MPI", "'s form, unlike this file"));
    }
  }

  [[nodiscard]] int slots_of(const entry& line, const host_record& host) const {
    if (line.slots) return *line.slots;
    if (dialect_ == hostfile_dialect::mpich) return default_slots_.value_or(1);
    if (dialect_ == hostfile_dialect::open_mpi && host.lines > 1) return 1;
    if (default_slots_) return *default_slots_;
    refuse(line, dialect_ == hostfile_dialect::deepspeed ? "DeepSpeed needs a count"
                 : dialect_ == hostfile_dialect::open_mpi
                     ? "with no count Open MPI takes the host's cores, which are unknown here"
                     : "with no count, MPICH takes 1 and Open MPI the cores or the lines, so the "
                       "dialect is needed");
  }

  void add(host_pool& pool, const entry& line) {
    host_record& host = hosts_[line.host];
    const bool again = host.first_line != 0;
    const int count = slots_of(line, host);
    if (again && dialect_ != hostfile_dialect::mpich &&
        (dialect_ != hostfile_dialect::open_mpi || line.slots || host.counted)) {
      refuse(line, text("line ", host.first_line, " has named this host already"));
    }
    if (!again) host.first_line = line.number;
    host.counted = line.slots.has_value();
    if (!again || dialect_ == hostfile_dialect::mpich) {
      host.place = pool.hosts.size();
      pool.hosts.push_back({line.host, {}});
    }
    total_ += count;
    if (host.slots + count > most_local_ranks || total_ > most_ranks) {
      refuse(line, text("the limits are ", most_local_ranks, " slots a host and ", most_ranks,
                        " in all"));
    }
    for (int i = 0; i < count; ++i) pool.hosts[host.place].slots.push_back(host.slots++);
  }

  [[nodiscard]] const char* example() const noexcept {
    return dialect_ == hostfile_dialect::mpich ? "\"host:4\"" : "\"host slots=4\"";
  }

  [[noreturn]] void refuse(const entry& at, std::string_view cause) const {
    call_.refuse_launch("", text("line ", at.number, " of ", source_, " is ", quoted(at.line), ": ",
                                 cause, "; write it like ", example()));
  }

  call_info call_;
  std::string_view source_;
  std::optional<int> default_slots_;
  hostfile_dialect dialect_;
  bool has_slots_key_ = false;
  int total_ = 0;
  std::map<std::string, host_record> hosts_;
};
using hostfile_parser = basic_hostfile_parser<>;

}  // namespace detail

LOCKSTEP_LAZY_DEFINITION
host_pool parse_hostfile(std::string_view contents, const hostfile_args& args, call_site site) {
  return detail::hostfile_parser({"parse_hostfile", site}, "the hostfile", args).parse(contents);
}

LOCKSTEP_LAZY_DEFINITION
host_pool read_hostfile(const std::string& path, const hostfile_args& args, call_site site) {
  const detail::call_info call{"read_hostfile", site};
  const auto refuse = [&](int code) {
    call.refuse_launch("", detail::text("cannot read the hostfile ", path, ": ",
                                        std::generic_category().message(code), "; check the path"));
  };
  const std::string contents =
      detail::read_file_start(call, path, detail::longest_text + 1, refuse);
  return detail::hostfile_parser(call, path, args).parse(contents);
}

}  // namespace lockstep
