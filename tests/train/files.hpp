// Scratch folders and their files, for the tests of safetensors and checkpoints.
#pragma once

#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <lockstep/train/checkpoint.hpp>
#include <map>
#include <sstream>
#include <string>

#include "support/expect.hpp"

namespace fs = std::filesystem;

struct scratch_folder {
  scratch_folder() { EXPECT(::mkdtemp(path.data()) != nullptr); }
  scratch_folder(const scratch_folder&) = delete;
  scratch_folder& operator=(const scratch_folder&) = delete;
  ~scratch_folder() { fs::remove_all(path); }

  std::string operator/(std::string_view name) const { return ls::detail::text(path, "/", name); }

  /// In memory if possible, since every save waits for the disk.
  std::string path = (::access("/dev/shm", W_OK) == 0 ? "/dev/shm" : fs::temp_directory_path()) /
                     "checkpoint-test-XXXXXX";
};

inline std::string bytes_in(const fs::path& file) {
  std::ostringstream all;
  all << std::ifstream(file).rdbuf();
  return all.str();
}

inline void write_file(const fs::path& file, const std::string& bytes) {
  std::ofstream(file) << bytes;
}

/// Every file below `folder`, by its path from there.
inline std::map<std::string, std::string> files_in(const fs::path& folder) {
  std::map<std::string, std::string> files;
  for (const auto& each : fs::recursive_directory_iterator(folder)) {
    if (each.is_regular_file()) files[each.path().lexically_relative(folder)] = bytes_in(each);
  }
  return files;
}

/// The names in `folder`, sorted, with a space after each.
inline std::string listing_of(const fs::path& folder) {
  std::map<std::string, int> sorted;
  for (const auto& each : fs::directory_iterator(folder)) sorted[each.path().filename()];
  std::string names;
  for (const auto& each : sorted) names += each.first + " ";
  return names;
}

/// Saves a whole tensor and one in shards, of which rank 1 has none, and loads them with the shards
/// in the opposite order. Each rank names a folder of its own, as if it had its own disk.
/// `make(values)` gives a float tensor in the executor's memory, and `read(tensor)` its values.
template <class Exec, class Make, class Read>
void check_checkpoint_between_ranks(Exec& exec, ls::communicator& comm, Make make, Read read) {
  constexpr int64_t length = 30'000;
  const auto shard_start = [&](int64_t place) {
    return std::min(length, (place == 1 ? 2 : place) * length / comm.size());
  };
  const auto counting = [](int64_t begin, int64_t end) {
    numbers values;
    while (begin < end) values.push_back(static_cast<double>(begin++));
    return values;
  };
  const scratch_folder own;
  auto whole = make(counting(5, 12));
  auto shard = make(counting(shard_start(comm.rank()), shard_start(comm.rank() + 1)));
  ls::save_checkpoint(exec, comm,
                      {.directory = own.path,
                       .weights = {{"w", whole.view()}},
                       .state = {{"m", shard.view(), {100, 300}, {shard_start(comm.rank())}}},
                       .step = 4,
                       .bucket_bytes = 50'000});
  EXPECT(listing_of(own.path) == (comm.rank() == 0 ? ".lockstep-lock step-4 " : ""));

  const int64_t begin = shard_start(comm.size() - 1 - comm.rank());
  const numbers expected = counting(begin, shard_start(comm.size() - comm.rank()));
  auto new_whole = make(numbers(7));
  auto new_shard = make(numbers(expected.size()));
  const auto found = ls::load_checkpoint(exec, comm,
                                         {.directory = own.path,
                                          .weights = {{"w", new_whole.view()}},
                                          .state = {{"m", new_shard.view(), {100, 300}, {begin}}}});
  EXPECT(found && found->step == 4);
  EXPECT(read(new_whole) == counting(5, 12) && read(new_shard) == expected);
}
