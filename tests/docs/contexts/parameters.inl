#include <lockstep/train.hpp>

extern ls::cpu_executor exec;
extern ls::communicator comm;
extern ls::any_view embedding, positions, columns, shard;

void copied() {
#include "docs/guide/parameters.md.1"
}

void declared() {
#include "docs/guide/parameters.md.2"
}

void in_parts() {
#include "docs/guide/parameters.md.3"
}

void digests(const ls::flat_parameters& params) {
#include "docs/guide/parameters.md.4"
}
