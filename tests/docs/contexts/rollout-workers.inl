#include <lockstep/train.hpp>

extern ls::cpu_executor exec;
extern ls::communicator comm;
using message = std::vector<std::byte>;
void keep(std::int64_t version, const message& rollout);
void reassign(std::int64_t worker, const std::string& reason);
message generate(const message& prompts);

void trainers(const ls::flat_parameters& params, int step, const message& prompts) {
#include "docs/guide/rollout-workers.md.1"
}

void one_worker(const ls::named_tensors& weights) {
#include "docs/guide/rollout-workers.md.2"
}
