extern int my_rank;

void join() {
#include "docs/guide/hostfiles.md.1"
}
