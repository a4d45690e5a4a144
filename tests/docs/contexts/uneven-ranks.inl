extern ls::cpu_executor exec;
extern ls::communicator comm;
extern int kept, dropped;
extern std::int64_t tokens;
extern double loss;
extern std::vector<std::int64_t> lengths;
extern per_token<float> advantages;
extern per_token<std::int64_t> padded_ids;
per_row<float> score(per_token<const std::int64_t> ids);
void log(double value);

void same_steps() {
#include "docs/guide/uneven-ranks.md.1"
}

void same_work() {
#include "docs/guide/uneven-ranks.md.2"
}

void metrics() {
#include "docs/guide/uneven-ranks.md.3"
}
