extern int my_rank;

void join() {
#include "docs/hostfiles.md.1"
}
