// The expected pools and places are those that DeepSpeed, Open MPI and Hydra gave for these files.
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <lockstep/launch/deepspeed_world.hpp>
#include <lockstep/launch/hostfile.hpp>

#include "support/check.hpp"

using ls::hostfile_dialect;
using ls::detail::text;

namespace {

std::string listed(const ls::host_pool& pool) {
  std::string out;
  for (const ls::host_slots& host : pool.hosts) {
    out += text(out.empty() ? "" : " ", host.name, ":");
    for (const int slot : host.slots) out += text(slot);
  }
  return out;
}

std::string read(std::string_view file, hostfile_dialect dialect = hostfile_dialect::any) {
  return listed(ls::parse_hostfile(file, {.dialect = dialect}));
}

/// For each rank: its host, local rank and slot.
std::string placed(const ls::host_pool& pool, std::optional<int> ranks = {}) {
  std::string out;
  for (const ls::rank_place& place : ls::place_ranks(pool, {.ranks = ranks})) {
    out += text(out.empty() ? "" : " ", place.host, place.local_rank, "@", place.slot);
  }
  return out;
}

ls::host_pool two_hosts() {
  return ls::parse_hostfile("a slots=2\nb slots=4\n", {.dialect = hostfile_dialect::deepspeed});
}

}  // namespace

TEST_CASE("a hostfile means the same however it was saved") {
  using namespace std::string_view_literals;
  for (const std::string_view file :
       {"a slots=2\nb slots=1\n"sv,
        "\xef\xbb\xbf"
        "a slots=2\r\nb slots=1\r\n"sv,
        "# pool\n\n\tA\tSlots = 2  # spare\n  \nme@B slots= 1 max_slots=8"sv, "a:2\rb : 1\rc:0"sv,
        "a\xc2\xa0slots=2\nb slots=1\n\x1a"sv,
        "\xff\xfe"
        "a\0:\0002\0\n\0b\0"sv}) {
    CAPTURE(file);
    CHECK(read(file) == "a:01 b:0");
  }
}

TEST_CASE("each dialect's own forms are read") {
  CHECK(read("a\na\na\nb cpu=2\nc max-slots=3", hostfile_dialect::open_mpi) == "a:012 b:01 c:012");
  CHECK(read("a:2 binding=core\nb\na:1") == "a:01 b:0 a:2");
  CHECK(read("[fd00::1]:2\nfd00::2") == "fd00::1:01 fd00::2:0");
  CHECK(listed(ls::parse_hostfile("a\nb slots=1", {.default_slots = 3})) == "a:012 b:0");
}

TEST_CASE("a malformed or ambiguous line is refused with its number and the cause") {
  const auto check_refused = [](std::string_view line, const char* cause) {
    CAPTURE(line);
    CHECK_REFUSED(ls::launch_error, read(text("a slots=2\r\n\r\n", line)), "line 3", cause);
  };
  check_refused("b slots=2junk", "slots is \"2junk\"");
  check_refused("b slots=2.9", "not a number from 0 to 1024");
  check_refused("b slots=-1", "not a number");
  check_refused("b slots=1025", "not a number");
  check_refused("b slots=1 slots=2", "given twice");
  check_refused("b slots=4 max_slots=2", "above max_slots");
  check_refused("b slot=4", "\"slot\" is not a known key");
  check_refused("b 4", "not a key=value");
  check_refused("b,c slots=1", "not a host name");
  check_refused("A slots=1", "line 1 has named this host already");
  check_refused("b:4", "MPICH's form");
  check_refused("b", "the dialect is needed");
  CHECK_REFUSED(ls::launch_error, read("a", hostfile_dialect::open_mpi), "the host's cores");
  CHECK_REFUSED(ls::launch_error, read("a", hostfile_dialect::deepspeed), "needs a count");
  CHECK_REFUSED(ls::launch_error, read("a:4", hostfile_dialect::deepspeed), "MPICH's form");
  CHECK_REFUSED(ls::launch_error, read("a slots=4", hostfile_dialect::mpich), "not MPICH's");
  CHECK_REFUSED(ls::launch_error, read("# nobody\na slots=0"), "has no slots");
}

