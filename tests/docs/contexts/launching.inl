#include <cstdio>

#include "docs/guide/launching.md.1"

extern int my_rank;

void join() {
#include "docs/guide/launching.md.2"
}
