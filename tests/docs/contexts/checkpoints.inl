#include <lockstep/train.hpp>

extern ls::cpu_executor exec;
extern ls::communicator comm;

void train_one_step();
void declare(const std::string& name, std::optional<ls::dtype> type,
             const std::vector<std::int64_t>& shape);

void resumed(const ls::flat_parameters& params, ls::adamw& optimizer,
             ls::adaptive_kl_controller& kl) {
#include "docs/guide/checkpoints.md.1"
}

void pretrained(const ls::flat_parameters& params) {
#include "docs/guide/checkpoints.md.2"
}
