extern int rank, size;
void broadcast_from_rank_0(std::string& text);
void my_all_reduce();
void my_barrier();

void check_calls() {
#include "docs/guide/call-checker.md.1"
}
