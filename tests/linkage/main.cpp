// Two translation units and two shared libraries hand each other lockstep's objects.
#include <dlfcn.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <lockstep/comm/run_threads.hpp>
#include <stdexcept>
#include <thread>

#include "side.hpp"

namespace {

void expect(bool holds, const char* what) {
  if (!holds) throw std::runtime_error(what);
}

const side& load(const char* path) {
  void* const library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  expect(library != nullptr, path);
  return *reinterpret_cast<decltype(&this_side)>(dlsym(library, "this_side"))();
}

void nap() { std::this_thread::sleep_for(std::chrono::milliseconds(30)); }

void share_a_pool(const side& maker, const side& user) {
  auto exec = maker.make_executor(2);
  rows values(512, 1024);
  for (int at = 0; at < 512 * 1024; ++at) values.data()[at] = at % 2 == 0 ? 1 : 5;
  rows first(512, 1024);
  rows second(512, 1024);
  maker.whiten(*exec, ls::local, values, first);
  nap();  // The worker falls asleep, for the other side to wake.
  user.whiten(*exec, ls::local, values, second);
  expect(std::abs(first(3, 1) - 1) < 1e-5, "whitened value");
  expect(std::equal(first.begin(), first.end(), second.begin()), "the same bits");

  rows narrow(1, 2);
  try {
    user.whiten(*exec, ls::local, values, narrow);
    expect(false, "an error");
  } catch (const ls::shape_error& cause) {
    expect(cause.argument == "out", "the error's field");
  }
  nap();
  user.destroy(std::move(exec));
}

void share_a_communicator(ls::communicator& comm, const side& mine, const side& other) {
  const auto exec = other.make_executor(1);
  rows values(1, 2);
  values(0, 1) = static_cast<float>(comm.rank() + 1);
  if (comm.rank() == 1) nap();
  other.wait(mine.start_sum(*exec, comm, values));
  expect(values(0, 1) == 3, "sum");

  const rows uneven(1, 2 + comm.rank());
  expect(other.pad(*exec, comm, uneven, mine.along_seq()).size() == 3, "padded length");
}

}  // namespace

int main(int count, char** paths) try {
  expect(count == 3, "give the two libraries");
  const side* const sides[] = {this_side(), &load(paths[1]), &load(paths[2])};
  expect(sides[1]->whiten != sides[2]->whiten, "separate copies");
  ls::run_threads(2, [&](ls::communicator&) {
    expect(sides[1]->make_executor(0)->threads() == ls::cpu_executor().threads(),
           "this rank's share of the cores");
  });
  for (int first = 0; first < 3; ++first) {
    const side& one = *sides[first];
    const side& next = *sides[(first + 1) % 3];
    share_a_pool(one, next);
    ls::run_threads(2, [&](ls::communicator& comm) {
      comm.rank() == 0 ? share_a_communicator(comm, one, next)
                       : share_a_communicator(comm, next, one);
    });
  }
} catch (const std::exception& cause) {
  std::printf("failed: %s\n", cause.what());
  return 1;
}
