// A directory of checkpoints: its format, what it refuses, and faults in mid-save.
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/file.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <deque>
#include <lockstep/rl/kl_controller.hpp>
#include <set>

#include "support/check.hpp"
#include "support/transports.hpp"
#include "train/files.hpp"

namespace {

/// A model whose every value is its step, so that a mixture shows.
struct trainer {
  void save(int64_t step, int keep = 1, ls::communicator& comm = ls::local) {
    for (flat<float>* each : {&w, &m})
      std::fill(each->begin(), each->end(), static_cast<float>(step));
    ls::save_checkpoint(exec, comm,
                        {.directory = directory,
                         .weights = {{"w", w}},
                         .state = {{"m", m}},
                         .step = step,
                         .keep = keep,
                         .link_weights = true});
  }

  /// The step that was loaded, or -1.
  int64_t load(std::optional<ls::integer> step = {}, ls::communicator& comm = ls::local) {
    const auto found = ls::load_checkpoint(
        exec, comm,
        {.directory = directory, .weights = {{"w", w}}, .state = {{"m", m}}, .step = step});
    if (found) EXPECT(holds(found->step));
    return found ? found->step : -1;
  }

  [[nodiscard]] bool holds(int64_t step) const {
    return values_of(w) == numbers(3, static_cast<double>(step)) &&
           values_of(m) == numbers(2, static_cast<double>(step));
  }

  int64_t linked_step() {
    ls::load_safetensors(exec, {{"w", w}}, {.path = directory});
    return static_cast<int64_t>(w(2));
  }

  std::string directory;
  ls::cpu_executor exec{{.threads = 1}};
  flat<float> w = flat<float>(3);
  flat<float> m = flat<float>(2);
};

struct fixture : trainer {
  fixture() { directory = path + "/new/run"; }

  scratch_folder scratch;
  std::string path = scratch.path;
};

bool can_trace() {
  const pid_t child = ::fork();
  if (child == 0) ::_exit(::ptrace(PTRACE_TRACEME, 0, nullptr, nullptr) == 0 ? 0 : 1);
  int status = 0;
  return ::waitpid(child, &status, 0) == child && status == 0;
}

/// Runs `body` in a child, which is killed as it enters its system call number `calls`, from 0.
/// Returns whether it finished first.
bool finishes_within(int calls, const std::function<void()>& body) {
  const pid_t child = ::fork();
  if (child == 0) {
    ::ptrace(PTRACE_TRACEME, 0, nullptr, nullptr);
    ::kill(::getpid(), SIGSTOP);
    [&]() noexcept { body(); }();
    ::_exit(0);
  }
  int status = 0;
  ::waitpid(child, &status, 0);
  for (int stops = 0; stops <= 2 * calls && WIFSTOPPED(status); ++stops) {
    ::ptrace(PTRACE_SYSCALL, child, nullptr, nullptr);
    ::waitpid(child, &status, 0);
  }
  if (!WIFSTOPPED(status)) return true;
  ::kill(child, SIGKILL);
  ::waitpid(child, &status, 0);
  return false;
}

/// qemu refuses system call filters.
bool lacks_seccomp() { return std::getenv("LOCKSTEP_UNDER_QEMU") != nullptr; }

/// From now on, this process's system call of that number fails with `code`.
void make_fail(unsigned number, unsigned code) {
  sock_filter steps[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                         BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 1),
                         BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | code),
                         BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
  const sock_fprog program{4, steps};
  EXPECT(::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
  EXPECT(::prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0);
}

void lose_locks_and_links() {
  make_fail(SYS_flock, ENOSYS);
  make_fail(SYS_linkat, EPERM);
#if defined(SYS_link)
  make_fail(SYS_link, EPERM);
#endif
}

}  // namespace

