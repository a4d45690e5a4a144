// Run it as you would your trainer. It shows where each rank is, and says what is misconfigured.
#include <charconv>
#include <iomanip>
#include <iostream>
#include <lockstep/lockstep.hpp>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "findings.hpp"

namespace {

constexpr std::string_view usage = R"(Usage: [LAUNCHER ...] doctor [--hostfile FILE [--rank N]]

Joins the job, prints each rank's place, checks an all-reduce, and names what is misconfigured.
It exits with 1 if anything is. It waits 60 s for the other ranks, or LOCKSTEP_TIMEOUT.

  --hostfile FILE  Checks that the ranks are placed as this file says.
  --rank N         With no launcher: joins as this rank of the hostfile.
)";

struct options {
  bool help = false;
  std::optional<ls::host_pool> hosts;
  std::optional<int> rank;
};

options read_options(int count, char** words) {
  options chosen;
  for (int i = 1; i < count; ++i) {
    const std::string word = words[i];
    const std::string flag = word.substr(0, word.find('='));
    const auto value = [&]() -> std::string {
      if (flag != word) return word.substr(flag.size() + 1);
      if (++i == count) throw std::invalid_argument(flag + " needs a value; see --help");
      return words[i];
    };
    if (flag == "--help" || flag == "-h") {
      chosen.help = true;
    } else if (flag == "--hostfile") {
      chosen.hosts = ls::read_hostfile(value());
    } else if (flag == "--rank") {
      const std::string digits = value();
      const char* const end = digits.data() + digits.size();
      const auto [stop, status] = std::from_chars(digits.data(), end, chosen.rank.emplace());
      if (status != std::errc{} || stop != end) {
        throw std::invalid_argument("--rank is '" + digits + "'; give a whole number");
      }
    } else if (flag == "--local_rank" || flag == "--local-rank") {
      value();  // DeepSpeed passes it to every program.
    } else {
      throw std::invalid_argument("'" + word + "' is not a known option; see --help");
    }
  }
  if (chosen.rank && !chosen.hosts) throw std::invalid_argument("--rank needs --hostfile");
  return chosen;
}

std::vector<rank_info> collect(ls::cpu_executor& exec, ls::communicator& comm,
                               const rank_info& mine) {
  std::vector<rank_info> all(static_cast<std::size_t>(comm.size()));
  const ls::view<const std::uint8_t, ls::axis::flat> sent(
      reinterpret_cast<const std::uint8_t*>(&mine), sizeof mine);
  const ls::view<std::uint8_t, ls::axis::flat> received(reinterpret_cast<std::uint8_t*>(all.data()),
                                                        all.size() * sizeof mine);
  ls::all_gather(exec, comm, sent, {.out = received});
  return all;
}

/// Rank r gives (r + 1) * i at place i. Every rank learns whether all got the right sums.
bool all_reduce_works(ls::cpu_executor& exec, ls::communicator& comm) {
  constexpr std::int64_t count = 101;
  const std::int64_t ranks = comm.size();
  ls::tensor<std::int64_t, ls::axis::flat> values(count);
  for (std::int64_t i = 0; i < count; ++i) values(i) = (comm.rank() + 1) * i;
  ls::all_reduce(exec, comm, values);
  ls::tensor<int> wrong;
  for (std::int64_t i = 0; i < count; ++i) wrong() += values(i) != ranks * (ranks + 1) / 2 * i;
  const bool right_here = wrong() == 0;
  ls::all_reduce(exec, comm, wrong);
  return right_here && wrong() == 0;
}

void print_table(const std::vector<rank_info>& ranks) {
  std::size_t widest = 4;
  const std::vector<std::string> hosts = distinct_hosts(ranks);
  for (const std::string& host : hosts) widest = std::max(widest, host.size());
  const auto row = [&](const auto& rank, const std::string& host, const std::string& local,
                       const std::string& free_space, const std::string& device) {
    std::cout << std::left << std::setw(7) << rank << std::setw(static_cast<int>(widest) + 2)
              << host << std::setw(10) << local << std::setw(15) << free_space << device << '\n';
  };
  const auto known = [](int number) { return number < 0 ? "?" : std::to_string(number); };
  row("rank", "host", "local", "/dev/shm free", "device");
  for (std::size_t rank = 0; rank < ranks.size(); ++rank) {
    const rank_info& each = ranks[rank];
    row(rank, hosts[rank], known(each.local_rank) + " of " + known(each.local_size),
        std::to_string(each.shared_memory_mib) + " MiB",
        each.gpu.get().empty() ? "CPU" : "GPU " + each.gpu.get());
  }
}

int examine_job(const options& chosen) {
  const ls::world_description world =
      chosen.rank ? ls::world_from_hosts(*chosen.hosts, *chosen.rank) : ls::describe_world();
  ls::communicator_options limits{.warn_after = 5};
  if (std::getenv("LOCKSTEP_TIMEOUT") == nullptr) limits.timeout = 60;
  ls::communicator comm = ls::connect_as(world, limits);
  ls::cpu_executor exec({.threads = 1});
  const std::vector<rank_info> ranks = collect(exec, comm, examine(world));

  findings found;
  const bool reduces = all_reduce_works(exec, comm);
  if (!reduces) found.emplace_back("an all-reduce gave wrong sums");
  check_gpus(ranks, found);
  check_shared_memory(ranks, found);
  if (chosen.hosts) check_placement(ranks, *chosen.hosts, found);
  if (comm.rank() == 0) {
    std::cout << "launcher: " << ls::name_of(world.launcher) << "\nranks: " << comm.size()
              << "\ntransport: " << comm.transport_name() << "\n\n";
    print_table(ranks);
    std::cout << "\nall-reduce: " << (reduces ? "right" : "WRONG") << '\n';
    for (const std::string& fault : found) std::cout << "PROBLEM: " << fault << '\n';
    if (found.empty()) std::cout << "No problem found.\n";
    std::cout.flush();
  }
  ls::barrier(comm);  // A launcher ends the others as soon as one rank exits with 1.
  return found.empty() ? 0 : 1;
}

}  // namespace

int main(int count, char** words) {
  try {
    const options chosen = read_options(count, words);
    if (!chosen.help) return examine_job(chosen);
    std::cout << usage;
    return 0;
  } catch (const std::exception& fault) {
    std::cerr << "PROBLEM: " + std::string(fault.what()) + "\n";
    return 1;
  }
}
