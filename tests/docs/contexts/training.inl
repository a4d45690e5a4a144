#include <lockstep/train.hpp>
#include <vector>

struct batches {
  ls::view<const bool, ax::batch, ax::seq> own_mask;
  std::int64_t micro_batch_count;
};

struct network {
  ls::named_tensors tensors();
  void use(const ls::named_tensors& weights, const ls::named_tensors& gradients);
  template <class Hook>
  void backward(const batches& data, std::int64_t i, const ls::token_count& count,
                ls::policy_stats& stats, const Hook& hook) {
    static_cast<void>(data), static_cast<void>(i), static_cast<void>(count),
        static_cast<void>(stats);
    hook("wte");
  }
};

batches make_batches(std::int64_t step, int rank, int ranks);
void report(double loss);
extern ls::cpu_executor exec;
extern ls::communicator comm;
extern network model;
extern std::int64_t steps;

void whole_step() {
#include "docs/guide/training.md.1"
}
