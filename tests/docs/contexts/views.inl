extern const ls::bf16* pointer;
extern int b, t;

void make_views() {
#include "docs/guide/views.md.1"
}
