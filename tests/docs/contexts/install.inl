#include "docs/guide/install.md.1"
