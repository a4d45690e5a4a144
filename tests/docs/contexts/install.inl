#include "docs/install.md.1"
