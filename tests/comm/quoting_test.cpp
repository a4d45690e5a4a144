// Users' text in messages: it stays text, on one line, and in whole characters.
#include <lockstep/comm/flight_trace.hpp>
#include <lockstep/comm/split.hpp>
#include <lockstep/embed/embed.hpp>
#include <lockstep/embed/preflight.hpp>
#include <lockstep/launch/hostfile.hpp>
#include <lockstep/reduce/agreement.hpp>
#include <lockstep/reduce/async.hpp>
#include <lockstep/reduce/metrics.hpp>

#include "comm/jobs.hpp"
#include "launch/loopback_job.hpp"

namespace {

/// A line break, an escape, a stray byte, a C1 control and a line separator, after Chinese.
constexpr const char* awkward = "损\n\x1b\xff\xc2\x9b\xe2\x80\xa8";
constexpr const char* awkward_shown = R"(损\x0a\x1b\xff\xc2\x9b\xe2\x80\xa8)";

std::string long_chinese(std::size_t shift, int characters) {
  std::string made(shift, '-');
  for (int i = 0; i < characters; ++i) made += "损";
  return made;
}

/// Whether `message` is nothing but lines of printable ASCII and whole copies of that character.
bool is_text(std::string_view message) {
  while (!message.empty()) {
    const bool is_ascii = message[0] == '\n' || (message[0] >= ' ' && message[0] <= '~');
    if (!is_ascii && !message.starts_with("损")) return false;
    message.remove_prefix(is_ascii ? 1 : 3);
  }
  return true;
}

/// `provoke(text)` returns a message that quotes `text`.
void check_quoting(const std::function<std::string(const std::string&)>& provoke) {
  const std::string message = provoke(awkward);
  CAPTURE(message);
  CHECK((is_text(message) && message.find(awkward_shown) != std::string::npos));
  for (const std::size_t shift : {0U, 1U, 2U}) {
    const std::string cut = provoke(long_chinese(shift, 30000));
    INFO(cut.substr(0, 500));
    CHECK((is_text(cut) && cut.find("损损损") != std::string::npos));
    CHECK(cut.find("\\x") == std::string::npos);
  }
}

using rank_with_text = std::function<void(ls::communicator&, const std::string&)>;

/// The same for the error that ends a job of two processes.
void check_job(const rank_with_text& body) {
  check_quoting([&](const std::string& given) {
    return std::string(thrown_by<ls::error>([&] {
                         over_processes::run(2, [&](ls::communicator& comm) { body(comm, given); });
                       }).what());
  });
}

void check_call(const std::function<void(const std::string&)>& call) {
  check_quoting([&](const std::string& given) {
    return std::string(thrown_by<ls::error>([&] { call(given); }).what());
  });
}

void disagree(ls::communicator& comm, ls::call_site site = {}) {
  ls::barrier(comm, {.label = comm.rank() == 0 ? "a" : "b"}, site);
}

}  // namespace

TEST_CASE("labels, scopes, group names and file names are quoted as text") {
  check_job(
      [](auto& comm, auto& given) { ls::barrier(comm, {.label = comm.rank() == 0 ? given : ""}); });
  check_job([](auto& comm, auto& given) {
    const auto scope = comm.scope(given);
    disagree(comm);
  });
  check_job([](auto& comm, auto& given) {
    ls::communicator named = ls::split(comm, {.color = 0, .name = given});
    disagree(named);
  });
  check_job([](auto& comm, auto& given) { disagree(comm, {given.c_str(), 1}); });
}

TEST_CASE("the names and values of require_equal and of metrics are quoted as text") {
  check_job([](auto& comm, auto& given) {
    ls::require_equal(comm, {.name = given, .value = comm.rank()});
  });
  check_job([](auto& comm, auto& given) {
    ls::require_equal(comm, {.name = "model", .value = comm.rank() == 0 ? given : ""});
  });
  check_job([](auto& comm, auto& given) {
    const ls::op how = comm.rank() == 0 ? ls::op::sum : ls::op::max;
    static_cast<void>(ls::reduce_metrics(comm, {{.name = given, .value = 1, .op = how}}));
  });
}

TEST_CASE("reasons and exceptions are quoted as text, for the rank itself and for its peers") {
  const std::vector<rank_with_text> faults = {
      [](auto& comm, auto& given) { comm.abort(given); },
      [](auto&, auto& given) { throw std::runtime_error(given); }};
  for (const rank_with_text& fault : faults) {
    check_job(fault);
    check_quoting([&](const std::string& given) {
      std::string heard;
      thrown_by<std::exception>([&] {
        over_threads::run(2, [&](ls::communicator& comm) {
          if (comm.rank() == 1) return fault(comm, given);
          heard = thrown_by<ls::peer_failure>([&] { ls::barrier(comm); }).what();
        });
      });
      return heard;
    });
  }
}

TEST_CASE("a forked child's exception is quoted as text in the warning") {
  check_quoting([](const std::string& given) {
    const shared_array<ls::detail::short_text<512>> said(1);
    const auto body = [&](ls::communicator&) {
      const pid_t child = ::fork();
      if (child == 0) throw std::runtime_error(given);
      ::waitpid(child, nullptr, 0);
    };
    ls::run_processes(1, body,
                      {.warning_sink = [&](std::string_view line) { said[0].assign(line); }});
    return std::string(said[0].view());
  });
}