TEST_CASE_FIXTURE(fixture, "a checkpoint of version 1 loads, and is still what is written") {
  // python/tests/test_checkpoint_files.py opens it with safetensors and transformers.
  const std::string kept = LOCKSTEP_TEST_DATA "/../compat/saved/checkpoint.v1";
  std::deque<flat<float>> memory;
  ls::named_tensors weights;
  for (const ls::stored_tensor& each : ls::list_safetensors(kept).tensors) {
    float* const data = memory.emplace_back(64).data();
    weights.push_back({each.name, ls::any_view({data, each.type, each.shape, {}, {}, true})});
  }
  weights.push_back({"lm_head.weight", weights.back().values});
  flat<ls::bf16> moment(2500);
  flat<int64_t> count(1);
  const ls::named_tensors state = {{"moment", moment}, {"count", count}};
  const ls::checkpoint_info found =
      ls::load_checkpoint(exec, ls::local, {.directory = kept, .weights = weights, .state = state})
          .value_or(ls::checkpoint_info{});
  REQUIRE(found.step == 7);
  CHECK(numbers{memory.back()(9), moment(2499), static_cast<double>(count(0))} ==
        numbers{9.0 / 64, 99, 7});
  CHECK(found.metadata.at("note") == "caf\xc3\xa9 \"1\"\n");
  ls::fixed_kl_controller controller(0);
  ls::restore_state(controller, found.metadata.at("kl"));
  CHECK(ls::state_bytes(controller) == ls::state_bytes(ls::fixed_kl_controller(0.25)));
  const ls::checkpoint_info saved = ls::save_checkpoint(exec, ls::local,
                                                        {.directory = path,
                                                         .weights = weights,
                                                         .state = state,
                                                         .step = 7,
                                                         .metadata = found.metadata});
  CHECK((files_in(saved.folder) == files_in(kept)));
}

TEST_CASE_FIXTURE(fixture, "the latest steps are kept, and nothing of anyone else's is removed") {
  CHECK(load() == -1);
  CHECK(listing_of(path).empty());
  fs::create_directories(directory + "/step-01");
  CHECK(load() == -1);
  CHECK_REFUSED(ls::file_error, load(3), "no checkpoint of step 3");
  fs::create_directory(directory + "/step-1");
  write_file(directory + "/step-1/model.safetensors", "someone's");
  save(2);
  write_file(directory + "/step-2/notes", "");
  save(3);
  fs::rename(directory + "/step-3", path + "/moved");
  fs::create_directory_symlink(path + "/moved", directory + "/step-3");
  for (const int step : {8, 9, 9, 10, 10}) save(step, 2);
  CHECK(listing_of(directory) ==
        ".lockstep-lock model.safetensors step-01 step-1 step-10.1 step-2 step-3 step-9.1 ");
  CHECK(
      fs::equivalent(directory + "/model.safetensors", directory + "/step-10.1/model.safetensors"));
  for (const int step : {2, 3, 9}) CHECK(load(step) == step);
  CHECK(load() == 10);
  CHECK_REFUSED(ls::file_error, load(1), "not a lockstep checkpoint");
  CHECK_REFUSED(ls::file_error, save(9), "holds step-10.1, which is later than step 9");
  directory += "/step-2";
  CHECK(load() == 2);
  CHECK_REFUSED(ls::file_error, load(3), "holds step 2, not 3");
  CHECK_REFUSED(ls::file_error, save(3), "one checkpoint's folder");
  directory += "/notes";
  CHECK(thrown_by<ls::file_error>([&] { load(); }).code == ENOTDIR);
  directory = path + "/unmounted";
  fs::create_symlink("nowhere", directory);
  CHECK(thrown_by<ls::file_error>([&] { load(); }).code == ENOENT);
}

TEST_CASE_FIXTURE(fixture, "a link to a checkpoint does not take the place of one that is kept") {
  for (const int step : {1, 2}) save(step, 2);
  fs::rename(directory + "/step-2", path + "/moved");
  fs::create_directory_symlink(path + "/moved", directory + "/step-2");
  save(3, 2);
  CHECK(listing_of(directory) == ".lockstep-lock model.safetensors step-1 step-2 step-3 ");
}

TEST_CASE_FIXTURE(fixture, "linked weights do not replace a pretrained model") {
  fs::create_directories(directory);
  const std::string weights = directory + "/model.safetensors";
  write_file(weights, "someone's");
  CHECK_REFUSED(ls::file_error, save(1), "link_weights would replace it");
  ls::save_checkpoint(exec, ls::local, {.directory = directory, .weights = {{"w", w}}, .step = 1});
  CHECK_REFUSED(ls::file_error, save(2), "link_weights would replace it");
  CHECK(bytes_in(weights) == "someone's");
  fs::remove(weights);
  save(2);
  fs::remove(directory + "/.lockstep-lock");  // As `cp -r run/*` does.
  save(3);
  CHECK(linked_step() == 3);
}