TEST_CASE("files are read up to the limits, and refused past them") {
  std::string full;
  for (int host = 0; host < 64; ++host) full += text("n", host, " slots=1024\n");
  CHECK(ls::place_ranks(ls::parse_hostfile(full)).size() == 65536);
  CHECK_REFUSED(ls::launch_error, read(full + "last slots=1"), "line 65", "65536 in all");
  CHECK_REFUSED(ls::launch_error, ls::read_hostfile("/dev/zero"), "longer than 1048576 bytes");
  CHECK_REFUSED(ls::launch_error, ls::read_hostfile("/"), "Is a directory");

  const auto path = std::filesystem::temp_directory_path() / text("hostfile-", ::getpid());
  std::ofstream(path) << "a slots=1\n";
  CHECK(listed(ls::read_hostfile(path)) == "a:0");
  std::filesystem::remove(path);
  CHECK_REFUSED(ls::launch_error, ls::read_hostfile(path), path.string(), "No such file");
}

TEST_CASE("DeepSpeed's filters choose hosts and GPUs") {
  const auto left = [](const ls::select_hosts_args& filter) {
    return listed(ls::select_hosts(two_hosts(), filter));
  };
  CHECK(left({.include = "a@b:0,2"}) == "a:01 b:02");
  CHECK(left({.include = "b:3,1@a:0"}) == "a:0 b:13");
  CHECK(left({.include = "b:1@b:2,1"}) == "b:12");
  CHECK(left({.exclude = "b:1,3"}) == "a:01 b:02");
  CHECK(left({.exclude = "a"}) == "b:0123");
  for (const char* const bad : {"b:9", "b:-1", "b:", "b:0-2", "a@", "c"}) {
    CHECK_REFUSED(ls::argument_error, left({.include = bad}), bad);
  }
  CHECK_REFUSED(ls::argument_error, left({.exclude = "a@b"}), "leave a slot");
  CHECK_REFUSED(ls::argument_error, left({.include = std::string(1 << 20, ' ') + "a"}), "1048576");
  CHECK_REFUSED(ls::argument_error, left({.include = "a", .exclude = "b"}), "not both");
}

TEST_CASE("ranks are placed as each launcher places them") {
  CHECK(placed(two_hosts()) == "a0@0 a1@1 b2@2 b3@3 b0@0 b1@1");
  CHECK(placed(ls::parse_hostfile("a slots=2\nb slots=4"), 4) == "a0@0 a1@1 b0@0 b1@1");
  CHECK(placed(ls::parse_hostfile("a:2\nb:1"), 5) == "a0@0 a1@1 b0@0 a2@0 a3@1");
  CHECK_REFUSED(ls::argument_error, placed(two_hosts(), 7), "6 slots");
}

TEST_CASE("a misspelt line is quoted, after comments and empty lines") {
  const std::string good = "# pool A\nalpha slots=2\n\nbeta slots=4  # spare\n";
  CHECK_REFUSED(ls::launch_error, read(good + "gamma slot=2"), "line 5", "gamma slot=2", "slots=");
  CHECK(placed(ls::parse_hostfile(good)) == "alpha0@0 alpha1@1 beta0@0 beta1@1 beta2@2 beta3@3");
}

TEST_CASE("DeepSpeed's world info gives hosts and GPU subsets in node order") {
  const std::string encoded = "eyJub2RlMSI6IFszLCA1XSwgIm5vZGUyIjogWzAsIDFdfQ==";
  CHECK(placed(ls::decode_world_info(encoded)) == "node10@3 node11@5 node20@0 node21@1");
  CHECK(listed(ls::decode_world_info("eyJ6IjpbMV0s\r\nImEiOlswXX0\n")) == "z:1 a:0");
  // {"trainer@node-a": [0, 1]}
  CHECK(placed(ls::decode_world_info("eyJ0cmFpbmVyQG5vZGUtYSI6IFswLCAxXX0=")) ==
        "node-a0@0 node-a1@1");
  const auto check_refused = [](std::string_view info, const char* cause) {
    CHECK_REFUSED(ls::launch_error, ls::decode_world_info(info), cause);
  };
  check_refused(encoded.substr(0, 40), "has ended where");
  check_refused("eyJ*", "character 4");
  check_refused("eyJcdTAwZTl-fn4iOiBbMF19", "not a host name");  // {"é~~~": [0]}
  check_refused("eyJhIjogWzEsIDFdfQ==", "slot 1 of a to two ranks");
  check_refused("None", "where { should be");
  check_refused(std::string((1 << 20) + 1, 'A'), "over 1048576 bytes");
}
