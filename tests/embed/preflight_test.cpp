#include <lockstep/embed/preflight.hpp>

#include "support/check.hpp"

namespace {

using kind = ls::exceeded_limit::table_kind;

struct fixture {
  test_executor exec = default_executor();
  per_token<int64_t> tokens = per_token<int64_t>(2, 1100);
  per_token<bool> mask = per_token<bool>(2, 1100);
  std::vector<ls::model_limits> models = {
      {.name = "actor", .vocabulary = 50272, .positions = 2048},
      {.name = "critic", .vocabulary = 50257, .positions = 1024},
      {.name = "rotary", .vocabulary = 60000}};

  fixture() {
    for (int column = 200; column < 1100; ++column) mask(1, column) = true;
    tokens(0, 0) = -100;
  }

  ls::preflight_report check(int64_t new_tokens) {
    return ls::preflight(exec, models, {.tokens = tokens, .mask = mask, .new_tokens = new_tokens});
  }
};

}  // namespace

TEST_CASE_FIXTURE(fixture, "the last length that fits passes, and one more names the model") {
  CHECK(check(124).ok());
  CHECK_NOTHROW(check(124).require_ok());
  const auto report = check(125);
  CHECK((report.longest_row == 900 && report.fitting_length == 1024 &&
         report.fitting_new_tokens == 124));
  REQUIRE(report.exceeded.size() == 1);
  const auto refused = thrown_by<ls::index_error>([&] { report.require_ok(); });
  CHECK((refused.table == "critic.positions" && refused.row == 1 && refused.value == 1024 &&
         refused.bound == 1024));
  CHECK_SAYS(refused, "'critic' has 1024 positions", "needs 1025", "generate at most 124");
  CHECK(check(2000).exceeded.size() == 2);
  CHECK_REFUSED(ls::index_error, check(2000).require_ok(), "'actor' has 2048", "'critic' has 1024");
}

TEST_CASE_FIXTURE(fixture, "a token is checked against every vocabulary") {
  tokens(1, 300) = 50257;
  const auto report = check(0);
  REQUIRE(report.exceeded.size() == 1);
  const auto& found = report.exceeded[0];
  CHECK((found.model == "critic" && found.table == kind::vocabulary));
  CHECK((found.row == 1 && found.column == 300 && found.value == 50257 && found.bound == 50257));
}

TEST_CASE_FIXTURE(fixture, "so is every token that could be generated") {
  models[0].generates = true;
  CHECK(check(0).ok());
  CHECK_REFUSED(ls::index_error, check(1).require_ok(), "'critic' has a vocabulary of 50257",
                "'actor' can generate token 50271");
}

TEST_CASE_FIXTURE(fixture,
                  "without a mask the padding counts, and without limits any length fits") {
  tokens(0, 0) = 0;
  const auto report = ls::preflight(exec, models, {.tokens = tokens});
  CHECK(report.fitting_new_tokens == 0);
  CHECK_REFUSED(ls::index_error, report.require_ok(), "needs 1100", "shorten the rows");
  CHECK_FALSE(ls::preflight(exec, {models[2]}, {.tokens = tokens}).fitting_length.has_value());
  CHECK_REFUSED(ls::argument_error, check(-1), "new_tokens is -1");
  models[1].positions = 0;
  CHECK_REFUSED(ls::argument_error, check(0), "the positions of 'critic' is 0");
}