TEST_CASE_FIXTURE(fixture, "damage to any byte is refused before anything changes") {
  save(1);
  save(2, 2);
  load(1);
  const fs::path folder = directory + "/step-2";
  const auto refusal_with = [&](const std::string& name, const std::string& bytes) {
    write_file(folder / name, bytes);
    auto thrown = thrown_by<ls::file_error>([&] { load(); });
    CHECK((holds(1) && thrown.path == folder / name));
    return thrown;
  };
  for (const auto& [name, good] : files_in(folder)) {
    for (std::size_t at = 0; at < good.size(); ++at) {
      std::string bytes = good;
      bytes[at] = static_cast<char>(bytes[at] ^ 1 << at % 8);
      const ls::file_error flipped = refusal_with(name, bytes);
      const ls::file_error cut = refusal_with(name, good.substr(0, at));
      if (name != "state.safetensors" || at + 8 < good.size()) continue;
      CHECK_SAYS(flipped, "damaged at tensor \"m\"", "digest", "load an earlier step");
      CHECK((flipped.tensor == "m" && cut.tensor == "m"));
    }
    fs::remove(folder / name);
    CHECK_REFUSED(ls::file_error, load(), "it lacks " + name);
    write_file(folder / name, good);
  }
  CHECK_SAYS(refusal_with("state.safetensors", bytes_in(directory + "/step-1/state.safetensors")),
             "digest");
  CHECK_SAYS(refusal_with("lockstep.json", R"({"version": 1})"), "not the manifest");
  CHECK_SAYS(refusal_with("lockstep.json", R"({"format": "lockstep checkpoint", "version": 2})"),
             "format version 2", "upgrade");
}

TEST_CASE_FIXTURE(fixture, "another model's checkpoint is refused on all ranks, which can go on") {
  flat<float> other = flat_of({1, 2, 3});
  ls::save_checkpoint(exec, ls::local,
                      {.directory = directory,
                       .weights = {{"w", w}, {"v", other}},
                       .state = {{"m", m}},
                       .step = 1});
  check_on_ranks(2, [&](ls::communicator& comm) {
    ls::cpu_executor own;
    flat<float> a = flat_of({9, 9, 9});
    flat<float> b = flat_of({9, 9, 9});
    // Rank 0 lists nothing, so the faults are rank 1's.
    const auto attempt = [&](const ls::named_tensors& weights,
                             const ls::named_tensors& state = {}) {
      const ls::named_tensors none;
      ls::load_checkpoint(own, comm,
                          {.directory = directory,
                           .weights = comm.rank() == 0 ? none : weights,
                           .state = comm.rank() == 0 ? none : state});
    };
    const auto refusal = [&](const ls::named_tensors& weights,
                             const ls::named_tensors& state = {}) {
      return thrown_by<ls::file_error>([&] { attempt(weights, state); });
    };
    EXPECT_SAYS(refusal({{"w", a}}), "unlisted tensor \"v\"");
    EXPECT_SAYS(refusal({{"w", a}, {"u", b}}), "lacks tensor \"u\"");
    EXPECT_SAYS(refusal({{"w", a}, {"v", a}}), "different values");
    EXPECT_SAYS(refusal({{"w", a}, {"v", b, {4}, {0}}}), "as f32 (3), but it is listed as f32 (4)");
    EXPECT(refusal({{"w", a}, {"v", b}}, {{"m", other}}).tensor == "m");
    EXPECT(values_of(a) == numbers(3, 9));
    attempt({{"w", a}, {"v", b}});
    EXPECT(comm.rank() == 0 || values_of(b) == values_of(other));

    trainer moved{comm.rank() == 0 ? path : directory};
    EXPECT_SAYS(thrown_by<ls::file_error>([&] { moved.load({}, comm); }), "step 1 as rank 1 sees");
  });
}

