// Saved state. The bytes here were made from docs/guide/state.md by another program, and must
// always load.
#include <cfloat>
#include <cmath>
#include <filesystem>
#include <fstream>
#include <lockstep/core/detail/text.hpp>
#include <lockstep/rl/kl_controller.hpp>
#include <lockstep/rl/running_moments.hpp>

#include "support/check.hpp"

namespace {

std::string from_hex(const std::string& digits) {
  std::string bytes;
  for (std::size_t at = 0; at < digits.size(); at += 2)
    bytes += static_cast<char>(std::stoi(digits.substr(at, 2), nullptr, 16));
  return bytes;
}

std::string adaptive_version_1() {
  return from_hex(
      "4c4f434b535445500100000001000000000000000000d03f"
      "00000000000018400000000000408f4042c7fd41079f9be7");
}

}  // namespace

TEST_CASE("format version 1 is what is written, and loads whole") {
  ls::adaptive_kl_controller adaptive({.beta = 1, .target = 1});
  ls::restore_state(adaptive, adaptive_version_1());
  CHECK(ls::state_bytes(adaptive) == adaptive_version_1());
  CHECK_CLOSE(adaptive.update(6.6, 500), 0.25 * 1.05, 1e-15);

  ls::fixed_kl_controller fixed(0);
  ls::restore_state(fixed, from_hex("4c4f434b535445500100000002000000000000000000e03f"
                                    "000000000000000000000000000000006a8a8fcc472b7a8b"));
  CHECK(fixed.update(100, 100) == 0.5);

  ls::running_moments running;
  CHECK(running.scale() == 1);
  ls::restore_state(running, from_hex("4c4f434b5354455001000000030000000000000000001440"
                                      "00000000000000c0000000000000424074404c008af9ddcb"));
  CHECK((running.total().count == 5 && running.total().mean == -2 && running.scale() == 3));
}

TEST_CASE("every cut, every flipped bit and anything foreign is refused, and changes nothing") {
  ls::adaptive_kl_controller controller({.beta = 1, .target = 1});
  const std::string good = adaptive_version_1();
  for (std::size_t length = 0; length < good.size(); ++length) {
    CHECK_REFUSED(ls::argument_error, ls::restore_state(controller, good.substr(0, length)),
                  "cut off after");
  }
  for (std::size_t bit = 0; bit < 8 * good.size(); ++bit) {
    std::string damaged = good;
    damaged[bit / 8] = static_cast<char>(damaged[bit / 8] ^ 1 << bit % 8);
    CHECK_REFUSED(ls::argument_error, ls::restore_state(controller, damaged),
                  bit < 64               ? "not lockstep's"
                  : bit > 64 && bit < 96 ? "format version"
                                         : "damaged");
  }
  CHECK_REFUSED(ls::argument_error, ls::restore_state(controller, good + "\n"), "longer than 48");
  CHECK_REFUSED(ls::argument_error,
                ls::restore_state(controller, ls::state_bytes(ls::running_moments())),
                "the state of running_moments", "adaptive_kl_controller");
  CHECK_REFUSED(
      ls::argument_error,
      ls::restore_state(controller, from_hex("4c4f434b535445500100000001000000000000000000d03f"
                                             "00000000000000000000000000408f40bacb67a5153e2f1e")),
      "impossible values");
  CHECK(controller.beta() == 1);
}

TEST_CASE("a run that is saved to a file goes on with the same bits") {
  const auto folder =
      std::filesystem::temp_directory_path() / ls::detail::text("lockstep-state-", ::getpid());
  std::filesystem::create_directories(folder / "taken");
  const std::string path = folder / "moments";
  ls::running_moments running;
  running.update({3, 1e9, 0.1, 0.15});
  running.update({});
  CHECK_REFUSED(ls::argument_error, running.update({1, std::nan(""), 0, 0}), "mean is nan");
  std::ofstream(path) << "an older file";
  ls::running_moments loaded;
  CHECK_REFUSED(ls::argument_error, ls::load_state(loaded, path), path, "which is not lockstep's");
  ls::save_state(running, path);
  ls::load_state(loaded, path);
  for (ls::running_moments* const each : {&running, &loaded}) each->update({1, 1e9 + 2, 0, 0});
  CHECK(ls::state_bytes(loaded) == ls::state_bytes(running));
  CHECK_CLOSE(loaded.total().variance, (0.3 + 3) / 4, 1e-12);

  CHECK_REFUSED(ls::argument_error, ls::load_state(loaded, folder / "none"), "No such file");
  CHECK_REFUSED(ls::argument_error, ls::load_state(loaded, folder), "Is a directory");
  CHECK_REFUSED(ls::argument_error, ls::save_state(loaded, folder / "taken"), "Is a directory");
  const std::string with_nul = path + '\0' + "2";
  CHECK_REFUSED(ls::argument_error, ls::save_state(loaded, with_nul), "with a NUL byte");
  CHECK_REFUSED(ls::argument_error, ls::load_state(loaded, with_nul), "with a NUL byte");
  CHECK(std::filesystem::remove_all(folder) == 3);  // No draft is left.
}

TEST_CASE("no update leads to a state that cannot be used or loaded") {
  ls::adaptive_kl_controller rising({.beta = 1, .target = 1, .horizon = 1});
  const auto rise = [&] {
    for (int step = 0; step < 5000; ++step) rising.update(100, 4);
  };
  CHECK_REFUSED(ls::argument_error, rise(), "kl is 100", "beta", "target");
  CHECK((rising.beta() > 1e38 && rising.beta() <= FLT_MAX));
  CHECK_NOTHROW(ls::restore_state(rising, ls::state_bytes(rising)));

  ls::adaptive_kl_controller falling({.beta = 1, .target = 1, .horizon = 1});
  for (int step = 0; step < 5000; ++step) falling.update(0, 4);
  const double least = falling.beta();
  CHECK(falling.update(100, 4) > least);

  ls::running_moments running;
  running.update({int64_t{1} << 62, FLT_MAX, FLT_MAX, FLT_MAX});
  const std::string before = ls::state_bytes(running);
  CHECK_REFUSED(ls::argument_error, running.update({int64_t{1} << 62, 0, 0, 0}), "count is");
  CHECK(ls::state_bytes(running) == before);
  CHECK_NOTHROW(ls::restore_state(running, before));
}
