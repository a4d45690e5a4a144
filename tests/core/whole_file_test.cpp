// What `save_state` and `write_flight_trace` do to each kind of path.
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <lockstep/comm/flight_trace.hpp>
#include <lockstep/core/detail/whole_file.hpp>
#include <lockstep/rl/kl_controller.hpp>
#include <sstream>
#include <thread>

#include "support/transports.hpp"

namespace fs = std::filesystem;

namespace {

constexpr unsigned nobody = 65534;

std::string contents_of(const fs::path& path) {
  std::ostringstream all;
  all << std::ifstream(path).rdbuf();
  return all.str();
}

struct stat status_of(const fs::path& path) {
  struct stat status = {};
  EXPECT(::stat(path.c_str(), &status) == 0);
  return status;
}

struct scratch {
  scratch() {
    fs::create_directories(folder / "sub");
    std::ofstream(file) << "old";
  }
  scratch(const scratch&) = delete;
  scratch& operator=(const scratch&) = delete;
  ~scratch() { fs::remove_all(folder); }

  void save(const fs::path& path) const { ls::save_state(state, path); }

  fs::path folder = fs::temp_directory_path() / ls::detail::text("lockstep-file-", ::getpid());
  fs::path file = folder / "sub/file";
  fs::path other = folder / "other";
  ls::fixed_kl_controller state{0.5};
  std::string saved = ls::state_bytes(state);
};

}  // namespace

TEST_CASE_FIXTURE(scratch, "links are followed, also to a file that does not exist yet") {
  fs::create_symlink("sub/link", other);
  fs::create_symlink("file", folder / "sub/link");
  save(other);
  CHECK(contents_of(file) == saved);
  fs::remove(file);
  ls::run_threads(1, [&](ls::communicator& comm) { ls::write_flight_trace(comm, other); });
  CHECK(contents_of(file).find("traceEvents") != std::string::npos);
  CHECK((fs::is_symlink(other) && fs::is_symlink(folder / "sub/link")));
}

TEST_CASE_FIXTURE(scratch, "a loop of links, or a link into no folder, is refused and stays") {
  fs::create_symlink("other", other);
  CHECK_REFUSED(ls::argument_error, save(other), other.string(), "symbolic links");
  fs::create_symlink(folder / "none/file", folder / "lost");
  CHECK_REFUSED(ls::argument_error, save(folder / "lost"), "No such file");
  CHECK((fs::is_symlink(other) && fs::is_symlink(folder / "lost")));
}

TEST_CASE_FIXTURE(scratch, "a file keeps its mode and owner, and a new one follows the umask") {
  if (::geteuid() == 0) REQUIRE(::chown(file.c_str(), nobody, nobody) == 0);
  const auto before = status_of(file);
  for (const unsigned mode : {0600U, 0666U, 0750U}) {
    REQUIRE(::chmod(file.c_str(), mode) == 0);
    save(file);
    CHECK((status_of(file).st_mode & 07777U) == mode);
  }
  CHECK((status_of(file).st_uid == before.st_uid && status_of(file).st_gid == before.st_gid));
  const mode_t mask = ::umask(027);
  save(other);
  ::umask(mask);
  CHECK((status_of(other).st_mode & 07777U) == 0640);
}

TEST_CASE_FIXTURE(scratch, "a read-only file is refused, though its folder can be written") {
  fs::permissions(folder, fs::perms::all);
  fs::permissions(folder / "sub", fs::perms::all);
  REQUIRE(::chmod(file.c_str(), 0444) == 0);
  CHECK_NOTHROW(over_processes::run(1, [&](ls::communicator&) {
    EXPECT(::geteuid() != 0 || ::seteuid(nobody) == 0);  // Root may write any file.
    EXPECT_SAYS(thrown_by<ls::argument_error>([&] { save(file); }), "Permission denied");
  }));
  CHECK(contents_of(file) == "old");
}

TEST_CASE_FIXTURE(scratch, "another hard link keeps the old contents") {
  fs::create_hard_link(file, other);
  save(file);
  CHECK((contents_of(file) == saved && contents_of(other) == "old"));
}

TEST_CASE_FIXTURE(scratch, "any name that the file system takes is taken") {
  for (const std::size_t length : {240U, 255U}) {
    save(folder / std::string(length, 'n'));
    CHECK(contents_of(folder / std::string(length, 'n')) == saved);
  }
  CHECK_REFUSED(ls::argument_error, save(folder / std::string(256, 'n')), "too long");
  CHECK(fs::remove_all(folder) == 5);  // No temporary file is left.
}

TEST_CASE_FIXTURE(scratch, "a FIFO is written through, and refused once nothing reads it") {
  REQUIRE(::mkfifo(other.c_str(), 0600) == 0);
  CHECK_REFUSED(ls::argument_error, save(other), "start its reader");
  const int reader = ::open(other.c_str(), O_RDONLY | O_NONBLOCK);
  save(other);
  std::string got(saved.size(), '\0');
  CHECK(::read(reader, got.data(), got.size()) == std::ssize(got));
  CHECK((got == saved && fs::is_fifo(other)));

  // The reader leaves in the middle of a long write, which must not raise SIGPIPE.
  std::thread leaving([&] {
    while (::read(reader, got.data(), 1) != 1) std::this_thread::yield();
    ::close(reader);
  });
  CHECK_REFUSED(ls::argument_error,
                ls::detail::write_whole_file({"test", {}}, other, std::string(4 << 20, 'x')),
                "Broken pipe");
  leaving.join();
}

TEST_CASE_FIXTURE(scratch, "a device is written through") {
  const int terminal = ::posix_openpt(O_RDWR | O_NOCTTY);
  char name[64];
  REQUIRE((::unlockpt(terminal) == 0 && ::ptsname_r(terminal, name, sizeof name) == 0));
  fs::create_symlink(name, other);
  save(other);
  REQUIRE(fs::is_character_file(other));
  std::string got(8, '\0');
  CHECK((::read(terminal, got.data(), got.size()) == 8 && got == "LOCKSTEP"));
  ::close(terminal);
}

TEST_CASE_FIXTURE(scratch, "a descriptor's file, as /dev/stdout names one, is written in place") {
  const int held = ::open(file.c_str(), O_RDONLY);
  fs::create_symlink(ls::detail::text("/proc/self/fd/", held), other);
  save(other);
  std::string got(saved.size(), '\0');
  CHECK((::read(held, got.data(), got.size()) == std::ssize(got) && got == saved));
  ::close(held);
}

TEST_CASE_FIXTURE(scratch, "a log that a descriptor appends to keeps what it had") {
  const int log = ::open(file.c_str(), O_WRONLY | O_TRUNC | O_APPEND | O_CREAT, 0600);
  REQUIRE(::write(log, "step 1", 6) == 6);
  save(ls::detail::text("/dev/fd/", log));
  CHECK(fs::file_size(file) == 6 + saved.size());
  ::close(log);
}

TEST_CASE_FIXTURE(scratch, "ranks that save to one file only ever load a whole state") {
  save(file);
  CHECK_NOTHROW(over_threads::run(3, [&](ls::communicator& comm) {
    ls::fixed_kl_controller own(comm.rank());
    for (int round = 0; round < 20; ++round) {
      ls::save_state(own, file);
      ls::load_state(own, file);
    }
  }));
  CHECK(fs::remove_all(folder) == 3);
}
