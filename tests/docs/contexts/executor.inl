void make_executors() {
#include "docs/executor.md.1"
}