TEST_CASE_FIXTURE(loopback_job, "a reason is quoted between machines, and its field is as given") {
  CHECK_NOTHROW(run(3, [](ls::communicator& comm, ls::communicator& script) {
    ls::barrier(script);
    if (comm.rank() == 2) comm.abort(awkward);
    const auto failure = thrown_by<ls::peer_failure>([&] { ls::barrier(comm); });
    ls::barrier(script);
    EXPECT(failure.reason == awkward && is_text(failure.what()));
    EXPECT_SAYS(failure, awkward_shown);
  }));
}

TEST_CASE("lockstep's own reasons keep their lines") {
  check_on_ranks(2, [](ls::communicator& comm) {
    if (comm.rank() == 1) return;
    EXPECT_SAYS(thrown_by<ls::peer_failure>([&] { ls::barrier(comm); }),
                "\n  rank 1 has made no call yet");
  });
}

TEST_CASE("paths and the names of tables and models are quoted as text") {
  check_call([](auto& given) { ls::write_flight_trace(ls::local, "no such folder/" + given); });
  check_call([](auto& given) { static_cast<void>(ls::read_hostfile("no such folder/" + given)); });
  ls::cpu_executor exec;
  const auto ids = rows_of<int>(1, {5, 5});
  check_call([&](auto& given) {
    const ls::tensor<float, ax::vocab, ax::feature> table(2, 1);
    ls::tensor<float, ax::batch, ax::seq, ax::feature> out(1, 2, 1);
    ls::embed(exec, table, {.indices = ids, .out = out, .name = given});
  });
  check_call([&](auto& given) {
    const std::vector<ls::model_limits> models = {{.name = given, .vocabulary = 2, .positions = 1}};
    ls::preflight(exec, models, {.tokens = ids}).require_ok();
  });
}

TEST_CASE("a label is shown up to 63 bytes or a NUL, and a reason reaches others up to 3 KiB") {
  check_on_ranks(2, [](ls::communicator& comm) {
    const auto shows = [&](const std::string& label, const std::string& shown) {
      ls::barrier(comm, {.label = label});
      return comm.flight_record().back().find("label=\"" + shown + "\")") != std::string::npos;
    };
    const std::string longest(63, 'x');
    EXPECT(shows(longest, longest) && shows(longest + "y", longest + "..."));
    EXPECT(shows(std::string("a\0b", 3), "a"));
  });
  const auto heard_of = [](const std::string& reason) {
    std::string heard;
    thrown_by<ls::peer_failure>([&] {
      over_threads::run(2, [&](ls::communicator& comm) {
        if (comm.rank() == 1) return comm.abort(reason);
        heard = thrown_by<ls::peer_failure>([&] { ls::barrier(comm); }).reason;
      });
    });
    return heard;
  };
  CHECK(heard_of(std::string(3071, 'x')) == std::string(3071, 'x'));
  CHECK(heard_of(std::string(3072, 'x')) == std::string(3068, 'x') + "...");
}

TEST_CASE("a call's own name is never cut") {
  check_on_ranks(2, [](ls::communicator& comm) {
    ls::cpu_executor exec;
    ls::all_reduce_coalesced_async(exec, comm, ls::tensor_list{}).wait();
    EXPECT(comm.flight_record().back().starts_with("#1 all_reduce_coalesced_async("));
  });
}

TEST_CASE("plan names are quoted as text") {
  check_job([](auto& comm, auto& given) {
    ls::cpu_executor exec;
    ls::all_reduce_coalesced(exec, comm,
                             ls::coalesced_plan(comm, {}, {.name = comm.rank() == 0 ? given : ""}));
  });
}

TEST_CASE("printable text keeps every script, and escaping it again changes nothing") {
  using ls::detail::printable;
  const std::string kept = "é ß Ж ع\u200cع 损 한 👩\u200d🔬 \\ \" \U0010ffff";
  CHECK(printable(kept) == kept);
  CHECK(printable(printable(awkward)) == awkward_shown);
  CHECK(printable(std::string("\0\t\r\x7f", 4)) == R"(\x00\x09\x0d\x7f)");
  // Overlong, a surrogate, past U+10FFFF, and incomplete.
  CHECK(printable("\xc0\x8a \xed\xa0\x80 \xf4\x90\x80\x80 \xe6\x8d") ==
        R"(\xc0\x8a \xed\xa0\x80 \xf4\x90\x80\x80 \xe6\x8d)");
  // A no-break space, a byte-order mark, and a right-to-left override with its end.
  CHECK(printable("\u00a0\ufeff\u202e\u202c") == R"(\xc2\xa0\xef\xbb\xbf\xe2\x80\xae\xe2\x80\xac)");
}

TEST_CASE("marks of direction, soft hyphens and tags are shown") {
  CHECK(ls::detail::printable("a\u00ad\u061c\u200f\U000e0041") ==
        R"(a\xc2\xad\xd8\x9c\xe2\x80\x8f\xf3\xa0\x81\x81)");
}
