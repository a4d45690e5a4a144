#include <cmath>
#include <optional>
#include <string>
#include <vector>

struct layer {
  void backward();
  std::string name;
  std::vector<ls::any_view> gradients;
  std::optional<ls::coalesced_plan> plan;
};

struct adam {
  void step();
};

extern ls::cpu_executor exec;
extern ls::communicator comm;
extern ls::tensor<ls::bf16, ax::position, ax::feature> rope_cache;
extern ls::tensor<float, ax::feature> running_mean;
extern ls::tensor<std::int64_t> step_count;
extern std::vector<ls::any_view> weights, shards, parameters, gradients, norms;
extern std::vector<layer> reversed;
extern adam optimizer;

void first() {
#include "docs/guide/collectives.md.1"
}

void lists() {
#include "docs/guide/collectives.md.2"
}

void overlap() {
#include "docs/guide/collectives.md.3"
}

void clip() {
#include "docs/guide/collectives.md.4"
}

void clip_without_waiting() {
#include "docs/guide/collectives.md.5"
}

void subgroups() {
#include "docs/guide/collectives.md.6"
}
