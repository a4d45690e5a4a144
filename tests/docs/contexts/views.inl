extern const ls::bf16* pointer;
extern int b, t;

void make_views() {
#include "docs/views.md.1"
}