TEST_CASE_FIXTURE(fixture, "ranks that do not hold one model are refused, and nothing is written") {
  const flat<float> drifted = flat_of({0, 1, 0});
  const auto save_with = [&](const ls::named_tensors& first, const ls::named_tensors& second,
                             const ls::file_metadata& extra = {}, int later = 0) {
    over_threads::run(2, [&](ls::communicator& comm) {
      ls::cpu_executor own;
      ls::save_checkpoint(own, comm,
                          {.directory = directory,
                           .weights = {{"m", m}},
                           .state = comm.rank() == 0 ? first : second,
                           .step = later * comm.rank(),
                           .metadata = comm.rank() == 0 ? extra : ls::file_metadata{}});
    });
  };
  const ls::named_tensors half = {{"w", w, {2, 3}, {0}}};
  CHECK_REFUSED(ls::replica_mismatch, save_with({{"w", w}}, {{"w", drifted}}), "\"w\" differ");
  CHECK_REFUSED(ls::argument_error, save_with({{"w", w}}, {}), "state[\"w\"] is whole on 1 of 2");
  CHECK_REFUSED(ls::argument_error, save_with(half, {}), "leave out element 3 of (2, 3)");
  CHECK_REFUSED(ls::argument_error, save_with(half, {{"w", w, {2, 3}, {2}}}),
                "overlap at element 2, on ranks 0 and 1");
  CHECK_REFUSED(ls::shape_error, save_with(half, {{"w", w, {6}, {3}}}), "(6) on rank 1");
  CHECK_REFUSED(ls::argument_error, save_with({{"w", w}, {"v", w}}, {{"w", w}, {"v", drifted}}),
                "the same ties");
  CHECK_REFUSED(ls::argument_error, save_with({}, {}, {{"seed", "1"}}), "metadata[\"seed\"]");
  CHECK_REFUSED(ls::collective_mismatch, save_with({}, {}, {}, 1), "step");
  CHECK_REFUSED(ls::argument_error, save(-1), "step is -1");
  CHECK_REFUSED(ls::argument_error, save(1, 0), "keep is 0");
  CHECK(listing_of(path).empty());
}

TEST_CASE_FIXTURE(fixture, "a kill at any system call leaves a whole checkpoint" *
                               doctest::skip(!can_trace())) {
  for (const int before : {-1, 1, 2}) {
    std::set<int64_t> seen;
    bool has_finished = false;
    for (int calls = 0; !has_finished; ++calls) {
      CAPTURE(calls);
      fs::remove_all(path + "/new");
      if (before >= 0) save(before);
      has_finished = finishes_within(calls, [&] { save(2); });
      const int64_t step = load();
      seen.insert(step);
      CHECK((step < 0 || linked_step() >= step));
      save(3);
      CHECK(listing_of(directory) == ".lockstep-lock model.safetensors step-3 ");
    }
    CHECK((seen == std::set<int64_t>{before, 2}));
  }
}

TEST_CASE_FIXTURE(fixture, "a disk's error reaches every rank, and leaves the last checkpoint" *
                               doctest::skip(lacks_seccomp())) {
  save(1);
  const auto before = files_in(directory);
  const auto fails_with = [&](int code, const std::function<void()>& break_disk) {
    CHECK_NOTHROW(over_processes::run(3, [&](ls::communicator& comm) {
      if (comm.rank() == 0) break_disk();
      EXPECT(thrown_by<ls::file_error>([&] { save(2, 1, comm); }).code == code);
      EXPECT(load({}, comm) == 1);
    }));
    CHECK((files_in(directory) == before));
  };
  // Within the first header, its data, and the manifest.
  for (const rlim_t bytes :
       {rlim_t{10}, rlim_t{before.at("model.safetensors").size() - 1}, rlim_t{300}}) {
    fails_with(EFBIG, [&] {
      const rlimit limit{bytes, bytes};
      EXPECT(std::signal(SIGXFSZ, SIG_IGN) != SIG_ERR && ::setrlimit(RLIMIT_FSIZE, &limit) == 0);
    });
  }
  fails_with(ENOSPC, [] { make_fail(SYS_fsync, ENOSPC); });
  fails_with(EWOULDBLOCK, [&] {
    EXPECT(::flock(::open((directory + "/.lockstep-lock").c_str(), O_RDWR), LOCK_EX) == 0);
  });
}

TEST_CASE_FIXTURE(fixture, "jobs that share a directory do not damage it, even with no locks" *
                               doctest::skip(lacks_seccomp())) {
  for (const bool is_plain : {false, true}) {
    fs::remove_all(directory);
    save(0);
    CHECK_NOTHROW(over_processes::run(3, [&](ls::communicator& comm) {
      if (is_plain) lose_locks_and_links();
      for (int64_t step = 1, last = 0; step < 30; ++step) {
        try {
          if (comm.rank() > 0) save(step);
        } catch (const ls::file_error& refused) {
          EXPECT(refused.tensor.empty());
        }
        const int64_t loaded = load();
        EXPECT(loaded >= std::exchange(last, loaded));
      }
      ls::barrier(comm);
      if (comm.rank() == 0) save(30);
    }));
    CHECK(listing_of(directory) == ".lockstep-lock model.safetensors step-30 ");
    CHECK(linked_step() == 30);
    CHECK(fs::hard_link_count(directory + "/model.safetensors") == (is_plain ? 1 : 2));
  }
}
