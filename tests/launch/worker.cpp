// A rank for the tests in Python. It adds up the ranks' numbers until the job fails, and says why.
// Usage: worker HOSTFILE RANK
#include <chrono>
#include <iostream>
#include <lockstep/comm/connect.hpp>
#include <lockstep/launch/hostfile.hpp>
#include <lockstep/launch/hostfile_world.hpp>
#include <lockstep/reduce/collectives.hpp>
#include <lockstep/tensor/tensor.hpp>
#include <string>
#include <thread>

namespace ls = lockstep;

int main(int count, char** words) {
  if (count != 3) return 2;
  try {
    const ls::host_pool hosts = ls::read_hostfile(words[1]);
    ls::communicator comm = ls::connect_as(ls::world_from_hosts(hosts, std::stoi(words[2])));
    ls::cpu_executor exec({.threads = 1});
    for (int step = 1;; ++step) {
      ls::tensor<int> sum;
      sum() = step * (comm.rank() + 1);
      ls::all_reduce(exec, comm, sum);
      std::cout << "step " << step << " sum " << sum() << '\n' << std::flush;
      std::this_thread::sleep_for(std::chrono::milliseconds(20));
    }
  } catch (const ls::error& fault) {
    std::cout << fault.what() << '\n';
    return 1;
  }
}
