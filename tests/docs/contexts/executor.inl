void make_executors() {
#include "docs/guide/executor.md.1"
}
