// What one rank can find out about its own place, in a form that an all-gather can carry.
#pragma once

#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <lockstep/lockstep.hpp>
#include <string>
#include <string_view>

namespace ls = lockstep;

template <std::size_t Size>
struct fixed_string {
  char characters[Size] = {};

  void set(std::string_view words) { characters[words.copy(characters, Size - 1)] = '\0'; }
  [[nodiscard]] std::string get() const { return characters; }
};

struct rank_info {
  fixed_string<128> host;
  fixed_string<96> container;   ///< Tells apart machines and containers of one name.
  fixed_string<96> gpu;         ///< Empty if it has none.
  fixed_string<320> gpu_fault;  ///< Why it should have one and does not.
  int local_rank = -1;
  int local_size = -1;
  bool gpu_is_certain = true;  ///< Whether `gpu` means the same to the host's other ranks.
  std::int64_t shared_memory_mib = 0;
};

/// The GPUs that the driver offers this process, counted without CUDA.
inline int count_gpu_files() {
  int count = 0;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator("/dev", ignored)) {
    const std::string name = entry.path().filename();
    const bool is_gpu = name.size() > 6 && name.starts_with("nvidia") &&
                        name.find_first_not_of("0123456789", 6) == std::string::npos;
    count += is_gpu ? 1 : 0;
  }
  return count;
}

inline void examine_gpu(const ls::world_description& world, rank_info& mine) {
  const char* const list = std::getenv("CUDA_VISIBLE_DEVICES");
  const int files = count_gpu_files();
  if (list == nullptr ? files == 0 : *list == '\0') return;
  try {
    const ls::gpu_choice gpu =
        ls::choose_gpu(world, {.device_count = files > 0 ? std::optional(files) : std::nullopt});
    mine.gpu.set(gpu.id);
    // Slurm can confine each task to its own GPU, which each then knows as 0.
    mine.gpu_is_certain = world.launcher != ls::launcher_kind::slurm || gpu.id != "0";
  } catch (const ls::launch_error& fault) {
    mine.gpu_fault.set(fault.what());
  }
}

/// The kernel's boot, and this process's network namespace and /dev.
inline std::string identify_container() {
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  struct stat network = {};
  struct stat devices = {};
  ::stat("/proc/self/ns/net", &network);
  ::stat("/dev", &devices);
  return boot + " " + std::to_string(network.st_ino) + " " + std::to_string(devices.st_dev);
}

inline rank_info examine(const ls::world_description& world) {
  rank_info mine;
  ::gethostname(mine.host.characters, sizeof mine.host.characters - 1);
  mine.container.set(identify_container());
  mine.local_rank = world.local_rank.value_or(-1);
  mine.local_size = world.local_size.value_or(-1);
  struct statvfs free_space = {};
  if (::statvfs("/dev/shm", &free_space) == 0) {
    mine.shared_memory_mib =
        static_cast<std::int64_t>(free_space.f_bavail * free_space.f_frsize >> 20);
  }
  examine_gpu(world, mine);
  return mine;
}
